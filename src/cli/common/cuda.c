#include "cli/common/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#define QUOTE(name) #name
#define SYMBOL_OF(name) QUOTE(name)

struct libcuda libcuda;

static void *library;
static char failure[256];

static void *find(const char *symbol)
{
    void *function = dlsym(library, symbol);
    if (!function)
        (void)snprintf(failure, sizeof failure, "the CUDA driver is too old: it lacks %s", symbol);
    return function;
}

static void load(void)
{
    library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        (void)snprintf(failure, sizeof failure, "no CUDA driver: %s", dlerror());
        return;
    }
#define FIND(name) libcuda.name = (__typeof__(libcuda.name))find(SYMBOL_OF(name));
    LIBCUDA_FUNCTIONS(FIND)
#undef FIND
    if (failure[0])
        return;

    CUresult result = libcuda.cuInit(0);
    if (result != CUDA_SUCCESS)
        (void)snprintf(failure, sizeof failure, "cuInit failed: %s", libcuda_error_name(result));
}

const char *libcuda_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return failure[0] ? failure : NULL;
}

void *libcuda_find(const char *symbol)
{
    return dlsym(library, symbol);
}

const char *libcuda_error_name(CUresult result)
{
    const char *name = NULL;
    libcuda.cuGetErrorName(result, &name);
    return name ? name : "an unknown CUDA error";
}
