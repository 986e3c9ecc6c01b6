#include "net/acceptor.h"

#include "base/descriptor.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAUSE_AFTER_TROUBLE (100 * MILLISECOND)

struct acceptor {
    struct listener listener;
    struct loop_socket socket;
    struct loop_timer pause;
    acceptor_wrap wrap;
};

static void on_readable(struct loop_socket *socket, long result);

static void on_pause_over(struct loop_timer *timer)
{
    loop_await(&container_of(timer, struct acceptor, pause)->socket, POLLIN, on_readable);
}

/* The ring could accept for us, but a fork might then catch a descriptor that is not registered. */
static void on_readable(struct loop_socket *socket, long result)
{
    struct acceptor *acceptor = container_of(socket, struct acceptor, socket);
    struct listener *listener = &acceptor->listener;
    int fd = result < 0 ? -1 : descriptor_open(accept4(socket->fd, NULL, NULL, SOCK_CLOEXEC));
    int code = result < 0 ? (int)-result : errno;
    struct link *link = fd < 0 ? NULL : acceptor->wrap(socket->loop, fd);
    if (fd >= 0 && !link)
        code = ENOMEM;

    bool short_of_something =
        code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS || result < 0;
    if (link || !short_of_something) {
        loop_await(socket, POLLIN, on_readable);
        if (link)
            listener->accepted(listener->owner, link, NULL);
        return;
    }
    struct error trouble;
    error_system(&trouble, code, "cannot accept a connection at %s",
                 address_describe(&listener->address).text);
    loop_timer_after(socket->loop, &acceptor->pause, PAUSE_AFTER_TROUBLE, on_pause_over);
    listener->accepted(listener->owner, NULL, &trouble);
}

static bool bind_and_listen(int fd, struct address *address)
{
    socklen_t length = address_length(address);
    if (address->any.sa_family == AF_UNIX) {
        /* Descriptors cross this socket before the key is proved, so only our user may connect. */
        if (fchmod(fd, S_IRUSR | S_IWUSR) < 0)
            return false;
    } else {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (address->any.sa_family == AF_INET6)
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    }
    return bind(fd, &address->any, length) == 0 && listen(fd, MAX_RANKS) == 0 &&
           getsockname(fd, &address->any, &length) == 0;
}

gyre_status acceptor_open(struct loop *loop, const struct address *address, int socket_type,
                          acceptor_wrap wrap, struct listener **listener, struct error *error)
{
    struct acceptor *acceptor = calloc(1, sizeof *acceptor);
    if (!acceptor)
        return error_no_memory(error);
    acceptor->listener.address = *address;
    acceptor->wrap = wrap;
    int fd = descriptor_open(
        socket(address->any.sa_family, socket_type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0 || !bind_and_listen(fd, &acceptor->listener.address)) {
        error_system(error, errno, "cannot listen at %s", address_describe(address).text);
        descriptor_close(&fd);
        free(acceptor);
        return error->status;
    }
    loop_socket_open(loop, &acceptor->socket, fd);
    loop_await(&acceptor->socket, POLLIN, on_readable);
    *listener = &acceptor->listener;
    return GYRE_OK;
}

static void on_closed(struct loop_socket *socket)
{
    free(container_of(socket, struct acceptor, socket));
}

void acceptor_close(struct listener *listener)
{
    struct acceptor *acceptor = container_of(listener, struct acceptor, listener);
    if (listener->address.any.sa_family == AF_UNIX)
        unlink(listener->address.path.sun_path);
    loop_timer_stop(&acceptor->pause);
    loop_socket_close(&acceptor->socket, on_closed);
}
