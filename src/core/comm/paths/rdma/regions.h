/* Puts and gets by RDMA: pinning their buffers and regions for the NICs. What cannot be pinned goes
 * with a copy, after a warning. An application's thread. */
#pragma once

#include "core/comm/paths/path.h"

/* Once the pairs and GPUDirect have settled. Exposes the regions that were exported before. */
void regions_put_nics_in_service(gyre_comm *comm);

/* As paths.h describes them. */
void regions_register_gpu(gyre_comm *comm, const gyre_region *region);
void regions_expose(const gyre_region *region, const struct config *config);
