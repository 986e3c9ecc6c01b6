/* The part of socket handling that all backends share. */
#include "base/descriptor.h"
#include "loop/backend.h"

#include <assert.h>
#include <limits.h>

void loop_socket_open(struct loop *loop, struct loop_socket *socket, int fd)
{
    *socket =
        (struct loop_socket){.loop = loop, .fd = fd, .in.socket = socket, .out.socket = socket};
    loop->sockets++;
}

static void start(struct loop_io *io, int kind, loop_io_done done)
{
    assert(io->kind == IO_IDLE && !io->socket->closed);
    io->kind = kind;
    io->done = done;
    io->socket->loop->backend->start(io->socket->loop, io);
}

void loop_receive(struct loop_socket *socket, void *buffer, size_t bytes, loop_io_done done)
{
    socket->in.buffer = (struct iovec){buffer, least(bytes, INT_MAX)};
    start(&socket->in, IO_RECEIVE, done);
}

void loop_send(struct loop_socket *socket, struct iovec *parts, size_t count, loop_io_done done)
{
    socket->out.message = (struct msghdr){.msg_iov = parts, .msg_iovlen = count};
    start(&socket->out, IO_SEND, done);
}

void loop_await(struct loop_socket *socket, short events, loop_io_done done)
{
    socket->in.events = events;
    start(&socket->in, IO_AWAIT, done);
}

static void report_closed(struct loop_task *task)
{
    struct loop_socket *socket = container_of(task, struct loop_socket, closing);
    struct loop *loop = socket->loop;
    descriptor_close(&socket->fd);
    loop->sockets--;
    socket->closed(socket);
    if (--loop->closing > 0)
        return;
    for (struct loop_task *next; (next = list_take(&loop->after_closes, struct loop_task, node));)
        loop_post(loop, next, next->run);
}

void loop_post_after_closes(struct loop *loop, struct loop_task *task,
                            void (*run)(struct loop_task *))
{
    task->run = run;
    if (loop->closing > 0)
        list_append(&loop->after_closes, &task->node);
    else
        loop_post(loop, task, run);
}

static void close_if_idle(struct loop_socket *socket)
{
    if (socket->in.kind == IO_IDLE && socket->out.kind == IO_IDLE)
        loop_post(socket->loop, &socket->closing, report_closed);
}

void loop_socket_close(struct loop_socket *socket, void (*closed)(struct loop_socket *))
{
    socket->closed = closed;
    socket->loop->closing++;
    /* close(2) alone neither ends a transfer in the ring nor tells the peer. */
    shutdown(socket->fd, SHUT_RDWR);
    socket->loop->backend->cancel(socket->loop, socket);
    close_if_idle(socket);
}

void loop_io_finish(struct loop_io *io, long result)
{
    io->kind = IO_IDLE;
    if (io->socket->closed)
        close_if_idle(io->socket);
    else
        io->done(io->socket, result);
}
