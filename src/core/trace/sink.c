#include "core/trace/sink.h"

#include "base/descriptor.h"
#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

enum {
    LEAST_DIRECT_BYTES = 256 * 1024
};

int sink_open(struct sink *sink, const char *path, bool may_use_ring)
{
    descriptor_guard_begin();
    *sink = (struct sink){.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
    int code = sink->fd < 0 ? errno : 0;
    if (code == 0) {
        descriptor_borrow(sink->fd);
        sink->direct_fd =
            open(phrase_of("/proc/self/fd/%d", sink->fd).text, O_WRONLY | O_DIRECT | O_CLOEXEC);
        sink->refuses_direct = sink->direct_fd < 0;
        if (sink->direct_fd >= 0)
            descriptor_borrow(sink->direct_fd);
        sink->has_ring = may_use_ring && io_uring_queue_init(2, &sink->ring, 0) == 0;
    }
    if (sink->has_ring) {
        descriptor_borrow(sink->ring.ring_fd);
        io_uring_ring_dontfork(&sink->ring);
    }
    descriptor_guard_end();
    return code;
}

void sink_close(struct sink *sink)
{
    if (sink->has_ring) {
        descriptor_give_back(sink->ring.ring_fd);
        io_uring_queue_exit(&sink->ring);
    }
    descriptor_close(&sink->direct_fd);
    descriptor_close(&sink->fd);
}

/* The next write's length: up to a page's edge, or whole pages, or all that is left. */
static size_t choose_part(struct sink *sink)
{
    size_t into_page = sink->written % SINK_PAGE;
    bool is_long = !sink->refuses_direct && sink->left >= LEAST_DIRECT_BYTES;
    sink->is_direct = is_long && into_page == 0;
    if (!is_long)
        return sink->left;
    return into_page ? SINK_PAGE - into_page : sink->left - sink->left % SINK_PAGE;
}

static int submit(struct sink *sink)
{
    size_t bytes = choose_part(sink);
    int fd = sink->is_direct ? sink->direct_fd : sink->fd;
    if (!sink->has_ring) {
        sink->control = (struct aiocb){.aio_fildes = fd,
                                       .aio_buf = (void *)sink->bytes,
                                       .aio_nbytes = bytes,
                                       .aio_offset = (off_t)sink->written,
                                       .aio_sigevent.sigev_notify = SIGEV_NONE};
        return aio_write(&sink->control) < 0 ? errno : 0;
    }
    struct io_uring_sqe *entry = io_uring_get_sqe(&sink->ring);
    io_uring_prep_write(entry, fd, sink->bytes, (unsigned)bytes, sink->written);
    io_uring_sqe_set_flags(entry, IOSQE_ASYNC); /* or some file systems copy on this thread */
    int result = io_uring_submit(&sink->ring);
    return result < 0 ? -result : 0;
}

int sink_append(struct sink *sink, const void *bytes, size_t count)
{
    sink->bytes = bytes;
    sink->left = count;
    int code = count > 0 ? submit(sink) : 0;
    if (code != 0)
        sink->left = 0;
    return code;
}

/* The bytes written, or minus an errno: EINPROGRESS until the write is over. */
static long outcome(struct sink *sink)
{
    if (!sink->has_ring) {
        int code = aio_error(&sink->control);
        long result = code == EINPROGRESS ? 0 : aio_return(&sink->control);
        return code != 0 ? -code : result;
    }
    struct io_uring_cqe *completion = NULL;
    if (io_uring_peek_cqe(&sink->ring, &completion) != 0)
        return -EINPROGRESS;
    long result = completion->res;
    io_uring_cqe_seen(&sink->ring, completion);
    return result;
}

int sink_check(struct sink *sink)
{
    long result = sink_is_busy(sink) ? outcome(sink) : -EINPROGRESS;
    if (result == -EINPROGRESS)
        return 0;
    if (result <= 0 && sink->is_direct) {
        sink->refuses_direct = true;
        return sink_append(sink, sink->bytes, sink->left);
    }
    if (result <= 0) {
        sink->left = 0;
        return result < 0 ? (int)-result : ENOSPC;
    }
    sink->written += (uint64_t)result;
    return sink_append(sink, sink->bytes + result, sink->left - (size_t)result);
}
