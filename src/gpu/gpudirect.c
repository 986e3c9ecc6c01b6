/* The GPUDirect buffer: GPU memory that a network device reads and writes for itself. */
#include "base/descriptor.h"
#include "gpu/state.h"

#include <unistd.h>

static int attribute(const struct device *device, CUdevice_attribute which)
{
    int value = 0;
    CUresult result = device->driver->cuDeviceGetAttribute(&value, which, device->ordinal);
    return result == CUDA_SUCCESS ? value : 0;
}

static gyre_status check_device(const struct device *device, struct error *error)
{
    if (!attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED))
        return error_set(error, GYRE_ERR_UNSUPPORTED, "the GPU has no GPUDirect RDMA");
    if (attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
        CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
        return error_set(error, GYRE_ERR_UNSUPPORTED,
                         "the GPU does not promise that a running kernel sees a NIC's writes");
    return GYRE_OK;
}

int gpu_export_dma_buf(const struct device *device, const void *base, size_t bytes, size_t *offset)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int fd = -1;
    *offset = (uintptr_t)base % page;
    if (!device_lives(device) || !attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return -1;
    ENTER_DEVICE(device);
    CUresult result = device->driver->cuMemGetHandleForAddressRange(
        &fd, (uintptr_t)base - *offset, round_up(*offset + bytes, page),
        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    return result == CUDA_SUCCESS ? descriptor_open(fd) : -1;
}

gyre_status gpu_gpudirect_create(struct gpu *gpu, size_t bytes, char **base, int *dma_buf,
                                 struct error *error)
{
    if (check_device(gpu->device, error) != GYRE_OK ||
        gpu_window_create_for_nic(&gpu->gpudirect_buffer, gpu->device, bytes, error) != GYRE_OK)
        return error->status;
    *base = as_pointer(gpu->gpudirect_buffer->base);
    gpu->persistent_bytes = gpu->gpudirect_buffer->stride;
    *dma_buf = gpu_export_dma_buf(gpu->device, *base, gpu->gpudirect_buffer->stride, &(size_t){0});
    return GYRE_OK;
}

void gpu_gpudirect_retire(struct gpu *gpu)
{
    if (gpu->gpudirect_buffer)
        gpu_window_retire(gpu->gpudirect_buffer);
    gpu->gpudirect_buffer = NULL;
    gpu->persistent_bytes = 0;
}

gyre_status gpu_gpudirect_write(struct gpu *gpu, size_t offset, const void *from, size_t bytes,
                                struct error *error)
{
    return device_write(gpu->device, gpu->gpudirect_buffer->base + offset, from, bytes, error);
}

gyre_status gpu_gpudirect_read(struct gpu *gpu, size_t offset, void *to, size_t bytes,
                               struct error *error)
{
    return device_read(gpu->device, to, gpu->gpudirect_buffer->base + offset, bytes, error);
}
