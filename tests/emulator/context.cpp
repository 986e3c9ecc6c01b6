/* Devices, and the primary context of each. */
#include "model.h"

#include <cstdio>
#include <cstring>

static thread_local CUcontext current;

static CUresult check_context(CUcontext context)
{
    for (const CUctx_st &known : world().contexts) {
        if (&known == context)
            return known.id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult context_current(CUcontext *context)
{
    *context = current;
    return check_context(current);
}

CUresult context_of_device(CUdevice ordinal, CUcontext *context)
{
    if (size_t(ordinal) >= world().contexts.size())
        return CUDA_ERROR_INVALID_DEVICE;
    *context = &world().contexts[ordinal];
    return CUDA_SUCCESS;
}

/* ---- Devices ---- */

CUresult cuDeviceGetCount(int *count)
{
    ENTER();
    *count = int(world().contexts.size());
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_of_device(ordinal, &context));
    *device = context->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_of_device(device, &context));
    (void)snprintf(name, capacity, "%s", EMULATOR_DEVICE_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_of_device(device, &context));
    memset(uuid->bytes, 0xE0, sizeof uuid->bytes);
    uuid->bytes[sizeof uuid->bytes - 1] = char(context->device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_of_device(device, &context));
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = world().knobs.processors;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = world().knobs.clusters ? 9 : 8;
        break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        *value = 1;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *value = world().knobs.gpudirect != GPUDIRECT_NONE;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *value = world().knobs.gpudirect > GPUDIRECT_UNORDERED
                     ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
                     : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
        break;
    default:
        *value = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *reaches, CUdevice device, CUdevice peer)
{
    ENTER();
    CUcontext ours = nullptr, theirs = nullptr;
    TRY(context_of_device(device, &ours));
    TRY(context_of_device(peer, &theirs));
    *reaches = ours != theirs && world().knobs.peer_access;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice /*device*/,
                                 CUdevice /*peer*/)
{
    if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
        return CUDA_ERROR_NOT_SUPPORTED;
    *value = world().knobs.nvlink;
    return CUDA_SUCCESS;
}

/* ---- Contexts ---- */

static void reset(CUcontext context)
{
    stream_await_all(context);
    for (const auto &[handle, stream] : Table<CUstream_st>(world().streams)) {
        if (stream->context == context)
            stream_destroy(stream.get());
    }
    for (const auto &[handle, event] : Table<CUevent_st>(world().events)) {
        if (event->context == context)
            world().events.erase(handle);
    }
    memory_release_all(context);
    context->null_stream = nullptr;
    context->fault = CUDA_SUCCESS;
    context->id = context->retains > 0 ? ++world().last_id : 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER();
    TRY(context_of_device(device, context));
    (*context)->retains++;
    if (!(*context)->id)
        (*context)->id = ++world().last_id;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_of_device(device, &context));
    if (context->retains == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->retains == 0)
        reset(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_of_device(device, &context));
    reset(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    TRY(driver_admit());
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER();
    if (context && check_context(context) == CUDA_ERROR_INVALID_CONTEXT)
        return CUDA_ERROR_INVALID_CONTEXT;
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER();
    TRY(check_context(current));
    *device = current->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    ENTER();
    context = context ? context : current;
    TRY(check_context(context));
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize()
{
    ENTER();
    TRY(check_context(current));
    for (const auto &[handle, stream] : world().streams) {
        if (stream->context == current && capture_is_on(stream.get()))
            return capture_spoil(stream.get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    stream_await_all(current);
    return current->fault;
}
