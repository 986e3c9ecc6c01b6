/* Sockets that a waiting thread polls for itself. A transfer that the backend has can only end on
 * the loop's thread, so the quiet ones of such a socket are held back from it. Whoever has the loop
 * tries them without waiting. They go to the backend as soon as the loop sleeps while no
 * thread is polling. */
#include "loop/backend.h"

#include <errno.h>

/* Nothing that comes on a held receive wakes the loop, so it wakes by itself this often. */
#define HOLD_INTERVAL (2 * MILLISECOND)

void loop_count_background(struct loop *loop, long change)
{
    atomic_fetch_add(&loop->background, change);
    if (change > 0)
        atomic_store(&loop->background_until, loop_now(loop) + HOLD_INTERVAL);
}

bool loop_has_background(const struct loop *loop)
{
    return atomic_load(&loop->background) > 0 ||
           loop_now(loop) < atomic_load(&loop->background_until);
}

void loop_begin_polling(struct loop *loop)
{
    atomic_fetch_add(&loop->polling_threads, 1);
}

void loop_end_polling(struct loop *loop)
{
    atomic_fetch_sub(&loop->polling_threads, 1);
}

static void release(struct loop_io *io)
{
    if (!io->is_held)
        return;
    io->is_held = false;
    loop_io_hand_over(io);
}

void loop_socket_release(struct loop_socket *socket)
{
    list_remove(&socket->polled);
    release(&socket->in);
    release(&socket->out);
}

/* A failure and the stream's end are left to the backend, to which the kernel tells them again.
 */
static bool try_io(struct loop_io *io)
{
    if (!io->is_held)
        return false;
    struct loop *loop = io->socket->loop;
    long result = loop->backend->try_now(loop, io);
    if (result == -EAGAIN || result == -EINTR)
        return false;
    if (result <= 0) {
        release(io);
        return false;
    }
    io->is_held = false;
    loop_io_finish(io, result);
    return true;
}

/* The last sends the answer, if there is one. */
static bool try_both(struct loop_socket *socket)
{
    bool sent = try_io(&socket->out);
    if (!try_io(&socket->in))
        return sent;
    try_io(&socket->out);
    return true;
}

static void on_interval(struct loop_timer *timer)
{
    struct loop *loop = container_of(timer, struct loop, hold_timer);
    list_for_each (socket, &loop->polled, struct loop_socket, polled) {
        if (!socket->was_polled)
            loop_socket_release(socket);
        socket->was_polled = false;
    }
    if (!list_empty(&loop->polled))
        loop_timer_after(loop, timer, HOLD_INTERVAL, on_interval);
}

static void note_polled(struct loop_socket *socket)
{
    struct loop *loop = socket->loop;
    socket->was_polled = true;
    if (!list_linked(&socket->polled))
        list_append(&loop->polled, &socket->polled);
    if (!loop_timer_is_running(&loop->hold_timer))
        loop_timer_after(loop, &loop->hold_timer, HOLD_INTERVAL, on_interval);
}

bool busy_poll_hold(struct loop_io *io)
{
    struct loop_socket *socket = io->socket;
    struct loop *loop = socket->loop;
    if (!io->is_quiet || io->on_worker)
        return false;
    if (io->kind == IO_SEND && loop_is_borrowed(loop))
        note_polled(socket);
    io->is_held = list_linked(&socket->polled);
    if (io->is_held && loop->backend->unwatch)
        loop->backend->unwatch(loop, socket);
    return io->is_held;
}

bool loop_socket_busy_poll(struct loop_socket *socket)
{
    if (socket->closed)
        return false;
    note_polled(socket);
    return try_both(socket);
}

void loop_socket_leave(struct loop_socket *socket)
{
    try_io(&socket->out);
    if (socket->out.is_held || loop_expects_messages(socket->loop))
        loop_wake(socket->loop);
}

void busy_poll_arm(struct loop *loop)
{
    if (atomic_load(&loop->polling_threads) > 0)
        return;
    list_for_each (socket, &loop->polled, struct loop_socket, polled)
        loop_socket_release(socket);
}

/* A transfer's end may close any socket, so each is taken off the list before it is tried. */
bool busy_poll_all(struct loop *loop)
{
    /* The backend is quicker for the loop's own work. */
    if (loop_expects_messages(loop) && atomic_load(&loop->polling_threads) == 0) {
        busy_poll_arm(loop);
        return false;
    }
    struct list untried;
    list_init(&untried);
    list_move(&untried, &loop->polled);
    bool busy = false;
    for (struct loop_socket *socket; (socket = list_take(&untried, struct loop_socket, polled));) {
        list_append(&loop->polled, &socket->polled);
        busy |= try_both(socket);
    }
    return busy;
}
