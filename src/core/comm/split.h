/* gyre_comm_split, for an application's thread. The member table comes from the parent: an
 * all-gather there of each rank's colour, key and entry. A part's endpoint is at its parent's
 * address. */
#pragma once

#include "core/comm/comm.h"

gyre_status comm_split(gyre_comm *parent, int color, int key, const char *name, gyre_comm **created,
                       const gyre_opts *opts, struct error *error);
