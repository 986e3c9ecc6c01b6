/* A gyre_moe's workspace, and the routing rules, which the host's code and the kernels share. C and
 * CUDA C++ both read this.
 *
 * A slot is a place for one expert: local expert e of rank r is slot r * local_experts + e. A
 * token's route to an expert is that slot, and its index among this rank's tokens for the slot.
 *
 * A dispatch packs tokens into batches. A batch begins with the count of each slot, and then has a
 * record for each token: its row, its scales and its routes. Where ranks map each other's
 * workspaces, each packs one batch, from which all pull. Otherwise it packs one for each rank, and
 * they travel as the blocks of a gyre_dispatch. */
#pragma once

#include "base/moe_fault.h"
#include "gpu/abi/kernel_abi.h"

enum {
    MOE_INDEX_BITS = 21,
    MOE_MAX_SLOTS = 1024, /* their tables must fit in shared memory, in unoptimised builds too */
    MOE_MAX_ROUTES = (1 << MOE_INDEX_BITS) - 1, /* of one rank's tokens */
    MOE_MAX_TOP_K = 64,
    MOE_MAX_ROW_BYTES = 1 << 20,
    MOE_MAX_ALIGNMENT = 4096
};

#define MOE_NONE UINT32_MAX /* in place of a slot, a route or a row */

/* The same on all ranks. */
struct moe_layout {
    uint32_t ranks, experts, local_experts, top_k, max_tokens;
    uint32_t capacity, alignment;
    uint32_t expert_rows; /* in the padded layout; else 0 */
    uint32_t token_bytes; /* as the caller gives one */
    uint32_t row_bytes, scale_bytes, result_bytes;
    uint32_t head_bytes, record_bytes; /* of a batch; whole GPU_LINEs */
    gyre_dtype dtype;
    uint32_t element_bytes;
    bool casts, pulls;
    uint64_t batch_bytes;
    uint64_t outbox, inbox, buffer, bytes; /* offsets in the workspace, and its size */
};

/* The start of the workspace. This rank's routes follow, by token. */
struct moe_header {
    /* Peers write these: the step that they have sent as `low`, and as `high` the first round that
     * they had yet to complete. By whether it is a combine, and by rank. */
    alignas(GPU_LINE) struct ll_packet posts[2][GPU_MAX_RANKS];
    /* Peers read these. */
    struct gpu_flag withdrawn;          /* a dispatch has failed, so the buffer is the caller's */
    uint32_t first_rows[MOE_MAX_SLOTS]; /* by sender and local expert */

    uint64_t states[GPU_MAX_BLOCKS]; /* see moe_step; each block has a copy */
    uint32_t given_tokens, live_tokens;
    uint32_t received[MOE_MAX_SLOTS]; /* rows, as `first_rows` */
    uint32_t sent[MOE_MAX_SLOTS];     /* by slot */

    /* Unless it pulls. */
    uint32_t first_results[MOE_MAX_SLOTS]; /* in the inbox, by slot */
    uint32_t records[MOE_MAX_SLOTS];       /* the rest is by rank */
    int32_t in_counts[MOE_MAX_SLOTS], out_counts[MOE_MAX_SLOTS];
    struct gpu_block blocks[MOE_MAX_SLOTS];
};

/* One call's arguments. It is a dispatch or a combine, and one half of that or both. */
struct moe_call {
    bool combines, sends, receives, has_wide_ids;
    uint32_t tokens, mapped_ranks;
    const char *in, *in_scales;
    const void *ids;
    const int32_t *live_tokens, *placement, *rank_map;
    const float *weights;
    char *out, *out_scales;
    int32_t *counts, *offsets;
};

/* Dispatches are the even steps from 2, and a combine is the step after its dispatch. A state is
 * twice the last step, plus one between its halves. Gives 0 for a call that is out of order. */
ON_BOTH uint64_t moe_step(uint64_t state, const struct moe_call *call)
{
    const uint64_t last = state / 2;
    if (state % 2 == call->sends)
        return 0;
    if (!call->sends)
        return last % 2 == call->combines ? last : 0;
    if (call->combines)
        return last > 0 && last % 2 == 0 ? last + 1 : 0;
    return (last | 1) + 1;
}

ON_BOTH uint64_t moe_state_after(uint64_t step, const struct moe_call *call)
{
    return 2 * step + !call->receives;
}

ON_BOTH uint32_t moe_slots(const struct moe_layout *layout)
{
    return layout->ranks * layout->local_experts;
}

ON_BOTH uint32_t *moe_routes(struct moe_header *header)
{
    return (uint32_t *)(header + 1);
}

ON_BOTH char *moe_batch(const struct moe_layout *layout, struct moe_header *header, uint64_t box,
                        uint64_t index)
{
    return (char *)header + box + index * layout->batch_bytes;
}

/* From the start of a batch. */
ON_BOTH uint64_t moe_record(const struct moe_layout *layout, uint32_t index)
{
    return layout->head_bytes + (uint64_t)index * layout->record_bytes;
}

/* From the start of a record. */
ON_BOTH uint32_t moe_record_routes(const struct moe_layout *layout)
{
    return layout->row_bytes + layout->scale_bytes;
}

/* Of a batch that came as so many GPU_LINEs. */
ON_BOTH uint32_t moe_records_in(const struct moe_layout *layout, int32_t lines)
{
    const uint32_t head = layout->head_bytes / GPU_LINE;
    return (uint32_t)lines < head ? 0
                                  : ((uint32_t)lines - head) / (layout->record_bytes / GPU_LINE);
}

ON_BOTH uint32_t moe_route(uint32_t slot, uint32_t index)
{
    return slot << MOE_INDEX_BITS | index;
}

ON_BOTH uint32_t moe_route_slot(uint32_t route)
{
    return route == MOE_NONE ? MOE_NONE : route >> MOE_INDEX_BITS;
}

ON_BOTH uint32_t moe_route_index(uint32_t route)
{
    return route % (1 << MOE_INDEX_BITS);
}

ON_BOTH int64_t moe_id(const struct moe_call *call, uint32_t choice)
{
    return call->has_wide_ids ? ((const int64_t *)call->ids)[choice]
                              : ((const int32_t *)call->ids)[choice];
}

/* The first of a token's choices, which begin at `first`, that has the same id as this one. A token
 * that names an expert twice takes one row there. */
ON_BOTH uint32_t moe_first_alike(const struct moe_call *call, uint32_t first, uint32_t choice)
{
    enum {
        BATCH = 8 /* with no branch, so that a GPU has all its loads in flight at once */
    };
    /* Any id but a bad one is told by its low half. */
    const uint32_t shift = call->has_wide_ids;
    const uint32_t *halves =
        (const uint32_t *)call->ids + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? shift : 0);
    const uint32_t id = halves[choice << shift];
    uint32_t alike = choice;
    for (; first < choice; first += BATCH) {
        for (uint32_t i = 0; i < BATCH; i++) {
            const uint32_t other = first + i < choice ? first + i : choice;
            alike = ((halves[other << shift] == id) & (other < alike)) ? other : alike;
        }
    }
    return alike;
}

/* Whether it is an index below `limit`. Anything else but -1 is a fault. */
ON_BOTH bool moe_is_index(int64_t value, uint32_t limit, enum moe_fault_kind kind,
                          struct moe_fault *fault)
{
    if ((uint64_t)value >= limit && value != -1) {
        fault->kind = kind;
        fault->limit = limit;
        fault->value = value;
    }
    return (uint64_t)value < limit;
}

ON_BOTH uint32_t moe_slot_of(const struct moe_layout *layout, const struct moe_call *call,
                             uint32_t choice, struct moe_fault *fault)
{
    const uint32_t local = layout->local_experts;
    const int64_t id = moe_id(call, choice);
    if (!moe_is_index(id, layout->experts, MOE_FAULT_ID, fault))
        return MOE_NONE;
    const int32_t slot = call->placement ? call->placement[id] : (int32_t)id;
    if (!moe_is_index(slot, call->mapped_ranks * local, MOE_FAULT_SLOT, fault))
        return MOE_NONE;
    if (!call->rank_map)
        return (uint32_t)slot;
    const int32_t rank = call->rank_map[(uint32_t)slot / local];
    return moe_is_index(rank, layout->ranks, MOE_FAULT_RANK, fault)
               ? (uint32_t)rank * local + (uint32_t)slot % local
               : MOE_NONE;
}

/* How far the next expert's rows are from those of one that has so many. */
ON_BOTH uint32_t moe_expert_span(const struct moe_layout *layout, uint32_t rows)
{
    const uint32_t unit = layout->alignment;
    return layout->expert_rows ? layout->expert_rows : (rows + unit - 1) / unit * unit;
}
