/* The application's own memory, opened to another rank. That takes the driver's older IPC handles,
 * as the shareable kind must be asked for at allocation. They serve only what cudaMalloc gave, and
 * only another process. */
#include "base/fork.h"
#include "base/retired.h"
#include "gpu/copier.h"
#include "gpu/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static_assert(sizeof(CUipcMemHandle) == sizeof(((struct gpu_ipc_handle *)NULL)->handle),
              "a handle fits");

struct gpu_mapping {
    struct list retired;
    const struct device *device;
    CUdeviceptr base;
    struct gpu_window *window; /* held, in place of a mapping of its own */
    int rank;                  /* whose region of that */
};

static RESET_AT_FORK struct retired_list retired_mappings;

struct device *gpu_device_of(const struct gpu *gpu)
{
    return gpu->device;
}

uint64_t gpu_ipc_claim_token(struct device *device, uint64_t random)
{
    atomic_compare_exchange_strong(&device->token, &(uint64_t){0}, random);
    return atomic_load(&device->token);
}

void gpu_ipc_export(struct device *device, const void *base, size_t bytes, uint64_t random,
                    struct gpu_ipc_handle *ipc)
{
    *ipc = (struct gpu_ipc_handle){.token = gpu_ipc_claim_token(device, random),
                                   .address = (uintptr_t)base};
    if (!device_lives(device))
        return;
    const struct driver *driver = device->driver;
    CUdeviceptr start = 0;
    size_t length = 0;
    CUipcMemHandle handle = {0};
    ENTER_DEVICE(device);
    ipc->has_handle = driver->cuMemGetAddressRange(&start, &length, ipc->address) == CUDA_SUCCESS &&
                      ipc->address + bytes <= start + length &&
                      driver->cuIpcGetMemHandle(&handle, start) == CUDA_SUCCESS;
    ipc->offset = ipc->address - start;
    memcpy(ipc->handle, &handle, sizeof handle);
}

uint64_t gpu_ipc_token(const struct gpu *gpu)
{
    return atomic_load(&gpu->device->token);
}

char *gpu_ipc_open(const struct gpu *gpu, const struct gpu_ipc_handle *ipc,
                   struct gpu_mapping **mapping)
{
    if (ipc->token != 0 && ipc->token == gpu_ipc_token(gpu))
        return as_pointer(ipc->address);
    gpu_mappings_sweep();
    return gpu_ipc_map(gpu, ipc, mapping);
}

char *gpu_ipc_map(const struct gpu *gpu, const struct gpu_ipc_handle *ipc,
                  struct gpu_mapping **mapping)
{
    const struct device *device = gpu->device;
    struct gpu_mapping *made = ipc->has_handle ? malloc(sizeof *made) : NULL;
    if (!made)
        return NULL;
    *made = (struct gpu_mapping){.device = device};
    CUipcMemHandle handle;
    memcpy(&handle, ipc->handle, sizeof handle);
    ENTER_DEVICE(device);
    CUresult result =
        device->driver->cuIpcOpenMemHandle(&made->base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result != CUDA_SUCCESS) {
        free(made);
        return NULL;
    }
    *mapping = made;
    return as_pointer(made->base + ipc->offset);
}

char *gpu_ipc_map_window(const struct gpu *gpu, uint64_t key, int rank,
                         struct gpu_mapping **mapping)
{
    struct gpu_mapping *made = malloc(sizeof *made);
    struct gpu_window *window = made ? gpu_window_hold(gpu->device, key, rank) : NULL;
    if (!window) {
        free(made);
        return NULL;
    }
    *made = (struct gpu_mapping){.device = gpu->device, .window = window, .rank = rank};
    *mapping = made;
    return as_pointer(window->base + (size_t)rank * window->stride);
}

void gpu_mapping_retire(struct gpu_mapping *mapping)
{
    if (!mapping)
        return;
    retired_add(&retired_mappings, &mapping->retired);
    gpu_ask_for_sweep();
}

static bool close_mapping(struct list *node)
{
    struct gpu_mapping *mapping = container_of(node, struct gpu_mapping, retired);
    const struct device *device = mapping->device;
    if (mapping->window) {
        atomic_fetch_sub(&mapping->window->holds[mapping->rank], 1);
        gpu_windows_sweep();
    } else if (device_lives(device)) {
        ENTER_DEVICE(device);
        device->driver->cuIpcCloseMemHandle(mapping->base);
    }
    free(mapping);
    return true;
}

static bool close_if_idle(struct list *node)
{
    const struct device *device = container_of(node, struct gpu_mapping, retired)->device;
    return (!device_lives(device) || gpus_are_idle(device)) && close_mapping(node);
}

bool gpu_mappings_sweep(void)
{
    bool closed_all = retired_sweep(&retired_mappings, close_if_idle);
    if (!closed_all)
        gpu_ask_for_sweep();
    return closed_all;
}

void gpu_mappings_close(void)
{
    retired_sweep(&retired_mappings, close_mapping);
}
