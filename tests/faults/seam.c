#include "faults/seam.h"

#include "base/descriptor.h"
#include "core/comm/comm.h"
#include "support/check.h"
#include "support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <liburing.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SPARE_REQUESTS = 64,
    MOST_SOCKET_FILES = 16,
    TIMEOUT_MS = 10000
};

static atomic_long steps_left = -1;
static void (*_Atomic action)(const char *call);
static const char *_Atomic reached;
static atomic_long blocks, mappings;
static atomic_int last_port;
static struct sockaddr_un socket_files[MOST_SOCKET_FILES];
static atomic_size_t socket_file_count;
static const struct sockaddr_un *_Atomic last_socket_file;

void (*_Atomic seam_on_table)(void);

void seam_act_at(int step, void (*act)(const char *call))
{
    reached = NULL;
    action = act;
    steps_left = step;
}

void seam_fail_at(int step)
{
    seam_act_at(step, NULL);
}

const char *seam_disarm(void)
{
    while (atomic_exchange(&steps_left, -1) == -2 && !reached) /* another thread is just there */
        steps_left = -2;
    return reached;
}

/* Takes a step. Returns true, having set errno to `code`, if the call is to fail. */
static bool fails(const char *call, int code)
{
    long left = steps_left;
    while (left >= 0 && !atomic_compare_exchange_weak(&steps_left, &left, left > 0 ? left - 1 : -2))
        continue;
    if (left != 0)
        return false;
    reached = call;
    if (action)
        action(call);
    errno = code;
    return !action;
}

bool seam_fails(const char *call)
{
    return fails(call, errno);
}

/* A step that cannot fail. */
static void credentials(const char *call)
{
    if (action)
        fails(call, errno);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(type, name, parameters)                                                               \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type seam_##name parameters __asm__("__wrap_" #name);                                          \
    type seam_##name parameters

#define FAILING(type, name, code, failure, parameters, arguments)                                  \
    WRAP(type, name, parameters)                                                                   \
    {                                                                                              \
        return fails(#name, code) ? failure : real_##name arguments;                               \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Memory ---- */

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

WRAP(void *, malloc, (size_t bytes))
{
    return fails("malloc", ENOMEM) ? NULL : counted(real_malloc(bytes));
}

WRAP(void *, calloc, (size_t items, size_t bytes))
{
    return fails("calloc", ENOMEM) ? NULL : counted(real_calloc(items, bytes));
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes))
{
    return fails("aligned_alloc", ENOMEM) ? NULL : counted(real_aligned_alloc(alignment, bytes));
}

WRAP(void *, realloc, (void *block, size_t bytes))
{
    if (fails("realloc", ENOMEM))
        return NULL;
    return block ? real_realloc(block, bytes) : counted(real_realloc(block, bytes));
}

WRAP(void, free, (void *block))
{
    blocks -= block != NULL;
    real_free(block);
}

WRAP(void *, mmap64, (void *at, size_t bytes, int rights, int flags, int fd, off_t offset))
{
    void *base =
        fails("mmap", ENOMEM) ? MAP_FAILED : real_mmap64(at, bytes, rights, flags, fd, offset);
    mappings += base != MAP_FAILED;
    return base;
}

WRAP(int, munmap, (void *base, size_t bytes))
{
    credentials("munmap");
    mappings--;
    return real_munmap(base, bytes);
}

/* ---- The kernel ---- */

/* clang-format off */
FAILING(int, mprotect, ENOMEM, -1, (void *base, size_t bytes, int rights), (base, bytes, rights))
FAILING(int, madvise, EAGAIN, -1, (void *base, size_t bytes, int advice), (base, bytes, advice))
FAILING(int, memfd_create, EMFILE, -1, (const char *name, unsigned flags), (name, flags))
FAILING(int, ftruncate64, ENOSPC, -1, (int fd, off_t bytes), (fd, bytes))
FAILING(int, fstat64, ENOMEM, -1, (int fd, void *facts), (fd, facts))
FAILING(int, stat64, ENOMEM, -1, (const char *path, void *facts), (path, facts))
FAILING(int, fchmod, EROFS, -1, (int fd, mode_t mode), (fd, mode))
FAILING(int, eventfd, EMFILE, -1, (unsigned count, int flags), (count, flags))
FAILING(int, epoll_create1, EMFILE, -1, (int flags), (flags))
FAILING(int, socket, EMFILE, -1, (int domain, int type, int protocol), (domain, type, protocol))
FAILING(int, socketpair, EMFILE, -1, (int domain, int type, int protocol, int *ends),
        (domain, type, protocol, ends))
FAILING(int, connect, ENOBUFS, -1, (int fd, const void *to, socklen_t length), (fd, to, length))
FAILING(int, accept4, EMFILE, -1, (int fd, void *from, socklen_t *length, int flags),
        (fd, from, length, flags))
FAILING(int, getsockname, ENOBUFS, -1, (int fd, void *own, socklen_t *length), (fd, own, length))
FAILING(int, setsockopt, ENOMEM, -1,
        (int fd, int level, int name, const void *value, socklen_t length),
        (fd, level, name, value, length))
FAILING(int, getsockopt, ENOMEM, -1, (int fd, int level, int name, void *value, socklen_t *length),
        (fd, level, name, value, length))
FAILING(ssize_t, sendmsg, ENOBUFS, -1, (int fd, const void *message, int flags),
        (fd, message, flags))
FAILING(ssize_t, recvmsg, ENOMEM, -1, (int fd, void *message, int flags), (fd, message, flags))
FAILING(ssize_t, recv, ENOMEM, -1, (int fd, void *to, size_t bytes, int flags),
        (fd, to, bytes, flags))
FAILING(int, poll, ENOMEM, -1, (void *fds, size_t count, int timeout), (fds, count, timeout))
FAILING(int, gethostname, EPERM, -1, (char *name, size_t room), (name, room))
FAILING(int, sched_getaffinity, EINVAL, -1, (pid_t pid, size_t bytes, void *cores),
        (pid, bytes, cores))
FAILING(int, pthread_create, EAGAIN, EAGAIN,
        (pthread_t *thread, const void *attributes, void *(*run)(void *), void *argument),
        (thread, attributes, run, argument))
FAILING(int, io_uring_queue_init, ENOMEM, -ENOMEM,
        (unsigned entries, struct io_uring *ring, unsigned flags), (entries, ring, flags))
/* clang-format on */

/* Of these three, the operations that allocate nothing cannot fail. */
WRAP(int, epoll_ctl, (int epoll, int operation, int fd, struct epoll_event *event))
{
    bool failed = operation == EPOLL_CTL_ADD && fails("epoll_ctl", ENOSPC);
    return failed ? -1 : real_epoll_ctl(epoll, operation, fd, event);
}

WRAP(int, fcntl64, (int fd, int command, ...))
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *); /* as libc does, whether there is one or not */
    va_end(rest);
    bool failed = command != F_GETFD && command != F_GETFL && fails("fcntl", EMFILE);
    return failed ? -1 : real_fcntl64(fd, command, argument);
}

WRAP(int, open64, (const char *path, int flags, ...))
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return fails("open", EMFILE) ? -1 : real_open64(path, flags, mode);
}

WRAP(int, bind, (int fd, const struct sockaddr *address, socklen_t length))
{
    if (fails("bind", ENOMEM))
        return -1;
    if (address->sa_family == AF_UNIX && address->sa_data[0]) /* an abstract one has no file */
        memcpy(&socket_files[socket_file_count++ % MOST_SOCKET_FILES], address, length);
    return real_bind(fd, address, length);
}

WRAP(int, listen, (int fd, int backlog))
{
    struct address own = {.path = {0}};
    if (fails("listen", ENOBUFS) || real_listen(fd, backlog) < 0)
        return -1;
    real_getsockname(fd, &own, &(socklen_t){sizeof own});
    if (own.any.sa_family != AF_UNIX)
        last_port = address_port(&own);
    else if (own.path.sun_path[0])
        last_socket_file = &socket_files[(socket_file_count - 1) % MOST_SOCKET_FILES];
    return 0;
}

WRAP(int, shutdown, (int fd, int how))
{
    credentials("shutdown");
    return real_shutdown(fd, how);
}

/* ---- Gyre's own ---- */

WRAP(void, wire_post, (struct wire * wire, enum frame_kind kind, const struct writer *head))
{
    credentials("wire_post");
    real_wire_post(wire, kind, head);
}

WRAP(void, wire_send,
     (struct wire * wire, struct frame *frame, enum frame_kind kind, const struct writer *head,
      const void *body, size_t body_bytes))
{
    credentials("wire_send");
    real_wire_send(wire, frame, kind, head, body, body_bytes);
}

WRAP(void, connector_start, (gyre_comm * comm))
{
    if (seam_on_table)
        seam_on_table();
    real_connector_start(comm);
}

/* ---- Calls that open descriptors out of sight ---- */

static void check_plugs(const char *call)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        CHECK_THAT(syscall(SYS_fcntl, fd, F_GETFD) >= 0, "%s could take descriptor %d", call, fd);
}

WRAP(int, getifaddrs, (struct ifaddrs * *list))
{
    check_plugs("getifaddrs");
    return fails("getifaddrs", ENOMEM) ? -1 : real_getifaddrs(list);
}

WRAP(int, getaddrinfo, (const char *host, const char *service, const void *hints, void *found))
{
    check_plugs("getaddrinfo");
    return real_getaddrinfo(host, service, hints, found);
}

WRAP(void *, opendir, (const char *path))
{
    check_plugs("opendir");
    return real_opendir(path);
}

/* ---- What is held ---- */

void seam_remove_socket_files(void)
{
    for (size_t i = 0; i < least(socket_file_count, MOST_SOCKET_FILES); i++)
        unlink(socket_files[i].sun_path);
}

int seam_last_port(void)
{
    return last_port;
}

const struct sockaddr_un *seam_last_socket_file(void)
{
    return last_socket_file;
}

struct holdings seam_holdings(void)
{
    return (struct holdings){blocks, mappings, process_count_descriptors()};
}

void seam_check_holdings(struct holdings before)
{
    for (int waited = 0;; waited++) {
        struct holdings now = seam_holdings();
        if (now.blocks <= before.blocks && now.mappings <= before.mappings &&
            now.descriptors <= before.descriptors)
            return;
        CHECK_THAT(waited < TIMEOUT_MS, "%ld blocks, %ld mappings and %ld descriptors have leaked",
                   now.blocks - before.blocks, now.mappings - before.mappings,
                   now.descriptors - before.descriptors);
        process_sleep_ms(1);
    }
}

void seam_warm_up(void)
{
    static const struct request_kind kind = {0};

    gyre_request *requests[SPARE_REQUESTS];
    struct error error;
    for (size_t i = 0; i < SPARE_REQUESTS; i++)
        CHECK(requests[i] = request_open_alone(NULL, &kind, NULL, GYRE_OPTS(), &error));
    for (size_t i = 0; i < SPARE_REQUESTS; i++)
        request_drop(requests[i]);
    int fd = descriptor_open(dup(STDERR_FILENO));
    descriptor_close(&fd);
}
