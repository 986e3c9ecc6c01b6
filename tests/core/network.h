/* The simulated world's model of TCP, with seeded delays and short transfers. As with TCP, a
 * sender waits for room, a transfer is reported some time after it has happened, and an end that
 * closes with input unread resets the connection and loses what it had yet to deliver. */
#pragma once

#include "world.h"

#define LONGEST_RESEND (30 * MILLISECOND)

extern const struct transport simulated_transport;

void network_init(struct world *world);

/* An address that the network routes to `host`. No real socket ever gets it. */
struct address network_address(int host, uint16_t port);

/* Closes the process's connections and ports as its death would, and refuses it new ones. Its own
 * code can then still run, to free its memory, without the others hearing of it. */
void network_unplug(struct process *process);

/* Whether packets pass both ways. */
bool network_joins(const struct process *one, const struct process *other);

/* Call when a cut has mended. What a cut held back then arrives, each connection's
 * after a delay of its own. */
void network_resend(struct world *world);

bool network_is_empty(const struct world *world);
