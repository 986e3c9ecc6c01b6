/* Telling the peers that this rank fails or leaves, and waiting until a goodbye has got through. */
#pragma once

#include "core/comm/comm.h"

/* The loop's thread. The first closes every wire, with a goodbye or with the cause. The second
 * follows once they have all closed. */
void goodbye_send(gyre_comm *comm);
void goodbye_finish(gyre_comm *comm);

/* Any thread, at the start of a destruction. */
void goodbye_begin(gyre_comm *comm);

/* An application's thread: waits until the goodbyes of one destroyed communicator, or with NULL of
 * all, have been delivered, or their peers count as dead. */
void goodbye_await(gyre_comm *comm);
