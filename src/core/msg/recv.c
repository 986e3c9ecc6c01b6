/* The matcher's receiving half. */
#include "core/msg/peer.h"
#include "core/plan/tuning.h"

#include <stdlib.h>
#include <string.h>

static size_t cost_of(const struct envelope *envelope)
{
    return ENVELOPE_COST + (envelope->is_rts ? 0 : envelope->length);
}

/* Messages that nobody receives can leave less than a batch in circulation. */
static void return_credit(struct matcher *matcher, int peer, enum msg_class msg_class)
{
    struct wire *wire = conn_wire(matcher->cstate, peer);
    __auto_type in = &matcher->peers[peer].in[msg_class];
    if (in->owed < (in->credit < ENVELOPE_COST ? 1 : CREDIT_BATCH) || !wire)
        return;
    HEAD_WRITER(head);
    write_u8(&head, (uint8_t)msg_class);
    write_u32(&head, (uint32_t)in->owed);
    wire_post(wire, FRAME_CREDIT, &head);
    in->credit += in->owed;
    in->owed = 0;
}

static void on_window_shut(struct window_transfer *transfer, bool is_filled);

static bool open_window(struct msg *msg)
{
    struct wire *wire = conn_wire(msg->matcher->cstate, msg->peer);
    struct link *link = wire ? wire_link(wire) : NULL;
    if (!link || !link->transport->open_window)
        return false;
    msg->transfer = (struct window_transfer){
        .buffer = msg->buffer, .bytes = msg->bytes, .done = on_window_shut};
    msg->uses_window = link->transport->open_window(link, &msg->transfer);
    msg->matcher->peers[msg->peer].open_windows += msg->uses_window;
    return msg->uses_window;
}

static void post_cts(const struct msg *msg)
{
    HEAD_WRITER(head);
    write_u64(&head, msg->id);
    write_u64(&head, msg->bytes - msg->moved);
    if (msg->uses_window) {
        write_u64(&head, msg->transfer.window.address);
        write_u32(&head, msg->transfer.window.key);
    }
    conn_post(msg->matcher->cstate, msg->peer, FRAME_CTS, &head);
}

/* A receive that cannot take the window that has come free does without. */
static void on_window_shut(struct window_transfer *transfer, bool is_filled)
{
    struct msg *msg = container_of(transfer, struct msg, transfer);
    struct msg_peer *peer = &msg->matcher->peers[msg->peer];
    msg->uses_window = false;
    peer->open_windows--;
    if (!conn_wire(msg->matcher->cstate, msg->peer))
        return;
    bool is_taken = false;
    for (struct msg *next;
         !is_taken && (next = list_take(&peer->awaiting_window, struct msg, node));) {
        is_taken = open_window(next);
        post_cts(next);
    }
    if (!is_filled)
        return;
    loop_stay_awake(msg->matcher->cstate->loop);
    msg->moved = msg->bytes;
    msg_finish(msg);
}

/* Asks for whatever has not been read by get. */
void recv_send_cts(struct msg *msg)
{
    struct msg_peer *peer = &msg->matcher->peers[msg->peer];
    msg_index(&peer->awaiting_data, msg, msg->id);
    if (msg->may_use_window && !open_window(msg) && peer->open_windows > 0)
        list_append(&peer->awaiting_window, &msg->node);
    else
        post_cts(msg);
    if (peer->departed && msg->msg_class == MSG_CLASS_MESSAGES)
        msg_orphan(msg);
}

/* Without the memory the receive takes nothing, and ends with the communicator's failure. */
static void allocate(struct msg *msg, size_t length)
{
    msg->buffer = malloc(greatest(length, 1));
    msg->bytes = msg->buffer ? length : 0;
    if (!msg->buffer)
        comm_state_blame_self(msg->matcher->cstate, GYRE_ERR_NO_MEMORY,
                              "has no memory for a message's bytes");
}

/* Binds a receive to an envelope, and leaves in `bytes` how much is to come. */
static void match(struct msg *msg, const struct envelope *envelope)
{
    struct matcher *matcher = msg->matcher;
    int peer = envelope->peer;
    msg_unlink(msg);
    msg->matched = true;
    msg->peer = peer;
    msg->length = envelope->length;
    msg->scale = envelope->scale;
    if (msg->allocates)
        allocate(msg, envelope->length);
    msg->bytes = least(msg->bytes, envelope->length);
    msg->id = envelope->id;
    msg->source = envelope->source;
    msg->may_use_window = envelope->may_use_window;
    matcher->peers[peer].in[envelope->msg_class].owed += cost_of(envelope);
    return_credit(matcher, peer, envelope->msg_class);
    if (!envelope->is_rts)
        msg_index(&matcher->peers[peer].awaiting_data, msg, msg->id);
    else if (!rndv_get_begin(msg))
        recv_send_cts(msg);
}

static void deliver_kept(struct msg *msg, struct envelope *envelope)
{
    tree_remove(&envelope->index);
    match(msg, envelope);
    if (!envelope->is_rts) {
        if (msg->bytes > 0)
            memcpy(msg->buffer, envelope->body, msg->bytes);
        msg_finish(msg);
    }
    free(envelope);
}

/* The second half of an unexpected message's key. */
static uint64_t origin(enum msg_class msg_class, int peer)
{
    return (uint64_t)msg_class << 32 | (uint32_t)peer;
}

/* The oldest unexpected message for the receive from the first rank, from `peer` on, that has sent
 * any. */
static struct envelope *find_unexpected_from(const struct msg *msg, int peer)
{
    struct envelope *envelope = tree_item(
        tree_lower_bound(&msg->matcher->unexpected, msg->tag, origin(msg->msg_class, peer)),
        struct envelope, index);
    return envelope && envelope->tag == msg->tag && envelope->msg_class == msg->msg_class ? envelope
                                                                                          : NULL;
}

static struct envelope *find_unexpected(const struct msg *msg)
{
    bool anybody = msg->peer == NO_PEER;
    struct envelope *oldest = find_unexpected_from(msg, anybody ? 0 : msg->peer);
    if (!anybody)
        return oldest && oldest->peer == msg->peer ? oldest : NULL;
    for (struct envelope *other = oldest; other; other = find_unexpected_from(msg, other->peer + 1))
        oldest = other->turn < oldest->turn ? other : oldest;
    return oldest;
}

void matcher_receive(struct matcher *matcher, struct msg *msg)
{
    int size = matcher->cstate->size;
    bool anybody = msg->peer == NO_PEER;
    msg->matcher = matcher;
    matcher->needed |= matcher_bit(msg->peer);
    matcher_count(matcher, 1);
    matcher_require(matcher, msg);
    struct envelope *envelope = find_unexpected(msg);
    if (envelope) {
        deliver_kept(msg, envelope);
        return;
    }
    msg->id = ++matcher->turns;
    msg_index(anybody ? &matcher->from_anybody
                      : &matcher->peers[msg->peer].in[msg->msg_class].posted,
              msg, msg->tag);
    bool hopeless =
        anybody ? size > 1 && matcher->departed == size - 1 : matcher->peers[msg->peer].departed;
    if (hopeless && msg->msg_class == MSG_CLASS_MESSAGES)
        msg_orphan(msg);
}

bool matcher_withdraw(struct msg *msg)
{
    if (msg->matched)
        return false;
    msg_unlink(msg);
    matcher_count(msg->matcher, -1);
    return true;
}

/* The receive that was posted first, of those that would take the message. */
static struct msg *find_posted(const struct matcher *matcher, const struct envelope *envelope)
{
    struct msg *named =
        msg_find(&matcher->peers[envelope->peer].in[envelope->msg_class].posted, envelope->tag);
    struct msg *open = envelope->msg_class == MSG_CLASS_MESSAGES
                           ? msg_find(&matcher->from_anybody, envelope->tag)
                           : NULL;
    return open && (!named || open->id < named->id) ? open : named;
}

static void fill(struct matcher *matcher, struct msg *msg, size_t bytes)
{
    struct msg_peer *peer = &matcher->peers[msg->peer];
    peer->filling = msg;
    peer->coming = bytes;
    wire_expect_body(conn_wire(matcher->cstate, msg->peer),
                     bytes > 0 ? msg->buffer + msg->moved : NULL, bytes);
}

static void keep(struct matcher *matcher, int peer, const struct envelope *envelope,
                 size_t body_bytes)
{
    struct envelope *kept = malloc(sizeof *kept + body_bytes);
    if (!kept) {
        comm_state_blame_self(matcher->cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return;
    }
    *kept = *envelope;
    matcher->peers[peer].keeping = kept;
    wire_expect_body(conn_wire(matcher->cstate, peer), kept->body, body_bytes);
}

bool recv_on_envelope(struct matcher *matcher, int peer, enum msg_class msg_class, bool is_rts,
                      struct reader *head, size_t body_bytes)
{
    struct msg_peer *them = &matcher->peers[peer];
    struct envelope envelope = {.peer = (uint16_t)peer,
                                .msg_class = (uint16_t)msg_class,
                                .is_rts = is_rts,
                                .tag = read_u64(head)};
    envelope.length = is_rts ? read_u64(head) : body_bytes;
    envelope.turn = ++matcher->turns;
    envelope.scale = them->at.scale;
    if (is_rts) {
        envelope.id = read_u64(head);
        envelope.source.serial = read_u64(head);
        envelope.source.place = read_u64(head);
        envelope.may_use_window = read_u8(head);
    }
    if (head->broken || body_bytes > (is_rts ? 0 : EAGER_BYTES) ||
        cost_of(&envelope) > them->in[msg_class].credit)
        return false;
    them->in[msg_class].credit -= cost_of(&envelope);

    struct msg *msg = find_posted(matcher, &envelope);
    if (!msg) {
        return_credit(matcher, peer, msg_class);
        keep(matcher, peer, &envelope, body_bytes);
        return true;
    }
    match(msg, &envelope);
    if (!is_rts)
        fill(matcher, msg, msg->bytes);
    return true;
}

bool recv_on_piece(struct matcher *matcher, int peer, struct reader *head, size_t body_bytes)
{
    struct msg *msg = msg_find(&matcher->peers[peer].awaiting_data, read_u64(head));
    if (head->broken || !msg || msg->uses_window || body_bytes > msg->bytes - msg->moved)
        return false;
    fill(matcher, msg, body_bytes);
    return true;
}

void matcher_on_body(struct matcher *matcher, int peer)
{
    struct msg_peer *them = &matcher->peers[peer];
    struct envelope *envelope = them->keeping;
    struct msg *msg = envelope ? find_posted(matcher, envelope) : them->filling;
    them->keeping = NULL;
    them->filling = NULL;
    matcher_note_news(matcher);

    if (envelope && msg) { /* posted while the body was coming */
        deliver_kept(msg, envelope);
    } else if (envelope) {
        tree_insert(&matcher->unexpected, &envelope->index, envelope->tag,
                    origin(envelope->msg_class, peer));
    } else {
        msg->moved += them->coming;
        if (msg->moved == msg->bytes)
            msg_finish(msg);
    }
}
