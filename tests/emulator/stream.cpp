/* Streams, each a thread with a queue, and events, each a mark in a stream. */
#include "model.h"

#include <algorithm>

static bool is_reached(const Mark &mark)
{
    return !mark.stream || mark.stream->completed >= mark.count;
}

static CUresult fault_at(const Mark &mark)
{
    return mark.stream ? mark.stream->context->fault.load() : CUDA_SUCCESS;
}

Mark stream_mark(CUstream stream)
{
    return {stream->shared_from_this(), stream->submitted};
}

/* By value, because an event may be recorded again meanwhile. */
void stream_await(Mark mark) /* NOLINT(performance-unnecessary-value-param) */
{
    while (!is_reached(mark))
        mark.stream->has_progressed.wait(world().mutex);
}

void stream_await_all(CUcontext context)
{
    std::vector<Mark> marks;
    for (const auto &[handle, stream] : world().streams) {
        if (stream->context == context)
            marks.push_back(stream_mark(stream.get()));
    }
    for (const Mark &mark : marks)
        stream_await(mark);
}

static void run_next_task(CUstream stream)
{
    Task task = std::move(stream->tasks.front());
    stream->tasks.pop_front();
    for (const Mark &mark : task.after)
        stream_await(mark);
    world().mutex.unlock();
    if (task.work && !stream->context->fault)
        task.work();
    task = {}; /* a finished launch holds its graph no longer */
    world().mutex.lock();
    stream->completed++;
    stream->has_progressed.notify_all();
}

static void serve(CUstream stream)
{
    std::lock_guard<std::mutex> lock(world().mutex);
    while (!stream->destroyed || !stream->tasks.empty()) {
        if (stream->tasks.empty())
            stream->has_work.wait(world().mutex);
        else
            run_next_task(stream);
    }
    world().streams.erase(stream);
}

CUstream stream_create(CUcontext context, bool blocking)
{
    auto stream = world().streams.add();
    stream->context = context;
    stream->id = ++world().last_id;
    stream->blocking = blocking;
    driver_start_thread([stream] { serve(stream.get()); });
    return stream.get();
}

/* Its work goes on. */
void stream_destroy(CUstream stream)
{
    if (stream->capture.is_origin)
        world().graphs.erase(stream->capture.graph);
    stream->capture = {};
    stream->destroyed = true;
    stream->has_work.notify_one();
}

CUresult stream_resolve(CUstream *stream)
{
    static thread_local std::map<unsigned long long, CUstream> per_thread; /* by context */
    if (*stream && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        bool valid = world().streams.get(*stream) && !(*stream)->destroyed;
        return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    }
    CUcontext context = nullptr;
    TRY(context_current(&context));
    bool own = *stream == CU_STREAM_PER_THREAD;
    CUstream &meant = own ? per_thread[context->id] : context->null_stream;
    if (!meant)
        meant = stream_create(context, own);
    *stream = meant;
    return CUDA_SUCCESS;
}

/* The null stream and the blocking streams of its context wait for each other. */
static CUresult add_implicit_order(CUstream stream, std::vector<Mark> *after)
{
    CUcontext context = stream->context;
    if (stream->blocking && context->null_stream)
        after->push_back(stream_mark(context->null_stream));
    if (stream != context->null_stream)
        return CUDA_SUCCESS;
    for (const auto &[handle, other] : world().streams) {
        if (other->context != context || !other->blocking)
            continue;
        if (capture_is_on(other.get()))
            return capture_spoil(other.get(), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        after->push_back(stream_mark(other.get()));
    }
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, Work work, const Mark &after)
{
    if (stream->capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (capture_is_on(stream)) {
        capture_add(stream, {std::move(work), nullptr, nullptr, {}});
        return CUDA_SUCCESS;
    }
    TRY(stream->context->fault);
    while (stream->context->frees_waiting > 0)
        stream->context->freed.wait(world().mutex);
    Task task{{after}, std::move(work)};
    TRY(add_implicit_order(stream, &task.after));
    stream->tasks.push_back(std::move(task));
    stream->submitted++;
    stream->has_work.notify_one();
    return CUDA_SUCCESS;
}

/* Marks all that a new task of `stream` would wait for. */
static CUresult mark_end(CUstream stream, Mark *mark)
{
    std::vector<Mark> others;
    TRY(add_implicit_order(stream, &others));
    if (!std::all_of(others.begin(), others.end(), is_reached))
        TRY(stream_submit(stream, {}));
    *mark = stream_mark(stream);
    return CUDA_SUCCESS;
}

static CUresult mark_for_host(CUstream stream, Mark *mark)
{
    TRY(stream_resolve(&stream));
    if (capture_is_on(stream))
        return capture_spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(capture_permit_unsafe_call());
    return mark_end(stream, mark);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_current(&context));
    *stream = stream_create(context, !(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int /*priority*/)
{
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER();
    if (!world().streams.get(stream) || stream->destroyed)
        return CUDA_ERROR_INVALID_HANDLE;
    stream_destroy(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    ENTER();
    TRY(stream_resolve(&stream));
    *id = stream->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER();
    Mark mark{};
    TRY(mark_for_host(stream, &mark));
    return is_reached(mark) ? fault_at(mark) : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER();
    Mark mark{};
    TRY(mark_for_host(stream, &mark));
    stream_await(mark);
    return fault_at(mark);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *user)
{
    ENTER();
    TRY(stream_resolve(&stream));
    return stream_submit(stream, [=] { function(user); });
}

/* ---- Events ---- */

CUresult cuEventCreate(CUevent *event, unsigned /*flags*/)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_current(&context));
    *event = world().events.add().get();
    (*event)->context = context;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER();
    return world().events.erase(event) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!world().events.get(event) || event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->capture = stream->capture.id;
    event->frontier = stream->capture.frontier;
    return capture_is_on(stream) ? CUDA_SUCCESS : mark_end(stream, &event->mark);
}

static CUresult check_event_for_host(CUevent event)
{
    if (!world().events.get(event))
        return CUDA_ERROR_INVALID_HANDLE;
    return event->capture ? CUDA_ERROR_CAPTURED_EVENT : capture_permit_unsafe_call();
}

CUresult cuEventQuery(CUevent event)
{
    ENTER();
    TRY(check_event_for_host(event));
    return is_reached(event->mark) ? event->context->fault.load() : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER();
    TRY(check_event_for_host(event));
    stream_await(event->mark);
    return event->context->fault;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!world().events.get(event))
        return CUDA_ERROR_INVALID_HANDLE;
    if (flags == CU_EVENT_WAIT_EXTERNAL) {
        if (!capture_is_on(stream))
            return CUDA_ERROR_ILLEGAL_STATE;
        capture_add(stream, {{}, event, nullptr, {}});
        return CUDA_SUCCESS;
    }
    if (capture_is_on(stream) || event->capture)
        return capture_join(stream, event);
    return stream_submit(stream, {}, Mark(event->mark));
}
