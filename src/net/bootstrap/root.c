#include "net/bootstrap/root.h"

#include "net/bootstrap/rank_assignment.h"

#include <errno.h>
#include <stdlib.h>

/* How long an unattended meeting that has failed stays, to tell the latecomers why. */
#define AFTERMATH (30 * SECOND)

struct client {
    struct list node;
    struct bootstrap_root *bootstrap;
    struct wire *wire; /* NULL once it is closing */
    bool joined;
    struct join_request join_request;
    struct frame table;
};

enum bootstrap_state {
    BOOTSTRAP_GATHERING,
    BOOTSTRAP_ASSIGNED, /* the table is out */
    BOOTSTRAP_FAILED
};

struct bootstrap_root {
    struct list node; /* in net->meetings, if unattended */
    struct net *net;
    struct endpoint endpoint;
    struct loop_timer timer;
    enum bootstrap_state state;
    bool held;          /* by its opener, or by net->meetings */
    struct list guests; /* until their wires have closed */

    bootstrap_trouble trouble;
    void *owner;

    struct rank_assignment rank_assignment; /* its applicants are good only while gathering */
    int arrivals;
    uint8_t *table;
    struct error failure;
};

/* ---- Ending ---- */

static void free_if_over(struct bootstrap_root *bootstrap)
{
    if (bootstrap->held || !list_empty(&bootstrap->guests))
        return;
    rank_assignment_free(&bootstrap->rank_assignment);
    free(bootstrap->table);
    free(bootstrap);
}

static void send_away(struct client *client, const struct error *error)
{
    struct wire *wire = client->wire;
    client->wire = NULL;
    if (wire)
        wire_part(wire, error);
}

void bootstrap_close(struct bootstrap_root *bootstrap, const struct error *error)
{
    list_for_each (client, &bootstrap->guests, struct client, node)
        send_away(client, error);
    endpoint_close(&bootstrap->endpoint);
    loop_timer_stop(&bootstrap->timer);
    list_remove(&bootstrap->node);
    bootstrap->held = false;
    bootstrap->trouble = NULL;
    free_if_over(bootstrap);
}

static void on_aftermath_over(struct loop_timer *timer)
{
    struct bootstrap_root *bootstrap = container_of(timer, struct bootstrap_root, timer);
    bootstrap_close(bootstrap, &bootstrap->failure);
}

/* Call with `failure` set. */
static void fail(struct bootstrap_root *bootstrap)
{
    struct loop *loop = bootstrap->net->loop;
    bootstrap->state = BOOTSTRAP_FAILED;
    list_for_each (client, &bootstrap->guests, struct client, node) {
        if (client->joined)
            send_away(client, &bootstrap->failure);
    }
    loop_timer_stop(&bootstrap->timer);
    if (list_linked(&bootstrap->node))
        loop_timer_start(loop, &bootstrap->timer, loop_now(loop) + AFTERMATH, on_aftermath_over);
}

/* For a lack of descriptors or memory in this process. */
static void fail_for_trouble(struct bootstrap_root *bootstrap, const struct error *trouble)
{
    if (bootstrap->state == BOOTSTRAP_FAILED)
        return;
    if (bootstrap->trouble) {
        bootstrap->trouble(bootstrap->owner, trouble, &bootstrap->failure);
    } else {
        error_set(&bootstrap->failure, trouble->status, "the process that made the id fails: %s",
                  trouble->text);
    }
    fail(bootstrap);
}

static void fail_for_lack_of(struct bootstrap_root *bootstrap, int code)
{
    struct error trouble;
    error_system(&trouble, code, "cannot hold the meeting");
    fail_for_trouble(bootstrap, &trouble);
}

static void on_guest_closed(void *context)
{
    struct client *client = context;
    struct bootstrap_root *bootstrap = client->bootstrap;
    list_remove(&client->node);
    free(client);
    bool all_served = bootstrap->state != BOOTSTRAP_GATHERING &&
                      bootstrap->arrivals >= bootstrap->rank_assignment.size;
    if (list_linked(&bootstrap->node) && all_served && list_empty(&bootstrap->guests))
        bootstrap_close(bootstrap, NULL);
    else
        free_if_over(bootstrap);
}

static void on_deadline(struct loop_timer *timer)
{
    struct bootstrap_root *bootstrap = container_of(timer, struct bootstrap_root, timer);
    rank_assignment_explain_absence(&bootstrap->rank_assignment, &bootstrap->failure);
    fail(bootstrap);
}

/* ---- Gathering ---- */

static struct client *guest_of(const struct join_request *join_request)
{
    return container_of(join_request, struct client, join_request);
}

static gyre_status send_table(struct bootstrap_root *bootstrap)
{
    struct rank_assignment *rank_assignment = &bootstrap->rank_assignment;
    size_t limit = (size_t)rank_assignment->size * MEMBER_BYTES_LIMIT;
    bootstrap->table = malloc(limit);
    if (!bootstrap->table)
        return error_no_memory(&bootstrap->failure);
    rank_assignment_settle(rank_assignment);
    struct writer table = writer_on(bootstrap->table, limit);
    for (int rank = 0; rank < rank_assignment->size; rank++)
        member_write(&table, &rank_assignment->slots[rank]->member);
    for (int rank = 0; rank < rank_assignment->size; rank++) {
        struct client *client = guest_of(rank_assignment->slots[rank]);
        struct writer head = frame_head(&client->table);
        write_u32(&head, (uint32_t)rank);
        wire_send(client->wire, &client->table, FRAME_TABLE, &head, table.start,
                  writer_size(&table));
    }
    bootstrap->state = BOOTSTRAP_ASSIGNED;
    loop_timer_stop(&bootstrap->timer);
    endpoint_close(&bootstrap->endpoint); /* frees the name for the next communicator */
    return GYRE_OK;
}

/* It harms no other rank. */
static void turn_away(struct client *client, const char *reason)
{
    struct error refusal;
    error_blame(&refusal, GYRE_ERR_MISMATCH, client->join_request.claim, "%s %s",
                join_request_describe(&client->join_request).text, reason);
    send_away(client, &refusal);
    client->bootstrap->arrivals--;
}

static gyre_status assigned_rank(struct bootstrap_root *bootstrap, struct client *client,
                                 uint64_t time_left)
{
    struct rank_assignment *rank_assignment = &bootstrap->rank_assignment;
    if (rank_assignment_add(rank_assignment, &client->join_request, &bootstrap->failure) != GYRE_OK)
        return bootstrap->failure.status;
    for (struct join_request *surplus; (surplus = rank_assignment_take_surplus(rank_assignment));)
        turn_away(guest_of(surplus), "finds no vacancy in the communicator that grows");
    if (rank_assignment->count == rank_assignment->size)
        return send_table(bootstrap);
    if (!client->wire)
        return GYRE_OK;

    /* The most impatient rank sets the deadline, so that it too hears who is missing. */
    struct loop *loop = bootstrap->net->loop;
    uint64_t due = clock_after(loop_now(loop), time_left);
    if (!loop_timer_is_running(&bootstrap->timer) || due < bootstrap->timer.due)
        loop_timer_start(loop, &bootstrap->timer, due, on_deadline);
    return GYRE_OK;
}

static bool on_join(struct client *client, struct reader *head)
{
    struct bootstrap_root *bootstrap = client->bootstrap;
    uint64_t time_left = read_u64(head);
    bool would_host = read_u8(head) != 0;
    join_request_read(head, &client->join_request);
    if (head->broken)
        return false;
    client->joined = true;
    bootstrap->arrivals++;
    if (bootstrap->state == BOOTSTRAP_ASSIGNED) {
        turn_away(client, "is claimed twice or too many, and the communicator formed without it");
    } else if (would_host && !bootstrap->endpoint.job.grows) {
        turn_away(client, "is claimed twice");
    } else if (bootstrap->state == BOOTSTRAP_FAILED) {
        send_away(client, &bootstrap->failure);
    } else if (assigned_rank(bootstrap, client, time_left) != GYRE_OK) {
        if (bootstrap->failure.status == GYRE_ERR_NO_MEMORY)
            fail_for_lack_of(bootstrap, ENOMEM);
        else
            fail(bootstrap);
    }
    return true;
}

static void on_lost(void *owner, const char *reason)
{
    struct client *client = owner;
    struct bootstrap_root *bootstrap = client->bootstrap;
    client->wire = NULL;
    if (!client->joined || bootstrap->state == BOOTSTRAP_FAILED)
        return;
    error_blame(&bootstrap->failure, GYRE_ERR_PEER_LOST, client->join_request.claim,
                "%s %s during creation", join_request_describe(&client->join_request).text, reason);
    fail(bootstrap);
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct client *client = owner;
    struct bootstrap_root *bootstrap = client->bootstrap;
    if (body_bytes > 0)
        return false;
    if (kind == FRAME_JOIN && !client->joined)
        return on_join(client, head);
    if (kind == FRAME_HEARTBEAT && client->joined) {
        wire_post(client->wire, FRAME_HEARTBEAT, NULL);
        return true;
    }
    if (kind != FRAME_FAIL && (kind != FRAME_BYE || bootstrap->state != BOOTSTRAP_ASSIGNED))
        return false;

    wire_close(client->wire);
    client->wire = NULL;
    if (kind == FRAME_FAIL && bootstrap->state != BOOTSTRAP_FAILED) {
        read_error(head, &bootstrap->failure, false);
        fail(bootstrap);
    }
    return true;
}

static void on_guest_trouble(void *owner, int code)
{
    struct client *client = owner;
    if (!client->wire)
        return;
    fail_for_lack_of(client->bootstrap, code);
    send_away(client, &client->bootstrap->failure);
}

static void on_admitted(struct endpoint *endpoint, struct wire *wire, int rank, const char *note,
                        enum refusal refusal)
{
    static const struct wire_handler handler = {.frame = on_frame, .lost = on_lost};

    (void)refusal;
    (void)rank;
    (void)note;
    struct bootstrap_root *bootstrap = endpoint->owner;
    struct client *client = malloc(sizeof *client);
    if (!client) {
        fail_for_lack_of(bootstrap, ENOMEM);
        wire_part(wire, &bootstrap->failure);
        return;
    }
    *client = (struct client){.bootstrap = bootstrap, .wire = wire};
    list_append(&bootstrap->guests, &client->node);
    wire_hand_over(wire, &handler, client);
    wire_on_trouble(wire, on_guest_trouble);
    wire_on_closed(wire, on_guest_closed, client);
}

static void on_trouble(struct endpoint *endpoint, const struct error *error)
{
    struct bootstrap_root *bootstrap = endpoint->owner;
    if (bootstrap->state == BOOTSTRAP_GATHERING)
        fail_for_trouble(bootstrap, error);
}

void bootstrap_on_trouble(struct bootstrap_root *bootstrap, bootstrap_trouble trouble, void *owner)
{
    bootstrap->trouble = trouble;
    bootstrap->owner = owner;
}

/* ---- Opening ---- */

gyre_status bootstrap_open(struct net *net, const struct credentials *credentials,
                           const struct job_tag *job, const struct address *address,
                           struct bootstrap_root **opened, struct error *error)
{
    struct bootstrap_root *bootstrap = calloc(1, sizeof *bootstrap);
    if (!bootstrap)
        return error_no_memory(error);
    bootstrap->net = net;
    bootstrap->held = true;
    rank_assignment_init(&bootstrap->rank_assignment);
    bootstrap->endpoint = (struct endpoint){.credentials = *credentials,
                                            .job = *job,
                                            .admit = on_admitted,
                                            .trouble = on_trouble,
                                            .owner = bootstrap};
    list_init(&bootstrap->guests);
    gyre_status status = endpoint_open(&bootstrap->endpoint, net, net->tcp, address, error);
    if (status == GYRE_OK)
        *opened = bootstrap;
    else
        free(bootstrap);
    return status;
}

gyre_status bootstrap_open_unattended(struct net *net, const struct credentials *credentials,
                                      uint16_t *port, struct error *error)
{
    struct bootstrap_root *bootstrap = NULL;
    struct address anywhere = address_wildcard(0);
    gyre_status status =
        bootstrap_open(net, credentials, &(struct job_tag){0}, &anywhere, &bootstrap, error);
    if (bootstrap) {
        list_append(&net->bootstraps, &bootstrap->node);
        *port = address_port(&bootstrap->endpoint.address);
    }
    return status;
}

void bootstrap_close_unattended(struct net *net)
{
    struct error error;
    error_set(&error, GYRE_ERR_CLOSED, "the process that made the id called gyre_finalize");
    list_for_each (bootstrap, &net->bootstraps, struct bootstrap_root, node)
        bootstrap_close(bootstrap, bootstrap->state == BOOTSTRAP_ASSIGNED ? NULL : &error);
}
