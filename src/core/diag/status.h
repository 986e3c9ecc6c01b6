/* Saying what the communicators are doing: to `gyre status`, and to the log after a failure. It
 * needs nothing of the application's threads. The loop's thread. */
#pragma once

#include "core/comm/runtime.h"
#include "format/status_format.h"

/* Asks the peers what status_gather needs and only they know. Returns whether it asked any. */
bool status_ask(gyre_comm *comm);
void status_gather(gyre_comm *comm, struct status_communicator *status);

/* A working communicator has just failed. */
void status_log_last_operations(gyre_comm *comm);

/* The process's one socket; each takes the runtime, so that loop_call can run it. */
void status_socket_open(void *runtime);
void status_socket_close(void *runtime);
