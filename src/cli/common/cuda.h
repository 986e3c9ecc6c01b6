/* The CUDA driver as an application sees it, loaded at run time so that a program starts on a
 * machine without one. For the benchmarks and the GPU tests; the library has its own loader. Any
 * thread. */
#pragma once

#include <cuda.h>

/* cuda.h's macros rename some of these (cuMemAlloc to cuMemAlloc_v2): the field, its uses and the
 * symbol that is looked up all follow. */
#define LIBCUDA_FUNCTIONS(X)                                                                       \
    X(cuInit)                                                                                      \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxSetCurrent)                                                                             \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemGetInfo)                                                                                \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphGetNodes)                                                                             \
    X(cuGraphUpload)                                                                               \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphExecDestroy)                                                                          \
    X(cuGraphDestroy)                                                                              \
    X(cuDriverGetVersion)                                                                          \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuFuncGetAttribute)                                                                          \
    X(cuLaunchKernelEx)                                                                            \
    X(cuLaunchHostFunc)

struct libcuda {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator */
#define LIBCUDA_FIELD(name) __typeof__(name) *name;
    LIBCUDA_FUNCTIONS(LIBCUDA_FIELD)
#undef LIBCUDA_FIELD
};

/* Called as libcuda.cuMemAlloc(...), once libcuda_load has succeeded. */
extern struct libcuda libcuda;

/* Loads libcuda.so.1 and calls cuInit, once. Returns NULL, or why there is no GPU to use. Any
 * thread may call it. A child that is forked afterwards cannot use CUDA. */
const char *libcuda_load(void);

/* A function that the table lacks, or NULL. Only after libcuda_load has succeeded. */
void *libcuda_find(const char *symbol);

/* "CUDA_ERROR_OUT_OF_MEMORY". */
const char *libcuda_error_name(CUresult result);
