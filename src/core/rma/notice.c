/* The message that follows a transfer's blocks. The peer keeps only so many that it has not
 * received, and further ones wait, each with its own transfer alone. */
#include "core/rma/transfer.h"

#include <stdlib.h>

#define WARN_AFTER SECOND

static void on_warning_due(struct loop_timer *timer)
{
    struct rma_peer *peer = container_of(timer, struct rma_peer, origin.warning);
    peer->origin.has_warned = true;
    log_write(
        LOG_WARN,
        "\"%s\": %s has no room for more notices and messages, so puts and gets with a notice "
        "cannot complete; it must take each notice with gyre_recv",
        peer->cstate->name, comm_state_who(peer->cstate, peer->rank).text);
}

static void hold(struct transfer *transfer)
{
    struct rma_origin *origin = &transfer->peer->origin;
    transfer->notice_is_held = true;
    if (origin->held_notices++ == 0 && !origin->has_warned)
        loop_timer_after(transfer->peer->cstate->loop, &origin->warning, WARN_AFTER,
                         on_warning_due);
}

static void end_hold(struct transfer *transfer)
{
    struct rma_origin *origin = &transfer->peer->origin;
    if (transfer->notice_is_held && --origin->held_notices == 0)
        loop_timer_stop(&origin->warning);
}

static void on_sent(struct msg *msg)
{
    struct transfer *transfer = container_of(msg, struct transfer, notice);
    gyre_request *request = transfer->request;
    struct error error;
    end_hold(transfer);
    list_remove(&transfer->node);
    if (request && msg->orphaned)
        comm_state_explain_departure(request->cstate, &request->call.desc, msg->peer, &error);
    if (request)
        transfer_finish_request(transfer, msg->orphaned ? &error : NULL);
    free(transfer);
}

void notice_send(struct transfer *transfer)
{
    struct rma *rma = transfer->peer->rma;
    const struct rma_op *op = &transfer->op;
    transfer->phase = TRANSFER_NOTIFYING;
    list_move_node(&rma->queue.active, &transfer->request->task.node);
    transfer->notice = (struct msg){.msg_class = MSG_CLASS_MESSAGES,
                                    .peer = op->peer,
                                    .tag = (uint64_t)op->notice_tag,
                                    .buffer = op->notice,
                                    .bytes = op->notice_bytes,
                                    .on_done = on_sent};
    if (matcher_lacks_credit(rma->matcher, &transfer->notice))
        hold(transfer);
    matcher_send(rma->matcher, &transfer->notice);
}

void notice_give_up(struct transfer *transfer, const struct error *error)
{
    struct rma_peer *peer = transfer->peer;
    if (!comm_state_has_failed(peer->cstate) && matcher_withdraw(&transfer->notice)) {
        end_hold(transfer);
        transfer_finish(transfer, error);
        return;
    }
    list_append(&peer->origin.abandoned, &transfer->node);
    transfer_finish_request(transfer, error);
}

void notice_free_all(struct rma_origin *origin)
{
    loop_timer_stop(&origin->warning);
    list_for_each (transfer, &origin->abandoned, struct transfer, node)
        free(transfer);
}
