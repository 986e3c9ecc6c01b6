/* The target: the rank that has the region of a put or a get. */
#include "core/op/completion_queue.h"
#include "core/rma/gpu_map.h"

#include <stdio.h>
#include <stdlib.h>

/* A transfer that the peer has asked for. */
struct served {
    struct list node;
    struct rma_peer *peer;
    uint8_t token[TOKEN_BYTES], flags;
    gyre_region *region; /* held and used, while the transfer may touch it */
    bool lent;           /* to the origin's kernels */
    bool finished;       /* says the origin */
    struct rma_stream stream;
    struct error answer;
    size_t count;
    struct extent blocks[]; /* the request's body */
};

#define for_each_served(served, peer)                                                              \
    list_for_each (served, &(peer)->target.transfers, struct served, node)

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

/* ---- Answers ---- */

static void post_done(const struct rma_peer *peer, uint64_t id, const struct error *answer,
                      bool cannot_read)
{
    HEAD_WRITER(head);
    write_u64(&head, id);
    write_error(&head, answer);
    write_u8(&head, cannot_read);
    if (!comm_state_has_failed(peer->cstate))
        conn_post(peer->cstate, peer->rank, FRAME_RMA_DONE, &head);
}

static void explain(struct error *answer, const struct rma_peer *peer, uint8_t flags,
                    gyre_status status, const char *text)
{
    const struct comm_state *cstate = peer->cstate;
    error_blame(answer, status, cstate->rank, "%s refused a %s on \"%s\": %s",
                comm_state_who(cstate, cstate->rank).text, flags & FLAG_PUT ? "put" : "get",
                cstate->name, text);
}

PRINTF_LIKE(3, 4)
static void refuse(struct served *served, gyre_status status, const char *format, ...)
{
    char text[ERROR_TEXT_BYTES];
    FORMAT_INTO(text, format);
    if (served->answer.status != GYRE_OK)
        return;
    explain(&served->answer, served->peer, served->flags, status, text);
    rma_stream_stop(&served->stream);
    if (served->lent) /* so that the origin stops its kernels, and finishes */
        post_done(served->peer, served->stream.id, &served->answer, false);
}

void target_revoke(struct rma_peer *peer, const gyre_region *region)
{
    for_each_served(served, peer)
    {
        if (served->region == region)
            refuse(served, GYRE_ERR_DENIED, "it has deregistered the region meanwhile");
    }
}

/* ---- A request ---- */

static bool blocks_fit(struct served *served, const gyre_region *region)
{
    struct rma_stream *stream = &served->stream;
    for (size_t i = 0; i < served->count; i++) {
        struct extent block = stream->blocks[i];
        if (block.bytes == 0 || block.bytes > region->bytes ||
            block.offset > region->bytes - block.bytes ||
            __builtin_add_overflow(stream->total, block.bytes, &stream->total)) {
            refuse(served, GYRE_ERR_INVALID, "%zu bytes at %zu are not within its region of %zu",
                   block.bytes, block.offset, region->bytes);
            return false;
        }
    }
    return true;
}

static bool can_serve(struct served *served, const gyre_region *region)
{
    const struct comm_state *cstate = served->peer->cstate;
    bool on_gpu = region->memory == GYRE_GPU;
    if (on_gpu != !!(served->flags & FLAG_REGION_GPU))
        refuse(served, GYRE_ERR_INVALID, "the region's id has been changed");
    else if (on_gpu && (!cstate->gpu || gpu_device_of(cstate->gpu) != region->device))
        refuse(served, GYRE_ERR_UNSUPPORTED,
               "it has not created the communicator with the region's GPU");
    else if (on_gpu && !(served->flags & FLAG_DIRECT) && !region->exposure.queue &&
             served->count > 0)
        refuse(served, GYRE_ERR_UNSUPPORTED,
               "%s cannot map its GPU region, which therefore needs a queue in "
               "gyre_region_export",
               comm_state_number(cstate, served->peer->rank).text);
    return served->answer.status == GYRE_OK;
}

static void lend(struct served *served)
{
    struct rma_peer *peer = served->peer;
    served->lent = served->stream.stopped = peer->target.ever_lent = true;
    HEAD_WRITER(head);
    write_u64(&head, served->stream.id);
    gpu_map_describe(&head, peer->cstate, served->region);
    conn_post(peer->cstate, peer->rank, FRAME_RMA_GRANT, &head);
}

/* Takes over the hold. */
static void serve(struct served *served, gyre_region *region)
{
    const struct rma_peer *peer = served->peer;
    struct rma_stream *stream = &served->stream;
    served->region = region;
    region->users++;
    stream->on_gpu = region->memory == GYRE_GPU;
    stream->base = region->base;
    stream->queue = region->exposure.queue;
    if (served->flags & FLAG_DIRECT)
        lend(served);
    if (served->flags & FLAG_SINGLE_COPY) {
        stream->source.process = wire_link(conn_wire(peer->cstate, peer->rank))->process;
        stream->stopped = stream->unreachable = !stream->source.process;
    }
}

void target_on_blocks(struct rma_peer *peer)
{
    struct served *served = peer->target.reading;
    gyre_region *region = region_find_token(served->token);
    peer->target.reading = NULL;
    if (!region)
        refuse(served, GYRE_ERR_DENIED, "it has no such region, or has deregistered it");
    else if (blocks_fit(served, region) && can_serve(served, region))
        serve(served, region);
    if (!served->region)
        region_drop(region);
}

static bool flags_agree(uint8_t flags)
{
    const uint8_t gpus = FLAG_GPU | FLAG_REGION_GPU;
    return (!(flags & FLAG_DIRECT) || (flags & gpus) == gpus) &&
           (!(flags & FLAG_SINGLE_COPY) || (flags & (FLAG_PUT | gpus)) == FLAG_PUT);
}

static bool on_request(struct rma_peer *peer, uint64_t id, struct reader *head, size_t body_bytes)
{
    uint8_t token[TOKEN_BYTES];
    read_bytes(head, token, TOKEN_BYTES);
    uint8_t flags = read_u8(head);
    size_t lists = flags & FLAG_SINGLE_COPY ? 2 : 1;
    uint64_t source = flags & FLAG_SINGLE_COPY ? read_u64(head) : 0;
    size_t count = body_bytes / lists / sizeof(struct extent);
    if (head->broken || !flags_agree(flags) || count > GYRE_MAX_BLOCKS ||
        body_bytes != lists * count * sizeof(struct extent))
        return false;
    struct served *served = malloc(sizeof *served + body_bytes);
    if (!served) {
        struct error answer;
        explain(&answer, peer, flags, GYRE_ERR_NO_MEMORY,
                "it has no memory for the list of blocks");
        post_done(peer, id, &answer, false);
        return true;
    }
    *served = (struct served){.peer = peer,
                              .flags = flags,
                              .count = count,
                              .stream = {.wire = &peer->wire,
                                         .id = id,
                                         .at_target = true,
                                         .outgoing = !(flags & FLAG_PUT),
                                         .peer_on_gpu = flags & FLAG_GPU,
                                         .blocks = served->blocks + (lists - 1) * count,
                                         .source.base = source,
                                         .far_blocks = served->blocks}};
    memcpy(served->token, token, TOKEN_BYTES);
    list_append(&peer->target.transfers, &served->node);
    peer->target.reading = served;
    wire_expect_body(conn_wire(peer->cstate, peer->rank), served->blocks, body_bytes);
    return true;
}

static struct served *find(struct rma_peer *peer, uint64_t id)
{
    for_each_served(served, peer)
    {
        if (served->stream.id == id)
            return served;
    }
    return NULL;
}

struct rma_stream *target_find_stream(struct rma_peer *peer, uint64_t id)
{
    struct served *served = find(peer, id);
    return served ? &served->stream : NULL;
}

bool target_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head,
                     size_t body_bytes)
{
    uint64_t id = read_u64(head);
    if (kind == FRAME_RMA_REQUEST)
        return on_request(peer, id, head, body_bytes);
    struct served *served = find(peer, id);
    if (served)
        served->finished = true;
    if (served && !served->lent)
        refuse(served, GYRE_ERR_CANCELLED, "its origin has given it up");
    return !head->broken;
}

/* ---- Advancing ---- */

void target_on_closed(struct rma_peer *peer)
{
    peer->target.reading = NULL;
    for_each_served(served, peer) rma_stream_on_closed(&served->stream);
}

static void end(struct served *served)
{
    const struct rma_peer *peer = served->peer;
    const struct comm_state *cstate = peer->cstate;
    bool is_put = served->flags & FLAG_PUT;
    if (served->lent && is_put && !served->finished)
        error_blame(&served->region->taint, GYRE_ERR_PEER_LOST, peer->rank,
                    "\"%s\" ended during a put by the GPU of %s, which may yet land; free the "
                    "region's memory, and do not reuse it",
                    cstate->name, comm_state_who(cstate, peer->rank).text);
    rma_stream_end(&served->stream);
    if (served->region)
        target_release(served->region);
    if (!served->lent && (is_put || served->count == 0 || served->answer.status != GYRE_OK))
        post_done(peer, served->stream.id, &served->answer, served->stream.unreachable);
    list_remove(&served->node);
    free(served);
}

bool target_advance(struct rma_peer *peer)
{
    bool busy = false;
    if (atomic_load(&peer->cstate->status) != GYRE_OK && !peer->closed)
        return false;
    for_each_served(served, peer)
    {
        if (served == peer->target.reading)
            continue;
        busy |= rma_stream_advance(&served->stream);
        if (served->lent ? served->finished || peer->closed : rma_stream_is_over(&served->stream)) {
            end(served);
            busy = true;
        }
    }
    return busy;
}

uint64_t target_poll_interval(const struct rma_peer *peer)
{
    uint64_t interval = NEVER;
    for_each_served(served, peer) interval =
        least(interval, rma_stream_poll_interval(&served->stream));
    return interval;
}
