/* Stream capture, graphs and user objects. A launch runs a graph's nodes one at a time, in the
 * order of their capture, whatever branches there are. */
#include "model.h"

#include <algorithm>

/* Newer headers name later versions, but drivers keep these. */
#undef cuStreamUpdateCaptureDependencies
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies
#pragma GCC visibility push(default)
extern "C" {
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count);
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                           unsigned flags);
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count);
CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   size_t count);
}
#pragma GCC visibility pop

static thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static std::atomic<size_t> live_user_objects;

/* ---- Capture ---- */

bool capture_is_on(CUstream stream)
{
    return stream->capture.status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUgraphNode add_node(CUgraph graph, CUgraphNode_st node)
{
    return graph->nodes.emplace_back(std::make_shared<CUgraphNode_st>(std::move(node))).get();
}

void capture_add(CUstream stream, CUgraphNode_st node)
{
    node.after = stream->capture.frontier;
    stream->capture.frontier = {add_node(stream->capture.graph, std::move(node))};
}

static void widen_frontier(Capture &capture, const CUgraphNode *nodes, size_t count)
{
    std::vector<CUgraphNode> &frontier = capture.frontier;
    std::copy_if(nodes, nodes + count, std::back_inserter(frontier), [&](CUgraphNode node) {
        return std::find(frontier.begin(), frontier.end(), node) == frontier.end();
    });
}

CUresult capture_join(CUstream stream, CUevent event)
{
    for (const auto &[handle, other] : world().streams) {
        if (!capture_is_on(stream) && other->capture.is_origin &&
            other->capture.id == event->capture) {
            stream->capture = other->capture;
            stream->capture.is_origin = false;
            stream->capture.frontier = {};
        }
    }
    if (!capture_is_on(stream))
        return CUDA_ERROR_INVALID_VALUE; /* that capture has ended */
    if (stream->capture.id != event->capture)
        return capture_spoil(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    widen_frontier(stream->capture, event->frontier.data(), event->frontier.size());
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                           unsigned flags)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!capture_is_on(stream))
        return CUDA_ERROR_ILLEGAL_STATE;
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
        stream->capture.frontier = {};
    widen_frontier(stream->capture, nodes, count);
    return CUDA_SUCCESS;
}

CUresult capture_spoil(CUstream stream, CUresult why)
{
    stream->capture.status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return why;
}

static bool forbids_unsafe_calls(const Capture &capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (capture.thread == std::this_thread::get_id())
        return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_permit_unsafe_call()
{
    CUresult result = CUDA_SUCCESS;
    for (const auto &[handle, stream] : world().streams) {
        if (capture_is_on(stream.get()) && forbids_unsafe_calls(stream->capture))
            result = capture_spoil(stream.get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(driver_admit());
    std::swap(*mode, thread_mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (stream == stream->context->null_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (capture_is_on(stream))
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = {CU_STREAM_CAPTURE_STATUS_ACTIVE,
                       mode,
                       ++world().last_id,
                       std::this_thread::get_id(),
                       world().graphs.add().get(),
                       true,
                       {}};
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!stream->capture.is_origin)
        return CUDA_ERROR_ILLEGAL_STATE;
    Capture capture = stream->capture;
    if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture.thread != std::this_thread::get_id())
        return capture_spoil(stream, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    for (const auto &[handle, other] : world().streams) {
        if (other->capture.id != capture.id)
            continue;
        if (other->capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
            capture.status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        other->capture = {};
    }
    *graph = capture.status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? capture.graph : nullptr;
    if (*graph)
        return CUDA_SUCCESS;
    world().graphs.erase(capture.graph);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return cuStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (dependencies && count) {
        *dependencies = stream->capture.frontier.data();
        *count = stream->capture.frontier.size();
    }
    *status = stream->capture.status;
    if (id && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        *id = stream->capture.id;
    if (graph && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        *graph = stream->capture.graph;
    return CUDA_SUCCESS;
}

/* ---- Graphs ---- */

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER();
    return world().graphs.erase(graph) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                   size_t count, CUevent event)
{
    ENTER();
    if (!world().graphs.get(graph) || !world().events.get(event))
        return CUDA_ERROR_INVALID_VALUE;
    *node = add_node(graph, {{}, nullptr, event, {after, after + count}});
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph /*graph*/, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count)
{
    ENTER();
    for (size_t i = 0; i < count; i++)
        to[i]->after.push_back(from[i]);
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph /*graph*/, const CUgraphNode *from,
                                   const CUgraphNode *to, size_t count)
{
    ENTER();
    for (size_t i = 0; i < count; i++) {
        auto found = std::find(to[i]->after.begin(), to[i]->after.end(), from[i]);
        if (found == to[i]->after.end())
            return CUDA_ERROR_INVALID_VALUE;
        to[i]->after.erase(found);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    ENTER();
    if (nodes || !world().graphs.get(graph))
        return CUDA_ERROR_NOT_SUPPORTED;
    *count = graph->nodes.size();
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long /*flags*/)
{
    ENTER();
    if (!world().graphs.get(graph))
        return CUDA_ERROR_INVALID_VALUE;
    *executable = world().executables.add().get();
    (*executable)->graph = std::make_shared<CUgraph_st>(*graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    ENTER();
    return world().executables.erase(executable) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    return world().executables.get(executable) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* A launch holds its graph until it has ended. */
static CUresult submit_node(CUstream stream, const CUgraphNode_st &node,
                            const std::shared_ptr<const CUgraph_st> &graph)
{
    CUevent event = node.awaited ? node.awaited : node.recorded;
    if (event && !world().events.get(event))
        return CUDA_ERROR_INVALID_HANDLE;
    if (node.work)
        return stream_submit(stream, [&node, graph] { node.work(); });
    return node.awaited ? stream_submit(stream, {}, Mark(event->mark)) : CUDA_SUCCESS;
}

/* The launches of one executable never overlap, whatever their streams. */
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!world().executables.get(executable))
        return CUDA_ERROR_INVALID_VALUE;
    if (capture_is_on(stream))
        return capture_spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(stream_submit(stream, {}, executable->last_launch));
    std::map<CUgraphNode, Mark> ends;
    for (const auto &node : executable->graph->nodes) {
        TRY(submit_node(stream, *node, executable->graph));
        ends[node.get()] = stream_mark(stream);
    }
    for (const auto &node : executable->graph->nodes) {
        if (node->recorded)
            node->recorded->mark = ends.at(node->after.back());
    }
    executable->last_launch = stream_mark(stream);
    if (world().knobs.launch_blocking)
        stream_await(executable->last_launch);
    return CUDA_SUCCESS;
}

/* ---- User objects ---- */

size_t graph_count_user_objects()
{
    return live_user_objects;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *user, CUhostFn destroy, unsigned references,
                            unsigned flags)
{
    ENTER();
    if (!destroy || references == 0 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return CUDA_ERROR_INVALID_VALUE;
    live_user_objects++;
    *object = world().user_objects.add().get();
    (*object)->references = references;
    (*object)->life = std::shared_ptr<void>(user, [destroy](void *owned) {
        destroy(owned);
        live_user_objects--;
    });
    return CUDA_SUCCESS;
}

static CUresult release(CUuserObject object, unsigned count)
{
    if (!world().user_objects.get(object) || count > object->references)
        return CUDA_ERROR_INVALID_VALUE;
    object->references -= count;
    if (object->references == 0)
        world().user_objects.erase(object);
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    ENTER();
    return release(object, count);
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    ENTER();
    if (!world().graphs.get(graph) || !world().user_objects.get(object) || count == 0)
        return CUDA_ERROR_INVALID_VALUE;
    graph->user_objects.push_back(object->life);
    return flags & CU_GRAPH_USER_OBJECT_MOVE ? release(object, count) : CUDA_SUCCESS;
}
