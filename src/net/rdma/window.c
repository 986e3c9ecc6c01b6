/* Transfers beside a link's stream. The receiver opens a window over its whole buffer, so the
 * sender keeps several WRITEs in flight, of one transfer or of several, and waits for no answer. */
#include "net/rdma/state.h"

static struct rdma_link *link_of(struct link *base)
{
    return container_of(base, struct rdma_link, link);
}

static bool post(struct rdma_link *link, struct ibv_send_wr work, enum work_kind kind)
{
    struct ibv_send_wr *refused;
    work.wr_id = work_id(link, 0, kind);
    work.send_flags = IBV_SEND_SIGNALED;
    int code = ibv_post_send(link->pair, &work, &refused);
    if (code != 0)
        link_break(link, code);
    return code == 0;
}

/* ---- The receiver ---- */

struct ibv_send_wr window_binding(struct ibv_mw *handle, const struct registration *sink,
                                  struct iovec bytes, struct remote_memory *window)
{
    *window = (struct remote_memory){(uintptr_t)bytes.iov_base, ibv_inc_rkey(handle->rkey)};
    return (struct ibv_send_wr){
        .opcode = IBV_WR_BIND_MW,
        .bind_mw = {handle,
                    window->key,
                    {sink->region, window->address, bytes.iov_len, IBV_ACCESS_REMOTE_WRITE}}};
}

bool window_open(struct link *base, struct window_transfer *transfer)
{
    struct rdma_link *link = link_of(base);
    struct window_state *state = &link->windows;
    struct window *window = state->own, *end = state->own + WINDOWS;
    while (window < end && (!window->handle || window->sink))
        window++;
    if (window == end || link->broken || state->bindings_posted == WINDOW_BINDINGS ||
        transfer->bytes < DIRECT_BYTES ||
        !(window->sink = memory_hold(link->nic, transfer->buffer, transfer->bytes, true)))
        return false;
    struct iovec bytes = {transfer->buffer, transfer->bytes};
    if (!post(link, window_binding(window->handle, window->sink, bytes, &transfer->window),
              WORK_WINDOW_BINDING)) {
        memory_release(&window->sink);
        return false;
    }
    state->bindings_posted++;
    window->handle->rkey = transfer->window.key; /* the next binding names the window by it */
    window->transfer = transfer;
    return true;
}

bool window_on_shut(struct rdma_link *link, uint32_t key, bool is_filled)
{
    for (struct window *window = link->windows.own; window < link->windows.own + WINDOWS;
         window++) {
        if (!window->sink || window->handle->rkey != key)
            continue;
        memory_release(&window->sink);
        window->transfer->posted = is_filled ? window->transfer->bytes : 0;
        list_append(&link->windows.shut, &window->transfer->node);
        return true;
    }
    return false;
}

/* ---- The sender ---- */

bool window_can_fill(struct link *base, const void *from, size_t bytes)
{
    struct registration *source =
        bytes >= DIRECT_BYTES ? memory_hold(link_of(base)->nic, from, bytes, false) : NULL;
    bool can = source != NULL;
    memory_release(&source);
    return can;
}

static void release_source(struct window_transfer *transfer)
{
    struct registration *source = transfer->source;
    memory_release(&source);
}

/* Says whether there was room. A source that has been deregistered meanwhile leaves it unfilled. */
static bool post_next(struct rdma_link *link, struct window_transfer *transfer)
{
    struct window_state *state = &link->windows;
    const struct registration *source = transfer->source;
    if (!source || transfer->posted == transfer->bytes) {
        if (!work_has_room(link))
            return false;
        work_post_control(
            link, &(struct control){CONTROL_FILLED, source != NULL, .window = transfer->window},
            NULL);
        if (link->broken)
            return false;
        transfer->last_control = link->controls_posted;
        list_append(&state->filled, list_pop(&state->filling));
        return true;
    }
    size_t bytes = least(transfer->bytes - transfer->posted,
                         least(WINDOW_WRITE_BYTES, link->nic->write_limit));
    struct ibv_sge part = {(uintptr_t)transfer->buffer + transfer->posted, (uint32_t)bytes,
                           source->region->lkey};
    struct ibv_send_wr write = {
        .sg_list = &part,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {transfer->window.address + transfer->posted, transfer->window.key}};
    if (link->broken || state->writes_posted == WINDOW_WRITES ||
        !post(link, write, WORK_WINDOW_WRITE))
        return false;
    state->writes_posted++;
    transfer->posted += bytes;
    return true;
}

static void post_all(struct rdma_link *link)
{
    struct window_transfer *transfer;
    while ((transfer = list_first(&link->windows.filling, struct window_transfer, node)) &&
           post_next(link, transfer))
        continue;
}

void window_fill(struct link *base, struct window_transfer *transfer)
{
    struct rdma_link *link = link_of(base);
    transfer->source = memory_hold(link->nic, transfer->buffer, transfer->bytes, false);
    list_append(&link->windows.filling, &transfer->node);
    post_all(link);
}

/* ---- Both ---- */

void window_advance(struct rdma_link *link)
{
    struct window_state *state = &link->windows;
    struct window_transfer *transfer;
    if (link->state == LINK_OPEN)
        post_all(link);
    while (link->state == LINK_OPEN &&
           (transfer = list_first(&state->filled, struct window_transfer, node)) &&
           link->out.controls_delivered >= transfer->last_control) {
        list_remove(&transfer->node);
        release_source(transfer);
        transfer->done(transfer, transfer->source != NULL);
    }
    while (link->state == LINK_OPEN &&
           (transfer = list_take(&state->shut, struct window_transfer, node)))
        transfer->done(transfer, transfer->posted > 0);
}

void window_let_go(struct rdma_link *link)
{
    list_for_each (transfer, &link->windows.filling, struct window_transfer, node)
        release_source(transfer);
    list_for_each (transfer, &link->windows.filled, struct window_transfer, node)
        release_source(transfer);
}
