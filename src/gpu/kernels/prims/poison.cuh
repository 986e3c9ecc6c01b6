/* What a failed operation leaves behind. Its outputs get all-ones bits, which are NaN in every
 * float type, so that a caller who asks for no status cannot take them for a result. */
#pragma once

#include "gpu/kernels/prims/spin_wait.cuh"

/* One of `count` threads. */
struct Filler {
    uint64_t thread, count;

    static DEVICE Filler of_block()
    {
        return {threadIdx.x, blockDim.x};
    }

    static DEVICE Filler of_grid()
    {
        return {uint64_t(blockIdx.x) * blockDim.x + threadIdx.x, uint64_t(gridDim.x) * blockDim.x};
    }
};

RARELY void poison(char *buffer, uint64_t bytes, Filler filler)
{
    const uintptr_t start = reinterpret_cast<uintptr_t>(buffer);
    const uint64_t head = -start % 8 < bytes ? -start % 8 : bytes, words = (bytes - head) / 8;
    for (uint64_t i = filler.thread; i < words; i += filler.count)
        store_ones(reinterpret_cast<uint64_t *>(buffer + head) + i);
    for (uint64_t i = filler.thread; i < bytes - 8 * words; i += filler.count)
        store_ones(buffer + (i < head ? i : i + 8 * words));
}

/* One thread of a block. The host logs the cause before it lets the hold expire; should it fail to,
 * the kernel has its own clock. */
RARELY void hold_stream(const gpu_signals *signals)
{
    constexpr uint64_t GRACE = 5000000000;
    const uint64_t start = nanoseconds();
    for (uint32_t hold; (hold = load_acquire(&signals->hold)) != HOLD_OFF; nap()) {
        const uint64_t held = nanoseconds() - start;
        if (hold == HOLD_EXPIRED || (held > GRACE && held - GRACE > signals->hold_time))
            return trap();
    }
}

/* To be quick, blocks leave with no fence, so their last stores get time instead. */
DEVICE void await_last_stores()
{
    constexpr uint64_t LONGEST_STORE = 1000000;
    for (const uint64_t start = nanoseconds(); nanoseconds() - start < LONGEST_STORE;)
        nap();
}

/* The blocks that entered before the failure may be writing results, and may leave without seeing
 * it. All of them are running, so this needs no room for others. */
DEVICE void await_own_writers(const gpu_route &route)
{
    while (round_counter_running(load_acquire(&route.control->round_counter)) > 0)
        nap();
    await_last_stores();
}

/* Peers may be writing to an output from gyre_alloc. One that stays silent is dead, absent or
 * stalled. */
DEVICE void await_peer_writers(const gpu_route &route)
{
    constexpr uint64_t LONGEST_WAIT = 500000000;
    const uint64_t start = nanoseconds();
    store_release(&header_of(route, route.geometry.rank).stopped_writing.value, uint64_t(1));
    for (int peer = 0; peer < route.geometry.size; peer++) {
        while (!load_acquire(&header_of(route, peer).stopped_writing.value) &&
               nanoseconds() - start < LONGEST_WAIT)
            nap();
    }
}

/* The receives of a collective that only moves data. Its `launch.out` is just its own block. */
struct Receives {
    const gpu_task *tasks;
    uint32_t count;
};

/* For a whole block that has met the failure, and has left the round. In the first round to fail,
 * other blocks may have ended well, so each that has not fills all. */
RARELY void fail_round(const gpu_launch &launch, uint64_t sequence, Receives receives)
{
    if (threadIdx.x == 0)
        await_abort_reason(launch.route.signals, (sequence - 1) << ROUND_SHIFT);
    uint64_t *poisoned = &launch.route.control->poisoned;
    const uint64_t first = load_relaxed(poisoned);
    const bool is_first = __syncthreads_or(first == 0 || first >= sequence);
    if (is_first && threadIdx.x == 0) {
        store_relaxed(poisoned, first ? first : sequence);
        await_own_writers(launch.route);
        if (launch.offers && offer_of(launch).out.place &&
            !load_acquire(&launch.route.signals->detached))
            await_peer_writers(launch.route);
    }
    __syncthreads();

    const Filler filler = is_first ? Filler::of_block() : Filler::of_grid();
    poison(launch.out, receives.tasks ? launch.bytes : launch.bytes_out, filler);
    for (const gpu_task *task = receives.tasks; task < receives.tasks + receives.count; task++) {
        if (!task->sending)
            poison(task->buffer, task->bytes, filler);
    }
    if (launch.norm.tokens > 0)
        poison(launch.norm.new_residual, launch.bytes_out, filler);
    if (launch.norm.fp8_group) {
        const uint64_t values = launch.norm.tokens * launch.norm.hidden;
        poison(launch.norm.fp8_out, values, filler);
        poison(reinterpret_cast<char *>(launch.norm.fp8_scales),
               launch.norm.tokens * (launch.norm.hidden / launch.norm.fp8_group) * sizeof(float),
               filler);
    }
    for (uint64_t sender = filler.thread;
         launch.routing.out_counts && sender < uint64_t(launch.route.geometry.size);
         sender += filler.count)
        store_relaxed(&launch.routing.out_counts[sender], 0);
    if (threadIdx.x == 0)
        hold_stream(launch.route.signals);
}

/* For a whole block, whose channel of this message did not end. Other channels may have. */
RARELY void fail_message(const gpu_route &route, const gpu_task &task)
{
    uint32_t *receivers = &route.control->receivers[task.peer % GPU_MAX_RANKS];
    if (task.sending)
        return;
    if (threadIdx.x == 0) {
        fetch_or(receivers, uint32_t(RECEIVES_CLOSED));
        while (load_acquire(receivers) >= ONE_RECEIVER)
            nap();
        await_last_stores();
    }
    __syncthreads();
    poison(task.buffer, task.bytes, Filler::of_block());
}
