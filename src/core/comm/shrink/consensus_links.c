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

/* ---- Links ---- */

/* NULL if it has none that counts. What a rank said before we ceased to hear it may be true no
 * more. */
static const struct reach_map *report_of(const struct consensus *consensus, int rank)
{
    if (!rank_set_has(&consensus->reporters, rank) || rank_set_has(&consensus->proposal.out, rank))
        return NULL;
    const struct consensus_peer *them = &consensus->peers[rank];
    bool counts = rank == consensus->cstate->rank ||
                  ((them->reported || consensus->is_sparse) && !them->is_dead);
    return counts ? &them->reach : NULL;
}

static enum reach_level reach_from(const struct consensus *consensus, int from, int to)
{
    const struct reach_map *report = report_of(consensus, from);
    return report ? reach_of(report, to) : REACH_GOOD;
}

/* ---- Whom this rank reaches: directly, or in a sparse consensus along the graph ---- */

static enum reach_level own_reach_of(const struct consensus_peer *them)
{
    return them->lost ? REACH_GOOD : consensus_peer_reach(them); /* it has most likely gone ahead */
}

struct link_test {
    const struct consensus *consensus;
    enum reach_level down_from;
};

/* After the decision nobody keeps a report up to date. */
static bool is_link_up(const void *context, int one, int other)
{
    const struct link_test *test = context;
    const struct consensus *consensus = test->consensus;
    int own = consensus->cstate->rank;
    if ((one == own || other == own) &&
        reach_of(&consensus->search.own, one + other - own) >= test->down_from)
        return false;
    return consensus->state != CONSENSUS_RUNNING ||
           ((one == own || reach_from(consensus, one, other) < test->down_from) &&
            (other == own || reach_from(consensus, other, one) < test->down_from));
}

static void note_changes(struct consensus *consensus)
{
    struct reach_search *search = &consensus->search;
    struct reach_map own = {0};
    for_each_counted (them, consensus)
        reach_add(&own, them->rank, own_reach_of(them));
    if (search->state != consensus->state ||
        memcmp(&search->out, &consensus->proposal.out, consensus_set_bytes(consensus)) != 0 ||
        reach_differs(&own, &search->own, &search->out, REACH_QUIET))
        search->known_levels = 0;
    search->state = consensus->state;
    search->out = consensus->proposal.out;
    search->own = own;
}

static bool is_all_well(const struct consensus *consensus)
{
    const struct rank_set *out = &consensus->proposal.out;
    for_each_in_set (rank, &consensus->reporters, consensus->cstate->size) {
        const struct reach_map *report = report_of(consensus, rank);
        if (report && reach_differs(report, &(struct reach_map){0}, out, REACH_QUIET))
            return false;
    }
    return consensus->search.own.count == 0 && rank_set_count(out) < 2; /* the ring is enough */
}

/* The ranks that are out, or that we reach no better than `reach`. */
static struct rank_set find_missing(struct consensus *consensus, enum reach_level reach)
{
    const struct comm_state *cstate = consensus->cstate;
    struct reach_search *search = &consensus->search;
    struct rank_set *missing = &search->missing[reach];
    note_changes(consensus);
    if (search->known_levels >> reach & 1)
        return *missing;
    search->known_levels |= 1U << reach;
    *missing = consensus->proposal.out;
    if (!consensus->is_sparse) {
        for_each_entry (entry, &search->own) {
            if (entry->level >= reach)
                rank_set_add(missing, entry->rank);
        }
    } else if (!is_all_well(consensus)) {
        graph_search(cstate->size, cstate->rank, missing, is_link_up,
                     &(struct link_test){consensus, reach}, NULL);
    }
    return *missing;
}

gyre_status consensus_check_reach(struct consensus *consensus, enum reach_level reach,
                                  struct error *error)
{
    struct rank_set missing = find_missing(consensus, reach);
    return consensus_check_quorum(consensus, &missing, error);
}

bool consensus_is_cut_off(struct consensus *consensus)
{
    struct error error;
    return consensus_check_reach(consensus, REACH_QUIET, &error) != GYRE_OK;
}

/* ---- A rank that nobody reaches ---- */

/* All whom we hear miss it, and most have more to go by than a short quiet. */
static bool is_unreached(const struct consensus_peer *suspect)
{
    int witnesses = 1, sure = 1;
    if (consensus_peer_reach(suspect) < REACH_FAILED)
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
    return 2 * sure > witnesses;
}

/* Likewise, for a rank among the `unheard`. Its witnesses are its neighbours that are not. */
static bool is_unreached_in_graph(struct consensus *consensus, const struct rank_set *unheard,
                                  int suspect)
{
    struct neighbours neighbours = graph_neighbours(consensus->cstate->size, suspect);
    int witnesses = 0, sure = 0;
    for (const int *rank = neighbours.ranks; rank < neighbours.ranks + neighbours.count; rank++) {
        if (rank_set_has(unheard, *rank))
            continue;
        witnesses++;
        sure += reach_from(consensus, *rank, suspect) >= REACH_FAILED;
    }
    if (witnesses > 0)
        return 2 * sure > witnesses;
    struct rank_set beyond = find_missing(consensus, REACH_FAILED);
    return rank_set_has(&beyond, suspect);
}

static void drop_unreached_in_graph(struct consensus *consensus, const char *reason)
{
    for (bool any = true; any && !consensus_is_cut_off(consensus);) {
        struct rank_set unheard = find_missing(consensus, REACH_QUIET), unreached = {0};
        for_each_in_set (rank, &unheard, consensus->cstate->size) {
            if (!rank_set_has(&consensus->proposal.out, rank) &&
                is_unreached_in_graph(consensus, &unheard, rank))
                rank_set_add(&unreached, rank);
        }
        any = rank_set_first(&unreached) != NO_PEER;
        for_each_in_set (rank, &unreached, consensus->cstate->size)
            consensus_drop(consensus, rank, reason);
    }
}

void consensus_drop_unreached(struct consensus *consensus)
{
    static const char reason[] = "is reached by no rank";
    if (consensus->is_sparse) {
        drop_unreached_in_graph(consensus, reason);
        return;
    }
    for_each_counted (them, consensus) {
        if (is_unreached(them))
            consensus_drop(consensus, them->rank, reason);
    }
}

/* ---- Links that are cut ---- */

struct cut_link {
    int ends[2];
};

/* Counts the links of that level between ranks that count, and lists them unless `links` is NULL.
 * A link is as bad as either end finds it. */
static size_t find_links(const struct consensus *consensus, enum reach_level level,
                         struct cut_link *links)
{
    size_t count = 0;
    for_each_in_set (rank, &consensus->reporters, consensus->cstate->size) {
        const struct reach_map *report = report_of(consensus, rank);
        if (!report)
            continue;
        for_each_entry (entry, report) {
            enum reach_level back = reach_from(consensus, entry->rank, rank);
            if (entry->level != level || rank_set_has(&consensus->proposal.out, entry->rank) ||
                back > level || (back == level && entry->rank < rank))
                continue;
            if (links)
                links[count] = (struct cut_link){{rank, entry->rank}};
            count++;
        }
    }
    return count;
}

bool consensus_knows_of_cut(const struct consensus *consensus)
{
    bool any = find_links(consensus, REACH_CUT, NULL) > 0;
    for_each_counted (them, consensus)
        any |= them->is_dead;
    return any;
}

static bool have_all_reported(const struct consensus *consensus)
{
    bool all = true;
    for_each_counted (them, consensus)
        all &= them->reported || them->is_dead;
    for_each_in_set (rank, &consensus->reporters, consensus->cstate->size) {
        const struct reach_map *report = report_of(consensus, rank);
        all &= !report || !report->awaits_idle;
    }
    return all;
}

/* A rank with several cut links cannot know of those between their other ends, so it lets the ranks
 * that see more choose first. */
static bool has_settled(struct consensus *consensus)
{
    unsigned own_cuts = 0;
    for_each_counted (them, consensus)
        own_cuts += them->is_dead;
    unsigned delay = own_cuts > 1 ? SETTLING_TICKS : 0;
    bool is_steady = consensus_knows_of_cut(consensus) && have_all_reported(consensus);
    consensus->steady_ticks = is_steady ? consensus->steady_ticks + 1 : 0;
    if (consensus->steady_ticks <= SETTLING_TICKS + delay)
        return false;
    return consensus->steady_ticks > TICKS_FOR_QUIET_LINKS + delay ||
           find_links(consensus, REACH_QUIET, NULL) + find_links(consensus, REACH_FAILED, NULL) ==
               0;
}

struct choice {
    struct cut_link *links;
    size_t link_count;
    int *cuts; /* by rank */
    struct rank_set out;
};

#define for_each_link_left(link, choice)                                                           \
    for (const struct cut_link *(link) = (choice)->links;                                          \
         (link) < (choice)->links + (choice)->link_count; (link)++)                                \
        if (!rank_set_has(&(choice)->out, (link)->ends[0]) &&                                      \
            !rank_set_has(&(choice)->out, (link)->ends[1]))

/* Keeps `kept`, at the cost of the other ends of its cut links. */
static void keep(struct choice *choice, int kept)
{
    for_each_link_left (link, choice) {
        if (link->ends[0] == kept || link->ends[1] == kept)
            rank_set_add(&choice->out, link->ends[link->ends[0] == kept]);
    }
}

/* The rank with the fewest cut links, but some, and the lowest of equals; or NO_PEER. */
static int find_best(const struct choice *choice)
{
    int best = NO_PEER, *cuts = choice->cuts;
    for_each_link_left (link, choice)
        cuts[link->ends[0]] = cuts[link->ends[1]] = 0;
    for_each_link_left (link, choice) {
        cuts[link->ends[0]]++;
        cuts[link->ends[1]]++;
    }
    for_each_link_left (link, choice) {
        for (const int *end = link->ends; end < link->ends + 2; end++) {
            if (best == NO_PEER || cuts[*end] < cuts[best] ||
                (cuts[*end] == cuts[best] && *end < best))
                best = *end;
        }
    }
    return best;
}

/* Leaves out an end of every cut link. After `first`, it keeps the best rank again and again. That
 * leaves out the least, unless the links form a tangle. */
static gyre_status choose_ends(const struct consensus *consensus, struct choice *choice, int first,
                               struct error *error)
{
    choice->out = consensus->proposal.out;
    keep(choice, first);
    for (int best; (best = find_best(choice)) != NO_PEER;)
        keep(choice, best);
    return consensus_check_quorum(consensus, &choice->out, error);
}

/* Half of the ranks are a quorum only with the lowest, so a second try keeps that one. */
static gyre_status choose_quorum(const struct consensus *consensus, struct choice *choice,
                                 struct error *error)
{
    const struct comm_state *cstate = consensus->cstate;
    if (choose_ends(consensus, choice, NO_PEER, error) != GYRE_OK &&
        choose_ends(consensus, choice, 0, error) != GYRE_OK)
        return error->status;
    for (size_t i = 0; rank_set_has(&choice->out, cstate->rank) && i < choice->link_count; i++) {
        const int *ends = choice->links[i].ends;
        int other = ends[ends[0] == cstate->rank];
        if ((ends[0] == cstate->rank || ends[1] == cstate->rank) &&
            !rank_set_has(&choice->out, other))
            return error_blame(error, GYRE_ERR_EXCLUDED, cstate->rank,
                               "%s is left out of \"%s\", as its link to %s is cut",
                               comm_state_number(cstate, cstate->rank).text, cstate->name,
                               comm_state_who(cstate, other).text);
    }
    return GYRE_OK;
}

gyre_status consensus_drop_link_ends(struct consensus *consensus, struct error *error)
{
    if (!has_settled(consensus))
        return GYRE_OK;
    struct choice choice = {.link_count = find_links(consensus, REACH_CUT, NULL)};
    choice.links = calloc(choice.link_count + 1, sizeof *choice.links);
    choice.cuts = calloc((size_t)consensus->cstate->size, sizeof *choice.cuts);
    gyre_status status = choice.links && choice.cuts ? GYRE_OK : error_no_memory(error);
    if (choice.links && choice.cuts) {
        find_links(consensus, REACH_CUT, choice.links);
        status = choose_quorum(consensus, &choice, error);
    }
    free(choice.links);
    free(choice.cuts);
    if (status != GYRE_OK)
        return status;
    for_each_in_set (rank, &choice.out, consensus->cstate->size)
        consensus_drop(consensus, rank, "is at one end of a link that is cut");
    return GYRE_OK;
}
