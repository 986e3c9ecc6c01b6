/* A NIC on the loop. While the loop is busy it polls the completion queue; when it sleeps, three
 * descriptors wake it: for completions, for the device's events and for rdmacm's. */
#include "base/descriptor.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

enum {
    COMPLETIONS_A_TURN = 32
};

/* The trouble is with our own device, and so no peer's fault. */
static void break_all(struct rdma_nic *nic)
{
    for (int peer = 0; peer < nic->size; peer++)
        link_break(&nic->links[peer], ENODEV);
}

/* ---- Polling ---- */

static void end_broken_links(struct rdma_nic *nic)
{
    nic->any_broken = false;
    for (struct rdma_link *link = nic->links; link < nic->links + nic->size; link++) {
        if (link->state != LINK_UNUSED && link->broken && !link->ended) {
            link->ended = true;
            link_activate(link);
        }
    }
}

static bool collect(struct rdma_nic *nic)
{
    struct ibv_wc completions[COMPLETIONS_A_TURN];
    int count = ibv_poll_cq(nic->queue, COMPLETIONS_A_TURN, completions);
    for (int i = 0; i < count; i++)
        work_on_completion(nic, &completions[i]);
    if (count < 0)
        break_all(nic);
    if (count < COMPLETIONS_A_TURN && nic->any_broken)
        end_broken_links(nic);
    return count > 0;
}

static bool poll_rdma_nic(struct loop_poller *poller)
{
    struct rdma_nic *nic = container_of(poller, struct rdma_nic, poller);
    bool busy = collect(nic) || !list_empty(&nic->active);
    struct list links;
    list_init(&links);
    list_move(&links, &nic->active);
    for (struct rdma_link *link; (link = list_take(&links, struct rdma_link, node));)
        link_advance(link);
    return busy;
}

static uint64_t arm_rdma_nic(struct loop_poller *poller)
{
    struct rdma_nic *nic = container_of(poller, struct rdma_nic, poller);
    if (!nic->armed && ibv_req_notify_cq(nic->queue, 0) != 0)
        break_all(nic);
    nic->armed = true;
    return collect(nic) || !list_empty(&nic->active) ? 0 : NEVER;
}

/* ---- Events. Each reader takes one, and returns 0 or, with errno set, -1. ---- */

static int read_completion_event(struct rdma_nic *nic)
{
    struct ibv_cq *queue;
    void *context;
    if (verbs.get_cq_event(nic->completions, &queue, &context) != 0)
        return -1;
    verbs.ack_cq_events(queue, 1);
    nic->armed = false;
    return 0;
}

static int read_connection_event(struct rdma_nic *nic)
{
    struct rdma_cm_event *event;
    if (verbs.get_cm_event(nic->connections, &event) != 0)
        return -1;
    enum rdma_cm_event_type kind = event->event;
    verbs.ack_cm_event(event);
    if (kind == RDMA_CM_EVENT_DEVICE_REMOVAL)
        break_all(nic);
    return 0;
}

static int read_device_event(struct rdma_nic *nic)
{
    struct ibv_async_event event;
    if (verbs.get_async_event(nic->context, &event) != 0)
        return -1;
    enum log_level level = LOG_WARN;
    switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        break_all(nic);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event.element.qp->qp_context)
            link_break(event.element.qp->qp_context, EIO);
        break;
    case IBV_EVENT_PORT_ERR: /* it may be back before the device stops resending */
        level = event.element.port_num == nic->port.number ? LOG_WARN : LOG_DEBUG;
        break;
    default:
        level = LOG_DEBUG;
    }
    log_write(level, "%s reports: %s", nic->port.device, verbs.event_type_str(event.event_type));
    verbs.ack_async_event(&event);
    return 0;
}

static void on_readable(struct loop_socket *socket, long result)
{
    static int (*const readers[WATCHES])(struct rdma_nic *) = {
        [WATCH_CONNECTIONS] = read_connection_event,
        [WATCH_COMPLETIONS] = read_completion_event,
        [WATCH_DEVICE] = read_device_event};
    struct watch *watch = container_of(socket, struct watch, socket);
    struct rdma_nic *nic = watch->nic;
    if (nic->is_leaving)
        return;
    if (result == 0 && (readers[watch - nic->watches](nic) == 0 || errno == EAGAIN))
        loop_await(socket, POLLIN, on_readable);
    else
        break_all(nic);
}

/* ---- Starting ---- */

gyre_status rdma_nic_attach(struct rdma_nic *nic, struct loop *loop, struct error *error)
{
    const int originals[WATCHES] = {[WATCH_CONNECTIONS] = nic->bound ? nic->connections->fd : -1,
                                    [WATCH_COMPLETIONS] = nic->completions->fd,
                                    [WATCH_DEVICE] = nic->context->async_fd};
    nic->loop = loop;
    list_init(&nic->active);
    for (size_t i = 0; i < WATCHES && originals[i] >= 0; i++) {
        /* A copy, because both the loop and the library close what they have. */
        int fd = descriptor_open(fcntl(originals[i], F_DUPFD_CLOEXEC, 0));
        if (fd < 0)
            return error_system(error, errno, "cannot watch %s", nic->port.device);
        loop_socket_open(loop, &nic->watches[i].socket, fd);
        nic->watches[nic->open_watches++].nic = nic;
    }
    nic->poller = (struct loop_poller){.poll = poll_rdma_nic, .arm = arm_rdma_nic};
    loop_add_poller(loop, &nic->poller);
    for (size_t i = 0; i < nic->open_watches; i++)
        loop_await(&nic->watches[i].socket, POLLIN, on_readable);
    return GYRE_OK;
}

/* ---- Stopping: the links close, and then the watches ---- */

static void on_watch_closed(struct loop_socket *socket)
{
    struct rdma_nic *nic = container_of(socket, struct watch, socket)->nic;
    if (--nic->open_watches == 0)
        nic->stopped(nic->owner);
}

static void close_watches(struct loop_task *task)
{
    struct rdma_nic *nic = container_of(task, struct rdma_nic, ending);
    for (size_t i = 0; i < nic->open_watches; i++)
        loop_socket_close(&nic->watches[i].socket, on_watch_closed);
    if (nic->open_watches == 0)
        nic->stopped(nic->owner);
}

static void leave_loop_if_done(struct rdma_nic *nic)
{
    if (!nic->stopped || nic->open_links > 0 || nic->is_leaving)
        return;
    nic->is_leaving = true;
    loop_remove_poller(nic->loop, &nic->poller);
    loop_post(nic->loop, &nic->ending, close_watches);
}

void events_on_link_closed(struct rdma_nic *nic)
{
    nic->open_links--;
    leave_loop_if_done(nic);
}

void rdma_nic_stop(struct rdma_nic *nic, void (*stopped)(void *owner), void *owner)
{
    nic->stopped = stopped;
    nic->owner = owner;
    for (int peer = 0; peer < nic->size; peer++)
        rdma_nic_drop(nic, peer, NULL, NULL);
    leave_loop_if_done(nic);
}
