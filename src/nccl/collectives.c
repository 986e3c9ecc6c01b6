/* The collectives and messages. */
#include "nccl/group.h"

static ncclResult_t submit(struct operation *operation, const ncclCollConfig_t *config)
{
    ncclResult_t result =
        comm_hold(operation->function, operation->handle, WORKING, &operation->comm);
    if (result != ncclSuccess)
        return group_note(result);
    result = operation_check(operation, config);
    if (result == ncclSuccess)
        result = group_is_open() ? group_take_operation(operation) : operation_submit(operation);
    comm_drop(operation->comm);
    return group_note(result);
}

#define SUBMIT(what, config, ...)                                                                  \
    submit(&(struct operation){.function = __func__,                                               \
                               .kind = (what),                                                     \
                               .handle = comm,                                                     \
                               .stream = stream,                                                   \
                               .count = count,                                                     \
                               .dtype = dtype,                                                     \
                               __VA_ARGS__},                                                       \
           config)

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t dtype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(ALLREDUCE, NULL, .in = in, .out = out, .op = op);
}

ncclResult_t ncclAllReduceConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return SUBMIT(ALLREDUCE, config, .in = in, .out = out, .op = op);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t dtype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(REDUCE, NULL, .in = in, .out = out, .op = op, .peer = root);
}

ncclResult_t ncclReduceConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                              ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config)
{
    return SUBMIT(REDUCE, config, .in = in, .out = out, .op = op, .peer = root);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t dtype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(REDUCESCATTER, NULL, .in = in, .out = out, .op = op);
}

ncclResult_t ncclReduceScatterConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                                     ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                     const ncclCollConfig_t *config)
{
    return SUBMIT(REDUCESCATTER, config, .in = in, .out = out, .op = op);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t dtype, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(BROADCAST, NULL, .in = in, .out = out, .peer = root);
}

ncclResult_t ncclBroadcastConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                                 int root, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return SUBMIT(BROADCAST, config, .in = in, .out = out, .peer = root);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t dtype, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return SUBMIT(BROADCAST, NULL, .in = buffer, .out = buffer, .peer = root);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t dtype,
                           ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(ALLGATHER, NULL, .in = in, .out = out);
}

ncclResult_t ncclAllGatherConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                                 ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return SUBMIT(ALLGATHER, config, .in = in, .out = out);
}

ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t dtype,
                          ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(ALLTOALL, NULL, .in = in, .out = out);
}

ncclResult_t ncclAlltoAllConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                                ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config)
{
    return SUBMIT(ALLTOALL, config, .in = in, .out = out);
}

ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t dtype, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(GATHER, NULL, .in = in, .out = out, .peer = root);
}

ncclResult_t ncclGatherConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                              int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config)
{
    return SUBMIT(GATHER, config, .in = in, .out = out, .peer = root);
}

ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t dtype, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(SCATTER, NULL, .in = in, .out = out, .peer = root);
}

ncclResult_t ncclScatterConfig(const void *in, void *out, size_t count, ncclDataType_t dtype,
                               int root, ncclComm_t comm, cudaStream_t stream,
                               const ncclCollConfig_t *config)
{
    return SUBMIT(SCATTER, config, .in = in, .out = out, .peer = root);
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return SUBMIT(SEND, NULL, .in = in, .peer = peer);
}

ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return SUBMIT(RECEIVE, NULL, .out = out, .peer = peer);
}

PROFILED(ncclAllReduce);
PROFILED(ncclAllReduceConfig);
PROFILED(ncclReduce);
PROFILED(ncclReduceConfig);
PROFILED(ncclReduceScatter);
PROFILED(ncclReduceScatterConfig);
PROFILED(ncclBroadcast);
PROFILED(ncclBroadcastConfig);
PROFILED(ncclBcast);
PROFILED(ncclAllGather);
PROFILED(ncclAllGatherConfig);
PROFILED(ncclAlltoAll);
PROFILED(ncclAlltoAllConfig);
PROFILED(ncclGather);
PROFILED(ncclGatherConfig);
PROFILED(ncclScatter);
PROFILED(ncclScatterConfig);
PROFILED(ncclSend);
PROFILED(ncclRecv);
