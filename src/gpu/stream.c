/* Putting work on the application's streams. Streams share hardware queues, so whatever waits for a
 * kernel holds up all that is enqueued later: a batch launches every kernel before it records any
 * event that it can put off. */
#include "gpu/state.h"

#include <sys/uio.h>
#include <unistd.h>

static bool pointer_is_unreadable(const void *pointer)
{
    char byte;
    return process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1,
                            &(struct iovec){(void *)pointer, 1}, 1, 0) != 1;
}

gyre_status gpu_check_pointer(const struct gpu *gpu, void *stream, const void *pointer,
                              const char *name, struct error *error)
{
    const struct device *device = gpu->device;
    if (device->reads_any_memory)
        return GYRE_OK;
    CUdeviceptr on_device = 0;
    ENTER_DEVICE(device);
    CUresult known = device->driver->cuPointerGetAttribute(
        &on_device, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (uintptr_t)pointer);
    bool capturing = false;
    /* Memory that a graph will allocate is only a reservation, which the CPU cannot read either. */
    if (known == CUDA_SUCCESS || (gpu_is_capturing(gpu, stream, &capturing, error) == GYRE_OK &&
                                  capturing && pointer_is_unreadable(pointer)))
        return GYRE_OK;
    return error_set(error, GYRE_ERR_INVALID,
                     "opts.memory is GYRE_GPU, but `%s` is not memory that this communicator's GPU "
                     "can reach",
                     name);
}

/* ---- Order ---- */

static bool is_messages(const struct gpu_job *job)
{
    return job->kernel == KERNEL_MESSAGES;
}

static size_t order_count(const struct gpu_job *job)
{
    return is_messages(job) ? job->messages.task_count : job->kernel != KERNEL_NONE;
}

static size_t route_of_order(const struct gpu_job *job, size_t index)
{
    return is_messages(job) ? job->messages.tasks[index].route : 0;
}

static size_t number_of_order(const struct gpu_job *job, size_t index)
{
    const struct gpu_task *task = is_messages(job) ? &job->messages.tasks[index] : NULL;
    return task ? 1 + 2 * (size_t)task->peer + task->sending : 0;
}

static struct gpu_event **latest_of_order(const struct gpu_job *job, size_t index)
{
    return &job->gpus[route_of_order(job, index)]->latest[number_of_order(job, index)];
}

/* Does `step` once for each order that the job has. */
static bool for_each_order(const struct gpu_job *job,
                           bool (*step)(struct gpu *, size_t order, CUstream, struct error *),
                           struct error *error)
{
    for (size_t i = 0; i < order_count(job); i++) {
        if ((i == 0 || latest_of_order(job, i) != latest_of_order(job, i - 1)) &&
            !step(job->gpus[route_of_order(job, i)], number_of_order(job, i), job->actual_stream,
                  error))
            return false;
    }
    return true;
}

static bool follow_graphs(struct gpu *gpu, size_t order, CUstream stream, struct error *error)
{
    if (gpu->launches[order] && !gpu_in_graphs(gpu))
        gpu_captures_prune(gpu);
    return !gpu->launches[order] ||
           CUDA(gpu->device->driver, cuStreamWaitEvent, stream, gpu->launches[order], 0);
}

static bool precede_graphs(struct gpu *gpu, size_t order, CUstream stream, struct error *error)
{
    return !gpu->launches[order] ||
           CUDA(gpu->device->driver, cuEventRecord, gpu->launches[order], stream);
}

static bool follow_earlier(const struct gpu_job *job, unsigned long long stream_id,
                           struct error *error)
{
    const struct gpu_event *followed = NULL;
    for (size_t i = 0; i < order_count(job); i++) {
        struct gpu_event *earlier = *latest_of_order(job, i);
        if (!earlier || earlier == followed || earlier->stream_id == stream_id)
            continue;
        if (!gpu_event_record(earlier, error) ||
            !CUDA(job->gpus[0]->device->driver, cuStreamWaitEvent, job->actual_stream,
                  earlier->event, 0))
            return false;
        followed = earlier;
    }
    return for_each_order(job, follow_graphs, error);
}

/* An event follows every eager launch, because by the time another stream needs it the first may be
 * gone. Each GPU has its own, as they may be freed at different times. */
static bool leave_events(struct gpu_job *job, unsigned long long stream_id, struct error *error)
{
    for (size_t route = 0; route < GPU_MAX_ROUTES && job->gpus[route]; route++) {
        struct gpu_event *event = gpu_event_take(job->gpus[route], job->actual_stream, error);
        if (!event)
            return false;
        event->stream_id = stream_id;
        job->events[route] = event;
        for (size_t i = 0; i < order_count(job); i++) {
            if (route_of_order(job, i) == route) {
                gpu_event_hold(event);
                gpu_event_drop(*latest_of_order(job, i));
                *latest_of_order(job, i) = event;
            }
        }
    }
    return true;
}

/* ---- A batch: fork, launch, record, join ---- */

/* Makes `to` wait for all that `from` holds now. */
static bool link_streams(struct gpu *gpu, CUstream from, CUstream to, struct error *error)
{
    struct gpu_event *event = gpu_event_take(gpu, from, error);
    bool ok = event && gpu_event_record(event, error) &&
              CUDA(gpu->device->driver, cuStreamWaitEvent, to, event->event, 0);
    gpu_event_drop(event);
    return ok;
}

gyre_status gpu_link_streams(struct gpu *gpu, void *from, void *to, struct error *error)
{
    pthread_mutex_lock(&gpu->lock);
    ENTER_DEVICE(gpu->device);
    bool ok = link_streams(gpu, from, to, error);
    pthread_mutex_unlock(&gpu->lock);
    return ok ? GYRE_OK : error->status;
}

static bool same_chain(const struct gpu_job *a, const struct gpu_job *b)
{
    return is_messages(a) == is_messages(b) && a->gpus[0] == b->gpus[0];
}

static struct side_stream *find_side_stream(struct gpu *gpu, CUstream stream)
{
    for (size_t i = 0; i < least(gpu->side_streams_taken, SIDE_STREAMS); i++) {
        if (gpu->side_streams[i].beside == stream)
            return &gpu->side_streams[i];
    }
    struct side_stream *oldest = &gpu->side_streams[gpu->side_streams_taken++ % SIDE_STREAMS];
    oldest->beside = stream;
    return oldest;
}

static bool fork_if_needed(struct gpu_job *job, const struct gpu_job *first, struct error *error)
{
    struct gpu *gpu = job->gpus[0];
    while (first->stream != job->stream || !gpu_same_device(first->gpus[0], gpu))
        first++;
    job->actual_stream = job->stream;
    if (same_chain(first, job))
        return true;
    CUstream *side = &find_side_stream(gpu, job->stream)->streams[is_messages(job)];
    if (!*side && !CUDA(gpu->device->driver, cuStreamCreate, side, CU_STREAM_NON_BLOCKING))
        return false;
    job->actual_stream = *side;
    return link_streams(gpu, job->stream, *side, error);
}

static bool launch(struct gpu_job *job, bool *launched, struct error *error)
{
    const struct device *device = job->gpus[0]->device;
    struct capture_info capture;
    unsigned long long stream_id = 0;
    if (!gpu_ask_capture(device->driver, job->actual_stream, &capture, error))
        return false;
    if (capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return driver_succeeded(device->driver, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                                "the stream's capture", error);
    bool eager = capture.status == CU_STREAM_CAPTURE_STATUS_NONE;
    if (eager && (!CUDA(device->driver, cuStreamGetId, job->actual_stream, &stream_id) ||
                  !follow_earlier(job, stream_id, error)))
        return false;
    if (job->kernel == KERNEL_NONE)
        return leave_events(job, stream_id, error);
    if (!eager && !for_each_order(job, gpu_capture_follow, error))
        return false;

    for (size_t route = 0; route < GPU_MAX_ROUTES && job->gpus[route]; route++)
        *(is_messages(job) ? &job->messages.routes[route] : &job->launch.route) =
            job->gpus[route]->route;
    if (!eager)
        (is_messages(job) ? &job->messages.label : &job->launch.label)->submitted = 0;
    if (!is_messages(job)) {
        job->launch.ll_buffers = gpu_ll_buffers_of(&job->launch.route);
        job->launch.ticket = eager ? ++job->gpus[0]->tickets : 0;
    }
    bool started = false, ok = gpu_job_start(job, &started, error);
    *launched |= started;
    struct error later; /* what was launched must be followed, even if the rest was not */
    if (started && eager)
        ok &= leave_events(job, stream_id, ok ? error : &later);
    return ok && (eager || for_each_order(job, gpu_capture_leave, error));
}

static bool record_and_join(const struct gpu_job *job, struct error *error)
{
    for (size_t route = 0; route < GPU_MAX_ROUTES; route++) {
        if (job->events[route] && !gpu_event_record(job->events[route], error))
            return false;
    }
    if (job->events[0] && !for_each_order(job, precede_graphs, error))
        return false;
    return job->actual_stream == job->stream ||
           link_streams(job->gpus[0], job->actual_stream, job->stream, error);
}

/* The GPU with the lowest address above `last`'s: locks are taken in that order. */
static struct gpu *next_gpu(const struct gpu_job *jobs, size_t count, const struct gpu *last)
{
    struct gpu *next = NULL;
    for (size_t i = 0; i < count; i++) {
        for (size_t route = 0; route < GPU_MAX_ROUTES && jobs[i].gpus[route]; route++) {
            struct gpu *gpu = jobs[i].gpus[route];
            if ((uintptr_t)gpu > (uintptr_t)last && (!next || (uintptr_t)gpu < (uintptr_t)next))
                next = gpu;
        }
    }
    return next;
}

static void switch_to(const struct gpu_job *job, struct saved_context *saved)
{
    if (saved->device == job->gpus[0]->device)
        return;
    if (saved->device)
        device_leave(saved);
    *saved = device_enter(job->gpus[0]->device);
}

gyre_status gpu_submit(struct gpu_job *jobs, size_t count, bool *launched, struct error *error)
{
    struct saved_context saved_context = {0};
    bool ok = true;
    size_t forked = 0;
    for (struct gpu *gpu = NULL; (gpu = next_gpu(jobs, count, gpu));)
        pthread_mutex_lock(&gpu->lock);

    for (; ok && forked < count; forked++) {
        switch_to(&jobs[forked], &saved_context);
        ok = fork_if_needed(&jobs[forked], jobs, error);
    }
    for (size_t i = 0; ok && i < count; i++) {
        switch_to(&jobs[i], &saved_context);
        ok = launch(&jobs[i], launched, error);
    }
    /* After a failure too: what was launched must still be followed. */
    struct error later;
    for (size_t i = 0; i < forked; i++) {
        switch_to(&jobs[i], &saved_context);
        ok &= record_and_join(&jobs[i], ok ? error : &later);
    }

    if (saved_context.device)
        device_leave(&saved_context);
    for (struct gpu *gpu = NULL; (gpu = next_gpu(jobs, count, gpu));)
        pthread_mutex_unlock(&gpu->lock);
    return ok ? GYRE_OK : error->status;
}
