/* The council's heartbeats, and what this rank makes of them: how well it reaches each other. */
#include "core/comm/councillor.h"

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

enum reach_level councillor_reach(const struct councillor *them)
{
    if (them->is_dead)
        return REACH_CUT;
    if (them->failed)
        return REACH_FAILED;
    return them->quiet_ticks >= QUIET_TICKS ? REACH_QUIET : REACH_GOOD;
}

/* One that is lost after the decision has most likely gone on ahead. */
gyre_status council_check_reach(const struct council *council, enum reach_level reach,
                                struct error *error)
{
    struct rank_set missing = council->motion.out;
    for_each_counted (them, council) {
        if (!them->lost && councillor_reach(them) >= reach)
            rank_set_add(&missing, them->rank);
    }
    return council_check_quorum(council, &missing, error);
}

/* A rank that is cut off blames nobody, and so does no harm if the network mends just then. */
static bool is_cut_off(const struct council *council)
{
    struct error error;
    return council_check_reach(council, REACH_QUIET, &error) != GYRE_OK;
}

void council_publish_reach(struct council *council)
{
    struct reach_map map = {0};
    bool may_blame = !is_cut_off(council);
    for_each_counted (them, council) {
        enum reach_level reach = councillor_reach(them);
        if (reach == REACH_CUT && !may_blame)
            reach = them->failed ? REACH_FAILED : REACH_QUIET;
        map.bits[them->rank / 4] |= (uint8_t)(reach << them->rank % 4 * 2);
    }
    bool is_news = false;
    for_each_counted (them, council)
        is_news |= reach_of(&map, them->rank) != reach_of(&council->reach, them->rank);
    if (!is_news)
        return;
    council_take_reach(council, &council->reach, &map);
    for_each_counted (them, council)
        councillor_tell_reach(them);
}

/* ---- The tick ---- */

static uint64_t period_of(const struct council *council)
{
    return council->liveness == NEVER ? PERIOD_WITHOUT_LIVENESS : council->liveness;
}

static void listen_to(struct councillor *them)
{
    const struct council *council = them->council;
    struct wire *wire = them->outward;
    if (council->liveness == NEVER && !(them->failed && !them->blamed)) {
        them->liveness = (struct liveness){0};
        return;
    }
    bool heard = wire && wire_heard(wire);
    them->quiet_ticks = heard ? 0 : them->quiet_ticks + 1;
    them->is_dead = !liveness_tick(&them->liveness, wire ? wire_link(wire) : NULL, heard,
                                   period_of(council), &council->team->members[them->rank].address);
    if (wire)
        wire_post(wire, FRAME_HEARTBEAT, NULL);
}

static gyre_status tick_before_decision(struct council *council, struct error *error)
{
    for_each_counted (them, council) {
        if (!them->outward && !dial_is_out(&them->dial))
            councillor_call(them);
    }
    return is_cut_off(council) ? GYRE_OK : council_drop_link_ends(council, error);
}

static gyre_status tick_after_decision(struct council *council, struct error *error)
{
    if (is_cut_off(council))
        return council_check_reach(council, REACH_CUT, error);
    for_each_counted (them, council) {
        if (them->is_dead && !them->lost)
            councillor_lose(them, "fell silent");
    }
    return GYRE_OK;
}

static void on_tick(struct loop_timer *timer)
{
    struct council *council = container_of(timer, struct council, tick);
    struct error error;
    if (!council_is_sitting(council))
        return;
    for_each_counted (them, council)
        listen_to(them);
    if ((council->state == COUNCIL_DELIBERATING
             ? tick_before_decision(council, &error)
             : tick_after_decision(council, &error)) != GYRE_OK) {
        council_fail(council, &error);
        return;
    }
    council_keep_ticking(council);
    council_proceed(council);
}

static bool needs_ticks(const struct council *council)
{
    bool needs = council->liveness != NEVER;
    for_each_counted (them, council)
        needs |= them->failed || (them->reported && them->reports_cut);
    return needs;
}

void council_keep_ticking(struct council *council)
{
    struct loop *loop = council->team->loop;
    if (council_is_sitting(council) && !loop_timer_is_running(&council->tick) &&
        needs_ticks(council))
        loop_timer_start(loop, &council->tick,
                         loop_now(loop) + liveness_interval(period_of(council)), on_tick);
}

void council_hurry(struct council *council)
{
    struct loop *loop = council->team->loop;
    loop_timer_start(loop, &council->tick, loop_now(loop), on_tick);
}

/* ---- The blamed ---- */

static void on_blame_tick(struct loop_timer *timer);

static void wait_for_the_blamed(struct council *council)
{
    struct loop *loop = council->team->loop;
    loop_timer_start(loop, &council->blame_tick, loop_now(loop) + TICK_FOR_THE_BLAMED,
                     on_blame_tick);
}

/* Its time runs only while a quorum has answered. */
static void on_blame_tick(struct loop_timer *timer)
{
    struct council *council = container_of(timer, struct council, blame_tick);
    struct councillor *blamed = &council->seats[council->team->cause.peer];
    if (!councillor_counts(blamed) || !blamed->blamed)
        return;
    struct error error;
    struct rank_set unanswered = council->motion.out;
    for_each_counted (them, council) {
        if (!them->outward)
            rank_set_add(&unanswered, them->rank);
    }
    council->blame_ticks += council_check_quorum(council, &unanswered, &error) == GYRE_OK;
    if (council->blame_ticks < TICKS_FOR_THE_BLAMED) {
        wait_for_the_blamed(council);
        return;
    }
    councillor_on_wire_failure(blamed, "did not answer");
    council_proceed(council);
}

void council_start_ticking(struct council *council)
{
    const struct team *team = council->team;
    council->reach = (struct reach_map){0};
    council->blame_ticks = council->steady_ticks = 0;
    for_each_seat (them, council) {
        them->lost = them->failed = them->is_dead = false;
        them->quiet_ticks = 0;
        them->liveness = (struct liveness){0};
        them->blamed = team_has_failed(team) && team->cause.status == GYRE_ERR_PEER_LOST &&
                       team->cause.peer == them->rank;
        if (them->blamed)
            wait_for_the_blamed(council);
    }
    council_keep_ticking(council);
}
