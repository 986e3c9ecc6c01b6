/* The wires to the peers, once they are up: sorting their frames, and noticing death. */
#include "core/comm/paths/paths.h"
#include "core/comm/split.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define TIMEOUT_WITHOUT_LIVENESS (10 * SECOND) /* for a goodbye */

static void blame(struct peer *peer, const char *reason)
{
    gyre_comm *comm = peer->comm;
    struct op_desc desc;
    struct phrase who = comm_state_who(&comm->cstate, peer->rank);
    if (comm->phase < PHASE_WORKING)
        comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, split_rank_to_blame(comm, peer->rank),
                         "%s %s during creation", who.text, reason);
    else if (coll_queue_current(&comm->coll_queue, &desc))
        comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, peer->rank, "%s %s during %s", who.text,
                         reason, op_desc_name(&desc).text);
    else
        comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, peer->rank, "%s %s", who.text, reason);
}

static void hang_up(struct peer *peer)
{
    wire_close(conn_set_closed(&peer->comm->cstate, peer->rank));
}

static void on_lost(void *owner, const char *reason)
{
    hang_up(owner);
    blame(owner, reason);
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
    comm_state_blame(cstate, status, split_rank_to_blame(peer->comm, cstate->rank), "%s %s (%s)",
                     comm_state_who(cstate, cstate->rank).text, what, error_describe(code));
}

static bool on_goodbye(struct peer *peer, struct reader *head)
{
    gyre_comm *comm = peer->comm;
    uint64_t completed = read_u64(head);
    uint32_t leaver = read_u32(head);
    /* It formed, so it has our last vote, and we need its wire no more. */
    if (head->broken || leaver >= (uint32_t)comm->cstate.size ||
        (comm->phase < PHASE_WORKING && !comm->agreement.voted))
        return false;
    hang_up(peer);
    peer->departed = true;
    atomic_store(&comm->cstate.leavers[peer->rank], (int)leaver);
    coll_queue_on_departure(&comm->coll_queue, peer->rank, completed);
    gpu_completion_on_departure(&comm->gpu_completion, peer->rank);
    watches_on_departure(&comm->watches, peer->rank);
    agree_proceed(comm);
    return true;
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct peer *peer = owner;
    gyre_comm *comm = peer->comm;
    struct error cause;
    switch (kind) {
    case FRAME_HEARTBEAT:
        if (comm->phase == PHASE_JOINING) /* without the table we do not know when to tick */
            conn_post(&comm->cstate, peer->rank, FRAME_HEARTBEAT, NULL);
        return true;
    case FRAME_VOTE:
        return agree_on_vote(peer, head);
    case FRAME_RDMA_OFFER:
    case FRAME_RDMA_REFUSAL:
    case FRAME_RDMA_PROVED:
        return rdma_paths_on_frame(peer, kind, head);
    case FRAME_RDMA_GPUDIRECT:
        return gpu_direct_on_frame(peer, head);
    case FRAME_BYE:
        return on_goodbye(peer, head);
    case FRAME_FAIL:
        read_error(head, &cause, false);
        hang_up(peer);
        comm_state_fail(&comm->cstate, &cause);
        return true;
    case FRAME_GPU_OP_DESC:
    case FRAME_GPU_SLOT:
    case FRAME_GPU_FREED:
        return (comm->phase >= PHASE_WORKING || comm->agreement.voted) &&
               proxy_on_frame(&comm->gpu_completion.proxy, peer->rank, kind, head, body_bytes);
    case FRAME_RMA_REQUEST ... FRAME_RMA_FORGET:
        return (comm->phase >= PHASE_WORKING || comm->agreement.voted) &&
               rma_on_frame(&comm->rma, peer->rank, kind, head, body_bytes);
    default:
        return matcher_on_frame(&comm->matcher, peer->rank, kind, head, body_bytes);
    }
}

static void on_body(void *owner)
{
    struct peer *peer = owner;
    if (!proxy_on_body(&peer->comm->gpu_completion.proxy, peer->rank) &&
        !rma_on_body(&peer->comm->rma, peer->rank))
        matcher_on_body(&peer->comm->matcher, peer->rank);
}

static void on_closed(void *context)
{
    struct peer *peer = context;
    peer->closing_wire = NULL;
    matcher_on_closed(&peer->comm->matcher, peer->rank);
    rma_on_closed(&peer->comm->rma, peer->rank);
    peer->comm->open_wires--;
    end_if_quiet(peer->comm);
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

void peers_on_spare_closed(void *context)
{
    gyre_comm *comm = context;
    comm->open_wires--;
    end_if_quiet(comm);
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
    wire_on_closed(old, peers_on_spare_closed, comm);
    wire_part(old, NULL);
    peers_adopt(peer, wire);
}

void peers_connect_self(struct comm_state *cstate, int rank)
{
    gyre_comm *comm = container_of(cstate, gyre_comm, cstate);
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

struct phrase peers_describe_silence(uint64_t liveness)
{
    struct phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text,
                   "fell silent (the liveness period is %" PRIu64 " ms)", liveness / MILLISECOND);
    return phrase;
}

static void on_silence(struct peer *peer)
{
    gyre_comm *comm = peer->comm;
    struct phrase silence = peers_describe_silence(comm->terms.liveness);
    if (peer->transport)
        blame(peer, silence.text);
    else
        comm_state_blame(
            &comm->cstate, GYRE_ERR_PEER_LOST, split_rank_to_blame(comm, peer->rank),
            "%s %s before it was connected; if it runs, check firewalls, GYRE_INTERFACE and "
            "spec.listen",
            comm_state_who(&comm->cstate, peer->rank).text, silence.text);
}

uint64_t peers_timeout(const gyre_comm *comm)
{
    return comm->terms.liveness == NEVER ? TIMEOUT_WITHOUT_LIVENESS : comm->terms.liveness;
}

static bool is_alive(struct peer *peer, struct wire *wire)
{
    const gyre_comm *comm = peer->comm;
    return liveness_tick(&peer->liveness, wire ? wire_link(wire) : NULL, wire && wire_heard(wire),
                         peers_timeout(comm), &comm->cstate.members[peer->rank].address);
}

/* On a common grid, so that one waking serves all communicators. A late tick is not followed by
 * another at once, which would count the same silence twice. */
static void await_tick(gyre_comm *comm, bool is_first, void (*fire)(struct loop_timer *))
{
    uint64_t interval = liveness_interval(peers_timeout(comm)), now = loop_now(comm->cstate.loop);
    loop_timer_start(comm->cstate.loop, &comm->tick,
                     round_up(now + (is_first ? 1 : interval / 2), interval), fire);
}

static void on_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, tick);
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        struct peer *peer = &comm->peers[rank];
        struct wire *wire = conn_wire(&comm->cstate, rank);
        if (rank == comm->cstate.rank || (!wire && !mesh_expects(peer)))
            continue;
        if (!is_alive(peer, wire))
            on_silence(peer);
        else if (wire)
            wire_post(wire, FRAME_HEARTBEAT, NULL);
    }
    await_tick(comm, false, on_tick);
}

void peers_start_ticking(gyre_comm *comm)
{
    if (comm->terms.liveness != NEVER && comm->cstate.size > 1)
        await_tick(comm, true, on_tick);
}

/* A goodbye waits for a peer as long as that counts as alive. */
static void on_goodbye_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, tick);
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->cstate.size; peer++) {
        if (peer->closing_wire && !is_alive(peer, peer->closing_wire))
            wire_close(peer->closing_wire);
    }
    end_extend_goodbyes(peers_timeout(comm));
    await_tick(comm, false, on_goodbye_tick);
}

/* A rank that fails only because another has left says goodbye too, in that one's name. Slower
 * ranks can then still finish the collectives that both had completed. */
void peers_part(gyre_comm *comm)
{
    struct comm_state *cstate = &comm->cstate;
    bool follows = cstate->cause.status == GYRE_ERR_CLOSED && atomic_load(&cstate->opened);
    loop_timer_stop(&comm->tick);
    if (cstate->left_cleanly || follows) {
        proxy_pump(&comm->gpu_completion.proxy);
        await_tick(comm, false, on_goodbye_tick);
    }
    HEAD_WRITER(goodbye);
    write_u64(&goodbye, atomic_load(&comm->coll_queue.completed));
    write_u32(&goodbye, (uint32_t)cstate->cause.peer);
    for (int rank = 0; rank < cstate->size; rank++) {
        struct wire *wire = conn_set_closed(cstate, rank);
        if (wire && wire_link(wire)->transport == &self_transport) {
            wire_close(wire);
        } else if (wire && (cstate->left_cleanly || follows)) {
            comm->peers[rank].closing_wire = wire;
            wire_finish(wire, &goodbye);
        } else if (wire) {
            wire_part(wire, &cstate->cause);
        }
    }
}
