/* gyre_alloc, for an application's thread: each rank makes a region, and maps those of the ranks
 * that it shares memory with. */
#pragma once

#include "core/comm/comm.h"

gyre_status comm_alloc(gyre_comm *comm, size_t bytes, void **result, const gyre_opts *opts,
                       struct error *error);
