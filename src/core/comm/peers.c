/* The wires to the peers, once they are up: sorting their frames, and noticing death. */
#include "core/comm/split.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define PATIENCE_WITHOUT_LIVENESS (10 * SECOND) /* for a goodbye */

static void blame(struct peer *peer, const char *reason)
{
    gyre_comm *comm = peer->comm;
    struct record record;
    struct phrase who = team_who(&comm->team, peer->rank);
    if (comm->phase < PHASE_WORKING)
        team_blame(&comm->team, GYRE_ERR_PEER_LOST, split_rank_to_blame(comm, peer->rank),
                   "%s %s during creation", who.text, reason);
    else if (lane_current(&comm->lane, &record))
        team_blame(&comm->team, GYRE_ERR_PEER_LOST, peer->rank, "%s %s during %s", who.text, reason,
                   record_name(&record).text);
    else
        team_blame(&comm->team, GYRE_ERR_PEER_LOST, peer->rank, "%s %s", who.text, reason);
}

static void hang_up(struct peer *peer)
{
    struct wire **wire = &peer->comm->team.wires[peer->rank];
    wire_close(*wire);
    *wire = NULL;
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
    struct team *team = &peer->comm->team;
    team_blame(team, status, split_rank_to_blame(peer->comm, team->rank), "%s %s (%s)",
               team_who(team, team->rank).text, what, error_describe(code));
}

static bool on_goodbye(struct peer *peer, struct reader *head)
{
    gyre_comm *comm = peer->comm;
    uint64_t completed = read_u64(head);
    uint32_t leaver = read_u32(head);
    /* It formed, so it has our last vote, and we need its wire no more. */
    if (head->broken || leaver >= (uint32_t)comm->team.size ||
        (comm->phase < PHASE_WORKING && !comm->agreement.voted))
        return false;
    hang_up(peer);
    peer->departed = true;
    atomic_store(&comm->team.leavers[peer->rank], (int)leaver);
    lane_on_departure(&comm->lane, peer->rank, completed);
    vigil_on_departure(&comm->vigil, peer->rank);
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
            wire_post(comm->team.wires[peer->rank], FRAME_HEARTBEAT, NULL);
        return true;
    case FRAME_VOTE:
        return agree_on_vote(peer, head);
    case FRAME_RDMA_OFFER:
    case FRAME_RDMA_REFUSAL:
    case FRAME_RDMA_PROVED:
        return rdma_paths_on_frame(peer, kind, head);
    case FRAME_RDMA_DEPOT:
        return gpu_direct_on_frame(peer, head);
    case FRAME_BYE:
        return on_goodbye(peer, head);
    case FRAME_FAIL:
        read_error(head, &cause, false);
        hang_up(peer);
        team_fail(&comm->team, &cause);
        return true;
    case FRAME_GPU_RECORD:
    case FRAME_GPU_SLOT:
    case FRAME_GPU_FREED:
        return (comm->phase >= PHASE_WORKING || comm->agreement.voted) &&
               relay_on_frame(&comm->vigil.relay, peer->rank, kind, head, body_bytes);
    case FRAME_ASK ... FRAME_FORGET:
        return (comm->phase >= PHASE_WORKING || comm->agreement.voted) &&
               dock_on_frame(&comm->dock, peer->rank, kind, head, body_bytes);
    default:
        return mailbox_on_frame(&comm->mailbox, peer->rank, kind, head, body_bytes);
    }
}

static void on_body(void *owner)
{
    struct peer *peer = owner;
    if (!relay_on_body(&peer->comm->vigil.relay, peer->rank) &&
        !dock_on_body(&peer->comm->dock, peer->rank))
        mailbox_on_body(&peer->comm->mailbox, peer->rank);
}

static void on_closed(void *context)
{
    struct peer *peer = context;
    peer->closing_wire = NULL;
    mailbox_on_closed(&peer->comm->mailbox, peer->rank);
    dock_on_closed(&peer->comm->dock, peer->rank);
    peer->comm->open_wires--;
    end_if_quiet(peer->comm);
}

static const struct wire_handler handler = {on_frame, on_body, on_lost};

void peers_adopt(struct peer *peer, struct wire *wire)
{
    peer->comm->team.wires[peer->rank] = wire;
    peer->comm->open_wires++;
    peer->liveness = (struct liveness){0};
    wire_hand_over(wire, &handler, peer);
    wire_on_trouble(wire, on_troubled);
    wire_on_closed(wire, on_closed, peer);
    if (peer->comm->team.size > 2)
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
    struct wire *old = comm->team.wires[peer->rank];
    peer->transport = link->transport;
    struct wire *wire = wire_open(comm->team.loop, link, &handler, peer);
    if (!wire) {
        team_blame_self(&comm->team, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return;
    }
    wire_on_closed(old, peers_on_spare_closed, comm);
    wire_part(old, NULL);
    peers_adopt(peer, wire);
}

bool peers_connect_self(struct post *post)
{
    gyre_comm *comm = container_of(post, gyre_comm, post);
    struct peer *self = &comm->peers[comm->team.rank];
    struct link *link = NULL;
    struct wire *wire = NULL;
    struct error error;
    if (self_transport.connect(comm->team.loop, NULL, &link, &error) == GYRE_OK)
        wire = wire_open(comm->team.loop, link, &handler, self);
    if (wire)
        peers_adopt(self, wire);
    else
        team_blame_self(&comm->team, GYRE_ERR_NO_MEMORY, "ran out of memory");
    return wire != NULL;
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
        team_blame(&comm->team, GYRE_ERR_PEER_LOST, split_rank_to_blame(comm, peer->rank),
                   "%s %s before it was connected; if it runs, check firewalls, GYRE_INTERFACE and "
                   "spec.listen",
                   team_who(&comm->team, peer->rank).text, silence.text);
}

uint64_t peers_patience(const gyre_comm *comm)
{
    return comm->terms.liveness == NEVER ? PATIENCE_WITHOUT_LIVENESS : comm->terms.liveness;
}

static bool is_alive(struct peer *peer, struct wire *wire)
{
    const gyre_comm *comm = peer->comm;
    return liveness_tick(&peer->liveness, wire ? wire_link(wire) : NULL, wire && wire_heard(wire),
                         peers_patience(comm), &comm->team.members[peer->rank].address);
}

/* On a common grid, so that one waking serves all communicators. A late tick is not followed by
 * another at once, which would count the same silence twice. */
static void await_tick(gyre_comm *comm, bool is_first, void (*fire)(struct loop_timer *))
{
    uint64_t interval = liveness_interval(peers_patience(comm)), now = loop_now(comm->team.loop);
    loop_timer_start(comm->team.loop, &comm->tick,
                     round_up(now + (is_first ? 1 : interval / 2), interval), fire);
}

static void on_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, tick);
    for (int rank = 0; rank < comm->team.size; rank++) {
        struct peer *peer = &comm->peers[rank];
        struct wire *wire = comm->team.wires[rank];
        if (rank == comm->team.rank || (!wire && !mesh_expects(peer)))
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
    if (comm->terms.liveness != NEVER && comm->team.size > 1)
        await_tick(comm, true, on_tick);
}

/* A goodbye waits for a peer as long as that counts as alive. */
static void on_goodbye_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, tick);
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->team.size; peer++) {
        if (peer->closing_wire && !is_alive(peer, peer->closing_wire))
            wire_close(peer->closing_wire);
    }
    end_extend_goodbyes(peers_patience(comm));
    await_tick(comm, false, on_goodbye_tick);
}

/* A rank that fails only because another has left says goodbye too, in that one's name. Slower
 * ranks can then still finish the collectives that both had completed. */
void peers_part(gyre_comm *comm)
{
    struct team *team = &comm->team;
    bool follows = team->cause.status == GYRE_ERR_CLOSED && atomic_load(&team->opened);
    loop_timer_stop(&comm->tick);
    if (team->left_cleanly || follows) {
        relay_pump(&comm->vigil.relay);
        await_tick(comm, false, on_goodbye_tick);
    }
    HEAD_WRITER(goodbye);
    write_u64(&goodbye, atomic_load(&comm->lane.completed));
    write_u32(&goodbye, (uint32_t)team->cause.peer);
    for (int rank = 0; rank < team->size; rank++) {
        struct wire *wire = team->wires[rank];
        team->wires[rank] = NULL;
        if (wire && wire_link(wire)->transport == &self_transport) {
            wire_close(wire);
        } else if (wire && (team->left_cleanly || follows)) {
            comm->peers[rank].closing_wire = wire;
            wire_finish(wire, &goodbye);
        } else if (wire) {
            wire_part(wire, &team->cause);
        }
    }
}
