#include "conformance/call.h"

#include <string.h>

const struct traits traits_of[KINDS] = {
    [ALLREDUCE] = {"allreduce", .reduces = true},
    [REDUCE] = {"reduce", .out.root_only = true, .reduces = true},
    [REDUCESCATTER] = {"reducescatter", .in.blocked = true, .reduces = true},
    [REDUCESCATTERV] = {"reducescatterv", .in.blocked = true, .reduces = true, .varies = true},
    [BROADCAST] = {"broadcast", .in.root_only = true},
    [ALLGATHER] = {"allgather", .out.blocked = true},
    [ALLGATHERV] = {"allgatherv", .out.blocked = true, .varies = true},
    [GATHER] = {"gather", .out = {.blocked = true, .root_only = true}},
    [SCATTER] = {"scatter", .in = {.blocked = true, .root_only = true}},
    [ALLTOALL] = {"alltoall", .in.blocked = true, .out.blocked = true},
    [ALLTOALLV] = {"alltoallv", .in.blocked = true, .out.blocked = true, .varies = true},
    [BARRIER] = {.name = "barrier"},
};

bool kind_has_root(enum kind kind)
{
    return traits_of[kind].in.root_only || traits_of[kind].out.root_only;
}

bool kind_works_in_place(enum kind kind)
{
    return kind != ALLTOALLV;
}

static const size_t *counts(const struct blocks *blocks)
{
    return blocks->null_counts ? NULL : blocks->counts;
}

static const size_t *offsets(const struct blocks *blocks)
{
    return blocks->null_offsets ? NULL : blocks->offsets;
}

static gyre_status invoke(const struct call *call, gyre_comm *comm, const gyre_opts *opts)
{
    const void *in = call->in;
    void *out = call->out;
    const struct blocks *from = &call->in_blocks, *to = &call->out_blocks;
    size_t count = call->count;
    gyre_dtype dtype = call->dtype;
    switch (call->kind) {
    case ALLREDUCE:
        return gyre_allreduce(comm, in, out, count, dtype, call->op, opts);
    case REDUCE:
        return gyre_reduce(comm, in, out, count, dtype, call->op, call->root, opts);
    case REDUCESCATTER:
        return gyre_reducescatter(comm, in, out, count, dtype, call->op, opts);
    case REDUCESCATTERV:
        return gyre_reducescatterv(comm, in, out, counts(from), offsets(from), dtype, call->op,
                                   opts);
    case BROADCAST:
        return gyre_broadcast(comm, in, out, count, dtype, call->root, opts);
    case ALLGATHER:
        return gyre_allgather(comm, in, out, count, dtype, opts);
    case ALLGATHERV:
        return gyre_allgatherv(comm, in, out, counts(to), offsets(to), dtype, opts);
    case GATHER:
        return gyre_gather(comm, in, out, count, dtype, call->root, opts);
    case SCATTER:
        return gyre_scatter(comm, in, out, count, dtype, call->root, opts);
    case ALLTOALL:
        return gyre_alltoall(comm, in, out, count, dtype, opts);
    case ALLTOALLV:
        return gyre_alltoallv(comm, in, counts(from), offsets(from), out, counts(to), offsets(to),
                              dtype, opts);
    default:
        return gyre_barrier(comm, opts);
    }
}

gyre_status call_submit(const struct call *call, gyre_comm *comm, gyre_opts opts)
{
    struct call copy = *call;
    opts.scale = copy.scaled ? &copy.scale : NULL;
    gyre_status status = invoke(&copy, comm, &opts);
    explicit_bzero(&copy, sizeof copy);
    return status;
}
