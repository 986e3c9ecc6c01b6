/* The TCP transport: a thin layer over the loop's sockets, until a link is striped. */
#include "base/descriptor.h"
#include "net/acceptor.h"
#include "net/tcp/link.h"
#include "net/tcp/socket_owner.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif

/* The kernel's limits for that option; the second is its default. */
#define LEAST_RTO_MAX SECOND
#define USUAL_RTO_MAX (120 * SECOND)

static struct loop_socket *socket_of(struct link *link)
{
    return &tcp_of(link)->socket;
}

/* The link's first socket, then its data sockets, then NULL. */
static struct loop_socket *nth_socket(struct tcp_link *tcp, size_t n)
{
    if (n == 0)
        return &tcp->socket;
    return tcp->stripes && n <= DATA_SOCKETS ? tcp->stripes->sockets[n - 1] : NULL;
}

/* A connection over loopback meets no congestion, and the pacing of a default such
 * as BBR would halve its speed. Anybody may choose Reno. */
static void unpace_if_local(int fd)
{
    struct address local = {.path = {0}};
    if (getsockname(fd, &local.any, &(socklen_t){sizeof local}) == 0 && address_is_loopback(&local))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno" - 1);
}

static struct link *wrap(struct loop *loop, int fd)
{
    struct tcp_link *tcp = calloc(1, sizeof *tcp);
    if (!tcp) {
        descriptor_close(&fd);
        return NULL;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    unpace_if_local(fd);
    tcp->link = (struct link){.transport = &tcp_transport, .doorbell = -1};
    tcp->attempt = -1;
    tcp->open_sockets = 1;
    loop_socket_open(loop, &tcp->socket, fd);
    return &tcp->link;
}

static gyre_status tcp_listen(struct loop *loop, const struct address *address,
                              struct listener **listener, struct error *error)
{
    return acceptor_open(loop, address, SOCK_STREAM, wrap, listener, error);
}

/* Of this host, and so no fault of the peer's. */
static bool is_shortage(int code)
{
    return code == ENOMEM || code == ENOBUFS || code == EMFILE || code == ENFILE ||
           code == EAGAIN || code == EADDRNOTAVAIL;
}

/* Begins to connect. Returns false, with errno set, if it cannot; `*fd` may be open even so.
 * Without SO_REUSEADDR our passing port, in TIME_WAIT too, could keep a rank 0 from binding. */
static bool start_connecting(const struct address *address, int *fd)
{
    *fd = descriptor_open(
        socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    return *fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           (connect(*fd, &address->any, address_length(address)) == 0 || errno == EINPROGRESS);
}

static gyre_status tcp_connect(struct loop *loop, const struct address *address, struct link **made,
                               struct error *error)
{
    struct address local = {.path = {0}};
    socklen_t length = sizeof local;
    int fd;
    /* Transfers on a socket that is still connecting wait for it. */
    if (!start_connecting(address, &fd) || getsockname(fd, &local.any, &length) < 0 ||
        fcntl(fd, F_SETFL, 0) < 0) {
        int code = errno;
        error_system(error, code, "cannot connect to %s", address_describe(address).text);
        if (fd >= 0 && !is_shortage(code))
            error->status = GYRE_ERR_PEER_LOST;
        descriptor_close(&fd);
        return error->status;
    }
    struct link *link = wrap(loop, fd);
    if (!link)
        return error_no_memory(error);
    link->local = local;
    *made = link;
    return GYRE_OK;
}

static void on_sent(struct loop_socket *socket, long result)
{
    struct tcp_link *tcp = tcp_of_socket(socket);
    if (tcp->parent) /* the end of its handshake */
        return;
    if (tcp->stripes)
        stripes_begin_sending(tcp->stripes);
    else if (result >= (long)LARGE_TRANSFER_BYTES)
        data_sockets_count(tcp, (size_t)result);
    tcp->link.handler->sent(tcp->link.owner, result);
}

static void tcp_send(struct link *link, struct iovec *parts, size_t count)
{
    struct stripes *stripes = tcp_of(link)->stripes;
    struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp_of(link), n)); n++)
        socket->out.is_quiet = link->quiet;
    if (stripes && stripes->out.has_begun)
        stripes_send(stripes, parts, count);
    else
        loop_send(socket_of(link), parts, count, on_sent);
}

static void on_received(struct loop_socket *socket, long result)
{
    struct tcp_link *tcp = tcp_of_socket(socket);
    struct iovec buffer = socket->in.buffer;
    if (result == 0 && tcp->stripes) {
        stripes_begin_receiving(tcp->stripes);
        if (!socket->in.is_interrupted) {
            stripes_receive(tcp->stripes, buffer.iov_base, buffer.iov_len);
            return;
        }
        result = -ECANCELED;
    }
    if (result > 0 && buffer.iov_len >= LARGE_TRANSFER_BYTES)
        data_sockets_count(tcp, (size_t)result);
    tcp->link.handler->received(tcp->link.owner, result);
}

static void tcp_receive(struct link *link, void *buffer, size_t bytes)
{
    struct stripes *stripes = tcp_of(link)->stripes;
    struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp_of(link), n)); n++)
        socket->in.is_quiet = link->expects_quiet;
    if (stripes && stripes->in.has_begun)
        stripes_receive(stripes, buffer, bytes);
    else
        loop_receive(socket_of(link), buffer, bytes, on_received);
}

static void tcp_interrupt(struct link *link, bool is_send)
{
    struct tcp_link *tcp = tcp_of(link);
    loop_interrupt(is_send ? &tcp->socket.out : &tcp->socket.in);
    if (tcp->stripes)
        stripes_interrupt(is_send ? &tcp->stripes->out : &tcp->stripes->in);
}

static bool tcp_busy_poll(struct link *link)
{
    bool busy = false;
    struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp_of(link), n)); n++)
        busy |= loop_socket_busy_poll(socket);
    return busy;
}

static void tcp_leave(struct link *link)
{
    struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp_of(link), n)); n++)
        loop_socket_leave(socket);
}

static bool tcp_is_receiving(struct link *link)
{
    return tcp_of(link)->stripes && stripes_is_receiving(tcp_of(link)->stripes);
}

static gyre_status tcp_check_user(struct link *link, struct error *error)
{
    return socket_owner_check(socket_of(link)->fd, error);
}

static size_t tcp_backlog(struct link *link)
{
    size_t total = 0;
    const struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp_of(link), n)); n++) {
        int unacknowledged = 0;
        if (ioctl(socket->fd, SIOCOUTQ, &unacknowledged) == 0)
            total += (size_t)unacknowledged;
    }
    return total;
}

/* ---- Outages ---- */

static void set_milliseconds(struct tcp_link *tcp, int option, uint64_t time)
{
    int value = (int)least(time / MILLISECOND, INT_MAX);
    const struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp, n)); n++)
        setsockopt(socket->fd, IPPROTO_TCP, option, &value, sizeof value);
}

/* The kernel of a peer that is merely stopped answers both probes and data. */
static bool is_losing_packets(const struct loop_socket *socket)
{
    struct tcp_info info = {0};
    getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_probes > 1 ||
           (info.tcpi_retransmits > 0 && info.tcpi_last_ack_recv > info.tcpi_last_data_sent);
}

/* Has the kernel retransmit often, where it can, and not give up before we do. Not for good, as the
 * time-out would also end the connection to a suspended job whose window is full. */
static bool tcp_suspect(struct link *link, uint64_t period)
{
    struct tcp_link *tcp = tcp_of(link);
    if (!tcp->suspected) {
        tcp->suspected = true;
        set_milliseconds(tcp, TCP_USER_TIMEOUT,
                         greatest(USUAL_RTO_MAX, 3 * least(period, NEVER / 3)));
        set_milliseconds(tcp, TCP_RTO_MAX_MS, LEAST_RTO_MAX);
    }
    const struct loop_socket *socket;
    for (size_t n = 0; (socket = nth_socket(tcp, n)); n++) {
        if (is_losing_packets(socket))
            return true;
    }
    return false;
}

static bool tcp_redial(struct link *link, const struct address *endpoint)
{
    int *attempt = &tcp_of(link)->attempt;
    struct address far;
    bool connected =
        *attempt >= 0 && getpeername(*attempt, &far.any, &(socklen_t){sizeof far}) == 0;
    descriptor_close(attempt);
    if (!connected && !start_connecting(endpoint, attempt))
        descriptor_close(attempt);
    return connected;
}

static void tcp_trust(struct link *link)
{
    struct tcp_link *tcp = tcp_of(link);
    descriptor_close(&tcp->attempt);
    if (!tcp->suspected)
        return;
    tcp->suspected = false;
    set_milliseconds(tcp, TCP_RTO_MAX_MS, USUAL_RTO_MAX);
    set_milliseconds(tcp, TCP_USER_TIMEOUT, 0);
}

/* ---- The end ---- */

static void finish_closing(struct tcp_link *tcp)
{
    tcp->link.handler->closed(tcp->link.owner);
    free(tcp->data_sockets);
    free(tcp);
}

static void on_closed(struct loop_socket *socket)
{
    struct tcp_link *tcp = tcp_of_socket(socket), *whole = tcp->parent ? tcp->parent : tcp;
    if (tcp != whole)
        finish_closing(tcp);
    if (--whole->open_sockets == 0)
        finish_closing(whole);
}

void tcp_close_socket(struct loop_socket *socket)
{
    loop_socket_close(socket, on_closed);
}

static void tcp_close(struct link *link)
{
    struct tcp_link *tcp = tcp_of(link);
    if (tcp->parent)
        return;
    tcp_trust(link);
    data_sockets_close(tcp);
    tcp_close_socket(&tcp->socket);
}

const struct transport tcp_transport = {
    .name = "tcp",
    .listen = tcp_listen,
    .unlisten = acceptor_close,
    .connect = tcp_connect,
    .send = tcp_send,
    .receive = tcp_receive,
    .interrupt = tcp_interrupt,
    .is_receiving = tcp_is_receiving,
    .busy_poll = tcp_busy_poll,
    .leave = tcp_leave,
    .check_user = tcp_check_user,
    .backlog = tcp_backlog,
    .suspect = tcp_suspect,
    .redial = tcp_redial,
    .trust = tcp_trust,
    .close = tcp_close,
};
