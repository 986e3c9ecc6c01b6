/* A gyre_moe's life: its spec, the layout of its workspace, and its end. */
#include "base/dtype.h"
#include "core/api/api.h"
#include "core/comm/alloc.h"
#include "core/op/moe.h"

#include <stdlib.h>

#define FUNCTION "gyre_moe_create"

/* Fails unless it is a multiple of `unit` from `lowest` to `highest`. */
static gyre_status check_range(const char *name, size_t value, size_t lowest, size_t highest,
                               size_t unit)
{
    if (value >= lowest && value <= highest && value % unit == 0)
        return GYRE_OK;
    return api_fail(GYRE_ERR_INVALID, FUNCTION ": spec.%s is %zu, not %s%zu to %zu", name, value,
                    unit > 1 ? phrase_of("a multiple of %zu from ", unit).text : "", lowest,
                    highest);
}

#define CHECK_RANGE(field, ...) (check_range(#field, spec->field, __VA_ARGS__) == GYRE_OK)

static gyre_status check_choices(const gyre_moe_spec *spec)
{
    if (!norm_takes(spec->dtype))
        return api_fail(GYRE_ERR_INVALID, FUNCTION ": spec.dtype is %s, not f16, bf16 or f32",
                        dtype_name(spec->dtype));
    if (spec->layout != GYRE_MOE_PACKED && spec->layout != GYRE_MOE_PADDED)
        return api_fail(GYRE_ERR_INVALID, FUNCTION ": spec.layout %d is unknown",
                        (int)spec->layout);
    if (spec->layout == GYRE_MOE_PADDED && spec->alignment > 1)
        return api_fail(GYRE_ERR_INVALID, FUNCTION ": spec.alignment needs GYRE_MOE_PACKED");
    if (spec->cast_to_fp8 && (spec->token_bytes || spec->scale_bytes))
        return api_fail(GYRE_ERR_INVALID,
                        FUNCTION ": spec.cast_to_fp8 takes no token_bytes or scale_bytes");
    return GYRE_OK;
}

static size_t most_rows(const gyre_moe_spec *spec, size_t ranks)
{
    const size_t local = spec->local_experts, tokens = ranks * spec->max_tokens;
    return spec->layout == GYRE_MOE_PADDED
               ? tokens * local
               : round_up(tokens * least(spec->top_k, local) + local * (spec->alignment - 1),
                          spec->alignment);
}

/* Fills in the defaults too. */
static gyre_status check_spec(gyre_moe_spec *spec, size_t ranks)
{
    if (check_choices(spec) != GYRE_OK || !CHECK_RANGE(experts, 1, INT32_MAX, 1))
        return error_last()->status;
    spec->local_experts =
        spec->local_experts ? spec->local_experts : divide_up(spec->experts, ranks);
    spec->alignment = greatest(spec->alignment, 1);
    spec->cast_to_fp8 = spec->cast_to_fp8 != 0;
    const size_t element = spec->dtype == GYRE_F32 ? sizeof(float) : sizeof(uint16_t);
    const size_t grain = spec->cast_to_fp8 ? GYRE_FP8_GROUP : VECTOR_BYTES / element;
    const size_t share = spec->layout == GYRE_MOE_PADDED ? spec->local_experts : 1;
    if (!CHECK_RANGE(local_experts, 1, MOE_MAX_SLOTS / ranks, 1) ||
        !CHECK_RANGE(top_k, 1, MOE_MAX_TOP_K, 1) ||
        !CHECK_RANGE(max_tokens, 1, MOE_MAX_ROUTES / spec->top_k, 1) ||
        !CHECK_RANGE(hidden, grain, MOE_MAX_ROW_BYTES / element, grain) ||
        !CHECK_RANGE(alignment, 1, MOE_MAX_ALIGNMENT, 1) ||
        !CHECK_RANGE(token_bytes, 0, MOE_MAX_ROW_BYTES, VECTOR_BYTES) ||
        !CHECK_RANGE(scale_bytes, 0, MOE_MAX_ROW_BYTES, sizeof(uint32_t)))
        return error_last()->status;
    spec->capacity = spec->capacity ? spec->capacity : most_rows(spec, ranks);
    return check_range("capacity", spec->capacity, share, INT32_MAX, share);
}

static struct moe_layout describe_rows(const gyre_moe_spec *spec, size_t ranks, bool pulls)
{
    const bool casts = spec->cast_to_fp8, is_padded = spec->layout == GYRE_MOE_PADDED;
    const size_t result_bytes = spec->hidden * dtype_bytes(spec->dtype);
    const size_t token_bytes = spec->token_bytes ? spec->token_bytes : result_bytes;
    return (struct moe_layout){
        .ranks = (uint32_t)ranks,
        .experts = (uint32_t)spec->experts,
        .local_experts = (uint32_t)spec->local_experts,
        .top_k = (uint32_t)spec->top_k,
        .max_tokens = (uint32_t)spec->max_tokens,
        .capacity = (uint32_t)spec->capacity,
        .alignment = (uint32_t)spec->alignment,
        .expert_rows = (uint32_t)(is_padded ? spec->capacity / spec->local_experts : 0),
        .token_bytes = (uint32_t)token_bytes,
        .row_bytes = (uint32_t)(casts ? spec->hidden : token_bytes),
        .scale_bytes =
            (uint32_t)(casts ? spec->hidden / GYRE_FP8_GROUP * sizeof(float) : spec->scale_bytes),
        .result_bytes = (uint32_t)result_bytes,
        .dtype = spec->dtype,
        .element_bytes = (uint32_t)dtype_bytes(spec->dtype),
        .casts = casts,
        .pulls = pulls};
}

/* A dispatch and a combine take turns in the two boxes. */
static gyre_status lay_out(struct moe_layout *layout)
{
    enum {
        PAGE = 4096
    };
    const size_t routes = (size_t)layout->max_tokens * layout->top_k;
    const size_t counts = layout->pulls ? moe_slots(layout) + 1 : layout->local_experts;
    const size_t results = (size_t)layout->capacity * layout->result_bytes;
    layout->head_bytes = (uint32_t)round_up(counts * sizeof(uint32_t), GPU_LINE);
    layout->record_bytes =
        (uint32_t)round_up(moe_record_routes(layout) + layout->top_k * sizeof(uint32_t), GPU_LINE);
    layout->batch_bytes = moe_record(layout, layout->max_tokens);
    if (layout->batch_bytes / GPU_LINE > INT32_MAX)
        return api_fail(GYRE_ERR_INVALID, FUNCTION ": spec.max_tokens come to 256 GiB or more");

    const size_t batches = (layout->pulls ? 2 : layout->ranks) * layout->batch_bytes;
    const size_t outbox = layout->pulls ? batches : greatest(batches, results);
    const size_t inbox = layout->pulls ? 0 : greatest(batches, routes * layout->result_bytes);
    layout->outbox = round_up(sizeof(struct moe_header) + routes * sizeof(uint32_t), PAGE);
    layout->inbox = layout->outbox + round_up(outbox, PAGE);
    layout->buffer = layout->inbox + round_up(inbox, PAGE);
    layout->bytes = layout->buffer + results;
    return GYRE_OK;
}

static uint64_t hash_of(const gyre_moe_spec *spec)
{
    const uint64_t fields[] = {spec->experts,     spec->local_experts, spec->top_k,
                               spec->max_tokens,  spec->hidden,        spec->dtype,
                               spec->layout,      spec->capacity,      spec->alignment,
                               spec->token_bytes, spec->scale_bytes,   spec->cast_to_fp8};
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        hash = api_hash(hash, fields[i]);
    return hash;
}

gyre_status gyre_moe_create(gyre_comm *comm, const gyre_moe_spec *spec, gyre_moe **moe,
                            const gyre_opts *opts)
{
    gyre_comm *handle = comm;
    gyre_opts options;
    gyre_moe_spec ours = {0};
    if (api_begin_setup(__func__, &comm, &options, opts) != GYRE_OK ||
        api_check_pointer(__func__, spec, "spec") != GYRE_OK ||
        api_check_pointer(__func__, (void *)moe, "moe") != GYRE_OK ||
        api_read_struct(&ours, sizeof ours, spec, "gyre_moe_spec") != GYRE_OK ||
        check_spec(&ours, (size_t)comm->cstate.size) != GYRE_OK ||
        (options.memory == GYRE_GPU && api_check_gpu_paths(comm) != GYRE_OK))
        return error_last()->status;
    struct moe_layout layout =
        describe_rows(&ours, (size_t)comm->cstate.size,
                      options.memory == GYRE_GPU && gpu_reaches_all_peers(&comm->cstate.geometry));
    if (lay_out(&layout) != GYRE_OK)
        return error_last()->status;

    gyre_region *workspace = region_create(comm->cstate.size);
    gyre_moe *made = workspace ? workspace->owned = malloc(sizeof *made) : NULL;
    if (!made || !(workspace->handle = handle_open(HANDLE_MOE, made))) {
        region_drop(workspace);
        return error_no_memory(error_last());
    }
    *made = (gyre_moe){.comm = handle, .workspace = workspace, .spec = ours, .layout = layout};
    workspace->bytes = layout.bytes;
    return comm_alloc(comm, workspace, hash_of(&ours), (void **)moe, &options, error_last());
}

gyre_status gyre_moe_describe(const gyre_moe *moe, gyre_moe_spec *spec)
{
    const gyre_moe *found = api_object(__func__, moe, HANDLE_MOE, handle_find);
    if (!found || api_check_pointer(__func__, spec, "spec") != GYRE_OK ||
        api_check_struct_size(sizeof *spec, spec, "gyre_moe_spec") != GYRE_OK)
        return error_last()->status;
    gyre_moe_spec ours = found->spec;
    ours.struct_size = spec->struct_size;
    memcpy(spec, &ours, least(sizeof ours, ours.struct_size));
    return GYRE_OK;
}

gyre_status gyre_moe_destroy(gyre_moe *moe)
{
    gyre_status status = api_check_thread(__func__);
    if (status != GYRE_OK || !moe)
        return status;
    const gyre_moe *claimed = api_object(__func__, moe, HANDLE_MOE, handle_claim);
    if (!claimed)
        return error_last()->status;
    handle_close(moe);
    claimed->workspace->handle = NULL;
    return gyre_free(claimed->workspace->base);
}

void *gyre_moe_buffer(const gyre_moe *moe)
{
    const gyre_moe *found = api_object(__func__, moe, HANDLE_MOE, handle_find);
    return found ? found->workspace->base + found->layout.buffer : NULL;
}
