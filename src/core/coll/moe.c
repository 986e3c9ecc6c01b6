#include "core/coll/moe.h"

#include "core/coll/dispatch.h"
#include "core/coll/moe_rows.h"

struct moe_state {
    struct dispatch_state dispatch;
    gyre_moe *moe; /* its workspace is held */
    struct moe_work work;
    bool is_unpacking;
};

static struct moe_state *state_of(gyre_request *request)
{
    return request_state(request, struct moe_state);
}

/* Says whether all came that should, and fits. */
static bool begin_unpacking(gyre_request *request)
{
    struct comm_state *cstate = request->cstate;
    const struct moe_work *work = &state_of(request)->work;
    const struct moe_layout *layout = work->layout;
    dispatch_report_counts(request, true);
    for (int rank = 0; rank < cstate->size; rank++) {
        const size_t bytes = request->call.out_blocks[rank].bytes;
        if (bytes < (work->call.combines ? work->header->blocks[rank].bytes : layout->head_bytes)) {
            comm_state_blame(cstate, GYRE_ERR_PEER_LOST, rank, "%s sent too few rows",
                             comm_state_who(cstate, rank).text);
            return false;
        }
    }
    const struct moe_fault fault =
        work->call.combines ? (struct moe_fault){0} : moe_group_rows(work);
    if (fault.kind) {
        struct error cause;
        comm_state_explain_moe_fault(cstate, &request->call.desc, fault, &cause);
        comm_state_fail(cstate, &cause);
    }
    return !fault.kind;
}

static bool wind_up(gyre_request *request)
{
    struct moe_state *state = state_of(request);
    if (request->call.desc.call & CALL_LENGTH)
        return false;
    if (!state->is_unpacking && !(state->is_unpacking = begin_unpacking(request)))
        return true; /* until the failure ends the request */
    return moe_unpack_some(&state->work);
}

static void on_finish(gyre_request *request, bool succeeded)
{
    const struct moe_state *state = state_of(request);
    const struct moe_call *call = &state->work.call;
    const struct moe_layout *layout = state->work.layout;
    size_t rows = call->combines && call->receives ? call->tokens : 0;
    for (size_t expert = 0; call->counts && expert < layout->local_experts; expert++) {
        call->counts[expert] = succeeded ? call->counts[expert] : 0;
        rows += (size_t)call->counts[expert];
    }
    if (call->offsets && !succeeded)
        memset(call->offsets, 0, (layout->local_experts + 1) * sizeof *call->offsets);
    request->call.bytes = rows * (call->combines ? layout->result_bytes : layout->row_bytes);
    atomic_store(&state->moe->busy, false);
    region_drop(state->moe->workspace);
}

const struct request_kind *moe_kind(bool receives)
{
    static const struct request_kind sending = {.on_finish = on_finish, .in_groups = true};
    static const struct request_kind receiving = {.help = coll_queue_help,
                                                  .wind_up = wind_up,
                                                  .go_on = dispatch_go_on,
                                                  .on_finish = on_finish,
                                                  .binding = true,
                                                  .in_groups = true};
    return receives ? &receiving : &sending;
}

static struct moe_fault send_half(const struct moe_work *work)
{
    const struct moe_call *call = &work->call;
    struct moe_header *header = work->header;
    const uint64_t step = moe_step(header->states[0], call);
    if (!step)
        return (struct moe_fault){MOE_FAULT_ORDER, 0, 0};
    if (call->combines && call->receives && call->tokens != header->given_tokens)
        return (struct moe_fault){MOE_FAULT_TOKENS, header->given_tokens, call->tokens};
    const struct moe_fault fault = call->sends ? moe_pack(work) : (struct moe_fault){0};
    if (!fault.kind)
        header->states[0] = moe_state_after(step, call);
    return fault;
}

gyre_status moe_prepare(const char *function, gyre_request *request, gyre_moe *moe,
                        const struct moe_call *call, struct error *error)
{
    struct moe_header *header = moe_header_of(moe);
    struct moe_state *state = state_of(request);
    *state = (struct moe_state){
        .moe = moe,
        .work = {&moe->layout, header, request->cstate->rank, *call, .sender = 0, .done = 0}};
    if (call->receives && !(request->owned = dispatch_allocate(request->cstate->size)))
        return error_no_memory(error);
    if (atomic_exchange(&moe->busy, true))
        return error_set(error, GYRE_ERR_BUSY,
                         "%s: the last call on this gyre_moe has yet to complete; wait for it",
                         function);
    const struct moe_fault fault = send_half(&state->work);
    if (fault.kind) {
        atomic_store(&moe->busy, false);
        return error_set(error, moe_fault_status(fault), "%s: %s", function,
                         moe_fault_describe(fault).text);
    }
    atomic_fetch_add(&moe->workspace->holds, 1);
    request->call.in = request->call.out = moe->workspace->base;
    if (call->receives)
        dispatch_prepare(request, header->in_counts, header->out_counts, header->blocks);
    return GYRE_OK;
}

void moe_submit(struct coll_queue *queue, gyre_request *request)
{
    if (state_of(request)->work.call.receives)
        coll_queue_submit(queue, request);
    else
        request_finish(request, NULL);
}
