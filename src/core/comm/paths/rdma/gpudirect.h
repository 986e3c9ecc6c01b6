/* GPUDirect RDMA: the proxy's slots lie in GPU memory, the GPUDirect buffer, and the NIC writes
 * them to the peer's. Each rank proves for itself that its NIC reads and writes that memory, and
 * then tells its RDMA peers where their shares are. A pair that has both told and heard uses the
 * path. */
#pragma once

#include "core/comm/paths/path.h"

/* Parts of RDMA's last stage: the first on an application's thread, the second on the loop. */
void gpudirect_prepare(gyre_comm *comm);
gyre_status gpudirect_announce(gyre_comm *comm, struct error *error);

/* After gpudirect_prepare: whether this rank's NICs have been proved to reach its GPU's memory. */
bool gpudirect_is_proved(const gyre_comm *comm);
