#include "device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

/* Declared here, so that the extension builds without CUDA's headers. Each returns 0 on success. */
static struct {
    int (*init)(unsigned flags);
    int (*count_devices)(int *count);
    int (*get_device)(int *device, int ordinal);
    int (*retain_primary)(void **context, int device);
    int (*get_context)(void **context);
    int (*set_context)(void *context);
    int (*device_of_context)(int *device);
    int (*synchronize)(void);
    int (*is_capturing)(void *stream, int *status);
} driver;

static bool loaded;
static __thread void *context_to_restore;

static void load(void)
{
    const struct {
        void *field;
        const char *symbol;
    } calls[] = {{&driver.init, "cuInit"},
                 {&driver.count_devices, "cuDeviceGetCount"},
                 {&driver.get_device, "cuDeviceGet"},
                 {&driver.retain_primary, "cuDevicePrimaryCtxRetain"},
                 {&driver.get_context, "cuCtxGetCurrent"},
                 {&driver.set_context, "cuCtxSetCurrent"},
                 {&driver.device_of_context, "cuCtxGetDevice"},
                 {&driver.synchronize, "cuCtxSynchronize"},
                 {&driver.is_capturing, "cuStreamIsCapturing"}};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    loaded = library;
    for (size_t i = 0; loaded && i < sizeof calls / sizeof calls[0]; i++)
        loaded = (*(void **)calls[i].field = dlsym(library, calls[i].symbol));
}

bool device_driver_is_loaded(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return library && dlclose(library) == 0;
}

/* Its reference is kept, as the CUDA runtime keeps its own. */
static void *primary_context(int ordinal)
{
    int device;
    void *context;
    return driver.get_device(&device, ordinal) || driver.retain_primary(&context, device) ? NULL
                                                                                          : context;
}

const char *device_enter(int *device, int local_rank)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!HAVE_KERNELS)
        return "this build of Gyre has no GPU kernels, as it found no nvcc";
    pthread_once(&once, load);
    if (!loaded)
        return "there is no CUDA driver here";
    int count = 0, current = CURRENT_DEVICE;
    if (driver.init(0) || driver.count_devices(&count) || count == 0)
        return "the CUDA driver finds no GPU, or was started before this process was forked";
    if (*device >= count)
        return "there are fewer visible GPUs than that";

    void *context = NULL;
    if (driver.get_context(&context) || (context && driver.device_of_context(&current)))
        return "this thread's CUDA context does not work";
    context_to_restore = context;
    bool chosen = *device == CURRENT_DEVICE;
    if (chosen)
        *device = context ? current : local_rank % count;
    if (*device != current && !(context = primary_context(*device)))
        return "the CUDA driver cannot make a context on the GPU";
    if (chosen)
        context_to_restore = context;
    return driver.set_context(context) ? "the CUDA driver cannot make the GPU's context current"
                                       : NULL;
}

void device_leave(void)
{
    driver.set_context(context_to_restore);
}

void device_synchronize(int device)
{
    if (device_enter(&device, 0) == NULL) {
        driver.synchronize();
        device_leave();
    }
}

/* The default stream never is, and asking about it can spoil another stream's capture. */
bool device_stream_is_capturing(void *stream)
{
    int status = 0;
    return stream && driver.is_capturing(stream, &status) == 0 && status != 0;
}
