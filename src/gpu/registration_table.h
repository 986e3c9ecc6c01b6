/* The tables of registration.h, for registration.c, which exports, and import.c. */
#pragma once

#include "base/clock.h"
#include "gpu/state.h"

#define LONGEST_BARRIER SECOND

enum {
    EXPORTS = 256
};

/* Only its own rank writes to a table. */
struct ipc_table {
    uint64_t token; /* of its CUDA context */
    pid_t process;
    _Atomic uint64_t version; /* rises with each change of `exports` */
    struct ipc_export {
        _Atomic uint64_t serial; /* the version that made it, or 0 */
        struct gpu_ipc_handle ipc;
        uint64_t window_key; /* these two take the place of `ipc`, for a buffer from gyre_alloc */
        int window_rank;
    } exports[EXPORTS];
    struct ipc_answer {
        _Atomic uint64_t arrivals; /* at barriers with that peer */
        _Atomic uint64_t seen;     /* the peer's version, of which `imports` tells */
        struct {
            _Atomic uint64_t serial;
            _Atomic uint64_t address; /* 0 if it cannot be mapped */
        } imports[EXPORTS];
    } answers[ZERO_COPY_RANKS];
};

struct registrations {
    struct shared_mem tables[ZERO_COPY_RANKS];
    uint64_t importers; /* the peers in other processes */

    pthread_mutex_t lock;
    uint64_t barrier_time, checked;
    size_t slots; /* that have ever held an export */
    struct allocation {
        unsigned long long id; /* which no later allocation gets; 0 once withdrawn */
        CUdeviceptr base;
        size_t bytes;
        uint64_t withdrawn; /* the version that all must have seen before the slot is used again */
        atomic_uint graphs; /* whose kernels hold the peers' addresses of it */
        cuuint64_t capture; /* the last of those */
    } allocations[EXPORTS];
    struct gpu_mapping *mappings[ZERO_COPY_RANKS][EXPORTS];
};

static inline struct ipc_table *table_of(const struct gpu *gpu, int rank)
{
    return gpu->registrations->tables[rank].base;
}

static inline struct ipc_table *own_table(const struct gpu *gpu)
{
    return table_of(gpu, gpu->route.geometry.rank);
}

static inline struct ipc_answer *answer_to(const struct gpu *gpu, int peer)
{
    return &own_table(gpu)->answers[peer];
}

static inline const struct ipc_answer *answer_from(const struct gpu *gpu, int peer)
{
    return &table_of(gpu, peer)->answers[gpu->route.geometry.rank];
}

#define for_each_rank(rank, ranks)                                                                 \
    for (int rank = 0; rank < ZERO_COPY_RANKS; rank++) /* NOLINT(bugprone-macro-parentheses) */    \
        if ((ranks) >> (rank)&1)

static inline void mark_used(struct gpu *gpu)
{
    atomic_store(&gpu->has_registered, true);
    gpu_ask_for_sweep();
}

static inline bool all_have_seen(const struct gpu *gpu, uint64_t peers, uint64_t version)
{
    for_each_rank (peer, peers & gpu->registrations->importers) {
        if (answer_from(gpu, peer)->seen < version)
            return false;
    }
    return true;
}

/* Under the lock. Retires the mappings of what the peer has withdrawn, or all. */
void gpu_retire_imports(struct gpu *gpu, int peer, bool all);
