/* Another rank, as the consensus sees it. Private to the consensus's five files:
 *
 *   consensus.c          counting ranks out, and deciding
 *   consensus_links.c    whom to count out, from who hears whom
 *   consensus_reports.c  telling who hears whom
 *   consensus_wires.c    calling, answering, and the frames
 *   consensus_heartbeat.c  heartbeats */
#pragma once

#include "core/comm/shrink/consensus.h"
#include "net/liveness.h"

enum said {
    SAID_NOTHING,
    SAID_PROPOSAL,
    SAID_DECISION,
    SAID_ENOUGH /* its wire belongs to a session that is over */
};

/* Zero until it is a contact, but for its report. */
struct consensus_peer {
    struct consensus *consensus;
    int rank;
    bool lost; /* since the decision */

    /* Our wire to it. */
    struct dial dial;
    struct wire *outward;
    bool failed;  /* our last call or wire, or the blame; until it answers */
    bool blamed;  /* for the communicator's failure, and has yet to answer */
    bool is_dead; /* by its silence */
    unsigned quiet_ticks;
    struct liveness liveness;

    /* Its wire to us. */
    struct wire *inward;
    uint64_t session; /* the latest from which it has called */
    enum said said;
    struct proposal proposal;
    enum progress_in_tree progress; /* as of that proposal */
    bool reported;                  /* its reach, which outlasts a session that found no quorum */
    uint32_t version;               /* of that */
    struct reach_map reach;
    bool discredited; /* it spoke before we began, and after another had counted it out */
};

static inline struct consensus_peer *consensus_next(const struct consensus *consensus,
                                                    const struct rank_set *set, int from)
{
    int rank = rank_set_next(set, from, consensus->cstate->size);
    return rank < consensus->cstate->size ? &consensus->peers[rank] : NULL;
}

#define for_each_peer_in(them, consensus, set)                                                     \
    for (struct consensus_peer * (them) = consensus_next(consensus, set, 0); (them);               \
         (them) = consensus_next(consensus, set, (them)->rank + 1))

#define for_each_peer(them, consensus) for_each_peer_in (them, consensus, &(consensus)->contacts)

/* Of those that this rank calls. */
#define for_each_counted(them, consensus)                                                          \
    for_each_peer_in (them, consensus, &(consensus)->called)                                       \
        if (!consensus_peer_is_out(them))

static inline bool consensus_is_running(const struct consensus *consensus)
{
    return consensus->state != CONSENSUS_IDLE && consensus->state != CONSENSUS_OVER;
}

static inline bool consensus_peer_is_out(const struct consensus_peer *them)
{
    return rank_set_has(&them->consensus->proposal.out, them->rank);
}

static inline bool consensus_peer_counts(const struct consensus_peer *them)
{
    return consensus_is_running(them->consensus) && !consensus_peer_is_out(them);
}

/* Whether it calls this rank in turn, as one that is called only for a suspicion need not. */
static inline bool consensus_peer_calls_back(const struct consensus_peer *them)
{
    const struct comm_state *cstate = them->consensus->cstate;
    return !them->consensus->is_sparse || graph_joins(cstate->size, cstate->rank, them->rank);
}

static inline size_t consensus_set_bytes(const struct consensus *consensus)
{
    return divide_up((size_t)consensus->cstate->size, 8);
}

static inline gyre_status consensus_check_quorum(const struct consensus *consensus,
                                                 const struct rank_set *without,
                                                 struct error *error)
{
    return consensus->handler->check_quorum(consensus->owner, without, error);
}

/* consensus.c. The first four only take note; consensus_proceed acts on it. */
void consensus_peer_on_proposal(struct consensus_peer *speaker);
void consensus_peer_on_wire_failure(struct consensus_peer *them, const char *reason);
void consensus_peer_lose(struct consensus_peer *them, const char *reason);
void consensus_drop(struct consensus *consensus, int rank, const char *reason); /* if it counts */
void consensus_proceed(struct consensus *consensus);
struct proposal consensus_share(const struct consensus *consensus); /* what it proposes */
void consensus_fail(struct consensus *consensus, const struct error *error);

/* consensus_links.c */
void consensus_drop_unreached(struct consensus *consensus);
/* At each tick. Fails if this rank has to give up. */
gyre_status consensus_drop_link_ends(struct consensus *consensus, struct error *error);
bool consensus_knows_of_cut(const struct consensus *consensus);
/* Whether a quorum is left without the ranks that we reach no better than `reach`. */
gyre_status consensus_check_reach(struct consensus *consensus, enum reach_level reach,
                                  struct error *error);
bool consensus_is_cut_off(struct consensus *consensus); /* it hears no quorum just now */

/* consensus_reports.c */
void consensus_publish_reach(struct consensus *consensus);
void consensus_peer_send_reports(const struct consensus_peer *them); /* all that it needs */
void consensus_spread_reports(struct consensus *consensus);          /* those that are unsent */
bool consensus_on_reports(struct consensus_peer *them, struct reader *head);
void consensus_forget_reports(struct consensus *consensus); /* at the start of a session */

/* consensus_wires.c */
bool consensus_make_peers(struct consensus *consensus);
struct consensus_peer *consensus_peer_open(struct consensus *consensus, int rank);
void consensus_peer_call(struct consensus_peer *them);
void consensus_peer_send(const struct consensus_peer *them);
void consensus_peer_send_away(struct consensus_peer *them);
void consensus_peer_take_leave(struct consensus_peer *them, const struct error *error);

/* consensus_heartbeat.c */
void consensus_start_ticking(struct consensus *consensus);
void consensus_keep_ticking(struct consensus *consensus); /* after news that time must follow up */
void consensus_hurry(struct consensus *consensus); /* to consensus_proceed, but not from here */
enum reach_level consensus_peer_reach(const struct consensus_peer *them);
