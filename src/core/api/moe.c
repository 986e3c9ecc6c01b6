/* A gyre_moe's dispatch and combine, whole and in halves. */
#include "core/coll/moe.h"
#include "base/dtype.h"
#include "core/api/operands.h"

#include <stdlib.h>

/* A call, as its arguments are read. */
struct draft {
    const char *function;
    gyre_moe *moe;
    gyre_comm *comm;
    gyre_opts opts;
    struct moe_call call;
    size_t out_bytes;
    struct operand operands[10]; /* the outputs come last */
    size_t operand_count, input_count;
};

static gyre_status begin(struct draft *draft, const char *function, gyre_moe *handle,
                         const gyre_opts *opts)
{
    draft->function = function;
    draft->call = (struct moe_call){0};
    draft->out_bytes = draft->operand_count = draft->input_count = 0;
    if (!(draft->moe = api_object(function, handle, HANDLE_MOE, handle_find)))
        return error_last()->status;
    draft->comm = draft->moe->comm;
    if (api_begin(function, &draft->comm, &draft->opts, opts) != GYRE_OK)
        return error_last()->status;
    if (draft->opts.memory != draft->moe->workspace->memory)
        return api_fail(GYRE_ERR_INVALID, "%s: this gyre_moe needs opts.memory to be %s", function,
                        draft->opts.memory == GYRE_HOST ? "GYRE_GPU" : "GYRE_HOST");
    return draft->opts.memory == GYRE_GPU ? api_check_gpu_paths(draft->comm) : GYRE_OK;
}

/* ---- Arguments ---- */

/* Marks rows among the operands, which have a stricter alignment than any dtype. */
#define ROWS GYRE_U8

static void add_output(struct draft *draft, const char *name, const void *start, size_t bytes,
                       gyre_dtype dtype)
{
    draft->operands[draft->operand_count++] = (struct operand){name, start, bytes, dtype};
}

static void add_input(struct draft *draft, const char *name, const void *start, size_t bytes,
                      gyre_dtype dtype)
{
    add_output(draft, name, start, bytes, dtype);
    draft->input_count++;
}

static gyre_status take_count(struct draft *draft, size_t count)
{
    if (count > draft->moe->layout.max_tokens)
        return api_fail(GYRE_ERR_INVALID, "%s: there are %zu tokens, but spec.max_tokens is %u",
                        draft->function, count, draft->moe->layout.max_tokens);
    draft->call.tokens = (uint32_t)count;
    return GYRE_OK;
}

static gyre_status check_scales(const struct draft *draft, const char *name, const void *scales,
                                size_t bytes)
{
    if (scales && bytes == 0)
        return api_fail(GYRE_ERR_INVALID, "%s: `%s` is set, but the spec has no such scales",
                        draft->function, name);
    return GYRE_OK;
}

static gyre_status take_tokens(struct draft *draft, const gyre_moe_tokens *given)
{
    const struct moe_layout *layout = &draft->moe->layout;
    const size_t scale_bytes = layout->casts ? 0 : layout->scale_bytes;
    struct moe_call *call = &draft->call;
    gyre_moe_tokens in = {0};
    if (api_check_pointer(draft->function, given, "in") != GYRE_OK ||
        api_read_struct(&in, sizeof in, given, "gyre_moe_tokens") != GYRE_OK ||
        take_count(draft, in.count) != GYRE_OK ||
        check_scales(draft, "in.scales", in.scales, scale_bytes) != GYRE_OK)
        return error_last()->status;
    if (in.id_bytes != 0 && in.id_bytes != sizeof(int32_t) && in.id_bytes != sizeof(int64_t))
        return api_fail(GYRE_ERR_INVALID, "%s: in.id_bytes is %zu, not 4 or 8", draft->function,
                        (size_t)in.id_bytes);
    if (!in.rank_map != !in.rank_map_count || in.rank_map_count > MOE_MAX_SLOTS)
        return api_fail(GYRE_ERR_INVALID,
                        "%s: in.rank_map and a rank_map_count of 1 to %d go together",
                        draft->function, MOE_MAX_SLOTS);
    call->sends = true;
    call->has_wide_ids = in.id_bytes == sizeof(int64_t);
    call->mapped_ranks = in.rank_map ? (uint32_t)in.rank_map_count : layout->ranks;
    const gyre_dtype id = call->has_wide_ids ? GYRE_I64 : GYRE_I32;
    const size_t word = sizeof(int32_t);
    add_input(draft, "in.rows", call->in = in.rows, in.count * layout->token_bytes, ROWS);
    add_input(draft, "in.scales", call->in_scales = in.scales, in.count * scale_bytes, GYRE_U32);
    add_input(draft, "in.ids", call->ids = in.ids, in.count * layout->top_k * dtype_bytes(id), id);
    add_input(draft, "in.live_count", call->live_tokens = in.live_count, in.live_count ? word : 0,
              GYRE_I32);
    add_input(draft, "in.placement", call->placement = in.placement,
              in.placement ? layout->experts * word : 0, GYRE_I32);
    add_input(draft, "in.rank_map", call->rank_map = in.rank_map, in.rank_map_count * word,
              GYRE_I32);
    return GYRE_OK;
}

static gyre_status take_rows(struct draft *draft, const gyre_moe_rows *given)
{
    const struct moe_layout *layout = &draft->moe->layout;
    const size_t capacity = layout->capacity, counts = layout->local_experts * sizeof(int32_t);
    struct moe_call *call = &draft->call;
    gyre_moe_rows out = {0};
    if (api_check_pointer(draft->function, given, "out") != GYRE_OK ||
        api_read_struct(&out, sizeof out, given, "gyre_moe_rows") != GYRE_OK ||
        check_scales(draft, "out.scales", out.scales, layout->scale_bytes) != GYRE_OK)
        return error_last()->status;
    call->receives = true;
    draft->out_bytes = capacity * layout->row_bytes;
    add_output(draft, "out.rows", call->out = out.rows, draft->out_bytes, ROWS);
    add_output(draft, "out.scales", call->out_scales = out.scales, capacity * layout->scale_bytes,
               GYRE_U32);
    add_output(draft, "out.counts", call->counts = out.counts, counts, GYRE_I32);
    add_output(draft, "out.offsets", call->offsets = out.offsets,
               out.offsets ? counts + sizeof(int32_t) : 0, GYRE_I32);
    return GYRE_OK;
}

static void take_results(struct draft *draft, const void *results)
{
    const struct moe_layout *layout = &draft->moe->layout;
    draft->call.combines = draft->call.sends = true;
    add_input(draft, "results", draft->call.in = results,
              (size_t)layout->capacity * layout->result_bytes, ROWS);
}

static gyre_status take_sums(struct draft *draft, const float *weights, void *out, size_t count)
{
    const struct moe_layout *layout = &draft->moe->layout;
    draft->call.combines = draft->call.receives = true;
    draft->out_bytes = count * layout->result_bytes;
    add_input(draft, "weights", draft->call.weights = weights,
              weights ? count * layout->top_k * sizeof *weights : 0, GYRE_F32);
    add_output(draft, "out", draft->call.out = out, draft->out_bytes, ROWS);
    return take_count(draft, count);
}

static gyre_status check_operand(const struct draft *draft, size_t index)
{
    const struct moe_layout *layout = &draft->moe->layout;
    const struct operand operand = draft->operands[index];
    const struct operand buffer = {"gyre_moe_buffer", draft->moe->workspace->base + layout->buffer,
                                   layout->bytes - layout->buffer, ROWS};
    const bool are_results = draft->call.combines && draft->call.sends && index == 0;
    if (operand.dtype == ROWS && operand.bytes > 0 && (uintptr_t)operand.start % VECTOR_BYTES)
        return api_fail(GYRE_ERR_INVALID, "%s: `%s` is not aligned to %d bytes", draft->function,
                        operand.name, VECTOR_BYTES);
    if (operand_check(draft->function, draft->comm, operand, &draft->opts) != GYRE_OK ||
        operands_check_apart(draft->function, operand, buffer, are_results) != GYRE_OK)
        return error_last()->status;
    for (size_t other = 0; index >= draft->input_count && other < index; other++) {
        if (operands_check_apart(draft->function, draft->operands[other], operand, false) !=
            GYRE_OK)
            return error_last()->status;
    }
    return GYRE_OK;
}

/* ---- Submission ---- */

/* The dispatch that carries the data, where one does; in any case what the ranks compare. */
static struct call wire_call(const struct draft *draft)
{
    const struct moe_layout *layout = &draft->moe->layout;
    const bool combines = draft->call.combines;
    const uint64_t width = moe_wire_row_bytes(layout, combines) / layout->element_bytes;
    const enum dispatch_name name = combines ? DISPATCH_MOE_COMBINE : DISPATCH_MOE;
    return (struct call){
        .desc = {.count = width << 32 | moe_wire_capacity(layout, combines),
                 .call = op_desc_call(KIND_DISPATCH, layout->dtype, (gyre_op)name, 0) |
                         CALL_VARIED | draft->moe->workspace->serial << OP_DESC_HIDDEN_SHIFT},
        .out = draft->call.out,
        .bytes = draft->out_bytes};
}

static gyre_status submit_to_gpu(struct draft *draft)
{
    const gyre_moe *moe = draft->moe;
    const struct moe_layout *layout = &moe->layout;
    const struct gpu_open_buffer span = gpu_window_span(moe->workspace->window);
    const struct gpu_moe arguments = {*layout, draft->call, span.window, .stride = span.stride};
    struct moe_header *header = moe_header_of(moe);
    struct gpu_op op = {.call = wire_call(draft),
                        .routing = {header->in_counts, header->out_counts,
                                    moe_wire_row_bytes(layout, draft->call.combines),
                                    moe_wire_capacity(layout, draft->call.combines),
                                    header->blocks},
                        .moe = &arguments};
    if (group_current()) {
        if (!(op.owned = malloc(sizeof arguments)))
            return error_no_memory(error_last());
        op.moe = memcpy(op.owned, &arguments, sizeof arguments);
    }
    return api_submit_gpu(draft->comm, &op, &draft->opts);
}

static gyre_status submit(struct draft *draft)
{
    for (size_t i = 0; i < draft->operand_count; i++) {
        if (check_operand(draft, i) != GYRE_OK)
            return error_last()->status;
    }
    if (draft->opts.memory == GYRE_GPU)
        return submit_to_gpu(draft);

    const struct call call = wire_call(draft);
    gyre_request stack,
        *request = api_draft_request(draft->comm, &stack, moe_kind(draft->call.receives), &call,
                                     &draft->opts);
    if (!request)
        return error_last()->status;
    if (moe_prepare(draft->function, request, draft->moe, &draft->call, error_last()) != GYRE_OK) {
        request_drop(request);
        return error_last()->status;
    }
    request_accept(request, &draft->opts);
    moe_submit(&draft->comm->coll_queue, request);
    return request_conclude(request, &stack, error_last());
}

gyre_status gyre_moe_dispatch(gyre_moe *moe, const gyre_moe_tokens *in, const gyre_moe_rows *out,
                              const gyre_opts *opts)
{
    struct draft draft;
    if (begin(&draft, __func__, moe, opts) != GYRE_OK || take_tokens(&draft, in) != GYRE_OK ||
        take_rows(&draft, out) != GYRE_OK)
        return error_last()->status;
    return submit(&draft);
}

gyre_status gyre_moe_dispatch_send(gyre_moe *moe, const gyre_moe_tokens *in, const gyre_opts *opts)
{
    struct draft draft;
    if (begin(&draft, __func__, moe, opts) != GYRE_OK || take_tokens(&draft, in) != GYRE_OK)
        return error_last()->status;
    return submit(&draft);
}

gyre_status gyre_moe_dispatch_recv(gyre_moe *moe, const gyre_moe_rows *out, const gyre_opts *opts)
{
    struct draft draft;
    if (begin(&draft, __func__, moe, opts) != GYRE_OK || take_rows(&draft, out) != GYRE_OK)
        return error_last()->status;
    return submit(&draft);
}

gyre_status gyre_moe_combine(gyre_moe *moe, const void *results, const float *weights, void *out,
                             size_t count, const gyre_opts *opts)
{
    struct draft draft;
    if (begin(&draft, __func__, moe, opts) != GYRE_OK)
        return error_last()->status;
    take_results(&draft, results);
    return take_sums(&draft, weights, out, count) == GYRE_OK ? submit(&draft)
                                                             : error_last()->status;
}

gyre_status gyre_moe_combine_send(gyre_moe *moe, const void *results, const gyre_opts *opts)
{
    struct draft draft;
    if (begin(&draft, __func__, moe, opts) != GYRE_OK)
        return error_last()->status;
    take_results(&draft, results);
    return submit(&draft);
}

gyre_status gyre_moe_combine_recv(gyre_moe *moe, const float *weights, void *out, size_t count,
                                  const gyre_opts *opts)
{
    struct draft draft;
    if (begin(&draft, __func__, moe, opts) != GYRE_OK ||
        take_sums(&draft, weights, out, count) != GYRE_OK)
        return error_last()->status;
    return submit(&draft);
}
