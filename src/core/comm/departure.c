#include "core/comm/departure.h"

#include "core/comm/paths/vote.h"
#include "core/comm/peers.h"

/* Most ranks leave at about the same time, and need no new connection for that. */
#define PAUSE_BEFORE_MENDING (100 * MILLISECOND)

#define WAIT_WITHOUT_LIVENESS (300 * MILLISECOND) /* for news of a rank that refuses a call */

static void on_mending_due(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, departures.mending);
    struct comm_state *cstate = &comm->cstate;
    int *gone = &comm->departures.gone_ahead;
    while (comm->peers[(cstate->rank + 1 + *gone) % cstate->size].departed)
        ++*gone;
    if (*gone < cstate->size - 1)
        conn_require(cstate, (cstate->rank + 1 + *gone) % cstate->size);
}

static void mend_ring(gyre_comm *comm, uint64_t pause)
{
    struct loop_timer *timer = &comm->departures.mending;
    if (comm->cstate.is_sparse && !loop_timer_is_running(timer))
        loop_timer_after(comm->cstate.loop, timer, pause, on_mending_due);
}

static void assume_departed(struct peer *peer)
{
    gyre_comm *comm = peer->comm;
    conn_set_closed(&comm->cstate, peer->rank);
    peer->departed = true;
    peer->is_unreached = false;
    matcher_on_unreached(&comm->matcher, peer->rank);
    rma_on_closed(&comm->rma, peer->rank);
    mend_ring(comm, 0);
}

void departure_tell(const struct peer *peer)
{
    const struct departures *departures = &peer->comm->departures;
    if (!departures->is_known)
        return;
    HEAD_WRITER(head);
    write_u64(&head, departures->completed);
    write_u32(&head, (uint32_t)departures->leaver);
    conn_post(&peer->comm->cstate, peer->rank, FRAME_DEPARTURE, &head);
}

static void spread(gyre_comm *comm, int leaver, uint64_t completed)
{
    struct departures *departures = &comm->departures;
    if (!comm->cstate.is_sparse || (departures->is_known && completed >= departures->completed))
        return;
    departures->is_known = true;
    departures->leaver = leaver;
    departures->completed = completed;
    loop_timer_stop(&departures->blaming);
    for_each_contact (rank, &comm->cstate) {
        if (comm->peers[rank].is_unreached)
            assume_departed(&comm->peers[rank]);
        departure_tell(&comm->peers[rank]);
    }
}

/* `named` is the rank whose entry in `leavers` tells of it. */
static void take_news(gyre_comm *comm, int named, uint64_t completed)
{
    coll_queue_on_departure(&comm->coll_queue, named, completed);
    watches_on_departure(&comm->watches, named);
    spread(comm, atomic_load(&comm->cstate.leavers[named]), completed);
}

static bool read_news(const gyre_comm *comm, struct reader *head, uint64_t *completed, int *leaver)
{
    *completed = read_u64(head);
    *leaver = (int)read_u32(head);
    return !head->broken && *leaver >= 0 && *leaver < comm->cstate.size;
}

bool departure_on_goodbye(struct peer *peer, struct reader *head)
{
    gyre_comm *comm = peer->comm;
    uint64_t completed;
    int leaver;
    if (!read_news(comm, head, &completed, &leaver))
        return false;
    comm->events->peer_leaves(comm);
    peers_hang_up(peer);
    peer->departed = true;
    atomic_store(&comm->cstate.leavers[peer->rank], leaver);
    gpu_completion_on_departure(&comm->gpu_completion, peer->rank);
    take_news(comm, peer->rank, completed);
    mend_ring(comm, PAUSE_BEFORE_MENDING);
    vote_proceed(comm);
    return true;
}

bool departure_on_news(struct peer *peer, struct reader *head)
{
    uint64_t completed;
    int leaver;
    if (!read_news(peer->comm, head, &completed, &leaver))
        return false;
    take_news(peer->comm, leaver, completed);
    return true;
}

static void on_no_news(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, departures.blaming);
    const struct error *why = &comm->departures.unreached;
    peers_blame(&comm->peers[why->peer], why->text);
}

/* If it has died or left, its neighbours' news is on its way. */
void departure_on_unreached(struct peer *peer, const struct error *why)
{
    gyre_comm *comm = peer->comm;
    struct departures *departures = &comm->departures;
    if (departures->is_known) {
        assume_departed(peer);
        return;
    }
    peer->is_unreached = true;
    if (loop_timer_is_running(&departures->blaming))
        return;
    error_blame(&departures->unreached, why->status, peer->rank, "took no call (%s)", why->text);
    uint64_t period = comm->terms.liveness;
    loop_timer_after(comm->cstate.loop, &departures->blaming,
                     period == NEVER ? WAIT_WITHOUT_LIVENESS : period / 8, on_no_news);
}

void departure_stop(gyre_comm *comm)
{
    loop_timer_stop(&comm->departures.mending);
    loop_timer_stop(&comm->departures.blaming);
}
