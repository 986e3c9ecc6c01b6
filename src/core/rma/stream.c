#include "core/rma/stream.h"

#include "core/op/conn.h"
#include "core/plan/tuning.h"

static size_t left_of_block(const struct rma_stream *data_stream, const struct cursor *cursor)
{
    return data_stream->blocks[cursor->block].bytes - cursor->into;
}

static size_t left_of_ring(const struct cursor *cursor)
{
    return COPIER_RING_BYTES - cursor->at % COPIER_RING_BYTES;
}

static char *in_blocks(char *base, const struct extent *blocks, const struct cursor *cursor)
{
    return base + blocks[cursor->block].offset + cursor->into;
}

static void step(const struct rma_stream *data_stream, struct cursor *cursor, size_t bytes)
{
    cursor->at += bytes;
    cursor->into += bytes;
    while (cursor->into > 0 && cursor->into >= data_stream->blocks[cursor->block].bytes)
        cursor->into -= data_stream->blocks[cursor->block++].bytes;
}

/* ---- The wire ---- */

static struct wire *wire_of(const struct rma_stream *data_stream)
{
    return conn_wire(data_stream->cstate, data_stream->peer);
}

static char *wired_place(const struct rma_stream *data_stream)
{
    return data_stream->on_gpu
               ? data_stream->copier->ring + data_stream->wired.at % COPIER_RING_BYTES
               : in_blocks(data_stream->base, data_stream->blocks, &data_stream->wired);
}

/* The most that the next body may have. */
static size_t longest_body(const struct rma_stream *data_stream)
{
    size_t bytes = least(data_stream->allowed - data_stream->wired.at, PIECE_LIMIT);
    if (data_stream->on_gpu || data_stream->peer_on_gpu)
        bytes = least(bytes, left_of_ring(&data_stream->wired));
    if (bytes > 0 && !(data_stream->on_gpu && data_stream->peer_on_gpu))
        bytes = least(bytes, left_of_block(data_stream, &data_stream->wired));
    return bytes;
}

static bool send_data(struct rma_stream *data_stream);

static void on_data_sent(struct frame *frame)
{
    struct data *data = container_of(frame, struct data, frame);
    data->data_stream->gone += data->bytes;
    data->data_stream->frames_gone++;
    loop_stay_awake(data->data_stream->cstate->loop);
    send_data(data->data_stream);
}

/* Little at a time, so that other frames can pass. */
static bool send_data(struct rma_stream *data_stream)
{
    uint64_t before = data_stream->wired.at,
             ready = data_stream->on_gpu ? data_stream->copied : data_stream->total;
    while (!data_stream->stopped && wire_of(data_stream) &&
           data_stream->frames_used - data_stream->frames_gone < RMA_STREAM_FRAMES &&
           data_stream->wired.at - data_stream->gone < PIECE_LIMIT) {
        size_t bytes = least(longest_body(data_stream), ready - data_stream->wired.at);
        if (bytes == 0)
            break;
        struct data *data = &data_stream->frames[data_stream->frames_used++ % RMA_STREAM_FRAMES];
        const char *body = wired_place(data_stream);
        *data =
            (struct data){.frame.sent = on_data_sent, .data_stream = data_stream, .bytes = bytes};
        step(data_stream, &data_stream->wired, bytes);
        struct writer head = frame_head(&data->frame);
        write_u8(&head, !data_stream->at_target);
        wire_send(wire_of(data_stream), &data->frame, FRAME_RMA_DATA, &head, body, bytes);
    }
    return data_stream->wired.at != before;
}

static bool grant_credit(struct rma_stream *data_stream)
{
    if (data_stream->on_gpu && data_stream->allowed == 0 &&
        (data_stream->app_work_out || !data_stream->copier))
        return false;
    uint64_t credit = data_stream->on_gpu
                          ? least(data_stream->copied + COPIER_RING_BYTES, data_stream->total)
                          : data_stream->total;
    if (credit == data_stream->allowed || !wire_of(data_stream))
        return false;
    data_stream->allowed = credit;
    HEAD_WRITER(head);
    write_u8(&head, !data_stream->at_target);
    write_u64(&head, credit);
    wire_post(wire_of(data_stream), FRAME_RMA_CREDIT, &head);
    return true;
}

bool rma_stream_on_credit(struct rma_stream *data_stream, struct reader *head)
{
    uint64_t credit = read_u64(head);
    if (data_stream->stopped)
        return true;
    if (head->broken || !data_stream->outgoing || data_stream->peer_mapping ||
        credit < data_stream->allowed || credit > data_stream->total)
        return false;
    data_stream->allowed = credit;
    return true;
}

bool rma_stream_on_data(struct rma_stream *data_stream, size_t bytes)
{
    if (data_stream->stopped)
        return true;
    if (data_stream->outgoing || bytes == 0 || bytes > longest_body(data_stream))
        return false;
    data_stream->coming = bytes;
    wire_expect_body(wire_of(data_stream), wired_place(data_stream), bytes);
    return true;
}

bool rma_stream_on_body(struct rma_stream *data_stream)
{
    if (data_stream->coming == 0)
        return false;
    step(data_stream, &data_stream->wired, data_stream->coming);
    data_stream->coming = 0;
    return true;
}

void rma_stream_on_closed(struct rma_stream *data_stream)
{
    data_stream->frames_gone = data_stream->frames_used;
    data_stream->coming = 0;
    rma_stream_stop(data_stream);
}

/* ---- The GPU ---- */

static uint32_t list_copy_descs(struct rma_stream *data_stream)
{
    struct cursor *cursor = &data_stream->launched;
    uint32_t count = 0;
    while (cursor->at < data_stream->goal && count < COPIER_DESCS) {
        size_t bytes =
            least(least(left_of_block(data_stream, cursor), data_stream->goal - cursor->at),
                  data_stream->peer_mapping ? COPIER_DESC_BYTES
                                            : least(COPIER_DESC_BYTES, left_of_ring(cursor)));
        char *near = in_blocks(data_stream->base, data_stream->blocks, cursor);
        char *far =
            data_stream->peer_mapping
                ? in_blocks(data_stream->peer_mapping->base, data_stream->far_blocks, cursor)
                : data_stream->copier->ring_on_device + cursor->at % COPIER_RING_BYTES;
        data_stream->copier->copy_descs[count++] = data_stream->outgoing
                                                       ? (struct gpu_copy_desc){far, near, bytes}
                                                       : (struct gpu_copy_desc){near, far, bytes};
        step(data_stream, cursor, bytes);
    }
    return count;
}

/* An application's thread. */
static void launch(struct app_work *app_work)
{
    struct rma_stream *data_stream = container_of(app_work, struct rma_stream, app_work);
    struct peer_mapping *peer_mapping = data_stream->peer_mapping;
    struct gpu *gpu = data_stream->cstate->gpu;
    if (peer_mapping && !peer_mapping->base &&
        !(peer_mapping->base = gpu_ipc_open(gpu, &peer_mapping->ipc, &peer_mapping->mapping)))
        return;
    if (!data_stream->copier &&
        gpu_copier_take(gpu, !peer_mapping, &data_stream->copier, &data_stream->trouble) != GYRE_OK)
        return;
    uint32_t count = list_copy_descs(data_stream);
    if (count > 0)
        gpu_copy_list_launch(data_stream->copier, count, &data_stream->event,
                             &data_stream->trouble);
}

static void fail(struct rma_stream *data_stream)
{
    struct comm_state *cstate = data_stream->cstate;
    comm_state_blame(cstate, data_stream->trouble.status, cstate->rank,
                     "%s cannot copy a transfer's blocks (%s)",
                     comm_state_who(cstate, cstate->rank).text, data_stream->trouble.text);
    data_stream->stopped = true;
}

static void on_launched(struct loop_task *task)
{
    struct rma_stream *data_stream = container_of(task, struct rma_stream, app_work.task);
    data_stream->app_work_out = false;
    data_stream->unreachable = data_stream->peer_mapping && !data_stream->peer_mapping->base;
    data_stream->stopped |= data_stream->unreachable;
    if (data_stream->trouble.status != GYRE_OK)
        fail(data_stream);
    loop_stay_awake(data_stream->cstate->loop);
}

static bool finish_copies(struct rma_stream *data_stream)
{
    gyre_status status = gpu_event_query(data_stream->event, &data_stream->trouble);
    if (status == GYRE_PENDING)
        return false;
    gpu_event_drop(data_stream->event);
    data_stream->event = NULL;
    if (status == GYRE_OK)
        data_stream->copied = data_stream->launched.at;
    else
        fail(data_stream);
    return true;
}

/* A launch takes a quarter to a half of the ring, so that the wire works on the rest meanwhile. */
static bool start_copies(struct rma_stream *data_stream)
{
    uint64_t left = data_stream->total - data_stream->copied, ready = left;
    if (!data_stream->peer_mapping) {
        ready = (data_stream->outgoing ? data_stream->gone + COPIER_RING_BYTES
                                       : data_stream->wired.at) -
                data_stream->copied;
        ready = least(least(ready, left), COPIER_RING_BYTES / 2);
    }
    if (left == 0 || (data_stream->copier && ready < least(left, COPIER_RING_BYTES / 4)))
        return false;
    data_stream->goal = data_stream->copied + ready;
    data_stream->app_work =
        (struct app_work){.loop = data_stream->cstate->loop, .queue = data_stream->queue};
    data_stream->app_work_out = true;
    app_work_send(&data_stream->app_work, launch, on_launched);
    return true;
}

/* ---- Both ---- */

bool rma_stream_advance(struct rma_stream *data_stream)
{
    bool busy = !data_stream->app_work_out && data_stream->event && finish_copies(data_stream);
    if (data_stream->stopped)
        return busy;
    if (!data_stream->peer_mapping)
        busy |= data_stream->outgoing ? send_data(data_stream) : grant_credit(data_stream);
    if (data_stream->on_gpu && !data_stream->app_work_out && !data_stream->event)
        busy |= start_copies(data_stream);
    return busy;
}

void rma_stream_stop(struct rma_stream *data_stream)
{
    data_stream->stopped = true;
    if (data_stream->app_work_out && app_work_recall(&data_stream->app_work))
        data_stream->app_work_out = false;
}

bool rma_stream_is_over(const struct rma_stream *data_stream)
{
    if (data_stream->app_work_out || data_stream->event || data_stream->coming ||
        data_stream->frames_gone < data_stream->frames_used)
        return false;
    if (data_stream->outgoing && !data_stream->peer_mapping)
        return data_stream->stopped || data_stream->gone == data_stream->total;
    return data_stream->stopped ||
           (data_stream->on_gpu ? data_stream->copied : data_stream->wired.at) ==
               data_stream->total;
}

void rma_stream_end(struct rma_stream *data_stream)
{
    gpu_copier_return(data_stream->copier);
    data_stream->copier = NULL;
    data_stream->stopped = true;
}
