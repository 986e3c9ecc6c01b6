/* Put and get: opening and closing the engine, its requests, and routing its frames. */
#include "base/fork.h"
#include "core/rma/peer.h"

#include <stdlib.h>

#define EVENT_POLL (20 * MICROSECOND)
#define STREAM_POLL (200 * MICROSECOND) /* the caller's stream may take long */

const struct request_kind plain_rma_kind = {.binding = true};
const struct request_kind app_work_rma_kind = {.help = app_work_run, .binding = true};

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
    peer->cstate = cstate;
    peer->rank = rank;
    peer->closed = conn_state(cstate, rank) == CONN_CLOSED;
    list_init(&peer->origin.requests);
    if (list_empty(&rma->rma_peers))
        list_append(&rma_engines, &rma->node);
    list_append(&rma->rma_peers, &peer->node);
    return rma->by_peer[rank] = peer;
}

bool rma_on_frame(struct rma *rma, int rank, enum frame_kind kind, struct reader *head,
                  size_t body_bytes)
{
    struct rma_peer *peer =
        kind == FRAME_RMA_REQUEST ? open_rma_peer(rma, rank) : find_rma_peer(rma, rank);
    loop_stay_awake(rma->queue.cstate->loop);
    if (!peer)
        return false;
    if (kind == FRAME_RMA_REQUEST || kind == FRAME_RMA_FINISH)
        return target_on_frame(peer, kind, head, body_bytes);
    if (kind != FRAME_RMA_CREDIT && kind != FRAME_RMA_DATA)
        return origin_on_frame(peer, kind, head);

    bool for_target = read_u8(head);
    struct rma_stream *stream = for_target ? &peer->target.stream : &peer->origin.stream;
    if (for_target ? peer->target.state != TARGET_SERVING : peer->origin.state < ORIGIN_MOVING)
        return false;
    return kind == FRAME_RMA_CREDIT ? rma_stream_on_credit(stream, head)
                                    : rma_stream_on_data(stream, body_bytes);
}

void rma_on_body(struct rma *rma, int rank)
{
    struct rma_peer *peer = find_rma_peer(rma, rank);
    if (peer->target.state == TARGET_READING)
        peer->target.state = TARGET_REQUESTED;
    else
        rma_stream_on_body(peer->target.stream.coming ? &peer->target.stream
                                                      : &peer->origin.stream);
}

void rma_on_closed(struct rma *rma, int rank)
{
    struct rma_peer *peer = find_rma_peer(rma, rank);
    if (!peer)
        return;
    peer->closed = true;
    peer->origin.request_on_wire = false;
    rma_stream_on_closed(&peer->origin.stream);
    rma_stream_on_closed(&peer->target.stream);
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
    int rank = rma_op_of(request)->peer;
    conn_require(cstate, rank);
    struct rma_peer *peer =
        comm_state_has_failed(cstate) ? NULL : open_rma_peer(request->runner, rank);
    if (peer)
        list_move_node(&peer->origin.requests, &request->task.node);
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
    list_for_each (peer, &rma->rma_peers, struct rma_peer, node) {
        busy |= target_advance(peer);
        busy |= origin_advance(peer);
    }
    if (busy)
        loop_stay_awake(rma->queue.cstate->loop);
    return busy;
}

static bool awaits_kernel(const struct rma_stream *stream)
{
    return !stream->app_work_out && stream->event;
}

static uint64_t rma_arm(struct loop_poller *poller)
{
    struct rma *rma = container_of(poller, struct rma, queue.poller);
    if (rma_poll(poller))
        return 0;
    uint64_t timeout = NEVER;
    list_for_each (peer, &rma->rma_peers, struct rma_peer, node) {
        const gyre_request *first = list_first(&peer->origin.requests, gyre_request, task.node);
        if (awaits_kernel(&peer->origin.stream) || awaits_kernel(&peer->target.stream))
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
        list_for_each (peer, &rma->rma_peers, struct rma_peer, node)
            target_revoke(peer, region);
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
    return rma_is_idle(rma);
}

bool rma_is_idle(const struct rma *rma)
{
    list_for_each (peer, &rma->rma_peers, struct rma_peer, node) {
        if (!list_empty(&peer->origin.requests) || peer->target.state != TARGET_IDLE)
            return false;
    }
    return true;
}

void rma_close(struct rma *rma)
{
    list_for_each (peer, &rma->rma_peers, struct rma_peer, node) {
        origin_free(&peer->origin);
        free(peer);
    }
    free((void *)rma->by_peer);
    list_remove(&rma->node);
}
