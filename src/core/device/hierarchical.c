#include "core/device/hierarchical.h"

#include "base/util.h"
#include "gpu/abi/proxy_abi.h"

#include <string.h>

/* A slot with less than this, or under a third full, is not worth another channel. */
#define SHORTEST_SLOT (32 * KIB)

/* A rank would rather send so many more bytes than have them cross the network again. */
#define CROSSING_BYTES (128 * KIB)

/* Half of a ring holds slots that are on their way, and half those whose credits are. With two
 * crossings both kinds of slot share the ring; see RAIL_CREDIT_BATCH for its last. */
enum {
    ONE_CROSSING_LAG = RING_SLOTS / 2 - 1,
    TWO_CROSSINGS_LAG = RING_SLOTS / 2 - 2
};

bool hierarchical_serves(const struct op_desc *desc, const struct layout *layout)
{
    const enum op_kind kind = op_desc_pattern(desc);
    if (op_desc_reduces(desc))
        return true;
    if (kind == KIND_ALLTOALL) /* in place, a second layer would be overwritten before it is read */
        return layout->hosts > 1 && layout->fewest == layout->most && !(desc->call & CALL_VARIED);
    return layout->hosts > 1 && (kind == KIND_ALLGATHER || kind == KIND_BROADCAST);
}

static struct gpu_span span_of(int first, int count)
{
    return (struct gpu_span){(uint16_t)first, (uint16_t)count};
}

static void describe_hosts(struct gpu_hierarchical_launch *plan, const struct layout *layout,
                           int rank)
{
    plan->hosts = (uint16_t)layout->hosts;
    plan->host = (uint16_t)layout->host_of[rank];
    plan->local_rank = (uint16_t)layout->local_rank_of[rank];
    plan->rails = (uint16_t)layout->fewest;
    plan->layers = 1;
    plan->senders = plan->receivers = span_of(0, layout->hosts);
    for (int host = 0; host <= layout->hosts; host++)
        plan->first[host] = (uint16_t)layout->first[host];
    for (int i = 0; i < layout->size; i++)
        plan->ranks[i] = (uint8_t)layout->ranks[i];
}

/* With one crossing every receiving host gets all partial sums, and finishes them for itself. */
static bool crosses_twice(const struct gpu_hierarchical_launch *plan, size_t shard)
{
    const size_t others = plan->hosts - 1U, once = shard * plan->width;
    return others * (once - least(once, (once + shard) / plan->hosts)) > CROSSING_BYTES;
}

/* Where the root would send too much, the hosts pass the message along a chain from it. */
static void route_broadcast(struct gpu_hierarchical_launch *plan, int root_host, size_t shard)
{
    const int hosts = plan->hosts, distance = (plan->host + hosts - root_host) % hosts;
    const bool is_chain = (size_t)(hosts - 2) * shard > CROSSING_BYTES;
    plan->contributors = PARTY_ROOT;
    plan->senders =
        span_of(is_chain && distance > 0 ? (plan->host + hosts - 1) % hosts : root_host, 1);
    if (distance > 0)
        plan->receivers.count = 0;
    else if (is_chain)
        plan->receivers = span_of(root_host, 2);
    if (is_chain && distance > 0 && distance < hosts - 1)
        plan->next = span_of((plan->host + 1) % hosts, 1);
}

/* These two return the longest block. */

/* An all-reduce, a reduce or a broadcast: the message has a shard for each rail. */
static size_t cut_message(struct gpu_hierarchical_launch *plan, const struct op_desc *desc,
                          const struct layout *layout)
{
    struct gpu_launch *launch = &plan->launch;
    const enum op_kind kind = op_desc_pattern(desc);
    const int root = op_desc_root(desc), root_host = layout->host_of[root];
    launch->bytes = desc->count * dtype_bytes(op_desc_dtype(desc));
    const size_t shard = divide_up(launch->bytes, plan->rails);
    plan->root = span_of(layout->local_rank_of[root], root_host == plan->host);
    plan->scatters = plan->gathers = kind != KIND_BROADCAST && crosses_twice(plan, shard);
    if (kind == KIND_BROADCAST)
        route_broadcast(plan, root_host, shard);
    if (kind == KIND_REDUCE) {
        plan->recipients = PARTY_ROOT;
        plan->receivers = span_of(root_host, 1);
        plan->senders.count = root_host == plan->host ? plan->hosts : 0;
    }
    launch->slice_bytes = launch->in_stride = launch->out_stride =
        round_up(divide_up(shard, plan->scatters ? plan->hosts : 1), GPU_LINE);
    return least(launch->slice_bytes, launch->bytes);
}

/* A reduce-scatter, an all-gather or an all-to-all: each rank has a block. */
static size_t list_blocks(struct gpu_hierarchical_launch *plan, const struct call *call,
                          const struct layout *layout)
{
    struct gpu_launch *launch = &plan->launch;
    const struct op_desc *desc = &call->desc;
    plan->is_by_rank = true;
    plan->layers = (uint16_t)divide_up((size_t)layout->most, plan->rails);
    plan->scatters = op_desc_has(desc, OP_IN_BLOCKS);
    plan->gathers = !plan->scatters;
    *(plan->scatters ? &plan->recipients : &plan->contributors) = PARTY_OWNER;
    if (!(desc->call & CALL_VARIED)) {
        launch->slice_bytes = desc->count * dtype_bytes(op_desc_dtype(desc));
        launch->bytes = launch->slice_bytes * (size_t)layout->size;
        launch->in_stride = plan->scatters ? launch->slice_bytes : 0;
        launch->out_stride = op_desc_has(desc, OP_OUT_BLOCKS) ? launch->slice_bytes : 0;
        return launch->slice_bytes;
    }
    size_t longest = 0;
    char *buffer = plan->scatters ? (char *)call->in : call->out;
    launch->bytes = 0;
    plan->task_count = (uint16_t)layout->size;
    for (int rank = 0; rank < layout->size; rank++) {
        const struct extent block = (plan->scatters ? call->in_blocks : call->out_blocks)[rank];
        plan->tasks[rank] = (struct gpu_task){
            .buffer = block.bytes > 0 ? buffer + block.offset : NULL, .bytes = block.bytes};
        longest = greatest(longest, block.bytes);
    }
    return longest;
}

uint32_t hierarchical_plan(struct gpu_hierarchical_launch *plan, const struct call *call,
                           const struct layout *layout, const struct gpu_geometry *geometry)
{
    const struct op_desc *desc = &call->desc;
    const gyre_dtype dtype = op_desc_dtype(desc);
    memset(&plan->launch + 1, 0,
           offsetof(struct gpu_hierarchical_launch, first) - sizeof plan->launch);
    describe_hosts(plan, layout, geometry->rank);
    plan->reduces = op_desc_reduces(desc);
    plan->sends_partials = plan->reduces && layout->hosts > 1 && layout->most > 1;
    plan->width = plan->sends_partials ? PARTIAL_WIDTH(dtype, dtype_bytes(dtype)) : 1;
    if (op_desc_pattern(desc) == KIND_ALLTOALL)
        plan->width = (uint16_t)layout->most;
    const size_t longest = op_desc_has(desc, OP_BLOCKS) ? list_blocks(plan, call, layout)
                                                        : cut_message(plan, desc, layout);
    if (layout->hosts > 1)
        plan->lag = plan->scatters && plan->gathers ? TWO_CROSSINGS_LAG : ONE_CROSSING_LAG;

    /* Equal pieces, as few as the slots allow, spread over the channels. */
    const size_t slot = geometry->proxied ? rail_slot_bytes(geometry) : geometry->slot_bytes;
    const size_t most = round_down(
        least(slot / plan->width, layout->most > 1 ? geometry->slot_bytes : slot), VECTOR_BYTES);
    const size_t useful =
        greatest(SHORTEST_SLOT, slot / 3) / greatest(plan->width, (size_t)layout->most);
    const size_t pieces = greatest(least(divide_up(longest, useful), geometry->channels), 1);
    const size_t rounded = greatest(round_up(divide_up(longest, most), pieces), 1);
    const size_t piece = least(round_up(divide_up(greatest(longest, 1), rounded), GPU_LINE), most);
    plan->launch.piece_vectors = (uint32_t)(piece / VECTOR_BYTES);
    plan->slot_pieces =
        (uint16_t)(layout->most > 1 ? least(geometry->slot_bytes / piece, plan->hosts)
                                    : plan->hosts);
    plan->chunks = divide_up(longest, piece) * plan->layers;
    return (uint32_t)least(plan->chunks, geometry->channels);
}
