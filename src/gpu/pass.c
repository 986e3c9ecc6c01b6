/* The application's own memory, opened to another rank. That takes the driver's older IPC handles,
 * as the shareable kind must be asked for at allocation. They serve only what cudaMalloc gave, and
 * only another process. */
#include "gpu/ferry.h"
#include "gpu/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static_assert(sizeof(CUipcMemHandle) == sizeof(((struct gpu_pass *)NULL)->handle), "a handle fits");

struct gpu_mapping {
    struct list retired;
    const struct device *device;
    CUdeviceptr base;
};

static struct inbox graveyard;

struct device *gpu_device_of(const struct gpu *gpu)
{
    return gpu->device;
}

void gpu_pass_make(struct device *device, const void *base, size_t bytes, uint64_t random,
                   struct gpu_pass *pass)
{
    atomic_compare_exchange_strong(&device->token, &(uint64_t){0}, random);
    *pass = (struct gpu_pass){.token = atomic_load(&device->token), .address = (uintptr_t)base};
    if (!device_lives(device))
        return;
    const struct driver *driver = device->driver;
    CUdeviceptr start = 0;
    size_t length = 0;
    CUipcMemHandle handle = {0};
    struct visit visit = device_enter(device);
    pass->has_handle =
        driver->cuMemGetAddressRange(&start, &length, pass->address) == CUDA_SUCCESS &&
        pass->address + bytes <= start + length &&
        driver->cuIpcGetMemHandle(&handle, start) == CUDA_SUCCESS;
    device_leave(device, visit);
    pass->offset = pass->address - start;
    memcpy(pass->handle, &handle, sizeof handle);
}

uint64_t gpu_pass_token(const struct gpu *gpu)
{
    return atomic_load(&gpu->device->token);
}

char *gpu_pass_open(const struct gpu *gpu, const struct gpu_pass *pass,
                    struct gpu_mapping **mapping)
{
    const struct device *device = gpu->device;
    if (pass->token != 0 && pass->token == gpu_pass_token(gpu))
        return as_pointer(pass->address);
    gpu_mappings_sweep();
    struct gpu_mapping *made = pass->has_handle ? malloc(sizeof *made) : NULL;
    if (!made)
        return NULL;
    *made = (struct gpu_mapping){.device = device};
    CUipcMemHandle handle;
    memcpy(&handle, pass->handle, sizeof handle);
    struct visit visit = device_enter(device);
    CUresult result =
        device->driver->cuIpcOpenMemHandle(&made->base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    device_leave(device, visit);
    if (result != CUDA_SUCCESS) {
        free(made);
        return NULL;
    }
    *mapping = made;
    return as_pointer(made->base + pass->offset);
}

void gpu_mapping_retire(struct gpu_mapping *mapping)
{
    if (!mapping)
        return;
    inbox_push(&graveyard, &mapping->retired);
    gpu_ask_for_sweep();
}

static bool close_retired(bool whatever_runs)
{
    bool closed_all = true;
    struct list retired;
    list_init(&retired);
    inbox_collect(&graveyard, &retired);
    for (struct gpu_mapping *mapping;
         (mapping = list_take(&retired, struct gpu_mapping, retired));) {
        const struct device *device = mapping->device;
        if (device_lives(device) && !whatever_runs && !gpus_are_calm(device)) {
            gpu_mapping_retire(mapping);
            closed_all = false;
            continue;
        }
        if (device_lives(device)) {
            struct visit visit = device_enter(device);
            device->driver->cuIpcCloseMemHandle(mapping->base);
            device_leave(device, visit);
        }
        free(mapping);
    }
    return closed_all;
}

bool gpu_mappings_sweep(void)
{
    return close_retired(false);
}

void gpu_mappings_close(void)
{
    close_retired(true);
}
