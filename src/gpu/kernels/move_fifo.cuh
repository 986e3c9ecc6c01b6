/* Collectives that only move data, as sends and receives through FIFOs: each block goes
 * straight to the rank that needs it. */
#pragma once

#include "gpu/kernels/prims/fifo_queues.cuh"

struct Blocks {
    static constexpr gpu_traffic_class TRAFFIC = TRAFFIC_COLLECTIVES;
    static constexpr bool EXACT = true;

    const Round &round;
    const gpu_task *tasks;
    uint32_t count;

    DEVICE const Round &context(const gpu_task &) const
    {
        return round;
    }
};

/* There may be more tasks than queues. They are in the order of pair_turn, and a pair's are served
 * together. */
template <typename Work>
DEVICE void serve_in_turns(Work work)
{
    for (uint32_t left = work.count; left > 0; left -= work.count, work.tasks += work.count) {
        work.count = uint32_t(smaller(left, GPU_MAX_TASKS));
        if (work.count < left && work.tasks[work.count].peer == work.tasks[work.count - 1].peer)
            work.count--;
        serve_queues(work);
    }
}

DEVICE void move_blocks(const gpu_move_launch &arguments)
{
    const gpu_launch &launch = arguments.launch;
    auto move = [&](const Round &round) {
        serve_in_turns(Blocks{round, arguments.tasks, arguments.task_count});
        if (launch.out != launch.in)
            copy_bytes<THROUGH>(launch.out, launch.in, launch.bytes,
                                WarpGroup::of_block().across(data_block(), data_blocks()));
    };
    run_round<ALL_HOSTS>(launch, 0, move, {arguments.tasks, arguments.task_count});
}
