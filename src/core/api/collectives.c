/* The collectives. */
#include "core/api/arguments.h"
#include "core/coll/broadcast_bytes.h"

#include <stdlib.h>

static bool may_run_inline(const gyre_opts *opts)
{
    return (!opts_are_async(opts) || opts->will_wait) && !loop_is_current() && !group_current();
}

/* A call that has begun cannot be refused any more. If there is no request to be had, it blocks. */
static gyre_status carry_on(gyre_comm *comm, const struct call *call, const gyre_opts *opts)
{
    gyre_request stack,
        *request = api_open_request(comm, &stack, &coll_queue_kind, call, NULL, opts);
    if (!request) {
        gyre_opts blocking = *opts;
        blocking.request = NULL;
        *opts->request = NULL;
        request = api_open_request(comm, &stack, &coll_queue_kind, call, NULL, &blocking);
    }
    coll_queue_carry_on(&comm->coll_queue, request);
    return request_conclude(request, &stack, error_last());
}

static gyre_status submit_host(gyre_comm *comm, struct call *call, void *owned,
                               const gyre_opts *opts)
{
    enum inline_result inline_result = !owned && may_run_inline(opts)
                                           ? coll_queue_try_inline(&comm->coll_queue, call)
                                           : INLINE_REFUSED;
    if (inline_result == INLINE_DONE)
        return api_report_inline_success(call, opts);
    if (inline_result == INLINE_BEGUN)
        return carry_on(comm, call, opts);
    gyre_request stack,
        *request = api_open_request(comm, &stack, &coll_queue_kind, call, owned, opts);
    if (!request)
        return error_last()->status;
    coll_queue_submit(&comm->coll_queue, request);
    return request_conclude(request, &stack, error_last());
}

static gyre_status submit(gyre_comm *comm, const struct arguments *given, const gyre_opts *opts)
{
    gyre_opts options;
    struct call call;
    void *owned = NULL;
    if (!(comm = api_comm(given->function, comm)) ||
        api_read_scaled_opts(&options, opts) != GYRE_OK || api_check_working(comm) != GYRE_OK ||
        arguments_make_call(given, comm, &options, &call, &owned) != GYRE_OK ||
        (options.memory == GYRE_GPU && api_check_gpu_call(comm, &call, &options) != GYRE_OK)) {
        free(owned);
        return error_last()->status;
    }
    if (options.memory == GYRE_GPU)
        return api_submit_gpu(
            comm, &(struct gpu_op){.call = call, .owned = owned, .scale_at = options.gpu_scale},
            &options);
    return submit_host(comm, &call, owned, &options);
}

#define SUBMIT(what, ...)                                                                          \
    submit(comm, &(struct arguments){.function = __func__, .kind = (what), __VA_ARGS__}, opts)

gyre_status gyre_allreduce(gyre_comm *comm, const void *in, void *out, size_t count,
                           gyre_dtype dtype, gyre_op op, const gyre_opts *opts)
{
    return SUBMIT(KIND_ALLREDUCE, .in = in, .out = out, .count = count, .dtype = dtype, .op = op);
}

gyre_status gyre_reduce(gyre_comm *comm, const void *in, void *out, size_t count, gyre_dtype dtype,
                        gyre_op op, int root, const gyre_opts *opts)
{
    return SUBMIT(KIND_REDUCE, .in = in, .out = out, .count = count, .dtype = dtype, .op = op,
                  .root = root);
}

gyre_status gyre_reducescatter(gyre_comm *comm, const void *in, void *out, size_t count,
                               gyre_dtype dtype, gyre_op op, const gyre_opts *opts)
{
    return SUBMIT(KIND_REDUCESCATTER, .in = in, .out = out, .count = count, .dtype = dtype,
                  .op = op);
}

gyre_status gyre_reducescatterv(gyre_comm *comm, const void *in, void *out, const size_t *counts,
                                const size_t *offsets, gyre_dtype dtype, gyre_op op,
                                const gyre_opts *opts)
{
    return SUBMIT(KIND_REDUCESCATTER, .in = in, .out = out, .dtype = dtype, .op = op,
                  .in_blocks = {"counts", counts, offsets});
}

gyre_status gyre_broadcast(gyre_comm *comm, const void *in, void *out, size_t count,
                           gyre_dtype dtype, int root, const gyre_opts *opts)
{
    return SUBMIT(KIND_BROADCAST, .in = in, .out = out, .count = count, .dtype = dtype,
                  .root = root);
}

gyre_status gyre_allgather(gyre_comm *comm, const void *in, void *out, size_t count,
                           gyre_dtype dtype, const gyre_opts *opts)
{
    return SUBMIT(KIND_ALLGATHER, .in = in, .out = out, .count = count, .dtype = dtype);
}

gyre_status gyre_allgatherv(gyre_comm *comm, const void *in, void *out, const size_t *counts,
                            const size_t *offsets, gyre_dtype dtype, const gyre_opts *opts)
{
    return SUBMIT(KIND_ALLGATHER, .in = in, .out = out, .dtype = dtype,
                  .out_blocks = {"counts", counts, offsets});
}

gyre_status gyre_gather(gyre_comm *comm, const void *in, void *out, size_t count, gyre_dtype dtype,
                        int root, const gyre_opts *opts)
{
    return SUBMIT(KIND_GATHER, .in = in, .out = out, .count = count, .dtype = dtype, .root = root);
}

gyre_status gyre_scatter(gyre_comm *comm, const void *in, void *out, size_t count, gyre_dtype dtype,
                         int root, const gyre_opts *opts)
{
    return SUBMIT(KIND_SCATTER, .in = in, .out = out, .count = count, .dtype = dtype, .root = root);
}

gyre_status gyre_alltoall(gyre_comm *comm, const void *in, void *out, size_t count,
                          gyre_dtype dtype, const gyre_opts *opts)
{
    return SUBMIT(KIND_ALLTOALL, .in = in, .out = out, .count = count, .dtype = dtype,
                  .swaps = in == out);
}

gyre_status gyre_alltoallv(gyre_comm *comm, const void *in, const size_t *in_counts,
                           const size_t *in_offsets, void *out, const size_t *out_counts,
                           const size_t *out_offsets, gyre_dtype dtype, const gyre_opts *opts)
{
    return SUBMIT(KIND_ALLTOALL, .in = in, .out = out, .dtype = dtype,
                  .in_blocks = {"in_counts", in_counts, in_offsets},
                  .out_blocks = {"out_counts", out_counts, out_offsets});
}

gyre_status gyre_barrier(gyre_comm *comm, const gyre_opts *opts)
{
    return SUBMIT(KIND_BARRIER, .dtype = GYRE_U8);
}

gyre_status gyre_broadcast_bytes(gyre_comm *comm, void **data, size_t *bytes, int root,
                                 const gyre_opts *opts)
{
    gyre_opts options;
    size_t length = 0;
    if (!(comm = api_comm(__func__, comm)) ||
        api_check_pointer(__func__, (void *)data, "data") != GYRE_OK ||
        api_check_pointer(__func__, bytes, "bytes") != GYRE_OK ||
        api_read_opts(&options, opts) != GYRE_OK || api_check_working(comm) != GYRE_OK ||
        api_check_rank(__func__, comm, "root", root) != GYRE_OK)
        return error_last()->status;
    if (options.memory != GYRE_HOST)
        return api_fail(GYRE_ERR_INVALID, "%s is for host memory only", __func__);
    if (root == comm->cstate.rank &&
        (api_measure(__func__, *bytes, 1, GYRE_U8, &length) != GYRE_OK ||
         api_check_buffer(__func__, "*data", *data, length, GYRE_U8) != GYRE_OK))
        return error_last()->status;
    if (length > BROADCAST_BYTES_LIMIT)
        return api_fail(GYRE_ERR_INVALID, "%s takes at most 4 GiB; use gyre_broadcast", __func__);

    gyre_request stack;
    gyre_request *request =
        api_open_request(comm, &stack, &broadcast_bytes_kind, &(struct call){0}, NULL, &options);
    if (!request)
        return error_last()->status;
    broadcast_bytes_prepare(request, data, bytes, root);
    coll_queue_submit(&comm->coll_queue, request);
    return request_conclude(request, &stack, error_last());
}
