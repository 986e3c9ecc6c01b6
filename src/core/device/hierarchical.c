#include "core/device/hierarchical.h"

#include "base/dtype.h"
#include "core/plan/build.h"

#include <assert.h>

/* Less than this for each owner is not worth another channel. */
#define SHORTEST_PIECE_VECTORS 64

static struct extent block_of(const struct call *call, int rank, int size, int owner)
{
    const struct op_desc *desc = &call->desc;
    if (op_desc_pattern(desc) == KIND_REDUCESCATTER)
        return call_source(call, rank, owner);
    size_t bytes = desc->count * dtype_bytes(op_desc_dtype(desc));
    struct part part = part_of(divide_up(bytes, VECTOR_BYTES), size, owner);
    size_t start = least(part.start * VECTOR_BYTES, bytes);
    return (struct extent){start, least(part.count * VECTOR_BYTES, bytes - start)};
}

/* Returns the most owners that any rank leads for. */
static size_t assign_leaders(struct gpu_hierarchical_launch *plan, const struct layout *layout,
                             int rank)
{
    size_t most = 1;
    for (int host = 0; host < layout->hosts; host++) {
        int ours = layout_leader(layout, host, rank);
        plan->leader_by_host[host] = (uint8_t)ours;
        plan->leaders |= UINT64_C(1) << ours;
        for (int owner = 0; owner < layout->size; owner++) {
            int leader = layout_leader(layout, host, owner);
            if (host == layout->host_of[rank]) {
                plan->leader_here[owner] = (uint8_t)leader;
                plan->cell[owner] = plan->cells[leader];
                plan->local_peers |= UINT64_C(1) << leader;
                plan->led_owners |= (uint64_t)(leader == rank) << owner;
            }
            most = greatest(most, ++plan->cells[leader]);
        }
    }
    return most;
}

uint32_t hierarchical_plan(struct gpu_hierarchical_launch *plan, const struct call *call,
                           const struct layout *layout, const struct gpu_geometry *geometry)
{
    enum op_kind kind = op_desc_pattern(&call->desc);
    *plan = (struct gpu_hierarchical_launch){.launch = plan->launch, .hosts = layout->hosts};
    plan->root = kind == KIND_ALLREDUCE ? TO_EVERYBODY : TO_EACH_OWNER;
    if (kind == KIND_REDUCE)
        plan->root = op_desc_root(&call->desc);

    size_t longest = 0; /* in vectors */
    for (int owner = 0; owner < layout->size; owner++) {
        struct extent block = block_of(call, geometry->rank, layout->size, owner);
        plan->blocks[owner].offset = block.offset;
        plan->blocks[owner].bytes = block.bytes;
        longest = greatest(longest, divide_up(block.bytes, VECTOR_BYTES));
    }

    /* A slot holds a piece for each of a leader's owners, or one piece of partials. */
    size_t pieces = greatest(assign_leaders(plan, layout, geometry->rank),
                             layout->hosts > 1 ? GPU_WIDEST_PARTIAL : 1);
    size_t piece = least(geometry->slot_bytes / VECTOR_BYTES / pieces,
                         greatest(divide_up(longest, geometry->channels), SHORTEST_PIECE_VECTORS));
    assert(piece > 0);
    plan->launch.piece_vectors = (uint32_t)least(piece, greatest(longest, 1));
    plan->chunks = divide_up(longest, plan->launch.piece_vectors);
    return (uint32_t)least(plan->chunks, geometry->channels);
}
