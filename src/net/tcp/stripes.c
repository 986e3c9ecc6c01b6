#include "net/tcp/link.h"

#include <errno.h>
#include <linux/tcp.h>

/* Each transfer waits for its slowest socket, so long bodies go faster. */
#define PIECE_BYTES (2 * MIB)
#define TRANSFER_LIMIT (4 * MIB)
#define WORKER_BYTES (576 * KIB) /* for half a MiB, waking them can cost more than they save */

static size_t left_of_stripe(uint64_t position)
{
    return STRIPE_BYTES - position % STRIPE_BYTES;
}

static struct share *share_at(struct striped_stream *stream, uint64_t position)
{
    return &stream->shares[position / STRIPE_BYTES % DATA_SOCKETS];
}

static struct stripes *stripes_of(struct loop_socket *socket)
{
    return tcp_of_socket(socket)->parent->stripes;
}

static bool is_outward(const struct striped_stream *stream)
{
    return stream == &stream->stripes->out;
}

static void report(const struct striped_stream *stream, long result)
{
    const struct link *link = &stream->stripes->tcp->link;
    (is_outward(stream) ? link->handler->sent : link->handler->received)(link->owner, result);
}

/* The stream has a gap, so the other sockets, and the peer's, might wait for ever. */
static void shut_down(const struct striped_stream *stream)
{
    for (size_t i = 0; i < DATA_SOCKETS; i++) {
        loop_socket_release(stream->stripes->sockets[i]); /* the loop is to report the failure */
        shutdown(stream->stripes->sockets[i]->fd, is_outward(stream) ? SHUT_WR : SHUT_RDWR);
    }
}

/* ---- A transfer on several sockets ---- */

/* Gives each socket its share of as many of the bytes as fit. */
static void deal(struct striped_stream *stream, const struct iovec *parts, size_t count)
{
    stream->bytes = 0;
    for (struct share *share = stream->shares; share < stream->shares + DATA_SOCKETS; share++)
        share->next = share->count = share->bytes = 0;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t at = 0, step; at < part->iov_len; at += step, stream->bytes += step) {
            uint64_t position = stream->position + stream->bytes;
            struct share *share = share_at(stream, position);
            if (share->count == SHARE_PARTS || stream->bytes >= TRANSFER_LIMIT)
                return;
            step = least(part->iov_len - at, left_of_stripe(position));
            share->parts[share->count++] = (struct iovec){(char *)part->iov_base + at, step};
            share->bytes += step;
        }
    }
}

/* Says whether any of the share is left. */
static bool consume(struct share *share, size_t bytes)
{
    for (; share->next < share->count; share->next++) {
        struct iovec *part = &share->parts[share->next];
        if (bytes < part->iov_len) {
            *part = (struct iovec){(char *)part->iov_base + bytes, part->iov_len - bytes};
            return true;
        }
        bytes -= part->iov_len;
    }
    return false;
}

static void finish(struct loop_timer *timer)
{
    struct striped_stream *stream = container_of(timer, struct striped_stream, timer);
    if (stream->result > 0) {
        stream->position += stream->bytes;
        for (size_t i = 0; i < DATA_SOCKETS; i++)
            stream->shares[i].ahead -= stream->shares[i].bytes;
    }
    report(stream, stream->result);
}

/* A receive into a bad buffer leaves the stream whole, so that the owner can skip the body. */
static void stop(struct striped_stream *stream, long result)
{
    if (stream->result > 0 || stream->result == -ECANCELED)
        stream->result = result;
    if (result == -EFAULT && !is_outward(stream))
        stripes_interrupt(stream);
    else
        shut_down(stream);
}

static void move_share(const struct striped_stream *stream, struct share *share);

static void on_share_moved(struct striped_stream *stream, struct loop_socket *socket, long result)
{
    struct share *share = stream->shares;
    while (share->io->socket != socket)
        share++;
    size_t bytes = result > 0 ? (size_t)result : 0;
    share->ahead += bytes;
    if (result <= 0 && result != -ECANCELED)
        stop(stream, result);
    loop_stay_awake(socket->loop);
    if (stream->result > 0 && consume(share, bytes))
        move_share(stream, share);
    else if (--stream->busy_sockets == 0)
        finish(&stream->timer);
}

static void on_share_sent(struct loop_socket *socket, long result)
{
    on_share_moved(&stripes_of(socket)->out, socket, result);
}

static void on_share_received(struct loop_socket *socket, long result)
{
    on_share_moved(&stripes_of(socket)->in, socket, result);
}

static void move_share(const struct striped_stream *stream, struct share *share)
{
    struct loop_socket *socket = share->io->socket;
    struct iovec *parts = share->parts + share->next;
    share->io->on_worker = stream->bytes >= WORKER_BYTES && loop_has_spare_cores(socket->loop);
    if (is_outward(stream))
        loop_send(socket, parts, share->count - share->next, on_share_sent);
    else
        loop_receive_parts(socket, parts, share->count - share->next, on_share_received);
}

static void move_shares(struct striped_stream *stream, const struct iovec *parts, size_t count)
{
    deal(stream, parts, count);
    stream->result = (long)stream->bytes;
    for (struct share *share = stream->shares; share < stream->shares + DATA_SOCKETS; share++) {
        if (consume(share, share->ahead)) {
            stream->busy_sockets++;
            move_share(stream, share);
        }
    }
    if (stream->busy_sockets == 0)
        loop_timer_start(stream->stripes->tcp->socket.loop, &stream->timer, 0, finish);
}

/* ---- A transfer on one socket ---- */

static void on_sent(struct loop_socket *socket, long result)
{
    struct striped_stream *out = &stripes_of(socket)->out;
    if (result > 0)
        out->position += (size_t)result;
    else if (result != -EFAULT && result != -ECANCELED)
        shut_down(out);
    report(out, result);
}

static void on_received(struct loop_socket *socket, long result)
{
    struct striped_stream *in = &stripes_of(socket)->in;
    in->position += result > 0 ? (size_t)result : 0;
    report(in, result);
}

/* NULL unless the next `bytes` are all one socket's to move. */
static struct loop_socket *sole_socket(struct striped_stream *stream, size_t bytes)
{
    struct share *share = share_at(stream, stream->position);
    if (bytes > left_of_stripe(stream->position) || share->ahead > 0)
        return NULL;
    share->io->on_worker = false;
    return share->io->socket;
}

/* ---- The link ---- */

void stripes_init(struct stripes *stripes, struct tcp_link *tcp)
{
    stripes->tcp = tcp;
    stripes->in.stripes = stripes->out.stripes = stripes;
    for (size_t i = 0; i < DATA_SOCKETS; i++) {
        stripes->in.shares[i].io = &stripes->sockets[i]->in;
        stripes->out.shares[i].io = &stripes->sockets[i]->out;
    }
}

void stripes_begin_sending(struct stripes *stripes)
{
    struct tcp_link *tcp = stripes->tcp;
    if (stripes->out.has_begun || !stripes->may_send || tcp->socket.out.kind != IO_IDLE)
        return;
    for (size_t i = 0; i < DATA_SOCKETS; i++) {
        if (stripes->sockets[i]->out.kind != IO_IDLE) /* the peer left during a handshake */
            return;
    }
    shutdown(tcp->socket.fd, SHUT_WR);
    stripes->out.has_begun = true;
    tcp->link.piece_bytes = PIECE_BYTES;
}

void stripes_begin_receiving(struct stripes *stripes)
{
    stripes->in.has_begun = stripes->may_send = true;
    stripes_begin_sending(stripes);
}

void stripes_send(struct stripes *stripes, struct iovec *parts, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += parts[i].iov_len;
    struct loop_socket *socket = sole_socket(&stripes->out, bytes);
    if (socket)
        loop_send(socket, parts, count, on_sent);
    else
        move_shares(&stripes->out, parts, count);
}

void stripes_receive(struct stripes *stripes, void *buffer, size_t bytes)
{
    struct striped_stream *in = &stripes->in;
    size_t ahead = share_at(in, in->position)->ahead;
    if (!stripes->tcp->link.is_due)
        bytes = least(least(bytes, left_of_stripe(in->position)), ahead > 0 ? ahead : SIZE_MAX);
    struct loop_socket *socket = sole_socket(in, bytes);
    if (socket)
        loop_receive(socket, buffer, bytes, on_received);
    else
        move_shares(in, &(struct iovec){buffer, bytes}, 1);
}

void stripes_interrupt(struct striped_stream *stream)
{
    if (!stream->has_begun)
        return;
    if (stream->result > 0)
        stream->result = -ECANCELED;
    for (size_t i = 0; i < DATA_SOCKETS; i++)
        loop_interrupt(stream->shares[i].io);
}

bool stripes_is_receiving(struct stripes *stripes)
{
    if (stripes->in.busy_sockets == 0)
        return false;
    uint64_t before = stripes->bytes_arrived;
    stripes->bytes_arrived = 0;
    for (size_t i = 0; i < DATA_SOCKETS; i++) {
        struct tcp_info info = {0};
        getsockopt(stripes->sockets[i]->fd, IPPROTO_TCP, TCP_INFO, &info,
                   &(socklen_t){sizeof info});
        stripes->bytes_arrived += info.tcpi_bytes_received;
    }
    return stripes->bytes_arrived != before;
}

void stripes_stop(struct stripes *stripes)
{
    loop_timer_stop(&stripes->in.timer);
    loop_timer_stop(&stripes->out.timer);
}
