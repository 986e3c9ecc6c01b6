/* The answering side of the handshake. A visitor costs one wire until it has proved the key, and
 * holds nobody up meanwhile. */
#include "net/handshake.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define VISITOR_PATIENCE (30 * SECOND)
#define PATIENCE_IN_A_SHORTAGE (50 * MILLISECOND)

enum {
    MAX_VISITORS = MAX_RANKS + 64
};

struct gate {
    struct list node; /* in net->gates */
    struct net *net;
    const struct transport *transport;
    struct listener *listener;
    struct list doors;
    struct list visitors; /* oldest first */
    size_t visitor_count;
    size_t silent_count; /* of them, those that have yet to say hello */
};

struct visitor {
    struct list node;
    struct gate *gate;
    struct wire *wire;
    struct loop_timer timer;
    uint64_t arrived;
    enum frame_kind expected;
    struct transcript transcript;
};

/* Ends the visit, and returns its wire. */
static struct wire *dismiss(struct visitor *visitor)
{
    struct wire *wire = visitor->wire;
    wire_on_trouble(wire, NULL);
    list_remove(&visitor->node);
    visitor->gate->visitor_count--;
    visitor->gate->silent_count -= visitor->expected == FRAME_HELLO;
    loop_timer_stop(&visitor->timer);
    free(visitor);
    return wire;
}

static struct door *find_door(const struct gate *gate, const uint8_t *name)
{
    list_for_each (door, &gate->doors, struct door, node) {
        if (memcmp(door->pass.door, name, DOOR_NAME_BYTES) == 0)
            return door;
    }
    return NULL;
}

static bool on_hello(struct visitor *visitor, struct reader *head)
{
    struct transcript *transcript = &visitor->transcript;
    uint32_t magic = read_u32(head);
    transcript->oldest = read_u8(head);
    transcript->newest = read_u8(head);
    read_bytes(head, transcript->door, DOOR_NAME_BYTES);
    read_bytes(head, transcript->caller_nonce, NONCE_BYTES);
    if (head->broken || magic != HANDSHAKE_MAGIC)
        return false;

    transcript->chosen = (uint8_t)least(transcript->newest, WIRE_VERSION);
    if (transcript->chosen < greatest(transcript->oldest, WIRE_VERSION_OLDEST)) {
        struct error refusal;
        error_set(&refusal, GYRE_ERR_MISMATCH,
                  "speaks wire versions %d to %d, and this rank %d to %d; run one release of Gyre "
                  "on all ranks",
                  WIRE_VERSION_OLDEST, WIRE_VERSION, transcript->oldest, transcript->newest);
        wire_part(dismiss(visitor), &refusal);
        return true;
    }
    randombytes_buf(transcript->gate_nonce, NONCE_BYTES);
    HEAD_WRITER(challenge);
    write_u8(&challenge, transcript->chosen);
    write_bytes(&challenge, transcript->gate_nonce, NONCE_BYTES);
    wire_post(visitor->wire, FRAME_CHALLENGE, &challenge);
    visitor->expected = FRAME_PROOF;
    visitor->gate->silent_count--;
    return true;
}

static bool is_one_job(const struct job_tag *a, const struct job_tag *b)
{
    bool is_invited = (a->grows || b->grows) && (!a->seed || !b->seed);
    return (a->seed == b->seed || is_invited) &&
           (a->launch == b->launch || !a->launch || !b->launch);
}

/* The job comes before the key, as another job's key is no mistake. */
static gyre_status judge(struct visitor *visitor, const struct door *door, bool has_key,
                         const struct job_tag *job, struct error *refusal)
{
    if (!is_one_job(&door->job, job))
        return error_set(refusal, GYRE_ERR_CLOSED,
                         "belongs to another job; give each job an address of its own");
    if (!has_key)
        return error_set(refusal, GYRE_ERR_DENIED,
                         "refused this rank's key; all ranks need the same GYRE_KEY");
    return handshake_check_user(visitor->wire, &door->pass, &door->job, refusal);
}

static bool on_proof(struct visitor *visitor, struct reader *head)
{
    struct transcript *transcript = &visitor->transcript;
    struct door *door = find_door(visitor->gate, transcript->door);
    struct error refusal;
    if (!door) {
        error_set(&refusal, GYRE_ERR_CLOSED, "is not forming a communicator of this name");
        wire_part(dismiss(visitor), &refusal);
        return true;
    }
    bool has_key = handshake_check_mac(head, transcript, FRAME_PROOF, door->pass.key);
    char note[ERROR_TEXT_BYTES];
    struct job_tag job;
    int rank = (int)read_u32(head);
    read_text(head, note, sizeof note);
    job.launch = read_u64(head);
    job.seed = read_u64(head);
    job.grows = read_u8(head) != 0;
    if (head->broken)
        return false;

    gyre_status status = judge(visitor, door, has_key, &job, &refusal);
    if (status != GYRE_OK && error_is_shortage(&refusal)) {
        wire_close(dismiss(visitor));
        door->trouble(door, &refusal);
        return true;
    }
    if (status != GYRE_OK) {
        wire_part(dismiss(visitor), &refusal);
        return true;
    }

    HEAD_WRITER(welcome);
    handshake_write_mac(&welcome, transcript, FRAME_WELCOME, door->pass.key);
    wire_post(visitor->wire, FRAME_WELCOME, &welcome);
    if (!wire_errno(visitor->wire))
        door->admit(door, dismiss(visitor), rank, note);
    return true;
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct visitor *visitor = owner;
    if (kind != visitor->expected || body_bytes > 0)
        return false;
    return kind == FRAME_HELLO ? on_hello(visitor, head) : on_proof(visitor, head);
}

static void on_lost(void *owner, const char *reason)
{
    log_write(LOG_DEBUG, "dropped a visitor that %s", reason);
    dismiss(owner);
}

static void on_silence(struct loop_timer *timer)
{
    wire_close(dismiss(container_of(timer, struct visitor, timer)));
}

static void report_trouble(struct gate *gate, const struct error *trouble)
{
    list_for_each (door, &gate->doors, struct door, node)
        door->trouble(door, trouble);
}

static void report_dropped_call(struct gate *gate, int code)
{
    struct error trouble;
    error_system(&trouble, code, "cannot answer a call");
    list_for_each (door, &gate->doors, struct door, node) {
        if (!door->has_fallback)
            door->trouble(door, &trouble);
    }
}

/* It may come inside a wire_post of ours, so the visit ends a moment later. */
static void on_visitor_trouble(void *owner, int code)
{
    struct visitor *visitor = owner;
    report_dropped_call(visitor->gate, code);
    loop_timer_start(visitor->gate->net->loop, &visitor->timer, 0, on_silence);
}

/* A rank says hello as it connects, so the visitor that has been silent longest is a stray. */
static void drop_silent_visitors(struct gate *gate, size_t keep, uint64_t patience)
{
    uint64_t now = loop_now(gate->net->loop);
    list_for_each (visitor, &gate->visitors, struct visitor, node) {
        if (gate->silent_count <= keep || now - visitor->arrived < patience)
            return;
        if (visitor->expected == FRAME_HELLO)
            wire_close(dismiss(visitor));
    }
}

/* Strays must leave the application, and our own ranks, most of the descriptors. */
static size_t most_silent_visitors(void)
{
    struct rlimit descriptors = {MAX_VISITORS, MAX_VISITORS};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    return descriptors.rlim_cur / 4;
}

static void on_accepted(void *owner, struct link *link, const struct error *trouble)
{
    static const struct wire_handler handler = {.frame = on_frame, .lost = on_lost};

    struct gate *gate = owner;
    if (trouble) {
        /* A lack of descriptors comes again if it was not the strays'. */
        if (gate->silent_count > 0 && trouble->status != GYRE_ERR_NO_MEMORY)
            drop_silent_visitors(gate, 0, PATIENCE_IN_A_SHORTAGE);
        else
            report_trouble(gate, trouble);
        return;
    }
    if (gate->visitor_count == MAX_VISITORS)
        wire_close(dismiss(list_first(&gate->visitors, struct visitor, node)));
    else
        drop_silent_visitors(gate, most_silent_visitors(), 0);

    struct loop *loop = gate->net->loop;
    struct visitor *visitor = malloc(sizeof *visitor);
    struct wire *wire = wire_open(loop, link, &handler, visitor);
    if (!visitor || !wire) {
        free(visitor);
        if (wire)
            wire_close(wire);
        report_dropped_call(gate, ENOMEM);
        return;
    }
    *visitor = (struct visitor){
        .gate = gate, .wire = wire, .arrived = loop_now(loop), .expected = FRAME_HELLO};
    wire_on_trouble(wire, on_visitor_trouble);
    list_append(&gate->visitors, &visitor->node);
    gate->visitor_count++;
    gate->silent_count++;
    loop_timer_start(loop, &visitor->timer, visitor->arrived + VISITOR_PATIENCE, on_silence);
}

static struct gate *open_gate(struct net *net, const struct transport *transport,
                              const struct address *address, struct error *error)
{
    list_for_each (gate, &net->gates, struct gate, node) {
        if (address_equal(&gate->listener->address, address))
            return gate;
    }
    struct gate *gate = malloc(sizeof *gate);
    if (!gate) {
        error_no_memory(error);
        return NULL;
    }
    *gate = (struct gate){.net = net, .transport = transport};
    if (transport->listen(net->loop, address, &gate->listener, error) != GYRE_OK) {
        free(gate);
        return NULL;
    }
    gate->listener->accepted = on_accepted;
    gate->listener->owner = gate;
    list_init(&gate->doors);
    list_init(&gate->visitors);
    list_append(&net->gates, &gate->node);
    return gate;
}

gyre_status door_open(struct door *door, struct net *net, const struct transport *transport,
                      const struct address *address, struct error *error)
{
    struct gate *gate = open_gate(net, transport, address, error);
    if (!gate)
        return error->status;
    if (find_door(gate, door->pass.door))
        return error_set(error, GYRE_ERR_USAGE,
                         "this process is forming a communicator of the same name at %s already",
                         address_describe(address).text);
    door->gate = gate;
    door->address = gate->listener->address;
    list_append(&gate->doors, &door->node);
    return GYRE_OK;
}

void door_close(struct door *door)
{
    struct gate *gate = door->gate;
    door->gate = NULL;
    list_remove(&door->node);
    if (!gate || !list_empty(&gate->doors))
        return;
    list_for_each (visitor, &gate->visitors, struct visitor, node)
        wire_close(dismiss(visitor));
    gate->transport->unlisten(gate->listener);
    list_remove(&gate->node);
    free(gate);
}
