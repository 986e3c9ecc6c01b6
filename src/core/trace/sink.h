/* A file that the loop appends to without waiting for the disk. The system does the writing: the
 * kernel's workers through io_uring or, where that is refused, the C library's through aio_write.
 * Either blocks all signals, so a limit on file sizes is only an error. */
#pragma once

#include <aio.h>
#include <liburing.h>
#include <stdbool.h>

/* Long runs of whole pages bypass the page cache where they can, as filling it takes more of a core
 * than all the rest of tracing. For that, bytes must lie in their pages as in the file. */
enum {
    SINK_PAGE = 4096
};

struct sink {
    int fd, direct_fd; /* the second may be -1 */
    bool is_direct, refuses_direct;
    bool has_ring;
    struct io_uring ring;
    struct aiocb control;

    /* The write under way. */
    const char *bytes;
    size_t left;
    uint64_t written; /* in all */
};

/* An application's thread, as these can block. The first makes a file that must not exist, and
 * returns 0 or an errno. No write may be under way at the second. */
int sink_open(struct sink *sink, const char *path, bool may_use_ring);
void sink_close(struct sink *sink);

static inline bool sink_is_busy(const struct sink *sink)
{
    return sink->left > 0;
}

/* The loop's thread; these return 0 or an errno, after which the sink is not busy. The bytes are
 * the sink's for as long as sink_check leaves it busy. */
int sink_append(struct sink *sink, const void *bytes, size_t count);
int sink_check(struct sink *sink);
