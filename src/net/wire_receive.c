/* A multiplexer's inward half. Frames for a channel that has closed are skipped. */
#include "net/mux.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

enum {
    LOSS_DEFERRAL = 10 /* in ticks; see wire_defer_truncation */
};

/* ---- Frames ---- */

void wire_expect_body(struct wire *wire, void *buffer, size_t keep)
{
    struct mux *mux = wire->mux;
    assert(keep <= mux->body_left);
    if (wire->state >= WIRE_CLOSING)
        return;
    mux->body = buffer;
    mux->body_keep = keep;
    mux->body_asked = true;
}

/* Accounts for `bytes` of the body. `from` is NULL if they are in place already. */
static void take_body(struct mux *mux, const uint8_t *from, size_t bytes)
{
    size_t kept = least(bytes, mux->body_keep);
    if (kept > 0) {
        if (from)
            memcpy(mux->body, from, kept);
        mux->body += kept;
        mux->body_keep -= kept;
    }
    mux->body_left -= bytes;
    if (mux->body_left == 0 && mux->body_asked) {
        mux->body_asked = false;
        if (mux->receiver->state == WIRE_OPEN)
            mux->receiver->handler->body(mux->receiver->owner);
    }
}

static void lose_all(struct mux *mux, const char *reason)
{
    mux_stop_sharing(mux);
    for_each_wire (wire, mux)
        mux_lose(wire, reason);
}

static void on_open(struct mux *mux, struct reader *head)
{
    bool is_theirs = mux->in_channel % 2 != mux->next_channel % 2;
    if (mux->receiver || !is_theirs || mux->in_channel == NO_CHANNEL) {
        lose_all(mux, "broke Gyre's protocol");
        return;
    }
    mux->receiver = mux_add_wire(mux, mux->in_channel);
    mux->sharing.opened(&mux->sharing, mux->receiver, head);
}

static void deliver(struct wire *wire, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    if (wire->state == WIRE_OPEN && !wire->trouble &&
        !wire->handler->frame(wire->owner, kind, head, body_bytes))
        mux_lose(wire, "broke Gyre's protocol");
    if (kind == FRAME_BYE || kind == FRAME_FAIL)
        mux_lose_to(wire, 0);
}

static void route(struct mux *mux, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    bool is_own = mux->sharing.opened && kind >= FRAME_SWITCH && kind <= FRAME_CLOSE;
    if (!is_own) {
        if (mux->receiver)
            deliver(mux->receiver, kind, head, body_bytes);
    } else if (kind == FRAME_SWITCH) {
        mux->in_channel = read_u32(head);
        mux->receiver = mux_wire_of(tree_find(&mux->wires, 0, mux->in_channel));
    } else if (kind == FRAME_OPEN) {
        on_open(mux, head);
    } else {
        if (mux->receiver)
            mux_lose_to(mux->receiver, 0);
        mux->send_trouble = 0;
        mux_collect_memory(mux);
    }
}

static void take_buffered(struct mux *mux);

static void resume(struct loop_timer *timer)
{
    struct mux *mux = container_of(timer, struct mux, resumption);
    take_buffered(mux);
    mux_receive_more(mux);
}

/* Returns the bytes used: 0 if the head is not all there, or the frame is left to the loop. */
static size_t take_frame(struct mux *mux, const uint8_t *from, size_t bytes)
{
    struct reader prefix = reader_on(from, bytes);
    unsigned kind = read_u16(&prefix);
    size_t head_bytes = read_u16(&prefix), body_bytes = read_u32(&prefix);
    mux->body_is_quiet = frame_is_quiet((enum frame_kind)kind);
    if (!mux->body_is_quiet && loop_is_borrowed(mux->loop)) {
        loop_timer_start(mux->loop, &mux->resumption, 0, resume);
        return 0;
    }
    if (kind > UINT8_MAX || head_bytes > FRAME_HEAD_LIMIT) {
        lose_all(mux, "does not speak Gyre's protocol");
        return 0;
    }
    if (prefix.broken || bytes < FRAME_PREFIX_BYTES + head_bytes)
        return 0;

    struct reader head = reader_on(prefix.at, head_bytes);
    mux->body_left = body_bytes;
    mux->has_had_urgent |= frame_is_urgent((enum frame_kind)kind);
    route(mux, (enum frame_kind)kind, &head, body_bytes);
    if (body_bytes == 0)
        take_body(mux, NULL, 0);
    return FRAME_PREFIX_BYTES + head_bytes;
}

static void take_buffered(struct mux *mux)
{
    size_t at = 0, used = 1;
    while (at < mux->buffered && used > 0 && !mux->is_closing) {
        used = least(mux->body_left, mux->buffered - at);
        if (used > 0)
            take_body(mux, mux->buffer + at, used);
        else
            used = take_frame(mux, mux->buffer + at, mux->buffered - at);
        at += used;
    }
    mux->buffered -= at;
    if (mux->buffered > 0)
        memmove(mux->buffer, mux->buffer + at, mux->buffered);
}

void mux_receive_more(struct mux *mux)
{
    struct link *link = mux->link;
    if (mux->is_closing || loop_timer_is_running(&mux->resumption))
        return;
    link->expects_quiet = !mux->has_had_urgent && (mux->body_left == 0 || mux->body_is_quiet);
    mux->direct = link->is_due = mux->body_keep > 0;
    if (mux->direct)
        link->transport->receive(link, mux->body, mux->body_keep);
    else
        link->transport->receive(link, mux->buffer + mux->buffered, BUFFER_BYTES - mux->buffered);
}

/* ---- The stream's end ---- */

/* The peer's FRAME_FAIL may have been stuck behind other frames when it closed. */
static void take_notices(struct mux *mux)
{
    const void *start = NULL;
    size_t bytes = mux->link->transport->find_notices(mux->link, &start);
    for (struct reader notices = reader_on(start, bytes); notices.at < notices.end;) {
        struct wire *wire = mux_wire_of(tree_find(&mux->wires, 0, read_u32(&notices)));
        uint8_t head[FRAME_HEAD_LIMIT];
        size_t head_bytes = read_u16(&notices);
        read_bytes(&notices, head, least(head_bytes, sizeof head));
        if (notices.broken || head_bytes > sizeof head)
            return;
        struct reader reader = reader_on(head, head_bytes);
        if (wire)
            deliver(wire, FRAME_FAIL, &reader, 0);
    }
}

static void on_deferral_tick(struct loop_timer *timer)
{
    struct wire *wire = container_of(timer, struct wire, timer);
    if (wire->ticks++ >= LOSS_DEFERRAL)
        mux_lose_to(wire, wire->code);
    else
        loop_timer_after(wire->mux->loop, timer, LINGER_TICK, on_deferral_tick);
}

static void on_stream_end(struct mux *mux, int code)
{
    bool has_notices = mux->link->transport->find_notices;
    bool is_mid_frame = mux->body_left > 0 || mux->buffered > 0;
    mux_stop_sharing(mux);
    if (has_notices)
        take_notices(mux);
    for_each_wire (wire, mux) {
        mux_report_trouble(wire, mux->send_trouble ? mux->send_trouble : code);
        if (!has_notices && is_mid_frame && wire->defers_truncation && wire->state == WIRE_OPEN) {
            wire->truncated = true;
            wire->code = code;
            on_deferral_tick(&wire->timer);
        } else {
            mux_lose_to(wire, code);
        }
    }
}

/* A body that cannot be written is skipped, so that the wire can still tell the peer why. */
static void skip_body(struct mux *mux)
{
    struct wire *wire = mux->receiver;
    mux->body_keep = 0;
    mux->body_asked = false;
    if (wire->state == WIRE_OPEN && !mux_report_trouble(wire, EFAULT))
        mux_lose_to(wire, EFAULT);
}

void mux_on_received(void *owner, long result)
{
    struct mux *mux = owner;
    bool was_direct = mux->direct;
    mux->direct = false;
    if (was_direct)
        mux_try_to_release(mux->receiver);
    if (result > 0)
        mux_note_receipt(mux);

    if (result > 0 && was_direct) {
        loop_stay_awake(mux->loop);
        take_body(mux, NULL, (size_t)result);
    } else if (result > 0) {
        mux->buffered += (size_t)result;
        take_buffered(mux);
    } else if (result == -EFAULT && was_direct) {
        skip_body(mux);
    } else if (result != -ECANCELED || !was_direct) {
        on_stream_end(mux, (int)-result);
        return;
    }
    mux_receive_more(mux);
}
