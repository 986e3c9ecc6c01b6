/* The calls that make a communicator, and the steps that they share. An application's thread. The
 * arguments are valid, and the spec is complete. */
#pragma once

#include "core/comm/comm.h"

gyre_status comm_create(struct runtime *runtime, const gyre_comm_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error);

/* The steps: make a communicator, on `parent`'s GPU if there is a parent; give it its request; and,
 * once it has started, wait if that is `stack`. */
gyre_comm *comm_allocate(struct runtime *runtime, const gyre_comm_spec *spec,
                         const gyre_comm *parent, struct error *error);
gyre_request *comm_accept(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                          const gyre_opts *opts, struct error *error);
gyre_status comm_await(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                       struct error *error);

/* The last two steps, for one that starts at a bootstrap root, unless `found` is a failure to find
 * its address. Takes over `comm`. */
gyre_status comm_begin_bootstrap(gyre_comm *comm, gyre_status found, const gyre_comm_spec *spec,
                                 gyre_comm **created, const gyre_opts *opts, struct error *error);

void comm_count_in(gyre_comm *comm); /* any thread: somebody will destroy it */
