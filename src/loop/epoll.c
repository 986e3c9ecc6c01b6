/* The epoll backend, for where io_uring is refused. Each io is simply tried; one that would block
 * is tried again after its socket's next edge. */
#include "base/descriptor.h"
#include "loop/backend.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

enum {
    EVENTS_A_CALL = 64
};

struct epoller {
    int fd;
    struct list ready; /* ios worth trying */
};

static int watch(struct epoller *epoller, int fd, uint32_t events, struct loop_socket *socket)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = socket};
    return epoll_ctl(epoller->fd, EPOLL_CTL_ADD, fd, &event);
}

static void epoller_close(struct loop *loop)
{
    struct epoller *epoller = loop->state;
    descriptor_close(&epoller->fd);
    free(epoller);
}

static gyre_status epoller_open(struct loop *loop, struct error *error)
{
    struct epoller *epoller = calloc(1, sizeof *epoller);
    if (!epoller)
        return error_no_memory(error);
    list_init(&epoller->ready);
    loop->state = epoller;
    epoller->fd = descriptor_open(epoll_create1(EPOLL_CLOEXEC));
    /* Every write to an eventfd is an edge, so the doorbell never needs reading. */
    if (epoller->fd >= 0 && watch(epoller, loop->doorbell, EPOLLIN, NULL) == 0)
        return GYRE_OK;
    error_system(error, errno, "cannot set up epoll");
    epoller_close(loop);
    return error->status;
}

static void epoller_start(struct loop *loop, struct loop_io *io)
{
    struct epoller *epoller = loop->state;
    if (io->kind != IO_IDLE && !io->is_held && !list_linked(&io->node))
        list_append(&epoller->ready, &io->node);
}

static void forget(const struct epoller *epoller, struct loop_socket *socket)
{
    if (socket->known)
        epoll_ctl(epoller->fd, EPOLL_CTL_DEL, socket->fd, NULL);
    socket->known = false;
}

static bool is_ours(const struct loop_io *io)
{
    return io->kind != IO_IDLE && !io->is_held;
}

static void epoller_unwatch(struct loop *loop, struct loop_socket *socket)
{
    if (!is_ours(&socket->in) && !is_ours(&socket->out))
        forget(loop->state, socket);
}

static void epoller_cancel(struct loop *loop, struct loop_socket *socket)
{
    forget(loop->state, socket);
    epoller_start(loop, &socket->in);
    epoller_start(loop, &socket->out);
}

static long transfer(struct loop_io *io)
{
    int fd = io->socket->fd;
    long result;
    if (io->kind == IO_SEND)
        result = sendmsg(fd, &io->message, MSG_DONTWAIT | MSG_NOSIGNAL);
    else if (io->message.msg_iovlen > 1)
        result = recvmsg(fd, &io->message, MSG_DONTWAIT);
    else
        result = recv(fd, io->buffer.iov_base, io->buffer.iov_len, MSG_DONTWAIT);
    return result < 0 ? -errno : result;
}

static long epoller_try_now(struct loop *loop, struct loop_io *io)
{
    (void)loop;
    return transfer(io);
}

static long attempt(struct epoller *epoller, struct loop_io *io)
{
    struct loop_socket *socket = io->socket;
    if (socket->closed || io->is_interrupted)
        return -ECANCELED;
    if (!socket->known && watch(epoller, socket->fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP, socket) < 0)
        return -errno;
    socket->known = true;

    if (io->kind != IO_AWAIT)
        return transfer(io);
    int count = poll(&(struct pollfd){.fd = socket->fd, .events = io->events}, 1, 0);
    if (count < 0)
        return -errno;
    return count > 0 ? 0 : -EAGAIN;
}

static int take_edges(struct loop *loop)
{
    const struct epoller *epoller = loop->state;
    struct epoll_event events[EVENTS_A_CALL];
    int count = epoll_wait(epoller->fd, events, EVENTS_A_CALL, 0);
    for (int i = 0; i < count; i++) {
        struct loop_socket *socket = events[i].data.ptr;
        if (socket && events[i].events != EPOLLOUT)
            epoller_start(loop, &socket->in);
        if (socket && events[i].events != EPOLLIN)
            epoller_start(loop, &socket->out);
    }
    return count;
}

static void collect_edges(struct loop *loop, uint64_t timeout)
{
    struct epoller *epoller = loop->state;
    /* epoll_wait counts in milliseconds, too coarse for polling a GPU. */
    if (timeout > 0 && list_empty(&epoller->ready)) {
        struct timespec limit = clock_timespec(timeout);
        loop_lend(loop, timeout);
        ppoll(&(struct pollfd){.fd = epoller->fd, .events = POLLIN}, 1,
              timeout == NEVER ? NULL : &limit, NULL);
        loop_reclaim(loop);
    }
    for (size_t taken = 0; take_edges(loop) == EVENTS_A_CALL && taken < loop->sockets;)
        taken += EVENTS_A_CALL;
}

static bool epoller_wait(struct loop *loop, uint64_t timeout)
{
    struct epoller *epoller = loop->state;
    collect_edges(loop, timeout);

    struct list batch;
    list_init(&batch);
    list_move(&batch, &epoller->ready);
    bool finished = false;
    for (struct loop_io *io; (io = list_take(&batch, struct loop_io, node));) {
        long result = attempt(epoller, io);
        if (result == -EINTR) {
            epoller_start(loop, io);
        } else if (result != -EAGAIN) {
            loop_io_finish(io, result);
            finished = true;
        }
    }
    return finished;
}

const struct loop_backend epoll_backend = {
    .name = "epoll",
    .open = epoller_open,
    .close = epoller_close,
    .start = epoller_start,
    .interrupt = epoller_start,
    .cancel = epoller_cancel,
    .try_now = epoller_try_now,
    .unwatch = epoller_unwatch,
    .wait = epoller_wait,
};
