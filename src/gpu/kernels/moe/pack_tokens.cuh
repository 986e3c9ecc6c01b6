/* A dispatch's send half. Each block routes and packs a run of tokens. It counts the routes of all
 * earlier tokens for itself, and so waits for no other. */
#pragma once

#include "gpu/kernels/moe/rows.cuh"
#include "gpu/kernels/moe/steps.cuh"
#include "gpu/kernels/prims/fp8_cast.cuh"

/* In shared memory. All but `counts` is by choice, for the tokens of one chunk. */
struct Router {
    uint32_t counts[MOE_MAX_SLOTS];
    uint32_t slots[MOE_CHUNK];
    uint32_t counted[MOE_CHUNK]; /* the slot, unless the token has that expert already */
    uint32_t routes[MOE_CHUNK];
    char *records[MOE_CHUNK]; /* that the token goes into; each is given once */
};

DEVICE Router &shared_router()
{
    __shared__ Router router;
    return router;
}

DEVICE void count_earlier_tokens(const MoeBlock &block, Router &router, uint32_t tokens)
{
    const uint32_t top_k = block.layout.top_k;
    moe_fault ignored; /* the token's own block reports it */
    /* From the last thread on, as the first ones route the block's own tokens. */
    for (uint32_t choice = blockDim.x - 1 - threadIdx.x; choice < tokens * top_k;
         choice += blockDim.x) {
        const uint32_t alike = moe_first_alike(&block.call, choice - choice % top_k, choice);
        const uint32_t slot = moe_slot_of(&block.layout, &block.call, choice, &ignored);
        if (slot != MOE_NONE && alike == choice)
            fetch_add(&router.counts[slot], 1U);
    }
}

/* The next record of the batch for this choice's rank, if it is the token's first choice there.
 * Records have their routes, so their order does not matter. */
DEVICE char *take_record(const MoeBlock &block, const Router &router, uint32_t choice)
{
    const moe_layout &layout = block.layout;
    const uint32_t rank = router.slots[choice] / layout.local_experts;
    for (uint32_t other = choice - choice % layout.top_k; other < choice; other++) {
        if (router.slots[other] / layout.local_experts == rank)
            return nullptr;
    }
    if (router.slots[choice] == MOE_NONE)
        return nullptr;
    moe_header &own = block.own();
    add(reinterpret_cast<uint32_t *>(&own.in_counts[rank]), layout.record_bytes / GPU_LINE);
    return moe_batch(&layout, &own, layout.outbox, rank) +
           moe_record(&layout, fetch_add(&own.records[rank], 1U));
}

DEVICE bool route_chunk(const MoeBlock &block, Router &router, uint64_t step, uint32_t first_token,
                        uint32_t tokens)
{
    const moe_layout &layout = block.layout;
    const uint32_t top_k = layout.top_k, start = first_token * top_k, choices = tokens * top_k;
    moe_fault fault{};
    for (uint32_t i = threadIdx.x; i < choices; i += blockDim.x) {
        router.slots[i] = moe_slot_of(&layout, &block.call, start + i, &fault);
        router.routes[i] = moe_first_alike(&block.call, start + i - i % top_k, start + i) - start;
        router.counted[i] = router.routes[i] == i ? router.slots[i] : MOE_NONE;
    }
    if (!is_faultless(block, fault))
        return false;
    for (uint32_t i = threadIdx.x; i < choices; i += blockDim.x) {
        const uint32_t slot = router.slots[i], first_alike = router.routes[i];
        uint32_t index = 0;
#pragma unroll 8
        for (uint32_t earlier = 0; earlier < first_alike; earlier++)
            index += router.counted[earlier] == slot;
        moe_routes(&block.own())[start + i] = router.routes[i] =
            slot == MOE_NONE ? MOE_NONE : moe_route(slot, router.counts[slot] + index);
        router.records[i] = layout.pulls ? block.pulled_batch(block.rank(), step) +
                                               moe_record(&layout, first_token + i / top_k)
                                         : take_record(block, router, i);
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < choices; i += blockDim.x) {
        if (router.counted[i] != MOE_NONE)
            fetch_add(&router.counts[router.counted[i]], 1U);
    }
    return true;
}

template <typename Visit>
DEVICE void for_each_record(const MoeBlock &block, const Router &router, uint32_t token,
                            Visit visit)
{
    const uint32_t first = token * block.layout.top_k;
#pragma unroll 1
    for (uint32_t i = first; i < first + (block.layout.pulls ? 1 : block.layout.top_k); i++) {
        if (router.records[i])
            visit(router.records[i]);
    }
}

template <typename Format>
DEVICE void cast_rows(const MoeBlock &block, const Router &router, const char *in, uint32_t tokens)
{
    const uint32_t row_bytes = block.layout.row_bytes, row_groups = row_bytes / GYRE_FP8_GROUP;
    auto store = [&](uint32_t group, uint32_t place, Vector vector, float scale) {
        const uint32_t column = group % row_groups;
        for_each_record(block, router, group / row_groups, [&](char *record) {
            store_cached(reinterpret_cast<Vector *>(record + column * GYRE_FP8_GROUP) + place,
                         vector);
            if (place == 0)
                reinterpret_cast<float *>(record + row_bytes)[column] = scale;
        });
    };
    cast_groups<Format>(in, tokens * row_groups, store);
}

template <typename Format>
DEVICE void pack_chunk(const MoeBlock &block, const Router &router, uint32_t first_token,
                       uint32_t tokens)
{
    const moe_layout &layout = block.layout;
    const char *in = block.call.in + uint64_t(first_token) * layout.token_bytes;
    /* The words after the row: any scales that the caller gave, and the routes. */
    const uint32_t scales = layout.casts ? 0 : layout.scale_bytes / 4;
    const uint32_t words = scales + layout.top_k, start = moe_record_routes(&layout) / 4 - scales;
    const uint32_t *given = reinterpret_cast<const uint32_t *>(block.call.in_scales);
    for (uint32_t i = blockDim.x - 1 - threadIdx.x; i < tokens * words; i += blockDim.x) {
        const uint32_t token = i / words, at = i % words;
        const uint32_t word = at < scales ? given[uint64_t(first_token + token) * scales + at]
                                          : router.routes[token * layout.top_k + at - scales];
        for_each_record(block, router, token, [&](char *record) {
            reinterpret_cast<uint32_t *>(record)[start + at] = word;
        });
    }
    if (layout.casts)
        return cast_rows<Format>(block, router, in, tokens);
    for_each_segment(
        WarpGroup::of_block(), tokens, layout.row_bytes, [&](uint32_t token, RowSegment &segment) {
            segment.load(in + token * layout.token_bytes);
            for_each_record(block, router, token, [&](char *record) { segment.store(record); });
        });
}

/* By the last block, which has counted all tokens. */
DEVICE void write_heads(const MoeBlock &block, const Router &router, uint64_t step, uint32_t tokens)
{
    const moe_layout &layout = block.layout;
    const uint32_t local = layout.local_experts, slots = moe_slots(&layout);
    moe_header &own = block.own();
    uint32_t *pulled = reinterpret_cast<uint32_t *>(block.pulled_batch(block.rank(), step));
    if (threadIdx.x == 0) {
        own.given_tokens = block.call.tokens;
        own.live_tokens = tokens;
        if (layout.pulls)
            pulled[slots] = tokens;
    }
    for (uint32_t slot = threadIdx.x; slot < slots; slot += blockDim.x) {
        if (layout.pulls) {
            pulled[slot] = router.counts[slot];
            continue;
        }
        const uint32_t rank = slot / local;
        char *batch = moe_batch(&layout, &own, layout.outbox, rank);
        own.sent[slot] = reinterpret_cast<uint32_t *>(batch)[slot % local] = router.counts[slot];
        if (slot % local > 0)
            continue;
        add(reinterpret_cast<uint32_t *>(&own.in_counts[rank]), layout.head_bytes / GPU_LINE);
        own.blocks[rank] = {batch, moe_batch(&layout, &own, layout.inbox, rank),
                            layout.batch_bytes};
    }
}

template <typename Format>
DEVICE void pack_tokens(const gpu_moe_launch &arguments)
{
    Router &router = shared_router();
    const MoeBlock block(arguments, blockIdx.x, gridDim.x);
    const moe_layout &layout = block.layout;
    const moe_call &call = block.call;
    const uint32_t tokens = call.live_tokens ? *call.live_tokens : call.tokens;
    const bool fits = tokens <= call.tokens, is_last = block.index + 1 == block.count;
    const uint32_t first = tokens * block.index / block.count;
    const uint32_t end = tokens * (block.index + 1) / block.count;
    if (fits && first < end) { /* so that these misses overlap each other and those of run_local */
        const uint64_t line = threadIdx.x * GPU_LINE;
        if (line < uint64_t(end) * layout.top_k * (call.has_wide_ids ? 8 : 4))
            prefetch(static_cast<const char *>(call.ids) + line);
        if (call.placement && line < layout.experts * uint64_t(4))
            prefetch(reinterpret_cast<const char *>(call.placement) + line);
        if (line < uint64_t(end - first) * layout.token_bytes)
            prefetch(call.in + uint64_t(first) * layout.token_bytes + line);
    }
    for (uint32_t slot = threadIdx.x; slot < moe_slots(&layout); slot += blockDim.x)
        router.counts[slot] = 0;
    run_local(block, [&](uint64_t step) {
        const moe_fault fault{fits ? MOE_FAULT_NONE : MOE_FAULT_COUNT, call.tokens,
                              int32_t(tokens)};
        if (!call.sends || !is_faultless(block, fault) || (first == end && !is_last))
            return;
        count_earlier_tokens(block, router, first);
        const uint32_t chunk = MOE_CHUNK / layout.top_k;
        for (uint32_t token = first; token < end; token += chunk) {
            const uint32_t count = uint32_t(smaller(chunk, end - token));
            if (!route_chunk(block, router, step, token, count))
                return;
            pack_chunk<Format>(block, router, token, count);
            __syncthreads();
        }
        if (is_last)
            write_heads(block, router, step, tokens);
    });
}
