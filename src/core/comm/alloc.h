/* gyre_alloc, for an application's thread: each rank makes a region, and maps those of the ranks
 * that it shares memory with. */
#pragma once

#include "core/comm/comm.h"

/* Takes over `buffer`, a new region that has its `bytes`. Ranks must agree on the `subject`.
 * Success sets `*result` to the region's handle, or if it has none to its memory. */
gyre_status comm_alloc(gyre_comm *comm, gyre_region *buffer, uint64_t subject, void **result,
                       const gyre_opts *opts, struct error *error);
