/* The ways in which two ranks may reach each other by RDMA, in the order in which they try them.
 * Each tells the other its ports, and both work out the same order. Pure. */
#pragma once

#include "net/rdma/port.h"

enum {
    OFFERED_PORTS = 12, /* which fit in one frame's head */
    MOST_ROUTES = 8
};

/* A rank's best ports, in its order. */
struct port_offer {
    size_t count;
    struct offered_port {
        uint16_t name; /* a hash: like hosts tend to have ports of one name on one rail */
        size_t address_count;
        struct port_address addresses[PORT_ADDRESSES];
    } ports[OFFERED_PORTS];
};

/* Places in an offer. */
struct route_end {
    size_t port, address;
};

struct route {
    struct route_end caller, answerer;
};

void port_offer_make(struct port_offer *offer, const struct port_list *ranked);
void port_offer_write(struct writer *writer, const struct port_offer *offer);
void port_offer_read(struct reader *reader, struct port_offer *offer);

/* The route for attempt number `attempt`, from 0. False if none is left. */
bool route_find(const struct port_offer *caller, const struct port_offer *answerer,
                unsigned attempt, struct route *route);
