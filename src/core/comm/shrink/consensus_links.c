/* Whom to count out, from who hears whom. One rank's word against another cannot tell a dead rank
 * from a cut link, and the two ends of a link accuse each other. So each rank looks at all reports:
 *
 *   - a rank that nobody reaches goes at once;
 *   - links that are cut cost an end each, once the reports have settled. All ranks then have the
 *     same links before them, and choose the same ends.
 *
 * Safety does not rest on any of this, since ranks that choose differently only leave out more. */
#include "core/comm/shrink/consensus_peer.h"

#include <stdlib.h>

enum {
    /* Long enough for a report to get round, and for a link that is failing to be called quiet. */
    SETTLING_TICKS = 3,
    /* Within a liveness period a quiet link is heard or cut, unless it flaps. */
    TICKS_FOR_QUIET_LINKS = 16 + SETTLING_TICKS
};

bool consensus_take_reach(struct consensus *consensus, struct reach_map *known,
                          const struct reach_map *news)
{
    bool any_cut = false;
    for (int rank = 0; rank < consensus->cstate->size; rank++) {
        bool is_cut = reach_of(news, rank) == REACH_CUT;
        any_cut |= is_cut;
        if (is_cut != (reach_of(known, rank) == REACH_CUT))
            consensus->steady_ticks = 0;
    }
    *known = *news;
    return any_cut;
}

/* ---- A rank that nobody reaches ---- */

/* All whom we hear miss it, and most have more to go by than a short quiet. */
static bool is_unreached(const struct consensus_peer *suspect)
{
    enum reach_level ours = consensus_peer_reach(suspect);
    int witnesses = 1, sure = ours >= REACH_FAILED;
    if (ours == REACH_GOOD)
        return false;
    for_each_counted (witness, suspect->consensus) {
        if (witness == suspect || consensus_peer_reach(witness) >= REACH_FAILED)
            continue;
        enum reach_level theirs = reach_of(&witness->reach, suspect->rank);
        if (!witness->reported || theirs == REACH_GOOD)
            return false;
        witnesses++;
        sure += theirs >= REACH_FAILED;
    }
    return ours >= REACH_FAILED && 2 * sure > witnesses;
}

void consensus_drop_unreached(struct consensus *consensus)
{
    for_each_counted (them, consensus) {
        if (is_unreached(them))
            consensus_peer_lose(them, "is reached by no rank");
    }
}

/* ---- Links that are cut ---- */

static enum reach_level reach_from(const struct consensus *consensus, int from, int to)
{
    const struct consensus_peer *them = &consensus->peers[from];
    if (from == consensus->cstate->rank)
        return reach_of(&consensus->reach, to);
    /* What a rank said before we ceased to hear it may be true no more. */
    return them->reported && !them->is_dead ? reach_of(&them->reach, to) : REACH_GOOD;
}

/* A link is as bad as either end finds it. */
static enum reach_level link_between(const struct consensus *consensus, int one, int other)
{
    enum reach_level there = reach_from(consensus, one, other),
                     back = reach_from(consensus, other, one);
    return there > back ? there : back;
}

#define for_each_left(rank, out, consensus)                                                        \
    for (int(rank) = 0; (rank) < (consensus)->cstate->size; (rank)++)                              \
        if (!rank_set_has(out, rank))

static int count_links(const struct consensus *consensus, const struct rank_set *out, int rank,
                       enum reach_level reach)
{
    int count = 0;
    for_each_left (other, out, consensus)
        count += link_between(consensus, rank, other) == reach;
    return count;
}

/* A rank with several cut links cannot know of those between their other ends, so it lets the ranks
 * that see more choose first. */
static bool has_settled(struct consensus *consensus)
{
    const struct rank_set *out = &consensus->proposal.out;
    unsigned own_cuts = 0;
    bool any_cut = false, all_reported = true;
    for_each_counted (them, consensus) {
        own_cuts += them->is_dead;
        any_cut |= them->is_dead || (them->reported && them->reports_cut);
        all_reported &= them->reported || them->is_dead;
    }
    unsigned delay = own_cuts > 1 ? SETTLING_TICKS : 0;
    consensus->steady_ticks = any_cut && all_reported ? consensus->steady_ticks + 1 : 0;
    if (consensus->steady_ticks <= SETTLING_TICKS + delay)
        return false;
    if (consensus->steady_ticks > TICKS_FOR_QUIET_LINKS + delay)
        return true;
    for_each_left (rank, out, consensus) {
        if (count_links(consensus, out, rank, REACH_QUIET) > 0 ||
            count_links(consensus, out, rank, REACH_FAILED) > 0)
            return false;
    }
    return true;
}

/* Keeps `kept`, at the cost of the other ends of its cut links. */
static void keep(const struct consensus *consensus, int kept, struct rank_set *out, int *cuts)
{
    for_each_left (end, out, consensus) {
        if (link_between(consensus, kept, end) != REACH_CUT)
            continue;
        rank_set_add(out, end);
        for_each_left (other, out, consensus)
            cuts[other] -= link_between(consensus, end, other) == REACH_CUT;
    }
}

/* Adds an end of every cut link to `out`. After `first`, it keeps again and again the rank with the
 * fewest, and the lowest of equals. That leaves out the least, unless the links form a tangle. */
static void choose_ends(const struct consensus *consensus, int first, struct rank_set *out,
                        int *cuts)
{
    for_each_left (rank, out, consensus)
        cuts[rank] = count_links(consensus, out, rank, REACH_CUT);
    if (first != NO_PEER)
        keep(consensus, first, out, cuts);
    for (;;) {
        int best = NO_PEER;
        for_each_left (rank, out, consensus) {
            if (cuts[rank] > 0 && (best == NO_PEER || cuts[rank] < cuts[best]))
                best = rank;
        }
        if (best == NO_PEER)
            return;
        keep(consensus, best, out, cuts);
    }
}

/* Half of the ranks are a quorum only with the lowest, so a second try keeps that one. */
static gyre_status choose_quorum(const struct consensus *consensus, struct rank_set *out,
                                 struct error *error)
{
    int *cuts = calloc((size_t)consensus->cstate->size, sizeof *cuts);
    if (!cuts)
        return error_no_memory(error);
    *out = consensus->proposal.out;
    choose_ends(consensus, NO_PEER, out, cuts);
    if (consensus_check_quorum(consensus, out, error) != GYRE_OK) {
        *out = consensus->proposal.out;
        choose_ends(consensus, rank_set_has(out, 0) ? NO_PEER : 0, out, cuts);
    }
    free(cuts);
    return consensus_check_quorum(consensus, out, error);
}

gyre_status consensus_drop_link_ends(struct consensus *consensus, struct error *error)
{
    const struct comm_state *cstate = consensus->cstate;
    struct rank_set out = {0};
    if (!has_settled(consensus))
        return GYRE_OK;
    if (choose_quorum(consensus, &out, error) != GYRE_OK)
        return error->status;
    for_each_counted (them, consensus) {
        if (rank_set_has(&out, cstate->rank) && !rank_set_has(&out, them->rank) &&
            link_between(consensus, cstate->rank, them->rank) == REACH_CUT)
            return error_blame(error, GYRE_ERR_EXCLUDED, cstate->rank,
                               "%s is left out of \"%s\", as its link to %s is cut",
                               comm_state_number(cstate, cstate->rank).text, cstate->name,
                               comm_state_who(cstate, them->rank).text);
    }
    for_each_counted (them, consensus) {
        if (rank_set_has(&out, them->rank))
            consensus_peer_lose(them, "is at one end of a link that is cut");
    }
    return GYRE_OK;
}
