#include "net/wire.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH_FRAMES = 16,
    BUFFER_BYTES = 32 * 1024
};

/* A wire that has sent its last frame waits for the peer to close. It counts silence in ticks, so
 * that a stall of this process counts once. Failed operations complete only after their wires have
 * closed, so it waits longer than this only while a goodbye has yet to be delivered. */
#define LINGER_TICK (10 * MILLISECOND)

enum {
    PARTING_SILENCE = 5,
    GOODBYE_SILENCE = 50,
    LONGEST_LINGER = 80,
    LOSS_DEFERRAL = 10 /* see wire_defer_truncation */
};

enum wire_state {
    WIRE_OPEN,
    WIRE_FINISHING, /* the last frame is on its way, and the owner hears nothing more */
    WIRE_CLOSING
};

struct wire {
    struct loop *loop;
    struct link *link;
    enum wire_state state;
    struct loop_timer timer; /* the end of lingering, or a failure to report */
    unsigned ticks, silent_ticks;
    struct loop_task closing_entry;
    bool must_deliver;
    size_t backlog; /* the link's, at the last tick */
    bool connected;
    int code;    /* see wire_errno */
    int trouble; /* this process's own; an errno */
    const struct wire_handler *handler;
    void *owner;
    void (*troubled)(void *owner, int code);

    /* Outward. */
    struct list batch; /* frames that have started */
    struct list waiting;
    struct iovec parts[2 * BATCH_FRAMES];
    bool sending;
    bool mid_frame;   /* the peer has had a part of the batch's first */
    int send_failure; /* an errno */

    /* Inward. */
    bool heard;
    bool defers_truncation;
    bool truncated;  /* the stream has ended, and the owner has yet to hear of it */
    bool direct;     /* the link is filling `body`, not `buffer` */
    bool body_asked; /* the owner wants to hear of the body's end */
    char *body;
    size_t body_keep, body_left;
    size_t buffered;
    uint8_t buffer[BUFFER_BYTES];
};

/* ---- Ending ---- */

static void free_posted(struct frame *frame)
{
    free(frame);
}

static void drop_frames(struct list *frames)
{
    for (struct frame *frame; (frame = list_take(frames, struct frame, node));) {
        if (frame->sent == free_posted)
            free(frame);
    }
}

static void on_link_closed(void *owner)
{
    struct wire *wire = owner;
    drop_frames(&wire->batch);
    drop_frames(&wire->waiting);
    loop_end_closing(wire->loop, &wire->closing_entry);
    if (wire->handler->closed)
        wire->handler->closed(wire->owner);
    free(wire);
}

void wire_close(struct wire *wire)
{
    if (wire->state == WIRE_CLOSING)
        return;
    wire->state = WIRE_CLOSING;
    loop_timer_stop(&wire->timer);
    wire->link->transport->close(wire->link);
}

static void lose(struct wire *wire, const char *reason)
{
    bool report = wire->state == WIRE_OPEN;
    wire_close(wire);
    if (report)
        wire->handler->lost(wire->owner, reason);
}

static void lose_to(struct wire *wire, int code)
{
    char reason[128] = "closed its connection";
    if (code == 0 || code == ENOTCONN)
        code = wire->send_failure;
    wire->code = code;
    if (code != 0 && code != EPIPE && code != ECONNRESET)
        (void)snprintf(reason, sizeof reason, "could not be reached (%s)", error_describe(code));
    lose(wire, reason);
}

static void on_timer(struct loop_timer *timer)
{
    lose_to(container_of(timer, struct wire, timer), 0);
}

static bool is_own_trouble(int code)
{
    return code == ENOMEM || code == ENOBUFS || code == EMFILE || code == ENFILE ||
           code == ENOSPC || code == EFAULT || code == ENODEV;
}

/* Returns false, and does nothing, unless the owner takes it for this process's trouble. */
static bool report_trouble(struct wire *wire, int code)
{
    if (wire->state != WIRE_OPEN || !wire->troubled || !is_own_trouble(code))
        return false;
    if (!wire->trouble) {
        wire->trouble = wire->code = code;
        wire->troubled(wire->owner, code);
    }
    return true;
}

static bool is_delivering(struct wire *wire)
{
    const struct transport *transport = wire->link->transport;
    if (!wire->must_deliver || wire->send_failure)
        return false;
    size_t backlog = transport->backlog ? transport->backlog(wire->link) : 0;
    wire->heard |= backlog < wire->backlog;
    wire->backlog = backlog;
    return wire->sending || backlog > 0;
}

static void on_linger_tick(struct loop_timer *timer)
{
    struct wire *wire = container_of(timer, struct wire, timer);
    bool has_waited =
        wire->ticks++ >= LONGEST_LINGER ||
        wire->silent_ticks++ >= (wire->must_deliver ? GOODBYE_SILENCE : PARTING_SILENCE);
    if (has_waited && !is_delivering(wire))
        wire_close(wire);
    else
        loop_timer_after(wire->loop, timer, LINGER_TICK, on_linger_tick);
}

static void finish(struct wire *wire, enum frame_kind kind, const struct writer *head)
{
    if (wire->truncated)
        wire_close(wire);
    if (wire->state != WIRE_OPEN)
        return;
    if (wire->trouble) /* a frame may be missing before these */
        drop_frames(&wire->waiting);
    list_for_each (frame, &wire->waiting, struct frame, node) {
        if (!frame->owed)
            list_remove(&frame->node);
    }
    if (kind == FRAME_FAIL)
        wire->trouble = 0;
    wire_post(wire, kind, head);
    wire->state = WIRE_FINISHING;
    if (!wire->must_deliver) /* else it may take long */
        loop_begin_closing(wire->loop, &wire->closing_entry);
    on_linger_tick(&wire->timer);
}

void wire_finish(struct wire *wire, const struct writer *head)
{
    wire->must_deliver = true;
    finish(wire, FRAME_BYE, head);
}

void wire_part(struct wire *wire, const struct error *error)
{
    const struct transport *transport = wire->link->transport;
    wire->troubled = NULL; /* its owner may be gone */
    HEAD_WRITER(head);
    if (error)
        write_error(&head, error);
    if (error && wire->state == WIRE_OPEN && transport->send_notice)
        transport->send_notice(wire->link, head.start, writer_size(&head));
    finish(wire, error ? FRAME_FAIL : FRAME_BYE, &head);
}

/* ---- Outward ---- */

/* The peer's last words may still be unread. If it has closed, the inward side comes to that end by
 * itself, however long it takes; else it gets a moment. */
static void stop_sending(struct wire *wire, int code)
{
    wire->send_failure = code;
    if (wire->state != WIRE_OPEN || wire->truncated || code == EPIPE || code == ECONNRESET)
        return;
    uint64_t moment = is_own_trouble(code) ? 0 : SECOND;
    loop_timer_after(wire->loop, &wire->timer, moment, on_timer);
}

/* Between two frames, the wire can still tell the peer of this process's trouble. */
static void on_send_failure(struct wire *wire, int code)
{
    if (!report_trouble(wire, code) || wire->mid_frame)
        stop_sending(wire, code);
    else
        drop_frames(&wire->batch);
}

static void send_more(struct wire *wire)
{
    if (wire->sending || wire->send_failure || wire->trouble || wire->state == WIRE_CLOSING)
        return;
    if (list_empty(&wire->batch)) {
        for (size_t i = 0; i < BATCH_FRAMES && !list_empty(&wire->waiting); i++)
            list_append(&wire->batch, list_pop(&wire->waiting));
    }
    size_t count = 0;
    wire->link->quiet = true;
    list_for_each (frame, &wire->batch, struct frame, node) {
        wire->link->quiet &= frame->quiet;
        for (size_t i = 0; i < COUNT_OF(frame->parts); i++) {
            if (frame->parts[i].iov_len > 0)
                wire->parts[count++] = frame->parts[i];
        }
    }
    wire->sending = count > 0;
    if (wire->sending)
        wire->link->transport->send(wire->link, wire->parts, count);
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
    return frame->parts[0].iov_len + frame->parts[1].iov_len == 0;
}

static void on_sent(void *owner, long result)
{
    struct wire *wire = owner;
    size_t bytes = result > 0 ? (size_t)result : 0;
    if (result < 0)
        on_send_failure(wire, (int)-result);
    wire->connected |= bytes > 0;
    wire->heard |= bytes > 0 && wire->ticks > GOODBYE_SILENCE;
    wire->silent_ticks = 0;
    for (struct frame *frame;
         bytes > 0 && (frame = list_first(&wire->batch, struct frame, node));) {
        wire->mid_frame = !consume(frame, &bytes);
        if (wire->mid_frame)
            break;
        list_remove(&frame->node);
        if (frame->sent && (wire->state == WIRE_OPEN || frame->sent == free_posted))
            frame->sent(frame);
    }
    wire->sending = false; /* only now, so that what the callbacks sent goes as one batch */
    send_more(wire);
}

static void enqueue(struct wire *wire, struct frame *frame, enum frame_kind kind, size_t head_bytes,
                    size_t body_bytes)
{
    struct writer prefix = writer_on(frame->head, FRAME_PREFIX_BYTES);
    write_u16(&prefix, (uint16_t)kind);
    write_u16(&prefix, (uint16_t)head_bytes);
    write_u32(&prefix, (uint32_t)body_bytes);
    frame->quiet = frame_is_quiet(kind);
    list_append(&wire->waiting, &frame->node);
    send_more(wire);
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

void wire_post(struct wire *wire, enum frame_kind kind, const struct writer *head)
{
    assert(!head || !head->broken);
    if (wire->state != WIRE_OPEN || wire->send_failure || wire->trouble)
        return;
    size_t bytes = head ? writer_size(head) : 0;
    struct frame *frame = malloc(sizeof *frame + bytes);
    if (!frame) {
        if (!report_trouble(wire, ENOMEM))
            stop_sending(wire, ENOMEM);
        return;
    }
    *frame = (struct frame){.parts = {{frame->head, FRAME_PREFIX_BYTES}, {frame + 1, bytes}},
                            .sent = free_posted,
                            .owed = true};
    if (head)
        memcpy(frame + 1, head->start, bytes);
    enqueue(wire, frame, kind, bytes, 0);
}

/* ---- Inward ---- */

void wire_expect_body(struct wire *wire, void *buffer, size_t keep)
{
    assert(keep <= wire->body_left);
    wire->body = buffer;
    wire->body_keep = keep;
    wire->body_asked = true;
}

/* Accounts for `bytes` of the body. `from` is NULL if they are in place already. */
static void take_body(struct wire *wire, const uint8_t *from, size_t bytes)
{
    size_t kept = least(bytes, wire->body_keep);
    if (kept > 0) {
        if (from)
            memcpy(wire->body, from, kept);
        wire->body += kept;
        wire->body_keep -= kept;
    }
    wire->body_left -= bytes;
    if (wire->body_left == 0 && wire->body_asked) {
        wire->body_asked = false;
        if (wire->state == WIRE_OPEN)
            wire->handler->body(wire->owner);
    }
}

/* Returns the bytes used: 0 if the head is not all there. */
static size_t take_frame(struct wire *wire, const uint8_t *from, size_t bytes)
{
    struct reader prefix = reader_on(from, bytes);
    unsigned kind = read_u16(&prefix);
    size_t head_bytes = read_u16(&prefix), body_bytes = read_u32(&prefix);
    if (kind > UINT8_MAX || head_bytes > FRAME_HEAD_LIMIT) {
        lose(wire, "does not speak Gyre's protocol");
        return 0;
    }
    if (prefix.broken || bytes < FRAME_PREFIX_BYTES + head_bytes)
        return 0;

    struct reader head = reader_on(prefix.at, head_bytes);
    wire->body_left = body_bytes;
    if (wire->state == WIRE_OPEN && !wire->trouble &&
        !wire->handler->frame(wire->owner, (enum frame_kind)kind, &head, body_bytes))
        lose(wire, "broke Gyre's protocol");
    if (kind == FRAME_BYE || kind == FRAME_FAIL)
        lose_to(wire, 0);
    if (body_bytes == 0)
        take_body(wire, NULL, 0);
    return FRAME_PREFIX_BYTES + head_bytes;
}

static void take_buffered(struct wire *wire)
{
    size_t at = 0, used = 1;
    while (at < wire->buffered && used > 0 && wire->state != WIRE_CLOSING) {
        used = least(wire->body_left, wire->buffered - at);
        if (used > 0)
            take_body(wire, wire->buffer + at, used);
        else
            used = take_frame(wire, wire->buffer + at, wire->buffered - at);
        at += used;
    }
    wire->buffered -= at;
    memmove(wire->buffer, wire->buffer + at, wire->buffered);
}

static void receive_more(struct wire *wire)
{
    struct link *link = wire->link;
    wire->direct = link->is_due = wire->body_keep > 0;
    if (wire->direct)
        link->transport->receive(link, wire->body, wire->body_keep);
    else
        link->transport->receive(link, wire->buffer + wire->buffered,
                                 BUFFER_BYTES - wire->buffered);
}

/* The peer's FRAME_FAIL may have been stuck behind other frames when it closed. */
static void take_notice(struct wire *wire)
{
    const void *notice = NULL;
    size_t bytes = wire->link->transport->find_notice(wire->link, &notice);
    if (bytes == 0 || wire->state != WIRE_OPEN || wire->trouble)
        return;
    struct reader head = reader_on(notice, bytes);
    wire->handler->frame(wire->owner, FRAME_FAIL, &head, 0);
}

static void on_deferral_tick(struct loop_timer *timer)
{
    struct wire *wire = container_of(timer, struct wire, timer);
    if (wire->ticks++ >= LOSS_DEFERRAL)
        lose_to(wire, wire->code);
    else
        loop_timer_after(wire->loop, timer, LINGER_TICK, on_deferral_tick);
}

static void on_stream_end(struct wire *wire, int code)
{
    bool is_mid_frame = wire->body_left > 0 || wire->buffered > 0;
    if (wire->link->transport->find_notice) {
        take_notice(wire);
    } else if (is_mid_frame && wire->defers_truncation && wire->state == WIRE_OPEN) {
        wire->truncated = true;
        wire->code = code;
        on_deferral_tick(&wire->timer);
        return;
    }
    lose_to(wire, code);
}

/* A body that cannot be written is skipped, so that the wire can still tell the peer why. */
static void on_receive_failure(struct wire *wire, int code)
{
    bool is_told = report_trouble(wire, code) || wire->state == WIRE_FINISHING;
    if (!is_told || code != EFAULT || !wire->direct) {
        on_stream_end(wire, code);
    } else if (wire->state != WIRE_CLOSING) {
        wire->body_keep = 0;
        wire->body_asked = false;
        receive_more(wire);
    }
}

static void on_received(void *owner, long result)
{
    struct wire *wire = owner;
    if (result <= 0) {
        on_receive_failure(wire, (int)-result);
        return;
    }
    wire->heard = wire->connected = true;
    wire->silent_ticks = 0;
    if (wire->direct) {
        loop_stay_awake(wire->loop);
        take_body(wire, NULL, (size_t)result);
    } else {
        wire->buffered += (size_t)result;
        take_buffered(wire);
    }
    if (wire->state != WIRE_CLOSING)
        receive_more(wire);
}

/* ---- Opening ---- */

struct wire *wire_open(struct loop *loop, struct link *link, const struct wire_handler *handler,
                       void *owner)
{
    static const struct link_handler as_wire = {on_sent, on_received, on_link_closed};

    struct wire *wire = malloc(sizeof *wire);
    if (!wire) {
        link_discard(link);
        return NULL;
    }
    link->handler = &as_wire;
    link->owner = wire;
    memset(wire, 0, offsetof(struct wire, buffer));
    wire->loop = loop;
    wire->link = link;
    list_init(&wire->batch);
    list_init(&wire->waiting);
    wire_hand_over(wire, handler, owner);
    receive_more(wire);
    return wire;
}

void wire_hand_over(struct wire *wire, const struct wire_handler *handler, void *owner)
{
    wire->handler = handler;
    wire->owner = owner;
    wire->troubled = handler->troubled;
    wire->defers_truncation = false;
}

void wire_defer_truncation(struct wire *wire)
{
    wire->defers_truncation = true;
}

struct link *wire_link(const struct wire *wire)
{
    return wire->link;
}

bool wire_is_connecting(const struct wire *wire)
{
    return !wire->connected;
}

int wire_errno(const struct wire *wire)
{
    return wire->code;
}

bool wire_heard(struct wire *wire)
{
    struct link *link = wire->link;
    bool heard = wire->heard;
    if (link->transport->is_receiving && wire->state != WIRE_CLOSING)
        heard |= link->transport->is_receiving(link);
    wire->heard = false;
    return heard;
}
