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

#define DEFINE_COLLECTIVE(name, name_with_config, what, reduction, root, ...)                      \
    ncclResult_t name(const void *in, void *out, size_t count, ncclDataType_t dtype, __VA_ARGS__,  \
                      cudaStream_t stream)                                                         \
    {                                                                                              \
        return SUBMIT(what, NULL, .in = in, .out = out, .op = (reduction), .peer = (root));        \
    }                                                                                              \
    ncclResult_t name_with_config(const void *in, void *out, size_t count, ncclDataType_t dtype,   \
                                  __VA_ARGS__, cudaStream_t stream,                                \
                                  const ncclCollConfig_t *config)                                  \
    {                                                                                              \
        return SUBMIT(what, config, .in = in, .out = out, .op = (reduction), .peer = (root));      \
    }

COLLECTIVE_FUNCTIONS(DEFINE_COLLECTIVE)

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t dtype, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return SUBMIT(BROADCAST, NULL, .in = buffer, .out = buffer, .peer = root);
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
