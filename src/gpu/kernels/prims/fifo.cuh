/* A block's channel of the two FIFOs between two ranks of a P2P domain; gpu/abi/kernel_abi.h has
 * the layout. One thread looks, pushes and pops; between those, barriers let the whole block use a
 * slot. */
#pragma once

#include "gpu/kernels/prims/spin_wait.cuh"

/* A thread's first FIFO. Each of the first has a warp to itself, as their branches differ. */
DEVICE uint32_t first_fifo()
{
    return threadIdx.x % WARP * (blockDim.x / WARP) + threadIdx.x / WARP;
}

struct Fifo {
    const gpu_route &route;
    gpu_traffic_class traffic;
    int peer, place; /* among the P2P domain's ranks */
    unsigned channel;

    /* All the FIFO ends on one side. */
    DEVICE char *fifo_ends(bool far) const
    {
        return reinterpret_cast<char *>(&header_of(route, far ? peer : route.geometry.rank)) +
               route.geometry.fifo_ends_offset;
    }

    /* Whose the FIFO end is, among those. */
    DEVICE int owner(bool far) const
    {
        return far ? route.geometry.fifo_rank : place;
    }

    DEVICE fifo_end *end(bool far) const
    {
        return fifo_end_at(&route.geometry, fifo_ends(far), traffic, owner(far), channel);
    }

    DEVICE fifo_counts &counts() const
    {
        return route.own->counts[traffic][channel][place];
    }

    /* The acquires pair with the peer's stores in pop and push. */

    DEVICE uint64_t freed() const
    {
        return load_acquire(&end(false)->freed.value);
    }

    DEVICE const slot_head *arrival(uint64_t received) const
    {
        bool filled = load_acquire(&end(false)->filled.value) > received;
        return filled ? fifo_end_head(end(false), received) : nullptr;
    }

    /* The bytes of a slot, for a part of a message of that length. */
    DEVICE char *data(uint64_t number, uint64_t length, bool outgoing) const
    {
        const gpu_geometry &geometry = route.geometry;
        if (is_eager(&geometry, traffic, length))
            return fifo_ends(outgoing) + eager_slot_offset(&geometry, owner(outgoing), number);
        return fifo_end_slot(&geometry, end(outgoing), number);
    }

    DEVICE void push(uint64_t sent, slot_head head) const
    {
        *fifo_end_head(end(true), sent) = head;
        counts().sent = sent + 1;
        store_release(&end(true)->filled.value, sent + 1);
    }

    DEVICE void pop(uint64_t received) const
    {
        counts().received = received + 1;
        store_after_loads(&end(true)->freed.value, received + 1);
    }
};
