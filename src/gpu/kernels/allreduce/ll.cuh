/* All-reduce and reduce-scatter of small messages, by LL packets. Each has a QUICK form, for sums
 * and copies of whole words, and a plain one for the rest; the ranks need not take the same. */
#pragma once

#include "gpu/kernels/prims/ll.cuh"
#include "gpu/kernels/prims/reduce.cuh"
#include "gpu/kernels/prims/slice.cuh"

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
    static constexpr int BATCH = QUICK ? LL_PACKET_BATCH : 1;

    const gpu_launch &launch;

    static DEVICE uint32_t first_place()
    {
        return data_block() * blockDim.x + threadIdx.x;
    }

    DEVICE bool exists(int owner, uint32_t place) const
    {
        return owner * ll_packets_in(launch.slice_bytes) + place < ll_packets_in(launch.bytes);
    }

    DEVICE uint64_t load(int owner, uint32_t place) const
    {
        if (!QUICK)
            return load_word(slice_of(launch, owner).in, slice_of(launch, owner).bytes, place);
        uint32_t index = owner * (uint32_t(launch.in_stride) / LL_PACKET_DATA_BYTES) + place;
        return exists(owner, place) ? reinterpret_cast<const uint64_t *>(launch.in)[index] : 0;
    }

    DEVICE void store(int owner, uint32_t place, uint64_t word) const
    {
        uint32_t index = owner * (uint32_t(launch.out_stride) / LL_PACKET_DATA_BYTES) + place;
        if (!QUICK)
            store_word(slice_of(launch, owner).out, slice_of(launch, owner).bytes, place, word);
        else if (exists(owner, place))
            reinterpret_cast<uint64_t *>(launch.out)[index] = word;
    }
};

/* Replaces `word`, which is ours, with the reduction of all ranks' at one place of our LL
 * buffer. */
template <typename Format, bool QUICK>
DEVICE bool accumulate_ll_packets(const Round &round, SpinWait &spin, const ll_packet *from,
                                  uint64_t &word)
{
    int op = round.launch.op;
    Accumulator<Format, uint64_t, QUICK> accumulator{};
    auto take = [&](int sender, uint64_t theirs) {
        accumulator.take(op, sender == 0, scales() + sender, theirs);
    };
    if (!collect<Words<QUICK>::BATCH>(round, spin, from, word, take))
        return false;
    word = accumulator.finish(op, round.size());
    return true;
}

/* The input's word at this thread's first place. Loaded early, it overlaps the trip to the round
 * counter. */
DEVICE uint64_t load_first_word(const gpu_launch &launch, uint32_t place)
{
    bool has_work = moves_data() && place < ll_packets_in(launch.bytes);
    return has_work ? load_word(launch.in, launch.bytes, place) : 0;
}

/* From here on, `words` is a Words. */
template <typename Format, typename Access>
DEVICE bool push_and_reduce(const Round &round, Access words, uint32_t ll_packets,
                            uint64_t first_word)
{
    const uint32_t start = words.first_place();
    for (uint32_t place = start; place < ll_packets; place += place_stride())
        push_to_all(round, round.ll_send_buffer(place),
                    place == start ? first_word : words.load(0, place));
    SpinWait spin{};
    for (uint32_t place = start; place < ll_packets; place += place_stride()) {
        uint64_t word = place == start ? first_word : words.load(0, place);
        if (!accumulate_ll_packets<Format, Access::QUICK>(round, spin, round.arrivals(place), word))
            return false;
        words.store(0, place, word);
    }
    return true;
}

/* The all-reduce in one hop: everybody gets all of every input, as one slice. */
template <typename Format>
DEVICE void one_shot(const gpu_launch &launch)
{
    uint32_t ll_packets = ll_packets_in(launch.bytes);
    uint64_t first_word = load_first_word(launch, Words<true>::first_place());
    run_round(launch, ll_packets, [&](const Round &round) {
        if (is_quick(launch))
            push_and_reduce<Format>(round, Words<true>{launch}, ll_packets, first_word);
        else
            push_and_reduce<Format>(round, Words<false>{launch}, ll_packets, first_word);
    });
}

/* Pushes each slice of the input to its owner. A short one is padded, for scrub_ll_buffer. */
template <typename Access>
DEVICE void push_slices(const Round &round, Access words, uint32_t ll_packets)
{
    for (uint32_t place = words.first_place(); place < ll_packets; place += place_stride())
        push_each<Access::BATCH>(round, place, [&](int owner) { return words.load(owner, place); });
}

/* Stores the packets from `base` on as the output's slices; our own slice too, if it is `moved`. */
template <typename Access>
DEVICE void collect_slices(const Round &round, Access words, SpinWait &spin, uint32_t base,
                           uint32_t ll_packets, bool moved)
{
    for (uint32_t place = words.first_place(); place < ll_packets; place += place_stride()) {
        auto store = [&](int sender, uint64_t word) {
            if (moved || sender != round.rank())
                words.store(sender, place, word);
        };
        uint64_t own = moved ? words.load(round.rank(), place) : 0;
        if (!collect<Access::BATCH>(round, spin, round.arrivals(base + place), own, store))
            return;
    }
}

/* Reduces our slice. If it `shares` the result, that goes to the places after the first
 * `ll_packets`. */
template <typename Format, typename Access>
DEVICE bool reduce_slice(const Round &round, Access words, SpinWait &spin, uint32_t ll_packets,
                         bool shares)
{
    push_slices(round, words, ll_packets);
    for (uint32_t place = words.first_place(); place < ll_packets; place += place_stride()) {
        uint64_t word = words.load(round.rank(), place);
        if (!accumulate_ll_packets<Format, Access::QUICK>(round, spin, round.arrivals(place), word))
            return false;
        if (shares)
            push_to_all(round, round.ll_send_buffer(ll_packets + place), word);
        words.store(round.rank(), place, word);
    }
    return true;
}

template <typename Format, typename Access>
DEVICE void reduce_slices(const Round &round, Access words, uint32_t ll_packets, bool gathers)
{
    SpinWait spin{};
    if (reduce_slice<Format>(round, words, spin, ll_packets, gathers) && gathers)
        collect_slices(round, words, spin, ll_packets, ll_packets, false);
}

/* Reduce-scatter; and the all-reduce in two hops. */
template <typename Format>
DEVICE void reduce_ll_packets(const gpu_launch &launch)
{
    uint32_t ll_packets = ll_packets_in(launch.slice_bytes);
    bool gathers = kind_of(launch) != KIND_REDUCESCATTER;
    run_round(launch, gathers ? 2 * ll_packets : ll_packets, [&](const Round &round) {
        if (is_quick(launch))
            reduce_slices<Format>(round, Words<true>{launch}, ll_packets, gathers);
        else
            reduce_slices<Format>(round, Words<false>{launch}, ll_packets, gathers);
    });
}
