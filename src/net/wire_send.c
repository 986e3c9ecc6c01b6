/* A multiplexer's outward half. The wires take turns, a batch of frames each. */
#include "net/mux.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A batch on a shared link ends with the frame that passes this, so that no wire waits long. */
#define BATCH_BYTES MIB

/* ---- Frames ---- */

static void free_posted(struct frame *frame)
{
    free(frame);
}

void mux_drop_frames(struct list *frames)
{
    for (struct frame *frame; (frame = list_take(frames, struct frame, node));) {
        if (frame->sent == free_posted)
            free(frame);
    }
}

static size_t bytes_left_of(const struct frame *frame)
{
    return frame->parts[0].iov_len + frame->parts[1].iov_len;
}

static void write_prefix(struct frame *frame, enum frame_kind kind, size_t head_bytes,
                         size_t body_bytes)
{
    struct writer prefix = writer_on(frame->head, FRAME_PREFIX_BYTES);
    write_u16(&prefix, (uint16_t)kind);
    write_u16(&prefix, (uint16_t)head_bytes);
    write_u32(&prefix, (uint32_t)body_bytes);
    frame->quiet = frame_is_quiet(kind);
}

/* Its second part is `bytes` of its own. NULL if memory is short. */
static struct frame *allocate_frame(size_t prefix_bytes, size_t bytes)
{
    struct frame *frame = malloc(sizeof *frame + bytes);
    if (frame)
        *frame = (struct frame){.parts = {{frame->head, prefix_bytes}, {frame + 1, bytes}},
                                .sent = free_posted,
                                .owed = true};
    return frame;
}

/* ---- Failures ---- */

static void on_sending_stopped(struct loop_timer *timer)
{
    struct mux *mux = container_of(timer, struct mux, timer);
    for_each_wire (wire, mux) {
        if (wire->state != WIRE_OPEN || wire->truncated)
            continue;
        mux_report_trouble(wire, mux->send_failure);
        mux_lose_to(wire, 0);
    }
}

/* The peer's last words may still be unread. If it has closed, the inward side comes to that end by
 * itself, however long it takes; else it gets a moment. */
static void stop_sending(struct mux *mux, int code)
{
    mux->send_failure = code;
    mux_stop_sharing(mux);
    if (code != EPIPE && code != ECONNRESET && !mux->is_closing)
        loop_timer_after(mux->loop, &mux->timer, mux_is_own_trouble(code) ? 0 : SECOND,
                         on_sending_stopped);
}

/* Between two frames, the wire can still tell the peer of this process's trouble, and a bad buffer
 * harms no other wire. */
static void on_send_failure(struct mux *mux, int code)
{
    struct wire *wire = mux->sender;
    bool is_told = mux_report_trouble(wire, code);
    if (mux_is_own_trouble(code))
        mux->send_trouble = code;
    mux_drop_frames(&mux->batch);
    mux->out_channel = NO_CHANNEL;
    if (mux->mid_frame || (!is_told && code != EFAULT))
        stop_sending(mux, code);
    else if (!is_told)
        mux_lose_to(wire, code);
}

/* ---- Batches ---- */

static void switch_to(struct mux *mux, uint32_t channel)
{
    struct frame *frame = &mux->switching;
    struct writer head = frame_head(frame);
    write_u32(&head, channel);
    write_prefix(frame, FRAME_SWITCH, writer_size(&head), 0);
    frame->parts[0] = (struct iovec){frame->head, FRAME_PREFIX_BYTES + writer_size(&head)};
    list_append(&mux->batch, &frame->node);
    mux->out_channel = channel;
}

static void begin_batch(struct mux *mux)
{
    struct wire *wire;
    while ((wire = list_take(&mux->senders, struct wire, turn)) &&
           (list_empty(&wire->waiting) || wire->trouble))
        continue;
    mux->sender = wire;
    if (!wire) {
        mux->notice_bytes = 0; /* the stream has all that they say */
        return;
    }
    if (wire->channel != mux->out_channel)
        switch_to(mux, wire->channel);
    size_t bytes = 0, limit = mux->live_wires > 1 ? BATCH_BYTES : SIZE_MAX;
    for (size_t i = 0; i < BATCH_FRAMES && bytes < limit && !list_empty(&wire->waiting); i++) {
        struct frame *frame = list_take(&wire->waiting, struct frame, node);
        bytes += bytes_left_of(frame);
        list_append(&mux->batch, &frame->node);
    }
}

static void send_more(struct mux *mux)
{
    if (mux->sending || mux->send_failure || mux->is_closing)
        return;
    if (list_empty(&mux->batch))
        begin_batch(mux);
    size_t count = 0;
    mux->link->quiet = true;
    list_for_each (frame, &mux->batch, struct frame, node) {
        mux->link->quiet &= frame->quiet;
        for (size_t i = 0; i < COUNT_OF(frame->parts); i++) {
            if (frame->parts[i].iov_len > 0)
                mux->parts[count++] = frame->parts[i];
        }
    }
    mux->sending = count > 0;
    if (mux->sending)
        mux->link->transport->send(mux->link, mux->parts, count);
}

/* Takes up to `*bytes` off the front of the frame, and says whether it is all gone. */
static bool consume(struct frame *frame, size_t *bytes)
{
    for (size_t i = 0; i < COUNT_OF(frame->parts); i++) {
        struct iovec *part = &frame->parts[i];
        size_t taken = least(part->iov_len, *bytes);
        if (taken > 0)
            *part = (struct iovec){(char *)part->iov_base + taken, part->iov_len - taken};
        *bytes -= taken;
    }
    return bytes_left_of(frame) == 0;
}

bool mux_batch_borrows(const struct mux *mux)
{
    list_for_each (frame, &mux->batch, struct frame, node) {
        if (frame->sent != free_posted && frame != &mux->switching)
            return true;
    }
    return false;
}

/* The other wires need the stream whole, so a batch that has begun goes on from a copy. */
static void copy_batch(struct mux *mux)
{
    size_t bytes = 0;
    list_for_each (frame, &mux->batch, struct frame, node)
        bytes += bytes_left_of(frame);
    struct frame *copy = allocate_frame(0, bytes);
    if (copy) {
        struct writer to = writer_on(copy + 1, bytes);
        list_for_each (frame, &mux->batch, struct frame, node) {
            for (size_t i = 0; i < COUNT_OF(frame->parts); i++) {
                if (frame->parts[i].iov_len > 0)
                    write_bytes(&to, frame->parts[i].iov_base, frame->parts[i].iov_len);
            }
        }
    }
    mux_drop_frames(&mux->batch);
    if (copy)
        list_append(&mux->batch, &copy->node);
    else
        stop_sending(mux, ENOMEM);
}

/* Its wire goes behind the others that wait. */
static void end_batch(struct mux *mux)
{
    struct wire *wire = mux->sender;
    mux->sender = NULL;
    list_remove(&wire->turn);
    if (!list_empty(&wire->waiting))
        list_append(&mux->senders, &wire->turn);
    else if (wire->state == WIRE_CLOSED)
        mux_free_wire(wire);
}

void mux_on_sent(void *owner, long result)
{
    struct mux *mux = owner;
    struct wire *wire = mux->sender;
    size_t bytes = result > 0 ? (size_t)result : 0;
    if (result == -ECANCELED) /* it may have moved bytes all the same */
        mux->mid_frame = true;
    else if (result < 0)
        on_send_failure(mux, (int)-result);
    mux->connected |= bytes > 0;
    mux->transfers += bytes > 0;
    for (struct frame *frame; bytes > 0 && (frame = list_first(&mux->batch, struct frame, node));) {
        mux->mid_frame = !consume(frame, &bytes);
        if (mux->mid_frame)
            break;
        list_remove(&frame->node);
        if (frame->sent && (wire->state == WIRE_OPEN || frame->sent == free_posted))
            frame->sent(frame);
    }
    if (wire->state == WIRE_CLOSING && !mux->is_closing) {
        if (mux_batch_borrows(mux))
            copy_batch(mux);
        mux_try_to_release(wire);
    }
    if (list_empty(&mux->batch))
        end_batch(mux);
    mux->sending = false; /* only now, so that what the callbacks sent goes as one batch */
    send_more(mux);
}

/* ---- A wire's frames ---- */

static void take_turn(struct wire *wire)
{
    if (!list_linked(&wire->turn))
        list_append(&wire->mux->senders, &wire->turn);
    send_more(wire->mux);
}

static void enqueue(struct wire *wire, struct frame *frame, enum frame_kind kind, size_t head_bytes,
                    size_t body_bytes)
{
    write_prefix(frame, kind, head_bytes, body_bytes);
    list_append(&wire->waiting, &frame->node);
    wire->has_sent |= kind != FRAME_PING && kind != FRAME_PONG;
    if (!wire->is_corked)
        take_turn(wire);
}

bool wire_has_sent(struct wire *wire)
{
    bool has_sent = wire->has_sent;
    wire->has_sent = false;
    return has_sent;
}

void wire_cork(struct wire *wire)
{
    wire->is_corked = true;
}

void wire_uncork(struct wire *wire)
{
    wire->is_corked = false;
    if (!list_empty(&wire->waiting))
        take_turn(wire);
}

struct writer frame_head(struct frame *frame)
{
    return writer_on(frame->head + FRAME_PREFIX_BYTES, sizeof frame->head - FRAME_PREFIX_BYTES);
}

void wire_send(struct wire *wire, struct frame *frame, enum frame_kind kind,
               const struct writer *head, const void *body, size_t body_bytes)
{
    assert(!head->broken && body_bytes <= UINT32_MAX);
    if (wire->state != WIRE_OPEN)
        return;
    size_t used = FRAME_PREFIX_BYTES + writer_size(head);
    size_t copied =
        body_bytes <= sizeof frame->head - used ? body_bytes : 0; /* one part is quicker */
    if (copied > 0)
        memcpy(frame->head + used, body, copied);
    frame->parts[0] = (struct iovec){frame->head, used + copied};
    frame->parts[1] = (struct iovec){(void *)body, body_bytes - copied};
    enqueue(wire, frame, kind, writer_size(head), body_bytes);
}

bool wire_try_send(struct wire *wire, struct frame *frame, enum frame_kind kind,
                   const struct writer *head, const void *body, size_t body_bytes)
{
    const struct mux *mux = wire->mux;
    struct link *link = mux->link;
    if (!link->transport->try_send || mux->sending || mux->send_failure ||
        mux->out_channel != wire->channel || wire->state != WIRE_OPEN || wire->trouble ||
        wire->is_corked)
        return false;
    wire->has_sent = true;
    write_prefix(frame, kind, writer_size(head), body_bytes);
    const struct iovec parts[2] = {{frame->head, FRAME_PREFIX_BYTES + writer_size(head)},
                                   {(void *)body, body_bytes}};
    return link->transport->try_send(link, parts, frame->quiet);
}

static void on_no_memory(struct loop_timer *timer)
{
    mux_lose_to(container_of(timer, struct wire, timer), ENOMEM);
}

void wire_post(struct wire *wire, enum frame_kind kind, const struct writer *head)
{
    assert(!head || !head->broken);
    if (wire->state != WIRE_OPEN || wire->mux->send_failure || wire->trouble)
        return;
    size_t bytes = head ? writer_size(head) : 0;
    struct frame *frame = allocate_frame(FRAME_PREFIX_BYTES, bytes);
    if (!frame) {
        if (!mux_report_trouble(wire, ENOMEM)) {
            wire->trouble = ENOMEM;
            loop_timer_after(wire->mux->loop, &wire->timer, 0, on_no_memory);
        }
        return;
    }
    if (head)
        memcpy(frame + 1, head->start, bytes);
    enqueue(wire, frame, kind, bytes, 0);
}

void mux_withdraw_frames(struct wire *wire)
{
    struct frame *last = list_item(wire->waiting.previous, &wire->waiting, struct frame, node);
    bool is_kept = last && last->head[0] == FRAME_FAIL;
    if (is_kept)
        list_remove(&last->node);
    mux_drop_frames(&wire->waiting);
    if (is_kept)
        list_append(&wire->waiting, &last->node);
}

void mux_send_close(struct wire *wire)
{
    wire->trouble = 0;
    wire->is_corked = false;
    wire->close = (struct frame){.parts = {{wire->close.head, FRAME_PREFIX_BYTES}}};
    enqueue(wire, &wire->close, FRAME_CLOSE, 0, 0);
}
