/* Whom to count out, from who hears whom. One rank's word against another cannot tell a dead rank
 * from a cut link, and the two ends of a link accuse each other. So each rank looks at all reports:
 *
 *   - a rank that nobody reaches goes at once;
 *   - links that are cut cost an end each, once the reports have settled. All ranks then have the
 *     same links before them, and choose the same ends.
 *
 * Safety does not rest on any of this, since ranks that choose differently only leave out more. */
#include "core/comm/councillor.h"

#include <stdlib.h>

enum {
    /* Long enough for a report to get round, and for a link that is failing to be called quiet. */
    SETTLING_TICKS = 3,
    /* Within a liveness period a quiet link is heard or cut, unless it flaps. */
    TICKS_FOR_QUIET_LINKS = 16 + SETTLING_TICKS
};

bool council_take_reach(struct council *council, struct reach_map *known,
                        const struct reach_map *news)
{
    bool any_cut = false;
    for (int rank = 0; rank < council->team->size; rank++) {
        bool is_cut = reach_of(news, rank) == REACH_CUT;
        any_cut |= is_cut;
        if (is_cut != (reach_of(known, rank) == REACH_CUT))
            council->steady_ticks = 0;
    }
    *known = *news;
    return any_cut;
}

/* ---- A rank that nobody reaches ---- */

/* All whom we hear miss it, and most have more to go by than a short quiet. */
static bool is_unreached(const struct councillor *suspect)
{
    enum reach_level ours = councillor_reach(suspect);
    int witnesses = 1, sure = ours >= REACH_FAILED;
    if (ours == REACH_GOOD)
        return false;
    for_each_counted (witness, suspect->council) {
        if (witness == suspect || councillor_reach(witness) >= REACH_FAILED)
            continue;
        enum reach_level theirs = reach_of(&witness->reach, suspect->rank);
        if (!witness->reported || theirs == REACH_GOOD)
            return false;
        witnesses++;
        sure += theirs >= REACH_FAILED;
    }
    return ours >= REACH_FAILED && 2 * sure > witnesses;
}

void council_drop_unreached(struct council *council)
{
    for_each_counted (them, council) {
        if (is_unreached(them))
            councillor_lose(them, "is reached by no rank");
    }
}

/* ---- Links that are cut ---- */

static enum reach_level reach_from(const struct council *council, int from, int to)
{
    const struct councillor *them = &council->seats[from];
    if (from == council->team->rank)
        return reach_of(&council->reach, to);
    /* What a rank said before we ceased to hear it may be true no more. */
    return them->reported && !them->is_dead ? reach_of(&them->reach, to) : REACH_GOOD;
}

/* A link is as bad as either end finds it. */
static enum reach_level link_between(const struct council *council, int one, int other)
{
    enum reach_level there = reach_from(council, one, other),
                     back = reach_from(council, other, one);
    return there > back ? there : back;
}

#define for_each_left(rank, out, council)                                                          \
    for (int(rank) = 0; (rank) < (council)->team->size; (rank)++)                                  \
        if (!rank_set_has(out, rank))

static int count_links(const struct council *council, const struct rank_set *out, int rank,
                       enum reach_level reach)
{
    int count = 0;
    for_each_left (other, out, council)
        count += link_between(council, rank, other) == reach;
    return count;
}

/* A rank with several cut links cannot know of those between their other ends, so it lets the ranks
 * that see more choose first. */
static bool has_settled(struct council *council)
{
    const struct rank_set *out = &council->motion.out;
    unsigned own_cuts = 0;
    bool any_cut = false, all_reported = true;
    for_each_counted (them, council) {
        own_cuts += them->is_dead;
        any_cut |= them->is_dead || (them->reported && them->reports_cut);
        all_reported &= them->reported || them->is_dead;
    }
    unsigned delay = own_cuts > 1 ? SETTLING_TICKS : 0;
    council->steady_ticks = any_cut && all_reported ? council->steady_ticks + 1 : 0;
    if (council->steady_ticks <= SETTLING_TICKS + delay)
        return false;
    if (council->steady_ticks > TICKS_FOR_QUIET_LINKS + delay)
        return true;
    for_each_left (rank, out, council) {
        if (count_links(council, out, rank, REACH_QUIET) > 0 ||
            count_links(council, out, rank, REACH_FAILED) > 0)
            return false;
    }
    return true;
}

/* Keeps `kept`, at the cost of the other ends of its cut links. */
static void keep(const struct council *council, int kept, struct rank_set *out, int *cuts)
{
    for_each_left (end, out, council) {
        if (link_between(council, kept, end) != REACH_CUT)
            continue;
        rank_set_add(out, end);
        for_each_left (other, out, council)
            cuts[other] -= link_between(council, end, other) == REACH_CUT;
    }
}

/* Adds an end of every cut link to `out`. After `first`, it keeps again and again the rank with the
 * fewest, and the lowest of equals. That leaves out the least, unless the links form a tangle. */
static void choose_ends(const struct council *council, int first, struct rank_set *out, int *cuts)
{
    for_each_left (rank, out, council)
        cuts[rank] = count_links(council, out, rank, REACH_CUT);
    if (first != NO_PEER)
        keep(council, first, out, cuts);
    for (;;) {
        int best = NO_PEER;
        for_each_left (rank, out, council) {
            if (cuts[rank] > 0 && (best == NO_PEER || cuts[rank] < cuts[best]))
                best = rank;
        }
        if (best == NO_PEER)
            return;
        keep(council, best, out, cuts);
    }
}

/* Half of the ranks are a quorum only with the lowest, so a second try keeps that one. */
static gyre_status choose_quorum(const struct council *council, struct rank_set *out,
                                 struct error *error)
{
    int *cuts = calloc((size_t)council->team->size, sizeof *cuts);
    if (!cuts)
        return error_no_memory(error);
    *out = council->motion.out;
    choose_ends(council, NO_PEER, out, cuts);
    if (council_check_quorum(council, out, error) != GYRE_OK) {
        *out = council->motion.out;
        choose_ends(council, rank_set_has(out, 0) ? NO_PEER : 0, out, cuts);
    }
    free(cuts);
    return council_check_quorum(council, out, error);
}

gyre_status council_drop_link_ends(struct council *council, struct error *error)
{
    const struct team *team = council->team;
    struct rank_set out = {0};
    if (!has_settled(council))
        return GYRE_OK;
    if (choose_quorum(council, &out, error) != GYRE_OK)
        return error->status;
    for_each_counted (them, council) {
        if (rank_set_has(&out, team->rank) && !rank_set_has(&out, them->rank) &&
            link_between(council, team->rank, them->rank) == REACH_CUT)
            return error_blame(error, GYRE_ERR_EXCLUDED, team->rank,
                               "%s is left out of \"%s\", as its link to %s is cut",
                               team_number(team, team->rank).text, team->name,
                               team_who(team, them->rank).text);
    }
    for_each_counted (them, council) {
        if (rank_set_has(&out, them->rank))
            councillor_lose(them, "is at one end of a link that is cut");
    }
    return GYRE_OK;
}
