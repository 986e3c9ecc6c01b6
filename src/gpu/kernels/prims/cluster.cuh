/* From compute capability 9.0, blocks can be launched in clusters. Those of one cluster run at the
 * same time, and can write to each other's shared memory. So a wait for each other needs a way out
 * no more than __syncthreads does.
 *
 * A block has one cluster slot, for one use: an mbarrier that counts the values that have come. PTX
 * leaves such stores undefined in a cluster of one block. */
#pragma once

#include <gpu/kernels/prims/primitives.cuh>

#if __CUDA_ARCH__ >= 900
constexpr bool HAS_CLUSTERS = true;
#define CLUSTER_ASM(...) asm volatile(__VA_ARGS__)
#else
constexpr bool HAS_CLUSTERS = false;
#define CLUSTER_ASM(...)
#endif

DEVICE uint32_t cluster_blocks()
{
    uint32_t blocks = 1;
    CLUSTER_ASM("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    return blocks;
}

DEVICE uint32_t cluster_slot()
{
    __shared__ uint64_t barrier;
    return uint32_t(__cvta_generic_to_shared(&barrier));
}

/* These two are for all threads of the cluster. The block must then await_cluster_slot before it
 * ends. */

DEVICE void open_cluster_slot(uint32_t values)
{
    if (threadIdx.x == 0) {
        CLUSTER_ASM("mbarrier.init.shared::cta.b64 [%0], 1;"
                    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                    "fence.mbarrier_init.release.cluster;" ::"r"(cluster_slot()),
                    "r"(values * 4)
                    : "memory");
    }
    CLUSTER_ASM("barrier.cluster.arrive.relaxed;" ::: "memory");
}

DEVICE void await_open_cluster_slots()
{
    CLUSTER_ASM("barrier.cluster.wait;" ::: "memory");
}

/* To that block's own copy of a shared variable. */
DEVICE void store_to_block(uint32_t block, float *variable, float value)
{
    CLUSTER_ASM("{ .reg .b32 to, barrier;"
                "mapa.shared::cluster.u32 to, %0, %2;"
                "mapa.shared::cluster.u32 barrier, %1, %2;"
                "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], %3, [barrier];"
                "}" ::"r"(uint32_t(__cvta_generic_to_shared(variable))),
                "r"(cluster_slot()), "r"(block), "f"(value)
                : "memory");
}

/* For whole warps. An acquire of all memory would empty the first-level cache. */
DEVICE void await_cluster_slot()
{
    __syncwarp(); /* no lane may starve one that has yet to send */
    for (uint32_t done = 0; !done;) {
        CLUSTER_ASM("{ .reg .pred done;"
                    "mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%1], 0;"
                    "selp.u32 %0, 1, 0, done; }"
                    : "=r"(done)
                    : "r"(cluster_slot())
                    : "memory");
    }
    CLUSTER_ASM("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
}
