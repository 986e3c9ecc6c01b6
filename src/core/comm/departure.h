/* What a rank makes of others that destroy the communicator. The loop's thread.
 *
 * In a sparse communicator only a leaver's contacts get its goodbye. They pass on the first such
 * news, and any of a leaver that completed fewer collectives. From then on a rank that refuses a
 * call counts as having left. Each rank keeps a connection to the next one round the ring that has
 * not, so that news of a failure still reaches all who stay. */
#pragma once

#include "core/comm/comm.h"

/* Both return false if the frame breaks the protocol. */
bool departure_on_goodbye(struct peer *peer, struct reader *head);
bool departure_on_news(struct peer *peer, struct reader *head);

void departure_tell(const struct peer *peer); /* a peer that has just connected */

/* A call on first use has failed, for this reason. Unless news explains that, it is to blame. */
void departure_on_unreached(struct peer *peer, const struct error *why);

void departure_stop(gyre_comm *comm);
