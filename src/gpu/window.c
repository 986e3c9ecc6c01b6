/* Peer memory. Regions are the driver's shareable allocations: unlike the older IPC handles they
 * open within one process too, and a mapping outlives the process that made the memory. */
#include "base/descriptor.h"
#include "base/fork.h"
#include "base/retired.h"
#include "gpu/state.h"

#include <stdlib.h>

#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static RESET_AT_FORK struct retired_list retired_windows;
static RESET_AT_FORK pthread_mutex_t keyed_lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct list keyed_windows = {&keyed_windows, &keyed_windows};

static CUdeviceptr place_of(const struct gpu_window *window, int rank)
{
    return window->base + (size_t)rank * window->stride;
}

static CUmemLocation location_of(const struct device *device)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal};
}

static bool map(struct gpu_window *window, int rank, CUmemGenericAllocationHandle memory,
                struct error *error)
{
    const struct driver *driver = window->device->driver;
    CUmemAccessDesc access = {location_of(window->device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!CUDA(driver, cuMemMap, place_of(window, rank), window->stride, 0, memory, 0))
        return false;
    window->mapped[rank] = true;
    return CUDA(driver, cuMemSetAccess, place_of(window, rank), window->stride, &access, 1);
}

/* On the host it is the NUMA node that is nearest to the GPU. cuda.h has the names from 12.2. */
static CUmemLocation home_of(const struct gpu_window *window)
{
    enum {
        HOST_NUMA_LOCATION = 3,
        HOST_NUMA_ATTRIBUTE = 134
    };
    const struct device *device = window->device;
    int node = 0;
    if (!window->on_host)
        return location_of(device);
    device->driver->cuDeviceGetAttribute(&node, (CUdevice_attribute)HOST_NUMA_ATTRIBUTE,
                                         device->ordinal);
    return (CUmemLocation){.type = (CUmemLocationType)HOST_NUMA_LOCATION,
                           .id = node < 0 ? 0 : node};
}

static CUmemAllocationProp kind_of(const struct gpu_window *window, bool for_nic)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes =
                                     for_nic ? CU_MEM_HANDLE_TYPE_NONE : BY_DESCRIPTOR,
                                 .location = home_of(window),
                                 .allocFlags.gpuDirectRDMACapable = for_nic};
}

static bool reserve(struct gpu_window *window, size_t bytes, bool for_nic, struct error *error)
{
    const struct driver *driver = window->device->driver;
    const CUmemAllocationProp kind = kind_of(window, for_nic);
    size_t grain = 1;
    ENTER_DEVICE(window->device);
    bool ok = CUDA(driver, cuMemGetAllocationGranularity, &grain, &kind,
                   CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    window->stride = round_up(bytes, grain);
    return ok && CUDA(driver, cuMemAddressReserve, &window->base,
                      (size_t)window->size * window->stride, 0, 0, 0);
}

/* With no `region` to export it as, the memory is for a NIC. */
gyre_status gpu_window_back(struct gpu_window *window, int rank, struct shared_mem *region,
                            struct error *error)
{
    const struct device *device = window->device;
    const struct driver *driver = device->driver;
    const CUmemAllocationProp kind = kind_of(window, !region);
    CUmemGenericAllocationHandle memory = 0;
    int fd = -1;
    ENTER_DEVICE(device);
    bool ok = CUDA(driver, cuMemCreate, &memory, window->stride, &kind, 0);
    if (ok) {
        ok = map(window, rank, memory, error) &&
             CUDA(driver, cuMemsetD8Async, place_of(window, rank), 0, window->stride,
                  device->setup_stream) &&
             CUDA(driver, cuStreamSynchronize, device->setup_stream) &&
             (!region || CUDA(driver, cuMemExportToShareableHandle, &fd, memory, BY_DESCRIPTOR, 0));
        driver->cuMemRelease(memory); /* the mapping holds it */
    }
    if (!ok || !region)
        return ok ? GYRE_OK : error->status;
    if ((fd = descriptor_open(fd)) < 0)
        return error_no_memory(error);
    *region = (struct shared_mem){.memory = GYRE_GPU, .fd = fd, .bytes = window->stride};
    return GYRE_OK;
}

static gyre_status create(struct gpu_window **created, struct gpu_window blank, int rank,
                          size_t bytes, struct shared_mem *region, struct error *error)
{
    struct gpu_window *window = malloc(sizeof *window);
    if (!window)
        return error_no_memory(error);
    *window = blank;
    window->rank = rank;
    if (reserve(window, bytes, !region, error) &&
        gpu_window_back(window, rank, region, error) == GYRE_OK) {
        *created = window;
        return GYRE_OK;
    }
    gpu_window_retire(window);
    gpu_windows_sweep();
    return error->status;
}

gyre_status gpu_window_create(struct gpu_window **created, const struct gpu *gpu, int rank,
                              int size, size_t bytes, struct shared_mem *region,
                              struct error *error)
{
    return create(created, (struct gpu_window){.device = gpu->device, .size = size}, rank, bytes,
                  region, error);
}

gyre_status gpu_window_create_on_host(struct gpu_window **created, const struct gpu *gpu, int rank,
                                      int size, size_t bytes, struct shared_mem *region,
                                      struct error *error)
{
    return create(created,
                  (struct gpu_window){.device = gpu->device, .size = size, .on_host = true}, rank,
                  bytes, region, error);
}

gyre_status gpu_window_create_for_nic(struct gpu_window **created, struct device *device,
                                      size_t bytes, struct error *error)
{
    return create(created, (struct gpu_window){.device = device, .size = 1}, 0, bytes, NULL, error);
}

gyre_status gpu_window_attach(struct gpu_window *window, int peer, const uint8_t uuid[16],
                              const struct shared_mem *region, struct error *error)
{
    const struct driver *driver = window->device->driver;
    if (region->memory != GYRE_GPU || region->bytes != window->stride)
        return error_set(error, GYRE_ERR_MISMATCH, "its region is not of the agreed size");

    ENTER_DEVICE(window->device);
    CUmemGenericAllocationHandle memory = 0;
    bool ok = (window->on_host ||
               device_check_peer(window->device, uuid, &window->crosses_pcie, error) == GYRE_OK) &&
              CUDA(driver, cuMemImportFromShareableHandle, &memory,
                   as_pointer((uint64_t)region->fd), BY_DESCRIPTOR);
    if (ok) {
        ok = map(window, peer, memory, error);
        driver->cuMemRelease(memory);
    }
    return ok ? GYRE_OK : error->status;
}

bool gpu_window_crosses_pcie(const struct gpu_window *window)
{
    return window->crosses_pcie;
}

struct gpu_open_buffer gpu_window_span(const struct gpu_window *window)
{
    return (struct gpu_open_buffer){.window = as_pointer(window->base), .stride = window->stride};
}

void gpu_window_publish(struct gpu_window *window, uint64_t key)
{
    pthread_mutex_lock(&keyed_lock);
    window->key = key | UINT64_C(1) << 63; /* unlike the driver's ids of allocations */
    list_append(&keyed_windows, &window->node);
    pthread_mutex_unlock(&keyed_lock);
}

uint64_t gpu_window_key_at(CUdeviceptr address, struct gpu_own_region *region)
{
    uint64_t key = 0;
    pthread_mutex_lock(&keyed_lock);
    list_for_each (window, &keyed_windows, struct gpu_window, node) {
        const CUdeviceptr base = place_of(window, window->rank);
        if (address - base >= window->stride)
            continue;
        key = window->key;
        if (region)
            *region = (struct gpu_own_region){base, window->stride, window->rank};
    }
    pthread_mutex_unlock(&keyed_lock);
    return key;
}

struct gpu_window *gpu_window_hold(const struct device *device, uint64_t key, int rank)
{
    struct gpu_window *found = NULL;
    pthread_mutex_lock(&keyed_lock);
    list_for_each (window, &keyed_windows, struct gpu_window, node) {
        if (window->key == key && window->device == device && window->mapped[rank])
            found = window;
    }
    if (found)
        atomic_fetch_add(&found->holds[rank], 1);
    pthread_mutex_unlock(&keyed_lock);
    return found;
}

void gpu_window_retire(struct gpu_window *window)
{
    if (window->key) {
        pthread_mutex_lock(&keyed_lock);
        list_remove(&window->node);
        pthread_mutex_unlock(&keyed_lock);
    }
    retired_add(&retired_windows, &window->retired);
    gpu_ask_for_sweep();
}

static void unmap(struct gpu_window *window, int rank)
{
    if (!window->mapped[rank])
        return;
    ENTER_DEVICE(window->device);
    window->device->driver->cuMemUnmap(place_of(window, rank), window->stride);
    window->mapped[rank] = false;
}

void gpu_window_unmap(struct gpu_window *window)
{
    for (int rank = 0; rank < window->size; rank++)
        unmap(window, rank);
}

static bool free_window(struct list *node)
{
    struct gpu_window *window = container_of(node, struct gpu_window, retired);
    const struct device *device = window->device;
    bool held = false;
    for (int rank = 0; rank < window->size; rank++) {
        if (atomic_load(&window->holds[rank]) > 0)
            held = true;
        else if (window->mapped[rank] && device_lives(device))
            unmap(window, rank);
    }
    if (held)
        return false;
    if (window->base && device_lives(device)) {
        ENTER_DEVICE(device);
        device->driver->cuMemAddressFree(window->base, (size_t)window->size * window->stride);
    }
    free(window);
    return true;
}

void gpu_windows_sweep(void)
{
    retired_sweep(&retired_windows, free_window);
}
