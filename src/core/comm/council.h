/* The council, where a communicator's survivors agree on who they are. It has wires of its own, as
 * the communicator's close when it fails. The loop's thread.
 *
 * A rank that sits calls every rank that it does not count out, and says on that wire:
 *
 *   REACH      how well it hears each rank, again whenever that changes
 *   MOTION     the ranks that it counts out, and whether it is connected to all the rest, again
 *              whenever either changes; its share of the outcome
 *   DECISION   the outcome, once all the rest are connected and have moved the same, or one of
 *              them has decided
 *   HEARTBEAT  which the other's loop answers, even before its application has come to sit
 *   BYE        after a decision, the new communicator has all its wires; before, it may sit again
 *   FAIL       it gives up; or, with GYRE_ERR_EXCLUDED, it has counted the other out
 *
 * A rank counts out whoever gives up, whoever nobody reaches, one end of each link that is cut, and
 * whoever another counts out, and never takes that back. So no rank moves beyond what it has
 * decided, and two ranks that still hear each other decide alike. As one word is enough to remove a
 * rank, only a rank that has a quorum may speak it. */
#pragma once

#include "core/exec/team.h"

struct rank_set {
    uint8_t bits[MAX_RANKS / 8];
};

static inline bool rank_set_has(const struct rank_set *set, int rank)
{
    return set->bits[rank / 8] >> rank % 8 & 1;
}

static inline void rank_set_add(struct rank_set *set, int rank)
{
    set->bits[rank / 8] |= (uint8_t)(1 << rank % 8);
}

/* The number that `former` has once the ranks of `out` are gone. */
static inline int rank_without(const struct rank_set *out, int former)
{
    int rank = 0;
    for (int lower = 0; lower < former; lower++)
        rank += !rank_set_has(out, lower);
    return rank;
}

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

struct motion {
    struct rank_set out;
    bool held; /* the rank's application has the communicator, and is the one to shrink it */
    /* In a decision: the sum of the ranks' nonces, and the least of their counts. */
    uint64_t nonce;
    uint64_t successes[GYRE_GPU + 1];
};

struct council_handler {
    /* Fails if the ranks that are not `out` are too few. */
    gyre_status (*check_quorum)(void *owner, const struct rank_set *out, struct error *error);
    void (*decided)(void *owner, const struct motion *decision);
    /* All the ranks that are left have had their `decided`. */
    void (*ready)(void *owner);

    /* Each of these three is the last. */

    /* A rank was lost after the decision, by which `error` counts the ranks. */
    void (*spoilt)(void *owner, const struct error *error);
    /* The others will go on without this rank, if at all. */
    void (*failed)(void *owner, const struct error *error);
    /* Another's motion is `held` and ours is not. The others wait for this rank to sit again. */
    void (*summoned)(void *owner);
};

enum council_state {
    COUNCIL_IDLE,
    COUNCIL_DELIBERATING,
    COUNCIL_DECIDED,
    COUNCIL_READY,
    COUNCIL_OVER /* but yet to adjourn */
};

struct council {
    /* Set these, and zero the rest. */
    struct team *team;
    struct net *net;

    struct door door;
    struct councillor *seats; /* by rank; NULL until somebody sits */
    /* Whom a decision has left out. They stay out, or a rank that gave up on one quorum could make
     * a second with them. The owner may add to them and clear them. */
    struct rank_set shunned;
    bool superseded; /* see council_supersede; the owner clears it */
    uint64_t sittings;
    char note[24];  /* that number, for its calls */
    uint64_t nonce; /* until a decision has used it; then 0 */

    /* While this rank sits. */
    enum council_state state;
    const struct council_handler *handler;
    void *owner;
    uint64_t liveness;
    struct rank_set unwanted; /* from the start */
    struct motion motion;
    bool moved;             /* and the others have yet to hear */
    struct error loss;      /* the first since the decision */
    struct error trouble;   /* this rank's own, on a wire */
    struct reach_map reach; /* as the others were told, */
    bool connected;         /* like this */
    struct loop_timer tick, blame_tick;
    unsigned blame_ticks;
    unsigned steady_ticks; /* since the cut links, or the ranks that count, last changed */
};

/* Opens its door beside the communicator's own. */
gyre_status council_open(struct council *council, const struct door *beside, struct error *error);
void council_close(struct council *council);

/* Set the handler, the owner and the liveness period first. The council chooses the nonce. */
void council_sit(struct council *council, const struct motion *motion);

/* Tells the others `error`, or with NULL that all is well. Does nothing unless this rank sits. */
void council_adjourn(struct council *council, const struct error *error);

/* After a sitting: this rank has gone on, and whoever still sits must not wait for it. */
void council_supersede(struct council *council);

/* The ranks that this one waits for. */
struct phrase council_describe_awaited(const struct council *council, int *first);
