/* Another rank, as the council sees it. Private to the council's four files:
 *
 *   council.c          counting ranks out, and deciding
 *   council_links.c    whom to count out, from who hears whom
 *   council_wires.c    calling, answering, and the frames
 *   council_silence.c  heartbeats */
#pragma once

#include "core/comm/council.h"
#include "net/liveness.h"

enum said {
    SAID_NOTHING,
    SAID_MOTION,
    SAID_DECISION,
    SAID_ENOUGH /* its wire belongs to a sitting that is over */
};

struct councillor {
    struct council *council;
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
    uint64_t sitting; /* the latest from which it has called */
    enum said said;
    struct motion motion;
    bool connected; /* as of that motion */
    bool reported;  /* its reach, which outlasts a sitting that found no quorum */
    bool reports_cut;
    struct reach_map reach;
    bool discredited; /* it spoke before we sat, and after another had counted it out */
};

#define for_each_seat(them, council)                                                               \
    for (struct councillor * (them) = (council)->seats;                                            \
         (them) < (council)->seats + (council)->team->size; (them)++)                              \
        if ((them)->rank != (council)->team->rank)

#define for_each_counted(them, council)                                                            \
    for_each_seat (them, council)                                                                  \
        if (!councillor_is_out(them))

static inline bool council_is_sitting(const struct council *council)
{
    return council->state != COUNCIL_IDLE && council->state != COUNCIL_OVER;
}

static inline bool councillor_is_out(const struct councillor *them)
{
    return rank_set_has(&them->council->motion.out, them->rank);
}

static inline bool councillor_counts(const struct councillor *them)
{
    return council_is_sitting(them->council) && !councillor_is_out(them);
}

static inline size_t council_set_bytes(const struct council *council)
{
    return divide_up((size_t)council->team->size, 8);
}

static inline size_t council_reach_bytes(const struct council *council)
{
    return divide_up((size_t)council->team->size, 4);
}

static inline enum reach_level reach_of(const struct reach_map *map, int rank)
{
    return (enum reach_level)(map->bits[rank / 4] >> rank % 4 * 2 & 3);
}

static inline gyre_status council_check_quorum(const struct council *council,
                                               const struct rank_set *without, struct error *error)
{
    return council->handler->check_quorum(council->owner, without, error);
}

/* council.c. The first three only take note; council_proceed acts on it. */
void councillor_on_motion(struct councillor *speaker);
void councillor_on_wire_failure(struct councillor *them, const char *reason);
void councillor_lose(struct councillor *them, const char *reason);
void council_proceed(struct council *council);
void council_fail(struct council *council, const struct error *error);

/* council_links.c */
void council_drop_unreached(struct council *council);
/* At each tick. Fails if this rank has to give up. */
gyre_status council_drop_link_ends(struct council *council, struct error *error);
/* Stores a rank's new reach, or ours, in `known`. Returns whether it has a link that is cut. */
bool council_take_reach(struct council *council, struct reach_map *known,
                        const struct reach_map *news);

/* council_wires.c */
bool council_take_seats(struct council *council);
void councillor_call(struct councillor *them);
void councillor_tell(const struct councillor *them);
void councillor_tell_reach(const struct councillor *them);
void councillor_send_away(struct councillor *them);
void councillor_take_leave(struct councillor *them, const struct error *error);

/* council_silence.c */
void council_start_ticking(struct council *council);
void council_keep_ticking(struct council *council); /* after news that time must follow up */
void council_hurry(struct council *council);        /* to council_proceed, but not from here */
enum reach_level councillor_reach(const struct councillor *them);
/* Whether a quorum is left without the ranks that we reach no better than `reach`. */
gyre_status council_check_reach(const struct council *council, enum reach_level reach,
                                struct error *error);
void council_publish_reach(struct council *council);
