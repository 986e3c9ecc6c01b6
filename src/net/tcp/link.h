/* A TCP link, for the files of this folder. The loop's thread. */
#pragma once

#include "net/tcp/data_sockets.h"
#include "net/tcp/stripes.h"

/* Shorter transfers do not count towards opening data sockets. */
#define LARGE_TRANSFER_BYTES (128 * KIB)

struct tcp_link {
    struct link link;
    struct loop_socket socket;
    int attempt; /* a socket that is connecting, or -1 */
    bool suspected;
    struct data_sockets *data_sockets; /* NULL if it cannot have any */
    struct stripes *stripes;           /* NULL until it has them all */
    /* The link whose data socket this one has become. It closes with that, and not before. */
    struct tcp_link *parent;
    size_t open_sockets;
};

static inline struct tcp_link *tcp_of(struct link *link)
{
    return container_of(link, struct tcp_link, link);
}

static inline struct tcp_link *tcp_of_socket(struct loop_socket *socket)
{
    return container_of(socket, struct tcp_link, socket);
}

/* Closes one socket of a link. The link has closed once they all have. */
void tcp_close_socket(struct loop_socket *socket);

/* Notes that the link has moved these bytes in a large transfer. */
void data_sockets_count(struct tcp_link *tcp, size_t bytes);
void data_sockets_close(struct tcp_link *tcp);
