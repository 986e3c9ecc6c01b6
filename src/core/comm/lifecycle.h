/* A communicator's state machine: it starts each phase when the last has reported, and winds all of
 * them down after a failure. The loop's thread. */
#pragma once

#include "core/comm/comm.h"

extern const struct comm_events lifecycle_events;

/* Enters PHASE_JOINING; the caller then gets the member table. */
void lifecycle_start(gyre_comm *comm);

/* The event `address_known`, for one that listens where `parent` does. */
gyre_status lifecycle_listen_beside(gyre_comm *comm, const gyre_comm *parent, struct error *error);

void lifecycle_on_failure(struct loop_task *task);   /* `cstate.failure` */
void lifecycle_on_destroyed(struct loop_task *task); /* `destroying` */
