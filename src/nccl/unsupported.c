/* What Gyre lacks: the device API, one-sided operations with signals, and encryption. Clients link
 * to these even where they do not call them, and ncclCommQueryProperties warns them off. */
#include "nccl/group.h"

static ncclResult_t refuse_device_api(const char *function)
{
    return fail(ncclInvalidUsage, function,
                "Gyre does not have NCCL's device API; run this program on NVIDIA's library");
}

/* Like any bad operation, it keeps its group from starting. */
static ncclResult_t refuse_signals(const char *function)
{
    return group_note(
        fail(ncclInvalidUsage, function,
             "Gyre does not have NCCL's one-sided operations; use ncclSend and ncclRecv"));
}

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config)
{
    if (config && !IS_INITIALIZED(config, mode))
        return fail(ncclInvalidArgument, __func__,
                    "start the config from NCCL_ENCRYPTION_CONFIG_INITIALIZER");
    if (!config || config->mode == NCCL_ENCRYPTION_MODE_NONE)
        return ncclSuccess;
    if (config->mode != NCCL_ENCRYPTION_MODE_PSK)
        return fail(ncclInvalidArgument, __func__, "mode %d is unknown", config->mode);
    return fail(ncclInvalidUsage, __func__,
                "Gyre has no encryption: ranks prove a key, but their data travels as it is");
}

/* Plain arithmetic, which cannot refuse: a slot holds 8 bytes. */
int ncclLLA2ACalcSlots(int elements, int element_bytes)
{
    return (int)(elements * ((element_bytes + INT64_C(7)) / 8));
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t *requirements,
                               ncclDevComm_t *device_comm)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t *device_comm)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int peer, void **pointer)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **pointer)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **pointer)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset,
                                          ncclMultimemHandle_t multimem, void **pointer)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, ncclCftLeId *endpoint,
                                         size_t *endpoint_offset)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer,
                                     ncclCftLeId *endpoint, size_t *endpoint_offset)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclTeam_t team,
                                    ncclCftLeId *endpoint, size_t *endpoint_offset)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int barriers,
                                             ncclLsaBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *requirement)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int barriers,
                                             ncclGinBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *requirement)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGinOutboxCreateRequirement(int blocks, int size_log2, void *handle,
                                            ncclDevResourceRequirements_t *requirement)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t team, int blocks, int size_log2,
                                              void *handle,
                                              ncclDevResourceRequirements_t *requirement)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle_t *handle,
                                        ncclDevResourceRequirements_t *requirement)
{
    return refuse_device_api(__func__);
}

ncclResult_t ncclPutSignal(const void *in, size_t count, ncclDataType_t dtype, int peer,
                           ncclWindow_t window, size_t offset, int signal, int context,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream)
{
    return refuse_signals(__func__);
}

ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                        cudaStream_t stream)
{
    return refuse_signals(__func__);
}

ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
                            cudaStream_t stream)
{
    return refuse_signals(__func__);
}

/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */

PROFILED(ncclSetEncryption);
PROFILED(ncclLLA2ACalcSlots);
PROFILED(ncclDevCommCreate);
PROFILED(ncclDevCommDestroy);
PROFILED(ncclGetLsaDevicePointer);
PROFILED(ncclGetPeerDevicePointer);
PROFILED(ncclGetLsaMultimemDevicePointer);
PROFILED(ncclGetMultimemDevicePointer);
PROFILED(ncclGetMultimemDeviceLeInfo);
PROFILED(ncclGetPeerDeviceLeInfo);
PROFILED(ncclGetCftDeviceLeInfo);
PROFILED(ncclLsaBarrierCreateRequirement);
PROFILED(ncclGinBarrierCreateRequirement);
PROFILED(ncclGinOutboxCreateRequirement);
PROFILED(ncclGinInboxA2ACreateRequirement);
PROFILED(ncclLLA2ACreateRequirement);
PROFILED(ncclPutSignal);
PROFILED(ncclSignal);
PROFILED(ncclWaitSignal);
