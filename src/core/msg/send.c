/* The matcher's sending half. */
#include "core/msg/peer.h"
#include "core/plan/tuning.h"

static struct wire *wire_of(const struct msg *msg)
{
    return conn_wire(msg->matcher->cstate, msg->peer);
}

static void on_sent(struct frame *frame)
{
    struct msg *msg = container_of(frame, struct msg, frame);
    matcher_note_news(msg->matcher);
    msg_finish(msg);
}

static void send_piece(struct frame *frame)
{
    struct msg *msg = container_of(frame, struct msg, frame);
    size_t bytes =
        least(msg->bytes - msg->moved, greatest(PIECE_LIMIT, wire_link(wire_of(msg))->piece_bytes));
    const char *from = bytes > 0 ? msg->buffer + msg->moved : NULL;
    msg->moved += bytes;
    frame->sent = msg->moved < msg->bytes ? send_piece : on_sent;

    struct writer head = frame_head(frame);
    write_u64(&head, msg->id);
    wire_send(wire_of(msg), frame, FRAME_PIECE, &head, from, bytes);
}

static void on_window_shut(struct window_transfer *transfer, bool is_filled)
{
    struct msg *msg = container_of(transfer, struct msg, transfer);
    if (!wire_of(msg)) /* it ends with the wire */
        return;
    msg->uses_window = false;
    msg->frame = (struct frame){0};
    msg->moved = is_filled ? msg->bytes : 0;
    (is_filled ? on_sent : send_piece)(&msg->frame);
}

static void fill_window(struct msg *msg, struct remote_memory window)
{
    struct link *link = wire_link(wire_of(msg));
    msg->uses_window = true;
    msg->transfer = (struct window_transfer){
        .buffer = msg->buffer, .bytes = msg->bytes, .window = window, .done = on_window_shut};
    link->transport->fill_window(link, &msg->transfer);
}

static void write_envelope(struct writer *head, const struct matcher *matcher,
                           enum msg_class msg_class, uint64_t tag)
{
    write_u8(head, (uint8_t)msg_class);
    if (msg_class == MSG_CLASS_COLLECTIVES)
        write_bytes(head, &matcher->current, sizeof(struct op_desc));
    write_u64(head, tag);
}

static void send_whole(struct msg_peer *peer, struct msg *msg)
{
    struct writer head = frame_head(&msg->frame);
    write_envelope(&head, msg->matcher, msg->msg_class, msg->tag);
    msg->frame.sent = on_sent;
    msg->moved = msg->bytes;
    list_append(&peer->leaving, &msg->node);
    if (wire_try_send(wire_of(msg), &msg->frame, FRAME_MESSAGE, &head, msg->buffer, msg->bytes))
        on_sent(&msg->frame);
    else
        wire_send(wire_of(msg), &msg->frame, FRAME_MESSAGE, &head, msg->buffer, msg->bytes);
}

static void send_rts(struct msg_peer *peer, struct msg *msg, struct remote_buffer source)
{
    struct link *link = wire_link(wire_of(msg));
    msg->may_use_window = link->transport->can_fill_window &&
                          link->transport->can_fill_window(link, msg->buffer, msg->bytes);
    msg->is_offered = source.serial != 0;
    msg->matcher->offers += msg->is_offered;
    msg->id = ++peer->last_id;
    msg_index(&peer->awaiting_cts, msg, msg->id);
    HEAD_WRITER(head);
    write_envelope(&head, msg->matcher, msg->msg_class, msg->tag);
    write_u64(&head, msg->bytes);
    write_u64(&head, msg->id);
    write_u64(&head, source.serial);
    write_u64(&head, source.place);
    write_u8(&head, msg->may_use_window);
    wire_post(wire_of(msg), FRAME_RTS, &head);
}

static void spend_credit(struct msg_peer *peer, enum msg_class msg_class)
{
    size_t *credit = &peer->out[msg_class].credit;
    struct msg *msg;
    while (*credit >= ENVELOPE_COST &&
           (msg = list_take(&peer->out[msg_class].waiting, struct msg, node))) {
        *credit -= ENVELOPE_COST;
        msg->matched = true;
        struct remote_buffer source = rndv_get_locate(msg);
        if (!source.serial && msg->bytes <= EAGER_BYTES && msg->bytes + CREDIT_RESERVE <= *credit) {
            *credit -= msg->bytes;
            send_whole(peer, msg);
        } else {
            send_rts(peer, msg, source);
        }
    }
}

void matcher_send(struct matcher *matcher, struct msg *msg)
{
    struct msg_peer *peer = &matcher->peers[msg->peer];
    msg->matcher = matcher;
    matcher->needed |= matcher_bit(msg->peer);
    matcher_count(matcher, 1);
    matcher_require(matcher, msg);
    list_append(&peer->out[msg->msg_class].waiting, &msg->node);
    if (wire_of(msg))
        spend_credit(peer, msg->msg_class);
    else if (peer->departed && msg->msg_class == MSG_CLASS_MESSAGES)
        msg_orphan(msg);
}

bool matcher_try_send(struct matcher *matcher, int peer, uint64_t tag, const void *buffer,
                      size_t bytes)
{
    __auto_type out = &matcher->peers[peer].out[MSG_CLASS_MESSAGES];
    struct wire *wire = conn_wire(matcher->cstate, peer);
    if (!wire || bytes >= RNDV_GET_BYTES || !list_empty(&out->waiting) ||
        ENVELOPE_COST + bytes + CREDIT_RESERVE > out->credit)
        return false;
    struct frame frame;
    struct writer head = frame_head(&frame);
    write_envelope(&head, matcher, MSG_CLASS_MESSAGES, tag);
    if (!wire_try_send(wire, &frame, FRAME_MESSAGE, &head, buffer, bytes))
        return false;
    out->credit -= ENVELOPE_COST + bytes;
    return true;
}

void matcher_on_connected(struct matcher *matcher, int peer)
{
    for (int msg_class = 0; msg_class < MSG_CLASS_COUNT; msg_class++)
        spend_credit(&matcher->peers[peer], (enum msg_class)msg_class);
}

bool send_on_credit(struct matcher *matcher, int peer, struct reader *head)
{
    struct msg_peer *them = &matcher->peers[peer];
    enum msg_class msg_class = read_u8(head);
    size_t bytes = read_u32(head);
    if (head->broken || msg_class >= MSG_CLASS_COUNT ||
        them->out[msg_class].credit + bytes > CREDIT_WINDOW)
        return false;
    them->out[msg_class].credit += bytes;
    spend_credit(them, msg_class);
    return true;
}

bool send_on_cts(struct matcher *matcher, int peer, struct reader *head)
{
    struct msg_peer *them = &matcher->peers[peer];
    struct msg *msg = msg_find(&them->awaiting_cts, read_u64(head));
    uint64_t wanted = read_u64(head);
    bool has_window = head->at < head->end;
    struct remote_memory window = {0};
    if (has_window) {
        window.address = read_u64(head);
        window.key = read_u32(head);
    }
    if (head->broken || !msg || wanted > msg->bytes || (has_window && !msg->may_use_window))
        return false;
    msg->bytes = wanted;
    msg_unlink(msg);
    list_append(&them->leaving, &msg->node);
    if (has_window)
        fill_window(msg, window);
    else
        send_piece(&msg->frame);
    return true;
}
