#include "gpu/device.h"

#include "base/fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern const char kernel_image[] __attribute__((visibility("hidden"))); /* image.S */

/* For the list, and each device's spares. */
static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct list devices = {&devices, &devices};

struct saved_context device_enter(const struct device *device)
{
    struct saved_context saved_context = {device, .mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    device->driver->cuCtxGetCurrent(&saved_context.before);
    if (saved_context.before != device->context)
        device->driver->cuCtxSetCurrent(device->context);
    device->driver->cuThreadExchangeStreamCaptureMode(&saved_context.mode);
    return saved_context;
}

void device_leave(struct saved_context *saved)
{
    const struct device *device = saved->device;
    device->driver->cuThreadExchangeStreamCaptureMode(&saved->mode);
    if (saved->before != device->context)
        device->driver->cuCtxSetCurrent(saved->before);
}

/* It only guides the choice of a network port, so a driver that will not say is no failure. */
static void read_pci_address(struct device *device)
{
    static const CUdevice_attribute parts[] = {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
                                               CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
                                               CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID};
    int numbers[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (device->driver->cuDeviceGetAttribute(&numbers[i], parts[i], device->ordinal) !=
            CUDA_SUCCESS)
            return;
    }
    (void)snprintf(device->facts.pci_address, sizeof device->facts.pci_address, "%04x:%02x:%02x.0",
                   numbers[0], numbers[1], numbers[2]);
}

static bool read_facts(struct device *device, struct error *error)
{
    const struct driver *driver = device->driver;
    CUuuid uuid;
    int processors = 0, pageable = 0, lanes = 0, threads = 0;
    if (!CUDA(driver, cuCtxGetDevice, &device->ordinal) ||
        !CUDA(driver, cuDeviceGetUuid_v2, &uuid, device->ordinal) ||
        !CUDA(driver, cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
              device->ordinal) ||
        !CUDA(driver, cuDeviceGetAttribute, &lanes, CU_DEVICE_ATTRIBUTE_WARP_SIZE,
              device->ordinal) ||
        !CUDA(driver, cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
              device->ordinal) ||
        !CUDA(driver, cuDeviceGetAttribute, &pageable, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
              device->ordinal))
        return false;
    memcpy(device->facts.uuid, uuid.bytes, sizeof device->facts.uuid);
    device->facts.processors = (uint32_t)processors;
    device->facts.lanes = (uint32_t)lanes;
    device->facts.block_threads = (uint32_t)threads;
    read_pci_address(device);
    device->reads_any_memory = pageable != 0;
    return true;
}

static const struct {
    const char *name; /* the dtype's follows it */
    enum {
        UNTYPED,
        TYPED,
        NORM
    } dtypes;
} kernels[KERNEL_KINDS] = {
#define UNTYPED_ROW(id, name, ...) [KERNEL_##id] = {#name, UNTYPED},
#define TYPED_ROW(id, name, ...) [KERNEL_##id] = {#name, TYPED},
#define NORM_ROW(id, name, ...) [KERNEL_##id] = {#name, NORM},
    KERNEL_TABLE(UNTYPED_ROW, TYPED_ROW, NORM_ROW, )};

/* Asking for a function loads it now. A lazy load at its first launch would wait for the GPU. */
static bool load_kernels(struct device *device, struct error *error)
{
    const struct driver *driver = device->driver;
    if (!device->module && !CUDA(driver, cuModuleLoadData, &device->module, kernel_image)) {
        error_set(error, error->status,
                  "%s; Gyre needs compute capability 8.0, and a driver as new as its nvcc",
                  error->text);
        return false;
    }
    for (int kernel = 0; kernel < KERNEL_KINDS; kernel++) {
        for (gyre_dtype dtype = 0; kernels[kernel].name && (int)dtype < DTYPE_COUNT; dtype++) {
            if (kernels[kernel].dtypes == NORM && !norm_takes(dtype))
                continue;
            char name[64];
            (void)snprintf(name, sizeof name, "%s%s", kernels[kernel].name,
                           kernels[kernel].dtypes == UNTYPED ? "" : dtype_name(dtype));
            if (!CUDA(driver, cuModuleGetFunction, &device->kernels[kernel][dtype], device->module,
                      name))
                return false;
        }
    }
    return CUDA(driver, cuModuleGetGlobal, &device->controls, NULL, device->module, "controls");
}

/* Kernels can do without clusters, so a driver that will not say is no failure. */
static uint32_t largest_cluster(const struct device *device)
{
    const CUlaunchConfig how = {MOST_PIECES, 1, 1, BLOCK_THREADS, 1, 1, .numAttrs = 0};
    int blocks = 0;
    CUresult result = device->driver->cuOccupancyMaxPotentialClusterSize(
        &blocks, device->kernels[KERNEL_RMSNORM_CLUSTER_TWO_SHOT][GYRE_BF16], &how);
    return result == CUDA_SUCCESS ? (uint32_t)blocks : 0;
}

/* Only code for 9.0 and up has clusters and waits for the kernel before it, and only from CUDA 12.3
 * can a graph capture the latter. */
static bool ask_about_code(struct device *device, struct error *error)
{
    const struct driver *driver = device->driver;
    int code = 0, version = 0;
    if (!CUDA(driver, cuFuncGetAttribute, &code, CU_FUNC_ATTRIBUTE_PTX_VERSION,
              device->kernels[KERNEL_PROBE][0]) ||
        !CUDA(driver, cuDriverGetVersion, &version))
        return false;
    device->facts.cluster_blocks = code >= 90 ? largest_cluster(device) : 0;
    device->starts_early = code >= 90 && version >= 12030;
    return true;
}

static struct device *find_or_add(const struct device *wanted, struct error *error)
{
    list_for_each (known, &devices, struct device, node) {
        if (known->context_id == wanted->context_id)
            return known;
    }
    struct device *device = malloc(sizeof *device);
    if (!device) {
        error_no_memory(error);
        return NULL;
    }
    *device = *wanted;
    list_init(&device->spare_pinned);
    list_append(&devices, &device->node);
    return device;
}

/* After a failure the next call goes on with the module that this one has loaded. */
static bool set_up(struct device *device, struct error *error)
{
    if (device->setup_stream)
        return true;
    ENTER_DEVICE(device);
    return read_facts(device, error) && load_kernels(device, error) &&
           ask_about_code(device, error) &&
           CUDA(device->driver, cuStreamCreate, &device->setup_stream, CU_STREAM_NON_BLOCKING);
}

gyre_status device_current(const struct driver *driver, struct device **device, struct error *error)
{
    struct device wanted = {.driver = driver};
    if (!CUDA(driver, cuCtxGetCurrent, &wanted.context))
        return error->status;
    if (!wanted.context &&
        (!CUDA(driver, cuDeviceGet, &wanted.ordinal, 0) ||
         !CUDA(driver, cuDevicePrimaryCtxRetain, &wanted.context, wanted.ordinal)))
        return error->status;
    if (!CUDA(driver, cuCtxGetId, wanted.context, &wanted.context_id))
        return error->status;

    pthread_mutex_lock(&lock);
    struct device *found = find_or_add(&wanted, error);
    bool ready = found && set_up(found, error);
    pthread_mutex_unlock(&lock);
    if (!ready)
        return error->status;
    *device = found;
    return GYRE_OK;
}

bool device_lives(const struct device *device)
{
    unsigned long long id = 0;
    return device->driver->cuCtxGetId(device->context, &id) == CUDA_SUCCESS &&
           id == device->context_id;
}

gyre_status device_read(const struct device *device, void *to, CUdeviceptr from, size_t bytes,
                        struct error *error)
{
    ENTER_DEVICE(device);
    bool ok = CUDA(device->driver, cuMemcpyDtoHAsync, to, from, bytes, device->setup_stream) &&
              CUDA(device->driver, cuStreamSynchronize, device->setup_stream);
    return ok ? GYRE_OK : error->status;
}

gyre_status device_write(const struct device *device, CUdeviceptr to, const void *from,
                         size_t bytes, struct error *error)
{
    ENTER_DEVICE(device);
    bool ok = CUDA(device->driver, cuMemcpyHtoDAsync, to, from, bytes, device->setup_stream) &&
              CUDA(device->driver, cuStreamSynchronize, device->setup_stream);
    return ok ? GYRE_OK : error->status;
}

static bool pin(const struct driver *driver, struct pinned *pinned, struct error *error)
{
    pinned->base =
        mmap(NULL, pinned->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pinned->base == MAP_FAILED) {
        error_system(error, errno, "cannot map %zu bytes to pin", pinned->bytes);
        return false;
    }
    madvise(pinned->base, pinned->bytes, MADV_DONTFORK);
    madvise(pinned->base, pinned->bytes, MADV_HUGEPAGE); /* for the proxy's copies */
    if (!CUDA(driver, cuMemHostRegister, pinned->base, pinned->bytes,
              CU_MEMHOSTREGISTER_DEVICEMAP)) {
        munmap(pinned->base, pinned->bytes);
        return false;
    }
    return true;
}

static struct pinned *locate(struct device *device, struct pinned *pinned, struct error *error)
{
    if (CUDA(device->driver, cuMemHostGetDevicePointer, &pinned->on_device, pinned->base, 0))
        return pinned;
    device_unpin(device, pinned);
    return NULL;
}

struct pinned *device_pin(struct device *device, size_t bytes, struct error *error)
{
    struct pinned *found = NULL;
    pthread_mutex_lock(&lock);
    list_for_each (spare, &device->spare_pinned, struct pinned, node) {
        if (spare->bytes >= bytes && spare->bytes / 4 <= bytes)
            found = spare;
    }
    if (found)
        list_remove(&found->node);
    pthread_mutex_unlock(&lock);
    if (found) {
        memset(found->base, 0, bytes);
        return locate(device, found, error);
    }

    struct pinned *pinned = calloc(1, sizeof *pinned);
    if (!pinned) {
        error_no_memory(error);
        return NULL;
    }
    pinned->bytes = round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
    if (pin(device->driver, pinned, error))
        return locate(device, pinned, error);
    free(pinned);
    return NULL;
}

void device_unpin(struct device *device, struct pinned *pinned)
{
    if (!pinned)
        return;
    pthread_mutex_lock(&lock);
    list_append(&device->spare_pinned, &pinned->node);
    pthread_mutex_unlock(&lock);
}

struct gpu_control *device_take_control(struct device *device, struct error *error)
{
    size_t index = 0;
    while (index < GPU_MAX_CONTROLS && atomic_exchange(&device->control_taken[index], true))
        index++;
    if (index == GPU_MAX_CONTROLS) {
        error_set(error, GYRE_ERR_BUSY,
                  "a CUDA context can have %d communicators, counting destroyed ones whose graphs "
                  "remain",
                  GPU_MAX_CONTROLS);
        return NULL;
    }
    CUdeviceptr control = device->controls + index * sizeof(struct gpu_control);
    if (CUDA(device->driver, cuMemsetD8Async, control, 0, sizeof(struct gpu_control),
             device->setup_stream) &&
        CUDA(device->driver, cuStreamSynchronize, device->setup_stream))
        return as_pointer(control);
    atomic_store(&device->control_taken[index], false);
    return NULL;
}

void device_return_control(struct device *device, const struct gpu_control *control)
{
    size_t index = ((uintptr_t)control - device->controls) / sizeof *control;
    atomic_store(&device->control_taken[index], false);
}

gyre_status device_check_peer(const struct device *device, const uint8_t uuid[16], bool *by_pcie,
                              struct error *error)
{
    const struct driver *driver = device->driver;
    int count = 0;
    if (!CUDA(driver, cuDeviceGetCount, &count))
        return error->status;
    /* Of a device that this process cannot see the driver says nothing; the probe decides. */
    for (int index = 0; index < count; index++) {
        CUdevice other = 0;
        CUuuid its;
        int reaches = 1, has_atomics = 1;
        if (!CUDA(driver, cuDeviceGet, &other, index) ||
            !CUDA(driver, cuDeviceGetUuid_v2, &its, other))
            return error->status;
        if (other == device->ordinal || memcmp(its.bytes, uuid, sizeof its.bytes) != 0)
            continue;
        if (!CUDA(driver, cuDeviceCanAccessPeer, &reaches, device->ordinal, other))
            return error->status;
        if (!reaches)
            return error_set(error, GYRE_ERR_UNSUPPORTED, "the driver reports no peer access");
        /* Only NVLink has them. That guides only thresholds, so no answer is no failure. */
        driver->cuDeviceGetP2PAttribute(
            &has_atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device->ordinal, other);
        *by_pcie |= !has_atomics;
    }
    return GYRE_OK;
}
