/* A fabric on the loop. While the loop is busy it polls the completion queue; when it sleeps, three
 * descriptors wake it: for completions, for rdmacm's events and for the device's own. */
#include "base/descriptor.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

enum {
    COMPLETIONS_A_TURN = 32
};

/* The trouble is with our own device, and so no peer's fault. */
static void break_all(struct fabric *fabric)
{
    for (int peer = 0; peer < fabric->size; peer++) {
        if (fabric->links[peer].state != LINK_UNUSED)
            link_break(&fabric->links[peer], ENODEV);
    }
}

/* ---- Polling ---- */

static void end_broken_links(struct fabric *fabric)
{
    fabric->any_broken = false;
    for (struct rdma_link *link = fabric->links; link < fabric->links + fabric->size; link++) {
        if (link->broken && !link->ended) {
            link->ended = true;
            link_stir(link);
        }
    }
}

static bool collect(struct fabric *fabric)
{
    struct ibv_wc completions[COMPLETIONS_A_TURN];
    int count = ibv_poll_cq(fabric->queue, COMPLETIONS_A_TURN, completions);
    for (int i = 0; i < count; i++)
        work_on_completion(fabric, &completions[i]);
    if (count < 0)
        break_all(fabric);
    if (count < COMPLETIONS_A_TURN && fabric->any_broken)
        end_broken_links(fabric);
    return count > 0;
}

static bool poll_fabric(struct loop_poller *poller)
{
    struct fabric *fabric = container_of(poller, struct fabric, poller);
    bool busy = collect(fabric) || !list_empty(&fabric->lively);
    struct list links;
    list_init(&links);
    list_move(&links, &fabric->lively);
    for (struct rdma_link *link; (link = list_take(&links, struct rdma_link, node));)
        link_advance(link);
    return busy;
}

static uint64_t arm_fabric(struct loop_poller *poller)
{
    struct fabric *fabric = container_of(poller, struct fabric, poller);
    if (!fabric->armed && ibv_req_notify_cq(fabric->queue, 0) != 0)
        break_all(fabric);
    fabric->armed = true;
    return collect(fabric) || !list_empty(&fabric->lively) ? 0 : NEVER;
}

/* ---- Events. Each reader takes one, and returns 0 or, with errno set, -1. ---- */

static int read_completion_event(struct fabric *fabric)
{
    struct ibv_cq *queue;
    void *context;
    if (verbs.get_cq_event(fabric->completions, &queue, &context) != 0)
        return -1;
    verbs.ack_cq_events(queue, 1);
    fabric->armed = false;
    return 0;
}

static int read_connection_event(struct fabric *fabric)
{
    struct rdma_cm_event *event;
    if (verbs.get_cm_event(fabric->connections, &event) != 0)
        return -1;
    struct rdma_link *link = event->id->context;
    enum rdma_cm_event_type kind = event->event;
    verbs.ack_cm_event(event);
    if (kind != RDMA_CM_EVENT_ADDR_CHANGE)
        link_break(link, kind == RDMA_CM_EVENT_DEVICE_REMOVAL ? ENODEV : 0);
    return 0;
}

static int read_device_event(struct fabric *fabric)
{
    struct ibv_async_event event;
    if (verbs.get_async_event(fabric->context, &event) != 0)
        return -1;
    enum log_level level = LOG_WARN;
    switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        break_all(fabric);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event.element.qp->qp_context)
            link_break(event.element.qp->qp_context, EIO);
        break;
    case IBV_EVENT_PORT_ERR: /* it may be back before the device stops resending */
        level = event.element.port_num == fabric->port.number ? LOG_WARN : LOG_DEBUG;
        break;
    default:
        level = LOG_DEBUG;
    }
    log_write(level, "%s reports: %s", fabric->port.device, verbs.event_type_str(event.event_type));
    verbs.ack_async_event(&event);
    return 0;
}

static void on_readable(struct loop_socket *socket, long result);

static void await(struct watch *watch)
{
    if (!watch->waiting)
        loop_await(&watch->socket, POLLIN, on_readable);
    watch->waiting = true;
}

static void on_readable(struct loop_socket *socket, long result)
{
    static int (*const readers[WATCHES])(struct fabric *) = {
        [WATCH_CONNECTIONS] = read_connection_event,
        [WATCH_COMPLETIONS] = read_completion_event,
        [WATCH_DEVICE] = read_device_event};
    struct watch *watch = container_of(socket, struct watch, socket);
    struct fabric *fabric = watch->fabric;
    watch->waiting = false;
    if (fabric->state == FABRIC_LEAVING)
        return;
    if (fabric->state == FABRIC_CONNECTING)
        fabric->news(fabric->owner);
    else if (result == 0 && (readers[watch - fabric->watches](fabric) == 0 || errno == EAGAIN))
        await(watch);
    else
        break_all(fabric);
}

/* ---- Starting ---- */

gyre_status fabric_attach(struct fabric *fabric, struct loop *loop, struct error *error)
{
    const int originals[WATCHES] = {[WATCH_CONNECTIONS] = fabric->connections->fd,
                                    [WATCH_COMPLETIONS] = fabric->completions->fd,
                                    [WATCH_DEVICE] = fabric->context->async_fd};
    fabric->loop = loop;
    list_init(&fabric->lively);
    for (size_t i = 0; i < WATCHES; i++) {
        /* A copy, because both the loop and the library close what they have. */
        int fd = descriptor_open(fcntl(originals[i], F_DUPFD_CLOEXEC, 0));
        if (fd < 0)
            return error_system(error, errno, "cannot watch %s", fabric->port.device);
        loop_socket_open(loop, &fabric->watches[i].socket, fd);
        fabric->watches[i].fabric = fabric;
    }
    return GYRE_OK;
}

void fabric_await(struct fabric *fabric, void (*news)(void *owner), void *owner)
{
    fabric->news = news;
    fabric->owner = owner;
    await(&fabric->watches[WATCH_CONNECTIONS]);
}

void fabric_start(struct fabric *fabric)
{
    fabric->state = FABRIC_STARTED;
    for (struct rdma_link *link = fabric->links; link < fabric->links + fabric->size; link++) {
        if (link->outcome.status != GYRE_OK)
            continue;
        link->link = (struct link){.transport = &rdma_transport,
                                   .doorbell = -1,
                                   .resend_interval = queue_pair_resend_interval(fabric)};
        link->state = LINK_OPEN;
        link->out.credits = CREDITS;
        list_init(&link->in.unread);
        fabric->open_links++;
    }
    fabric->poller = (struct loop_poller){.poll = poll_fabric, .arm = arm_fabric};
    loop_add_poller(fabric->loop, &fabric->poller);
    for (size_t i = 0; i < WATCHES; i++)
        await(&fabric->watches[i]);
}

/* ---- Stopping: the links close, and then the watches, one after another ---- */

static void on_watch_closed(struct loop_socket *socket);

static void close_next_watch(struct loop_task *task)
{
    struct fabric *fabric = container_of(task, struct fabric, ending);
    for (size_t i = 0; i < WATCHES; i++) {
        if (fabric->watches[i].fabric) {
            loop_socket_close(&fabric->watches[i].socket, on_watch_closed);
            return;
        }
    }
    fabric->stopped(fabric->owner);
}

static void on_watch_closed(struct loop_socket *socket)
{
    struct watch *watch = container_of(socket, struct watch, socket);
    struct fabric *fabric = watch->fabric;
    watch->fabric = NULL;
    close_next_watch(&fabric->ending);
}

static void leave_loop_if_done(struct fabric *fabric)
{
    if (!fabric->stopped || fabric->open_links > 0 || fabric->state == FABRIC_LEAVING)
        return;
    fabric->state = FABRIC_LEAVING;
    loop_remove_poller(fabric->loop, &fabric->poller);
    loop_post(fabric->loop, &fabric->ending, close_next_watch);
}

void events_on_link_closed(struct fabric *fabric)
{
    fabric->open_links--;
    leave_loop_if_done(fabric);
}

void fabric_stop(struct fabric *fabric, void (*stopped)(void *owner), void *owner)
{
    fabric->stopped = stopped;
    fabric->owner = owner;
    for (int peer = 0; peer < fabric->size; peer++)
        fabric_drop(fabric, peer);
    leave_loop_if_done(fabric);
}
