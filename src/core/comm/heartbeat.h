/* Heartbeats between a communicator's ranks: a peer that falls silent fails it. The loop's thread.
 *
 * A pair that connected on first use has none, as each rank's neighbours watch it. But its link may
 * be cut. So a rank that has sent anything follows that with a ping at the next tick, and counts
 * the silence until the pong has come. Once some rank has left, neither its neighbours nor a sender
 * can be counted on, and every tick pings. */
#pragma once

#include "core/comm/comm.h"

void heartbeat_start(gyre_comm *comm);

/* Runs `fire` at the next tick, in place of the usual heartbeats. */
void heartbeat_schedule(gyre_comm *comm, void (*fire)(struct loop_timer *timer));
bool heartbeat_check(struct peer *peer, struct wire *wire); /* at a tick: whether it lives */

uint64_t heartbeat_timeout(const gyre_comm *comm); /* any thread, once it has formed */
