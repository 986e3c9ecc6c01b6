/* A link's life on the loop, and its `struct transport`. */
#include "net/rdma/state.h"

/* The longest that each step of closing takes: a peer or a device that is well needs far less. */
#define CLOSING_TIMEOUT (100 * MILLISECOND)

static struct rdma_link *rdma_of(struct link *link)
{
    return container_of(link, struct rdma_link, link);
}

void link_activate(struct rdma_link *link)
{
    if (!list_linked(&link->node))
        list_append(&link->nic->active, &link->node);
}

/* A queue pair in its error state lets the peer reach nothing more. */
void link_break(struct rdma_link *link, int failure)
{
    if (link->broken)
        return;
    link->broken = link->nic->any_broken = true;
    link->failure = failure;
    verbs.modify_qp(link->pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    verbs.disconnect(link->id);
}

/* ---- Closing ---- */

static void end_flushing(struct loop_timer *timer)
{
    struct rdma_link *link = container_of(timer, struct rdma_link, timer);
    loop_timer_stop(timer);
    list_remove(&link->node);
    link->state = LINK_CLOSED;
    /* A window that was never shut keeps its hold, until the NIC is freed. */
    memory_release(&link->out.source);
    link->link.handler->closed(link->link.owner);
    events_on_link_closed(link->nic);
}

static void begin_step(struct rdma_link *link, enum link_state state,
                       void (*end)(struct loop_timer *))
{
    link->state = state;
    loop_timer_after(link->nic->loop, &link->timer, CLOSING_TIMEOUT, end);
    link_activate(link);
}

static void end_draining(struct loop_timer *timer)
{
    struct rdma_link *link = container_of(timer, struct rdma_link, timer);
    link_break(link, 0);
    begin_step(link, LINK_FLUSHING, end_flushing);
}

static void rdma_link_close(struct link *link)
{
    begin_step(rdma_of(link), LINK_DRAINING, end_draining);
}

/* ---- Working ---- */

void link_advance(struct rdma_link *link)
{
    if (link->state == LINK_OPEN)
        link_send_advance(link);
    link_recv_advance(link);

    bool all_completed = link->controls_completed == link->controls_posted;
    if (link->state == LINK_DRAINING && (all_completed || link->broken))
        end_draining(&link->timer);
    else if (link->state == LINK_FLUSHING && all_completed && link->receives_posted == 0)
        end_flushing(&link->timer);
}

static void rdma_link_send(struct link *link, struct iovec *parts, size_t count)
{
    link_send_begin(rdma_of(link), parts, count);
    link_activate(rdma_of(link));
}

static void rdma_link_receive(struct link *link, void *buffer, size_t bytes)
{
    rdma_of(link)->in.buffer = (struct iovec){buffer, bytes};
    link_activate(rdma_of(link));
}

static size_t rdma_link_backlog(struct link *link)
{
    return rdma_of(link)->controls_posted - rdma_of(link)->controls_completed;
}

/* The last heartbeat is a tick old, and the device of a stopped peer would have acknowledged it. */
static bool rdma_link_suspect(struct link *link, uint64_t period)
{
    (void)period;
    return rdma_link_backlog(link) > 0;
}

const struct transport rdma_transport = {
    .name = "rdma",
    .send = rdma_link_send,
    .receive = rdma_link_receive,
    .put = link_put,
    .backlog = rdma_link_backlog,
    .suspect = rdma_link_suspect,
    .close = rdma_link_close,
};

/* ---- Ownership ---- */

struct link *rdma_nic_link(struct rdma_nic *nic, int peer)
{
    return &nic->links[peer].link;
}

void rdma_nic_drop(struct rdma_nic *nic, int peer)
{
    struct rdma_link *link = &nic->links[peer];
    if (link->state != LINK_OPEN)
        return;
    link_break(link, 0);
    link_discard(&link->link);
}
