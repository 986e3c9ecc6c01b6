#include "core/trace/entry.h"

static uint64_t sum_of(const struct extent *blocks, int size)
{
    uint64_t bytes = 0;
    for (int rank = 0; rank < size; rank++)
        bytes += blocks[rank].bytes;
    return bytes;
}

struct volume entry_measure(const struct call *call, int rank, int size)
{
    unsigned kind = op_desc_kind(&call->desc);
    if (kind == KIND_SEND || kind == KIND_PUT)
        return (struct volume){.in = call->bytes};
    if (kind == KIND_RECEIVE || kind == KIND_GET)
        return (struct volume){.out = call->bytes};
    if (kind == KIND_BARRIER ||
        (call->desc.call & CALL_VARIED && !call->in_blocks && !call->out_blocks))
        return (struct volume){call->bytes, call->bytes};
    return (struct volume){
        call->in_blocks ? sum_of(call->in_blocks, size) : call_input(call, rank, size).bytes,
        call->out_blocks ? sum_of(call->out_blocks, size) : call_output(call, rank, size).bytes};
}

void entry_spell_out(const struct entry *entry, struct instant near, struct trace_operation *op)
{
    const struct op_desc desc = {.call = entry->call};
    unsigned kind = entry_kind(entry);
    bool is_collective = trace_is_collective(kind);
    *op = (struct trace_operation){
        .kind = (uint8_t)kind,
        .memory = entry->memory,
        .dtype = (uint8_t)op_desc_dtype(&desc),
        .reduction = trace_reduces(kind) ? (uint8_t)op_desc_op(&desc) : 0,
        .status = entry->status,
        .flags = (entry->replayed ? TRACE_REPLAYED : 0) |
                 (entry->call & CALL_VARIED && kind != KIND_DISPATCH ? TRACE_VARIED : 0) |
                 (entry->call & CALL_SCALED ? TRACE_SCALED : 0) |
                 (entry->call & CALL_SETUP ? TRACE_INTERNAL : 0),
        .peer =
            !is_collective || trace_has_root(kind) ? (int16_t)op_desc_root(&desc) : TRACE_NO_RANK,
        .tag = is_collective ? 0 : (uint32_t)entry->sequence,
        .group = entry->group,
        .sequence = is_collective ? entry->sequence : 0,
        .bytes_in = entry->bytes_in,
        .bytes_out = entry->bytes_out,
        .submitted = entry->submitted,
        .started = entry->started,
        .ended = entry->ended};
    if (!entry->timed) {
        op->submitted = ticks_time(near, entry->submitted);
        op->started = op->submitted + ticks_between(entry->submitted, entry->started);
        op->ended = op->started + ticks_between(entry->started, entry->ended);
    }
}
