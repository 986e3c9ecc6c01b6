/* The FIFOs of messages within one P2P domain, where a fence would be most of a message's time. A
 * slot's head goes as LL packets, which announce it, and says by which protocol its bytes go. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"
#include "gpu/kernels/prims/fifo.cuh"
#include "gpu/kernels/prims/op_sync.cuh"

enum Protocol : uint8_t {
    PROTOCOL_SIMPLE,   /* in the slot, before a fence */
    PROTOCOL_LL,       /* as LL packets */
    PROTOCOL_ZERO_COPY /* the receiver reads the sender's buffer, and then frees the slot */
};

struct LlHead {
    uint64_t length;
    uint32_t tag;
    Protocol protocol;
    uint64_t place;       /* the number of the LL slot's use, or the sender's buffer */
    uint32_t fingerprint; /* of this channel's share of that buffer */
};

/* A waiter's context, for the packets that bear one stamp. */
template <typename Context>
struct Stamped : Context {
    uint64_t stamp;

    DEVICE ll_packet wrap(uint64_t data) const
    {
        return wrap_ll_packet(stamp, data);
    }

    DEVICE bool has_arrived(ll_packet packet) const
    {
        return bears_stamp(packet, stamp);
    }
};

/* Its addresses are worked out once, as each instruction adds to a small message's time. */
struct LlFifo {
    static constexpr int PROTOCOL_SHIFT = 56;
    static constexpr uint64_t USES_BETWEEN_SCRUBS = 1 << 20;

    ll_fifo_end *near, *far; /* null for any other FIFO */
    uint32_t slot_packets;

    static DEVICE LlFifo of(const Fifo &fifo)
    {
        const gpu_geometry &geometry = fifo.route.geometry;
        auto end = [&](int holder, int other) {
            char *region = reinterpret_cast<char *>(&header_of(fifo.route, holder));
            return ll_fifo_end_at(&geometry, region, other, fifo.channel);
        };
        return {end(geometry.rank, fifo.peer), end(fifo.peer, geometry.rank),
                geometry.ll_slot_bytes / LL_PACKET_DATA_BYTES};
    }

    DEVICE ll_packet *packets(ll_fifo_end *end, uint64_t use) const
    {
        return reinterpret_cast<ll_packet *>(end + 1) +
               uint32_t(use) % FIFO_END_SLOTS * slot_packets;
    }

    /* These four are for one thread. Slots count from 0, and their stamps from 1. */

    DEVICE void announce(uint64_t number, const LlHead &head, bool has_written) const
    {
        ll_packet *to = far->heads[number % FIFO_END_HEADS];
        const ll_packet first =
            wrap_ll_packet(number + 1, head.length | uint64_t(head.protocol) << PROTOCOL_SHIFT);
        store_ll_packet(to + 1,
                        wrap_ll_packet(number + 1, uint64_t(head.fingerprint) << 32 | head.tag));
        store_ll_packet(to + 2, wrap_ll_packet(number + 1, head.place));
        if (has_written) {
            store_release(&to->low, first.low);
            store_relaxed(&to->high, first.high);
        } else {
            store_announcement(to, first);
        }
    }

    DEVICE bool find_head(uint64_t number, LlHead &head) const
    {
        const ll_packet *from = near->heads[number % FIFO_END_HEADS];
        const ll_packet length = load_ll_packet(from), tag = load_ll_packet(from + 1),
                        place = load_ll_packet(from + 2);
        /* Pairs with announce. The assembler drops an acquire whose value is not used. */
        if (load_acquire(&from->low) != length.low || !bears_stamp(length, number + 1) ||
            !bears_stamp(tag, number + 1) || !bears_stamp(place, number + 1))
            return false;
        head = {unwrap(length) % (uint64_t(1) << PROTOCOL_SHIFT), uint32_t(unwrap(tag)),
                Protocol(unwrap(length) >> PROTOCOL_SHIFT), unwrap(place),
                uint32_t(unwrap(tag) >> 32)};
        return true;
    }

    DEVICE void free_slot(uint64_t number) const
    {
        store_after_loads(&far->freed.value, number + 1);
    }

    DEVICE uint64_t freed() const
    {
        return load_acquire(&near->freed.value);
    }

    /* These two are for a whole block. A packet that lay untouched for 2^32 uses would seem new, so
     * now and then a sender fills its slot. */

    DEVICE void send_packets(uint64_t use, const char *from, uint32_t bytes) const
    {
        const bool fills = use % USES_BETWEEN_SCRUBS < FIFO_END_SLOTS;
        ll_packet *to = packets(far, use);
        for (uint32_t place = threadIdx.x;
             fills ? place < slot_packets : place * LL_PACKET_DATA_BYTES < bytes;
             place += blockDim.x)
            store_ll_packet(to + place, wrap_ll_packet(use, load_word(from, bytes, place)));
    }

    /* The sender has stored them all before their head. */
    template <typename Context>
    DEVICE bool receive_packets(const Context &context, int peer, uint64_t use, char *to,
                                uint32_t bytes) const
    {
        const ll_packet *from = packets(near, use);
        SpinWait spin{};
        for (uint32_t place = threadIdx.x; place * LL_PACKET_DATA_BYTES < bytes;
             place += blockDim.x) {
            uint64_t word[1] = {};
            if (!await_ll_packets(
                    Stamped<Context>{context, use}, spin, word, [](int) { return true; },
                    [&](int) { return from + place; }, [&](int) { return peer; }))
                return false;
            store_word(to, bytes, place, word[0]);
        }
        return true;
    }
};

/* A sender that gives up has its buffer back, so what a receiver reads may not be the message. Its
 * host is about to tell the receiver's. */
DEVICE void withdraw_send_buffers(const gpu_route &route)
{
    store_release(&header_of(route, route.geometry.rank).send_gave_up.value, uint64_t(1));
}

DEVICE bool has_withdrawn(const gpu_route &route, int sender)
{
    return load_acquire(&header_of(route, sender).send_gave_up.value);
}
