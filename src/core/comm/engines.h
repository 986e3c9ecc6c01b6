/* A communicator's engines (collectives, messages, put and get, the GPU) as one poller of the loop,
 * which is parked while none of them has work. The loop's thread. */
#pragma once

#include "core/comm/comm.h"

void engines_start(gyre_comm *comm);

/* After a failure, once the wires have let go of all buffers: requests may complete. */
void engines_release(gyre_comm *comm);

/* Returns false while requests are pending; call it again then. */
bool engines_close(gyre_comm *comm);
