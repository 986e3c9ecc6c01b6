/* Setting up a rank's GPU, and reading what its kernels have left there. */
#include "gpu/state.h"

#include <stdlib.h>
#include <string.h>

gyre_status gpu_open(struct gpu **opened, const struct gpu *parent, struct error *error)
{
    const struct driver *driver = NULL;
    struct device *device = parent ? parent->device : NULL;
    if (!parent && (driver_load(&driver, error) != GYRE_OK ||
                    device_current(driver, &device, error) != GYRE_OK))
        return error->status;
    gpu_sweep();

    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return error_no_memory(error);
    ENTER_DEVICE(device);
    gpu->page = device_pin(device, sizeof(struct gpu_page), error);
    gpu->route.control = gpu->page ? device_take_control(device, error) : NULL;
    if (!gpu->route.control) {
        device_unpin(device, gpu->page);
        free(gpu);
        return error->status;
    }
    gpu->device = device;
    pthread_mutex_init(&gpu->lock, NULL);
    pthread_mutex_init(&gpu->fetching, NULL);
    list_init(&gpu->spare_events);
    list_init(&gpu->spare_copiers);
    list_init(&gpu->captures);
    if (parent)
        gpu_hold_streams(gpu, gpu_signals_of(parent)->hold_time);
    gpu_enrol(gpu);
    *opened = gpu;
    return GYRE_OK;
}

void gpu_hold_streams(struct gpu *gpu, uint64_t nanoseconds)
{
    gpu_signals_of(gpu)->hold_time = nanoseconds;
    gpu_signals_of(gpu)->hold = nanoseconds ? HOLD_ON : HOLD_OFF;
}

const struct gpu_timing *gpu_host_ring_create(struct gpu *gpu, uint32_t timings,
                                              struct error *error)
{
    size_t start = GPU_TRAFFIC_CLASSES * sizeof(struct gpu_device_ring);
    ENTER_DEVICE(gpu->device);
    gpu->host_ring = device_pin(
        gpu->device, start + GPU_TRAFFIC_CLASSES * sizeof(struct gpu_timing) * timings, error);
    if (!gpu->host_ring)
        return NULL;
    gpu_signals_of(gpu)->host_ring_entries = timings;
    gpu_signals_of(gpu)->host_ring = as_pointer(gpu->host_ring->on_device + start);
    return (const struct gpu_timing *)(gpu->host_ring->base + start);
}

void gpu_retire_windows(struct gpu *gpu)
{
    if (gpu->window)
        gpu_window_retire(gpu->window);
    if (gpu->host_window)
        gpu_window_retire(gpu->host_window);
    gpu->window = gpu->host_window = NULL;
}

static gyre_status create_windows(struct gpu *gpu, const struct gpu_geometry *geometry,
                                  struct shared_mem *region, struct error *error)
{
    const bool on_host = geometry->link == GPU_LINK_HOST;
    if (gpu_window_create(&gpu->window, gpu, geometry->rank, geometry->size,
                          on_host ? sizeof(struct gpu_header) : geometry->region_bytes, region,
                          error) != GYRE_OK)
        return error->status;
    gpu->scratch_bytes = gpu->window->stride;
    if (!on_host)
        return GYRE_OK;
    shared_mem_close(region);
    return gpu_window_create_on_host(&gpu->host_window, gpu, geometry->rank, geometry->size,
                                     geometry->region_bytes, region, error);
}

gyre_status gpu_install(struct gpu *gpu, const struct gpu_geometry *geometry,
                        struct gpu_terms terms, struct gpu_window **installed,
                        struct shared_mem *region, struct error *error)
{
    if (geometry->size > GPU_MAX_RANKS && CUDA_VERSION < 12010) /* see WIDE_RANKS */
        return error_set(error, GYRE_ERR_UNSUPPORTED,
                         "more than %d ranks need a Gyre that was built with CUDA 12.1 or later",
                         GPU_MAX_RANKS);
    gpu_retire_windows(gpu);
    gpu_windows_sweep();
    gpu_registrations_free(gpu);
    if (create_windows(gpu, geometry, region, error) != GYRE_OK)
        return error->status;
    const struct gpu_window *window = *installed =
        gpu->host_window ? gpu->host_window : gpu->window;
    gpu->terms = terms;

    ENTER_DEVICE(gpu->device);
    device_unpin(gpu->device, gpu->proxy);
    gpu->proxy = terms.proxy_bytes > 0 ? device_pin(gpu->device, terms.proxy_bytes, error) : NULL;
    gpu->route = (struct gpu_route){
        .block_count = 1,
        .control = gpu->route.control,
        .window = as_pointer(window->base),
        .proxy = gpu->proxy ? as_pointer(gpu->proxy->on_device) : NULL,
        .own = as_pointer(gpu->window->base + geometry->rank * gpu->window->stride),
        .signals = as_pointer(gpu->page->on_device),
        .geometry = *geometry};
    gpu->route.geometry.region_bytes = window->stride;
    /* A stream is not held if the next kernel has started. */
    gpu->route.geometry.admits_next = terms.overlaps && !gpu_signals_of(gpu)->hold_time;
    return terms.proxy_bytes > 0 && !gpu->proxy ? error->status : GYRE_OK;
}

/* Through pinned memory, as for read_words. */
gyre_status gpu_set_places(struct gpu *gpu, const uint16_t *places, struct error *error)
{
    struct gpu_page *page = (struct gpu_page *)gpu->page->base;
    const size_t bytes = (size_t)gpu->route.geometry.size * sizeof *places;
    pthread_mutex_lock(&gpu->fetching);
    memcpy(page->fetched, places, bytes);
    gyre_status status =
        device_write(gpu->device, (uintptr_t)gpu->route.own->places, page->fetched, bytes, error);
    pthread_mutex_unlock(&gpu->fetching);
    return status;
}

gyre_status gpu_probe_write(struct gpu *gpu, uint64_t pattern, struct error *error)
{
    const struct device *device = gpu->device;
    struct gpu_launch launch = {.route = gpu->route, .call = pattern};
    ENTER_DEVICE(device);
    bool ok = CUDA(device->driver, cuLaunchKernel, device->kernels[KERNEL_PROBE][0], 1, 1, 1,
                   GPU_MAX_RANKS, 1, 1, 0, device->setup_stream, (void *[]){&launch}, NULL) &&
              CUDA(device->driver, cuStreamSynchronize, device->setup_stream);
    return ok ? GYRE_OK : error->status;
}

/* Through pinned memory, as a copy to other memory may wait for kernels. */
static gyre_status read_words(struct gpu *gpu, const uint64_t *from, uint64_t *to, size_t count,
                              struct error *error)
{
    struct gpu_page *page = (struct gpu_page *)gpu->page->base;
    pthread_mutex_lock(&gpu->fetching);
    bool ok = device_read(gpu->device, page->fetched, (uintptr_t)from, count * sizeof *to, error) ==
              GYRE_OK;
    if (ok)
        memcpy(to, page->fetched, count * sizeof *to);
    pthread_mutex_unlock(&gpu->fetching);
    return ok ? GYRE_OK : error->status;
}

gyre_status gpu_probe_read(struct gpu *gpu, uint64_t patterns[GPU_MAX_COMM_RANKS],
                           struct error *error)
{
    const struct gpu_geometry *geometry = &gpu->route.geometry;
    const char *region = gpu->route.window + geometry->rank * geometry->region_bytes;
    return read_words(gpu, ((const struct gpu_header *)region)->probes, patterns,
                      (size_t)geometry->size, error);
}

static bool has_abort_reason(const struct gpu_signals *signals)
{
    /* Pairs with the release in the kernels' give_up. */
    return __atomic_load_n(&signals->abort_reason, __ATOMIC_ACQUIRE) != ABORT_REASON_NONE;
}

gyre_status gpu_count_successes(struct gpu *gpu, uint64_t *count, struct error *error)
{
    const struct gpu_signals *signals = gpu_signals_of(gpu);
    uint64_t round_counter = 0;
    if (read_words(gpu, &gpu->route.control->round_counter, &round_counter, 1, error) != GYRE_OK)
        return error->status;
    /* If a kernel set that bit, its abort reason is a few stores away. */
    while (round_counter & GAVE_UP && !has_abort_reason(signals) &&
           !__atomic_load_n(&signals->detached, __ATOMIC_SEQ_CST))
        continue;
    *count = round_counter_completed(round_counter & GAVE_UP && has_abort_reason(signals)
                                         ? signals->round_counter
                                         : round_counter);
    return GYRE_OK;
}

gyre_status gpu_fetch_timings(struct gpu *gpu, gpu_timings_taker take, void *context,
                              struct error *error)
{
    const struct gpu_signals *signals = gpu_signals_of(gpu);
    uint64_t round_counter = 0;
    if (!device_lives(gpu->device))
        return GYRE_OK;
    if (read_words(gpu, &gpu->route.control->round_counter, &round_counter, 1, error) != GYRE_OK)
        return error->status;
    /* Once there is an abort reason, no collective succeeds, so one that still runs is as good as
     * over. */
    uint64_t over = has_abort_reason(signals) ? round_counter_completed(signals->round_counter) + 1
                                              : round_counter_completed(round_counter);
    pthread_mutex_lock(&gpu->fetching);
    bool is_there = gpu->window && !gpu->saved;
    bool ok =
        !is_there ||
        device_read(gpu->device, gpu->host_ring->base, (uintptr_t)gpu->route.own->device_rings,
                    GPU_TRAFFIC_CLASSES * sizeof(struct gpu_device_ring), error) == GYRE_OK;
    if (ok && is_there)
        take(context, (const struct gpu_device_ring *)gpu->host_ring->base, over);
    pthread_mutex_unlock(&gpu->fetching);
    return ok ? GYRE_OK : error->status;
}

const struct gpu_facts *gpu_facts_of(const struct gpu *gpu)
{
    return &gpu->device->facts;
}

struct gpu_signals *gpu_signals_of(const struct gpu *gpu)
{
    return &((struct gpu_page *)gpu->page->base)->signals;
}

char *gpu_proxy_of(const struct gpu *gpu)
{
    return gpu->proxy ? gpu->proxy->base : NULL;
}

char *gpu_proxy_on_device(const struct gpu *gpu)
{
    return gpu->route.proxy;
}

bool gpu_in_graphs(const struct gpu *gpu)
{
    return atomic_load(&gpu->graphs) > 0;
}

bool gpu_same_device(const struct gpu *a, const struct gpu *b)
{
    return a->device == b->device;
}

size_t gpu_scratch_bytes(const struct gpu *gpu)
{
    return gpu->scratch_bytes;
}

size_t gpu_persistent_bytes(const struct gpu *gpu)
{
    return gpu->persistent_bytes;
}
