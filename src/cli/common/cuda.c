#include "cli/common/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#define QUOTE(name) #name

struct libcuda libcuda;

static void *library;
static char failure[256];

static void load(void)
{
    const char *last = NULL;
    CUresult result = CUDA_SUCCESS;
#define OR_LACKS(name) || !(*(void **)&libcuda.name = dlsym(library, last = QUOTE(name)))
    if (!(library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)))
        (void)snprintf(failure, sizeof failure, "no CUDA driver: %s", dlerror());
    else if (0 LIBCUDA_FUNCTIONS(OR_LACKS))
        (void)snprintf(failure, sizeof failure, "the CUDA driver is too old: it lacks %s", last);
    else if ((result = libcuda.cuInit(0)) != CUDA_SUCCESS)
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
