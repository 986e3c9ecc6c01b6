/* The layout of a rank's GPU memory, and the algorithm and grid for each size of collective. None
 * of these choices can change a result's bits. Pure. */
#pragma once

#include "base/util.h"
#include "gpu/abi/kernel_args.h"

/* `sharers` ranks have their kernels on a GPU of `processors` multiprocessors at once. */
uint32_t gpu_blocks_for(uint32_t processors, uint32_t sharers);

/* For one P2P domain; proxy_layout.h is for several. A slot is never shorter than a kernel needs,
 * so very little scratch for very many ranks is exceeded. */
struct gpu_geometry gpu_geometry_for(int rank, int size, uint32_t blocks, size_t scratch_bytes);

/* Whether a collective does without FIFOs: its counts are fixed, and all ranks reach each other's
 * memory. */
static inline bool gpu_has_shape(const struct gpu_geometry *geometry, const struct op_desc *desc)
{
    return !geometry->proxied && !(desc->call & CALL_VARIED) &&
           op_desc_pattern(desc) != KIND_BARRIER;
}

/* For such a collective, whose largest buffer has `bytes`. */
struct gpu_shape gpu_shape_for(const struct gpu_geometry *geometry, enum op_kind kind,
                               size_t bytes);
struct gpu_roles gpu_roles_for(const struct gpu_geometry *geometry, enum op_kind kind, int root,
                               struct gpu_shape shape);

/* The pieces of a large shape whose inputs need no cells; the rest is zero. */
struct gpu_offer gpu_offer_for(const struct gpu_geometry *geometry, struct gpu_shape shape);

/* Whether a message may go with zero copy. A shorter one can be sent before its receive begins. */
static inline bool gpu_exceeds_fifos(const struct gpu_geometry *geometry, size_t bytes)
{
    return gpu_reaches_all_peers(geometry) &&
           bytes > (size_t)FIFO_END_SLOTS * geometry->channels * geometry->slot_bytes;
}

/* For a dispatch whose capacity comes to `block_bytes` for each rank. */
struct gpu_shape gpu_dispatch_shape_for(const struct gpu_geometry *geometry, size_t block_bytes);

/* How an all-reduce by packets goes if its words can stay in registers; see
 * kernels/allreduce/ll_reg.cuh. */
struct gpu_reg_tiles {
    enum gpu_way {
        GPU_NO_WAY, /* the threads are too few */
        GPU_ONE_SHOT,
        GPU_ONE_SHOT_PAIR,
        GPU_TWO_SHOT
    } way;
    uint32_t blocks, threads;
    struct gpu_tiling tiling;
};

struct gpu_limits {
    uint32_t lanes, threads; /* of a warp, and of a block */
};

struct gpu_rows {
    size_t count, words;
};

static inline uint32_t gpu_way_depth(enum gpu_way way)
{
    return way == GPU_ONE_SHOT ? 1 : REG_TILE_DEPTH;
}

/* For a plain sum of `words` in that `shape`. */
struct gpu_reg_tiles gpu_reg_tiles_for(const struct gpu_geometry *geometry, struct gpu_shape shape,
                                       size_t words, struct gpu_limits limits);

/* For a fused RMSNorm. The two-shot algorithm needs slices with a span of each row, so then it
 * changes the `shape`. That and the tiling hold for a rank whose buffers are not aligned too. */
struct gpu_reg_tiles gpu_columns_for(const struct gpu_geometry *geometry, struct gpu_shape *shape,
                                     struct gpu_rows rows, struct gpu_limits limits);

/* Whether a cluster of so many threads is sure of its room on a GPU that ranks share. */
bool gpu_cluster_fits(const struct gpu_geometry *geometry, size_t threads);
