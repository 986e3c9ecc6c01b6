/* Set-up calls that all ranks make on a working communicator, one at a time. Each first takes its
 * place among the host collectives, where a rank that has called something else shows as a
 * mismatch. Then it runs its stages. */
#pragma once

#include "core/comm/comm.h"

/* An application's thread: a call's first and last step. In between it fills in `setup`. */
gyre_status setup_call_claim(gyre_comm *comm, struct error *error);
gyre_status setup_call_run(gyre_comm *comm, enum setup_name name,
                           const struct stage_range *stage_range, const gyre_opts *opts,
                           struct error *error);

/* The loop's thread. The first ends the call with a vote's error, if any; `what` is such as
 * "suspend". The second only frees its place. */
void setup_call_finish(gyre_comm *comm, const struct error *vote_error, const char *what);
void setup_call_abandon(gyre_comm *comm);
