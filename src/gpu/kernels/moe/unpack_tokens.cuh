/* A dispatch's receive half. Every block works out from the senders' counts where each expert's
 * rows begin. A warp then reads a segment of a token once, and writes it to each of its rows. */
#pragma once

#include "gpu/kernels/moe/rows.cuh"
#include "gpu/kernels/moe/steps.cuh"

/* In shared memory. */
struct Grouping {
    uint32_t earlier[MOE_MAX_SLOTS]; /* by sender and expert: its rows from lower ranks */
    uint32_t spans[MOE_MAX_SLOTS], starts[MOE_MAX_SLOTS + 1]; /* by expert */
    uint32_t records[MOE_MAX_SLOTS];                          /* by sender */
};

DEVICE const char *batch_from(const MoeBlock &block, uint32_t sender, uint64_t step)
{
    return block.layout.pulls ? block.pulled_batch(sender, step)
                              : moe_batch(&block.layout, &block.own(), block.layout.inbox, sender);
}

DEVICE void read_heads(const MoeBlock &block, Grouping &grouping, uint64_t step)
{
    const moe_layout &layout = block.layout;
    const uint32_t local = layout.local_experts, slots = moe_slots(&layout);
    auto head_of = [&](uint32_t sender) {
        return reinterpret_cast<const uint32_t *>(batch_from(block, sender, step));
    };
    /* A block that has found a fault zeroes the counts, and this one will find it too. */
    for (uint32_t sender = blockDim.x - 1 - threadIdx.x; sender < layout.ranks;
         sender += blockDim.x)
        grouping.records[sender] =
            layout.pulls ? head_of(sender)[slots]
                         : moe_records_in(&layout, load_relaxed(&block.own().out_counts[sender]));
    for (uint32_t i = threadIdx.x; i < slots; i += blockDim.x) {
        grouping.earlier[i] =
            head_of(i / local)[(layout.pulls ? block.rank() * local : 0) + i % local];
        if (block.index == 0)
            block.own().received[i] = grouping.earlier[i];
    }
    __syncthreads();
}

DEVICE bool group_rows(const MoeBlock &block, Grouping &grouping)
{
    const moe_layout &layout = block.layout;
    const moe_call &call = block.call;
    const uint32_t local = layout.local_experts, slots = moe_slots(&layout);
    moe_fault fault{};
    for (uint32_t expert = threadIdx.x; expert < local; expert += blockDim.x) {
        uint32_t rows = 0;
        for (uint32_t i = expert; i < slots; i += local) {
            const uint32_t count = grouping.earlier[i];
            grouping.earlier[i] = rows;
            rows += count;
        }
        grouping.spans[expert] = moe_expert_span(&layout, rows);
        if (rows > grouping.spans[expert])
            fault = {MOE_FAULT_EXPERT_ROWS, layout.expert_rows, rows};
        if (block.index == 0)
            store_relaxed(&call.counts[expert], int32_t(rows));
    }
    exclusive_scan(grouping.spans, local, grouping.starts);
    if (grouping.starts[local] > layout.capacity)
        fault = {MOE_FAULT_ROWS, layout.capacity, grouping.starts[local]};
    if (!is_faultless(block, fault))
        return false;
    for (uint32_t i = threadIdx.x; i <= slots && block.index == 0; i += blockDim.x) {
        if (i < slots)
            block.own().first_rows[i] = grouping.starts[i % local] + grouping.earlier[i];
        if (i <= local && call.offsets)
            call.offsets[i] = int32_t(grouping.starts[i]);
    }
    return true;
}

DEVICE void copy_records(const MoeBlock &block, const Grouping &grouping, uint64_t step)
{
    const moe_layout &layout = block.layout;
    const uint32_t local = layout.local_experts, first_slot = block.rank() * local;
    const uint32_t lane = threadIdx.x % WARP;
    uint32_t most = 0;
#pragma unroll 8
    for (uint32_t sender = 0; sender < layout.ranks; sender++)
        most = grouping.records[sender] > most ? grouping.records[sender] : most;
    /* Neighbours are different senders', so that all links work at once. */
    auto copy = [&](uint32_t turn, RowSegment &segment) {
        const uint32_t sender = turn % layout.ranks, index = turn / layout.ranks;
        if (index >= grouping.records[sender])
            return;
        const char *record = batch_from(block, sender, step) + moe_record(&layout, index);
        const uint32_t *routes =
            reinterpret_cast<const uint32_t *>(record + moe_record_routes(&layout));
        uint64_t ours = 0;
#pragma unroll 8
        for (uint32_t k = 0; k < layout.top_k; k++)
            ours |= uint64_t(moe_route_slot(routes[k]) - first_slot < local) << k;
        if (ours)
            segment.load(record);
#pragma unroll 1
        for (; ours; ours &= ours - 1) {
            const uint32_t route = routes[lowest_bit(ours)];
            const uint32_t expert = moe_route_slot(route) - first_slot;
            const uint64_t row = grouping.starts[expert] +
                                 grouping.earlier[sender * local + expert] + moe_route_index(route);
            if (row >= layout.capacity) /* only from a peer that breaks the protocol */
                continue;
            segment.store(block.call.out + row * layout.row_bytes, block.moe.streams);
            if (segment.offset != lane * VECTOR_BYTES)
                continue;
#pragma unroll 1
            for (uint32_t at = 4 * lane; at < layout.scale_bytes; at += 4 * WARP)
                *reinterpret_cast<uint32_t *>(block.call.out_scales + row * layout.scale_bytes +
                                              at) =
                    *reinterpret_cast<const uint32_t *>(record + layout.row_bytes + at);
        }
    };
    for_each_segment(block.all_warps(), most * layout.ranks, layout.row_bytes, copy);
}

DEVICE void unpack_tokens(const gpu_moe_launch &arguments)
{
    __shared__ Grouping grouping;
    run_receive<false>(arguments, [&](const MoeBlock &block, uint64_t step) {
        read_heads(block, grouping, step);
        if (group_rows(block, grouping))
            copy_records(block, grouping, step);
    });
}
