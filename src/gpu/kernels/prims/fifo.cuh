/* A block's channel of the two FIFOs between a pair of ranks; gpu/abi/kernel_abi.h has the layout.
 * One thread looks, pushes and pops; between those, barriers let the whole block use a slot. */
#pragma once

#include "gpu/kernels/prims/spin_wait.cuh"

struct Fifo {
    const gpu_route &route;
    gpu_traffic_class traffic;
    int peer;
    unsigned channel;

    /* All the FIFO ends on one side. */
    DEVICE char *fifo_ends(bool far) const
    {
        const gpu_geometry &geometry = route.geometry;
        if (!has_bit(geometry.p2p_domain, peer))
            return proxy_fifo_ends(&geometry, route.proxy, far);
        return reinterpret_cast<char *>(&header_of(route, far ? peer : geometry.rank)) +
               geometry.fifo_ends_offset;
    }

    /* Whose the FIFO end is, among those. */
    DEVICE int owner(bool far) const
    {
        return far && has_bit(route.geometry.p2p_domain, peer) ? route.geometry.rank : peer;
    }

    DEVICE fifo_end *end(bool far) const
    {
        return fifo_end_at(&route.geometry, fifo_ends(far), traffic, owner(far), channel);
    }

    DEVICE fifo_counts &counts() const
    {
        return route.own->counts[traffic][channel][peer];
    }

    /* The acquires pair with the stores of pop and push, at the peer or in our loop. */

    DEVICE uint64_t freed() const
    {
        return load_acquire(&end(false)->freed.value);
    }

    /* For a part of a message of that length. */
    DEVICE slot_head *room(uint64_t length) const
    {
        const uint64_t sent = counts().sent, used = sent - freed();
        return used < fifo_depth(&route.geometry, traffic, length) ? fifo_end_head(end(true), sent)
                                                                   : nullptr;
    }

    DEVICE slot_head *arrival() const
    {
        uint64_t received = counts().received;
        bool filled = load_acquire(&end(false)->filled.value) > received;
        return filled ? fifo_end_head(end(false), received) : nullptr;
    }

    /* The bytes of the slot that `room` or, if not `outgoing`, `arrival` has given. */
    DEVICE char *data(uint64_t length, bool outgoing) const
    {
        const gpu_geometry &geometry = route.geometry;
        const auto *proxy = reinterpret_cast<const proxy_header *>(route.proxy);
        const uint64_t number = outgoing ? counts().sent : counts().received;
        if (is_eager(&geometry, traffic, length))
            return fifo_ends(outgoing) + eager_slot_offset(&geometry, owner(outgoing), number);
        if (!geometry.has_gpudirect || !has_bit(proxy->direct, peer))
            return fifo_end_slot(&geometry, end(outgoing), number);
        return proxy->gpudirect_buffer + peer * gpudirect_share_bytes(&geometry) +
               gpudirect_offset(&geometry, outgoing, traffic, channel, number);
    }

    DEVICE void push() const
    {
        store_release(&end(true)->filled.value, ++counts().sent);
    }

    DEVICE void pop() const
    {
        store_after_loads(&end(true)->freed.value, ++counts().received);
    }
};
