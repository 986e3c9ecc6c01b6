#include "gpu/copier.h"

#include "gpu/state.h"

#include <stdlib.h>

enum {
    URGENT = -100 /* the driver takes its highest priority; a peer is waiting for these copies */
};

static struct gpu_copier *find_or_make(struct gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    inbox_collect(&gpu->returned_copiers, &gpu->spare_copiers);
    struct gpu_copier *copier = list_take(&gpu->spare_copiers, struct gpu_copier, node);
    pthread_mutex_unlock(&gpu->lock);
    if (!copier && (copier = calloc(1, sizeof *copier)))
        copier->gpu = gpu;
    return copier;
}

static bool equip(struct gpu_copier *copier, bool with_ring, struct error *error)
{
    struct device *device = copier->gpu->device;
    CUstream stream = copier->stream;
    if (!stream &&
        !CUDA(device->driver, cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, URGENT))
        return false;
    copier->stream = stream;
    if (!copier->copy_descs) {
        if (!(copier->pinned_copy_descs =
                  device_pin(device, COPIER_DESCS * sizeof *copier->copy_descs, error)))
            return false;
        copier->copy_descs = (struct gpu_copy_desc *)copier->pinned_copy_descs->base;
    }
    if (with_ring && !copier->ring) {
        if (!(copier->pinned_ring = device_pin(device, COPIER_RING_BYTES, error)))
            return false;
        copier->ring = copier->pinned_ring->base;
        copier->ring_on_device = as_pointer(copier->pinned_ring->on_device);
    }
    return true;
}

gyre_status gpu_copier_take(struct gpu *gpu, bool with_ring, struct gpu_copier **copier,
                            struct error *error)
{
    if (!(*copier = find_or_make(gpu)))
        return error_no_memory(error);
    ENTER_DEVICE(gpu->device);
    return equip(*copier, with_ring, error) ? GYRE_OK : error->status;
}

gyre_status gpu_copy_list_launch(struct gpu_copier *copier, uint32_t count,
                                 struct gpu_event **event, struct error *error)
{
    struct gpu *gpu = copier->gpu;
    const struct device *device = gpu->device;
    struct gpu_copy_list_launch launch = {as_pointer(copier->pinned_copy_descs->on_device), count};
    unsigned blocks = (unsigned)least(count, gpu->route.geometry.blocks);
    ENTER_DEVICE(device);
    pthread_mutex_lock(&gpu->lock);
    struct gpu_event *taken = gpu_event_take(gpu, copier->stream, error);
    pthread_mutex_unlock(&gpu->lock);
    bool ok = taken &&
              CUDA(device->driver, cuLaunchKernel, device->kernels[KERNEL_COPY_LIST][0], blocks, 1,
                   1, BLOCK_THREADS, 1, 1, 0, copier->stream, (void *[]){&launch}, NULL) &&
              gpu_event_record(taken, error);
    if (!ok) {
        device->driver->cuStreamSynchronize(copier->stream); /* no event will tell of its end */
        gpu_event_drop(taken);
    }
    *event = ok ? taken : NULL;
    return ok ? GYRE_OK : error->status;
}

void gpu_copier_return(struct gpu_copier *copier)
{
    if (copier)
        inbox_push(&copier->gpu->returned_copiers, &copier->node);
}

void gpu_copiers_free(struct gpu *gpu)
{
    inbox_collect(&gpu->returned_copiers, &gpu->spare_copiers);
    list_for_each (copier, &gpu->spare_copiers, struct gpu_copier, node) {
        if (copier->stream)
            gpu->device->driver->cuStreamDestroy(copier->stream);
        device_unpin(gpu->device, copier->pinned_copy_descs);
        device_unpin(gpu->device, copier->pinned_ring);
        free(copier);
    }
}
