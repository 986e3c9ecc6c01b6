/* The kernels' entry points, which gpu/device.c finds by name. */
#include "base/dtype.h"
#include "gpu/kernels/allreduce/hierarchical.cuh"
#include "gpu/kernels/allreduce/zero_copy.cuh"
#include "gpu/kernels/copy_list.cuh"
#include "gpu/kernels/dispatch.cuh"
#include "gpu/kernels/rmsnorm/fused_reg.cuh"

MODULE_ARRAY(gpu_control, controls, GPU_MAX_CONTROLS);

#define ENTRIES(constant, name, bytes)                                                             \
    KERNEL(one_shot_##name, BLOCK_THREADS, gpu_launch, one_shot<format::name>)                     \
    KERNEL(small_##name, BLOCK_THREADS, gpu_launch, reduce_ll_packets<format::name>)               \
    KERNEL(large_##name, BLOCK_THREADS, gpu_launch, reduce_large<format::name>)                    \
    KERNEL(hierarchical_##name, BLOCK_THREADS, gpu_hierarchical_launch, hierarchical<format::name>)
DTYPES(ENTRIES)

#define REG_TILE_ENTRIES(way, Way, name)                                                           \
    EARLY_KERNEL(sum_##way##_##name, BLOCK_THREADS, gpu_launch, sum_reg_tiles<Way<format::name>>)  \
    KERNEL(unaligned_##way##_##name, BLOCK_THREADS, gpu_launch, sum_unaligned<Way<format::name>>)  \
    EARLY_KERNEL(rmsnorm_block_##way##_##name, BLOCK_THREADS, gpu_launch,                          \
                 (normalise_columns<format::name, Way<format::name>, BlockSquares>))               \
    EARLY_KERNEL(rmsnorm_ll_##way##_##name, BLOCK_THREADS, gpu_launch,                             \
                 (normalise_columns<format::name, Way<format::name>, LlSquares>))                  \
    EARLY_KERNEL(rmsnorm_cluster_##way##_##name, BLOCK_THREADS, gpu_launch,                        \
                 (normalise_in_clusters<format::name, Way<format::name>>))
#define COMMON_ENTRIES(name)                                                                       \
    REG_TILE_ENTRIES(one_shot, OneShot, name)                                                      \
    REG_TILE_ENTRIES(one_shot_pair, OneShotPair, name)                                             \
    REG_TILE_ENTRIES(two_shot, TwoShot, name)                                                      \
    KERNEL(norm_rows_##name, BLOCK_THREADS, gpu_launch, (normalise_rows<format::name, true>))      \
    KERNEL(norm_ragged_##name, BLOCK_THREADS, gpu_launch, (normalise_rows<format::name, false>))
COMMON_ENTRIES(f16)
COMMON_ENTRIES(f32)
COMMON_ENTRIES(bf16)

KERNEL(small_dispatch, BLOCK_THREADS, gpu_launch, dispatch_ll_packets)
KERNEL(large_dispatch, BLOCK_THREADS, gpu_launch, dispatch_slots)
KERNEL(small_move, BLOCK_THREADS, gpu_launch, move_ll_packets)
KERNEL(large_move, BLOCK_THREADS, gpu_launch, move_chunks)
KERNEL(blocks, BLOCK_THREADS, gpu_move_launch, move_blocks)
KERNEL(messages, BLOCK_THREADS, gpu_message_launch, move_messages)
KERNEL(copy_list, BLOCK_THREADS, gpu_copy_list_launch, run_copy_list)

/* Writes `call` into the region of every rank on the island, the way that collectives write. With
 * none, it fetches instead what each of them has written into its own. */
DEVICE void prove_peer_memory(const gpu_launch &launch)
{
    const gpu_geometry &geometry = launch.route.geometry;
    for (int peer = threadIdx.x; peer < geometry.size; peer += blockDim.x) {
        if (!has_bit(geometry.p2p_domain, peer))
            continue;
        gpu_header &theirs = header_of(launch.route, peer);
        if (launch.call)
            store_release(&theirs.probes[geometry.rank], launch.call);
        else if (peer != geometry.rank)
            header_of(launch.route, geometry.rank).probes[peer] = theirs.probes[peer];
    }
    if (threadIdx.x == 0) /* the host's first look at our clock */
        DeviceRing{launch.route, TRAFFIC_COLLECTIVES}.announce(0, true);
}

KERNEL(probe, GPU_MAX_RANKS, gpu_launch, prove_peer_memory)

/* With a `call`, keeps later kernels away from the regions; with none, lets them in again. */
DEVICE void set_detached(const gpu_launch &launch)
{
    if (launch.call)
        fetch_or(&launch.route.control->round_counter, uint64_t(GAVE_UP));
    else if (load_acquire(&launch.route.signals->abort_reason) == ABORT_REASON_NONE)
        add(&launch.route.control->round_counter, -uint64_t(GAVE_UP));
}

KERNEL(detach, 32, gpu_launch, set_detached)
