/* The connecting phase: one wire to every other member. The loop's thread.
 *
 * The higher rank of a pair calls: over shared memory if the two seem to have it, and over TCP if
 * not, or if that call fails. The handshake runs over the path itself, so a pair's path is proved
 * and agreed by the time that it has a wire. */
#pragma once

#include "core/comm/comm.h"

struct connector {
    gyre_comm *comm;
    struct endpoint tcp_endpoint, shm_endpoint;
    int next_to_dial, dialling, connected;
    struct loop_timer blame_timer;
};

/* Opens this rank's endpoints, and completes `self`. */
gyre_status connector_listen(gyre_comm *comm, const struct address *bind_to, struct error *error);
void connector_start(gyre_comm *comm); /* ends in the event `connected` */
void connector_stop(gyre_comm *comm);  /* the TCP endpoint stays, to tell late callers the cause */

/* Whether a peer that has no wire would get one at once if it lived, however large the job is. */
bool connector_expects(const struct peer *peer);
