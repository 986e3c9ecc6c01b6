/* What a kernel knows of its place in the grid. A block is one thread. */
#pragma once

#include <stdint.h>

struct Dimension {
    unsigned x;
};

constexpr Dimension threadIdx{0}, blockDim{1};
inline thread_local Dimension blockIdx, gridDim;
inline thread_local bool has_trapped;

struct ClusterSlot {
    uintptr_t shared_memory; /* of its block */
    unsigned awaited;
};

struct Cluster {
    static constexpr unsigned MOST_BLOCKS = 8;

    unsigned blocks, opened;
    ClusterSlot cluster_slots[MOST_BLOCKS];
};

inline thread_local Cluster *cluster; /* null in a launch without */

/* Counts the accesses to other devices' memory. */
struct Links {
    virtual void count(const void *address, unsigned long bytes, bool is_write) const = 0;
    virtual ~Links() = default;
};

inline thread_local const Links *links; /* null unless traffic is counted */

inline void count_access(const void *address, unsigned long bytes, bool is_write)
{
    if (links)
        links->count(address, bytes, is_write);
}

/* What a kernel's name stands for. Its one argument begins with `routes` of struct gpu_route. */
struct Kernel {
    unsigned long argument_bytes;
    int routes;
    void (*run)(const void *arguments);
};
