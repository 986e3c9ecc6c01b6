#include "cli/common/device.h"

#include "cli/common/cuda_call.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static CUdevice device_at(int ordinal)
{
    CUdevice device = 0;
    CUDA(cuDeviceGet, &device, ordinal);
    return device;
}

static bool is_under_mps(void)
{
    /* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which older headers and drivers lack. */
    const CUdevice_attribute mps_enabled = (CUdevice_attribute)133;
    int enabled = 0;
    if (libcuda.cuDeviceGetAttribute(&enabled, mps_enabled, device_at(0)) == CUDA_SUCCESS)
        return enabled;

    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char control[PATH_MAX];
    (void)snprintf(control, sizeof control, "%s/control", folder ? folder : "/tmp/nvidia-mps");
    return access(control, F_OK) == 0;
}

struct device_survey device_survey(void)
{
    struct device_survey survey = {0};
    const char *failure = libcuda_load();
    if (!failure)
        CUDA(cuDeviceGetCount, &survey.count);
    if (survey.count)
        survey.mps = is_under_mps();
    else
        (void)snprintf(survey.why_not, sizeof survey.why_not, "%s",
                       failure ? failure : "CUDA finds no device");
    return survey;
}

void *device_open(int ordinal)
{
    CUcontext context = NULL;
    CUstream stream = NULL;
    CUDA(cuDevicePrimaryCtxRetain, &context, device_at(ordinal));
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

void device_close(int ordinal, void *stream)
{
    CUDA(cuStreamDestroy, stream);
    CUDA(cuCtxSetCurrent, NULL);
    CUDA(cuDevicePrimaryCtxRelease, device_at(ordinal));
}

int device_count_processors(void)
{
    CUdevice device = 0;
    int count = 0;
    CUDA_BY_NAME(cuCtxGetDevice, &device);
    CUDA(cuDeviceGetAttribute, &count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    return count;
}

void *device_allocate(size_t bytes)
{
    CUdeviceptr buffer = 0;
    CUDA(cuMemAlloc, &buffer, bytes);
    return (void *)buffer;
}

void device_free(void *buffer)
{
    CUDA(cuMemFree, (CUdeviceptr)buffer);
}

void device_write(void *stream, void *to_device, const void *from, size_t bytes)
{
    CUDA(cuMemcpyHtoDAsync, (CUdeviceptr)to_device, from, bytes, stream);
    device_wait(stream);
}

void device_read(void *stream, void *to, const void *from_device, size_t bytes)
{
    CUDA(cuMemcpyDtoHAsync, to, (CUdeviceptr)from_device, bytes, stream);
    device_wait(stream);
}

void *device_upload(void *stream, const void *from, size_t bytes)
{
    void *copy = device_allocate(bytes);
    device_write(stream, copy, from, bytes);
    return copy;
}

void device_wait(void *stream)
{
    CUDA(cuStreamSynchronize, stream);
}

void device_copy(void *stream, void *to, const void *from, size_t bytes)
{
    CUDA(cuMemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}

void device_set(void *stream, void *to, unsigned char value, size_t bytes)
{
    CUDA_BY_NAME(cuMemsetD8Async, (CUdeviceptr)to, value, bytes, stream);
}

void device_call_host(void *stream, void (*function)(void *), void *user)
{
    CUDA(cuLaunchHostFunc, stream, function, user);
}

void device_graph_begin(void *stream)
{
    /* In global mode, one rank's capture would forbid calls on the other ranks' threads. */
    CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

void *device_graph_end(void *stream)
{
    CUgraph graph = NULL;
    CUgraphExec ready = NULL;
    CUDA(cuStreamEndCapture, stream, &graph);
    CUDA(cuGraphInstantiateWithFlags, &ready, graph, 0);
    CUDA(cuGraphDestroy, graph);
    /* Otherwise the first launch would upload it, while another rank's kernel is waiting. */
    CUDA(cuGraphUpload, ready, stream);
    device_wait(stream);
    return ready;
}

void device_graph_launch(void *stream, void *graph)
{
    CUDA(cuGraphLaunch, graph, stream);
}

void device_graph_free(void *graph)
{
    CUDA(cuGraphExecDestroy, graph);
}
