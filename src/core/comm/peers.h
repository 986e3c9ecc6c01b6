/* The wires to a communicator's peers, once they are up: their frames go to frames.c, and
 * their loss fails the communicator. The loop's thread. */
#pragma once

#include "core/comm/comm.h"

/* Makes a contact of the rank, unless it is one. */
struct peer *peers_open(gyre_comm *comm, int rank);

void peers_adopt(struct peer *peer, struct wire *wire);

/* Puts the pair on `link`, as the peer does too. The caller takes over the old wire, unless the
 * result is NULL: the communicator has then failed. */
struct wire *peers_move(struct peer *peer, struct link *link);

void peers_connect_self(struct peer *self);
void peers_hang_up(struct peer *peer);

/* Fails the communicator, for a reason such as "closed its connection". */
void peers_blame(struct peer *peer, const char *reason);
