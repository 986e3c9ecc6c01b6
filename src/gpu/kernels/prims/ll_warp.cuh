/* The waits of whole warps for a few packets each. They are the quickest, and need the most care:
 * every lane must call them, with or without packets of its own. */
#pragma once

#include "gpu/kernels/prims/ll.cuh"

/* For each i that is wanted(i), replaces words[i] with that of the packet at where(i), which comes
 * from sender(i). All lanes give the same answer. */
template <int COUNT, typename Context, typename Wanted, typename Where, typename Sender>
DEVICE bool gather(const Context &round, WarpSpinWait &spin, uint64_t (&words)[COUNT],
                   Wanted wanted, Where where, Sender sender)
{
    const ll_packet *from[COUNT];
    ll_packet ll_packets[COUNT];
    bool late[COUNT], lasts = true;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        ll_packets[i] = round.wrap(words[i]);
        from[i] = where(i);
        late[i] = wanted(i);
    }
    auto first_late = [&] {
        int peer = 0;
#pragma unroll
        for (int i = COUNT - 1; i >= 0; i--)
            peer = late[i] ? sender(i) : peer;
        return peer;
    };
    do {
        bool waits = false;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (late[i])
                ll_packets[i] = load_ll_packet(from[i]);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            waits |= late[i] = !round.has_arrived(ll_packets[i]);
        if (!any_lane(waits))
            break;
        lasts = spin.lasts(round, waits, first_late);
    } while (lasts);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        words[i] = unwrap(ll_packets[i]);
    return lasts;
}

/* The words at one place of the ranks from `first` on, whose own is at `from`. Ours is `own`;
 * those of no rank are zeros, and so are the peers' if the lane has no place. */
template <typename Context>
DEVICE bool gather_ranks(const Context &round, WarpSpinWait &spin, const ll_packet *from, int first,
                         uint64_t own, uint64_t (&words)[LL_PACKET_BATCH], bool has_place = true)
{
#pragma unroll
    for (int i = 0; i < LL_PACKET_BATCH; i++)
        words[i] = first + i == round.rank() ? own : 0;
    return gather(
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
