/* Collectives that only move data, as sends and receives through FIFOs: those whose blocks vary,
 * and all where a rank is behind the proxy. */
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

DEVICE void move_blocks(const gpu_move_launch &arguments)
{
    const gpu_launch &launch = arguments.launch;
    auto move = [&](const Round &round) {
        serve_queues(Blocks{round, arguments.tasks, arguments.task_count});
        if (launch.out != launch.in)
            copy_bytes<THROUGH>(launch.out, launch.in, launch.bytes,
                                WarpGroup::of_block().across(data_block(), data_blocks()));
    };
    run_round(launch, 0, move, {arguments.tasks, arguments.task_count});
}
