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
 * rank, only a rank that has a quorum may speak it. */
#pragma once

#include "base/rank_set.h"
#include "core/op/comm_state.h"

/* How well one rank hears another. It can get better again. */
enum reach_level {
    REACH_GOOD,
    REACH_QUIET,  /* for a few heartbeats */
    REACH_FAILED, /* its connection has, or it is blamed for the failure and does not answer */
    REACH_CUT     /* silent for the liveness period */
};

struct reach_map {
    uint8_t bits[MAX_RANKS / 4];
};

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

struct consensus {
    /* Set these, and zero the rest. */
    struct comm_state *cstate;
    struct net *net;

    struct endpoint endpoint;
    struct consensus_peer *peers; /* by rank; NULL until some rank begins */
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
    struct proposal proposal;
    bool changed;           /* and the others have yet to hear */
    struct error loss;      /* the first since the decision */
    struct error trouble;   /* this rank's own, on a wire */
    struct reach_map reach; /* as the others were told, */
    bool connected;         /* like this */
    struct loop_timer tick, blame_tick;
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

/* The ranks that this one waits for. */
struct rank_set consensus_awaited(const struct consensus *consensus);
