/* gyre_comm_grow, for an application's thread. The parent's ranks go to a bootstrap root as
 * incumbents. By default it is where their ancestor was created, so a replacement needs nothing but
 * what the process that it replaces was given. */
#pragma once

#include "core/comm/comm.h"

gyre_status comm_grow(gyre_comm *parent, const gyre_comm_spec *spec, gyre_comm **created,
                      const gyre_opts *opts, struct error *error);
