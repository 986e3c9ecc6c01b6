/* The socket that `gyre status` calls. It serves one caller at a time, and reads nothing. */
#include "base/descriptor.h"
#include "base/fork.h"
#include "core/comm/comm.h"
#include "core/diag/status.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CALLER_TIMEOUT (2 * SECOND)
#define PAUSE_AFTER_TROUBLE (100 * MILLISECOND)

enum {
    BACKLOG = 16
};

static RESET_AT_FORK struct status_server {
    struct runtime *runtime; /* NULL unless it is listening */
    struct loop_socket listener, caller;
    struct loop_timer timer;
    bool serving;
    char *answer;
    struct iovec rest;
} status_server;

static void on_called(struct loop_socket *listener, long result);

static void await_caller(struct loop_timer *timer)
{
    (void)timer;
    if (status_server.runtime)
        loop_await(&status_server.listener, POLLIN, on_called);
}

static void on_caller_gone(struct loop_socket *caller)
{
    (void)caller;
    free(status_server.answer);
    status_server.answer = NULL;
    await_caller(NULL);
}

static void hang_up(struct loop_timer *timer)
{
    loop_timer_stop(timer);
    if (status_server.serving)
        loop_socket_close(&status_server.caller, on_caller_gone);
    status_server.serving = false;
}

static void on_sent(struct loop_socket *caller, long result)
{
    if (result <= 0 || (size_t)result == status_server.rest.iov_len) {
        hang_up(&status_server.timer);
        return;
    }
    status_server.rest.iov_base = (char *)status_server.rest.iov_base + result;
    status_server.rest.iov_len -= (size_t)result;
    loop_send(caller, &status_server.rest, 1, on_sent);
}

static void answer(struct loop_timer *timer)
{
    const struct runtime *runtime = status_server.runtime;
    uint32_t count = 0;
    list_for_each (comm, &runtime->comms, gyre_comm, listed)
        count++;
    size_t bytes = sizeof(struct status_process) + count * sizeof(struct status_communicator);
    status_server.answer = calloc(1, bytes);
    if (!status_server.answer) {
        hang_up(timer);
        return;
    }
    struct status_process *process = (struct status_process *)status_server.answer;
    struct status_communicator *next = (struct status_communicator *)(process + 1);
    list_for_each (comm, &runtime->comms, gyre_comm, listed)
        status_gather(comm, next++);
    process->version = STATUS_VERSION;
    process->communicator_bytes = sizeof *next;
    process->communicator_count = count;
    process->now = clock_now();
    (void)snprintf(process->library, sizeof process->library, "%d.%d.%d", GYRE_VERSION_MAJOR,
                   GYRE_VERSION_MINOR, GYRE_VERSION_PATCH);
    (void)snprintf(process->loop, sizeof process->loop, "%s", loop_name(runtime->net.loop));
    (void)snprintf(process->hostname, sizeof process->hostname, "%s",
                   runtime->net.identity.hostname);
    status_server.rest = (struct iovec){status_server.answer, bytes};
    loop_timer_after(status_server.listener.loop, &status_server.timer, CALLER_TIMEOUT, hang_up);
    loop_send(&status_server.caller, &status_server.rest, 1, on_sent);
}

static bool is_our_user(int fd)
{
    struct ucred caller;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller}) == 0 &&
           caller.uid == geteuid();
}

static void on_called(struct loop_socket *listener, long result)
{
    int fd = result < 0 ? -1 : descriptor_open(accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC));
    if (fd < 0) {
        loop_timer_after(status_server.listener.loop, &status_server.timer, PAUSE_AFTER_TROUBLE,
                         await_caller);
        return;
    }
    if (!is_our_user(fd)) {
        descriptor_close(&fd);
        await_caller(NULL);
        return;
    }
    loop_socket_open(listener->loop, &status_server.caller, fd);
    status_server.serving = true;
    bool asked = false;
    list_for_each (comm, &status_server.runtime->comms, gyre_comm, listed)
        asked |= status_ask(comm);
    loop_timer_after(status_server.listener.loop, &status_server.timer, asked ? STALL_TIMEOUT : 0,
                     answer);
}

void status_socket_open(void *runtime)
{
    struct sockaddr_un address;
    socklen_t length = status_address("/proc/self", getpid(), &address);
    int fd = descriptor_open(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) < 0 || listen(fd, BACKLOG) < 0) {
        log_write(LOG_INFO, "`gyre status` cannot reach this process: %s", error_describe(errno));
        descriptor_close(&fd);
        return;
    }
    status_server = (struct status_server){.runtime = runtime};
    loop_socket_open(status_server.runtime->net.loop, &status_server.listener, fd);
    await_caller(NULL);
}

static void on_listener_closed(struct loop_socket *listener)
{
    (void)listener;
}

void status_socket_close(void *runtime)
{
    if (status_server.runtime != runtime)
        return;
    status_server.runtime = NULL;
    hang_up(&status_server.timer);
    loop_socket_close(&status_server.listener, on_listener_closed);
}
