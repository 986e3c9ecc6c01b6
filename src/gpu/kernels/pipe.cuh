/* A block's strand of the two pipes between a pair of ranks; base/kernel_abi.h has the layout.
 * One thread looks, pushes and pops; between those, barriers let the whole block use a slot. */
#pragma once

#include "gpu/kernels/patience.cuh"

struct Pipe {
    const gpu_route &route;
    gpu_lane lane;
    int peer;
    unsigned strand;

    /* All the ports of one end. */
    DEVICE char *ports(bool far) const
    {
        const gpu_geometry &geometry = route.geometry;
        if (!has_bit(geometry.island, peer))
            return relay_ports(&geometry, route.relay, far);
        return reinterpret_cast<char *>(&header_of(route, far ? peer : geometry.rank)) +
               geometry.ports_offset;
    }

    /* Whose the port is, among those. */
    DEVICE int owner(bool far) const
    {
        return far && has_bit(route.geometry.island, peer) ? route.geometry.rank : peer;
    }

    DEVICE port *end(bool far) const
    {
        return port_at(&route.geometry, ports(far), lane, owner(far), strand);
    }

    DEVICE pipe_counts &counts() const
    {
        return header_of(route, route.geometry.rank).counts[lane][strand][peer];
    }

    /* The acquires pair with the releases of pop and push, at the peer or in our loop. */

    /* For a part of a message of that length. */
    DEVICE slot_head *room(uint64_t length) const
    {
        const uint64_t sent = counts().sent, used = sent - load_acquire(&end(false)->freed.value);
        return used < pipe_depth(&route.geometry, lane, length) ? port_head(end(true), sent)
                                                                : nullptr;
    }

    DEVICE slot_head *arrival() const
    {
        uint64_t received = counts().received;
        bool filled = load_acquire(&end(false)->filled.value) > received;
        return filled ? port_head(end(false), received) : nullptr;
    }

    /* The bytes of the slot that `room` or, if not `outgoing`, `arrival` has given. */
    DEVICE char *data(uint64_t length, bool outgoing) const
    {
        const gpu_geometry &geometry = route.geometry;
        const auto *relay = reinterpret_cast<const relay_header *>(route.relay);
        const uint64_t number = outgoing ? counts().sent : counts().received;
        if (is_eager(&geometry, lane, length))
            return ports(outgoing) + eager_slot_offset(&geometry, owner(outgoing), number);
        if (!geometry.has_depot || !has_bit(relay->direct, peer))
            return port_slot(&geometry, end(outgoing), number);
        return relay->depot + peer * depot_share_bytes(&geometry) +
               depot_offset(&geometry, outgoing, lane, strand, number);
    }

    DEVICE void push() const
    {
        store_release(&end(true)->filled.value, ++counts().sent);
    }

    DEVICE void pop() const
    {
        store_release(&end(true)->freed.value, ++counts().received);
    }
};
