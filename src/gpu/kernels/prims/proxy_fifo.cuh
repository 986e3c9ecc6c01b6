/* A block's FIFOs to and from a rank outside the P2P domain; gpu/abi/proxy_abi.h has the layout.
 * One thread looks, pushes and pops. The acquires and releases pair with core/device/proxy.c's. */
#pragma once

#include "gpu/abi/proxy_abi.h"
#include "gpu/kernels/prims/spin_wait.cuh"

struct ProxyFifo {
    const gpu_route &route;
    unsigned number;

    DEVICE proxy_fifo &fifo() const
    {
        return *proxy_fifo_at(route.proxy, number);
    }

    DEVICE proxy_counts &counts() const
    {
        return route.own->proxy_counts[number];
    }

    DEVICE proxy_counts &shown_counts() const
    {
        return reinterpret_cast<proxy_header *>(route.proxy)->counts[number];
    }

    DEVICE uint64_t freed() const
    {
        return load_acquire(&fifo().freed);
    }

    /* The outgoing ones of that kind; 0 if it has no ring. */
    DEVICE uint64_t slots(slot_kind kind) const
    {
        return load_relaxed(&fifo().slots[kind]);
    }

    static DEVICE char *slot(uint64_t slots, slot_kind kind, uint32_t slot_bytes, uint64_t sent)
    {
        return reinterpret_cast<char *>(slots + (sent & (slot_count(kind) - 1)) * slot_bytes);
    }

    DEVICE const proxy_head *arrival(uint64_t received) const
    {
        return load_acquire(&fifo().filled) > received ? &fifo().incoming[received % FIFO_END_HEADS]
                                                       : nullptr;
    }

    DEVICE void push(uint64_t sent, slot_head head, slot_kind kind, bool is_last) const
    {
        fifo().outgoing[sent % FIFO_END_HEADS] = {head, nullptr, uint8_t(kind), is_last};
        counts().sent = sent + 1;
        store_release(&shown_counts().sent, sent + 1);
    }

    DEVICE void pop(uint64_t received) const
    {
        counts().received = received + 1;
        store_after_loads(&shown_counts().received, received + 1);
    }
};
