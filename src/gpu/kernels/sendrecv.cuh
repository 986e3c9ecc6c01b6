/* Sends and receives. */
#pragma once

#include "gpu/kernels/prims/fifo_queues.cuh"

struct Message {
    const gpu_message_launch &launch;
    const gpu_task &task;

    DEVICE const gpu_route &route() const
    {
        return launch.routes[task.route];
    }

    DEVICE struct op_desc desc() const
    {
        return {0, task.bytes, uint64_t(task.sending ? KIND_SEND : KIND_RECEIVE), 0};
    }

    DEVICE uint64_t ticket() const
    {
        return 0;
    }

    DEVICE uint64_t timeout() const
    {
        return launch.timeouts[task.timeout];
    }
};

struct Messages {
    static constexpr gpu_traffic_class TRAFFIC = TRAFFIC_MESSAGES;
    static constexpr bool EXACT = false;

    const gpu_message_launch &launch;
    const gpu_task *tasks;
    uint32_t count;

    DEVICE Message context(const gpu_task &task) const
    {
        return {launch, task};
    }

    DEVICE void report(const gpu_task &task, uint64_t length) const
    {
        gpu_signals *signals = launch.routes[task.route].signals;
        if (task.length_word && blockIdx.x == 0)
            reinterpret_cast<uint64_t *>(signals + 1)[task.length_word - 1] = length;
    }
};

/* Once the queues have been served. */
DEVICE bool has_failed(uint32_t index)
{
    return !shared_queues()[index].moved;
}

RARELY void fail_messages(const gpu_message_launch &launch)
{
    for (uint32_t index = 0; index < launch.task_count; index++) {
        if (has_failed(index))
            fail_message(launch.routes[launch.tasks[index].route], launch.tasks[index]);
    }
    for (uint32_t index = 0; index < launch.task_count && threadIdx.x == 0; index++) {
        if (has_failed(index))
            hold_stream(launch.routes[launch.tasks[index].route].signals);
    }
}

DEVICE void move_messages(const gpu_message_launch &launch)
{
    uint64_t started = blockIdx.x == 0 && threadIdx.x == 0 ? nanoseconds() : 0;
    serve_queues(Messages{launch, launch.tasks, launch.task_count});
    bool failed = false;
    for (uint32_t index = threadIdx.x; index < launch.task_count; index += blockDim.x) {
        const gpu_route &route = launch.routes[launch.tasks[index].route];
        if (has_failed(index)) {
            failed = true;
            await_abort_reason(route.signals, load_relaxed(&route.control->round_counter));
        }
    }
    failed = __syncthreads_or(failed);
    if (!failed && launch.routes[0].geometry.admits_next)
        admit_next_kernel();
    if (blockIdx.x == 0) /* its channel has a part in every message */
        timing_messages(launch, started, failed,
                        [](uint32_t index) { return shared_queues()[index].moved; });
    if (failed)
        fail_messages(launch);
}
