#include "core/coll/dispatch.h"

#include "base/dtype.h"

#include <stdlib.h>

void *dispatch_allocate(int size)
{
    return calloc(2 * (size_t)size, sizeof(uint64_t) + sizeof(struct extent));
}

void dispatch_prepare(gyre_request *request, const int32_t *in_counts, int32_t *out_counts,
                      const struct gpu_block *blocks)
{
    struct call *call = &request->call;
    size_t size = (size_t)request->cstate->size;
    struct dispatch_state *state = request_state(request, struct dispatch_state);
    *state = (struct dispatch_state){.in = call->in, .out = call->out, .sent = request->owned};
    state->out_counts = out_counts;
    state->blocks = blocks;
    state->received = state->sent + size;
    state->in_blocks = (struct extent *)(state->received + size);
    state->out_blocks = state->in_blocks + size;
    for (size_t rank = 0; rank < size; rank++) {
        state->sent[rank] = (uint64_t)in_counts[rank];
        state->in_blocks[rank] = state->out_blocks[rank] =
            (struct extent){rank * sizeof(uint64_t), sizeof(uint64_t)};
    }
    *call = (struct call){.desc = call->desc,
                          .in = (const char *)state->sent,
                          .out = (char *)state->received,
                          .bytes = size * sizeof(uint64_t),
                          .in_blocks = state->in_blocks,
                          .out_blocks = state->out_blocks};
    call->desc.call |= CALL_LENGTH;
}

bool dispatch_go_on(gyre_request *request)
{
    struct comm_state *cstate = request->cstate;
    struct call *call = &request->call;
    if (!(call->desc.call & CALL_LENGTH))
        return false;
    const struct dispatch_state *state = request_state(request, struct dispatch_state);
    size_t capacity = (uint32_t)call->desc.count;
    size_t row = (call->desc.count >> 32) * dtype_bytes(op_desc_dtype(&call->desc));
    call->desc.call &= ~(uint64_t)CALL_LENGTH;
    call->in = state->in;
    call->out = state->out;
    call->bytes = 0;
    for (int rank = 0; rank < cstate->size; rank++) {
        const struct gpu_block *block = state->blocks ? &state->blocks[rank] : NULL;
        if (state->received[rank] > capacity ||
            (block && state->received[rank] * row > block->bytes))
            comm_state_blame(cstate, GYRE_ERR_PEER_LOST, rank,
                             "%s announced more rows than the capacity",
                             comm_state_who(cstate, rank).text);
        size_t start = (size_t)rank * capacity * row;
        state->in_blocks[rank] = (struct extent){block ? (size_t)(block->in - call->in) : start,
                                                 state->sent[rank] * row};
        state->out_blocks[rank] = (struct extent){block ? (size_t)(block->out - call->out) : start,
                                                  state->received[rank] * row};
        call->bytes += state->out_blocks[rank].bytes;
    }
    return true;
}

void dispatch_report_counts(gyre_request *request, bool succeeded)
{
    const struct dispatch_state *state = request_state(request, struct dispatch_state);
    for (int rank = 0; rank < request->cstate->size; rank++)
        state->out_counts[rank] = succeeded ? (int32_t)state->received[rank] : 0;
}

const struct request_kind dispatch_kind = {.help = coll_queue_help,
                                           .go_on = dispatch_go_on,
                                           .on_finish = dispatch_report_counts,
                                           .binding = true,
                                           .in_groups = true};
