/* From texts to addresses. */
#include "net/address.h"

#include "base/descriptor.h"
#include "base/span.h"
#include "base/util.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

static bool split(struct host_port *host_port, const char *text, bool port_optional)
{
    static const char blanks[] = " \t\r\n";
    const char *host = text + strspn(text, blanks);
    if (strncmp(host, "tcp://", 6) == 0) /* as PyTorch writes it */
        host += 6;
    const char *end = host + strcspn(host, blanks);
    if (end[strspn(end, blanks)] != '\0')
        return false;

    const char *host_end = memchr(host, ':', (size_t)(end - host));
    const char *rest = host_end;
    if (*host == '[') {
        host_end = strchr(++host, ']');
        if (!host_end)
            return false;
        rest = host_end + 1;
    } else if (!host_end || strchr(host_end + 1, ':')) { /* no port, or IPv6 without brackets */
        host_end = rest = end;
    }

    size_t length = (size_t)(host_end - host);
    if (length == 0 || length >= sizeof host_port->host)
        return false;
    *host_port = (struct host_port){0};
    memcpy(host_port->host, host, length);
    if (rest == end)
        return port_optional;
    size_t digits = strspn(rest + 1, DIGITS);
    unsigned long port = strtoul(rest + 1, NULL, 10);
    host_port->port = (uint16_t)port;
    return *rest == ':' && digits > 0 && rest + 1 + digits == end && port <= UINT16_MAX &&
           (port != 0 || port_optional);
}

gyre_status host_port_parse(struct host_port *host_port, const char *text, bool port_optional,
                            struct error *error)
{
    if (split(host_port, text, port_optional))
        return GYRE_OK;
    return error_set(error, GYRE_ERR_INVALID,
                     "\"%.200s\" is not an address: write host:port or [IPv6]:port, with a port "
                     "from 1 to 65535",
                     text);
}

bool address_from_number(struct address *address, const struct host_port *host_port)
{
    struct address found = {.path = {.sun_family = AF_INET}};
    if (strcmp(host_port->host, "localhost") == 0)
        found = address_loopback(0);
    else if (inet_pton(AF_INET6, host_port->host, &found.v6.sin6_addr) == 1)
        found.any.sa_family = AF_INET6;
    else if (inet_pton(AF_INET, host_port->host, &found.v4.sin_addr) != 1)
        return false;
    *address = address_with_port(&found, host_port->port);
    return true;
}

gyre_status address_lookup(struct address_list *list, const struct host_port *host_port,
                           struct error *error)
{
    if (address_from_number(&list->items[0], host_port)) {
        list->count = 1;
        return GYRE_OK;
    }
    struct addrinfo *found = NULL;
    descriptor_guard_begin();
    int code =
        getaddrinfo(host_port->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    descriptor_guard_end();
    if (code != 0)
        return error_set(error, GYRE_ERR_SYSTEM, "the name \"%s\" does not resolve (%s)",
                         host_port->host, gai_strerror(code));
    list->count = 0;
    for (const struct addrinfo *item = found; item; item = item->ai_next) {
        struct address address = {.path = {0}};
        memcpy(&address, item->ai_addr, item->ai_addrlen); /* always IPv4 or IPv6 */
        if (list->count < COUNT_OF(list->items))
            list->items[list->count++] = address_with_port(&address, host_port->port);
    }
    freeaddrinfo(found);
    return GYRE_OK;
}
