/* Opening the proxy's staging memory to the NICs, which then write slots straight to the peer's.
 * With GPUDirect RDMA there is a second staging memory, on the GPU, and each rank proves for itself
 * that its NICs read and write that. A pair uses the best that both have told each other of. */
#pragma once

#include "core/comm/paths/path.h"

/* Parts of RDMA's last stage: the first on an application's thread, the second on the loop. */
void gpudirect_prepare(gyre_comm *comm);
gyre_status gpudirect_announce(gyre_comm *comm, struct error *error);

/* After gpudirect_prepare: whether this rank's NICs have been proved to reach its GPU's memory. */
bool gpudirect_is_proved(const gyre_comm *comm);
