/* What the library exports. It follows types.h; or, in a test, NCCL's own header, so that the
 * compiler refuses any difference. meson.build reads the names, to export each a second time. */
#pragma once

/* NOLINTBEGIN(readability-redundant-declaration,readability-inconsistent-declaration-*) */
#pragma GCC visibility push(default)

/* error.c */
ncclResult_t ncclGetVersion(int *version);
const char *ncclGetErrorString(ncclResult_t result);
void ncclResetDebugInit(void);
void ncclResetDebugInitInternal(void);

/* id.c */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id);

/* create.c */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config);
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices);

/* derive.c */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config);
ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *smaller,
                            ncclConfig_t *config, int flags);
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *grown, ncclConfig_t *config);

/* properties.c */
ncclResult_t ncclCommCount(ncclComm_t comm, int *size);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties);
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);

/* state.c */
const char *ncclGetLastError(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);

/* suspend.c */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value);

/* collectives.c */
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t dtype, int root, ncclComm_t comm,
                       cudaStream_t stream);
ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream);

/* A row has two names, of which the second also takes a config; the kind; the reduction and the
 * root, or 0; and the parameters between the dtype and the stream. */
#define COLLECTIVE_FUNCTIONS(X)                                                                    \
    X(ncclAllReduce, ncclAllReduceConfig, ALLREDUCE, op, 0, ncclRedOp_t op, ncclComm_t comm)       \
    X(ncclReduce, ncclReduceConfig, REDUCE, op, root, ncclRedOp_t op, int root, ncclComm_t comm)   \
    X(ncclReduceScatter, ncclReduceScatterConfig, REDUCESCATTER, op, 0, ncclRedOp_t op,            \
      ncclComm_t comm)                                                                             \
    X(ncclBroadcast, ncclBroadcastConfig, BROADCAST, 0, root, int root, ncclComm_t comm)           \
    X(ncclAllGather, ncclAllGatherConfig, ALLGATHER, 0, 0, ncclComm_t comm)                        \
    X(ncclAlltoAll, ncclAlltoAllConfig, ALLTOALL, 0, 0, ncclComm_t comm)                           \
    X(ncclGather, ncclGatherConfig, GATHER, 0, root, int root, ncclComm_t comm)                    \
    X(ncclScatter, ncclScatterConfig, SCATTER, 0, root, int root, ncclComm_t comm)

#define DECLARE_COLLECTIVE(name, name_with_config, kind, reduction, root, ...)                     \
    ncclResult_t name(const void *in, void *out, size_t count, ncclDataType_t dtype, __VA_ARGS__,  \
                      cudaStream_t stream);                                                        \
    ncclResult_t name_with_config(const void *in, void *out, size_t count, ncclDataType_t dtype,   \
                                  __VA_ARGS__, cudaStream_t stream,                                \
                                  const ncclCollConfig_t *config);
COLLECTIVE_FUNCTIONS(DECLARE_COLLECTIVE)

/* group.c */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate);

/* scaling.c */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t dtype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* memory.c */
ncclResult_t ncclMemAlloc(void **buffer, size_t bytes);
ncclResult_t ncclMemFree(void *buffer);
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
                                    ncclWindow_t *window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer);

/* parameters.c */
ncclResult_t ncclParamBind(ncclParamHandle_t *handle, const char *key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t handle, int8_t *value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t handle, int16_t *value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t handle, int32_t *value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t handle, int64_t *value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t handle, uint8_t *value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t handle, uint16_t *value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t handle, uint32_t *value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t handle, uint64_t *value);
ncclResult_t ncclParamGetStr(ncclParamHandle_t handle, const char **value);
ncclResult_t ncclParamGet(ncclParamHandle_t handle, void *value, int room, int *bytes);
ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *length);
ncclResult_t ncclParamGetAllParameterKeys(const char ***keys, int *count);
void ncclParamDumpAll(void);

/* unsupported.c */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config);
int ncclLLA2ACalcSlots(int elements, int element_bytes);

/* These only refuse. A row is a name and its parameters. */
#define DEVICE_API_FUNCTIONS(X)                                                                    \
    X(ncclDevCommCreate, ncclComm_t comm, const ncclDevCommRequirements_t *requirements,           \
      ncclDevComm_t *device_comm)                                                                  \
    X(ncclDevCommDestroy, ncclComm_t comm, const ncclDevComm_t *device_comm)                       \
    X(ncclGetLsaDevicePointer, ncclWindow_t window, size_t offset, int peer, void **pointer)       \
    X(ncclGetPeerDevicePointer, ncclWindow_t window, size_t offset, int peer, void **pointer)      \
    X(ncclGetLsaMultimemDevicePointer, ncclWindow_t window, size_t offset, void **pointer)         \
    X(ncclGetMultimemDevicePointer, ncclWindow_t window, size_t offset,                            \
      ncclMultimemHandle_t multimem, void **pointer)                                               \
    X(ncclGetMultimemDeviceLeInfo, ncclWindow_t window, size_t offset, ncclCftLeId *endpoint,      \
      size_t *endpoint_offset)                                                                     \
    X(ncclGetPeerDeviceLeInfo, ncclWindow_t window, size_t offset, int peer,                       \
      ncclCftLeId *endpoint, size_t *endpoint_offset)                                              \
    X(ncclGetCftDeviceLeInfo, ncclWindow_t window, size_t offset, int peer, ncclTeam_t team,       \
      ncclCftLeId *endpoint, size_t *endpoint_offset)                                              \
    X(ncclLsaBarrierCreateRequirement, ncclTeam_t team, int barriers,                              \
      ncclLsaBarrierHandle_t *handle, ncclDevResourceRequirements_t *requirement)                  \
    X(ncclGinBarrierCreateRequirement, ncclComm_t comm, ncclTeam_t team, int barriers,             \
      ncclGinBarrierHandle_t *handle, ncclDevResourceRequirements_t *requirement)                  \
    X(ncclGinOutboxCreateRequirement, int blocks, int size_log2, void *handle,                     \
      ncclDevResourceRequirements_t *requirement)                                                  \
    X(ncclGinInboxA2ACreateRequirement, ncclTeam_t team, int blocks, int size_log2, void *handle,  \
      ncclDevResourceRequirements_t *requirement)                                                  \
    X(ncclLLA2ACreateRequirement, int blocks, int slots, ncclLLA2AHandle_t *handle,                \
      ncclDevResourceRequirements_t *requirement)
#define ONE_SIDED_FUNCTIONS(X)                                                                     \
    X(ncclPutSignal, const void *in, size_t count, ncclDataType_t dtype, int peer,                 \
      ncclWindow_t window, size_t offset, int signal, int context, unsigned flags,                 \
      ncclComm_t comm, cudaStream_t stream)                                                        \
    X(ncclSignal, int peer, int signal, int context, unsigned flags, ncclComm_t comm,              \
      cudaStream_t stream)                                                                         \
    X(ncclWaitSignal, int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,                   \
      cudaStream_t stream)

#define DECLARE_REFUSAL(name, ...) ncclResult_t name(__VA_ARGS__);
DEVICE_API_FUNCTIONS(DECLARE_REFUSAL)
ONE_SIDED_FUNCTIONS(DECLARE_REFUSAL)

#pragma GCC visibility pop
/* NOLINTEND(readability-redundant-declaration,readability-inconsistent-declaration-*) */
