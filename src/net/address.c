#include "net/address.h"

#include "base/descriptor.h"

#include <arpa/inet.h>
#include <string.h>

static bool is_v4(const struct address *address)
{
    return address->any.sa_family == AF_INET;
}

static bool is_v6(const struct address *address)
{
    return address->any.sa_family == AF_INET6;
}

struct address address_loopback(uint16_t port)
{
    struct address address = {.path = {0}};
    address.v4.sin_family = AF_INET;
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address_with_port(&address, port);
}

struct address address_wildcard(uint16_t port)
{
    struct address address = {.path = {.sun_family = AF_INET6}};
    if (!address_is_own(&address))
        address.any.sa_family = AF_INET;
    return address_with_port(&address, port);
}

socklen_t address_length(const struct address *address)
{
    if (is_v4(address))
        return sizeof address->v4;
    return is_v6(address) ? sizeof address->v6 : sizeof address->path;
}

uint16_t address_port(const struct address *address)
{
    return ntohs(is_v4(address) ? address->v4.sin_port : address->v6.sin6_port);
}

struct address address_with_port(const struct address *address, uint16_t port)
{
    struct address changed = *address;
    *(is_v4(address) ? &changed.v4.sin_port : &changed.v6.sin6_port) = htons(port);
    return changed;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return memcmp(&a->path, &b->path, address_length(a)) == 0;
}

bool address_is_loopback(const struct address *address)
{
    if (is_v4(address))
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_is_wildcard(const struct address *address)
{
    if (is_v4(address))
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool address_is_own(const struct address *address)
{
    struct address any_port = address_with_port(address, 0);
    int fd = descriptor_open(socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool own = fd >= 0 && bind(fd, &any_port.any, address_length(address)) == 0;
    descriptor_close(&fd);
    return own;
}

struct phrase address_describe_host(const struct address *address)
{
    struct phrase phrase;
    const void *number =
        is_v4(address) ? (const void *)&address->v4.sin_addr : (const void *)&address->v6.sin6_addr;
    inet_ntop(address->any.sa_family, number, phrase.text, sizeof phrase.text);
    return phrase;
}

struct phrase address_describe(const struct address *address)
{
    if (!is_v4(address) && !is_v6(address))
        return phrase_of("%s", address->path.sun_path);
    return phrase_of(is_v4(address) ? "%s:%u" : "[%s]:%u", address_describe_host(address).text,
                     address_port(address));
}

void address_write(struct writer *writer, const struct address *address)
{
    write_u8(writer, is_v4(address) ? 4 : 6);
    write_u16(writer, address_port(address));
    if (is_v4(address))
        write_bytes(writer, &address->v4.sin_addr, sizeof address->v4.sin_addr);
    else
        write_bytes(writer, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

struct address address_read(struct reader *reader)
{
    struct address address = {.path = {.sun_family = read_u8(reader) == 4 ? AF_INET : AF_INET6}};
    uint16_t port = read_u16(reader);
    if (is_v4(&address))
        read_bytes(reader, &address.v4.sin_addr, sizeof address.v4.sin_addr);
    else
        read_bytes(reader, &address.v6.sin6_addr, sizeof address.v6.sin6_addr);
    return address_with_port(&address, port);
}
