/* Put and get: opening and closing the engine, its requests, and routing its frames. */
#include "core/rma/put_get.h"

#include "base/fork.h"
#include "core/rma/transfer.h"

#include <stdlib.h>

#define CONFIRMATION_TIMEOUT (10 * SECOND)

const struct request_kind plain_rma_kind = {.on_cancel = request_queue_on_cancel};
const struct request_kind app_work_rma_kind = {.help = app_work_run,
                                               .on_cancel = request_queue_on_cancel};

static RESET_AT_FORK struct list rma_engines = {&rma_engines, &rma_engines};

/* ---- Peers ---- */

static struct rma_peer *find_rma_peer(const struct rma *rma, int rank)
{
    return rma->by_peer ? rma->by_peer[rank] : NULL;
}

/* Fails the communicator if memory is short. */
static struct rma_peer *open_rma_peer(struct rma *rma, int rank)
{
    struct comm_state *cstate = rma->queue.cstate;
    if (!rma->by_peer)
        rma->by_peer = (struct rma_peer **)calloc((size_t)cstate->size, sizeof(struct rma_peer *));
    struct rma_peer *peer = find_rma_peer(rma, rank);
    if (peer)
        return peer;
    if (!rma->by_peer || !(peer = calloc(1, sizeof *peer))) {
        comm_state_blame_self(cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return NULL;
    }
    peer->rma = rma;
    peer->cstate = peer->wire.cstate = cstate;
    peer->rank = peer->wire.peer = rank;
    peer->closed = conn_state(cstate, rank) == CONN_CLOSED;
    list_init(&peer->origin.ready);
    list_init(&peer->origin.requests);
    list_init(&peer->origin.abandoned);
    list_init(&peer->target.transfers);
    list_init(&peer->wire.senders);
    if (list_empty(&rma->rma_peers))
        list_append(&rma_engines, &rma->node);
    list_append(&rma->rma_peers, &peer->node);
    return rma->by_peer[rank] = peer;
}

void rma_peer_activate(struct rma_peer *peer)
{
    if (!list_linked(&peer->busy_node))
        list_append(&peer->rma->busy_peers, &peer->busy_node);
    comm_state_unpark(peer->cstate);
}

static void on_no_confirmation(struct loop_timer *timer)
{
    const struct rma_peer *peer = container_of(timer, struct confirmation, timer)->peer;
    comm_state_blame(peer->cstate, GYRE_ERR_PEER_LOST, peer->rank,
                     "%s did not confirm a cancellation or a deregistration within %d s",
                     comm_state_who(peer->cstate, peer->rank).text,
                     (int)(CONFIRMATION_TIMEOUT / SECOND));
}

void rma_await_confirmation(struct rma_peer *peer, struct confirmation *confirmation)
{
    confirmation->peer = peer;
    if (*peer->rma->liveness == NEVER)
        loop_timer_after(peer->cstate->loop, &confirmation->timer, CONFIRMATION_TIMEOUT,
                         on_no_confirmation);
}

/* ---- Frames ---- */

static bool on_stream_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head,
                            size_t body_bytes)
{
    uint64_t id = read_u64(head);
    struct rma_stream *stream =
        read_u8(head) ? target_find_stream(peer, id) : origin_find_stream(peer, id);
    if (head->broken || !stream)
        return !head->broken;
    return kind == FRAME_RMA_CREDIT ? rma_stream_on_credit(stream, head)
                                    : rma_stream_on_data(stream, body_bytes);
}

bool rma_on_frame(struct rma *rma, int rank, enum frame_kind kind, struct reader *head,
                  size_t body_bytes)
{
    struct rma_peer *peer = open_rma_peer(rma, rank);
    if (!peer)
        return true;
    loop_stay_awake(rma->queue.cstate->loop);
    rma_peer_activate(peer);
    switch (kind) {
    case FRAME_RMA_REQUEST:
    case FRAME_RMA_FINISH:
        return target_on_frame(peer, kind, head, body_bytes);
    case FRAME_RMA_GRANT:
    case FRAME_RMA_DONE:
        return origin_on_frame(peer, kind, head);
    case FRAME_RMA_KEY:
        return rkey_on_frame(peer, head);
    default:
        return on_stream_frame(peer, kind, head, body_bytes);
    }
}

void rma_on_body(struct rma *rma, int rank)
{
    struct rma_peer *peer = find_rma_peer(rma, rank);
    if (peer->target.reading)
        target_on_blocks(peer);
    else
        rma_wire_on_body(&peer->wire);
}

void rma_on_closed(struct rma *rma, int rank)
{
    struct rma_peer *peer = find_rma_peer(rma, rank);
    if (!peer)
        return;
    peer->closed = true;
    origin_on_closed(peer);
    target_on_closed(peer);
    rkey_on_closed(peer);
}

/* ---- Requests ---- */

void rma_submit(struct rma *rma, gyre_request *request, struct rma_op *op)
{
    struct transfer *transfer = container_of(op, struct transfer, op);
    transfer->request = request;
    *request_state(request, struct transfer *) = transfer;
    request->runner = rma;
    request->submitted = ticks_now();
    request_queue_submit(&rma->queue, request);
}

static void begin(gyre_request *request)
{
    struct comm_state *cstate = request->cstate;
    int rank = transfer_of(request)->op.peer;
    conn_require(cstate, rank);
    origin_begin(comm_state_has_failed(cstate) ? NULL : open_rma_peer(request->runner, rank),
                 request);
}

static bool has_transfers(const struct rma_peer *peer)
{
    return !tree_empty(&peer->origin.by_order_key) || !list_empty(&peer->target.transfers);
}

static bool rma_poll(struct loop_poller *poller)
{
    struct rma *rma = container_of(poller, struct rma, queue.poller);
    bool busy = request_queue_poll(&rma->queue);
    list_for_each (peer, &rma->busy_peers, struct rma_peer, busy_node) {
        if (rma->queue.released && !peer->closed) /* it never had a wire */
            rma_on_closed(rma, peer->rank);
        busy |= target_advance(peer);
        busy |= origin_advance(peer);
        if (!has_transfers(peer))
            list_remove(&peer->busy_node);
    }
    if (busy)
        loop_stay_awake(rma->queue.cstate->loop);
    return busy;
}

static uint64_t rma_arm(struct loop_poller *poller)
{
    struct rma *rma = container_of(poller, struct rma, queue.poller);
    if (rma_poll(poller))
        return 0;
    uint64_t timeout = NEVER;
    list_for_each (peer, &rma->busy_peers, struct rma_peer, busy_node)
        timeout = least(timeout, least(origin_poll_interval(peer), target_poll_interval(peer)));
    return timeout;
}

/* ---- Deregistration ---- */

static void revoke_everywhere(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    gyre_region *region = request->runner;
    memset(region->guard, 0, sizeof region->guard);

    list_for_each (rma, &rma_engines, struct rma, node) {
        list_for_each (peer, &rma->rma_peers, struct rma_peer, node) {
            target_revoke(peer, region);
            rkey_revoke(peer, region);
        }
    }
    region->closing = request;
    loop_stay_awake(request->loop);
    target_settle(region);
}

void rma_revoke(gyre_region *region, gyre_request *request)
{
    request->runner = region;
    loop_post(request->loop, &request->task, revoke_everywhere);
}

/* ---- Life ---- */

void rma_init(struct rma *rma, struct matcher *matcher, const uint64_t *liveness)
{
    static const struct request_queue_ops ops = {
        begin, origin_interrupt, {.poll = rma_poll, .arm = rma_arm}};
    *rma = (struct rma){.matcher = matcher, .liveness = liveness};
    request_queue_init(&rma->queue, matcher->cstate, &ops);
    list_init(&rma->rma_peers);
    list_init(&rma->busy_peers);
}

bool rma_is_quiet(struct rma *rma)
{
    for (int i = 1; rma_poll(&rma->queue.poller); i++) {
        if (i == LOOP_BATCH)
            return false;
    }
    return rma_is_idle(rma);
}

bool rma_is_idle(const struct rma *rma)
{
    return list_empty(&rma->busy_peers);
}

void rma_close(struct rma *rma)
{
    list_for_each (peer, &rma->rma_peers, struct rma_peer, node) {
        notice_free_all(&peer->origin);
        gpu_map_free_all(&peer->origin);
        rma_wire_free(&peer->wire);
        free(peer);
    }
    free((void *)rma->by_peer);
    list_remove(&rma->node);
}
