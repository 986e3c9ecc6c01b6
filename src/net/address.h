/* Socket addresses, and the "host:port" texts that name them. Any thread, except address_lookup. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/op_desc.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un path;
    };
};

enum {
    ADDRESS_LIST_LIMIT = 8
};

struct address_list {
    size_t count;
    struct address items[ADDRESS_LIST_LIMIT];
};

struct host_port {
    char host[256]; /* a name, or a number without its brackets */
    uint16_t port;
};

/* Accepts "host:port" and "[v6]:port"; with `port_optional`, also a host alone, for port 0. */
gyre_status host_port_parse(struct host_port *host_port, const char *text, bool port_optional,
                            struct error *error);

/* Succeeds for a numeric host and for "localhost", which need no lookup. */
bool address_from_number(struct address *address, const struct host_port *host_port);

/* Blocks and reads the environment: an application's thread only. */
gyre_status address_lookup(struct address_list *list, const struct host_port *host_port,
                           struct error *error);

struct address address_loopback(uint16_t port);
struct address address_wildcard(uint16_t port); /* of both families, where the host has both */

socklen_t address_length(const struct address *address);
uint16_t address_port(const struct address *address);
struct address address_with_port(const struct address *address, uint16_t port);
bool address_equal(const struct address *a, const struct address *b);
bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
bool address_is_own(const struct address *address);
struct phrase address_describe(const struct address *address);

/* Internet addresses only. */
struct phrase address_describe_host(const struct address *address); /* without the port */
void address_write(struct writer *writer, const struct address *address);
struct address address_read(struct reader *reader);
