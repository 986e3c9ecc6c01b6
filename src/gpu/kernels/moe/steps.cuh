/* The course of a dispatch or a combine; gpu/abi/moe_abi.h has the workspace.
 *
 * The send half packs into the rank's own workspace, and waits for nothing. Where ranks pull, a
 * post then tells the peers so, and the receive half is a round that waits for their posts.
 * Otherwise the receive half is the round of dispatch.cuh, and then a kernel that unpacks. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"
#include "gpu/kernels/prims/op_sync.cuh"

/* One of the blocks that move data, of which all kernels of a gyre_moe have equally many. */
struct MoeBlock {
    const gpu_launch &launch;
    const moe_layout &layout;
    const moe_call &call;
    const gpu_moe &moe;
    uint32_t index, count;

    DEVICE MoeBlock(const gpu_moe_launch &arguments, uint32_t index, uint32_t count)
        : launch(arguments.launch), layout(arguments.moe.layout), call(arguments.moe.call),
          moe(arguments.moe), index(index), count(count)
    {
    }

    DEVICE uint32_t rank() const
    {
        return launch.route.geometry.rank;
    }

    DEVICE moe_header &header(uint32_t owner) const
    {
        return *reinterpret_cast<moe_header *>(moe.window + owner * moe.stride);
    }

    DEVICE moe_header &own() const
    {
        return header(rank());
    }

    DEVICE char *at(uint32_t owner, uint64_t offset) const
    {
        return moe.window + owner * moe.stride + offset;
    }

    /* Two alternate. A peer may still pull from the last, but has posted since the one before. */
    DEVICE char *pulled_batch(uint32_t owner, uint64_t step) const
    {
        return moe_batch(&layout, &header(owner), layout.outbox, step / 2 % 2);
    }

    DEVICE WarpGroup all_warps() const
    {
        return WarpGroup::of_block().across(index, count);
    }

    /* For a kernel that is no round. */
    DEVICE Round next_round() const
    {
        return {launch,
                round_counter_completed(load_relaxed(&launch.route.control->round_counter)) + 1};
    }
};

RARELY void report_fault(Round round, moe_fault fault)
{
    give_up_inline(round, ABORT_REASON_MOE, round.rank(), fault.value,
                   uint64_t(fault.kind) << 32 | fault.limit);
}

/* For a whole block: whether none of its threads has found a fault. */
DEVICE bool is_faultless(const MoeBlock &block, moe_fault fault)
{
    if (fault.kind != MOE_FAULT_NONE)
        report_fault(block.next_round(), fault);
    return !__syncthreads_or(fault.kind != MOE_FAULT_NONE);
}

DEVICE bool is_in_order(const MoeBlock &block, uint64_t step)
{
    return is_faultless(block, {step ? MOE_FAULT_NONE : MOE_FAULT_ORDER, 0, 0});
}

DEVICE void admit_next_if_allowed(const MoeBlock &block)
{
    if (block.moe.is_short && block.launch.route.geometry.admits_next)
        admit_next_kernel();
}

/* Runs work(step) in a kernel that is no round. After a failure it must leave the workspace alone,
 * as peers may still be reading it. */
template <typename Work>
DEVICE void run_local(const MoeBlock &block, Work work)
{
    const gpu_route &route = block.launch.route;
    const uint64_t step = moe_step(block.own().states[block.index], &block.call);
    admit_next_if_allowed(block);
    if (threadIdx.x == 0)
        *met_failure() = 0;
    const bool has_failed = __syncthreads_or(threadIdx.x == 0 && has_given_up(route));
    if (!has_failed && is_in_order(block, step))
        work(step);
    __syncthreads();
    if (threadIdx.x == 0 && (has_failed || *met_failure()))
        await_abort_reason(route.signals, (block.next_round().sequence - 1) << ROUND_SHIFT);
}

DEVICE void post(const MoeBlock &block, uint64_t step, uint64_t sequence)
{
    for (uint32_t peer = threadIdx.x; peer < block.layout.ranks; peer += blockDim.x)
        store_announcement(&block.header(peer).posts[block.call.combines][block.rank()],
                           {step, sequence});
}

/* Ends a send half that is a call of its own. One block. */
DEVICE void end_send(const gpu_moe_launch &arguments)
{
    const MoeBlock block(arguments, 0, 1);
    run_local(block, [&](uint64_t step) {
        if (block.layout.pulls)
            post(block, step, block.next_round().sequence);
        for (uint32_t index = threadIdx.x; index < GPU_MAX_BLOCKS; index += blockDim.x)
            block.own().states[index] = moe_state_after(step, &block.call);
    });
}

DEVICE bool await_posts(const MoeBlock &block, const Round &round, uint64_t step)
{
    SpinWait spin{};
    bool gave_up = false;
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        const uint64_t *posted = &block.own().posts[block.call.combines][peer].low;
        /* Pairs with the announcement in post. */
        while (peer != round.rank() && !gave_up && load_acquire(posted) < step)
            gave_up = !spin.lasts(round, peer);
    }
    return !__syncthreads_or(gave_up);
}

/* A peer whose next dispatch has failed may have written to its buffer while we read it. Its host
 * is about to tell ours, which ends this wait. */
DEVICE void check_buffers_stood(const MoeBlock &block, const Round &round)
{
    __syncthreads();
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        for (SpinWait spin{};
             load_relaxed(&block.header(peer).withdrawn.value) && spin.lasts(round, peer);)
            continue;
    }
}

/* What fail_round does not know of. Every block of a failed dispatch that has failed does all. */
DEVICE void fail_dispatch(const MoeBlock &block)
{
    const moe_call &call = block.call;
    store_relaxed(&block.own().withdrawn.value, uint64_t(1));
    for (uint32_t expert = threadIdx.x; expert <= block.layout.local_experts;
         expert += blockDim.x) {
        if (expert < block.layout.local_experts)
            store_relaxed(&call.counts[expert], 0);
        if (call.offsets)
            store_relaxed(&call.offsets[expert], 0);
    }
}

/* The last kernel of a receive half. unpack(block, step) reads what the peers have sent. */
template <bool COMBINES, typename Unpack>
DEVICE void run_receive(const gpu_moe_launch &arguments, Unpack unpack)
{
    const gpu_launch &launch = arguments.launch;
    const Receives scales{&arguments.scales, 1};
    const bool pulls = arguments.moe.layout.pulls;
    const MoeBlock block(arguments, blockIdx.x - pulls, gridDim.x - pulls);
    uint64_t *state = &block.own().states[pulls && !moves_data() ? 0 : block.index];
    bool has_failed = false;
    if (pulls) {
        const Entrance entrance(launch, 0);
        const uint64_t step = moves_data() ? moe_step(*state, &block.call) : 0;
        auto pull = [&](const Round &round) {
            if (step && block.call.sends && block.index == 0)
                post(block, step, round.sequence);
            if (!is_in_order(block, step) || !await_posts(block, round, step))
                return;
            admit_next_if_allowed(block);
            if (threadIdx.x == 0)
                *state = moe_state_after(step, &block.call);
            unpack(block, step);
            if (COMBINES)
                check_buffers_stood(block, round);
        };
        run_simple_round(
            launch, entrance, pull, [&] { has_failed = true; }, scales);
    } else {
        const uint64_t step = moe_step(*state, &block.call);
        if (threadIdx.x == 0)
            *met_failure() = load_relaxed(&launch.route.control->poisoned) != 0;
        __syncthreads();
        if (!__syncthreads_or(*met_failure())) {
            for (uint32_t peer = threadIdx.x; peer < block.layout.ranks && block.index == 0;
                 peer += blockDim.x)
                block.own().records[peer] = block.own().in_counts[peer] = 0;
            if (threadIdx.x == 0)
                *state = moe_state_after(step, &block.call);
            unpack(block, step);
        }
        __syncthreads();
        if (*met_failure())
            fail_round(launch, 1, scales); /* as the first, so that each block fills all */
    }
    if (!COMBINES && (has_failed || *met_failure()))
        fail_dispatch(block);
}
