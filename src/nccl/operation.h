/* A collective or a message, as a value that a group can keep until its end. Any thread. */
#pragma once

#include "nccl/comm.h"

enum operation_kind {
    ALLREDUCE,
    REDUCE,
    REDUCESCATTER,
    BROADCAST,
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    SEND,
    RECEIVE
};

struct operation {
    const char *function;
    enum operation_kind kind;
    ncclComm_t handle;
    struct comm *comm; /* while it is held */
    cudaStream_t stream;
    const void *in;
    void *out;
    size_t count;
    ncclDataType_t dtype;
    ncclRedOp_t op;
    int peer;                 /* or the root */
    cudaEvent_t launch_event; /* or NULL */

    cudaStream_t joined; /* in a group: the stream that this operation has been moved from */
    bool joins;          /* it is the first of its communicator to have been moved from there */

    struct scaling scaling; /* for an `op` that is not built in, which may be destroyed meanwhile */
};

/* Both need the communicator held. The first also fills in `scaling`, and what it takes from
 * `config`, which may be NULL. */
ncclResult_t operation_check(struct operation *operation, const ncclCollConfig_t *config);
ncclResult_t operation_submit(const struct operation *operation);
