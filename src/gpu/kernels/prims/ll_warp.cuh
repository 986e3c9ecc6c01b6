/* Waits of whole warps for all ranks' LL packets. They are the quickest, and need the most care:
 * every lane must call them, with or without packets of its own. */
#pragma once

#include "gpu/kernels/prims/ll.cuh"

/* The words at one place of the ranks from `first` on, whose own is at `from`. Ours is `own`;
 * those of no rank are zeros, and so are the peers' if the lane has no place. */
template <typename Context>
DEVICE bool gather_ranks(const Context &round, WarpSpinWait &spin, const ll_packet *from, int first,
                         uint64_t own, uint64_t (&words)[LL_PACKET_BATCH], bool has_place = true)
{
#pragma unroll
    for (int i = 0; i < LL_PACKET_BATCH; i++)
        words[i] = first + i == round.rank() ? own : 0;
    return await_ll_packets(
        round, spin, words, [&](int i) { return has_place & round.is_peer(first + i); },
        [&](int i) { return from + i * LL_BUFFER_ROW; }, [&](int i) { return first + i; });
}

/* Replaces `word`, which is ours, with the sum of all ranks' at one place. */
template <typename Format>
DEVICE bool gather_sum(const Round &round, WarpSpinWait &spin, const ll_packet *from,
                       uint64_t &word, bool has_place = true)
{
    Accumulator<Format, uint64_t, true> accumulator;
#pragma unroll
    for (float &sum : accumulator.wide)
        sum = -0.0F; /* which changes no term */
    int first = 0;
#pragma unroll 1
    do {
        uint64_t words[LL_PACKET_BATCH];
        if (!gather_ranks(round, spin, from, first, word, words, has_place))
            return false;
#pragma unroll
        for (int i = 0; i < LL_PACKET_BATCH; i++) {
            if (first + i < round.size())
                accumulator.take(GYRE_SUM, false, nullptr, words[i]);
        }
        first += LL_PACKET_BATCH;
        from += LL_PACKET_BATCH * LL_BUFFER_ROW;
    } while (first < round.size());
    word = accumulator.finish(GYRE_SUM, 0);
    return true;
}
