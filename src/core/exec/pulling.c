/* Long messages from a buffer that its owner has opened to peers. The receiver reads it for itself,
 * which is one copy where the rings take two, and then accepts none of it. The sender's empty piece
 * in reply shows that it still stood by the buffer when the reading ended. */
#include "core/exec/buffer.h"
#include "core/exec/correspondent.h"
#include "core/plan/tuning.h"

#include <string.h>

struct whereabouts pulling_locate(const struct transfer *transfer)
{
    const struct team *team = transfer->mailbox->team;
    struct whereabouts whereabouts = {0};
    if (transfer->bytes < PULL_BYTES || !wire_link(team->wires[transfer->peer])->transport->get)
        return whereabouts;
    gyre_region *buffer = buffer_find(team->serial, GYRE_HOST, transfer->buffer, transfer->bytes);
    if (buffer) {
        whereabouts.serial = buffer->serial;
        whereabouts.place = (uintptr_t)transfer->buffer -
                            (buffer->serial == REGISTERED ? 0 : (uintptr_t)buffer->base);
    }
    buffer_drop(buffer);
    return whereabouts;
}

static bool read_piece(const struct transfer *transfer, struct link *link, size_t bytes)
{
    char *to = transfer->buffer + transfer->moved;
    uint64_t serial = transfer->source.serial, place = transfer->source.place + transfer->moved;
    if (serial == REGISTERED)
        return link->transport->get && link->transport->get(link, to, place, bytes);

    gyre_region *buffer = buffer_find_serial(transfer->mailbox->team->serial, GYRE_HOST, serial);
    const struct region *theirs = buffer ? &buffer->mappings[transfer->peer] : NULL;
    bool mapped =
        theirs && theirs->base && place <= theirs->bytes && bytes <= theirs->bytes - place;
    if (mapped)
        memcpy(to, (const char *)theirs->base + place, bytes);
    buffer_drop(buffer);
    return mapped;
}

bool pulling_poll(struct mailbox *mailbox)
{
    if (list_empty(&mailbox->pulling) || team_has_failed(mailbox->team))
        return false;
    struct transfer *transfer = list_take(&mailbox->pulling, struct transfer, node);
    struct wire *wire = mailbox->team->wires[transfer->peer];
    size_t bytes = least(transfer->bytes - transfer->moved, PIECE_LIMIT);
    bool read = wire && read_piece(transfer, wire_link(wire), bytes);
    transfer->moved = read ? transfer->moved + bytes : 0; /* else all of it comes by the wire */
    if (read && transfer->moved < transfer->bytes)
        list_append(&mailbox->pulling, &transfer->node);
    else
        receiving_accept(transfer);
    return true;
}
