/* The CUDA driver, loaded at run time. Every call goes through this table, which is the seam at
 * which a test can make the driver lie. Any thread. */
#pragma once

#include "base/error.h"

#include <cuda.h>
#include <stdbool.h>

/* cuda.h names newer versions of these, which older drivers lack. */
#undef cuStreamUpdateCaptureDependencies
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                           unsigned flags);
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count);
CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   size_t count);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count);

#define DRIVER_CALLS(X)                                                                            \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDeviceGetP2PAttribute)                                                                     \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxSetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleGetGlobal)                                                                           \
    X(cuFuncGetAttribute)                                                                          \
    X(cuOccupancyMaxPotentialClusterSize)                                                          \
    X(cuLaunchKernelEx)                                                                            \
    X(cuLaunchKernel)                                                                              \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemGetHandleForAddressRange)                                                               \
    X(cuMemGetAddressRange)                                                                        \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemsetD8Async)                                                                             \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuPointerGetAttribute)                                                                       \
    X(cuStreamCreate)                                                                              \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamGetId)                                                                               \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamGetCaptureInfo_v2)                                                                   \
    X(cuStreamUpdateCaptureDependencies)                                                           \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuUserObjectCreate)                                                                          \
    X(cuUserObjectRelease)                                                                         \
    X(cuGraphRetainUserObject)                                                                     \
    X(cuGraphAddEventRecordNode)                                                                   \
    X(cuGraphAddDependencies)                                                                      \
    X(cuGraphRemoveDependencies)

/* These are NULL where the driver has no green contexts. */
#if CUDA_VERSION >= 12040
#define GREEN_CONTEXT_CALLS(X) X(cuStreamGetGreenCtx) X(cuGreenCtxGetDevResource)
#else
#define GREEN_CONTEXT_CALLS(X)
#endif

struct driver {
#define POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    DRIVER_CALLS(POINTER)
    GREEN_CONTEXT_CALLS(POINTER)
#undef POINTER
};

/* Loads and initialises the driver, once. An application's thread. */
gyre_status driver_load(const struct driver **driver, struct error *error);

/* Whether `result` is success; if not, fills `error`. Any thread. */
bool driver_succeeded(const struct driver *driver, CUresult result, const char *call,
                      struct error *error);

/* Makes a call, with `error` in scope, and says whether it succeeded. */
#define CUDA(driver, call, ...) driver_succeeded(driver, (driver)->call(__VA_ARGS__), #call, error)
