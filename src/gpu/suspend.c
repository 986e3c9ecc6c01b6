/* Freeing a rank's region while graphs have its address, and bringing it back as it was. So nothing
 * else need know: the rounds go on, and messages that wait for their receives are still there. */
#include "base/util.h"
#include "gpu/state.h"

#include <stdlib.h>
#include <string.h>

#define BOUNCE_BYTES MIB

bool gpu_set_detached(struct gpu *gpu, bool detached, CUstream stream, struct error *error)
{
    const struct device *device = gpu->device;
    struct gpu_launch launch = {.route = gpu->route, .call = detached};
    if (detached)
        __atomic_store_n(&gpu_signals_of(gpu)->detached, 1, __ATOMIC_SEQ_CST);
    return CUDA(device->driver, cuLaunchKernel, device->kernels[KERNEL_DETACH][0], 1, 1, 1, 1, 1, 1,
                0, stream, (void *[]){&launch}, NULL);
}

gyre_status gpu_doom(struct gpu *gpu, void *stream, struct error *error)
{
    ENTER_DEVICE(gpu->device);
    return gpu_set_detached(gpu, true, stream, error) ? GYRE_OK : error->status;
}

/* With the context entered. Through pinned memory, as a copy with any other may wait for
 * kernels. */
static bool copy_region(struct gpu *gpu, char *copy, bool to_host, struct error *error)
{
    struct device *device = gpu->device;
    struct pinned *bounce = device_pin(device, BOUNCE_BYTES, error);
    bool ok = bounce != NULL;
    for (size_t at = 0, bytes; ok && at < gpu_scratch_bytes(gpu); at += bytes) {
        CUdeviceptr there = (uintptr_t)gpu->route.own + at;
        bytes = least(gpu_scratch_bytes(gpu) - at, BOUNCE_BYTES);
        if (!to_host)
            memcpy(bounce->base, copy + at, bytes);
        ok = (to_host ? device_read(device, bounce->base, there, bytes, error)
                      : device_write(device, there, bounce->base, bytes, error)) == GYRE_OK;
        if (ok && to_host)
            memcpy(copy + at, bounce->base, bytes);
    }
    device_unpin(device, bounce);
    return ok;
}

gyre_status gpu_save(struct gpu *gpu, struct error *error)
{
    char *copy = malloc(gpu_scratch_bytes(gpu));
    if (!copy)
        return error_no_memory(error);
    pthread_mutex_lock(&gpu->fetching);
    gpu->saved = copy;
    pthread_mutex_unlock(&gpu->fetching);
    ENTER_DEVICE(gpu->device);
    bool ok = gpu_set_detached(gpu, true, gpu->device->setup_stream, error) &&
              copy_region(gpu, copy, true, error);
    return ok ? GYRE_OK : error->status;
}

void gpu_unmap(struct gpu *gpu)
{
    gpu_window_unmap(gpu->window);
}

gyre_status gpu_restore(struct gpu *gpu, struct gpu_window **window, struct shared_mem *region,
                        struct error *error)
{
    if (gpu_window_back(gpu->window, gpu->route.geometry.rank, region, error) != GYRE_OK)
        return error->status;
    *window = gpu->window;
    ENTER_DEVICE(gpu->device);
    return copy_region(gpu, gpu->saved, false, error) ? GYRE_OK : error->status;
}

gyre_status gpu_reopen(struct gpu *gpu, struct error *error)
{
    const struct device *device = gpu->device;
    if (!gpu->saved)
        return GYRE_OK;
    ENTER_DEVICE(device);
    bool ok = gpu_set_detached(gpu, false, device->setup_stream, error) &&
              CUDA(device->driver, cuStreamSynchronize, device->setup_stream);
    if (!ok)
        return error->status;
    __atomic_store_n(&gpu_signals_of(gpu)->detached, 0, __ATOMIC_SEQ_CST);
    pthread_mutex_lock(&gpu->fetching);
    free(gpu->saved);
    gpu->saved = NULL;
    pthread_mutex_unlock(&gpu->fetching);
    return GYRE_OK;
}
