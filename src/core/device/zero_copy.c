#include "core/device/zero_copy.h"

#include "core/device/gpu_tuning.h"
#include "core/op/region.h"
#include "gpu/registration.h"

static struct gpu_open_buffer find_allocation(const struct comm_state *cstate, const char *start,
                                              size_t bytes)
{
    struct gpu_open_buffer open = {0};
    gyre_region *buffer = region_find(cstate->serial, GYRE_GPU, start, bytes);
    if (buffer && buffer->window && buffer->serial >> (62 - OPEN_SERIAL_SHIFT) == 0) {
        open = gpu_window_span(buffer->window);
        open.place =
            OPEN_ALLOCATED | buffer->serial << OPEN_SERIAL_SHIFT | (uint64_t)(start - buffer->base);
    }
    region_drop(buffer);
    return open;
}

/* The ranks that must map each other's buffers, or none if the operation is too small to gain. */
static uint64_t ranks_of(const struct gpu_op *op)
{
    const struct gpu_geometry *geometry = &op->cstate->geometry;
    if (gpu_op_is_message(op))
        return gpu_exceeds_fifos(geometry, op->call.bytes) ? UINT64_C(1) << op->peer : 0;
    return op->job->launch.offers ? gpu_all_ranks(geometry) : 0;
}

static const char *input_of(const struct gpu_op *op)
{
    return gpu_op_is_message(op) ? op->call.out : op->call.in;
}

static size_t input_bytes(const struct gpu_op *op)
{
    if (gpu_op_is_message(op))
        return op->task->sending ? op->call.bytes : 0;
    return call_input(&op->call, op->cstate->rank, op->cstate->size).bytes;
}

static bool registers_at_capture(const struct gpu_op *op)
{
    bool capturing = false;
    if (op->cstate->config->gpu_graph_register)
        gpu_is_capturing(op->cstate->gpu, op->stream, &capturing, &(struct error){0});
    return capturing;
}

/* A collective finds a buffer from gyre_alloc in its own window. But a receiver may have freed its
 * part of that allocation, so for a message it must be told to keep the sender's mapped. */
static bool needs_registering(const struct gpu_op *op)
{
    if (!ranks_of(op) || input_bytes(op) == 0 || !(op->registers_input || gpu_op_is_message(op)))
        return false;
    if (find_allocation(op->cstate, input_of(op), input_bytes(op)).place)
        return gpu_op_is_message(op);
    return op->registers_input;
}

static bool fits_one_step(const struct gpu_job *job)
{
    const struct gpu_launch *launch = &job->launch;
    const size_t chunk = (size_t)(job->blocks - 1) * job->large.offer.piece_vectors * VECTOR_BYTES;
    return launch->op == GYRE_SUM && launch->slice_bytes <= chunk &&
           ((uintptr_t)launch->in | (uintptr_t)launch->out) % VECTOR_BYTES == 0;
}

/* Peers write only to memory that was allocated for that, because one that has stalled may do so
 * after a failure. */
static void offer_collective(const struct gpu_op *op)
{
    const struct comm_state *cstate = op->cstate;
    const struct call *call = &op->call;
    struct gpu_offer *offer = &op->job->large.offer;
    const enum op_kind pattern = op_desc_pattern(&call->desc);
    const size_t bytes = input_bytes(op);
    if (bytes == 0) { /* it says only which allocation it has mapped */
        offer->in = find_allocation(cstate, call->out, call->bytes);
        return;
    }
    if (pattern == KIND_ALLTOALL && call->in == call->out) {
        op->job->launch.offers = false;
        return;
    }
    offer->is_out_of_place = pattern == KIND_ALLREDUCE && call->in != call->out;
    offer->in = find_allocation(cstate, call->in, bytes);
    if (!offer->in.place)
        op->job->launch.offers =
            gpu_locate(cstate->gpu, op->stream, call->in, bytes, ranks_of(op), offer->in_at);
    else if (pattern == KIND_ALLREDUCE)
        offer->out = find_allocation(cstate, call->out, call->bytes);
    offer->has_one_step = pattern == KIND_ALLREDUCE && !offer->in.place && fits_one_step(op->job);
}

static void offer_message(const struct gpu_op *op)
{
    struct gpu_message_launch *launch = &op->job->messages;
    uint64_t at[ZERO_COPY_RANKS];
    if (!op->task->sending || launch->task_count + launch->mapping_count == GPU_MAX_TASKS ||
        !gpu_locate(op->cstate->gpu, op->stream, input_of(op), op->call.bytes, ranks_of(op), at))
        return;
    op->task->zero_copy = true;
    op->task->mapping = GPU_MAX_TASKS - ++launch->mapping_count;
    launch->tasks[op->task->mapping].buffer = as_pointer(at[op->peer]);
}

void zero_copy_offer(struct gpu_op *const *ops, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct gpu_op *op = ops[i];
        gpu_notice_frees(op->cstate->gpu);
        op->registers_input = ranks_of(op) && registers_at_capture(op);
        if (needs_registering(op))
            gpu_register(op->cstate->gpu, input_of(op), input_bytes(op));
        if (op->registers_input)
            gpu_capture_arrive(op->cstate->gpu, ranks_of(op));
    }
    for (size_t i = 0; i < count; i++) {
        const struct gpu_op *op = ops[i];
        if (!ranks_of(op))
            continue;
        if (op->registers_input)
            gpu_capture_await(op->cstate->gpu, ranks_of(op));
        else
            gpu_import(op->cstate->gpu);
        if (gpu_op_is_message(op))
            offer_message(op);
        else
            offer_collective(op);
    }
}
