/* Kernels in graphs. A graph keeps their GPU's state alive, and its launches take their place among
 * the eager calls.
 *
 * For each order that it has, a graph waits for the event `launches` before its first kernel, and
 * records it after its last. The driver takes both as issued when the graph is launched. Eager
 * launches do the same, for as long as there are graphs. */
#include "gpu/state.h"

#include <stdlib.h>

struct chain {
    CUgraphNode last; /* its kernel so far; NULL if the graph has none of this order */
    CUstream stream;  /* that captured it */
    CUgraphNode record;
};

struct capture {
    struct list node;
    cuuint64_t id;
    atomic_uint graphs; /* 1 until it is gone */
    struct chain chains[ORDERS];
};

bool gpu_ask_capture(const struct driver *driver, CUstream stream, struct capture_info *info,
                     struct error *error)
{
    *info = (struct capture_info){0};
    return CUDA(driver, cuStreamGetCaptureInfo_v2, stream, &info->status, &info->id, &info->graph,
                NULL, NULL);
}

gyre_status gpu_is_capturing(const struct gpu *gpu, void *stream, bool *capturing,
                             struct error *error)
{
    struct capture_info info;
    ENTER_DEVICE(gpu->device);
    bool ok = gpu_ask_capture(gpu->device->driver, stream, &info, error);
    *capturing = info.status != CU_STREAM_CAPTURE_STATUS_NONE;
    return ok ? GYRE_OK : error->status;
}

struct graph_count {
    struct gpu *gpu;
    atomic_uint *graphs;
};

/* On a thread of the driver's, once the graph, all that was instantiated from it, and their
 * launches are gone. */
static void on_graph_gone(void *context)
{
    struct graph_count *count = context;
    atomic_fetch_sub(count->graphs, 1);
    atomic_fetch_sub(&count->gpu->graphs, 1);
    free(count);
    gpu_ask_for_sweep();
}

bool gpu_count_graph(struct gpu *gpu, CUgraph graph, atomic_uint *graphs, struct error *error)
{
    const struct driver *driver = gpu->device->driver;
    struct graph_count *count = malloc(sizeof *count);
    CUuserObject tie = NULL;
    if (!count)
        error_no_memory(error);
    if (!count || !CUDA(driver, cuUserObjectCreate, &tie, count, on_graph_gone, 1,
                        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)) {
        free(count);
        return false;
    }
    *count = (struct graph_count){gpu, graphs};
    atomic_fetch_add(graphs, 1);
    atomic_fetch_add(&gpu->graphs, 1);
    if (CUDA(driver, cuGraphRetainUserObject, graph, tie, 1, CU_GRAPH_USER_OBJECT_MOVE))
        return true;
    driver->cuUserObjectRelease(tie, 1);
    return false;
}

void gpu_captures_prune(struct gpu *gpu)
{
    list_for_each (capture, &gpu->captures, struct capture, node) {
        if (atomic_load(&capture->graphs) == 0) {
            list_remove(&capture->node);
            free(capture);
        }
    }
    for (size_t order = 0; order < ORDERS && list_empty(&gpu->captures); order++) {
        if (gpu->launches[order])
            gpu->device->driver->cuEventDestroy(gpu->launches[order]);
        gpu->launches[order] = NULL;
    }
}

static struct capture *tie_to_graph(struct gpu *gpu, const struct capture_info *info,
                                    struct error *error)
{
    struct capture *capture = calloc(1, sizeof *capture);
    if (!capture) {
        error_no_memory(error);
        return NULL;
    }
    gpu_captures_prune(gpu);
    list_append(&gpu->captures, &capture->node);
    if (!gpu_count_graph(gpu, info->graph, &capture->graphs, error))
        return NULL;
    capture->id = info->id;
    return capture;
}

static struct chain *chain_of(struct gpu *gpu, size_t order, CUstream stream,
                              struct capture_info *info, struct error *error)
{
    if (!gpu_ask_capture(gpu->device->driver, stream, info, error))
        return NULL;
    for (struct list *node = gpu->captures.previous; node != &gpu->captures;
         node = node->previous) {
        struct capture *capture = container_of(node, struct capture, node);
        if (capture->id == info->id)
            return &capture->chains[order];
    }
    struct capture *capture = tie_to_graph(gpu, info, error);
    return capture ? &capture->chains[order] : NULL;
}

/* The event begins behind the last eager launch, whose own stream may be gone or being captured. */
static bool begin_launches(struct gpu *gpu, size_t order, struct error *error)
{
    const struct driver *driver = gpu->device->driver;
    const struct gpu_event *eager = gpu->latest[order];
    CUevent event = NULL;
    CUstream stream = NULL;
    bool ok = CUDA(driver, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING) &&
              (!eager || driver->cuEventQuery(eager->event) == CUDA_SUCCESS ||
               (CUDA(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING) &&
                CUDA(driver, cuStreamWaitEvent, stream, eager->event, 0) &&
                CUDA(driver, cuEventRecord, event, stream)));
    if (stream)
        driver->cuStreamDestroy(stream);
    if (ok)
        gpu->launches[order] = event;
    else if (event)
        driver->cuEventDestroy(event);
    return ok;
}

bool gpu_capture_follow(struct gpu *gpu, size_t order, CUstream stream, struct error *error)
{
    const struct driver *driver = gpu->device->driver;
    struct capture_info info;
    struct chain *chain = chain_of(gpu, order, stream, &info, error);
    if (!chain)
        return false;
    if (chain->stream == stream)
        return true;
    chain->stream = stream;
    if (chain->last)
        return CUDA(driver, cuStreamUpdateCaptureDependencies, stream, &chain->last, 1,
                    CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    return (gpu->launches[order] || begin_launches(gpu, order, error)) &&
           CUDA(driver, cuStreamWaitEvent, stream, gpu->launches[order], CU_EVENT_WAIT_EXTERNAL);
}

/* Nobody knows which kernel is the last, so the record moves along behind each. It is a branch of
 * its own, and holds up nothing that follows. */
bool gpu_capture_leave(struct gpu *gpu, size_t order, CUstream stream, struct error *error)
{
    const struct driver *driver = gpu->device->driver;
    struct capture_info info;
    struct chain *chain = chain_of(gpu, order, stream, &info, error);
    const CUgraphNode *frontier = NULL;
    size_t count = 0;
    if (!chain || !CUDA(driver, cuStreamGetCaptureInfo_v2, stream, &info.status, NULL, NULL,
                        &frontier, &count))
        return false;
    if (count != 1) {
        error_set(error, GYRE_ERR_USAGE, "another thread is using the stream during its capture");
        return false;
    }
    CUgraphNode before = chain->last, kernel = frontier[0];
    chain->last = kernel;
    if (!chain->record)
        return CUDA(driver, cuGraphAddEventRecordNode, &chain->record, info.graph, &kernel, 1,
                    gpu->launches[order]);
    return before == kernel ||
           (CUDA(driver, cuGraphAddDependencies, info.graph, &kernel, &chain->record, 1) &&
            CUDA(driver, cuGraphRemoveDependencies, info.graph, &before, &chain->record, 1));
}
