/* Small reductions, by LL packets; and a small broadcast in two hops, which is an all-reduce with
 * one sender. Each has a QUICK form, for sums and copies of whole words, and a plain one for the
 * rest; the ranks need not take the same. */
#pragma once

#include "gpu/kernels/prims/ll.cuh"
#include "gpu/kernels/prims/slice.cuh"
#include "gpu/kernels/prims/verbatim.cuh"

DEVICE uint32_t ll_packets_in(uint64_t bytes)
{
    return (uint32_t(bytes) + LL_PACKET_DATA_BYTES - 1) / LL_PACKET_DATA_BYTES;
}

DEVICE uint32_t place_stride()
{
    return data_blocks() * blockDim.x;
}

DEVICE bool is_quick(const gpu_launch &launch)
{
    return launch.op == GYRE_SUM &&
           are_aligned<uint64_t>(launch.in, launch.out, launch.bytes | launch.slice_bytes);
}

/* The words of the caller's slices. Beyond a slice's end loads give zeros, and stores do nothing.
 */
template <bool IS_QUICK>
struct Words {
    static constexpr bool QUICK = IS_QUICK;

    const gpu_launch &launch;

    static DEVICE uint32_t first_place()
    {
        return data_block() * blockDim.x + threadIdx.x;
    }

    DEVICE bool exists(int owner, uint32_t place) const
    {
        return owner * ll_packets_in(launch.slice_bytes) + place < ll_packets_in(launch.bytes);
    }

    /* Of the slice, from that place on. */
    DEVICE int bytes_left(int owner, uint32_t place) const
    {
        const int slice = int(launch.slice_bytes), rest = int(launch.bytes) - owner * slice;
        return (rest < slice ? rest : slice) - int(place * LL_PACKET_DATA_BYTES);
    }

    DEVICE uint64_t load(int owner, uint32_t place) const
    {
        const uint32_t at = owner * uint32_t(launch.in_stride) + place * LL_PACKET_DATA_BYTES;
        if (!QUICK)
            return load_part(launch.in + at, bytes_left(owner, place));
        return exists(owner, place) ? *reinterpret_cast<const uint64_t *>(launch.in + at) : 0;
    }

    DEVICE void store(int owner, uint32_t place, uint64_t word) const
    {
        const uint32_t at = owner * uint32_t(launch.out_stride) + place * LL_PACKET_DATA_BYTES;
        if (!QUICK)
            store_part(launch.out + at, bytes_left(owner, place), word);
        else if (exists(owner, place))
            *reinterpret_cast<uint64_t *>(launch.out + at) = word;
    }
};

/* From here on, `words` is a Words. */

/* Pushes each slice of the input to its owner. A short one is padded, for scrub_ll_buffer. */
template <typename Access>
DEVICE void push_slices(const Round &round, Access words, uint32_t ll_packets)
{
    const gpu_roles &roles = round.launch.roles;
    if (!is_among(round.launch, roles.senders))
        return;
    for (uint32_t place = words.first_place(); place < ll_packets; place += place_stride())
        push_each<LL_PACKET_BATCH>(
            round, place, [&](int owner) { return words.load(owner, place); }, ~roles.owners);
}

/* Stores those ranks' packets from `base` on as their slices of the output. Ours is the input's. */
template <typename Access>
DEVICE void collect_slices(const Round &round, Access words, SpinWait &spin, uint32_t base,
                           uint32_t ll_packets, uint64_t ranks)
{
    for (uint32_t place = words.first_place(); place < ll_packets; place += place_stride()) {
        auto store = [&](int sender, uint64_t word) {
            if (has_bit(ranks, sender))
                words.store(sender, place, word);
        };
        uint64_t own = is_among(round.launch, ranks) ? words.load(round.rank(), place) : 0;
        if (!collect<LL_PACKET_BATCH>(round, spin, round.arrivals(base + place), own, store,
                                      ~ranks))
            return;
    }
}

/* An owner's part. Its results go to the receivers' places after the first `ll_packets`. */
template <typename Format, typename Access>
DEVICE bool reduce_slice(const Round &round, Access words, SpinWait &spin, uint32_t ll_packets)
{
    const gpu_launch &launch = round.launch;
    const uint64_t senders = IS_COPY<Format> ? launch.roles.senders : UINT64_MAX;
    for (uint32_t place = words.first_place(); place < ll_packets; place += place_stride()) {
        Accumulator<Format, uint64_t, Access::QUICK> accumulator{};
        auto take = [&](int sender, uint64_t theirs) {
            if (has_bit(senders, sender))
                accumulator.take(launch.op, IS_COPY<Format> || sender == 0, scales() + sender,
                                 theirs);
        };
        const uint64_t own = is_among(launch, senders) ? words.load(round.rank(), place) : 0;
        if (!collect<LL_PACKET_BATCH>(round, spin, round.arrivals(place), own, take, ~senders))
            return false;
        const uint64_t result = accumulator.finish(launch.op, round.size());
        if (launch.roles.receivers)
            push_each<LL_PACKET_BATCH>(
                round, ll_packets + place, [&](int) { return result; }, ~launch.roles.receivers);
        if (keeps_result(launch))
            words.store(round.rank(), place, result);
    }
    return true;
}

template <typename Format, typename Access>
DEVICE void reduce_slices(const Round &round, Access words, uint32_t ll_packets)
{
    const gpu_launch &launch = round.launch;
    SpinWait spin{};
    push_slices(round, words, ll_packets);
    if (is_among(launch, launch.roles.owners) &&
        reduce_slice<Format>(round, words, spin, ll_packets) &&
        is_among(launch, launch.roles.receivers))
        collect_slices(round, words, spin, ll_packets, ll_packets, ~bit_of(round.rank()));
}

template <typename Format>
DEVICE void reduce_ll_packets(const gpu_launch &launch)
{
    uint32_t ll_packets = ll_packets_in(launch.slice_bytes);
    run_round(launch, launch.roles.receivers ? 2 * ll_packets : ll_packets,
              [&](const Round &round) {
                  if (is_quick(launch))
                      reduce_slices<Format>(round, Words<true>{launch}, ll_packets);
                  else
                      reduce_slices<Format>(round, Words<false>{launch}, ll_packets);
              });
}
