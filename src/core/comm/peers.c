#include "core/comm/peers.h"

#include "core/comm/frames.h"

#include <errno.h>

struct peer *peers_open(gyre_comm *comm, int rank)
{
    struct comm_state *cstate = &comm->cstate;
    struct peer *peer = &comm->peers[rank];
    if (peer->comm)
        return peer;
    peer->comm = comm;
    peer->rank = rank;
    peer->region = SHARED_MEM_NONE;
    matcher_open_peer(&comm->matcher, rank);
    int at = cstate->contact_count++;
    for (; at > 0 && cstate->contacts[at - 1] > rank; at--)
        cstate->contacts[at] = cstate->contacts[at - 1];
    cstate->contacts[at] = rank;
    return peer;
}

void peers_blame(struct peer *peer, const char *reason)
{
    gyre_comm *comm = peer->comm;
    struct op_desc desc;
    struct phrase who = comm_state_who(&comm->cstate, peer->rank);
    peer->is_blamed = true;
    if (comm->phase < PHASE_WORKING)
        comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, comm_rank_to_blame(comm, peer->rank),
                         "%s %s during creation", who.text, reason);
    else if (coll_queue_current(&comm->coll_queue, &desc))
        comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, peer->rank, "%s %s during %s", who.text,
                         reason, op_desc_name(&desc).text);
    else
        comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, peer->rank, "%s %s", who.text, reason);
}

void peers_hang_up(struct peer *peer)
{
    wire_close(conn_set_closed(&peer->comm->cstate, peer->rank));
}

static void on_lost(void *owner, const char *reason)
{
    peers_hang_up(owner);
    peers_blame(owner, reason);
}

static void on_troubled(void *owner, int code)
{
    const struct peer *peer = owner;
    gyre_status status = GYRE_ERR_SYSTEM;
    const char *what = "ran out of resources";
    if (code == ENOMEM || code == ENOBUFS) {
        status = GYRE_ERR_NO_MEMORY;
        what = "ran out of memory";
    } else if (code == EFAULT) {
        status = GYRE_ERR_INVALID;
        what = "gave a buffer that it cannot read or write";
    } else if (code == ENODEV) {
        status = GYRE_ERR_PEER_LOST;
        what = "lost its network device";
    }
    struct comm_state *cstate = &peer->comm->cstate;
    comm_state_blame(cstate, status, comm_rank_to_blame(peer->comm, cstate->rank), "%s %s (%s)",
                     comm_state_who(cstate, cstate->rank).text, what, error_describe(code));
}

static void on_closed(void *context)
{
    struct peer *peer = context;
    peer->closing_wire = NULL;
    matcher_on_closed(&peer->comm->matcher, peer->rank);
    rma_on_closed(&peer->comm->rma, peer->rank);
    comm_on_wire_closed(peer->comm);
}

static const struct wire_handler handler = {frames_on_frame, frames_on_body, on_lost, on_troubled,
                                            on_closed};

void peers_adopt(struct peer *peer, struct wire *wire)
{
    conn_set_up(&peer->comm->cstate, peer->rank, wire);
    peer->comm->open_wires++;
    peer->liveness = (struct liveness){0};
    wire_hand_over(wire, &handler, peer);
    if (peer->comm->cstate.size > 2)
        wire_defer_truncation(wire);
}

/* `link` is NULL if there was no memory for it. */
static bool open_wire(struct peer *peer, struct link *link)
{
    struct comm_state *cstate = &peer->comm->cstate;
    struct wire *wire = link ? wire_open(cstate->loop, link, &handler, peer) : NULL;
    if (wire)
        peers_adopt(peer, wire);
    else
        comm_state_blame_self(cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
    return wire;
}

struct wire *peers_move(struct peer *peer, struct link *link)
{
    struct wire *old = conn_wire(&peer->comm->cstate, peer->rank);
    peer->transport = link->transport;
    if (!open_wire(peer, link))
        return NULL;
    peer->comm->open_wires--;
    return old;
}

void peers_connect_self(struct peer *self)
{
    open_wire(self, self_link_open(self->comm->cstate.loop));
}
