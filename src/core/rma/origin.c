/* The origin: the rank that called the put or the get. */
#include "core/rma/put_get.h"
#include "core/rma/transfer.h"

#include <assert.h>
#include <stdlib.h>

static_assert(sizeof(struct extent) == 16, "blocks go on the wire as they are");

#define STREAM_POLL (200 * MICROSECOND) /* the caller's stream may take long */

/* Shorter blocks, on average, go faster through the link's ring than by a system call. */
#define SINGLE_COPY_BLOCK_BYTES (4 * KIB)

enum {
    MAX_RUNNING = 32 /* with one peer; each may pin a GPU's ring at both ends */
};

#define for_each_running(request, peer)                                                            \
    list_for_each (request, &(peer)->origin.requests, gyre_request, task.node)

static bool is_put(const struct transfer *transfer)
{
    return op_desc_kind(&transfer->request->call.desc) == KIND_PUT;
}

/* ---- Coming and going ---- */

struct rma_op *rma_op_create(size_t count, size_t notice_bytes)
{
    struct transfer *transfer =
        malloc(sizeof *transfer + 2 * count * sizeof(struct extent) + notice_bytes);
    if (!transfer)
        return NULL;
    *transfer = (struct transfer){.op.blocks = transfer->blocks};
    return &transfer->op;
}

void rma_op_free(struct rma_op *op)
{
    free(container_of(op, struct transfer, op));
}

void transfer_finish_request(struct transfer *transfer, const struct error *error)
{
    gyre_request *request = transfer->request;
    bool needs_app_work = request->kind == &app_work_rma_kind;
    transfer->request = NULL;
    gpu_event_drop(transfer->op.ready);
    request_queue_finish(request, error);
    if (needs_app_work)
        app_work_announce();
}

void transfer_finish(struct transfer *transfer, const struct error *error)
{
    transfer_finish_request(transfer, error);
    free(transfer);
}

static struct transfer *first_of_key(const struct transfer *transfer)
{
    return tree_item(tree_find(&transfer->peer->origin.by_order_key, 0, transfer->op.order_key),
                     struct transfer, by_order_key);
}

static void make_ready(struct transfer *transfer)
{
    list_append(&transfer->peer->origin.ready, &transfer->node);
    rma_peer_activate(transfer->peer);
}

void origin_begin(struct rma_peer *peer, gyre_request *request)
{
    struct transfer *transfer = transfer_of(request);
    if (!peer) {
        transfer_finish(transfer, &request->cstate->cause);
        return;
    }
    transfer->peer = peer;
    tree_insert(&peer->origin.by_order_key, &transfer->by_order_key, 0, transfer->op.order_key);
    if (first_of_key(transfer) == transfer)
        make_ready(transfer);
}

/* Lets the next of its key go, and finishes it or sends its notice. */
static void conclude(struct transfer *transfer)
{
    struct rma_peer *peer = transfer->peer;
    bool was_first = first_of_key(transfer) == transfer;
    tree_remove(&transfer->by_order_key);
    list_remove(&transfer->node);
    loop_timer_stop(&transfer->confirmation.timer);
    peer->origin.running -= transfer->phase != TRANSFER_QUEUED;
    struct transfer *next = was_first ? first_of_key(transfer) : NULL;
    if (next)
        make_ready(next);

    if (transfer->outcome.status != GYRE_OK)
        transfer_finish(transfer, &transfer->outcome);
    else if (!transfer->op.notice)
        transfer_finish(transfer, NULL);
    else if (comm_state_has_failed(peer->cstate))
        transfer_finish(transfer, &peer->cstate->cause);
    else
        notice_send(transfer);
}

/* ---- Starting ---- */

static bool callers_stream_is_ready(struct comm_state *cstate, struct rma_op *op)
{
    struct error error;
    gyre_status status = op->ready ? gpu_event_query(op->ready, &error) : GYRE_OK;
    if (status == GYRE_PENDING)
        return false;
    if (status != GYRE_OK)
        comm_state_blame(cstate, status, cstate->rank, "at %s %s",
                         comm_state_who(cstate, cstate->rank).text, error.text);
    gpu_event_drop(op->ready);
    op->ready = NULL;
    return status == GYRE_OK;
}

static enum transfer_method best_method(const struct transfer *transfer, struct link *link)
{
    const struct rma_op *op = &transfer->op;
    const struct call *call = &transfer->request->call;
    if (transfer->must_stream || op->count == 0)
        return BY_STREAM;
    if (op->on_gpu && op->region_on_gpu && gpu_map_reaches(transfer->peer))
        return BY_KERNELS;
    if (link->transport->can_access &&
        link->transport->can_access(link, (char *)call->out + op->span.offset, op->span.bytes,
                                    is_put(transfer)))
        return BY_RDMA;
    if (op->on_gpu || op->region_on_gpu || !link->transport->get ||
        call->bytes / op->count < SINGLE_COPY_BLOCK_BYTES)
        return BY_STREAM;
    if (is_put(transfer))
        return transfer->peer->origin.target_cannot_read ? BY_STREAM : BY_TARGET_READ;
    return link->process ? BY_ORIGIN_READ : BY_STREAM;
}

static void on_request_sent(struct frame *frame)
{
    container_of(frame, struct attempt, request_frame)->request_on_wire = false;
}

static void send_request(struct transfer *transfer, struct wire *wire)
{
    struct attempt *attempt = &transfer->attempt;
    const struct rma_op *op = &transfer->op;
    bool by_kernels = attempt->method == BY_KERNELS, by_read = attempt->method == BY_TARGET_READ;
    attempt->stream.id = ++transfer->peer->origin.last_id;
    attempt->stream.stopped = by_read;
    attempt->awaits_grant = by_kernels;
    attempt->awaits_done = !by_kernels && (is_put(transfer) || op->count == 0);
    attempt->request_on_wire = true;
    attempt->request_frame.sent = on_request_sent;
    struct writer head = frame_head(&attempt->request_frame);
    write_u64(&head, attempt->stream.id);
    write_bytes(&head, op->token, TOKEN_BYTES);
    write_u8(&head, (is_put(transfer) ? FLAG_PUT : 0) | (op->on_gpu ? FLAG_GPU : 0) |
                        (op->region_on_gpu ? FLAG_REGION_GPU : 0) | (by_kernels ? FLAG_DIRECT : 0) |
                        (by_read ? FLAG_SINGLE_COPY : 0));
    if (by_read)
        write_u64(&head, (uintptr_t)attempt->stream.base);
    size_t skipped = by_read ? 0 : op->count;
    wire_send(wire, &attempt->request_frame, FRAME_RMA_REQUEST, &head, op->blocks + skipped,
              (2 * op->count - skipped) * sizeof(struct extent));
}

static void on_access_done(struct remote_access *access, bool is_complete)
{
    struct attempt *attempt = container_of(access, struct attempt, access);
    attempt->is_accessing = false;
    attempt->is_complete = is_complete;
}

static void start_access(struct transfer *transfer, struct link *link)
{
    struct attempt *attempt = &transfer->attempt;
    const struct rma_op *op = &transfer->op;
    attempt->stream.stopped = attempt->is_accessing = true;
    attempt->access = (struct remote_access){.is_write = is_put(transfer),
                                             .buffer = attempt->stream.base,
                                             .span = op->span,
                                             .blocks = op->blocks,
                                             .far_blocks = op->blocks + op->count,
                                             .count = op->count,
                                             .region = attempt->rkey->memory,
                                             .done = on_access_done};
    link->transport->start_access(link, &attempt->access);
}

/* Where the key will not do, the target gives the reason: a block beyond the region, say. */
static bool can_use_key(const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    const struct rkey *rkey = attempt->rkey;
    return rkey && !rkey_is_revoked(rkey) && transfer->op.far_end <= rkey->bytes &&
           rkey->kind == (attempt->method == BY_RDMA ? RKEY_RDMA : RKEY_PROCESS);
}

static bool start(struct transfer *transfer)
{
    struct rma_peer *peer = transfer->peer;
    struct attempt *attempt = &transfer->attempt;
    struct rma_op *op = &transfer->op;
    const gyre_request *request = transfer->request;
    struct wire *wire = conn_wire(peer->cstate, peer->rank);
    if (!wire || !callers_stream_is_ready(peer->cstate, op))
        return false;
    struct link *link = wire_link(wire);
    attempt->method = best_method(transfer, link);
    if (attempt->method == BY_RDMA || attempt->method == BY_ORIGIN_READ) {
        if (!attempt->rkey)
            attempt->rkey = rkey_take(peer, op->token);
        if (attempt->rkey && attempt->rkey->kind == RKEY_PENDING)
            return false;
        if (!can_use_key(transfer))
            attempt->method = BY_STREAM;
    }
    transfer->phase = TRANSFER_MOVING;
    attempt->stream = (struct rma_stream){.wire = &peer->wire,
                                          .outgoing = is_put(transfer),
                                          .on_gpu = op->on_gpu,
                                          .peer_on_gpu = op->region_on_gpu,
                                          .base = request->call.out,
                                          .blocks = op->blocks,
                                          .total = request->call.bytes,
                                          .queue = request->queue,
                                          .far_blocks = op->blocks + op->count};
    if (attempt->method == BY_RDMA) {
        start_access(transfer, link);
    } else if (attempt->method == BY_ORIGIN_READ) {
        attempt->stream.source = (struct process_source){
            link->process, attempt->rkey->memory.address, attempt->rkey->guard, op->token};
    } else {
        rkey_give_back(peer, attempt->rkey);
        attempt->rkey = NULL;
        send_request(transfer, wire);
    }
    return true;
}

/* ---- Stopping ---- */

static void post_finish(const struct transfer *transfer)
{
    HEAD_WRITER(head);
    write_u64(&head, transfer->attempt.stream.id);
    conn_post(transfer->peer->cstate, transfer->peer->rank, FRAME_RMA_FINISH, &head);
}

/* No more begins to move. What is under way ends first, and so does the target's part. */
static void stop(struct transfer *transfer, const struct error *why)
{
    struct attempt *attempt = &transfer->attempt;
    if (transfer->outcome.status == GYRE_OK)
        transfer->outcome = *why;
    attempt->awaits_grant = false;
    attempt->access.is_stopped = true;
    rma_stream_stop(&attempt->stream);
}

void origin_interrupt(gyre_request *request, enum interruption why)
{
    struct transfer *transfer = transfer_of(request);
    struct rma_peer *peer = transfer->peer;
    const struct attempt *attempt = &transfer->attempt;
    struct error error;
    if (comm_state_has_failed(peer->cstate))
        error = peer->cstate->cause;
    else
        error_blame(&error, why == REQUEST_CANCELLED ? GYRE_ERR_CANCELLED : GYRE_ERR_TIMEOUT,
                    why == REQUEST_CANCELLED ? NO_PEER : peer->rank, "a %s %s on \"%s\" %s%s",
                    is_put(transfer) ? "put to" : "get from",
                    comm_state_who(peer->cstate, peer->rank).text, peer->cstate->name,
                    why == REQUEST_CANCELLED ? "was cancelled" : "timed out",
                    transfer->phase == TRANSFER_NOTIFYING
                        ? "; its blocks have arrived, but the peer has not taken its notice"
                        : "");
    if (transfer->phase == TRANSFER_NOTIFYING) {
        notice_give_up(transfer, &error);
    } else if (transfer->phase == TRANSFER_QUEUED) {
        transfer->outcome = error;
        conclude(transfer);
    } else if (transfer->outcome.status == GYRE_OK) {
        stop(transfer, &error);
        if (attempt->stream.id && attempt->method != BY_KERNELS)
            post_finish(transfer);
        rma_await_confirmation(peer, &transfer->confirmation);
    }
}

/* A cancellation that is not confirmed must not pass for one that is. */
static void explain_closing(struct transfer *transfer)
{
    const struct comm_state *cstate = transfer->peer->cstate;
    if (comm_state_has_failed(cstate))
        transfer->outcome = cstate->cause;
    else
        comm_state_explain_departure(cstate, &transfer->request->call.desc, transfer->peer->rank,
                                     &transfer->outcome);
}

void origin_on_closed(struct rma_peer *peer)
{
    for_each_running(request, peer)
    {
        struct attempt *attempt = &transfer_of(request)->attempt;
        attempt->request_on_wire = attempt->is_accessing = attempt->awaits_grant = false;
        rma_stream_on_closed(&attempt->stream);
    }
}

/* ---- Advancing ---- */

static void end_attempt(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    const struct rma_stream *stream = &attempt->stream;
    bool moves_alone = attempt->method == BY_KERNELS ||
                       (attempt->method != BY_RDMA && !is_put(transfer) && stream->total > 0);
    bool is_cut_off = transfer->peer->closed || comm_state_has_failed(transfer->peer->cstate);
    if (transfer->phase == TRANSFER_MOVING && moves_alone) /* a mapping outlives its owner */
        attempt->is_complete =
            rma_stream_has_moved_all(stream) && !(is_cut_off && attempt->method == BY_KERNELS);
    if (stream->id && attempt->method == BY_KERNELS)
        post_finish(transfer);
    rma_stream_end(&attempt->stream);
    gpu_map_close(&attempt->map);
    rkey_give_back(transfer->peer, attempt->rkey);

    bool is_answered = stream->id && !attempt->awaits_done && !moves_alone;
    if (is_cut_off && !attempt->is_complete && !(is_answered && transfer->outcome.status))
        explain_closing(transfer);
    if (attempt->is_complete || transfer->outcome.status != GYRE_OK) {
        conclude(transfer);
        return;
    }
    transfer->must_stream = true;
    transfer->phase = TRANSFER_STARTING;
    *attempt = (struct attempt){0};
}

static bool advance(struct transfer *transfer)
{
    const struct rma_peer *peer = transfer->peer;
    struct attempt *attempt = &transfer->attempt;
    if (comm_state_has_failed(peer->cstate) && !peer->closed)
        return false;
    bool busy = false;
    if (transfer->phase == TRANSFER_STARTING && !peer->closed &&
        transfer->outcome.status == GYRE_OK && !(busy = start(transfer)))
        return false;
    if (transfer->phase == TRANSFER_MOVING) {
        if (attempt->rkey && rkey_is_revoked(attempt->rkey))
            attempt->access.is_stopped = true;
        if (attempt->awaits_grant)
            return busy;
        busy |= rma_stream_advance(&attempt->stream);
        if (!rma_stream_is_over(&attempt->stream) || attempt->request_on_wire ||
            attempt->is_accessing || (attempt->awaits_done && !peer->closed))
            return busy;
    }
    end_attempt(transfer);
    return true;
}

bool origin_advance(struct rma_peer *peer)
{
    struct rma_origin *origin = &peer->origin;
    bool busy = false;
    for (struct transfer *transfer;
         origin->running < MAX_RUNNING &&
         (transfer = list_take(&origin->ready, struct transfer, node));) {
        transfer->phase = TRANSFER_STARTING;
        list_move_node(&origin->requests, &transfer->request->task.node);
        origin->running++;
    }
    for_each_running(request, peer) busy |= advance(transfer_of(request));
    return busy;
}

uint64_t origin_poll_interval(const struct rma_peer *peer)
{
    uint64_t interval = NEVER;
    for_each_running(request, peer)
    {
        const struct transfer *transfer = transfer_of(request);
        interval = least(interval, transfer->op.ready
                                       ? STREAM_POLL
                                       : rma_stream_poll_interval(&transfer->attempt.stream));
    }
    return interval;
}

/* ---- Frames ---- */

static struct transfer *find(struct rma_peer *peer, uint64_t id)
{
    for_each_running(request, peer)
    {
        if (id != 0 && transfer_of(request)->attempt.stream.id == id)
            return transfer_of(request);
    }
    return NULL;
}

struct rma_stream *origin_find_stream(struct rma_peer *peer, uint64_t id)
{
    struct transfer *transfer = find(peer, id);
    return transfer ? &transfer->attempt.stream : NULL;
}

static void on_grant(struct transfer *transfer, struct reader *head)
{
    struct attempt *attempt = &transfer->attempt;
    attempt->awaits_grant = false;
    attempt->stream.peer_mapping =
        gpu_map_open(&attempt->map, transfer->peer, transfer->op.token, head);
    attempt->stream.stopped = !attempt->stream.peer_mapping;
}

static void on_done(struct transfer *transfer, struct reader *head)
{
    struct attempt *attempt = &transfer->attempt;
    struct error answer;
    read_error(head, &answer, true);
    bool cannot_read = read_u8(head);
    transfer->peer->origin.target_cannot_read |= cannot_read;
    attempt->is_complete = attempt->awaits_done && answer.status == GYRE_OK && !cannot_read;
    attempt->awaits_done = false;
    if (answer.status != GYRE_OK)
        stop(transfer, &answer);
}

bool origin_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head)
{
    struct transfer *transfer = find(peer, read_u64(head));
    if (transfer && kind == FRAME_RMA_DONE)
        on_done(transfer, head);
    else if (transfer && transfer->attempt.awaits_grant)
        on_grant(transfer, head);
    return !head->broken;
}
