/* Rendezvous by get, for long messages between the ranks of a host. The
 * receiver reads the buffer for itself, which is one copy where the rings take two, and then sends
 * a CTS for no bytes. The sender's empty piece in reply shows that the buffer was still valid when
 * the reading ended. */
#include "core/msg/peer.h"
#include "core/op/region.h"
#include "core/plan/tuning.h"

#include <string.h>

struct remote_buffer rndv_get_locate(const struct msg *msg)
{
    const struct comm_state *cstate = msg->matcher->cstate;
    struct remote_buffer remote_buffer = {0};
    if (msg->bytes < RNDV_GET_BYTES || !wire_link(conn_wire(cstate, msg->peer))->transport->get)
        return remote_buffer;
    gyre_region *region = region_find(cstate->serial, GYRE_HOST, msg->buffer, msg->bytes);
    if (region) {
        remote_buffer.serial = region->serial;
        remote_buffer.place =
            (uintptr_t)msg->buffer - (region->serial == REGISTERED ? 0 : (uintptr_t)region->base);
    }
    region_drop(region);
    if (!remote_buffer.serial && msg->bytes > EAGER_BYTES)
        remote_buffer =
            (struct remote_buffer){.serial = REGISTERED, .place = (uintptr_t)msg->buffer};
    return remote_buffer;
}

/* By the wire the sender does one of two copies, which can be quicker than the kernel's one. It is
 * not if we have to do as much for a peer meanwhile. */
bool rndv_get_begin(struct msg *msg)
{
    struct matcher *matcher = msg->matcher;
    if (!msg->source.serial || msg->bytes == 0)
        return false;
    if (msg->source.serial == REGISTERED && matcher->offers == 0) {
        msg->began = clock_now();
        if (autotuner_choose(autotuner_for(&matcher->tuners, msg->bytes))) {
            msg->source.serial = 0;
            return false;
        }
    }
    list_append(&matcher->rndv_gets, &msg->node);
    return true;
}

void rndv_get_learn(const struct msg *msg)
{
    autotuner_learn(autotuner_for(&msg->matcher->tuners, msg->bytes), !msg->source.serial,
                    clock_now() - msg->began, msg->bytes);
}

static bool read_piece(const struct msg *msg, struct link *link, size_t bytes)
{
    char *to = msg->buffer + msg->moved;
    uint64_t serial = msg->source.serial, place = msg->source.place + msg->moved;
    if (serial == REGISTERED)
        return link->transport->get && link->transport->get(link, to, place, bytes);

    gyre_region *region = region_find_serial(msg->matcher->cstate->serial, GYRE_HOST, serial);
    const struct shared_mem *theirs = region ? &region->mappings[msg->peer] : NULL;
    bool mapped =
        theirs && theirs->base && place <= theirs->bytes && bytes <= theirs->bytes - place;
    if (mapped)
        memcpy(to, (const char *)theirs->base + place, bytes);
    region_drop(region);
    return mapped;
}

bool rndv_get_poll(struct matcher *matcher)
{
    if (list_empty(&matcher->rndv_gets) || comm_state_has_failed(matcher->cstate))
        return false;
    struct msg *msg = list_take(&matcher->rndv_gets, struct msg, node);
    struct wire *wire = conn_wire(matcher->cstate, msg->peer);
    size_t bytes = least(msg->bytes - msg->moved, PIECE_LIMIT);
    bool read = wire && read_piece(msg, wire_link(wire), bytes);
    msg->moved = read ? msg->moved + bytes : 0; /* else all of it comes by the wire */
    if (read && msg->moved < msg->bytes)
        list_append(&matcher->rndv_gets, &msg->node);
    else
        recv_send_cts(msg);
    return true;
}
