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
    if (link->state == LINK_UNUSED || link->broken)
        return;
    link->broken = link->nic->any_broken = true;
    link->failure = failure;
    verbs.modify_qp(link->pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    if (link->tcp)
        wire_close(link->tcp);
}

/* ---- Closing ---- */

static void end_flushing(struct loop_timer *timer)
{
    struct rdma_link *link = container_of(timer, struct rdma_link, timer);
    loop_timer_stop(timer);
    list_remove(&link->node);
    link->state = LINK_UNUSED;
    /* A window that was never shut keeps its hold, until the NIC is freed. */
    memory_release(&link->out.source);
    window_let_go(link);
    access_let_go(link);
    if (link->link.handler->closed)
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
    window_advance(link);
    access_advance(link);
    link_recv_advance(link);

    bool all_completed = link->controls_completed == link->controls_posted;
    if (link->state == LINK_DRAINING && (all_completed || link->broken))
        end_draining(&link->timer);
    else if (link->state == LINK_FLUSHING && all_completed && link->receives_posted == 0 &&
             link->windows.writes_posted == 0 && link->accesses.works_out == 0)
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
    .can_fill_window = window_can_fill,
    .open_window = window_open,
    .fill_window = window_fill,
    .find_exposed = access_find_exposed,
    .can_access = access_is_possible,
    .start_access = access_start,
    .backlog = rdma_link_backlog,
    .suspect = rdma_link_suspect,
    .close = rdma_link_close,
};

/* ---- Ownership ---- */

void rdma_nic_open_link(struct rdma_nic *nic, int peer)
{
    struct rdma_link *link = &nic->links[peer];
    link->link = (struct link){.transport = &rdma_transport,
                               .doorbell = -1,
                               .eager_bytes = DIRECT_BYTES / 2,
                               .resend_interval = queue_pair_resend_interval(nic)};
    link->state = LINK_OPEN;
    link->broken = link->ended = false;
    link->failure = 0;
    link->receives_posted = SLOTS;
    link->controls_posted = link->controls_completed = 0;
    link->out = (struct send_state){.credits = CREDITS};
    link->in = (struct recv_state){0};
    list_init(&link->in.unread);
    list_init(&link->windows.filling);
    list_init(&link->windows.filled);
    list_init(&link->windows.shut);
    list_init(&link->accesses.posting);
    list_init(&link->accesses.posted);
    nic->open_links++;
}

struct link *rdma_nic_link(struct rdma_nic *nic, int peer)
{
    return &nic->links[peer].link;
}

bool rdma_nic_drop(struct rdma_nic *nic, int peer, void (*closed)(void *owner), void *owner)
{
    struct rdma_link *link = &nic->links[peer];
    if (link->state != LINK_OPEN)
        return false;
    link_break(link, 0);
    link->dropped.closed = closed;
    link->link.handler = &link->dropped;
    link->link.owner = owner;
    rdma_link_close(&link->link);
    return true;
}

/* ---- The TCP wire ---- */

/* A heartbeat may come from a peer that has yet to move. */
static bool ignore_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    (void)owner, (void)kind, (void)head, (void)body_bytes;
    return true;
}

static void on_tcp_lost(void *owner, const char *reason)
{
    (void)reason;
    link_break(owner, 0);
}

static void on_tcp_closed(void *owner)
{
    struct rdma_link *link = owner;
    link->tcp = NULL;
    events_on_link_closed(link->nic);
}

void rdma_nic_watch(struct rdma_nic *nic, int peer, struct wire *tcp)
{
    static const struct wire_handler handler = {
        .frame = ignore_frame, .lost = on_tcp_lost, .closed = on_tcp_closed};
    struct rdma_link *link = &nic->links[peer];
    link->tcp = tcp;
    nic->open_links++;
    wire_hand_over(tcp, &handler, link);
    if (link->broken)
        wire_close(tcp);
}
