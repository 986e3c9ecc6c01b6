#include "core/rma/stream.h"

#include "core/op/conn.h"
#include "core/plan/tuning.h"

static size_t left_of_block(const struct rma_stream *stream, const struct cursor *cursor)
{
    return stream->blocks[cursor->block].bytes - cursor->into;
}

static size_t left_of_ring(const struct cursor *cursor)
{
    return COPIER_RING_BYTES - cursor->at % COPIER_RING_BYTES;
}

static char *in_blocks(char *base, const struct extent *blocks, const struct cursor *cursor)
{
    return base + blocks[cursor->block].offset + cursor->into;
}

static void step(const struct rma_stream *stream, struct cursor *cursor, size_t bytes)
{
    cursor->at += bytes;
    cursor->into += bytes;
    while (cursor->into > 0 && cursor->into >= stream->blocks[cursor->block].bytes)
        cursor->into -= stream->blocks[cursor->block++].bytes;
}

/* ---- The wire ---- */

static struct wire *wire_of(const struct rma_stream *stream)
{
    return conn_wire(stream->cstate, stream->peer);
}

static char *wired_place(const struct rma_stream *stream)
{
    return stream->on_gpu ? stream->copier->ring + stream->wired.at % COPIER_RING_BYTES
                          : in_blocks(stream->base, stream->blocks, &stream->wired);
}

/* The most that the next body may have. */
static size_t longest_body(const struct rma_stream *stream)
{
    size_t bytes = least(stream->allowed - stream->wired.at, PIECE_LIMIT);
    if (stream->on_gpu || stream->peer_on_gpu)
        bytes = least(bytes, left_of_ring(&stream->wired));
    if (bytes > 0 && !(stream->on_gpu && stream->peer_on_gpu))
        bytes = least(bytes, left_of_block(stream, &stream->wired));
    return bytes;
}

static bool send_data(struct rma_stream *stream);

static void on_data_sent(struct frame *frame)
{
    struct data_frame *data = container_of(frame, struct data_frame, frame);
    data->stream->gone += data->bytes;
    data->stream->frames_gone++;
    loop_stay_awake(data->stream->cstate->loop);
    send_data(data->stream);
}

/* Little at a time, so that other frames can pass. */
static bool send_data(struct rma_stream *stream)
{
    uint64_t before = stream->wired.at, ready = stream->on_gpu ? stream->copied : stream->total;
    while (!stream->stopped && wire_of(stream) &&
           stream->frames_used - stream->frames_gone < RMA_STREAM_FRAMES &&
           stream->wired.at - stream->gone < PIECE_LIMIT) {
        size_t bytes = least(longest_body(stream), ready - stream->wired.at);
        if (bytes == 0)
            break;
        struct data_frame *data = &stream->frames[stream->frames_used++ % RMA_STREAM_FRAMES];
        const char *body = wired_place(stream);
        *data = (struct data_frame){.frame.sent = on_data_sent, .stream = stream, .bytes = bytes};
        step(stream, &stream->wired, bytes);
        struct writer head = frame_head(&data->frame);
        write_u8(&head, !stream->at_target);
        wire_send(wire_of(stream), &data->frame, FRAME_RMA_DATA, &head, body, bytes);
    }
    return stream->wired.at != before;
}

static bool grant_credit(struct rma_stream *stream)
{
    if (stream->on_gpu && stream->allowed == 0 && (stream->app_work_out || !stream->copier))
        return false;
    uint64_t credit =
        stream->on_gpu ? least(stream->copied + COPIER_RING_BYTES, stream->total) : stream->total;
    if (credit == stream->allowed || !wire_of(stream))
        return false;
    stream->allowed = credit;
    HEAD_WRITER(head);
    write_u8(&head, !stream->at_target);
    write_u64(&head, credit);
    wire_post(wire_of(stream), FRAME_RMA_CREDIT, &head);
    return true;
}

bool rma_stream_on_credit(struct rma_stream *stream, struct reader *head)
{
    uint64_t credit = read_u64(head);
    if (stream->stopped)
        return true;
    if (head->broken || !stream->outgoing || stream->peer_mapping || credit < stream->allowed ||
        credit > stream->total)
        return false;
    stream->allowed = credit;
    return true;
}

bool rma_stream_on_data(struct rma_stream *stream, size_t bytes)
{
    if (stream->stopped)
        return true;
    if (stream->outgoing || bytes == 0 || bytes > longest_body(stream))
        return false;
    stream->coming = bytes;
    wire_expect_body(wire_of(stream), wired_place(stream), bytes);
    return true;
}

void rma_stream_on_body(struct rma_stream *stream)
{
    step(stream, &stream->wired, stream->coming);
    stream->coming = 0;
}

void rma_stream_on_closed(struct rma_stream *stream)
{
    stream->frames_gone = stream->frames_used;
    stream->coming = 0;
    rma_stream_stop(stream);
}

/* ---- The GPU ---- */

static uint32_t list_copy_descs(struct rma_stream *stream)
{
    struct cursor *cursor = &stream->launched;
    uint32_t count = 0;
    while (cursor->at < stream->goal && count < COPIER_DESCS) {
        size_t bytes = least(least(left_of_block(stream, cursor), stream->goal - cursor->at),
                             stream->peer_mapping ? COPIER_DESC_BYTES
                                                  : least(COPIER_DESC_BYTES, left_of_ring(cursor)));
        char *near = in_blocks(stream->base, stream->blocks, cursor);
        char *far = stream->peer_mapping
                        ? in_blocks(stream->peer_mapping->base, stream->far_blocks, cursor)
                        : stream->copier->ring_on_device + cursor->at % COPIER_RING_BYTES;
        stream->copier->copy_descs[count++] = stream->outgoing
                                                  ? (struct gpu_copy_desc){far, near, bytes}
                                                  : (struct gpu_copy_desc){near, far, bytes};
        step(stream, cursor, bytes);
    }
    return count;
}

/* An application's thread. */
static void launch(struct app_work *app_work)
{
    struct rma_stream *stream = container_of(app_work, struct rma_stream, app_work);
    struct peer_mapping *peer_mapping = stream->peer_mapping;
    struct gpu *gpu = stream->cstate->gpu;
    if (peer_mapping && !peer_mapping->base &&
        !(peer_mapping->base = gpu_ipc_open(gpu, &peer_mapping->ipc, &peer_mapping->mapping)))
        return;
    if (!stream->copier &&
        gpu_copier_take(gpu, !peer_mapping, &stream->copier, &stream->trouble) != GYRE_OK)
        return;
    uint32_t count = list_copy_descs(stream);
    if (count > 0)
        gpu_copy_list_launch(stream->copier, count, &stream->event, &stream->trouble);
}

static void fail(struct rma_stream *stream)
{
    struct comm_state *cstate = stream->cstate;
    comm_state_blame(cstate, stream->trouble.status, cstate->rank,
                     "%s cannot copy a transfer's blocks (%s)",
                     comm_state_who(cstate, cstate->rank).text, stream->trouble.text);
    stream->stopped = true;
}

static void on_launched(struct loop_task *task)
{
    struct rma_stream *stream = container_of(task, struct rma_stream, app_work.task);
    stream->app_work_out = false;
    stream->unreachable = stream->peer_mapping && !stream->peer_mapping->base;
    stream->stopped |= stream->unreachable;
    if (stream->trouble.status != GYRE_OK)
        fail(stream);
    loop_stay_awake(stream->cstate->loop);
}

static bool finish_copies(struct rma_stream *stream)
{
    gyre_status status = gpu_event_query(stream->event, &stream->trouble);
    if (status == GYRE_PENDING)
        return false;
    gpu_event_drop(stream->event);
    stream->event = NULL;
    if (status == GYRE_OK)
        stream->copied = stream->launched.at;
    else
        fail(stream);
    return true;
}

/* A launch takes a quarter to a half of the ring, so that the wire works on the rest meanwhile. */
static bool start_copies(struct rma_stream *stream)
{
    uint64_t left = stream->total - stream->copied, ready = left;
    if (!stream->peer_mapping) {
        ready = (stream->outgoing ? stream->gone + COPIER_RING_BYTES : stream->wired.at) -
                stream->copied;
        ready = least(least(ready, left), COPIER_RING_BYTES / 2);
    }
    if (left == 0 || (stream->copier && ready < least(left, COPIER_RING_BYTES / 4)))
        return false;
    stream->goal = stream->copied + ready;
    stream->app_work = (struct app_work){.loop = stream->cstate->loop, .queue = stream->queue};
    stream->app_work_out = true;
    app_work_send(&stream->app_work, launch, on_launched);
    return true;
}

/* ---- Both ---- */

bool rma_stream_advance(struct rma_stream *stream)
{
    bool busy = !stream->app_work_out && stream->event && finish_copies(stream);
    if (stream->stopped)
        return busy;
    if (!stream->peer_mapping)
        busy |= stream->outgoing ? send_data(stream) : grant_credit(stream);
    if (stream->on_gpu && !stream->app_work_out && !stream->event)
        busy |= start_copies(stream);
    return busy;
}

void rma_stream_stop(struct rma_stream *stream)
{
    stream->stopped = true;
    if (stream->app_work_out && app_work_recall(&stream->app_work))
        stream->app_work_out = false;
}

bool rma_stream_is_over(const struct rma_stream *stream)
{
    if (stream->app_work_out || stream->event || stream->coming ||
        stream->frames_gone < stream->frames_used)
        return false;
    if (stream->outgoing && !stream->peer_mapping)
        return stream->stopped || stream->gone == stream->total;
    return stream->stopped || (stream->on_gpu ? stream->copied : stream->wired.at) == stream->total;
}

void rma_stream_end(struct rma_stream *stream)
{
    gpu_copier_return(stream->copier);
    stream->copier = NULL;
    stream->stopped = true;
}
