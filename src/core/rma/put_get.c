/* The dock's life, its deadlines, and the sorting of frames. */
#include "core/rma/peer.h"

#include <stdlib.h>

#define EVENT_POLL (20 * MICROSECOND)
#define STREAM_POLL (200 * MICROSECOND) /* the caller's stream may take long */

const struct request_kind plain_rma_kind = {.binding = true};
const struct request_kind app_work_rma_kind = {.help = app_work_run, .binding = true};

static struct list rma_engines = {&rma_engines, &rma_engines};

/* ---- Berths ---- */

static struct rma_peer *find_rma_peer(const struct rma *rma, int peer)
{
    return rma->by_peer ? rma->by_peer[peer] : NULL;
}

/* Fails the team if memory is short. */
static struct rma_peer *open_rma_peer(struct rma *rma, int peer)
{
    struct comm_state *cstate = rma->queue.cstate;
    if (!rma->by_peer)
        rma->by_peer = (struct rma_peer **)calloc((size_t)cstate->size, sizeof(struct rma_peer *));
    struct rma_peer *rma_peer = find_rma_peer(rma, peer);
    if (rma_peer)
        return rma_peer;
    if (!rma->by_peer || !(rma_peer = calloc(1, sizeof *rma_peer))) {
        comm_state_blame_self(cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return NULL;
    }
    rma_peer->rma = rma;
    rma_peer->cstate = cstate;
    rma_peer->peer = peer;
    rma_peer->closed = conn_state(cstate, peer) == CONN_CLOSED;
    list_init(&rma_peer->origin.requests);
    if (list_empty(&rma->rma_peers))
        list_append(&rma_engines, &rma->node);
    list_append(&rma->rma_peers, &rma_peer->node);
    return rma->by_peer[peer] = rma_peer;
}

void rma_peer_post(const struct rma_peer *rma_peer, enum frame_kind kind, const struct writer *head)
{
    conn_post(rma_peer->cstate, rma_peer->peer, kind, head);
}

bool rma_on_frame(struct rma *rma, int peer, enum frame_kind kind, struct reader *head,
                  size_t body_bytes)
{
    struct rma_peer *rma_peer =
        kind == FRAME_RMA_REQUEST ? open_rma_peer(rma, peer) : find_rma_peer(rma, peer);
    loop_stay_awake(rma->queue.cstate->loop);
    if (!rma_peer)
        return false;
    if (kind == FRAME_RMA_REQUEST || kind == FRAME_RMA_FINISH)
        return target_on_frame(rma_peer, kind, head, body_bytes);
    if (kind != FRAME_RMA_CREDIT && kind != FRAME_RMA_DATA)
        return origin_on_frame(rma_peer, kind, head);

    bool for_target = read_u8(head);
    struct rma_stream *data_stream =
        for_target ? &rma_peer->target.data_stream : &rma_peer->origin.data_stream;
    if (for_target ? rma_peer->target.state != TARGET_SERVING
                   : rma_peer->origin.state < ORIGIN_MOVING)
        return false;
    return kind == FRAME_RMA_CREDIT ? rma_stream_on_credit(data_stream, head)
                                    : rma_stream_on_data(data_stream, body_bytes);
}

bool rma_on_body(struct rma *rma, int peer)
{
    struct rma_peer *rma_peer = find_rma_peer(rma, peer);
    return rma_peer && (target_on_body(&rma_peer->target) ||
                        rma_stream_on_body(&rma_peer->target.data_stream) ||
                        rma_stream_on_body(&rma_peer->origin.data_stream));
}

void rma_on_closed(struct rma *rma, int peer)
{
    struct rma_peer *rma_peer = find_rma_peer(rma, peer);
    if (!rma_peer)
        return;
    rma_peer->closed = true;
    rma_peer->origin.ask_on_wire = false;
    rma_stream_on_closed(&rma_peer->origin.data_stream);
    rma_stream_on_closed(&rma_peer->target.data_stream);
}

/* ---- Requests ---- */

void rma_submit(struct rma *rma, gyre_request *request)
{
    request->runner = rma;
    request->submitted = ticks_now();
    request_queue_submit(&rma->queue, request);
}

static void begin(gyre_request *request)
{
    struct comm_state *cstate = request->cstate;
    int peer = rma_op_of(request)->peer;
    conn_require(cstate, peer);
    struct rma_peer *rma_peer =
        comm_state_has_failed(cstate) ? NULL : open_rma_peer(request->runner, peer);
    if (rma_peer)
        list_move_node(&rma_peer->origin.requests, &request->task.node);
    else
        origin_finish(request, &cstate->cause);
}

/* A cancellation fails the communicator by itself. */
static void interrupt(gyre_request *request, enum interruption why)
{
    if (why == REQUEST_RELEASED)
        origin_finish(request, &request->cstate->cause);
    else
        comm_state_fail_timeout(request->cstate, &request->call.desc, rma_op_of(request)->peer);
}

static bool rma_poll(struct loop_poller *poller)
{
    struct rma *rma = container_of(poller, struct rma, queue.poller);
    bool busy = request_queue_poll(&rma->queue);
    list_for_each (rma_peer, &rma->rma_peers, struct rma_peer, node) {
        busy |= target_advance(rma_peer);
        busy |= origin_advance(rma_peer);
    }
    if (busy)
        loop_stay_awake(rma->queue.cstate->loop);
    return busy;
}

static bool awaits_kernel(const struct rma_stream *data_stream)
{
    return !data_stream->app_work_out && data_stream->event;
}

static uint64_t rma_arm(struct loop_poller *poller)
{
    struct rma *rma = container_of(poller, struct rma, queue.poller);
    if (rma_poll(poller))
        return 0;
    uint64_t timeout = NEVER;
    list_for_each (rma_peer, &rma->rma_peers, struct rma_peer, node) {
        const gyre_request *first = list_first(&rma_peer->origin.requests, gyre_request, task.node);
        if (awaits_kernel(&rma_peer->origin.data_stream) ||
            awaits_kernel(&rma_peer->target.data_stream))
            timeout = least(timeout, EVENT_POLL);
        if (first && rma_op_of(first)->ready)
            timeout = least(timeout, STREAM_POLL);
    }
    return timeout;
}

/* ---- Deregistration ---- */

static void revoke_everywhere(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    gyre_region *region = request->runner;
    list_for_each (rma, &rma_engines, struct rma, node) {
        list_for_each (rma_peer, &rma->rma_peers, struct rma_peer, node)
            target_revoke(rma_peer, region);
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

void rma_init(struct rma *rma, struct matcher *matcher)
{
    static const struct request_queue_ops ops = {
        begin, interrupt, {.poll = rma_poll, .arm = rma_arm}};
    *rma = (struct rma){.matcher = matcher};
    request_queue_init(&rma->queue, matcher->cstate, &ops);
    list_init(&rma->rma_peers);
}

bool rma_is_quiet(struct rma *rma)
{
    for (int i = 1; rma_poll(&rma->queue.poller); i++) {
        if (i == LOOP_BATCH)
            return false;
    }
    list_for_each (rma_peer, &rma->rma_peers, struct rma_peer, node) {
        if (!list_empty(&rma_peer->origin.requests) || rma_peer->target.state != TARGET_IDLE)
            return false;
    }
    return true;
}

void rma_close(struct rma *rma)
{
    list_for_each (rma_peer, &rma->rma_peers, struct rma_peer, node) {
        origin_free(&rma_peer->origin);
        free(rma_peer);
    }
    free((void *)rma->by_peer);
    list_remove(&rma->node);
    request_queue_stop(&rma->queue);
}
