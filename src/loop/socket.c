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

void loop_io_hand_over(struct loop_io *io)
{
    struct loop *loop = io->socket->loop;
    loop->backend->start(loop, io);
    if (loop_is_borrowed(loop))
        loop_wake(loop);
}

static void start(struct loop_io *io, int kind, loop_io_done done)
{
    assert(io->kind == IO_IDLE && !io->socket->closed);
    io->kind = kind;
    io->done = done;
    io->is_interrupted = false;
    if (!busy_poll_hold(io))
        loop_io_hand_over(io);
}

void loop_receive(struct loop_socket *socket, void *buffer, size_t bytes, loop_io_done done)
{
    socket->in.buffer = (struct iovec){buffer, least(bytes, INT_MAX)};
    loop_receive_parts(socket, &socket->in.buffer, 1, done);
}

void loop_receive_parts(struct loop_socket *socket, struct iovec *parts, size_t count,
                        loop_io_done done)
{
    socket->in.buffer = parts[0];
    socket->in.message = (struct msghdr){.msg_iov = parts, .msg_iovlen = count};
    start(&socket->in, IO_RECEIVE, done);
}

void loop_send(struct loop_socket *socket, struct iovec *parts, size_t count, loop_io_done done)
{
    socket->out.message = (struct msghdr){.msg_iov = parts, .msg_iovlen = count};
    start(&socket->out, IO_SEND, done);
}

void loop_interrupt(struct loop_io *io)
{
    if (io->kind == IO_IDLE)
        return;
    loop_socket_release(io->socket);
    io->is_interrupted = true;
    io->socket->loop->backend->interrupt(io->socket->loop, io);
}

void loop_await(struct loop_socket *socket, short events, loop_io_done done)
{
    socket->in.events = events;
    start(&socket->in, IO_AWAIT, done);
}

void loop_begin_closing(struct loop *loop, struct loop_task *entry)
{
    entry->run = NULL;
    list_append(&loop->closing, &entry->node);
}

void loop_end_closing(struct loop *loop, struct loop_task *entry)
{
    list_remove(&entry->node);
    for (struct loop_task *task;
         (task = list_first(&loop->closing, struct loop_task, node)) && task->run;) {
        list_remove(&task->node);
        loop_post(loop, task, task->run);
    }
}

void loop_post_after_closes(struct loop *loop, struct loop_task *task,
                            void (*run)(struct loop_task *))
{
    task->run = run;
    if (list_empty(&loop->closing))
        loop_post(loop, task, run);
    else
        list_append(&loop->closing, &task->node);
}

static void report_closed(struct loop_task *task)
{
    struct loop_socket *socket = container_of(task, struct loop_socket, closing);
    descriptor_close(&socket->fd);
    socket->loop->sockets--;
    loop_end_closing(socket->loop, &socket->closing_entry);
    socket->closed(socket);
}

static void close_if_idle(struct loop_socket *socket)
{
    if (socket->in.kind == IO_IDLE && socket->out.kind == IO_IDLE)
        loop_post(socket->loop, &socket->closing, report_closed);
}

void loop_socket_close(struct loop_socket *socket, void (*closed)(struct loop_socket *))
{
    loop_socket_release(socket);
    socket->closed = closed;
    loop_begin_closing(socket->loop, &socket->closing_entry);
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
