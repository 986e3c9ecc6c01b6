/* Rank 0's last messages to rank 1: as many as complete with no receive, which is more than a new
 * TCP connection's window takes. */
#pragma once

#include "gyre.h"

void farewell_send(gyre_comm *comm);

/* Waits for rank 0's clean end, and only then receives them. */
void farewell_expect(gyre_comm *comm);
