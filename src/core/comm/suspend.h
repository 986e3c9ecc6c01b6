/* gyre_comm_suspend and gyre_comm_resume, for an application's thread. A vote says that the rank's
 * work in its stage is done, so no region is saved while a peer's kernel may write to it, and none
 * is used before all are back. */
#pragma once

#include "core/comm/comm.h"

gyre_status comm_set_suspended(gyre_comm *comm, bool suspends, const gyre_opts *opts,
                               struct error *error);
