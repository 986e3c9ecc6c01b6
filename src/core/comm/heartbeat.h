/* Heartbeats between a communicator's ranks: a peer that falls silent fails it. The loop's thread.
 */
#pragma once

#include "core/comm/comm.h"

void heartbeat_start(gyre_comm *comm);

/* Runs `fire` at the next tick, in place of the usual heartbeats. */
void heartbeat_schedule(gyre_comm *comm, void (*fire)(struct loop_timer *timer));
bool heartbeat_check(struct peer *peer, struct wire *wire); /* at a tick: whether it lives */

uint64_t heartbeat_timeout(const gyre_comm *comm); /* any thread, once it has formed */
