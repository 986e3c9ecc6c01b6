/* The collectives of a model's layers: the sums with RMSNorm, and the experts' dispatch. */
#include "base/dtype.h"
#include "core/api/arguments.h"
#include "core/api/operands.h"
#include "core/coll/dispatch.h"
#include "core/coll/rmsnorm.h"

#include <float.h>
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

/* ---- The sums with RMSNorm ---- */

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

static gyre_status check_cast(const char *function, const gyre_rmsnorm *given)
{
    const size_t group = given->fp8_group ? given->fp8_group : given->hidden;
    if (!(fabs(given->weight_offset) <= FLT_MAX))
        return api_fail(GYRE_ERR_INVALID, "%s: `weight_offset` is %g, not a finite f32", function,
                        given->weight_offset);
    if (!given->fp8_out && !given->fp8_scales && !given->fp8_group)
        return GYRE_OK;
    if ((group != given->hidden && group != GYRE_FP8_GROUP) || given->hidden % group ||
        given->hidden % VECTOR_BYTES)
        return api_fail(
            GYRE_ERR_INVALID,
            "%s: `fp8_group` is %zu and `hidden` %zu; the first must be the second or %d, "
            "and the second a multiple of that and of %d",
            function, group, given->hidden, GYRE_FP8_GROUP, VECTOR_BYTES);
    if (((uintptr_t)given->out | (uintptr_t)given->fp8_out) % VECTOR_BYTES)
        return api_fail(GYRE_ERR_INVALID, "%s: `out` and `fp8_out` must be aligned to %d bytes",
                        function, VECTOR_BYTES);
    return GYRE_OK;
}

static struct norm norm_of(const gyre_rmsnorm *given)
{
    const bool casts = given->fp8_out || given->fp8_scales || given->fp8_group;
    const size_t group = given->fp8_group ? given->fp8_group : given->hidden;
    return (struct norm){.residual = given->residual,
                         .weight = given->weight,
                         .new_residual = given->new_residual,
                         .tokens = given->tokens,
                         .hidden = (uint32_t)given->hidden,
                         .epsilon = given->epsilon,
                         .weight_offset =
                             (float)given->weight_offset != 0 ? (float)given->weight_offset : -0.0F,
                         .fp8_group = casts ? (uint32_t)group : 0,
                         .fp8_out = given->fp8_out,
                         .fp8_scales = given->fp8_scales};
}

static gyre_status check_norm(const char *function, const gyre_comm *comm, const struct call *call,
                              const struct norm *norm, const gyre_opts *opts)
{
    enum {
        IN,
        OUT,
        RESIDUAL,
        WEIGHT,
        NEW_RESIDUAL,
        FP8_OUT,
        FP8_SCALES
    };
    const gyre_dtype dtype = op_desc_dtype(&call->desc);
    const bool scatters = op_desc_kind(&call->desc) == KIND_REDUCESCATTER;
    const size_t bytes = call->bytes, count = call->desc.count, group = norm->fp8_group;
    const struct operand all[] = {
        {"in", call->in, scatters ? bytes * (size_t)comm->cstate.size : bytes, dtype},
        {"out", call->out, bytes, dtype},
        {"residual", norm->residual, bytes, dtype},
        {"weight", norm->weight, least(bytes, norm->hidden * dtype_bytes(dtype)), dtype},
        {"new_residual", norm->new_residual, bytes, dtype},
        {"fp8_out", norm->fp8_out, count, GYRE_F8E4M3},
        {"fp8_scales", norm->fp8_scales, group ? count / group * sizeof(float) : 0, GYRE_F32}};
    for (int i = RESIDUAL; i <= (group ? FP8_SCALES : NEW_RESIDUAL); i++) {
        if (operand_check(function, comm, all[i], opts) != GYRE_OK)
            return error_last()->status;
        for (int other = IN; other < i; other++) {
            const bool in_place =
                i == NEW_RESIDUAL && (other == RESIDUAL || (other == IN && !scatters));
            if ((i >= NEW_RESIDUAL || other == OUT) &&
                operands_check_apart(function, all[other], all[i], in_place) != GYRE_OK)
                return error_last()->status;
        }
    }
    return GYRE_OK;
}

static gyre_status sum_and_normalise(const char *function, gyre_comm *comm, enum op_kind kind,
                                     const gyre_rmsnorm *theirs, const gyre_opts *opts)
{
    gyre_rmsnorm given = {0};
    gyre_opts options;
    if (api_begin(function, &comm, &options, opts) != GYRE_OK ||
        api_check_pointer(function, theirs, "norm") != GYRE_OK ||
        api_read_struct(&given, sizeof given, theirs, "gyre_rmsnorm") != GYRE_OK ||
        check_shape(function, given.hidden, given.dtype, given.epsilon) != GYRE_OK ||
        check_cast(function, &given) != GYRE_OK)
        return error_last()->status;
    const struct arguments sum = {.function = function,
                                  .kind = kind,
                                  .in = given.in,
                                  .out = given.out,
                                  .count = saturating_product(given.tokens, given.hidden),
                                  .dtype = given.dtype};
    const struct norm norm = norm_of(&given);
    struct call call;
    if (make_call(&sum, comm, &options, &call) != GYRE_OK ||
        check_norm(function, comm, &call, &norm, &options) != GYRE_OK)
        return error_last()->status;
    call.desc.call |= (uint64_t)given.hidden << OP_DESC_HIDDEN_SHIFT;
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

gyre_status gyre_allreduce_rmsnorm(gyre_comm *comm, const void *in, const void *residual,
                                   const void *weight, void *out, void *new_residual, size_t tokens,
                                   size_t hidden, gyre_dtype dtype, float epsilon,
                                   const gyre_opts *opts)
{
    return sum_and_normalise(__func__, comm, KIND_RMSNORM,
                             GYRE_RMSNORM(.in = in, .residual = residual, .weight = weight,
                                          .out = out, .new_residual = new_residual,
                                          .tokens = tokens, .hidden = hidden, .dtype = dtype,
                                          .epsilon = epsilon),
                             opts);
}

gyre_status gyre_allreduce_rmsnorm_with(gyre_comm *comm, const gyre_rmsnorm *norm,
                                        const gyre_opts *opts)
{
    return sum_and_normalise(__func__, comm, KIND_RMSNORM, norm, opts);
}

gyre_status gyre_reducescatter_rmsnorm(gyre_comm *comm, const gyre_rmsnorm *norm,
                                       const gyre_opts *opts)
{
    return sum_and_normalise(__func__, comm, KIND_REDUCESCATTER, norm, opts);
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
