#include "nccl/operation.h"

#include "nccl/driver.h"
#include "nccl/scaling.h"

static const unsigned char element_bytes[ncclNumTypes] = {
    [GYRE_I8] = 1,  [GYRE_U8] = 1,   [GYRE_I32] = 4,    [GYRE_U32] = 4,
    [GYRE_I64] = 8, [GYRE_U64] = 8,  [GYRE_F16] = 2,    [GYRE_F32] = 4,
    [GYRE_F64] = 8, [GYRE_BF16] = 2, [GYRE_F8E4M3] = 1, [GYRE_F8E5M2] = 1};

static bool only_copies(const struct operation *operation)
{
    return operation->kind != ALLREDUCE && operation->kind != REDUCE &&
           operation->kind != REDUCESCATTER;
}

static bool is_scaled(const struct operation *operation)
{
    return (unsigned)operation->op >= ncclNumOps;
}

/* Its other fields tune NCCL's kernels, or are for plug-ins. A selection that begins with "^" only
 * rules algorithms out. */
static ncclResult_t take_config(struct operation *operation, const ncclCollConfig_t *config)
{
    const char *function = operation->function;
    if (!IS_INITIALIZED(config, forceAlgSelection))
        return fail_invalid(function, "start the config from NCCL_COLLCONFIG_INITIALIZER");
    int forced = config->forceAlgSelection;
    if (forced != 0 && forced != 1 && forced != NCCL_CONFIG_UNDEF_INT)
        return fail_invalid(function, "config.forceAlgSelection is %d, not 0 or 1", forced);
    const char *selection = config->algSelection;
    if (forced && selection && selection[0] && selection[0] != '^')
        return fail(
            ncclInvalidArgument, function,
            "config.algSelection asks for \"%.64s\", but Gyre has none of NCCL's algorithms; "
            "with forceAlgSelection at 0 it uses its own",
            selection);
    if (HAS_FIELD(config, launchCompletionEvent))
        operation->launch_event = config->launchCompletionEvent;
    return ncclSuccess;
}

/* Gyre checks the buffers. What is refused here, as NCCL does, keeps a whole group from starting.
 */
ncclResult_t operation_check(struct operation *operation, const ncclCollConfig_t *config)
{
    const char *function = operation->function;
    if ((unsigned)operation->dtype >= ncclNumTypes)
        return fail_invalid(function, "data type %d is unknown", operation->dtype);
    if (operation->count > PTRDIFF_MAX / element_bytes[operation->dtype])
        return fail_invalid(function, "a count of %zu overflows a size", operation->count);
    if (config && take_config(operation, config) != ncclSuccess)
        return ncclInvalidArgument;
    if (operation->peer < 0 || operation->peer >= operation->comm->size)
        return fail_invalid(function, "there is no rank %d among %d", operation->peer,
                            operation->comm->size);
    if (!is_scaled(operation))
        return ncclSuccess;
    if (!scaling_find(operation->comm, operation->op, &operation->scaling))
        return fail_invalid(function, "reduction %d is unknown to this communicator",
                            operation->op);
    if (operation->scaling.dtype != operation->dtype)
        return fail_invalid(function, "the reduction is for data type %d, not %d",
                            operation->scaling.dtype, operation->dtype);
    return ncclSuccess;
}

static gyre_status enqueue(const struct operation *operation)
{
    gyre_comm *core = operation->comm->core;
    const void *in = operation->in;
    void *out = operation->out;
    size_t count = operation->count;
    gyre_dtype dtype = (gyre_dtype)operation->dtype;
    if (only_copies(operation)) { /* as in NCCL, ranks may see the same bytes as different types */
        count *= element_bytes[dtype];
        dtype = GYRE_U8;
    }
    gyre_op op = is_scaled(operation) ? GYRE_SUM : (gyre_op)operation->op;
    gyre_opts opts = *GYRE_OPTS(.memory = GYRE_GPU, .stream = operation->stream);
    if (operation->scaling.factor_on_gpu)
        opts.gpu_scale = operation->scaling.factor_on_gpu;
    else if (is_scaled(operation))
        opts.scale = &operation->scaling.factor;

    switch (operation->kind) {
    case ALLREDUCE:
        return gyre_allreduce(core, in, out, count, dtype, op, &opts);
    case REDUCE:
        return gyre_reduce(core, in, out, count, dtype, op, operation->peer, &opts);
    case REDUCESCATTER:
        return gyre_reducescatter(core, in, out, count, dtype, op, &opts);
    case BROADCAST:
        return gyre_broadcast(core, in, out, count, dtype, operation->peer, &opts);
    case ALLGATHER:
        return gyre_allgather(core, in, out, count, dtype, &opts);
    case ALLTOALL:
        return gyre_alltoall(core, in, out, count, dtype, &opts);
    case GATHER:
        return gyre_gather(core, in, out, count, dtype, operation->peer, &opts);
    case SCATTER:
        return gyre_scatter(core, in, out, count, dtype, operation->peer, &opts);
    case SEND:
        return gyre_send(core, in, count, dtype, operation->peer, 0, &opts);
    default:
        return gyre_recv(core, out, count, dtype, operation->peer, 0, &opts);
    }
}

/* The event comes just before the kernel, where NCCL also puts it on older drivers. */
ncclResult_t operation_submit(const struct operation *operation)
{
    if (operation->launch_event &&
        driver_record(operation->function, operation->comm->context, operation->launch_event,
                      operation->stream) != ncclSuccess)
        return ncclUnhandledCudaError;
    return translate(operation->function, enqueue(operation));
}
