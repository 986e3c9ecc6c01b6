/* gyre_comm_shrink, for an application's thread. The parent's consensus decides who is left, and
 * they form a communicator from their old entries. If a rank dies meanwhile that one fails, and is
 * shrunk in its turn. But if it had formed just in time for some rank, all the others are given it
 * too, failed as it is. So the survivors' applications all hold the same communicators, one after
 * another. */
#pragma once

#include "core/comm/comm.h"

gyre_status comm_shrink(gyre_comm *parent, const gyre_shrink_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error);
