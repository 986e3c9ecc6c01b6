/* Freeing what no kernel uses any more. That takes CUDA calls, so it happens in passing, on the
 * application's threads. */
#include "base/clock.h"
#include "base/fork.h"
#include "gpu/registration.h"
#include "gpu/state.h"

#include <stdlib.h>

#define SWEEP_INTERVAL MILLISECOND
#define CLOSING_PAUSE (100 * MICROSECOND)

static RESET_AT_FORK pthread_mutex_t gpu_list_lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct list gpu_list = {&gpu_list, &gpu_list};
static RESET_AT_FORK atomic_bool sweep_wanted;

void gpu_enrol(struct gpu *gpu)
{
    pthread_mutex_lock(&gpu_list_lock);
    list_append(&gpu_list, &gpu->node);
    pthread_mutex_unlock(&gpu_list_lock);
}

void gpu_ask_for_sweep(void)
{
    atomic_store(&sweep_wanted, true);
}

void gpu_retire(struct gpu *gpu)
{
    atomic_store(&gpu->closed, true);
    atomic_store(&gpu->retired, true);
    gpu_ask_for_sweep();
}

/* ---- Whether kernels are running ---- */

static bool is_pending(const struct gpu *gpu, CUevent event)
{
    return event && gpu->device->driver->cuEventQuery(event) == CUDA_ERROR_NOT_READY;
}

bool gpu_has_ended_all(const struct gpu *gpu)
{
    for (size_t order = 0; order < ORDERS; order++) {
        if ((gpu->latest[order] && is_pending(gpu, gpu->latest[order]->event)) ||
            is_pending(gpu, gpu->launches[order]))
            return false;
    }
    return true;
}

bool gpu_is_idle(struct gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    bool idle = !device_lives(gpu->device);
    if (!idle) {
        ENTER_DEVICE(gpu->device);
        idle = gpu_has_ended_all(gpu);
    }
    pthread_mutex_unlock(&gpu->lock);
    return idle;
}

bool gpus_are_idle(const struct device *device)
{
    bool idle = true;
    ENTER_DEVICE(device);
    pthread_mutex_lock(&gpu_list_lock);
    list_for_each (gpu, &gpu_list, struct gpu, node) {
        if (!idle || gpu->device != device)
            continue;
        idle = pthread_mutex_trylock(&gpu->lock) == 0;
        if (idle) {
            idle = gpu_has_ended_all(gpu);
            pthread_mutex_unlock(&gpu->lock);
        }
    }
    pthread_mutex_unlock(&gpu_list_lock);
    return idle;
}

/* ---- Freeing ---- */

/* Whether no kernel of a later graph launch will touch the window. */
static bool keep_graphs_away(struct gpu *gpu)
{
    struct error error;
    if (!gpu->detaching && gpu_in_graphs(gpu) && gpu->window) {
        struct gpu_event *event = gpu_event_take(gpu, gpu->device->setup_stream, &error);
        if (!event || !gpu_set_detached(gpu, true, event->stream, &error) ||
            !gpu_event_record(event, &error)) {
            gpu_event_drop(event);
            return false;
        }
        gpu->detaching = event;
    }
    return !gpu->detaching || !is_pending(gpu, gpu->detaching->event);
}

/* Of one that is closed. Says whether its GPU memory has gone. */
static bool release_memory(struct gpu *gpu)
{
    if (pthread_mutex_trylock(&gpu->lock) != 0)
        return false;
    bool unused = keep_graphs_away(gpu) && gpu_has_ended_all(gpu);
    if (unused) {
        pthread_mutex_lock(&gpu->fetching);
        gpu_retire_windows(gpu);
        pthread_mutex_unlock(&gpu->fetching);
        gpu_gpudirect_retire(gpu);
        gpu_registrations_close(gpu);
    }
    pthread_mutex_unlock(&gpu->lock);
    return unused;
}

static void free_gpu(struct gpu *gpu)
{
    list_remove(&gpu->node);
    gpu_captures_prune(gpu);
    gpu_registrations_free(gpu);
    gpu_events_free(gpu);
    gpu_copiers_free(gpu);
    for (size_t i = 0; i < (size_t)SIDE_STREAMS * GPU_TRAFFIC_CLASSES; i++) {
        CUstream side = gpu->side_streams[i / GPU_TRAFFIC_CLASSES].streams[i % GPU_TRAFFIC_CLASSES];
        if (side)
            gpu->device->driver->cuStreamDestroy(side);
    }
    device_return_control(gpu->device, gpu->route.control);
    device_unpin(gpu->device, gpu->proxy);
    device_unpin(gpu->device, gpu->page);
    device_unpin(gpu->device, gpu->host_ring);
    pthread_mutex_destroy(&gpu->fetching);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu->saved);
    free(gpu);
}

/* Says whether all is gone that can go, of `watched` and of the peers' regions. */
static bool sweep(const struct gpu *watched, bool thorough)
{
    bool done = true;
    atomic_store(&sweep_wanted, false);
    pthread_mutex_lock(&gpu_list_lock);
    list_for_each (gpu, &gpu_list, struct gpu, node) {
        const struct device *device = gpu->device;
        const bool closed = atomic_load(&gpu->closed);
        if (!(closed || gpu_has_registered(gpu)) || !device_lives(device))
            continue;
        ENTER_DEVICE(device);
        if (!closed) {
            gpu_registrations_sweep(gpu, thorough);
        } else if (!release_memory(gpu)) {
            done &= gpu != watched;
            gpu_ask_for_sweep();
        } else if (atomic_load(&gpu->retired) && !gpu_in_graphs(gpu)) {
            free_gpu(gpu);
        }
    }
    /* Under the lock, so that no thread says "gone" of what another has yet to unmap. */
    gpu_windows_sweep();
    pthread_mutex_unlock(&gpu_list_lock);
    return gpu_mappings_sweep() && done;
}

void gpu_sweep(void)
{
    sweep(NULL, true);
}

void gpu_sweep_if_due(void)
{
    static _Atomic uint64_t last;
    if (!atomic_load(&sweep_wanted))
        return;
    uint64_t now = clock_now(), before = atomic_load(&last);
    if (now - before >= SWEEP_INTERVAL && atomic_compare_exchange_strong(&last, &before, now))
        sweep(NULL, false);
}

void gpu_close(struct gpu *gpu, uint64_t deadline)
{
    atomic_store(&gpu->closed, true);
    while (!sweep(gpu, true) && clock_now() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = CLOSING_PAUSE}, NULL);
}
