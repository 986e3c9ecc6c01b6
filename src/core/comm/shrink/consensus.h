/* The consensus, where a communicator's survivors agree on who they are. It has wires of its own,
 * as the communicator's close when it fails. The loop's thread.
 *
 * In a session a rank calls every rank that it does not count out, and says on that wire:
 *
 *   REACH      how well it hears each rank, again whenever that changes
 *   PROPOSAL   the ranks that it counts out, and whether it is connected to all the rest, again
 *              whenever either changes; its share of the outcome
 *   DECISION   the outcome, once all the rest are connected and propose the same, or one of them
 *              has decided
 *   HEARTBEAT  which the other's loop answers, even before its application has begun
 *   BYE        after a decision, the new communicator has all its wires; before, it may begin again
 *   FAIL       it gives up; or, with GYRE_ERR_EXCLUDED, it has counted the other out
 *
 * A rank counts out whoever gives up, whoever nobody reaches, one end of each link that is cut, and
 * whoever another counts out, and never takes that back. So no rank proposes more than it has
 * decided, and two ranks that still hear each other decide alike. As one word is enough to remove a
 * rank, only a rank that has a quorum may speak it.
 *
 * The consensus of a large communicator is *sparse*. A rank calls only its neighbours (graph.h) and
 * those that it had trouble with, and passes on whatever news of reach it gets. A link is good
 * unless a report says otherwise, and a rank reaches whoever the good links lead to. The ranks that
 * count form a tree. Each proposes for its whole subtree, the root decides, and the decision
 * spreads. Then word that all have decided goes up the tree and down again. */
#pragma once

#include "core/comm/graph.h"
#include "core/comm/shrink/reach.h"
#include "core/op/comm_state.h"

struct proposal {
    struct rank_set out;
    bool held; /* the rank's application has the communicator, and is the one to shrink it */
    /* In a decision: the sum of the ranks' nonces, and the least of their counts. */
    uint64_t nonce;
    uint64_t successes[GYRE_GPU + 1];
};

struct consensus_handler {
    /* Fails if the ranks that are not `out` are too few. */
    gyre_status (*check_quorum)(void *owner, const struct rank_set *out, struct error *error);
    void (*decided)(void *owner, const struct proposal *decision);
    /* All the ranks that are left have had their `decided`. */
    void (*ready)(void *owner);

    /* Each of these three is the last. */

    /* A rank was lost after the decision, by which `error` counts the ranks. */
    void (*spoilt)(void *owner, const struct error *error);
    /* The others will go on without this rank, if at all. */
    void (*failed)(void *owner, const struct error *error);
    /* Another's proposal is `held` and ours is not. The others wait for our next session. */
    void (*peer_began)(void *owner);
};

enum consensus_state {
    CONSENSUS_IDLE,
    CONSENSUS_RUNNING,
    CONSENSUS_DECIDED,
    CONSENSUS_READY,
    CONSENSUS_OVER /* but consensus_end is yet to come */
};

/* What consensus_links.c has worked out, and from what. */
struct reach_search {
    enum consensus_state state;
    struct rank_set out;
    struct reach_map own;
    unsigned known_levels; /* a bit for each */
    struct rank_set missing[REACH_CUT + 1];
};

/* This rank's place among those that a sparse consensus counts. In any other it has no parent, and
 * all whom it calls are its children. */
struct consensus_tree {
    bool is_known;
    bool is_whole;       /* it has all of them; else there is none, until more are counted out */
    struct rank_set out; /* for which it was made */
    int parent;
    struct rank_set children;
};

/* What a proposal or a decision says of a subtree, or of this rank alone. */
enum progress_in_tree {
    TREE_WAITS,
    TREE_IS_READY, /* it is connected and proposes the same; or it has decided */
    TREE_ALL_READY /* all ranks have decided */
};

struct consensus {
    /* Set these, and zero the rest. */
    struct comm_state *cstate;
    struct net *net;

    struct endpoint endpoint;
    struct consensus_peer *peers; /* by rank; NULL until some rank begins */
    bool is_sparse;               /* set with that */
    struct rank_set contacts;     /* those that have called or been called */
    struct rank_set reporters;    /* those whose reach may not be empty */
    struct rank_set suspects;     /* the owner's: ranks that this one had trouble with */
    /* Whom a decision has left out. They stay out, or a rank that gave up on one quorum could make
     * a second with them. The owner may add to them and clear them. */
    struct rank_set shut_out;
    bool superseded; /* see consensus_supersede; the owner clears it */
    uint64_t sessions;
    char note[24];  /* that number, for its calls */
    uint64_t nonce; /* until a decision has used it; then 0 */

    /* During a session. */
    enum consensus_state state;
    const struct consensus_handler *handler;
    void *owner;
    uint64_t liveness;
    struct rank_set unwanted; /* from the start */
    struct rank_set called;
    struct proposal proposal;
    bool changed;                   /* and the others have yet to hear */
    struct error loss;              /* the first since the decision */
    struct error trouble;           /* this rank's own, on a wire */
    enum progress_in_tree progress; /* as the others were told */
    struct consensus_tree tree;
    struct reach_search search;
    struct rank_set unsent; /* whose reports have yet to be passed on */
    struct loop_timer tick, blame_tick, spreading;
    unsigned blame_ticks;
    unsigned steady_ticks; /* since the cut links, or the ranks that count, last changed */
};

/* Opens its endpoint beside the communicator's own. */
gyre_status consensus_open(struct consensus *consensus, const struct endpoint *beside,
                           struct error *error);
void consensus_close(struct consensus *consensus);

/* Set the handler, the owner and the liveness period first. The consensus chooses the nonce. */
void consensus_begin(struct consensus *consensus, const struct proposal *proposal);

/* Tells the others `error`, or with NULL that all is well. Does nothing outside a session. */
void consensus_end(struct consensus *consensus, const struct error *error);

/* After a session: this rank has gone on, and whoever is still in one must not wait for it. */
void consensus_supersede(struct consensus *consensus);

/* The ranks that this one waits for, as far as it can tell. */
struct rank_set consensus_awaited(const struct consensus *consensus);
