#include "nccl/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

/* X(field, symbol, parameters). Declared here, so that the library builds without the toolkit. Each
 * returns 0 for success. */
#define CALLS(X)                                                                                   \
    X(init, cuInit, unsigned flags)                                                                \
    X(name_error, cuGetErrorName, int result, const char **name)                                   \
    X(get_context, cuCtxGetCurrent, void **context)                                                \
    X(set_context, cuCtxSetCurrent, void *context)                                                 \
    X(get_device, cuCtxGetDevice, int *device)                                                     \
    X(retain_primary, cuDevicePrimaryCtxRetain, void **context, int device)                        \
    X(allocate, cuMemAlloc_v2, uint64_t *address, size_t bytes)                                    \
    X(free, cuMemFree_v2, uint64_t address)                                                        \
    X(find_capture, cuStreamGetCaptureInfo_v2, cudaStream_t stream, int *status,                   \
      unsigned long long *capture, void *graph, void *dependencies, size_t *count)                 \
    X(create_event, cuEventCreate, cudaEvent_t *event, unsigned flags)                             \
    X(record, cuEventRecord, cudaEvent_t event, cudaStream_t stream)                               \
    X(await, cuStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags)            \
    X(destroy_event, cuEventDestroy_v2, cudaEvent_t event)

static struct {
#define POINTER(field, symbol, ...) int (*(field))(__VA_ARGS__);
    CALLS(POINTER)
    int (*find_bus_id)(char *text, int room, int device); /* may be NULL */
} driver;

enum {
    EVENT_WITHOUT_TIMING = 2
};

static char obstacle[TEXT_BYTES / 2];

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
#define AND_LOAD(field, symbol, ...) &&(*(void **)&driver.field = dlsym(library, #symbol))
    if (library CALLS(AND_LOAD))
        *(void **)&driver.find_bus_id = dlsym(library, "cuDeviceGetPCIBusId");
    else
        (void)snprintf(obstacle, sizeof obstacle, "there is no CUDA driver here (%s)", dlerror());
}

static bool succeeded(const char *function, int result, const char *attempt)
{
    if (result == 0)
        return true;
    const char *name = NULL;
    driver.name_error(result, &name);
    fail(ncclUnhandledCudaError, function, "cannot %s: %s (%d)", attempt,
         name ? name : "an unknown error", result);
    return false;
}

static bool get_context(const char *function, void **context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    if (obstacle[0]) {
        fail(ncclUnhandledCudaError, function, "%s", obstacle);
        return false;
    }
    return succeeded(function, driver.init(0), "start the CUDA driver") &&
           succeeded(function, driver.get_context(context), "find the current context");
}

/* The context is never released: the application's memory is about to live there. */
static bool use_primary(const char *function, int device)
{
    void *context = NULL;
    return succeeded(function, driver.retain_primary(&context, device), "open the device") &&
           succeeded(function, driver.set_context(context), "make the device current");
}

static bool have_context(const char *function)
{
    void *context = NULL;
    return get_context(function, &context) && (context || use_primary(function, 0));
}

static ncclResult_t result_if(bool ok)
{
    return ok ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t driver_current_device(const char *function, int *device, void **context)
{
    return result_if(have_context(function) && get_context(function, context) &&
                     succeeded(function, driver.get_device(device), "find the current device"));
}

ncclResult_t driver_enter(const char *function, int device, void **before)
{
    return result_if(get_context(function, before) && use_primary(function, device));
}

void driver_leave(void *before)
{
    driver.set_context(before);
}

static bool enter_context(const char *function, void *context, void **before)
{
    return succeeded(function, driver.get_context(before), "find the current context") &&
           succeeded(function, driver.set_context(context),
                     "make the communicator's device current");
}

ncclResult_t driver_find_capture(const char *function, void *context, cudaStream_t stream,
                                 unsigned long long *capture)
{
    void *before = NULL;
    if (!enter_context(function, context, &before))
        return ncclUnhandledCudaError;
    int status = 0;
    bool ok = succeeded(function, driver.find_capture(stream, &status, capture, NULL, NULL, NULL),
                        "ask whether a stream is being captured");
    if (status == 0)
        *capture = 0;
    driver_leave(before);
    return result_if(ok);
}

ncclResult_t driver_record(const char *function, void *context, cudaEvent_t event,
                           cudaStream_t stream)
{
    void *before = NULL;
    if (!enter_context(function, context, &before))
        return ncclUnhandledCudaError;
    bool ok = succeeded(function, driver.record(event, stream), "record the event");
    driver_leave(before);
    return result_if(ok);
}

ncclResult_t driver_link_streams(const char *function, void *context, cudaStream_t from,
                                 cudaStream_t to)
{
    void *before = NULL;
    if (!enter_context(function, context, &before))
        return ncclUnhandledCudaError;
    cudaEvent_t event = NULL;
    bool ok =
        succeeded(function, driver.create_event(&event, EVENT_WITHOUT_TIMING), "create an event") &&
        succeeded(function, driver.record(event, from), "record an event") &&
        succeeded(function, driver.await(to, event, 0), "make one stream wait for another");
    if (event)
        driver.destroy_event(event); /* the wait outlives it */
    driver_leave(before);
    return result_if(ok);
}

int driver_find_nvml_index(int device)
{
    char bus_id[32];
    if (!driver.find_bus_id || driver.find_bus_id(bus_id, sizeof bus_id, device) != 0)
        return -1;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return -1;

    /* Each returns 0 for success. */
    int (*start)(void) = NULL, (*stop)(void) = NULL;
    int (*find)(const char *bus_id, void **handle) = NULL;
    int (*get_index)(void *handle, unsigned *index) = NULL;
    *(void **)&start = dlsym(library, "nvmlInit_v2");
    *(void **)&stop = dlsym(library, "nvmlShutdown");
    *(void **)&find = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
    *(void **)&get_index = dlsym(library, "nvmlDeviceGetIndex");

    int found = -1;
    if (start && stop && find && get_index && start() == 0) {
        void *handle = NULL;
        unsigned index = 0;
        if (find(bus_id, &handle) == 0 && get_index(handle, &index) == 0)
            found = (int)index;
        stop();
    }
    dlclose(library);
    return found;
}

ncclResult_t driver_allocate(const char *function, size_t bytes, void **buffer)
{
    uint64_t address = 0;
    bool ok = have_context(function) &&
              succeeded(function, driver.allocate(&address, bytes), "allocate GPU memory");
    if (ok)
        *buffer = (void *)(uintptr_t)address;
    return result_if(ok);
}

ncclResult_t driver_free(const char *function, void *buffer)
{
    return result_if(have_context(function) &&
                     succeeded(function, driver.free((uintptr_t)buffer), "free GPU memory"));
}
