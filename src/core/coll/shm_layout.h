/* The layout of the segment, and what the shared-memory algorithms have in common. Threads are as
 * in shm_coll.h. */
#pragma once

#include "core/coll/reducer.h"
#include "core/coll/shm_coll.h"
#include "core/plan/tuning.h"

/* Two slots alternate. A peer can be one collective ahead but not two, because finishing one takes
 * our descriptor of it. */
struct slot {
    alignas(CACHE_LINE) _Atomic uint64_t sequence; /* written last */
    uint64_t count, call, scale;
    alignas(16) char tiny[32]; /* in the descriptor's cache line */
    alignas(CACHE_LINE) char small[SHM_COLL_SLOT_BYTES];
};

/* Large messages go in rounds, which are counted over the segment's whole life. */
enum stage {
    STAGED,
    REDUCED,
    STAGE_COUNT
};

struct rank_area {
    alignas(CACHE_LINE) atomic_bool asleep;
    struct {
        alignas(CACHE_LINE) _Atomic uint64_t rounds;
    } reached[STAGE_COUNT];
    struct slot slots[2];
    alignas(CACHE_LINE) char cells[]; /* by round, modulo SHM_COLL_DEPTH, and by rank */
};

struct shm_coll {
    struct comm_state *cstate;
    struct shared_mem region;
    size_t rank_area_bytes, cell_bytes;
    size_t round_bytes; /* a cell for each rank */
    struct reducer *reducer;
    bool armed;

    const struct call *call;
    bool is_allreduce;   /* by its pattern */
    size_t inline_bytes; /* the most that a rank puts in its slot; SIZE_MAX if it is too long */
    int matched;         /* the leading ranks whose descriptors are in */
    int awaited;
    uint64_t first_round, end_round; /* equal unless it is a large all-reduce */
    uint64_t staged, reduced, gathered;

    int doorbells[]; /* by rank; our own copies, as a wire may close at any time */
};

static inline struct rank_area *shm_coll_rank_area(const struct shm_coll *shm, int rank)
{
    return (struct rank_area *)((char *)shm->region.base + CACHE_LINE +
                                (size_t)rank * shm->rank_area_bytes);
}

/* Call after publishing anything. */
void shm_coll_wake_peers(const struct shm_coll *shm);

/* Whether all descriptors are in and match ours. Fails the communicator if one differs. */
bool shm_coll_descs_match(struct shm_coll *shm);

/* Reduces `bytes` of each rank's `input(shm, rank)`, in rank order. */
void shm_coll_reduce(const struct shm_coll *shm, void *out, size_t bytes,
                     const char *(*input)(const struct shm_coll *shm, int rank));

/* The large algorithm. */
enum progress shm_coll_advance_rounds(struct shm_coll *shm);
