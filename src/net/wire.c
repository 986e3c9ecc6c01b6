/* The lives of wires, and of the link that they share. */
#include "net/mux.h"
#include "net/net.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In ticks. Failed operations complete only after their wires have closed, so a wire waits longer
 * than this only while a goodbye has yet to be delivered. */
enum {
    PARTING_SILENCE = 5,
    GOODBYE_SILENCE = 50,
    LONGEST_LINGER = 80
};

/* ---- Closing ---- */

void mux_stop_sharing(struct mux *mux)
{
    tree_remove(&mux->listed);
}

void mux_free_wire(struct wire *wire)
{
    if (wire->mux->receiver == wire)
        wire->mux->receiver = NULL;
    tree_remove(&wire->index);
    list_remove(&wire->turn);
    free(wire);
}

static void release(struct wire *wire)
{
    wire->state = WIRE_CLOSED;
    loop_timer_stop(&wire->timer);
    for (size_t i = 0; i < COUNT_OF(wire->imported); i++)
        shared_mem_close(&wire->imported[i]);
    loop_end_closing(wire->mux->loop, &wire->closing_entry);
    if (wire->handler->closed)
        wire->handler->closed(wire->owner);
}

static void on_link_closed(void *owner)
{
    struct mux *mux = owner;
    mux_drop_frames(&mux->batch);
    for_each_wire (wire, mux)
        mux_drop_frames(&wire->waiting);
    for (struct wire *wire; (wire = mux_wire_of(tree_first(&mux->wires)));) {
        if (wire->state != WIRE_CLOSED)
            release(wire);
        mux_free_wire(wire);
    }
    free(mux);
}

/* The link lives on, so it has to be asked for this wire's buffers. */
static void on_release_due(struct loop_timer *timer)
{
    struct wire *wire = container_of(timer, struct wire, timer);
    struct mux *mux = wire->mux;
    struct link *link = mux->link;
    if (mux->is_closing)
        return;
    if (mux->sender == wire && mux_batch_borrows(mux)) {
        link->transport->interrupt(link, true);
    } else if (mux->receiver == wire && mux->direct) {
        link->transport->interrupt(link, false);
    } else {
        mux_send_close(wire);
        release(wire);
    }
}

void mux_try_to_release(struct wire *wire)
{
    if (wire->state == WIRE_CLOSING && !wire->mux->is_closing)
        loop_timer_start(wire->mux->loop, &wire->timer, 0, on_release_due);
}

void wire_close(struct wire *wire)
{
    struct mux *mux = wire->mux;
    if (wire->state >= WIRE_CLOSING)
        return;
    wire->state = WIRE_CLOSING;
    loop_timer_stop(&wire->timer);
    if (mux->receiver == wire) {
        mux->body_keep = 0;
        mux->body_asked = false;
    }
    if (--mux->live_wires > 0) {
        mux_withdraw_frames(wire);
        mux_try_to_release(wire);
        return;
    }
    mux->is_closing = true;
    mux_stop_sharing(mux);
    loop_timer_stop(&mux->timer);
    loop_timer_stop(&mux->resumption);
    mux->link->transport->close(mux->link);
}

/* ---- Losses ---- */

void mux_lose(struct wire *wire, const char *reason)
{
    bool report = wire->state == WIRE_OPEN;
    wire_close(wire);
    if (report)
        wire->handler->lost(wire->owner, reason);
}

void mux_lose_to(struct wire *wire, int code)
{
    char reason[128] = "closed its connection";
    if (code == 0 || code == ENOTCONN)
        code = wire->mux->send_failure;
    wire->code = code;
    if (code != 0 && code != EPIPE && code != ECONNRESET)
        (void)snprintf(reason, sizeof reason, "could not be reached (%s)", error_describe(code));
    mux_lose(wire, reason);
}

bool mux_is_own_trouble(int code)
{
    return code == ENOMEM || code == ENOBUFS || code == EMFILE || code == ENFILE ||
           code == ENOSPC || code == EFAULT || code == ENODEV;
}

bool mux_report_trouble(struct wire *wire, int code)
{
    if (wire->state != WIRE_OPEN || !wire->troubled || !mux_is_own_trouble(code))
        return false;
    if (!wire->trouble) {
        wire->trouble = wire->code = code;
        wire->troubled(wire->owner, code);
    }
    return true;
}

/* ---- Finishing ---- */

static bool is_delivering(struct wire *wire)
{
    struct mux *mux = wire->mux;
    const struct transport *transport = mux->link->transport;
    if (!wire->must_deliver || mux->send_failure || wire->trouble)
        return false;
    size_t backlog = transport->backlog ? transport->backlog(mux->link) : 0;
    wire->got_through |= backlog < wire->backlog;
    wire->backlog = backlog;
    return mux->sender == wire || !list_empty(&wire->waiting) || backlog > 0;
}

static void on_linger_tick(struct loop_timer *timer)
{
    struct wire *wire = container_of(timer, struct wire, timer);
    struct mux *mux = wire->mux;
    if (wire->transfers != mux->transfers) {
        wire->silent_ticks = 0;
        /* The other wires' heartbeats go out whether or not they arrive. */
        wire->got_through |=
            wire->ticks > GOODBYE_SILENCE && (mux->sender == wire || !list_empty(&wire->waiting));
    }
    wire->transfers = mux->transfers;
    bool has_waited =
        wire->ticks++ >= LONGEST_LINGER ||
        wire->silent_ticks++ >= (wire->must_deliver ? GOODBYE_SILENCE : PARTING_SILENCE);
    if (has_waited && !is_delivering(wire))
        wire_close(wire);
    else
        loop_timer_after(mux->loop, timer, LINGER_TICK, on_linger_tick);
}

static void finish(struct wire *wire, enum frame_kind kind, const struct writer *head)
{
    if (wire->truncated)
        wire_close(wire);
    if (wire->state != WIRE_OPEN)
        return;
    if (wire->trouble) /* a frame may be missing before these */
        mux_drop_frames(&wire->waiting);
    list_for_each (frame, &wire->waiting, struct frame, node) {
        if (!frame->owed)
            list_remove(&frame->node);
    }
    if (kind == FRAME_FAIL)
        wire->trouble = 0;
    wire->is_corked = false;
    wire_post(wire, kind, head);
    wire->state = WIRE_FINISHING;
    if (!wire->must_deliver) /* else it may take long */
        loop_begin_closing(wire->mux->loop, &wire->closing_entry);
    on_linger_tick(&wire->timer);
}

void wire_finish(struct wire *wire, const struct writer *head)
{
    wire->must_deliver = true;
    finish(wire, FRAME_BYE, head);
}

static void send_notice(const struct wire *wire, const struct writer *head)
{
    struct mux *mux = wire->mux;
    HEAD_WRITER(notice);
    write_u32(&notice, wire->channel);
    write_u16(&notice, (uint16_t)writer_size(head));
    write_bytes(&notice, head->start, writer_size(head));
    if (mux->notice_bytes + writer_size(&notice) > NOTICES_BYTES)
        return;
    mux->link->transport->send_notice(mux->link, mux->notice_bytes, notice.start,
                                      writer_size(&notice));
    mux->notice_bytes += (uint32_t)writer_size(&notice);
}

void wire_part(struct wire *wire, const struct error *error)
{
    wire->troubled = NULL; /* its owner may be gone */
    HEAD_WRITER(head);
    if (error)
        write_error(&head, error);
    if (error && wire->state == WIRE_OPEN && wire_link(wire)->transport->send_notice)
        send_notice(wire, &head);
    finish(wire, error ? FRAME_FAIL : FRAME_BYE, &head);
}

/* ---- Opening ---- */

struct wire *mux_add_wire(struct mux *mux, uint32_t channel)
{
    static const struct wire_handler unowned = {0};

    struct wire *wire = malloc(sizeof *wire);
    if (!wire)
        return NULL;
    *wire = (struct wire){.mux = mux,
                          .channel = channel,
                          .handler = &unowned,
                          .receipts = mux->receipts,
                          .imported = {SHARED_MEM_NONE, SHARED_MEM_NONE}};
    list_init(&wire->waiting);
    tree_insert(&mux->wires, &wire->index, 0, channel);
    mux->live_wires++;
    return wire;
}

struct wire *wire_open(struct loop *loop, struct link *link, const struct wire_handler *handler,
                       void *owner)
{
    static const struct link_handler as_mux = {mux_on_sent, mux_on_received, on_link_closed};

    struct mux *mux = malloc(sizeof *mux);
    if (mux)
        memset(mux, 0, offsetof(struct mux, buffer));
    struct wire *wire = mux ? mux_add_wire(mux, 0) : NULL;
    if (!wire) {
        free(mux);
        link_discard(link);
        return NULL;
    }
    link->handler = &as_mux;
    link->owner = mux;
    mux->loop = loop;
    mux->link = link;
    mux->receiver = wire;
    list_init(&mux->senders);
    list_init(&mux->batch);
    wire_hand_over(wire, handler, owner);
    mux_receive_more(mux);
    return wire;
}

void wire_hand_over(struct wire *wire, const struct wire_handler *handler, void *owner)
{
    wire->handler = handler;
    wire->owner = owner;
    wire->troubled = handler->troubled;
    wire->defers_truncation = false;
}

void wire_share(struct wire *wire, const struct wire_sharing *sharing)
{
    struct mux *mux = wire->mux;
    const struct transport *transport = mux->link->transport;
    if (!transport->interrupt)
        return;
    mux->sharing = *sharing;
    mux->next_channel = sharing->is_caller ? 2 : 1;
    if (!mux->send_failure)
        tree_insert(&sharing->net->shared_links, &mux->listed, (uintptr_t)transport, sharing->peer);
}

bool wire_open_shared(struct net *net, const struct transport *transport, uint64_t peer,
                      struct wire **opened)
{
    for (struct tree_node *node = tree_find(&net->shared_links, (uintptr_t)transport, peer);
         node && node->key.major == (uintptr_t)transport && node->key.minor == peer;
         node = tree_next(node)) {
        struct mux *mux = container_of(node, struct mux, listed);
        bool may_be_stuck = mux->is_suspected && transport->backlog; /* shared memory never is */
        if (may_be_stuck || mux->next_channel >= NO_CHANNEL - 2)
            continue;
        *opened = mux_add_wire(mux, mux->next_channel);
        mux->next_channel += 2;
        return true;
    }
    return false;
}

/* ---- Shared memory: a region's serial number travels below its channel's ---- */

gyre_status wire_export_memory(struct wire *wire, const struct shared_mem *region,
                               struct error *error)
{
    struct link *link = wire_link(wire);
    struct shared_mem tagged = *region;
    tagged.serial = (uint64_t)wire->channel << 32 | (uint32_t)region->serial;
    return link->transport->export_memory(link, &tagged, error);
}

/* A peer is at most one region ahead, so an older one is of an attempt that failed elsewhere. */
static gyre_status collect_region(struct mux *mux, struct error *error)
{
    struct shared_mem region;
    if (mux->link->transport->import_memory(mux->link, &region, error) != GYRE_OK)
        return error->status;
    struct wire *wire = mux_wire_of(tree_find(&mux->wires, 0, region.serial >> 32));
    region.serial = (uint32_t)region.serial;
    if (!wire || wire->state == WIRE_CLOSED) {
        shared_mem_close(&region);
        return GYRE_OK;
    }
    shared_mem_close(&wire->imported[region.serial % 2]);
    wire->imported[region.serial % 2] = region;
    return GYRE_OK;
}

void mux_collect_memory(struct mux *mux)
{
    struct error error;
    while (!mux->is_closing && mux->link->transport->import_memory &&
           collect_region(mux, &error) == GYRE_OK)
        continue;
}

gyre_status wire_import_memory(struct wire *wire, uint64_t serial, struct shared_mem *region,
                               struct error *error)
{
    struct shared_mem *kept = &wire->imported[serial % 2], *other = &wire->imported[!(serial % 2)];
    while (kept->fd < 0 || kept->serial != (uint32_t)serial) {
        if (collect_region(wire->mux, error) != GYRE_OK)
            return error->status;
    }
    if (other->serial != (uint32_t)(serial + 1))
        shared_mem_close(other);
    *region = *kept;
    region->serial = serial;
    *kept = SHARED_MEM_NONE;
    return GYRE_OK;
}

/* ---- Liveness ---- */

void mux_note_receipt(struct mux *mux)
{
    mux->connected = true;
    mux->transfers++;
    mux->receipts++;
    if (!mux->is_suspected)
        return;
    mux->is_suspected = mux->has_redialled = false;
    if (mux->link->transport->trust)
        mux->link->transport->trust(mux->link);
}

bool wire_heard(struct wire *wire)
{
    struct mux *mux = wire->mux;
    const struct transport *transport = mux->link->transport;
    if (transport->is_receiving && !mux->is_closing && transport->is_receiving(mux->link))
        mux_note_receipt(mux);
    bool heard = wire->receipts != mux->receipts || wire->got_through;
    wire->receipts = mux->receipts;
    wire->got_through = false;
    return heard;
}

/* Communicators tick on a common grid, so the first of them acts for all. */
static bool is_first_of_tick(const struct mux *mux, uint64_t *last, uint64_t interval)
{
    uint64_t now = loop_now(mux->loop);
    if (*last != 0 && now - *last < interval / 4)
        return false;
    *last = now;
    return true;
}

void wire_send_heartbeat(struct wire *wire, uint64_t interval)
{
    struct mux *mux = wire->mux;
    if (wire->state == WIRE_OPEN && is_first_of_tick(mux, &mux->last_heartbeat, interval))
        wire_post(wire, FRAME_HEARTBEAT, NULL);
}

bool wire_suspect(struct wire *wire, uint64_t period)
{
    struct link *link = wire_link(wire);
    wire->mux->is_suspected = true;
    return link->transport->suspect && link->transport->suspect(link, period);
}

bool wire_redial(struct wire *wire, const struct address *endpoint, uint64_t interval)
{
    struct mux *mux = wire->mux;
    const struct transport *transport = mux->link->transport;
    if (!mux->has_redialled && transport->redial &&
        is_first_of_tick(mux, &mux->last_redial, interval))
        mux->has_redialled = transport->redial(mux->link, endpoint);
    return mux->has_redialled;
}

/* ---- Queries ---- */

void wire_defer_truncation(struct wire *wire)
{
    wire->defers_truncation = true;
}

struct link *wire_link(const struct wire *wire)
{
    return wire->mux->link;
}

uint32_t wire_channel(const struct wire *wire)
{
    return wire->channel;
}

const struct wire_sharing *wire_sharing_of(const struct wire *wire)
{
    return &wire->mux->sharing;
}

bool wire_is_connecting(const struct wire *wire)
{
    return !wire->mux->connected;
}

int wire_errno(const struct wire *wire)
{
    return wire->code;
}
