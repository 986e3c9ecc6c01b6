/* Requires that:
 *
 * - all who get a communicator agree on where it comes from, on its members and their former ranks,
 *   and on its resume point, and that these are true;
 * - with the default quorum, two communicators never both go on, unless one descends from the
 * other;
 * - the processes that no fault has harmed, if they are a quorum, end up working in one, but
 *   for one end of each link that was cut. */
#include "job.h"

#include "core/api/api.h"
#include "core/comm/comm.h"

#include <assert.h>

int generation_rank_of(const struct generation *generation, int process)
{
    for (int rank = 0; generation && rank < generation->size; rank++) {
        if (generation->members[rank] == process)
            return rank;
    }
    return NO_PEER;
}

/* ---- Getting one ---- */

static struct generation describe(const struct player *player)
{
    const gyre_comm *comm = player->setup.comm;
    const struct comm_state *cstate = &api_comm(__func__, comm)->cstate;
    struct generation seen = {.token = comm_state_token(cstate),
                              .parent = player->generation ? player->generation : player->joins,
                              .size = gyre_comm_size(comm),
                              .dismissed = NOBODY};
    seen.grown = seen.parent && player->setup.kind != SETUP_SHRINK;
    if (gyre_comm_resume_point(comm, GYRE_HOST, &seen.resume_point) != GYRE_OK)
        judge_complain(player, "%s", gyre_last_error());
    for (int rank = 0; rank < seen.size; rank++) {
        seen.members[rank] = (int)cstate->members[rank].identity.pid - FIRST_PID;
        seen.former[rank] = gyre_comm_former_rank(comm, rank);
        seen.everybody |= bit(seen.members[rank]);
    }
    return seen;
}

static void judge_ranks(const struct player *player, const struct generation *generation)
{
    int last = NO_PEER, incumbents = 0;
    for (int rank = 0; rank < generation->size; rank++) {
        const struct player *member = &player->job->players[generation->members[rank]];
        int former = generation->former[rank];
        if (former != generation_rank_of(generation->parent, member->process.number))
            judge_complain(player, "rank %d was not rank %d", rank, former);
        if (former == NO_PEER ? member->claim != rank && member->claim != GYRE_ANY_RANK
                              : former <= last)
            judge_complain(player, "rank %d is out of place", rank);
        last = former == NO_PEER ? last : former;
        incumbents += former != NO_PEER;
    }
    if (generation->parent &&
        incumbents != (generation->grown ? generation->parent->size : generation->size))
        judge_complain(player, "its communicator has %d old ranks", incumbents);
}

static void judge_resume_point(const struct player *player, const struct generation *generation)
{
    const struct generation *parent = generation->parent;
    uint64_t lowest = 0, highest = 0;
    if (parent && !generation->grown) {
        lowest = highest = UINT64_MAX;
        for (int rank = 0; rank < generation->size; rank++) {
            lowest = least(lowest, parent->successes_at_shrink[generation->members[rank]]);
            highest = least(highest, parent->successes[generation->members[rank]]);
        }
    }
    if (generation->resume_point < lowest || generation->resume_point > highest)
        judge_complain(player, "its resume point is %d, not from %d to %d",
                       (int)generation->resume_point, (int)lowest, (int)highest);
}

/* Every communicator runs the program's last operation at least, and one that has grown runs all.
 */
static struct generation *desc(struct player *player, const struct generation *seen)
{
    struct job *job = player->job;
    assert(job->generation_count < MAX_GENERATIONS);
    struct generation *generation = &job->generations[job->generation_count++];
    *generation = *seen;
    bool shrunk = seen->parent && !seen->grown;
    judge_ranks(player, generation);
    judge_resume_point(player, generation);
    for (int rank = 0; rank < seen->size; rank++)
        generation->places[rank] =
            shrunk && seen->former[rank] >= 0 ? seen->parent->places[seen->former[rank]] : rank;
    if (shrunk)
        generation->start = (int)least((uint64_t)seen->parent->start + seen->resume_point,
                                       (uint64_t)job->scenario->operation_count - 1);
    job->verdict.shrinks += shrunk;
    job->verdict.growths += seen->grown;
    return generation;
}

struct generation *generation_enter(struct player *player)
{
    struct job *job = player->job;
    struct generation seen = describe(player), *known = NULL;
    for (int i = 0; i < job->generation_count; i++)
        known = job->generations[i].token == seen.token ? &job->generations[i] : known;
    if (!known)
        known = desc(player, &seen);
    world_note(&player->process, "has a communicator of the set", seen.everybody);
    if (seen.parent != known->parent || seen.resume_point != known->resume_point ||
        seen.size != known->size ||
        memcmp(seen.members, known->members, sizeof seen.members) != 0 ||
        memcmp(seen.former, known->former, sizeof seen.former) != 0)
        judge_complain(player, "it disagrees with the others about their communicator");
    if (gyre_comm_rank(player->setup.comm) != generation_rank_of(known, player->process.number))
        judge_complain(player, "it has another's rank");
    if (player->setup.excluded & known->everybody)
        judge_complain(player, "a rank that it excluded is still there");
    known->holders |= bit(player->process.number);
    return known;
}

/* ---- The outcome ---- */

static bool descends(const struct generation *generation, const struct generation *ancestor)
{
    while (generation && generation != ancestor)
        generation = generation->parent;
    return generation != NULL;
}

static void judge_lineage(struct job *job)
{
    const struct generation *latest = NULL;
    for (int i = 0; i < job->generation_count; i++) {
        const struct generation *generation = &job->generations[i];
        if (!generation->went_on)
            continue;
        if (latest && !descends(generation, latest))
            judge_complain(job->players, "the sets %#x and %#x both went on", latest->everybody,
                           generation->everybody);
        latest = generation;
    }
}

/* Whichever end each link costs, from `link` on. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool keeps_quorum(const struct job *job, const struct generation *generation,
                         uint32_t steady, int link)
{
    if (link == job->link_count) {
        bool has_lowest = steady & bit(generation->members[0]);
        return 2 * __builtin_popcount(steady) + has_lowest > generation->size;
    }
    uint32_t ends = job->links[link], lower = ends & -ends;
    return keeps_quorum(job, generation, steady & ~lower, link + 1) &&
           keeps_quorum(job, generation, steady & ~(ends ^ lower), link + 1);
}

/* Whether each of the processes can be put down to a link of its own, from `link` on. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool links_explain(const struct job *job, uint32_t left_out, int link)
{
    if (!left_out || link == job->link_count)
        return !left_out;
    uint32_t ends = job->links[link], lower = ends & -ends;
    return links_explain(job, left_out & ~lower, link + 1) ||
           links_explain(job, left_out & ~(ends ^ lower), link + 1);
}

/* A creation or a growth promises nothing if a fault lets it succeed for only some ranks. Nor does
 * a lower quorum, unless all that are left out were gone before it was tried. */
static bool is_bound_to_recover(const struct job *job)
{
    bool last_resort = job->scenario->last_resort;
    bool is_plain = !job->hit_a_shrink && !(job->harms & ~(1U << HARM_KILL | 1U << HARM_LEAVE));
    if (!job->scenario->recovers || job->generation_count == 0 || (last_resort && !is_plain))
        return false;
    for (int i = 0; i < job->generation_count; i++) {
        const struct generation *generation = &job->generations[i];
        uint32_t steady = generation->everybody & ~job->harmed;
        if (generation->parent && !generation->grown) /* it is what is being judged */
            continue;
        if (steady & ~generation->holders ||
            (!last_resort && !keeps_quorum(job, generation, steady, 0)))
            return false;
    }
    return true;
}

static void judge_recovery(struct job *job)
{
    const struct generation *common = NULL;
    uint32_t left_out = 0;
    for_each_player (player, job) {
        if (!player->generation || job->harmed & bit(player->process.number))
            continue;
        if (!player->idle) {
            left_out |= bit(player->process.number);
            if (!links_explain(job, left_out, 0))
                judge_complain(player, "it was left out, though it and a quorum came to no harm");
            continue;
        }
        common = common ? common : player->generation;
        if (player->generation != common)
            judge_complain(player, "it ended up apart from the others");
        job->verdict.final_size = common->size;
    }
    job->verdict.links_cut = job->link_count;
}

void generations_judge(struct job *job)
{
    job->verdict.ridden_out = job->harmless;
    for_each_player (player, job) {
        if (player->idle && !player->process.stopped)
            job->verdict.survivors |= bit(player->process.number);
    }
    if (!job->scenario->last_resort)
        judge_lineage(job);
    if (is_bound_to_recover(job))
        judge_recovery(job);
}

void generations_free(struct job *job)
{
    for (int i = 0; i < job->generation_count; i++) {
        for (int index = 0; index < SCENARIO_MAX_OPERATIONS; index++)
            deal_free(&job->generations[i].deals[index]);
    }
}
