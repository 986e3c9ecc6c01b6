#include "core/coll/dispatch.h"

#include "base/dtype.h"

#include <stdlib.h>

/* A request owns two arrays of blocks, and two of counts. */
struct dispatch_state {
    struct extent *in_blocks, *out_blocks;
    uint64_t *sent, *received; /* as wide as any dtype, which the first call's record names */
};

static struct dispatch_state ledger_in(void *owned, int size)
{
    struct extent *blocks = owned;
    uint64_t *counts = (uint64_t *)(blocks + 2 * (size_t)size);
    return (struct dispatch_state){blocks, blocks + size, counts, counts + size};
}

void *dispatch_copy_counts(const int32_t *in_counts, int size)
{
    void *owned = calloc(2 * (size_t)size, sizeof(struct extent) + sizeof(uint64_t));
    for (int rank = 0; owned && rank < size; rank++)
        ledger_in(owned, size).sent[rank] = (uint64_t)in_counts[rank];
    return owned;
}

void dispatch_prepare(gyre_request *request, int32_t *out_counts)
{
    struct call *call = &request->call;
    struct dispatch_state dispatch_state = ledger_in(request->owned, request->cstate->size);
    request->dispatch.in = call->in;
    request->dispatch.out = call->out;
    request->dispatch.out_counts = out_counts;
    for (int rank = 0; rank < request->cstate->size; rank++)
        dispatch_state.in_blocks[rank] = dispatch_state.out_blocks[rank] =
            (struct extent){(size_t)rank * sizeof(uint64_t), sizeof(uint64_t)};
    *call = (struct call){.desc = call->desc,
                          .in = (const char *)dispatch_state.sent,
                          .out = (char *)dispatch_state.received,
                          .bytes = (size_t)request->cstate->size * sizeof(uint64_t),
                          .in_blocks = dispatch_state.in_blocks,
                          .out_blocks = dispatch_state.out_blocks};
    call->desc.call |= CALL_LENGTH;
}

static bool go_on(gyre_request *request)
{
    struct comm_state *cstate = request->cstate;
    struct call *call = &request->call;
    if (!(call->desc.call & CALL_LENGTH))
        return false;
    struct dispatch_state dispatch_state = ledger_in(request->owned, cstate->size);
    size_t capacity = (uint32_t)call->desc.count;
    size_t row = (call->desc.count >> 32) * dtype_bytes(op_desc_dtype(&call->desc));
    call->desc.call &= ~(uint64_t)CALL_LENGTH;
    call->in = request->dispatch.in;
    call->out = request->dispatch.out;
    call->bytes = 0;
    for (int rank = 0; rank < cstate->size; rank++) {
        if (dispatch_state.received[rank] > capacity)
            comm_state_blame(cstate, GYRE_ERR_PEER_LOST, rank,
                             "%s announced more rows than the capacity",
                             comm_state_who(cstate, rank).text);
        size_t start = (size_t)rank * capacity * row;
        dispatch_state.in_blocks[rank] = (struct extent){start, dispatch_state.sent[rank] * row};
        dispatch_state.out_blocks[rank] =
            (struct extent){start, dispatch_state.received[rank] * row};
        call->bytes += dispatch_state.out_blocks[rank].bytes;
    }
    return true;
}

static void report_counts(gyre_request *request, bool succeeded)
{
    struct dispatch_state dispatch_state = ledger_in(request->owned, request->cstate->size);
    for (int rank = 0; rank < request->cstate->size; rank++)
        request->dispatch.out_counts[rank] = succeeded ? (int32_t)dispatch_state.received[rank] : 0;
}

const struct request_kind dispatch_kind = {.help = coll_queue_help,
                                           .go_on = go_on,
                                           .on_finish = report_counts,
                                           .binding = true,
                                           .in_groups = true};
