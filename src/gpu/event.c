/* How the host hears of a kernel's end, and of what a receive found. */
#include "gpu/state.h"

#include <stdlib.h>

struct gpu_event *gpu_event_take(struct gpu *gpu, CUstream stream, struct error *error)
{
    inbox_collect(&gpu->returned_events, &gpu->spare_events);
    struct gpu_event *event = list_take(&gpu->spare_events, struct gpu_event, node);
    if (!event) {
        event = calloc(1, sizeof *event);
        if (!event)
            error_no_memory(error);
        if (!event ||
            !CUDA(gpu->device->driver, cuEventCreate, &event->event, CU_EVENT_DISABLE_TIMING)) {
            free(event);
            return NULL;
        }
        event->gpu = gpu;
    }
    event->stream = stream;
    event->recorded = false;
    atomic_store(&event->holds, 1);
    return event;
}

bool gpu_event_record(struct gpu_event *event, struct error *error)
{
    if (event->recorded)
        return true;
    event->recorded = true;
    return CUDA(event->gpu->device->driver, cuEventRecord, event->event, event->stream);
}

void gpu_event_hold(struct gpu_event *event)
{
    atomic_fetch_add(&event->holds, 1);
}

void gpu_event_drop(struct gpu_event *event)
{
    if (event && atomic_fetch_sub(&event->holds, 1) == 1)
        inbox_push(&event->gpu->returned_events, &event->node);
}

void gpu_events_free(struct gpu *gpu)
{
    for (size_t order = 0; order < ORDERS; order++)
        gpu_event_drop(gpu->latest[order]);
    gpu_event_drop(gpu->detaching);
    inbox_collect(&gpu->returned_events, &gpu->spare_events);
    list_for_each (event, &gpu->spare_events, struct gpu_event, node) {
        gpu->device->driver->cuEventDestroy(event->event);
        free(event);
    }
}

gyre_status gpu_event_query(const struct gpu_event *event, struct error *error)
{
    const struct driver *driver = event->gpu->device->driver;
    static _Thread_local bool relaxed;
    if (!relaxed) { /* or the query would break another thread's capture */
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        driver->cuThreadExchangeStreamCaptureMode(&mode);
        relaxed = true;
    }
    CUresult result = driver->cuEventQuery(event->event);
    /* The driver shuts down in exit(), and the peers are about to hear of that as our death. */
    if (result == CUDA_ERROR_NOT_READY || result == CUDA_ERROR_DEINITIALIZED)
        return GYRE_PENDING;
    return driver_succeeded(driver, result, "the stream", error) ? GYRE_OK : error->status;
}

uint16_t gpu_length_take(struct gpu *gpu)
{
    for (size_t tries = 0; tries < GPU_LENGTHS; tries++) {
        unsigned index = atomic_fetch_add(&gpu->length_cursor, 1) % GPU_LENGTHS;
        if (!atomic_exchange(&gpu->length_taken[index], true))
            return (uint16_t)(index + 1);
    }
    return 0;
}

uint64_t gpu_length_return(struct gpu *gpu, uint16_t word)
{
    uint64_t length = ((const struct gpu_page *)gpu->page->base)->lengths[word - 1];
    atomic_store(&gpu->length_taken[word - 1], false);
    return length;
}
