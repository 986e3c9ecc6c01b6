/* The target: the rank that has the region of a put or a get. */
#include "core/op/completion_queue.h"
#include "core/rma/peer.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- The region ---- */

void target_settle(gyre_region *region)
{
    if (region->users > 0 || !region->closing)
        return;
    gyre_request *request = region->closing;
    struct error taint = region->taint;
    if (region->exposure.queue)
        queue_forget(region->exposure.queue);
    region_drop(region);
    request_finish(request, taint.status == GYRE_OK ? NULL : &taint);
}

void target_release(gyre_region *region)
{
    region->users--;
    target_settle(region);
    region_drop(region);
}

static void let_go(struct rma_target *target)
{
    rma_stream_end(&target->stream);
    target_release(target->region);
    target->region = NULL;
    target->lent = false;
}

PRINTF_LIKE(3, 4)
static void stop(struct rma_peer *peer, gyre_status status, const char *format, ...)
{
    const struct comm_state *cstate = peer->cstate;
    char text[ERROR_TEXT_BYTES];
    FORMAT_INTO(text, format);
    error_blame(&peer->target.answer, status, cstate->rank, "%s refused a %s on \"%s\": %s",
                comm_state_who(cstate, cstate->rank).text,
                peer->target.flags & FLAG_PUT ? "put" : "get", cstate->name, text);
    rma_stream_stop(&peer->target.stream);
    conn_post(peer->cstate, peer->rank, FRAME_RMA_STOP, NULL);
}

void target_revoke(struct rma_peer *peer, const gyre_region *region)
{
    if (peer->target.region == region)
        stop(peer, GYRE_ERR_DENIED, "it has deregistered the region meanwhile");
    if (!peer->target.ever_lent || region->memory != GYRE_GPU)
        return;
    HEAD_WRITER(head);
    write_bytes(&head, region->exposure.token, TOKEN_BYTES);
    conn_post(peer->cstate, peer->rank, FRAME_RMA_FORGET, &head);
}

/* ---- The answer to a REQUEST ---- */

static bool blocks_fit(struct rma_peer *peer, const gyre_region *region)
{
    struct rma_target *target = &peer->target;
    for (const struct extent *block = target->blocks; block < target->blocks + target->count;
         block++) {
        if (block->bytes == 0 || block->bytes > region->bytes ||
            block->offset > region->bytes - block->bytes ||
            __builtin_add_overflow(target->stream.total, block->bytes, &target->stream.total)) {
            stop(peer, GYRE_ERR_INVALID, "%zu bytes at %zu are not within its region of %zu",
                 block->bytes, block->offset, region->bytes);
            return false;
        }
    }
    return true;
}

static void write_peer_mapping(struct writer *head, const struct comm_state *cstate,
                               const gyre_region *region)
{
    write_fields(head, ipc_handle_fields, &region->exposure.ipc);
    gyre_region *around = region_find(cstate->serial, GYRE_GPU, region->base, region->bytes);
    bool mapped = around && around->window && gpu_reaches_all_peers(&cstate->geometry);
    write_u64(head, mapped ? around->serial : 0);
    write_u64(head, mapped ? (uint64_t)(region->base - around->base) : 0);
    region_drop(around);
}

static bool can_serve(struct rma_peer *peer, const gyre_region *region)
{
    const struct comm_state *cstate = peer->cstate;
    if (region->memory == GYRE_HOST)
        return true;
    if (!cstate->gpu || gpu_device_of(cstate->gpu) != region->device)
        stop(peer, GYRE_ERR_UNSUPPORTED,
             "it has not created the communicator with the region's GPU");
    else if (!(peer->target.flags & FLAG_DIRECT) && !region->exposure.queue)
        stop(peer, GYRE_ERR_UNSUPPORTED,
             "%s cannot map its GPU region, which therefore needs a queue in "
             "gyre_region_export",
             comm_state_number(cstate, peer->rank).text);
    return peer->target.answer.status == GYRE_OK;
}

/* Takes over the hold. */
static void grant(struct rma_peer *peer, gyre_region *region)
{
    struct rma_target *target = &peer->target;
    struct rma_stream *stream = &target->stream;
    target->region = region;
    region->users++;
    stream->on_gpu = region->memory == GYRE_GPU;
    stream->base = region->base;
    stream->queue = region->exposure.queue;
    stream->stopped = target->lent = stream->on_gpu && target->flags & FLAG_DIRECT;
    target->ever_lent |= target->lent;
    HEAD_WRITER(head);
    write_u8(&head, (stream->on_gpu ? FLAG_GPU : 0) | (target->lent ? FLAG_DIRECT : 0));
    if (target->lent)
        write_peer_mapping(&head, peer->cstate, region);
    conn_post(peer->cstate, peer->rank, FRAME_RMA_GRANT, &head);
}

static void answer(struct rma_peer *peer)
{
    struct rma_target *target = &peer->target;
    gyre_region *region = region_find_token(target->token);
    target->state = TARGET_SERVING;
    target->answer.status = GYRE_OK;
    target->stream = (struct rma_stream){.cstate = peer->cstate,
                                         .peer = peer->rank,
                                         .at_target = true,
                                         .outgoing = !(target->flags & FLAG_PUT),
                                         .peer_on_gpu = target->flags & FLAG_GPU,
                                         .blocks = target->blocks};
    if (!region)
        stop(peer, GYRE_ERR_DENIED, "it has no such region, or has deregistered it");
    else if (!target->blocks)
        stop(peer, GYRE_ERR_NO_MEMORY, "it has no memory for the list of blocks");
    else if (blocks_fit(peer, region) && can_serve(peer, region))
        grant(peer, region);
    if (!target->region)
        region_drop(region);
}

/* ---- A transfer's steps ---- */

static void end(struct rma_peer *peer)
{
    struct rma_target *target = &peer->target;
    HEAD_WRITER(head);
    write_error(&head, &target->answer);
    if (!comm_state_has_failed(peer->cstate))
        conn_post(peer->cstate, peer->rank, FRAME_RMA_DONE, &head);
    free(target->blocks);
    target->blocks = NULL;
    target->state = TARGET_IDLE;
}

bool target_advance(struct rma_peer *peer)
{
    struct rma_target *target = &peer->target;
    const struct comm_state *cstate = peer->cstate;
    if (target->state == TARGET_IDLE)
        return false;
    if (target->state == TARGET_REQUESTED && !peer->closed &&
        atomic_load(&cstate->status) == GYRE_OK) {
        answer(peer);
        return true;
    }
    bool busy = target->region && rma_stream_advance(&target->stream);
    bool origin_is_done = target->finished || peer->closed;
    if (target->region && target->lent && target->flags & FLAG_PUT && peer->closed &&
        !target->finished)
        error_blame(&target->region->taint, GYRE_ERR_PEER_LOST, peer->rank,
                    "\"%s\" ended during a put by the GPU of %s, which may yet land; free the "
                    "region's memory, and do not reuse it",
                    cstate->name, comm_state_who(cstate, peer->rank).text);
    if (target->region && (target->lent ? origin_is_done : rma_stream_is_over(&target->stream)))
        let_go(target);
    if (target->region || !origin_is_done)
        return busy;
    end(peer);
    return true;
}

bool target_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head,
                     size_t body_bytes)
{
    struct rma_target *target = &peer->target;
    if (kind == FRAME_RMA_FINISH) {
        target->finished = target->state == TARGET_SERVING;
        return target->finished;
    }
    if (target->state != TARGET_IDLE || body_bytes % sizeof(struct extent) != 0 ||
        body_bytes > GYRE_MAX_BLOCKS * sizeof(struct extent))
        return false;
    read_bytes(head, target->token, TOKEN_BYTES);
    target->flags = read_u8(head);
    if (head->broken)
        return false;
    target->finished = false;
    target->count = body_bytes / sizeof(struct extent);
    target->blocks = malloc(greatest(body_bytes, 1));
    target->state = TARGET_READING;
    wire_expect_body(conn_wire(peer->cstate, peer->rank), target->blocks,
                     target->blocks ? body_bytes : 0);
    return true;
}
