#include "net/meeting.h"

#include "net/seating.h"

#include <errno.h>
#include <stdlib.h>

/* How long an unattended meeting that has failed stays, to tell the latecomers why. */
#define AFTERMATH (30 * SECOND)

struct guest {
    struct list node;
    struct meeting *meeting;
    struct wire *wire; /* NULL once it is closing */
    bool joined;
    struct applicant applicant;
    struct frame table;
};

enum meeting_state {
    MEETING_GATHERING,
    MEETING_SEATED, /* the table is out */
    MEETING_FAILED
};

struct meeting {
    struct list node; /* in net->meetings, if unattended */
    struct net *net;
    struct door door;
    struct loop_timer timer;
    enum meeting_state state;
    bool held;          /* by its opener, or by net->meetings */
    struct list guests; /* until their wires have closed */

    meeting_trouble trouble;
    void *owner;

    struct seating seating; /* its applicants are good only while gathering */
    int arrivals;
    uint8_t *table;
    struct error failure;
};

/* ---- Ending ---- */

static void free_if_over(struct meeting *meeting)
{
    if (meeting->held || !list_empty(&meeting->guests))
        return;
    seating_free(&meeting->seating);
    free(meeting->table);
    free(meeting);
}

static void send_away(struct guest *guest, const struct error *error)
{
    struct wire *wire = guest->wire;
    guest->wire = NULL;
    if (wire)
        wire_part(wire, error);
}

void meeting_close(struct meeting *meeting, const struct error *error)
{
    list_for_each (guest, &meeting->guests, struct guest, node)
        send_away(guest, error);
    door_close(&meeting->door);
    loop_timer_stop(&meeting->timer);
    list_remove(&meeting->node);
    meeting->held = false;
    meeting->trouble = NULL;
    free_if_over(meeting);
}

static void on_aftermath_over(struct loop_timer *timer)
{
    struct meeting *meeting = container_of(timer, struct meeting, timer);
    meeting_close(meeting, &meeting->failure);
}

/* Call with `failure` set. */
static void fail(struct meeting *meeting)
{
    struct loop *loop = meeting->net->loop;
    meeting->state = MEETING_FAILED;
    list_for_each (guest, &meeting->guests, struct guest, node) {
        if (guest->joined)
            send_away(guest, &meeting->failure);
    }
    loop_timer_stop(&meeting->timer);
    if (list_linked(&meeting->node))
        loop_timer_start(loop, &meeting->timer, loop_now(loop) + AFTERMATH, on_aftermath_over);
}

/* For a lack of descriptors or memory in this process. */
static void fail_for_trouble(struct meeting *meeting, const struct error *trouble)
{
    if (meeting->state == MEETING_FAILED)
        return;
    if (meeting->trouble) {
        meeting->trouble(meeting->owner, trouble, &meeting->failure);
    } else {
        error_set(&meeting->failure, trouble->status, "the process that made the id fails: %s",
                  trouble->text);
    }
    fail(meeting);
}

static void fail_for_lack_of(struct meeting *meeting, int code)
{
    struct error trouble;
    error_system(&trouble, code, "cannot hold the meeting");
    fail_for_trouble(meeting, &trouble);
}

static void on_guest_closed(void *context)
{
    struct guest *guest = context;
    struct meeting *meeting = guest->meeting;
    list_remove(&guest->node);
    free(guest);
    bool all_served =
        meeting->state != MEETING_GATHERING && meeting->arrivals >= meeting->seating.size;
    if (list_linked(&meeting->node) && all_served && list_empty(&meeting->guests))
        meeting_close(meeting, NULL);
    else
        free_if_over(meeting);
}

static void on_deadline(struct loop_timer *timer)
{
    struct meeting *meeting = container_of(timer, struct meeting, timer);
    seating_explain_absence(&meeting->seating, &meeting->failure);
    fail(meeting);
}

/* ---- Gathering ---- */

static struct guest *guest_of(const struct applicant *applicant)
{
    return container_of(applicant, struct guest, applicant);
}

static gyre_status send_table(struct meeting *meeting)
{
    struct seating *seating = &meeting->seating;
    size_t limit = (size_t)seating->size * MEMBER_BYTES_LIMIT;
    meeting->table = malloc(limit);
    if (!meeting->table)
        return error_no_memory(&meeting->failure);
    seating_settle(seating);
    struct writer table = writer_on(meeting->table, limit);
    for (int rank = 0; rank < seating->size; rank++)
        member_write(&table, &seating->seats[rank]->member);
    for (int rank = 0; rank < seating->size; rank++) {
        struct guest *guest = guest_of(seating->seats[rank]);
        struct writer head = frame_head(&guest->table);
        write_u32(&head, (uint32_t)rank);
        wire_send(guest->wire, &guest->table, FRAME_TABLE, &head, table.start, writer_size(&table));
    }
    meeting->state = MEETING_SEATED;
    loop_timer_stop(&meeting->timer);
    door_close(&meeting->door); /* frees the name for the next communicator */
    return GYRE_OK;
}

/* It harms no other rank. */
static void turn_away(struct guest *guest, const char *reason)
{
    struct error refusal;
    error_blame(&refusal, GYRE_ERR_MISMATCH, guest->applicant.claim, "%s %s",
                applicant_describe(&guest->applicant).text, reason);
    send_away(guest, &refusal);
    guest->meeting->arrivals--;
}

static gyre_status seat(struct meeting *meeting, struct guest *guest, uint64_t time_left)
{
    struct seating *seating = &meeting->seating;
    if (seating_add(seating, &guest->applicant, &meeting->failure) != GYRE_OK)
        return meeting->failure.status;
    for (struct applicant *surplus; (surplus = seating_take_surplus(seating));)
        turn_away(guest_of(surplus), "finds no vacancy in the communicator that grows");
    if (seating->count == seating->size)
        return send_table(meeting);
    if (!guest->wire)
        return GYRE_OK;

    /* The most impatient rank sets the deadline, so that it too hears who is missing. */
    struct loop *loop = meeting->net->loop;
    uint64_t due = clock_after(loop_now(loop), time_left);
    if (!loop_timer_is_running(&meeting->timer) || due < meeting->timer.due)
        loop_timer_start(loop, &meeting->timer, due, on_deadline);
    return GYRE_OK;
}

static bool on_join(struct guest *guest, struct reader *head)
{
    struct meeting *meeting = guest->meeting;
    uint64_t time_left = read_u64(head);
    bool would_host = read_u8(head) != 0;
    applicant_read(head, &guest->applicant);
    if (head->broken)
        return false;
    guest->joined = true;
    meeting->arrivals++;
    if (meeting->state == MEETING_SEATED) {
        turn_away(guest, "is claimed twice or too many, and the communicator formed without it");
    } else if (would_host && !meeting->door.job.grows) {
        turn_away(guest, "is claimed twice");
    } else if (meeting->state == MEETING_FAILED) {
        send_away(guest, &meeting->failure);
    } else if (seat(meeting, guest, time_left) != GYRE_OK) {
        if (meeting->failure.status == GYRE_ERR_NO_MEMORY)
            fail_for_lack_of(meeting, ENOMEM);
        else
            fail(meeting);
    }
    return true;
}

static void on_lost(void *owner, const char *reason)
{
    struct guest *guest = owner;
    struct meeting *meeting = guest->meeting;
    guest->wire = NULL;
    if (!guest->joined || meeting->state == MEETING_FAILED)
        return;
    error_blame(&meeting->failure, GYRE_ERR_PEER_LOST, guest->applicant.claim,
                "%s %s during creation", applicant_describe(&guest->applicant).text, reason);
    fail(meeting);
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct guest *guest = owner;
    struct meeting *meeting = guest->meeting;
    if (body_bytes > 0)
        return false;
    if (kind == FRAME_JOIN && !guest->joined)
        return on_join(guest, head);
    if (kind == FRAME_HEARTBEAT && guest->joined) {
        wire_post(guest->wire, FRAME_HEARTBEAT, NULL);
        return true;
    }
    if (kind != FRAME_FAIL && (kind != FRAME_BYE || meeting->state != MEETING_SEATED))
        return false;

    wire_close(guest->wire);
    guest->wire = NULL;
    if (kind == FRAME_FAIL && meeting->state != MEETING_FAILED) {
        read_error(head, &meeting->failure, false);
        fail(meeting);
    }
    return true;
}

static void on_guest_trouble(void *owner, int code)
{
    struct guest *guest = owner;
    if (!guest->wire)
        return;
    fail_for_lack_of(guest->meeting, code);
    send_away(guest, &guest->meeting->failure);
}

static void on_admitted(struct door *door, struct wire *wire, int rank, const char *note)
{
    static const struct wire_handler handler = {.frame = on_frame, .lost = on_lost};

    (void)rank;
    (void)note;
    struct meeting *meeting = door->owner;
    struct guest *guest = malloc(sizeof *guest);
    if (!guest) {
        fail_for_lack_of(meeting, ENOMEM);
        wire_part(wire, &meeting->failure);
        return;
    }
    *guest = (struct guest){.meeting = meeting, .wire = wire};
    list_append(&meeting->guests, &guest->node);
    wire_hand_over(wire, &handler, guest);
    wire_on_trouble(wire, on_guest_trouble);
    wire_on_closed(wire, on_guest_closed, guest);
}

static void on_trouble(struct door *door, const struct error *error)
{
    struct meeting *meeting = door->owner;
    if (meeting->state == MEETING_GATHERING)
        fail_for_trouble(meeting, error);
}

void meeting_on_trouble(struct meeting *meeting, meeting_trouble trouble, void *owner)
{
    meeting->trouble = trouble;
    meeting->owner = owner;
}

/* ---- Opening ---- */

gyre_status meeting_open(struct net *net, const struct pass *pass, const struct job_tag *job,
                         const struct address *address, struct meeting **opened,
                         struct error *error)
{
    struct meeting *meeting = calloc(1, sizeof *meeting);
    if (!meeting)
        return error_no_memory(error);
    meeting->net = net;
    meeting->held = true;
    seating_init(&meeting->seating);
    meeting->door = (struct door){
        .pass = *pass, .job = *job, .admit = on_admitted, .trouble = on_trouble, .owner = meeting};
    list_init(&meeting->guests);
    gyre_status status = door_open(&meeting->door, net, net->tcp, address, error);
    if (status == GYRE_OK)
        *opened = meeting;
    else
        free(meeting);
    return status;
}

gyre_status meeting_open_unattended(struct net *net, const struct pass *pass, uint16_t *port,
                                    struct error *error)
{
    struct meeting *meeting = NULL;
    struct address anywhere = address_wildcard(0);
    gyre_status status = meeting_open(net, pass, &(struct job_tag){0}, &anywhere, &meeting, error);
    if (meeting) {
        list_append(&net->meetings, &meeting->node);
        *port = address_port(&meeting->door.address);
    }
    return status;
}

void meeting_close_unattended(struct net *net)
{
    struct error error;
    error_set(&error, GYRE_ERR_CLOSED, "the process that made the id called gyre_finalize");
    list_for_each (meeting, &net->meetings, struct meeting, node)
        meeting_close(meeting, meeting->state == MEETING_SEATED ? NULL : &error);
}
