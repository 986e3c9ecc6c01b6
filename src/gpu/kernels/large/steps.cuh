/* A block of a large collective has worker warps, which move the data, and one control warp. That
 * works out the addresses, once, and keeps the block in step with its twins, the peers'
 * blocks of the same number. It moves nothing, as a release stalls it for microseconds. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"
#include "gpu/kernels/prims/op_sync.cuh"

DEVICE WarpGroup workers()
{
    const WarpGroup all = WarpGroup::of_block();
    return {all.warp, all.warps > 1 ? all.warps - 1 : 1};
}

DEVICE bool is_control_warp()
{
    return threadIdx.x + WARP >= blockDim.x;
}

/* The control warp's lanes share the ranks. */
template <typename Visit>
DEVICE void for_lanes_ranks(const Round &round, Visit visit)
{
#pragma unroll 1
    for (int rank = threadIdx.x % WARP; rank < round.size(); rank += WARP)
        visit(rank);
}

/* Steps count over the communicator's life. */
DEVICE uint64_t &steps_ended(const Round &round)
{
    return round.route().own->steps[data_block()];
}

/* A step that has written nothing for the peers needs no release. */
DEVICE void announce_steps(const Round &round, uint64_t ended, bool has_written)
{
    for_lanes_ranks(round, [&](int peer) {
        uint64_t *flag = &round.header(peer).flags[data_block()][round.rank()].value;
        if (peer == round.rank())
            steps_ended(round) = ended;
        else if (has_written)
            store_release(flag, ended);
        else
            store_after_loads(flag, ended);
    });
}

DEVICE bool await_steps(const Round &round, uint64_t ended)
{
    SpinWait spin{};
    bool gave_up = false;
    for_lanes_ranks(round, [&](int peer) {
        const uint64_t *flag = &round.header(round.rank()).flags[data_block()][peer].value;
        /* Pairs with the stores above. */
        while (peer != round.rank() && !gave_up && load_acquire(flag) < ended)
            gave_up = !spin.lasts(round, peer);
    });
    return !any_lane(gave_up);
}
