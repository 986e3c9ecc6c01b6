/* All-reduce sums of a few words for each thread, which stay in registers. The packets are those of
 * packets.cuh, but a thread has all of its own in flight at once.
 *
 * Each way has a DEPTH, and a sum(round, patience, strip, words, meanwhile) that replaces the words
 * with their sums, or gives false. It calls meanwhile() before its last wait, whatever happens. */
#pragma once

#include "gpu/kernels/packets.cuh"

/* A thread's words of a message: every `stride`th from `place` on, up to `end`. */
struct Strip {
    uint32_t place, stride, end;
    packet *from; /* Round::arrivals(place) and Round::outbox(place), in an even round */
    packet *to;

    /* Call it early, as this is work that needs no memory. */
    static DEVICE Strip of(const gpu_launch &launch, uint32_t place, bool is_used)
    {
        const Round even{launch, 0};
        return {place, launch.strip_stride, is_used ? packets_in(launch.bytes) : 0,
                right_now(even.arrivals(place)), right_now(even.outbox(place))};
    }

    /* From those two to the round's packets for word i. */
    DEVICE uint32_t offset(const Round &round, int i) const
    {
        return round.inbox_index(at(i)) - Round{round.launch, 0}.inbox_index(place);
    }

    DEVICE uint32_t at(int i) const
    {
        return place + i * stride;
    }

    DEVICE bool has(int i) const
    {
        return at(i) < end;
    }

    /* Those beyond the end are zeros. */
    template <int DEPTH>
    DEVICE void load(const char *buffer, uint64_t (&words)[DEPTH]) const
    {
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            words[i] = has(i) ? reinterpret_cast<const uint64_t *>(buffer)[at(i)] : 0;
    }

    template <int DEPTH>
    DEVICE void store(char *buffer, const uint64_t (&words)[DEPTH]) const
    {
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            if (has(i))
                reinterpret_cast<uint64_t *>(buffer)[at(i)] = words[i];
        }
    }
};

/* In one hop, among any number of ranks. */
template <typename Format>
struct WithAll {
    static constexpr int DEPTH = 1, HOPS = 1;

    template <typename Meanwhile>
    static DEVICE bool sum(const Round &round, InlinePatience &patience, Strip strip,
                           uint64_t (&words)[DEPTH], Meanwhile meanwhile)
    {
        if (strip.has(0))
            push_to_all(round, strip.to + strip.offset(round, 0), words[0]);
        meanwhile();
        return !strip.has(0) || fold_packets<Format, true>(
                                    round, patience, strip.from + strip.offset(round, 0), words[0]);
    }
};

/* In one hop, between two ranks. */
template <typename Format>
struct WithPeer {
    static constexpr int DEPTH = STRIP_DEPTH, HOPS = 1;

    template <typename Meanwhile>
    static DEVICE bool sum(const Round &round, InlinePatience &patience, Strip strip,
                           uint64_t (&words)[DEPTH], Meanwhile meanwhile)
    {
        const int peer = round.rank() ^ 1;
        packet *to = reinterpret_cast<packet *>(reinterpret_cast<char *>(strip.to) +
                                                (peer ? round.geometry().region_bytes : 0));
        const packet *from = strip.from + peer * INBOX_ROW;
        packet packets[DEPTH];
        unsigned wanted = 0;
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            packets[i] = round.wrap(words[i]);
            wanted |= unsigned(strip.has(i)) << i;
            if (strip.has(i))
                store_packet(to + strip.offset(round, i), packets[i]);
        }
        meanwhile();
        if (!await_packets(
                round, patience, wanted, packets,
                [&](int i) { return from + strip.offset(round, i); }, [&](int) { return peer; }))
            return false;
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            words[i] = add_words<Format>(words[i], unwrap(packets[i]));
        return true;
    }
};

/* In two hops, among a few ranks. The stride is a slice, so that each rank owns one word. */
template <typename Format>
struct ByOwners {
    static constexpr int DEPTH = STRIP_DEPTH, HOPS = 2;

    template <typename Meanwhile>
    static DEVICE bool sum(const Round &round, InlinePatience &patience, Strip strip,
                           uint64_t (&words)[DEPTH], Meanwhile meanwhile)
    {
        uint64_t own = 0;
        bool folded = false;
        if (strip.has(0)) {
            char *to = reinterpret_cast<char *>(strip.to + strip.offset(round, 0));
#pragma unroll
            for (int i = 0; i < DEPTH; i++, to += round.geometry().region_bytes) {
                if (i == round.rank())
                    own = words[i];
                else if (i < round.size())
                    store_packet(reinterpret_cast<packet *>(to), round.wrap(words[i]));
            }
            folded = fold_packets<Format, true>(round, patience,
                                                strip.from + strip.offset(round, 0), own);
        }
        if (folded)
            push_to_all(round, strip.to + strip.offset(round, 1), own);
        meanwhile();
        if (!folded)
            return !strip.has(0);
        packet packets[DEPTH];
        if (!await_senders(round, patience, strip.from + strip.offset(round, 1), 0, own, packets))
            return false;
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            words[i] = unwrap(packets[i]);
        return true;
    }
};

/* The plain all-reduce, if the threads suffice for it. */
template <typename Way>
DEVICE void sum_strips(const gpu_launch &launch)
{
    const uint32_t place = blockIdx.x * blockDim.x + threadIdx.x;
    const Strip strip = Strip::of(launch, place, place < launch.strip_stride);
    warm_up(launch);
    await_previous_kernel();

    uint64_t words[Way::DEPTH];
    strip.load(launch.in, words);
    auto sum = [&](const Round &round) {
        InlinePatience patience{};
        if (Way::sum(round, patience, strip, words, [] {}))
            strip.store(launch.out, words);
    };
    run_simple_round(launch, Way::HOPS * packets_in(launch.slice_bytes), sum, [] {});
}
