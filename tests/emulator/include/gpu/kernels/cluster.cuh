/* Takes the place of src/gpu/kernels/cluster.cuh on the CPU. */
#pragma once

#include <gpu/kernels/primitives.cuh>

#include <stdlib.h>

constexpr bool HAS_CLUSTERS = true;

inline uint32_t cluster_blocks()
{
    return cluster->blocks;
}

inline Mailbox &own_mailbox()
{
    return cluster->mailboxes[blockIdx.x % cluster->blocks];
}

/* All threads have their thread-local variables at the same distances from each other. */
inline uintptr_t shared_memory()
{
    return reinterpret_cast<uintptr_t>(&blockIdx);
}

inline void open_mailbox(uint32_t values)
{
    if (!cluster || cluster->blocks < 2)
        abort();
    own_mailbox() = {shared_memory(), values};
    __atomic_fetch_add(&cluster->opened, 1, __ATOMIC_RELEASE);
}

inline void await_open_mailboxes()
{
    while (load_acquire(&cluster->opened) < cluster->blocks)
        breathe();
}

inline void mail(uint32_t block, const float *variable, float value)
{
    Mailbox &theirs = cluster->mailboxes[block];
    uintptr_t twin = reinterpret_cast<uintptr_t>(variable) - shared_memory() + theirs.shared_memory;
    *reinterpret_cast<float *>(twin) = value; /* NOLINT(performance-no-int-to-ptr) */
    __atomic_fetch_sub(&theirs.awaited, 1, __ATOMIC_RELEASE);
}

inline void await_mail()
{
    while (load_acquire(&own_mailbox().awaited) > 0)
        breathe();
}
