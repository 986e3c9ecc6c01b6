/* The io_uring backend. Started ios wait in a list, and go to the kernel together, once a turn. */
#include "base/descriptor.h"
#include "loop/backend.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    RING_ENTRIES = 256,
    SHARED_RING_ENTRIES = 1,
    /* The kernel may complete as few as 20 ios at a time, so this many mean that more may wait. */
    MANY_COMPLETIONS = 16,
    SHORT_RECEIVE = 4096,
    TURNS_TO_ANSWER = 3 /* from a receive, through a callback, to the next send */
};

struct uring {
    struct io_uring ring;
    struct io_uring shared_ring; /* for uring_try_now: only the loop's thread may use the first */
    struct list started;         /* ios that are not in the ring yet */
    struct list resting;         /* receives that would find nothing yet; see wake_receives */
    struct list interrupted;     /* ios in the ring */
    bool may_wait_for_all;       /* a cancelled MSG_WAITALL tells what it has moved */
    unsigned rested;             /* for how many turns */
    bool listening;              /* a read of the doorbell is in the ring */
    uint64_t rings;              /* what that read fills */
};

/* Fastest first. With deferred or cooperative task running, completions appear only when we enter
 * the kernel; the flag tells io_uring_submit when that is needed. */
static const unsigned setup_choices[] = {
#ifdef IORING_SETUP_DEFER_TASKRUN
    IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
#endif
#ifdef IORING_SETUP_COOP_TASKRUN
    IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
#endif
    0,
};

/* Returns 0 or minus an errno, like the two functions after it. */
static int open_ring(struct io_uring *ring, bool is_shared)
{
    int result = -EINVAL;
    descriptor_lock();
    for (size_t i = 0; i < COUNT_OF(setup_choices) && result == -EINVAL; i++)
        result = is_shared ? io_uring_queue_init(SHARED_RING_ENTRIES, ring, 0)
                           : io_uring_queue_init(RING_ENTRIES, ring, setup_choices[i]);
    if (result == 0 && descriptor_adopt(ring->ring_fd) < 0) {
        ring->ring_fd = -1;
        io_uring_queue_exit(ring);
        result = -ENOMEM;
    }
    return descriptor_unlock(result);
}

static int await_one(struct io_uring *ring)
{
    struct __kernel_timespec timeout = {.tv_sec = 5};
    struct io_uring_cqe *completion = NULL;
    int result = io_uring_submit(ring);
    if (result < 0)
        return result;
    do
        result = io_uring_wait_cqe_timeout(ring, &completion, &timeout);
    while (result == -EINTR);
    if (result < 0)
        return result;
    result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return result < 0 ? result : 0;
}

/* Sandboxes refuse io_uring in many ways, so the test is to move a byte through a socket. */
static int prove_ring(struct io_uring *ring)
{
    const unsigned needed = IORING_FEAT_NODROP | IORING_FEAT_FAST_POLL | IORING_FEAT_EXT_ARG;
    if ((ring->features & needed) != needed)
        return -EOPNOTSUPP;
    int pair[2] = {-1, -1};
    descriptor_lock();
    int result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ? -errno : 0;
    pair[0] = descriptor_adopt(pair[0]);
    pair[1] = descriptor_unlock(descriptor_adopt(pair[1]));

    static char byte; /* outlives a transfer that never completes */
    if (result == 0) {
        io_uring_prep_send(io_uring_get_sqe(ring), pair[0], &byte, 1, MSG_NOSIGNAL);
        result = await_one(ring);
    }
    if (result == 0) {
        io_uring_prep_recv(io_uring_get_sqe(ring), pair[1], &byte, 1, 0);
        result = await_one(ring);
    }
    descriptor_close(&pair[0]);
    descriptor_close(&pair[1]);
    return result;
}

static void close_ring(struct io_uring *ring)
{
    descriptor_close(&ring->ring_fd);
    io_uring_queue_exit(ring);
}

static gyre_status uring_open(struct loop *loop, struct error *error)
{
    struct uring *uring = calloc(1, sizeof *uring);
    if (!uring)
        return error_no_memory(error);
    int result = open_ring(&uring->ring, false);
    if (result == 0 && ((result = prove_ring(&uring->ring)) < 0 ||
                        (result = open_ring(&uring->shared_ring, true)) < 0))
        close_ring(&uring->ring);
    if (result < 0) {
        free(uring);
        return error_system(error, -result, "io_uring does not work here");
    }
    io_uring_ring_dontfork(&uring->ring);
    io_uring_ring_dontfork(&uring->shared_ring);
    list_init(&uring->started);
    list_init(&uring->resting);
    list_init(&uring->interrupted);
#ifdef IORING_SETUP_DEFER_TASKRUN /* both came with Linux 6.1 */
    uring->may_wait_for_all = uring->ring.flags & IORING_SETUP_DEFER_TASKRUN;
#endif
    loop->state = uring;
    return GYRE_OK;
}

static void uring_start(struct loop *loop, struct loop_io *io)
{
    struct uring *uring = loop->state;
    list_append(io->kind == IO_RECEIVE && io->drained ? &uring->resting : &uring->started,
                &io->node);
}

/* After a short message the socket is empty, and we are likely to answer. A receive that enters the
 * kernel behind that answer needs no system call of its own, and often finds its data. */
static void wake_receives(struct uring *uring, bool before_sleep)
{
    if (list_empty(&uring->resting) ||
        (!before_sleep && list_empty(&uring->started) && ++uring->rested <= TURNS_TO_ANSWER))
        return;
    list_move(&uring->started, &uring->resting);
    uring->rested = 0;
}

/* One that is not in the ring yet joins the list as it enters. */
static void uring_interrupt(struct loop *loop, struct loop_io *io)
{
    struct uring *uring = loop->state;
    if (!list_linked(&io->node))
        list_append(&uring->interrupted, &io->node);
}

/* The socket has been shut down, which ends each kind of io that we put in the ring, except a wait
 * for a descriptor that is no socket. */
static void uring_cancel(struct loop *loop, struct loop_socket *socket)
{
    struct uring *uring = loop->state;
    if (socket->in.kind != IO_AWAIT || list_linked(&socket->in.node))
        return;
    struct io_uring_sqe *entry;
    while (!(entry = io_uring_get_sqe(&uring->ring)))
        io_uring_submit(&uring->ring);
    io_uring_prep_cancel(entry, &socket->in, 0);
    io_uring_sqe_set_data(entry, uring);
}

static void prepare_transfer(struct io_uring_sqe *entry, struct loop_io *io, int flags)
{
    int fd = io->socket->fd;
    const struct iovec *part = io->message.msg_iov;
    if (io->kind == IO_RECEIVE && io->message.msg_iovlen > 1)
        io_uring_prep_recvmsg(entry, fd, &io->message, flags);
    else if (io->kind == IO_RECEIVE)
        io_uring_prep_recv(entry, fd, io->buffer.iov_base, io->buffer.iov_len, flags);
    else if (io->message.msg_iovlen == 1)
        io_uring_prep_send(entry, fd, part->iov_base, part->iov_len, flags | MSG_NOSIGNAL);
    else
        io_uring_prep_sendmsg(entry, fd, &io->message, flags | MSG_NOSIGNAL);
}

/* With MSG_DONTWAIT a transfer completes inside its submission. One that the kernel does not take
 * stays in the ring, which is then never entered again. */
static long uring_try_now(struct loop *loop, struct loop_io *io)
{
    struct io_uring *ring = &((struct uring *)loop->state)->shared_ring;
    if (io_uring_sq_ready(ring) > 0)
        return -EBUSY;
    prepare_transfer(io_uring_get_sqe(ring), io, MSG_DONTWAIT);
    if (io_uring_submit(ring) < 1)
        return -EBUSY;
    struct io_uring_cqe *completion = NULL;
    while (io_uring_wait_cqe(ring, &completion) < 0)
        continue;
    long result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return result;
}

static void prepare(struct uring *uring, struct io_uring_sqe *entry, struct loop_io *io)
{
    bool waits_for_all = io->kind == IO_RECEIVE && io->on_worker && uring->may_wait_for_all;
    if (io->socket->closed)
        io_uring_prep_nop(entry);
    else if (io->kind == IO_AWAIT)
        io_uring_prep_poll_add(entry, io->socket->fd, (unsigned short)io->events);
    else
        prepare_transfer(entry, io, waits_for_all ? MSG_WAITALL : 0);
    if (io->on_worker && !io->socket->closed)
        entry->flags |= IOSQE_ASYNC;
    io_uring_sqe_set_data(entry, io);
    if (io->is_interrupted)
        list_append(&uring->interrupted, &io->node);
}

static struct io_uring_sqe *next_entry(struct io_uring *ring)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(ring);
    return entry || io_uring_submit(ring) <= 0 ? entry : io_uring_get_sqe(ring);
}

/* What the kernel does not take now goes in the next turn. */
static void submit(struct loop *loop, struct uring *uring)
{
    struct io_uring_sqe *entry;
    if (!uring->listening && (entry = io_uring_get_sqe(&uring->ring))) {
        io_uring_prep_read(entry, loop->doorbell, &uring->rings, sizeof uring->rings, 0);
        io_uring_sqe_set_data(entry, NULL);
        uring->listening = true;
    }
    while (!list_empty(&uring->started) && (entry = next_entry(&uring->ring)))
        prepare(uring, entry, list_take(&uring->started, struct loop_io, node));
    /* Again in each turn, as a cancellation misses an io that a worker is just trying. */
    list_for_each (io, &uring->interrupted, struct loop_io, node) {
        if (!(entry = next_entry(&uring->ring)))
            break;
        io_uring_prep_cancel(entry, io, 0);
        io_uring_sqe_set_data(entry, uring);
    }
    io_uring_submit(&uring->ring); /* no system call unless there is something to do */
}

static unsigned reap(struct uring *uring)
{
    unsigned count = io_uring_cq_ready(&uring->ring);
    struct io_uring_cqe *completion = NULL;
    for (unsigned i = 0; i < count && io_uring_peek_cqe(&uring->ring, &completion) == 0; i++) {
        struct loop_io *io = io_uring_cqe_get_data(completion);
        int result = completion->res;
        io_uring_cqe_seen(&uring->ring, completion);
        if ((void *)io == uring) /* a cancellation's own */
            continue;
        if (!io) {
            uring->listening = false;
            continue;
        }
        list_remove(&io->node);
        io->drained = result > 0 && (size_t)result < least(io->buffer.iov_len, SHORT_RECEIVE);
        if (result == -EINTR || result == -EAGAIN)
            list_append(&uring->started, &io->node);
        else
            loop_io_finish(io, io->kind == IO_AWAIT && result > 0 ? 0 : result);
    }
    return count;
}

static bool uring_wait(struct loop *loop, uint64_t timeout)
{
    struct uring *uring = loop->state;
    wake_receives(uring, timeout > 0);
    submit(loop, uring);
    bool submitted =
        uring->listening && list_empty(&uring->started) && io_uring_sq_ready(&uring->ring) == 0;
    if (timeout > 0 && submitted) {
        struct timespec time = clock_timespec(timeout);
        struct __kernel_timespec limit = {time.tv_sec, time.tv_nsec};
        struct io_uring_cqe *completion = NULL;
        loop_lend(loop, timeout);
        io_uring_wait_cqe_timeout(&uring->ring, &completion, timeout == NEVER ? NULL : &limit);
        loop_reclaim(loop);
    }
    /* The limit is for sockets that are never empty. */
    size_t count = reap(uring), total = count;
    for (; count >= MANY_COMPLETIONS && total < 4 * loop->sockets; total += count) {
        submit(loop, uring);
        count = reap(uring);
    }
    return total > 0;
}

static void uring_close(struct loop *loop)
{
    struct uring *uring = loop->state;
    /* The kernel holds `rings` until the doorbell's read ends. */
    while (uring->listening) {
        eventfd_ring(loop->doorbell);
        uring_wait(loop, SECOND);
    }
    close_ring(&uring->shared_ring);
    close_ring(&uring->ring);
    free(uring);
}

const struct loop_backend uring_backend = {
    .name = "uring",
    .open = uring_open,
    .close = uring_close,
    .start = uring_start,
    .interrupt = uring_interrupt,
    .cancel = uring_cancel,
    .try_now = uring_try_now,
    .wait = uring_wait,
};
