/* A combine. Each expert's result goes back as it is, and the token's rank adds them in the order
 * of the token's ids. So the sum does not depend on where the experts are. */
#pragma once

#include "gpu/kernels/moe/rows.cuh"
#include "gpu/kernels/moe/steps.cuh"

/* ---- The send half ---- */

DEVICE void scan_counts(const MoeBlock &block, const uint32_t *counts, uint32_t *starts)
{
    __shared__ uint32_t copy[MOE_MAX_SLOTS];
    for (uint32_t i = threadIdx.x; i < moe_slots(&block.layout); i += blockDim.x)
        copy[i] = counts[i];
    exclusive_scan(copy, moe_slots(&block.layout), starts);
}

/* The last `i` whose start is not beyond `value`. */
DEVICE uint32_t find_run(const uint32_t *starts, uint32_t count, uint32_t value)
{
    uint32_t low = 0;
    for (uint32_t high = count; high - low > 1;) {
        const uint32_t middle = (low + high) / 2;
        (starts[middle] <= value ? low : high) = middle;
    }
    return low;
}

/* Both boxes hold results by rank, then by expert, with no gaps. */
DEVICE void plan_exchange(const MoeBlock &block, const uint32_t *outgoing)
{
    __shared__ uint32_t incoming[MOE_MAX_SLOTS + 1];
    const moe_layout &layout = block.layout;
    const uint64_t row = layout.result_bytes;
    moe_header &own = block.own();
    scan_counts(block, own.sent, incoming);
    for (uint32_t slot = threadIdx.x; slot < moe_slots(&layout); slot += blockDim.x)
        own.first_results[slot] = incoming[slot];
    for (uint32_t rank = threadIdx.x; rank < layout.ranks; rank += blockDim.x) {
        const uint32_t first = rank * layout.local_experts, end = first + layout.local_experts;
        own.in_counts[rank] = int32_t(outgoing[end] - outgoing[first]);
        own.blocks[rank] = {block.at(block.rank(), layout.outbox + outgoing[first] * row),
                            block.at(block.rank(), layout.inbox + incoming[first] * row),
                            (incoming[end] - incoming[first]) * row};
    }
}

/* Copies the rows in use to the buffer that peers pull from, or to the outbox. */
DEVICE void pack_results(const gpu_moe_launch &arguments)
{
    __shared__ uint32_t starts[MOE_MAX_SLOTS + 1];
    const MoeBlock block(arguments, blockIdx.x, gridDim.x);
    const moe_layout &layout = block.layout;
    const uint32_t slots = moe_slots(&layout);
    char *to = block.at(block.rank(), layout.pulls ? layout.buffer : layout.outbox);
    auto copy = [&](uint32_t packed, RowSegment &segment) {
        const uint32_t run = find_run(starts, slots, packed);
        const uint64_t row = block.own().first_rows[run] + packed - starts[run];
        segment.load(block.call.in + row * layout.result_bytes);
        segment.store(to + (layout.pulls ? row : packed) * layout.result_bytes);
    };
    run_local(block, [&](uint64_t) {
        if (!block.call.sends)
            return;
        scan_counts(block, block.own().received, starts);
        if (!layout.pulls && block.index == 0)
            plan_exchange(block, starts);
        for_each_segment(block.all_warps(), starts[slots], layout.result_bytes, copy);
    });
}

/* ---- The receive half ---- */

/* In shared memory, by choice, for the tokens of one chunk. */
struct Terms {
    const Vector *rows[MOE_CHUNK]; /* or null */
    float weights[MOE_CHUNK];
};

DEVICE Terms &shared_terms()
{
    __shared__ Terms terms;
    return terms;
}

DEVICE const Vector *find_result(const MoeBlock &block, uint32_t route)
{
    const moe_layout &layout = block.layout;
    const uint32_t slot = moe_route_slot(route), local = layout.local_experts;
    if (slot == MOE_NONE)
        return nullptr;
    const uint32_t owner = layout.pulls ? slot / local : block.rank();
    const uint64_t first = layout.pulls
                               ? block.header(owner).first_rows[block.rank() * local + slot % local]
                               : block.own().first_results[slot];
    return reinterpret_cast<const Vector *>(
        block.at(owner, (layout.pulls ? layout.buffer : layout.inbox) +
                            (first + moe_route_index(route)) * layout.result_bytes));
}

template <typename Format>
DEVICE Vector sum_column(const Terms &terms, uint32_t first, uint32_t top_k, uint32_t column)
{
    using Sum = Accumulator<Format, Vector, true>;
    Sum sum;
    bool is_empty = true;
#pragma unroll
    for (float &lane : sum.wide)
        lane = -0.0F; /* which changes nothing that it is added to */
#pragma unroll 1
    for (uint32_t at = first, end = first + top_k; at < end; at += COPY_DEPTH) {
        Vector vectors[COPY_DEPTH];
        uint32_t present = 0;
#pragma unroll
        for (uint32_t i = 0; i < COPY_DEPTH; i++) {
            const Vector *row = at + i < end ? terms.rows[at + i] : nullptr;
            vectors[i] = row ? load_once(row + column) : Vector{};
            present |= uint32_t(row != nullptr) << i;
        }
        is_empty &= !present;
#pragma unroll
        for (uint32_t i = 0; i < COPY_DEPTH; i++) {
            if (!(present >> i & 1))
                continue;
            const auto lanes = bits_as<typename Sum::Lanes>(vectors[i]);
#pragma unroll
            for (int lane = 0; lane < Sum::LANES; lane++)
                sum.wide[lane] += Format::widen(lanes.at[lane]) * terms.weights[at + i];
        }
    }
    return is_empty ? Vector{} : sum.finish(GYRE_SUM, 1);
}

/* Each block has a run of all the tokens' vectors. */
template <typename Format>
DEVICE void sum_tokens(const MoeBlock &block, Terms &terms, uint32_t tokens)
{
    const moe_layout &layout = block.layout;
    const moe_call &call = block.call;
    const uint32_t top_k = layout.top_k, width = layout.result_bytes / VECTOR_BYTES;
    const uint64_t all = uint64_t(tokens) * width;
    const uint64_t each = (all / WARP / block.count + 1) * WARP;
    const uint64_t start = block.index * each, end = smaller(start + each, all);
    Vector *out = reinterpret_cast<Vector *>(call.out);
    for (uint64_t at = start; at < end;) {
        const uint32_t first = uint32_t(at / width);
        const uint64_t base = uint64_t(first) * width;
        const uint32_t stop = uint32_t(smaller(end - base, MOE_CHUNK / top_k * width));
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < (stop + width - 1) / width * top_k; i += blockDim.x) {
            terms.weights[i] = call.weights ? call.weights[first * top_k + i] : 1;
            terms.rows[i] = find_result(block, moe_routes(&block.own())[first * top_k + i]);
        }
        __syncthreads();
#pragma unroll 1
        for (uint32_t i = uint32_t(at - base) + threadIdx.x; i < stop; i += blockDim.x)
            store_cached(out + base + i,
                         sum_column<Format>(terms, i / width * top_k, top_k, i % width));
        at = base + stop;
    }
    for (uint64_t i = all + block.index * blockDim.x + threadIdx.x;
         i < uint64_t(call.tokens) * width; i += block.count * blockDim.x)
        store_cached(out + i, Vector{});
}

template <typename Format>
DEVICE void sum_results(const gpu_moe_launch &arguments)
{
    const moe_header &own = MoeBlock(arguments, 0, 1).own();
    const uint32_t given = own.given_tokens, live = own.live_tokens;
    const uint32_t tokens = arguments.moe.call.tokens;
    run_receive<true>(arguments, [&](const MoeBlock &block, uint64_t) {
        if (is_faultless(block,
                         {tokens == given ? MOE_FAULT_NONE : MOE_FAULT_TOKENS, given, tokens}))
            sum_tokens<Format>(block, shared_terms(), live);
    });
}
