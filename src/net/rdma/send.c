/* A link's sending half. */
#include "net/rdma/state.h"

#include <errno.h>
#include <string.h>

enum {
    /* To a ring, so that the copies at both ends overlap the transfer. */
    PIECES = 8
};

static void post(struct rdma_link *link, const struct control *control, struct ibv_send_wr *first)
{
    link->out.credits--;
    work_post_control(link, control, first);
}

static void post_write(struct rdma_link *link, const struct control *control, const void *from,
                       const struct ibv_mr *region, struct remote_memory to)
{
    struct ibv_sge part = {(uintptr_t)from, (uint32_t)control->bytes, region->lkey};
    post(link, control,
         &(struct ibv_send_wr){.sg_list = &part,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_WRITE,
                               .wr.rdma = {to.address, to.key}});
}

/* ---- Through the ring ---- */

static size_t ring_place(const struct rdma_link *link)
{
    return link->out.ring_written % link->nic->ring_bytes;
}

/* How many of `bytes` go as the next piece: none until there is room for all of that. */
static size_t ring_piece(const struct rdma_link *link, size_t bytes)
{
    const struct send_state *out = &link->out;
    size_t ring = link->nic->ring_bytes;
    size_t piece = least(bytes, least(ring / PIECES, ring - ring_place(link)));
    size_t used = out->ring_written - least(out->ring_freed, out->ring_delivered);
    return piece <= ring - used ? piece : 0;
}

static void post_piece(struct rdma_link *link, const void *from, const struct ibv_mr *region,
                       size_t bytes)
{
    struct remote_memory to = {link->their_ring.address + ring_place(link), link->their_ring.key};
    link->out.ring_written += bytes;
    post_write(link, &(struct control){.kind = CONTROL_RING, .bytes = bytes}, from, region, to);
}

/* ---- With a copy ---- */

static void gather(char *to, const struct iovec *part, size_t bytes)
{
    for (size_t done = 0, step; done < bytes; done += step, part++) {
        step = least(part->iov_len, bytes - done);
        memcpy(to + done, part->iov_base, step);
    }
}

static void send_copy(struct rdma_link *link)
{
    struct send_state *out = &link->out;
    if (out->bytes <= CONTROL_BODY_BYTES) {
        out->moved = out->bytes;
        gather(work_next_body(link), out->parts, out->moved);
        post(link, &(struct control){.kind = CONTROL_BYTES, .bytes = out->moved}, NULL);
    } else if ((out->moved = ring_piece(link, out->bytes)) > 0) {
        char *staged = link->staging + ring_place(link);
        gather(staged, out->parts, out->moved);
        post_piece(link, staged, link->own_region, out->moved);
    }
    if (out->moved > 0 && !link->broken)
        out->state = OUT_DONE;
}

/* ---- From registered memory ---- */

static void send_from_source(struct rdma_link *link)
{
    struct send_state *out = &link->out;
    const char *from = (const char *)out->parts->iov_base + out->moved;
    size_t bytes = out->bytes - out->moved;
    if (out->state == OUT_GRANTED)
        post_write(link, &(struct control){CONTROL_PLACED, bytes, .window = out->window}, from,
                   out->source->region, out->window);
    else if ((bytes = ring_piece(link, bytes)) > 0)
        post_piece(link, from, out->source->region, bytes);
    out->moved += bytes;
    if (out->moved == out->bytes && !link->broken) {
        out->state = OUT_POSTED;
        out->last_control = link->controls_posted;
    } else if (bytes > 0) {
        link_activate(link);
    }
}

bool link_send_on_grant(struct rdma_link *link, const struct control *grant)
{
    struct send_state *out = &link->out;
    if (out->state != OUT_ASKED || grant->bytes > out->bytes)
        return false;
    out->state = grant->bytes > 0 ? OUT_GRANTED : OUT_DECLINED;
    out->bytes = grant->bytes > 0 ? grant->bytes : out->bytes;
    out->window = grant->window;
    return true;
}

/* ---- A send ---- */

static void post_next(struct rdma_link *link)
{
    struct send_state *out = &link->out;
    if (out->credits == 0 || !work_has_room(link))
        return;
    if (out->state == OUT_NEW && !out->source) {
        send_copy(link);
    } else if (out->state == OUT_NEW) {
        out->state = OUT_ASKED;
        post(link, &(struct control){.kind = CONTROL_ASK, .bytes = out->bytes}, NULL);
    } else if (out->state == OUT_GRANTED || out->state == OUT_DECLINED) {
        send_from_source(link);
    }
}

/* A send takes either one registered part, or what comes before the first such. */
void link_send_begin(struct rdma_link *link, const struct iovec *parts, size_t count)
{
    struct send_state *out = &link->out;
    out->state = OUT_NEW;
    out->parts = parts;
    out->bytes = out->moved = 0;
    for (const struct iovec *part = parts; part < parts + count && !out->source; part++) {
        if (part->iov_len >= DIRECT_BYTES)
            out->source = memory_hold(link->nic, part->iov_base, part->iov_len, false);
        if (!out->source)
            out->bytes += part->iov_len;
    }
    if (out->bytes > 0)
        memory_release(&out->source);
    else
        out->bytes = least(parts->iov_len, link->nic->write_limit);
    post_next(link);
}

void link_send_advance(struct rdma_link *link)
{
    struct send_state *out = &link->out;
    post_next(link);
    if (out->state == OUT_POSTED && out->controls_delivered >= out->last_control)
        out->state = OUT_DONE;
    if (out->state == OUT_IDLE || (out->state != OUT_DONE && !link->ended))
        return;
    int failure = link->failure ? link->failure : EPIPE;
    long result = out->state == OUT_DONE ? (long)out->moved : -failure;
    out->state = OUT_IDLE;
    memory_release(&out->source);
    link->link.handler->sent(link->link.owner, result);
}

bool link_send_on_credit(struct rdma_link *link, size_t credits, size_t ring_bytes)
{
    struct send_state *out = &link->out;
    out->credits += credits;
    out->ring_freed += ring_bytes;
    return out->credits <= CREDITS && out->ring_freed <= out->ring_written;
}
