/* What kernels leave for the recorder; gpu/abi/kernel_abi.h says why there are two rings. */
#pragma once

#include "gpu/kernels/prims/spin_wait.cuh"

struct DeviceRing {
    static constexpr uint64_t LONGEST_UNSPILLED = 10000000; /* nanoseconds */

    const gpu_route &route;
    gpu_traffic_class traffic;

    DEVICE gpu_device_ring &ring() const
    {
        return route.own->device_rings[traffic];
    }

    DEVICE ll_packet *word(uint64_t number, unsigned which) const
    {
        return &ring().timings[number % GPU_TIMINGS].words[which];
    }

    DEVICE void write(uint64_t number, timing_word which, uint64_t data) const
    {
        store_ll_packet(word(number, which), wrap_ll_packet(number, data));
    }

    /* All but its end. */
    DEVICE void begin(uint64_t number, uint64_t call, uint64_t in, uint64_t out, uint64_t tag,
                      const gpu_label &label, uint64_t started) const
    {
        write(number, TIMING_CALL, call);
        write(number, TIMING_IN, in);
        write(number, TIMING_OUT, out);
        write(number, TIMING_TAG, tag);
        write(number, TIMING_GROUP, label.group);
        write(number, TIMING_SUBMITTED, label.submitted);
        write(number, TIMING_STARTED, started);
    }

    /* Whether to spill the timings up to `last`. The ranks' batches end together, so that they all
     * lose the time in the same collective. */
    DEVICE static bool is_due(ll_packet spilled, uint64_t last, uint64_t now)
    {
        return last > spilled.low && (last / SPILL_BATCH != spilled.low / SPILL_BATCH ||
                                      now - spilled.high >= LONGEST_UNSPILLED);
    }

    DEVICE void announce(uint64_t last, bool whole) const
    {
        ll_packet spill{last, nanoseconds()};
        store_ll_packet(&route.signals->spills[traffic], spill);
        if (whole)
            store_ll_packet(&ring().spilled, spill);
    }
};

/* One thread's share of copying the timings after `spilled`, up to `last`, to the host. Returns
 * false if one of them is not written yet. Copying a timing twice does no harm. */
RARELY bool copy_timings(DeviceRing device_ring, uint64_t spilled, uint64_t last, unsigned thread,
                         unsigned threads)
{
    constexpr unsigned AT_ONCE = 4; /* so that the loads overlap */
    const gpu_signals &signals = *device_ring.route.signals;
    uint64_t size = signals.host_ring_entries;
    gpu_timing *host_ring = signals.host_ring + device_ring.traffic * size;
    uint64_t first = (spilled + GPU_TIMINGS < last ? last - GPU_TIMINGS : spilled) + 1;
    unsigned count = last >= first ? unsigned(last + 1 - first) * TIMING_WORDS : 0;
    bool whole = true;
#pragma unroll 1
    for (unsigned start = thread; start < count; start += AT_ONCE * threads) {
        ll_packet words[AT_ONCE];
#pragma unroll
        for (unsigned i = 0, at = start; i < AT_ONCE; i++, at += threads)
            words[i] =
                load_ll_packet(device_ring.word(first + at / TIMING_WORDS, at % TIMING_WORDS));
#pragma unroll
        for (unsigned i = 0, at = start; i < AT_ONCE; i++, at += threads) {
            uint64_t number = first + at / TIMING_WORDS;
            bool written = bears_stamp(words[i], number);
            if (at < count && written)
                store_ll_packet(&host_ring[number & (size - 1)].words[at % TIMING_WORDS], words[i]);
            whole &= at >= count || written;
        }
    }
    return whole;
}

/* For a whole block. */
RARELY void spill_timings(DeviceRing device_ring, uint64_t last)
{
    __shared__ uint64_t spilled;
    if (threadIdx.x == 0)
        spilled = load_ll_packet(&device_ring.ring().spilled).low;
    __syncthreads();
    bool whole =
        !__syncthreads_or(!copy_timings(device_ring, spilled, last, threadIdx.x, blockDim.x));
    if (threadIdx.x == 0)
        device_ring.announce(last, whole);
}

/* For a thread that has waited long, and may never end: what came before must not be lost. */
RARELY void spill_timings_alone(const gpu_route &route, gpu_traffic_class traffic, uint64_t last)
{
    DeviceRing device_ring{route, traffic};
    uint64_t spilled = load_ll_packet(&device_ring.ring().spilled).low;
    if (spilled < last)
        device_ring.announce(last, copy_timings(device_ring, spilled, last, 0, 1));
}

/* For one block, when its messages are over. `length_of(index)` is a task's length plus one, or 0
 * if it did not end, as some have if the block `failed`. Only thread 0's `started` counts. */
template <typename LengthOf>
DEVICE void timing_messages(const gpu_message_launch &launch, uint64_t started, bool failed,
                            LengthOf length_of)
{
    __shared__ uint64_t before, from, until;
    for (uint32_t first = 0, end = 0; first < launch.task_count; first = end) {
        while (end < launch.task_count && launch.tasks[end].route == launch.tasks[first].route)
            end++;
        DeviceRing device_ring{launch.routes[launch.tasks[first].route], TRAFFIC_MESSAGES};
        if (failed && __syncthreads_or(load_acquire(&device_ring.route.signals->detached)))
            continue;
        bool due = false;
        if (threadIdx.x == 0) {
            ll_packet spilled = load_ll_packet(&device_ring.ring().spilled);
            uint64_t written = fetch_add(&device_ring.ring().written, uint64_t(end - first)),
                     now = nanoseconds();
            due = DeviceRing::is_due(spilled, written + end - first, now);
            before = written;
            from = started;
            until = now;
        }
        __syncthreads();
        uint64_t number = before + 1 - first;
        for (uint32_t index = first + threadIdx.x; index < end; index += blockDim.x) {
            const gpu_task &task = launch.tasks[index];
            uint64_t length = length_of(index) - 1, room = task.bytes;
            uint64_t outcome = length + 1 == 0 ? OUTCOME_GIVEN_UP
                               : length > room ? OUTCOME_TRUNCATED
                                               : OUTCOME_DONE;
            uint64_t call = uint64_t(task.sending ? KIND_SEND : KIND_RECEIVE) |
                            uint64_t(task.dtype) << 8 | uint64_t(task.peer) << 32;
            device_ring.begin(number + index, call, task.sending ? room : 0,
                              task.sending    ? 0
                              : length > room ? room
                                              : length,
                              outcome << 32 | task.tag, launch.label, from);
            device_ring.write(number + index, TIMING_ENDED, until);
            due |= outcome == OUTCOME_GIVEN_UP;
        }
        if (__syncthreads_or(due))
            spill_timings(device_ring, number + end - 1);
    }
}
