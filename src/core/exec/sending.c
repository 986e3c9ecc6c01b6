/* The mailbox's sending half. */
#include "core/exec/correspondent.h"
#include "core/plan/tuning.h"

static struct wire *wire_of(const struct transfer *transfer)
{
    return transfer->mailbox->team->wires[transfer->peer];
}

static void on_sent(struct frame *frame)
{
    struct transfer *transfer = container_of(frame, struct transfer, frame);
    loop_stay_awake(transfer->mailbox->team->loop);
    transfer_finish(transfer);
}

static void send_piece(struct frame *frame)
{
    struct transfer *transfer = container_of(frame, struct transfer, frame);
    size_t bytes = least(transfer->bytes - transfer->moved, PIECE_LIMIT);
    const char *from = bytes > 0 ? transfer->buffer + transfer->moved : NULL;
    transfer->moved += bytes;
    frame->sent = transfer->moved < transfer->bytes ? send_piece : on_sent;

    struct writer head = frame_head(frame);
    write_u64(&head, transfer->id);
    wire_send(wire_of(transfer), frame, FRAME_PIECE, &head, from, bytes);
}

static void write_letter(struct writer *head, const struct transfer *transfer)
{
    write_u8(head, (uint8_t)transfer->channel);
    if (transfer->channel == CHANNEL_COLLECTIVES)
        write_record(head, &transfer->mailbox->current);
    write_u64(head, transfer->tag);
}

static void send_whole(struct correspondent *peer, struct transfer *transfer)
{
    struct writer head = frame_head(&transfer->frame);
    write_letter(&head, transfer);
    transfer->frame.sent = on_sent;
    transfer->moved = transfer->bytes;
    list_append(&peer->leaving, &transfer->node);
    wire_send(wire_of(transfer), &transfer->frame, FRAME_MESSAGE, &head, transfer->buffer,
              transfer->bytes);
}

static void offer(struct correspondent *peer, struct transfer *transfer, struct whereabouts source)
{
    transfer->id = ++peer->last_id;
    transfer_index(&peer->offered, transfer, transfer->id);
    HEAD_WRITER(head);
    write_letter(&head, transfer);
    write_u64(&head, transfer->bytes);
    write_u64(&head, transfer->id);
    write_u64(&head, source.serial);
    write_u64(&head, source.place);
    wire_post(wire_of(transfer), FRAME_OFFER, &head);
}

static void spend_credit(struct correspondent *peer, enum channel channel)
{
    size_t *credit = &peer->out[channel].credit;
    struct transfer *transfer;
    while (*credit >= LETTER_COST &&
           (transfer = list_take(&peer->out[channel].waiting, struct transfer, node))) {
        *credit -= LETTER_COST;
        struct whereabouts source = pulling_locate(transfer);
        if (!source.serial && transfer->bytes <= EAGER_BYTES &&
            transfer->bytes + CREDIT_RESERVE <= *credit) {
            *credit -= transfer->bytes;
            send_whole(peer, transfer);
        } else {
            offer(peer, transfer, source);
        }
    }
}

void mailbox_send(struct mailbox *mailbox, struct transfer *transfer)
{
    struct correspondent *peer = &mailbox->peers[transfer->peer];
    transfer->mailbox = mailbox;
    list_append(&peer->out[transfer->channel].waiting, &transfer->node);
    if (wire_of(transfer))
        spend_credit(peer, transfer->channel);
    else if (peer->departed && transfer->channel == CHANNEL_MESSAGES)
        transfer_orphan(transfer);
}

bool sending_on_credit(struct mailbox *mailbox, int peer, struct reader *head)
{
    struct correspondent *them = &mailbox->peers[peer];
    enum channel channel = read_u8(head);
    size_t bytes = read_u32(head);
    if (head->broken || channel >= CHANNEL_COUNT ||
        them->out[channel].credit + bytes > CREDIT_WINDOW)
        return false;
    them->out[channel].credit += bytes;
    spend_credit(them, channel);
    return true;
}

bool sending_on_accept(struct mailbox *mailbox, int peer, struct reader *head)
{
    struct correspondent *them = &mailbox->peers[peer];
    struct transfer *transfer = transfer_find(&them->offered, read_u64(head));
    uint64_t wanted = read_u64(head);
    if (head->broken || !transfer || wanted > transfer->bytes)
        return false;
    transfer->bytes = wanted;
    transfer_unlink(transfer);
    list_append(&them->leaving, &transfer->node);
    send_piece(&transfer->frame);
    return true;
}
