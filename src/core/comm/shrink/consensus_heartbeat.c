/* The consensus's heartbeats, and what this rank makes of them: how well it reaches each other. */
#include "core/comm/shrink/consensus_peer.h"

/* For the rank that the communicator's failure names. A large process that is dying still accepts
 * connections; but the blame may be mistaken, so the rank gets a chance to answer. */
#define TICK_FOR_THE_BLAMED (10 * MILLISECOND)

/* Where silence is no fault, a link still counts as cut once calls have failed for this long. */
#define PERIOD_WITHOUT_LIVENESS (2 * SECOND)

enum {
    TICKS_FOR_THE_BLAMED = 5,
    QUIET_TICKS = 2
};

/* ---- Our reach ---- */

enum reach_level consensus_peer_reach(const struct consensus_peer *them)
{
    if (them->is_dead)
        return REACH_CUT;
    if (them->failed)
        return REACH_FAILED;
    return them->quiet_ticks >= QUIET_TICKS ? REACH_QUIET : REACH_GOOD;
}

/* ---- The tick ---- */

static uint64_t period_of(const struct consensus *consensus)
{
    return consensus->liveness == NEVER ? PERIOD_WITHOUT_LIVENESS : consensus->liveness;
}

static void listen_to(struct consensus_peer *them)
{
    const struct consensus *consensus = them->consensus;
    if (consensus->liveness == NEVER && !(them->failed && !them->blamed)) {
        them->liveness = (struct liveness){0};
        return;
    }
    them->is_dead = !liveness_tick(&them->liveness, them->outward, period_of(consensus),
                                   &consensus->cstate->members[them->rank].address);
    them->quiet_ticks = them->liveness.heard ? 0 : them->quiet_ticks + 1;
}

static gyre_status tick_before_decision(struct consensus *consensus, struct error *error)
{
    for_each_counted (them, consensus) {
        if (!them->outward && !dial_is_out(&them->dial))
            consensus_peer_call(them);
    }
    return consensus_is_cut_off(consensus) ? GYRE_OK : consensus_drop_link_ends(consensus, error);
}

static gyre_status tick_after_decision(struct consensus *consensus, struct error *error)
{
    if (consensus_is_cut_off(consensus))
        return consensus_check_reach(consensus, REACH_CUT, error);
    for_each_counted (them, consensus) {
        if (them->is_dead && !them->lost)
            consensus_peer_lose(them, "fell silent");
    }
    return GYRE_OK;
}

static void on_tick(struct loop_timer *timer)
{
    struct consensus *consensus = container_of(timer, struct consensus, tick);
    struct error error;
    if (!consensus_is_running(consensus))
        return;
    for_each_counted (them, consensus)
        listen_to(them);
    if ((consensus->state == CONSENSUS_RUNNING
             ? tick_before_decision(consensus, &error)
             : tick_after_decision(consensus, &error)) != GYRE_OK) {
        consensus_fail(consensus, &error);
        return;
    }
    consensus_keep_ticking(consensus);
    consensus_proceed(consensus);
}

static bool needs_ticks(const struct consensus *consensus)
{
    bool needs = consensus->liveness != NEVER || consensus_knows_of_cut(consensus);
    for_each_counted (them, consensus)
        needs |= them->failed;
    return needs;
}

void consensus_keep_ticking(struct consensus *consensus)
{
    if (consensus_is_running(consensus) && !loop_timer_is_running(&consensus->tick) &&
        needs_ticks(consensus))
        liveness_schedule(consensus->cstate->loop, &consensus->tick, period_of(consensus), on_tick);
}

void consensus_hurry(struct consensus *consensus)
{
    loop_timer_after(consensus->cstate->loop, &consensus->tick, 0, on_tick);
}

/* ---- The blamed ---- */

static bool have_enough_answered(const struct consensus *consensus)
{
    struct error error;
    struct rank_set unanswered = consensus->proposal.out;
    int lead = 0; /* of the answers */
    for_each_counted (them, consensus) {
        lead += them->outward ? 1 : -1;
        if (!them->outward)
            rank_set_add(&unanswered, them->rank);
    }
    return consensus->is_sparse ? lead >= 0
                                : consensus_check_quorum(consensus, &unanswered, &error) == GYRE_OK;
}

/* Its time runs only while a quorum has answered, or most neighbours have. */
static void on_blame_tick(struct loop_timer *timer)
{
    struct consensus *consensus = container_of(timer, struct consensus, blame_tick);
    struct consensus_peer *blamed = &consensus->peers[consensus->cstate->cause.peer];
    if (!consensus_peer_counts(blamed) || !blamed->blamed)
        return;
    consensus->blame_ticks += have_enough_answered(consensus);
    if (consensus->blame_ticks < TICKS_FOR_THE_BLAMED) {
        loop_timer_after(consensus->cstate->loop, timer, TICK_FOR_THE_BLAMED, on_blame_tick);
        return;
    }
    consensus_peer_on_wire_failure(blamed, "did not answer");
    consensus_proceed(consensus);
}

void consensus_start_ticking(struct consensus *consensus)
{
    const struct comm_state *cstate = consensus->cstate;
    consensus->blame_ticks = consensus->steady_ticks = 0;
    for_each_peer (them, consensus) {
        them->lost = them->failed = them->is_dead = false;
        them->quiet_ticks = 0;
        them->liveness = (struct liveness){0};
        them->blamed =
            rank_set_has(&consensus->called, them->rank) && comm_state_has_failed(cstate) &&
            cstate->cause.status == GYRE_ERR_PEER_LOST && cstate->cause.peer == them->rank;
        if (them->blamed)
            loop_timer_after(cstate->loop, &consensus->blame_tick, TICK_FOR_THE_BLAMED,
                             on_blame_tick);
    }
    consensus_keep_ticking(consensus);
}
