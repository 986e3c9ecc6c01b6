#include "core/comm/peers.h"

#include <assert.h>
#include <errno.h>

void peers_blame(struct peer *peer, const char *reason)
{
    gyre_comm *comm = peer->comm;
    struct op_desc desc;
    struct phrase who = comm_state_who(&comm->cstate, peer->rank);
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

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct peer *peer = owner;
    const gyre_comm *comm = peer->comm;
    if (kind >= FRAME_KINDS)
        return false;
    const struct frame_route *route = peer->route = &comm->routes[kind];
    if (route->needs_formed_sender && comm->phase < PHASE_WORKING && !comm->agreement.voted)
        return false;
    return route->on_frame && route->on_frame(peer, kind, head, body_bytes);
}

static void on_body(void *owner)
{
    struct peer *peer = owner;
    peer->route->on_body(peer);
}

static void on_closed(void *context)
{
    struct peer *peer = context;
    peer->closing_wire = NULL;
    matcher_on_closed(&peer->comm->matcher, peer->rank);
    rma_on_closed(&peer->comm->rma, peer->rank);
    comm_on_wire_closed(peer->comm);
}

static const struct wire_handler handler = {on_frame, on_body, on_lost};

void peers_adopt(struct peer *peer, struct wire *wire)
{
    conn_set_up(&peer->comm->cstate, peer->rank, wire);
    peer->comm->open_wires++;
    peer->liveness = (struct liveness){0};
    wire_hand_over(wire, &handler, peer);
    wire_on_trouble(wire, on_troubled);
    wire_on_closed(wire, on_closed, peer);
    if (peer->comm->cstate.size > 2)
        wire_defer_truncation(wire);
}

void peers_move(struct peer *peer, struct link *link)
{
    gyre_comm *comm = peer->comm;
    struct wire *old = conn_wire(&comm->cstate, peer->rank);
    peer->transport = link->transport;
    struct wire *wire = wire_open(comm->cstate.loop, link, &handler, peer);
    if (!wire) {
        comm_state_blame_self(&comm->cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return;
    }
    wire_on_closed(old, comm_on_wire_closed, comm);
    wire_part(old, NULL);
    peers_adopt(peer, wire);
}

void peers_connect_self(struct comm_state *cstate, int rank)
{
    gyre_comm *comm = container_of(cstate, gyre_comm, cstate);
    assert(rank == cstate->rank);
    struct peer *self = &comm->peers[rank];
    struct link *link = NULL;
    struct wire *wire = NULL;
    struct error error;
    if (self_transport.connect(comm->cstate.loop, NULL, &link, &error) == GYRE_OK)
        wire = wire_open(comm->cstate.loop, link, &handler, self);
    if (wire)
        peers_adopt(self, wire);
    else
        comm_state_blame_self(&comm->cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
}
