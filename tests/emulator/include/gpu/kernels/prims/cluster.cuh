/* Takes the place of src/gpu/kernels/prims/cluster.cuh on the CPU. */
#pragma once

#include <gpu/kernels/prims/primitives.cuh>

#include <stdlib.h>

constexpr bool HAS_CLUSTERS = true;

inline uint32_t cluster_blocks()
{
    return cluster->blocks;
}

inline ClusterSlot &own_cluster_slot()
{
    return cluster->cluster_slots[blockIdx.x % cluster->blocks];
}

/* All threads have their thread-local variables at the same distances from each other. */
inline uintptr_t shared_memory()
{
    return reinterpret_cast<uintptr_t>(&blockIdx);
}

inline void open_cluster_slot(uint32_t values)
{
    if (!cluster || cluster->blocks < 2)
        abort();
    own_cluster_slot() = {shared_memory(), values};
    __atomic_fetch_add(&cluster->opened, 1, __ATOMIC_RELEASE);
}

inline void await_open_cluster_slots()
{
    while (load_acquire(&cluster->opened) < cluster->blocks)
        spin_pause();
}

inline void store_to_block(uint32_t block, const float *variable, float value)
{
    ClusterSlot &theirs = cluster->cluster_slots[block];
    uintptr_t twin = reinterpret_cast<uintptr_t>(variable) - shared_memory() + theirs.shared_memory;
    *reinterpret_cast<float *>(twin) = value; /* NOLINT(performance-no-int-to-ptr) */
    __atomic_fetch_sub(&theirs.awaited, 1, __ATOMIC_RELEASE);
}

inline void await_cluster_slot()
{
    while (load_acquire(&own_cluster_slot().awaited) > 0)
        spin_pause();
}
