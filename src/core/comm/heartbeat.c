#include "core/comm/heartbeat.h"

#include "core/comm/connect.h"
#include "core/comm/peers.h"

#define TIMEOUT_WITHOUT_LIVENESS (10 * SECOND) /* for a goodbye */

uint64_t heartbeat_timeout(const gyre_comm *comm)
{
    return comm->terms.liveness == NEVER ? TIMEOUT_WITHOUT_LIVENESS : comm->terms.liveness;
}

bool heartbeat_check(struct peer *peer, struct wire *wire)
{
    return liveness_tick(&peer->liveness, wire, heartbeat_timeout(peer->comm),
                         &peer->comm->cstate.members[peer->rank].address);
}

/* On a common grid, so that one waking serves all communicators. */
static void tick_after(gyre_comm *comm, uint64_t pause, void (*fire)(struct loop_timer *))
{
    uint64_t interval = liveness_interval(heartbeat_timeout(comm)),
             now = loop_now(comm->cstate.loop);
    loop_timer_start(comm->cstate.loop, &comm->tick, round_up(now + pause, interval), fire);
}

/* A late tick is not followed by another at once, which would count the same silence twice. */
void heartbeat_schedule(gyre_comm *comm, void (*fire)(struct loop_timer *))
{
    tick_after(comm, liveness_interval(heartbeat_timeout(comm)) / 2, fire);
}

static void on_silence(struct peer *peer)
{
    gyre_comm *comm = peer->comm;
    struct phrase silence = liveness_describe_silence(comm->terms.liveness);
    peer->is_blamed = true;
    if (peer->transport)
        peers_blame(peer, silence.text);
    else
        comm_state_blame(
            &comm->cstate, GYRE_ERR_PEER_LOST, comm_rank_to_blame(comm, peer->rank),
            "%s %s before it was connected; if it runs, check firewalls, GYRE_INTERFACE and "
            "spec.listen",
            comm_state_who(&comm->cstate, peer->rank).text, silence.text);
}

static bool check_by_ping(struct peer *peer, struct wire *wire)
{
    const gyre_comm *comm = peer->comm;
    if (wire_has_sent(wire) || comm->departures.is_known) {
        peer->pings++;
        wire_post(wire, FRAME_PING, NULL);
    }
    if (peer->pings != peer->pongs)
        return liveness_judge(&peer->liveness, wire, heartbeat_timeout(comm),
                              &comm->cstate.members[peer->rank].address);
    peer->liveness = (struct liveness){0};
    return true;
}

static bool lives(struct peer *peer)
{
    struct wire *wire = conn_wire(&peer->comm->cstate, peer->rank);
    if (!wire)
        return !connector_expects(peer) || heartbeat_check(peer, dial_shared_wire(&peer->dial));
    return comm_connects_on_use(peer->comm, peer->rank) ? check_by_ping(peer, wire)
                                                        : heartbeat_check(peer, wire);
}

static void on_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, tick);
    for_each_contact (rank, &comm->cstate) {
        if (rank != comm->cstate.rank && !lives(&comm->peers[rank]))
            on_silence(&comm->peers[rank]);
    }
    heartbeat_schedule(comm, on_tick);
}

void heartbeat_start(gyre_comm *comm)
{
    if (comm->terms.liveness != NEVER && comm->cstate.size > 1)
        tick_after(comm, 1, on_tick);
}
