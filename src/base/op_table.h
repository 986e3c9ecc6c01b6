/* The table of operations: each kind's number, names and shape. Constant, so for any thread. C and
 * CUDA C++ both read this. */
#pragma once

#include <stdbool.h>

enum op_trait {
    OP_COLLECTIVE = 1 << 0,
    OP_REDUCES = 1 << 1,
    OP_FROM_ROOT = 1 << 2, /* only the root has an input */
    OP_TO_ROOT = 1 << 3,   /* only the root has an output */
    OP_IN_BLOCKS = 1 << 4, /* the input has a block for each rank */
    OP_OUT_BLOCKS = 1 << 5,
    OP_REDUCTION = OP_COLLECTIVE | OP_REDUCES,
    OP_ROOTED = OP_FROM_ROOT | OP_TO_ROOT,
    OP_BLOCKS = OP_IN_BLOCKS | OP_OUT_BLOCKS
};

/* X(id, number, name in traces, name in messages, pattern, traits) makes KIND_id and TRACE_id.
 * Trace files store the number, so a new row goes last and takes the next. The pattern is the kind
 * whose plans and kernels move the data. */
#define OP_TABLE(X)                                                                                \
    X(ALLREDUCE, 1, "allreduce", "allreduce", ALLREDUCE, OP_REDUCTION)                             \
    X(REDUCE, 2, "reduce", "reduce", REDUCE, OP_REDUCTION | OP_TO_ROOT)                            \
    X(REDUCESCATTER, 3, "reducescatter", "reducescatter", REDUCESCATTER,                           \
      OP_REDUCTION | OP_IN_BLOCKS)                                                                 \
    X(BROADCAST, 4, "broadcast", "broadcast", BROADCAST, OP_COLLECTIVE | OP_FROM_ROOT)             \
    X(ALLGATHER, 5, "allgather", "allgather", ALLGATHER, OP_COLLECTIVE | OP_OUT_BLOCKS)            \
    X(GATHER, 6, "gather", "gather", GATHER, OP_COLLECTIVE | OP_OUT_BLOCKS | OP_TO_ROOT)           \
    X(SCATTER, 7, "scatter", "scatter", SCATTER, OP_COLLECTIVE | OP_IN_BLOCKS | OP_FROM_ROOT)      \
    X(ALLTOALL, 8, "alltoall", "alltoall", ALLTOALL, OP_COLLECTIVE | OP_BLOCKS)                    \
    X(BARRIER, 9, "barrier", "barrier", BARRIER, OP_COLLECTIVE)                                    \
    X(SEND, 10, "send", "a send", SEND, 0)                                                         \
    X(RECEIVE, 11, "recv", "a receive", RECEIVE, 0)                                                \
    X(RMSNORM, 12, "rmsnorm", "allreduce_rmsnorm", ALLREDUCE, OP_REDUCTION)                        \
    X(DISPATCH, 13, "dispatch", "dispatch", ALLTOALL, OP_COLLECTIVE | OP_BLOCKS)                   \
    X(PUT, 14, "put", "a put", PUT, 0)                                                             \
    X(GET, 15, "get", "a get", GET, 0)

enum op_kind {
#define ROW(id, number, ...) KIND_##id = (number),
    OP_TABLE(ROW)
#undef ROW
    OP_KINDS
};

struct op_info {
    const char *trace_name, *name;
    enum op_kind pattern;
    unsigned traits;
};

/* Row 0 stands for every number that is no kind, as a peer or a file may give. */
extern const struct op_info op_table[OP_KINDS];

static inline const struct op_info *op_info(unsigned kind)
{
    return &op_table[kind < OP_KINDS ? kind : 0];
}

/* Whether the kind has any of the `traits`. */
static inline bool op_has(unsigned kind, unsigned traits)
{
    return op_info(kind)->traits & traits;
}
