/* A TCP link's stream, striped over its data sockets. The loop's thread.
 *
 * Stripe n of the stream travels on socket n % DATA_SOCKETS, so the sockets carry no headers, and a
 * short transfer is one system call on one socket. Each direction leaves the first socket by ending
 * its stream there: the caller's once it has all the data sockets, and the answerer's when it sees
 * that end. */
#pragma once

#include "loop/loop.h"

enum {
    DATA_SOCKETS = 4,
    SHARE_PARTS = 32
};

#define STRIPE_BYTES (64 * KIB)

/* What one socket has to move of a transfer. */
struct share {
    struct loop_io *io;
    struct iovec parts[SHARE_PARTS];
    size_t next, count, bytes;
    /* What the socket has moved beyond the stream's position. It outlasts a transfer that is
     * interrupted, so that the next ones leave those bytes out. */
    size_t ahead;
};

/* One direction. */
struct striped_stream {
    struct stripes *stripes;
    bool has_begun;
    uint64_t position;
    /* The transfer in progress, if it is dealt to shares. */
    size_t bytes;
    long result; /* `bytes`, until something stops it */
    unsigned busy_sockets;
    struct loop_timer timer; /* reports one that has nothing to move */
    struct share shares[DATA_SOCKETS];
};

struct stripes {
    struct tcp_link *tcp;
    struct loop_socket *sockets[DATA_SOCKETS];
    bool may_send; /* the peer has all the sockets too */
    struct striped_stream in, out;
    uint64_t bytes_arrived; /* by the kernel's count, when we last asked */
};

/* For zeroed stripes that have their sockets. */
void stripes_init(struct stripes *stripes, struct tcp_link *tcp);

/* Does nothing without `may_send`, or while the first socket sends: call it again after that. */
void stripes_begin_sending(struct stripes *stripes);
void stripes_begin_receiving(struct stripes *stripes);

/* As the transport's. */
void stripes_send(struct stripes *stripes, struct iovec *parts, size_t count);
void stripes_receive(struct stripes *stripes, void *buffer, size_t bytes);
void stripes_interrupt(struct striped_stream *stream);
bool stripes_is_receiving(struct stripes *stripes);

void stripes_stop(struct stripes *stripes);
