#include "gpu/driver.h"

#include "base/fork.h"

#include <dlfcn.h>
#include <pthread.h>

#define QUOTE(name) #name

bool driver_succeeded(const struct driver *driver, CUresult result, const char *call,
                      struct error *error)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL;
    driver->cuGetErrorName(result, &name);
    error_set(error, result == CUDA_ERROR_OUT_OF_MEMORY ? GYRE_ERR_NO_MEMORY : GYRE_ERR_CUDA,
              "%s failed with %s (%d)", call, name ? name : "an unknown error", (int)result);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        error->refusal = REFUSAL_GPU_MEMORY;
    return false;
}

static gyre_status load(struct driver *driver, struct error *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(error, GYRE_ERR_UNSUPPORTED, "there is no CUDA driver here (%s)",
                         dlerror());
    /* cuda.h's macros turn a name into that of its current version before it is quoted. */
    const char *last = NULL;
#define OR_LACKS(name) || !(*(void **)&driver->name = dlsym(library, last = QUOTE(name)))
    if (false DRIVER_CALLS(OR_LACKS))
        return error_set(error, GYRE_ERR_UNSUPPORTED,
                         "the CUDA driver lacks %s; Gyre needs one for CUDA 12 or later", last);
#define LOOK_UP(name) *(void **)&driver->name = dlsym(library, QUOTE(name));
    GREEN_CONTEXT_CALLS(LOOK_UP)
#undef LOOK_UP
    if (!CUDA(driver, cuInit, 0))
        return error_set(error, GYRE_ERR_UNSUPPORTED, "there is no usable GPU: %s", error->text);
    return GYRE_OK;
}

gyre_status driver_load(const struct driver **driver, struct error *error)
{
    static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct driver table;
    static RESET_AT_FORK bool loaded;

    pthread_mutex_lock(&lock);
    gyre_status status = loaded ? GYRE_OK : load(&table, error);
    loaded = status == GYRE_OK;
    pthread_mutex_unlock(&lock);
    if (status == GYRE_OK)
        *driver = &table;
    return status;
}
