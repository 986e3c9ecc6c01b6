/* The collectives of a model's layers: the all-reduce with RMSNorm, and the experts' dispatch. */
#include "base/dtype.h"
#include "core/api/arguments.h"
#include "core/api/operands.h"
#include "core/coll/dispatch.h"
#include "core/coll/rmsnorm.h"

#include <math.h>

static size_t saturating_product(size_t a, size_t b)
{
    size_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static gyre_status make_call(const struct arguments *given, const gyre_comm *comm,
                             const gyre_opts *opts, struct call *call)
{
    void *nothing = NULL;
    if (arguments_make_call(given, comm, opts, call, &nothing) != GYRE_OK)
        return error_last()->status;
    return opts->memory == GYRE_GPU ? api_check_gpu_call(comm, call, opts) : GYRE_OK;
}

/* ---- The all-reduce with RMSNorm ---- */

static gyre_status check_shape(const char *function, size_t hidden, gyre_dtype dtype, float epsilon)
{
    if (!norm_takes(dtype))
        return api_fail(GYRE_ERR_INVALID, "%s takes f16, bf16 or f32, not %s", function,
                        dtype_name(dtype));
    if (hidden == 0 || hidden > NORM_MAX_HIDDEN)
        return api_fail(GYRE_ERR_INVALID, "%s: `hidden` is %zu, not 1 to %d", function, hidden,
                        NORM_MAX_HIDDEN);
    if (!isfinite(epsilon) || epsilon < 0)
        return api_fail(GYRE_ERR_INVALID, "%s: `epsilon` is %g, not a finite number from 0 up",
                        function, epsilon);
    return GYRE_OK;
}

static gyre_status check_norm(const char *function, const gyre_comm *comm, const struct call *call,
                              const struct norm *norm, const gyre_opts *opts)
{
    gyre_dtype dtype = op_desc_dtype(&call->desc);
    size_t bytes = call->bytes, row_bytes = least(bytes, norm->hidden * dtype_bytes(dtype));
    struct operand in = {"in", call->in, bytes, dtype}, out = {"out", call->out, bytes, dtype};
    struct operand residual = {"residual", norm->residual, bytes, dtype};
    struct operand weight = {"weight", norm->weight, row_bytes, dtype};
    struct operand fresh = {"new_residual", norm->new_residual, bytes, dtype};
    if (operand_check(function, comm, residual, opts) != GYRE_OK ||
        operand_check(function, comm, weight, opts) != GYRE_OK ||
        operand_check(function, comm, fresh, opts) != GYRE_OK ||
        operands_check_apart(function, out, residual, false) != GYRE_OK ||
        operands_check_apart(function, out, weight, false) != GYRE_OK ||
        operands_check_apart(function, out, fresh, false) != GYRE_OK ||
        operands_check_apart(function, fresh, weight, false) != GYRE_OK ||
        operands_check_apart(function, fresh, residual, true) != GYRE_OK)
        return error_last()->status;
    return operands_check_apart(function, fresh, in, true);
}

gyre_status gyre_allreduce_rmsnorm(gyre_comm *comm, const void *in, const void *residual,
                                   const void *weight, void *out, void *new_residual, size_t tokens,
                                   size_t hidden, gyre_dtype dtype, float epsilon,
                                   const gyre_opts *opts)
{
    const struct arguments sum = {.function = __func__,
                                  .kind = KIND_RMSNORM,
                                  .in = in,
                                  .out = out,
                                  .count = saturating_product(tokens, hidden),
                                  .dtype = dtype};
    const struct norm norm = {residual, weight, new_residual, tokens, (uint32_t)hidden, epsilon};
    gyre_opts options;
    struct call call;
    if (api_begin(__func__, &comm, &options, opts) != GYRE_OK ||
        check_shape(__func__, hidden, dtype, epsilon) != GYRE_OK ||
        make_call(&sum, comm, &options, &call) != GYRE_OK ||
        check_norm(__func__, comm, &call, &norm, &options) != GYRE_OK)
        return error_last()->status;
    call.desc.call |= (uint64_t)hidden << OP_DESC_HIDDEN_SHIFT;
    if (options.memory == GYRE_GPU)
        return api_submit_gpu(comm, &(struct gpu_op){.call = call, .norm = norm}, &options);

    gyre_request stack,
        *request = api_open_request(comm, &stack, &rmsnorm_kind, &call, NULL, &options);
    if (!request)
        return error_last()->status;
    *request_state(request, struct rmsnorm_state) = (struct rmsnorm_state){.norm = norm};
    coll_queue_submit(&comm->coll_queue, request);
    return request_conclude(request, &stack, error_last());
}

/* ---- The dispatch ---- */

static gyre_status check_routing(const char *function, const gyre_comm *comm,
                                 const struct call *call, const struct gpu_routing *routing,
                                 const gyre_opts *opts)
{
    size_t bytes = (size_t)comm->cstate.size * sizeof(int32_t);
    struct operand in = {"in", call->in, call->bytes, GYRE_U8};
    struct operand out = {"out", call->out, call->bytes, GYRE_U8};
    struct operand sent = {"in_counts", routing->in_counts, bytes, GYRE_I32};
    struct operand received = {"out_counts", routing->out_counts, bytes, GYRE_I32};
    if (operand_check(function, comm, sent, opts) != GYRE_OK ||
        operand_check(function, comm, received, opts) != GYRE_OK ||
        operands_check_apart(function, received, sent, false) != GYRE_OK ||
        operands_check_apart(function, received, in, false) != GYRE_OK ||
        operands_check_apart(function, received, out, false) != GYRE_OK ||
        operands_check_apart(function, sent, out, false) != GYRE_OK)
        return error_last()->status;
    for (int rank = 0; opts->memory == GYRE_HOST && rank < comm->cstate.size; rank++) {
        if ((uint32_t)routing->in_counts[rank] > routing->capacity)
            return api_fail(GYRE_ERR_INVALID, "%s: in_counts[%d] is %d, but the capacity is %u",
                            function, rank, routing->in_counts[rank], routing->capacity);
    }
    return GYRE_OK;
}

static gyre_status dispatch_on_host(gyre_comm *comm, const struct call *call,
                                    const struct gpu_routing *routing, const gyre_opts *opts)
{
    void *counts = dispatch_allocate(comm->cstate.size);
    if (!counts)
        return error_no_memory(error_last());
    gyre_request stack,
        *request = api_open_request(comm, &stack, &dispatch_kind, call, counts, opts);
    if (!request)
        return error_last()->status;
    dispatch_prepare(request, routing->in_counts, routing->out_counts, NULL);
    coll_queue_submit(&comm->coll_queue, request);
    return request_conclude(request, &stack, error_last());
}

gyre_status gyre_dispatch(gyre_comm *comm, const void *in, const int32_t *in_counts, void *out,
                          int32_t *out_counts, size_t capacity, size_t width, gyre_dtype dtype,
                          const gyre_opts *opts)
{
    const struct arguments padded = {.function = __func__,
                                     .kind = KIND_DISPATCH,
                                     .in = in,
                                     .out = out,
                                     .count = saturating_product(capacity, width),
                                     .dtype = dtype};
    struct gpu_routing routing = {in_counts, NULL, width * dtype_bytes(dtype), (uint32_t)capacity,
                                  NULL};
    routing.out_counts = out_counts;
    gyre_opts options;
    struct call call;
    if (api_begin(__func__, &comm, &options, opts) != GYRE_OK)
        return error_last()->status;
    if (width == 0 || width > INT32_MAX || capacity > INT32_MAX)
        return api_fail(GYRE_ERR_INVALID,
                        "%s takes a `width` from 1 and a `capacity` from 0, both below 2^31",
                        __func__);
    if (make_call(&padded, comm, &options, &call) != GYRE_OK ||
        check_routing(__func__, comm, &call, &routing, &options) != GYRE_OK)
        return error_last()->status;
    call.desc.count = (uint64_t)width << 32 | capacity;
    call.desc.call |= CALL_VARIED;
    if (options.memory == GYRE_GPU)
        return api_submit_gpu(comm, &(struct gpu_op){.call = call, .routing = routing}, &options);
    return dispatch_on_host(comm, &call, &routing, &options);
}
