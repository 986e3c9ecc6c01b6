/* Destroying a communicator, and freeing it once nothing holds it. Any thread. */
#pragma once

#include "core/comm/comm.h"

void comm_destroy(gyre_comm *comm);
void comm_free(struct comm_state *cstate);
