/* A link's receiving half. */
#include "net/rdma/state.h"

#include <errno.h>
#include <string.h>

enum {
    RECEIVES_A_TURN = 8
};

bool link_recv_on_control(struct rdma_link *link, size_t slot, const struct control *control)
{
    struct recv_state *in = &link->in;
    size_t ring = link->nic->ring_bytes;
    if (control->kind < CONTROL_BYTES || control->kind > CONTROL_PLACED || control->bytes == 0 ||
        control->bytes >
            (control->kind == CONTROL_RING ? ring - in->ring_filled % ring : SIZE_MAX) ||
        in->granted != (control->kind == CONTROL_PLACED ? control->bytes : 0))
        return false;
    if (control->kind == CONTROL_RING)
        in->ring_filled += control->bytes;
    if (control->kind == CONTROL_PLACED) {
        in->granted = 0;
        memory_release(&in->sink);
    }
    if (control->follows_put)
        link_flush(link);
    in->arrivals[slot] = (struct arrival){.control = *control, .flushes = in->flushes_posted};
    list_append(&in->unread, &in->arrivals[slot].node);
    return true;
}

static size_t slot_of(const struct rdma_link *link, const struct arrival *arrival)
{
    return (size_t)(arrival - link->in.arrivals);
}

static void finish(struct rdma_link *link, struct arrival *arrival)
{
    list_remove(&arrival->node);
    link->in.credits_owed++;
    if (!link->broken && !work_post_receive(link, slot_of(link, arrival)))
        link_break(link, errno);
}

/* The window covers this receive's bytes and no others, and opens to this queue pair alone. */
static void answer(struct rdma_link *link, size_t asked)
{
    struct recv_state *in = &link->in;
    size_t bytes = least(asked, in->buffer.iov_len);
    if (!link->window || bytes < DIRECT_BYTES ||
        !(in->sink = memory_hold(link->nic, in->buffer.iov_base, bytes, true))) {
        work_post_control(link, &(struct control){.kind = CONTROL_GRANT}, NULL);
        return;
    }
    in->granted = bytes;
    struct remote_memory window;
    struct ibv_send_wr binding =
        window_binding(link->window, in->sink, (struct iovec){in->buffer.iov_base, bytes}, &window);
    work_post_control(link, &(struct control){CONTROL_GRANT, bytes, .window = window}, &binding);
    link->window->rkey = window.key; /* the next binding names the window by it */
}

/* Returns how many bytes the receive has got. */
static size_t take(struct rdma_link *link, struct arrival *arrival)
{
    struct recv_state *in = &link->in;
    size_t bytes = least(arrival->control.bytes - arrival->taken, in->buffer.iov_len);
    if (arrival->control.kind == CONTROL_BYTES) {
        const char *body =
            link->slots_in + slot_of(link, arrival) * SLOT_BYTES + CONTROL_HEAD_BYTES;
        memcpy(in->buffer.iov_base, body + arrival->taken, bytes);
    } else if (arrival->control.kind == CONTROL_RING) {
        memcpy(in->buffer.iov_base, link->ring + in->ring_taken % link->nic->ring_bytes, bytes);
        in->ring_taken += bytes;
        in->ring_owed += bytes;
    }
    arrival->taken += bytes;
    if (arrival->taken == arrival->control.bytes)
        finish(link, arrival);
    return bytes;
}

static void report(struct rdma_link *link, long result)
{
    link->in.buffer.iov_base = NULL;
    link->link.handler->received(link->link.owner, result);
}

/* Says whether it got anywhere. What came before a break is still delivered. */
static bool serve(struct rdma_link *link)
{
    struct arrival *arrival = list_first(&link->in.unread, struct arrival, node);
    if (!arrival || arrival->flushes > link->in.flushes_done) {
        if (link->ended && (!arrival || link->in.flush_failed))
            report(link, -link->failure);
        return false;
    }
    if (arrival->control.kind != CONTROL_ASK) {
        report(link, (long)take(link, arrival));
        return true;
    }
    if (!link->broken && !work_has_room(link))
        return false;
    finish(link, arrival);
    if (!link->broken)
        answer(link, arrival->control.bytes);
    return true;
}

void link_recv_advance(struct rdma_link *link)
{
    struct recv_state *in = &link->in;
    for (int i = 1; link->state == LINK_OPEN && in->buffer.iov_base && serve(link); i++) {
        if (i == RECEIVES_A_TURN) {
            link_activate(link);
            break;
        }
    }
    if (link->state == LINK_OPEN && work_has_room(link) &&
        (in->credits_owed >= CREDITS / SHARES || in->ring_owed >= link->nic->ring_bytes / SHARES))
        work_post_control(link, &(struct control){.kind = CONTROL_CREDIT}, NULL);
}
