/* The depot: GPU memory that a network device reads and writes for itself. */
#include "base/descriptor.h"
#include "gpu/state.h"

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

static int export_dma_buf(const struct gpu_window *depot)
{
    const struct device *device = depot->device;
    int fd = -1;
    if (!attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return -1;
    struct visit visit = device_enter(device);
    CUresult result = device->driver->cuMemGetHandleForAddressRange(
        &fd, depot->base, depot->stride, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    device_leave(device, visit);
    return result == CUDA_SUCCESS ? descriptor_open(fd) : -1;
}

gyre_status gpu_depot_create(struct gpu *gpu, size_t bytes, char **base, int *dma_buf,
                             struct error *error)
{
    if (check_device(gpu->device, error) != GYRE_OK ||
        gpu_window_create_for_nic(&gpu->depot, gpu->device, bytes, error) != GYRE_OK)
        return error->status;
    *base = as_pointer(gpu->depot->base);
    *dma_buf = export_dma_buf(gpu->depot);
    return GYRE_OK;
}

void gpu_depot_retire(struct gpu *gpu)
{
    if (gpu->depot)
        gpu_window_retire(gpu->depot);
    gpu->depot = NULL;
}

gyre_status gpu_depot_write(struct gpu *gpu, size_t offset, const void *from, size_t bytes,
                            struct error *error)
{
    const struct device *device = gpu->device;
    struct visit visit = device_enter(device);
    bool ok = CUDA(device->driver, cuMemcpyHtoDAsync, gpu->depot->base + offset, from, bytes,
                   device->setup_stream) &&
              CUDA(device->driver, cuStreamSynchronize, device->setup_stream);
    device_leave(device, visit);
    return ok ? GYRE_OK : error->status;
}

gyre_status gpu_depot_read(struct gpu *gpu, size_t offset, void *to, size_t bytes,
                           struct error *error)
{
    const struct device *device = gpu->device;
    struct visit visit = device_enter(device);
    bool ok = CUDA(device->driver, cuMemcpyDtoHAsync, to, gpu->depot->base + offset, bytes,
                   device->setup_stream) &&
              CUDA(device->driver, cuStreamSynchronize, device->setup_stream);
    device_leave(device, visit);
    return ok ? GYRE_OK : error->status;
}

void gpu_depot_use(struct gpu *gpu, uint64_t peers)
{
    struct relay_header *header = (struct relay_header *)gpu->relay->base;
    header->depot = as_pointer(gpu->depot->base);
    header->direct = peers;
    gpu->route.geometry.has_depot = true;
    gpu->persistent_bytes = gpu->depot->stride;
}
