/* Every threshold between the host's algorithms; the GPU's are in core/device/gpu_tuning.c. None of
 * them can change a result's bits. Constants. */
#pragma once

#include "base/util.h"

/* ---- Plans ---- */

#define ROUND_BYTES (1 * MIB)        /* of elements, at most: bounds the time of one reduction */
#define SHARD_BYTES (32 * KIB)       /* a host's ranks share the work in parts of at least this */
#define SMALL_SHARD_BYTES (32 * KIB) /* up to here few steps beat few bytes */
#define PAIR_BYTES (128 * KIB)       /* two ranks send as much either way, but reduce double */
#define SMALL_BYTES (16 * KIB)       /* likewise for all the blocks of another collective */
#define SPREAD_BYTES (256 * KIB)     /* of each rank's block in one round of spreading */

#define NORM_ROUND_ELEMENTS (128 * KIB) /* bounds the time of one turn's RMSNorm */

enum {
    ROUNDS_IN_FLIGHT = 3,
    EXCHANGE_PEERS = 4 /* up to this many, everybody sends a small message to everybody */
};

/* ---- Messages ---- */

#define EAGER_BYTES (64 * KIB)    /* sent without asking */
#define PIECE_LIMIT (512 * KIB)   /* of a longer message, so that other frames can pass */
#define RNDV_GET_BYTES (32 * KIB) /* from here a peer reads an opened buffer for itself */

enum {
    CROWDED_POLLING_RANKS =
        4 /* more, on too few cores, lose more by polling sockets than they gain */
};

/* How much longer than `spin` a thread polls while a peer reads so many of its bytes: the time that
 * takes at 2 GB/s. The peer needs an answer at the end, and would else wait for two threads to
 * wake. */
static inline uint64_t single_copy_spin(uint64_t spin, bool crowded, size_t bytes)
{
    return spin == 0 || crowded ? 0 : least(bytes, 64 * MIB) / 2;
}

/* ---- Shared-memory collectives ---- */

#define SHM_COLL_SLOT_BYTES (32 * KIB)
#define SHM_COLL_PREPARED_BYTES (2 * KIB) /* of a slot, fetched while the call before it ends */
#define SHM_COLL_POLLED_BYTES                                                                      \
    (2 * KIB) /* of a slot, polled with its descriptor between two ranks */
#define SINGLE_COPY_PIECE_BYTES (512 * KIB) /* bounds the time of one step */
#define SINGLE_COPY_BYTES (32 * KIB)        /* of a block: from here a system call may pay */
#define UNCACHED_BYTES (32 * MIB)           /* of all the ranks' outputs together */

enum {
    SHM_COLL_DEPTH = 2
};

/* Of each block in one round, at most. */
static inline size_t shm_coll_cell_bytes(int size)
{
    return size <= 4 ? 128 * KIB : 64 * KIB;
}

/* A short block goes in a few pieces, so that its two copies overlap. */
static inline size_t shm_coll_piece_bytes(size_t block_bytes)
{
    return greatest(round_up(divide_up(block_bytes, 4), CACHE_LINE), 16 * KIB);
}

/* Up to here each rank reduces the whole message itself, which saves a hand-over. */
static inline size_t shm_coll_one_shot_bytes(int size)
{
    return size <= 2 ? SHM_COLL_SLOT_BYTES : SHM_COLL_SLOT_BYTES / 2 / (size_t)size;
}
