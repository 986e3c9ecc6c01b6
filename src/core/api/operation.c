/* What collectives and messages share: their buffers, and their submission to an engine. */
#include "base/dtype.h"
#include "core/api/api.h"

#include <stdlib.h>

gyre_status api_measure(const char *function, size_t count, size_t copies, gyre_dtype dtype,
                        size_t *bytes)
{
    size_t total = 0;
    if (dtype_bytes(dtype) == 0)
        return api_fail(GYRE_ERR_INVALID, "%s: dtype %d is unknown", function, (int)dtype);
    if (__builtin_mul_overflow(count, dtype_bytes(dtype), bytes) ||
        __builtin_mul_overflow(*bytes, copies, &total) || total > PTRDIFF_MAX)
        return api_fail(GYRE_ERR_INVALID, "%s: a count of %zu %s overflows a size", function, count,
                        dtype_name(dtype));
    return GYRE_OK;
}

gyre_status api_check_buffer(const char *function, const char *name, const void *buffer,
                             size_t bytes, gyre_dtype dtype)
{
    if (bytes == 0)
        return GYRE_OK;
    if (!buffer)
        return api_fail(GYRE_ERR_INVALID, "%s: `%s` is NULL, but the count is not 0", function,
                        name);
    if ((uintptr_t)buffer & (dtype_bytes(dtype) - 1))
        return api_fail(GYRE_ERR_INVALID, "%s: `%s` is not aligned to the %zu bytes of one %s",
                        function, name, dtype_bytes(dtype), dtype_name(dtype));
    return GYRE_OK;
}

gyre_status api_check_gpu_buffer(const gyre_comm *comm, const gyre_opts *opts, const char *name,
                                 const char *buffer, struct extent used)
{
    if (used.bytes == 0)
        return GYRE_OK;
    return gpu_check_pointer(comm->cstate.gpu, opts->stream, buffer + used.offset, name,
                             error_last());
}

gyre_status api_check_gpu_call(const gyre_comm *comm, const struct call *call,
                               const gyre_opts *opts)
{
    int rank = comm->cstate.rank, size = comm->cstate.size;
    struct extent scale = {0, opts->gpu_scale != NULL};
    if (api_check_gpu_paths(comm) != GYRE_OK ||
        api_check_gpu_buffer(comm, opts, "opts.gpu_scale", opts->gpu_scale, scale) != GYRE_OK ||
        api_check_gpu_buffer(comm, opts, "in", call->in, call_input(call, rank, size)) != GYRE_OK)
        return error_last()->status;
    return api_check_gpu_buffer(comm, opts, "out", call->out, call_output(call, rank, size));
}

gyre_status api_report_inline_success(const struct call *call, const gyre_opts *opts)
{
    if (opts->result)
        result_copy(opts->result,
                    (gyre_result){sizeof(gyre_result), GYRE_OK, NO_PEER, call->bytes, ""});
    if (opts->request)
        *opts->request = NULL;
    return GYRE_OK;
}

gyre_request *api_draft_request(gyre_comm *comm, gyre_request *stack,
                                const struct request_kind *kind, const struct call *call,
                                const gyre_opts *opts)
{
    struct comm_state *cstate = &comm->cstate;
    gyre_request *request = request_open(stack, kind, cstate, opts, error_last());
    if (!request)
        return NULL;
    request->call = *call;
    request->memory = opts->memory;
    request->deadline = deadline_after(cstate->loop, opts_timeout(opts, cstate->config->deadline));
    return request;
}

gyre_request *api_open_request(gyre_comm *comm, gyre_request *stack,
                               const struct request_kind *kind, const struct call *call,
                               void *owned, const gyre_opts *opts)
{
    gyre_request *request = api_draft_request(comm, stack, kind, call, opts);
    if (!request) {
        free(owned);
        return NULL;
    }
    request->owned = owned;
    request_accept(request, opts);
    return request;
}

static gyre_status defer(struct group *group, struct gpu_op *op, const gyre_opts *opts)
{
    if (group_defer(group, op, error_last()) != GYRE_OK) {
        enqueue_discard(op);
        return error_last()->status;
    }
    if (op->request)
        request_accept(op->request, opts);
    op->owned = NULL;
    return GYRE_OK;
}

gyre_status api_submit_gpu(gyre_comm *comm, struct gpu_op *op, const gyre_opts *opts)
{
    struct group *group = group_current();
    gyre_status status = GYRE_OK;
    op->cstate = &comm->cstate;
    op->gpu_completion = &comm->gpu_completion;
    op->stream = opts->stream;
    op->timeout = opts_timeout(opts, comm->cstate.config->deadline);
    if (atomic_load(&comm->setup.suspended))
        status =
            api_fail(GYRE_ERR_USAGE, "\"%s\" is suspended; resume it first", comm->cstate.name);
    else if (opts_are_async(opts))
        status = enqueue_open(op, opts, error_last());
    else if (opts->result)
        status = api_fail(GYRE_ERR_INVALID,
                          "a GPU operation that is just enqueued has no completion to fill "
                          "opts.result at; ask for a request too");
    if (status == GYRE_OK)
        status = group ? defer(group, op, opts) : enqueue_launch(op, opts, error_last());
    free(op->owned);
    return status;
}
