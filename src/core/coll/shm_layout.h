/* The layout of the segment, and what the shared-memory algorithms have in common. Threads are as
 * in shm_coll.h. */
#pragma once

#include "base/copy.h"
#include "base/rank_set.h"
#include "core/coll/reducer.h"
#include "core/coll/shm_coll.h"
#include "core/plan/tuning.h"

/* Two slots alternate. A peer can be one collective ahead but not two, because finishing one takes
 * our descriptor of it. */
struct slot {
    alignas(CACHE_LINE) _Atomic uint64_t sequence; /* written last */
    uint64_t count, call, scale;
    union { /* in the descriptor's cache line */
        alignas(16) char tiny[CACHE_LINE - 32];
        uint64_t longest;   /* of its `lengths` */
        struct {            /* for a call that may take a single copy */
            uint64_t input; /* the address */
            bool wants_staging;
        };
    };
    union {
        alignas(CACHE_LINE) char small[SHM_COLL_SLOT_BYTES];
        uint64_t lengths[MAX_RANKS]; /* of the blocks that it sends in a varied all-to-all */
    };
};

/* Large messages go in rounds, which are counted over the segment's whole life. */
enum stage {
    STAGED,
    REDUCED,
    CONSUMED, /* it reads no cell of the round any more */
    STAGE_COUNT
};

struct rank_area {
    alignas(CACHE_LINE) atomic_bool asleep;
    atomic_bool cannot_read; /* a peer's memory; never cleared */
    struct {
        alignas(CACHE_LINE) _Atomic uint64_t rounds;
    } reached[STAGE_COUNT];
    struct slot slots[2];
    alignas(CACHE_LINE) char cells[]; /* by round, modulo SHM_COLL_DEPTH, and by rank */
};

/* Our own copies, as a wire may close at any time. */
struct shm_peer {
    int doorbell;
    pid_t process;
};

struct shm_coll {
    struct comm_state *cstate;
    struct shared_mem region;
    size_t rank_area_bytes, cell_bytes;
    size_t round_bytes; /* a cell for each rank */
    struct reducer *reducer;
    struct autotuner stores; /* see copy_to_staging */
    bool armed;
    bool cannot_read; /* holds for some rank, and all know it */

    const struct call *call;
    enum {
        SHM_ONE_SHOT,
        SHM_UNDECIDED, /* until the descriptors are in */
        SHM_TWO_SHOT,
        SHM_PIPELINE,
        SHM_SINGLE_COPY
    } algorithm;
    bool is_allreduce;   /* by its pattern */
    size_t inline_bytes; /* the most that a rank puts in its slot; SIZE_MAX if it is too long */
    bool fills_slot, polls_payload;
    int matched; /* the leading ranks whose descriptors are in */
    int awaited;
    uint64_t previous_round;         /* the first of the call before */
    uint64_t first_round, end_round; /* equal in one-shot */
    uint64_t staged, reduced, consumed;
    size_t longest; /* of the blocks that this rank knows */

    /* The pipeline's and the single copy's. */
    size_t piece_bytes;
    size_t read_bytes;  /* of the block that is being read */
    int copied;         /* how many ranks' pieces of the round */
    bool lacks_lengths; /* those of a varied all-to-all have yet to be compared */

    /* Between a single copy and, second, a staged algorithm. By pattern. */
    struct sized_autotuner tuners[OP_KINDS];
    struct autotuner *tuner; /* the call's, if this rank is timing it */
    uint64_t began;

    struct shm_peer peers[]; /* by rank */
};

static inline struct rank_area *shm_coll_rank_area(const struct shm_coll *shm, int rank)
{
    return (struct rank_area *)((char *)shm->region.base + CACHE_LINE +
                                (size_t)rank * shm->rank_area_bytes);
}

/* That of the current call. */
static inline struct slot *shm_coll_slot(const struct shm_coll *shm, int rank)
{
    return &shm_coll_rank_area(shm, rank)->slots[shm->call->desc.sequence % 2];
}

/* Call after publishing anything. */
void shm_coll_wake_peers(const struct shm_coll *shm);

/* Whether all descriptors are in and match ours. Fails the communicator if one differs. */
bool shm_coll_descs_match(struct shm_coll *shm);

/* Reduces `bytes` of each rank's `input(shm, rank)`, in rank order. */
void shm_coll_reduce(const struct shm_coll *shm, void *out, size_t bytes,
                     const char *(*input)(const struct shm_coll *shm, int rank));
