#include "core/rma/stream.h"

#include "core/op/region.h"
#include "core/plan/tuning.h"

#include <errno.h>
#include <sys/uio.h>

#define EVENT_POLL (20 * MICROSECOND)

/* A frame of its own costs a shorter block more than two copies do. */
#define PACKED_BLOCK_BYTES (4 * KIB)
#define PACK_BYTES (128 * KIB)

enum {
    PACKS = 4,
    BLOCKS_A_READ = 128
};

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

static struct wire *wire_of(const struct rma_wire *wire)
{
    return conn_wire(wire->cstate, wire->peer);
}

static char *wired_place(const struct rma_stream *stream)
{
    return stream->on_gpu ? stream->copier->ring + stream->wired.at % COPIER_RING_BYTES
                          : in_blocks(stream->base, stream->blocks, &stream->wired);
}

/* The most that the next body may have, whatever the blocks. */
static size_t longest_body(const struct rma_stream *stream)
{
    bool needs_credit = stream->outgoing ? stream->peer_on_gpu : stream->on_gpu;
    size_t bytes = (needs_credit ? stream->allowed : stream->total) - stream->wired.at;
    return stream->on_gpu || stream->peer_on_gpu ? least(bytes, left_of_ring(&stream->wired))
                                                 : bytes;
}

static size_t sendable(const struct rma_stream *stream)
{
    uint64_t ready = stream->on_gpu ? stream->copied : stream->total;
    return least(longest_body(stream), ready - stream->wired.at);
}

/* Of the `most` bytes that could go: the rest of one block, or some short ones. */
static size_t next_body(const struct rma_stream *stream, size_t most)
{
    if (stream->on_gpu && stream->peer_on_gpu)
        return most;
    size_t bytes = left_of_block(stream, &stream->wired);
    const struct extent *next = stream->blocks + stream->wired.block + 1;
    if (bytes < PACKED_BLOCK_BYTES) {
        most = least(most, PACK_BYTES);
        while (bytes < most && next->bytes < PACKED_BLOCK_BYTES)
            bytes += next++->bytes;
    }
    return least(bytes, most);
}

static bool needs_pack(const struct rma_stream *stream, size_t bytes)
{
    return !stream->on_gpu && bytes > left_of_block(stream, &stream->wired);
}

/* Fails the communicator, and returns NULL, if memory is short. */
static char *pack_at(struct rma_wire *wire, size_t index)
{
    if (!wire->packs && !(wire->packs = malloc((PACKS + 1) * PACK_BYTES))) {
        comm_state_blame_self(wire->cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return NULL;
    }
    return wire->packs + index * PACK_BYTES;
}

/* Moves the stream's next bytes to the pack, or from it. */
static void copy_pack(struct rma_stream *stream, char *pack, size_t bytes)
{
    for (size_t at = 0, length; at < bytes; at += length) {
        char *place = wired_place(stream);
        length = least(left_of_block(stream, &stream->wired), bytes - at);
        memcpy(stream->outgoing ? pack + at : place, stream->outgoing ? place : pack + at, length);
        step(stream, &stream->wired, length);
    }
}

static void write_address(struct writer *head, const struct rma_stream *stream)
{
    write_u64(head, stream->id);
    write_u8(head, !stream->at_target);
}

static void send_data(struct rma_wire *wire);

static void on_data_sent(struct frame *frame)
{
    const struct data_frame *data = container_of(frame, struct data_frame, frame);
    struct rma_wire *wire = data->stream->wire;
    data->stream->gone += data->bytes;
    data->stream->frames_out--;
    wire->bytes_out -= data->bytes;
    wire->frames_gone++;
    wire->packs_gone += data->has_pack;
    loop_stay_awake(wire->cstate->loop);
    send_data(wire);
}

/* Says whether there was room. */
static bool send_frame(struct rma_stream *stream, size_t bytes)
{
    struct rma_wire *wire = stream->wire;
    bool has_pack = needs_pack(stream, bytes);
    char *body = has_pack ? pack_at(wire, wire->packs_used % PACKS) : wired_place(stream);
    if (has_pack && (!body || wire->packs_used - wire->packs_gone == PACKS))
        return false;
    struct data_frame *data = &wire->frames[wire->frames_used++ % RMA_WIRE_FRAMES];
    *data = (struct data_frame){
        .frame.sent = on_data_sent, .stream = stream, .bytes = bytes, .has_pack = has_pack};
    wire->packs_used += has_pack;
    if (has_pack)
        copy_pack(stream, body, bytes);
    else
        step(stream, &stream->wired, bytes);
    stream->frames_out++;
    wire->bytes_out += bytes;
    wire->turn_bytes += bytes;
    struct writer head = frame_head(&data->frame);
    write_address(&head, stream);
    wire_send(wire_of(wire), &data->frame, FRAME_RMA_DATA, &head, body, bytes);
    return true;
}

static void send_data(struct rma_wire *wire)
{
    struct rma_stream *stream;
    while (wire_of(wire) && (stream = list_first(&wire->senders, struct rma_stream, node))) {
        const struct link *link = wire_link(wire_of(wire));
        size_t piece = greatest(PIECE_LIMIT, link->piece_bytes);
        if (wire->frames_used - wire->frames_gone == RMA_WIRE_FRAMES || wire->bytes_out >= piece)
            return;
        size_t most = least(sendable(stream), link->eager_bytes ? link->eager_bytes : piece);
        if (!send_frame(stream, next_body(stream, most)))
            return;
        if (sendable(stream) > 0 && wire->turn_bytes < piece)
            continue;
        wire->turn_bytes = 0;
        list_remove(&stream->node);
        if (sendable(stream) > 0)
            list_append(&wire->senders, &stream->node);
    }
}

static bool join_senders(struct rma_stream *stream)
{
    if (list_linked(&stream->node) || sendable(stream) == 0)
        return false;
    list_append(&stream->wire->senders, &stream->node);
    send_data(stream->wire);
    return true;
}

static bool grant_credit(struct rma_stream *stream)
{
    if (!stream->on_gpu || (stream->allowed == 0 && (stream->app_work_out || !stream->copier)))
        return false;
    uint64_t credit = least(stream->copied + COPIER_RING_BYTES, stream->total);
    if (credit == stream->allowed || !wire_of(stream->wire))
        return false;
    stream->allowed = credit;
    HEAD_WRITER(head);
    write_address(&head, stream);
    write_u64(&head, credit);
    wire_post(wire_of(stream->wire), FRAME_RMA_CREDIT, &head);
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
    if (stream->outgoing || stream->source.process || bytes == 0 || bytes > longest_body(stream))
        return false;
    bool has_pack = needs_pack(stream, bytes);
    char *body = has_pack ? pack_at(stream->wire, PACKS) : wired_place(stream);
    if (has_pack && (!body || bytes > PACK_BYTES))
        return !body;
    stream->coming = bytes;
    stream->wire->receiving = stream;
    wire_expect_body(wire_of(stream->wire), body, bytes);
    return true;
}

void rma_wire_on_body(struct rma_wire *wire)
{
    struct rma_stream *stream = wire->receiving;
    if (needs_pack(stream, stream->coming))
        copy_pack(stream, pack_at(wire, PACKS), stream->coming);
    else
        step(stream, &stream->wired, stream->coming);
    stream->coming = 0;
    wire->receiving = NULL;
}

void rma_wire_free(struct rma_wire *wire)
{
    free(wire->packs);
}

void rma_stream_on_closed(struct rma_stream *stream)
{
    stream->frames_out = stream->coming = 0;
    rma_stream_stop(stream);
}

/* ---- Another process's memory ---- */

static bool is_guarded(const struct process_source *source)
{
    uint8_t token[TOKEN_BYTES];
    return !source->guard || (process_read(source->process, token, source->guard, sizeof token) &&
                              memcmp(token, source->token, sizeof token) == 0);
}

static bool read_some_blocks(struct rma_stream *stream)
{
    const struct process_source *source = &stream->source;
    struct iovec here[BLOCKS_A_READ], there[BLOCKS_A_READ];
    struct cursor cursor = stream->wired;
    uint64_t end = least(stream->total, cursor.at + PIECE_LIMIT);
    size_t count = 0;
    for (; cursor.at < end && count < BLOCKS_A_READ; count++) {
        size_t bytes = least(left_of_block(stream, &cursor), end - cursor.at);
        uint64_t far = source->base + stream->far_blocks[cursor.block].offset + cursor.into;
        here[count] = (struct iovec){in_blocks(stream->base, stream->blocks, &cursor), bytes};
        there[count] = (struct iovec){as_pointer(far), bytes};
        step(stream, &cursor, bytes);
    }
    ssize_t moved = process_vm_readv(source->process, here, count, there, count, 0);
    if (moved != (ssize_t)(cursor.at - stream->wired.at) || !is_guarded(source))
        return false;
    stream->wired = cursor;
    return true;
}

/* The look at the guard before the first read keeps a late get from touching its buffer. */
static void read_blocks(struct rma_stream *stream)
{
    errno = 0;
    if ((stream->wired.at > 0 || is_guarded(&stream->source)) && read_some_blocks(stream))
        return;
    stream->stopped = stream->unreachable = true;
    if (errno != 0 && errno != EFAULT && wire_of(stream->wire)) /* it is not allowed */
        wire_link(wire_of(stream->wire))->process = 0;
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
    struct gpu *gpu = stream->wire->cstate->gpu;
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
    struct comm_state *cstate = stream->wire->cstate;
    comm_state_blame(cstate, stream->trouble.status, cstate->rank,
                     "%s cannot copy a transfer's blocks (%s)",
                     comm_state_who(cstate, cstate->rank).text, stream->trouble.text);
    rma_stream_stop(stream);
}

static void on_launched(struct loop_task *task)
{
    struct rma_stream *stream = container_of(task, struct rma_stream, app_work.task);
    stream->app_work_out = false;
    stream->unreachable = stream->peer_mapping && !stream->peer_mapping->base;
    stream->stopped |= stream->unreachable;
    if (stream->trouble.status != GYRE_OK)
        fail(stream);
    loop_stay_awake(stream->wire->cstate->loop);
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
    stream->app_work =
        (struct app_work){.loop = stream->wire->cstate->loop, .queue = stream->queue};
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
    if (stream->source.process && stream->wired.at < stream->total) {
        read_blocks(stream);
        return true;
    }
    if (!stream->peer_mapping)
        busy |= stream->outgoing ? join_senders(stream) : grant_credit(stream);
    if (stream->on_gpu && !stream->app_work_out && !stream->event)
        busy |= start_copies(stream);
    return busy;
}

void rma_stream_stop(struct rma_stream *stream)
{
    stream->stopped = true;
    list_remove(&stream->node);
    if (stream->app_work_out && app_work_recall(&stream->app_work))
        stream->app_work_out = false;
}

bool rma_stream_has_moved_all(const struct rma_stream *stream)
{
    if (stream->outgoing && !stream->peer_mapping)
        return stream->gone == stream->total;
    return (stream->on_gpu ? stream->copied : stream->wired.at) == stream->total;
}

bool rma_stream_is_over(const struct rma_stream *stream)
{
    return !stream->app_work_out && !stream->event && !stream->coming && stream->frames_out == 0 &&
           (stream->stopped || rma_stream_has_moved_all(stream));
}

uint64_t rma_stream_poll_interval(const struct rma_stream *stream)
{
    return !stream->app_work_out && stream->event ? EVENT_POLL : NEVER;
}

void rma_stream_end(struct rma_stream *stream)
{
    gpu_copier_return(stream->copier);
    stream->copier = NULL;
    rma_stream_stop(stream);
}
