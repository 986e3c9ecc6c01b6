/* Connecting: a wire to every other member. The loop's thread.
 *
 * The higher rank of a pair calls: over shared memory if the two seem to have it, and over TCP if
 * not, or if that call fails. The handshake runs over the path itself, so a pair's path is proved
 * and agreed by the time that it has a wire.
 *
 * A large communicator is *sparse*. It forms with wires only between neighbours (graph.h), and
 * between ranks that share memory. Any other pair connects on first use, over TCP. Either rank may
 * then call, and if both do, the higher one's call counts. */
#pragma once

#include "core/comm/comm.h"

struct connector {
    gyre_comm *comm;
    struct endpoint tcp_endpoint, shm_endpoint;
    bool inherits_links; /* from its parent, so that it needs no listener for shared memory */
    bool has_warned;     /* of its listener's trouble */
    int next_to_dial, dialling;
    int missing; /* wires that it needs to form, once it has the table */
    struct loop_timer blame_timer, retry_timer;
};

/* Opens this rank's endpoints, and completes `self`. */
gyre_status connector_listen(gyre_comm *comm, const struct address *bind_to, struct error *error);
void connector_listen_for_parts(const gyre_comm *parent); /* before a wire of that closes */
void connector_start(gyre_comm *comm);                    /* ends in the event `connected` */
void connector_stop(gyre_comm *comm); /* the TCP endpoint stays, to tell late callers the cause */

void connector_call_on_use(struct comm_state *cstate, int rank); /* `cstate.connect` */

/* Any thread, once formed: why a pair that connects on first use shares no memory. */
void connector_explain(const gyre_comm *comm, int rank, struct error *why_not);

/* Whether a peer that has no wire would get one at once if it lived, however large the job is. */
bool connector_expects(const struct peer *peer);
