#include "net/rdma/route.h"

#include "base/util.h"

#include <string.h>

/* ---- Offers ---- */

void port_offer_make(struct port_offer *offer, const struct port_list *ranked)
{
    offer->count = least(ranked->count, OFFERED_PORTS);
    for (size_t i = 0; i < offer->count; i++) {
        const struct port *port = &ranked->items[i];
        struct offered_port *offered = &offer->ports[i];
        offered->name = (uint16_t)port->number;
        for (const char *letter = port->device; *letter; letter++)
            offered->name = (uint16_t)(offered->name * 31 + *letter);
        offered->address_count = port->address_count;
        memcpy(offered->addresses, port->addresses, sizeof port->addresses);
    }
}

void port_offer_write(struct writer *writer, const struct port_offer *offer)
{
    write_u8(writer, (uint8_t)offer->count);
    for (const struct offered_port *port = offer->ports; port < offer->ports + offer->count;
         port++) {
        write_u16(writer, port->name);
        write_u8(writer, (uint8_t)port->address_count);
        for (size_t i = 0; i < port->address_count; i++) {
            write_u8(writer, port->addresses[i].kind);
            write_u8(writer, port->addresses[i].prefix_bits);
            write_bytes(writer, port->addresses[i].bytes, sizeof port->addresses[i].bytes);
        }
    }
}

static size_t read_count(struct reader *reader, size_t most)
{
    size_t count = read_u8(reader);
    reader->broken |= count > most;
    return least(count, most);
}

void port_offer_read(struct reader *reader, struct port_offer *offer)
{
    offer->count = read_count(reader, OFFERED_PORTS);
    for (struct offered_port *port = offer->ports; port < offer->ports + offer->count; port++) {
        port->name = read_u16(reader);
        port->address_count = read_count(reader, PORT_ADDRESSES);
        for (size_t i = 0; i < port->address_count; i++) {
            port->addresses[i].kind = read_u8(reader);
            port->addresses[i].prefix_bits = (uint8_t)read_count(reader, 128);
            read_bytes(reader, port->addresses[i].bytes, sizeof port->addresses[i].bytes);
        }
    }
}

/* ---- Routes ---- */

/* What counts against a route, the gravest first. */
enum {
    COST_UNLIKELY = 32,    /* an address that nobody set up, or two InfiniBand fabrics */
    COST_OTHER_PORT = 16,  /* a rank leaves its first port */
    COST_OTHER_SUBNET = 8, /* which may be routed, so it is still tried */
    COST_OTHER_NAME = 4,   /* for ranks that leave */
    COST_BOTH_ON_OTHER_PORTS = 2,
    NO_ROUTE = 64
};

static bool share_subnet(const struct port_address *a, const struct port_address *b)
{
    size_t bits = least(a->prefix_bits, b->prefix_bits), whole = bits / 8;
    return memcmp(a->bytes, b->bytes, whole) == 0 &&
           (bits % 8 == 0 || (a->bytes[whole] ^ b->bytes[whole]) >> (8 - bits % 8) == 0);
}

static bool is_first_of_kind(const struct offered_port *port, size_t place)
{
    return place == 0 || port->addresses[place - 1].kind != port->addresses[place].kind;
}

static unsigned cost_of(const struct port_offer *caller, const struct port_offer *answerer,
                        const struct route *route)
{
    const struct offered_port *from = &caller->ports[route->caller.port],
                              *to = &answerer->ports[route->answerer.port];
    if (route->caller.address >= from->address_count ||
        route->answerer.address >= to->address_count)
        return NO_ROUTE;
    const struct port_address *a = &from->addresses[route->caller.address],
                              *b = &to->addresses[route->answerer.address];
    bool is_near = share_subnet(a, b);
    if (a->kind != b->kind || !(is_near || (is_first_of_kind(from, route->caller.address) &&
                                            is_first_of_kind(to, route->answerer.address))))
        return NO_ROUTE;

    unsigned cost = is_near ? 0 : COST_OTHER_SUBNET;
    if (a->kind >= ADDRESS_ROCE_LINK_LOCAL || (a->kind == ADDRESS_LID && !is_near))
        cost += COST_UNLIKELY;
    if (route->caller.port > 0 || route->answerer.port > 0)
        cost += COST_OTHER_PORT + (from->name != to->name ? COST_OTHER_NAME : 0);
    if (route->caller.port > 0 && route->answerer.port > 0)
        cost += COST_BOTH_ON_OTHER_PORTS;
    return cost;
}

/* All routes are numbered, by port and then by address. */
static struct route route_at(size_t number, size_t answerer_ports)
{
    size_t ports = number / PORT_ADDRESSES / PORT_ADDRESSES;
    return (struct route){{ports / answerer_ports, number / PORT_ADDRESSES % PORT_ADDRESSES},
                          {ports % answerer_ports, number % PORT_ADDRESSES}};
}

bool route_find(const struct port_offer *caller, const struct port_offer *answerer,
                unsigned attempt, struct route *route)
{
    size_t count = caller->count * answerer->count * PORT_ADDRESSES * PORT_ADDRESSES;
    if (attempt >= MOST_ROUTES || count == 0)
        return false;
    /* A route's key is its cost and then its number. Each pass takes the least that is left. */
    size_t floor = 0, best = 0;
    for (unsigned pass = 0; pass <= attempt; pass++, floor = best + 1) {
        best = NO_ROUTE * count;
        for (size_t number = 0; number < count; number++) {
            struct route one = route_at(number, answerer->count);
            size_t key = cost_of(caller, answerer, &one) * count + number;
            if (key >= floor && key < best)
                best = key;
        }
    }
    if (best == NO_ROUTE * count)
        return false;
    *route = route_at(best % count, answerer->count);
    return true;
}
