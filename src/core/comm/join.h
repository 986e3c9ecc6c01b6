/* The joining phase: getting the member table from the bootstrap root. The loop's thread.
 *
 * Ranks start in any order, so this tries until the deadline. The wire stays until the communicator
 * has formed, to carry news of failures between ranks that are not connected yet. */
#pragma once

#include "core/comm/comm.h"
#include "net/bootstrap/rank_assignment.h"
#include "net/bootstrap/root.h"

struct attempt {
    gyre_comm *comm;
    struct dial dial;
};

struct join {
    gyre_comm *comm;
    struct bootstrap_root *bootstrap; /* if this rank hosts it */
    struct error cannot_host;
    struct attempt attempts[ADDRESS_LIST_LIMIT]; /* one for each address of the root */
    struct address reached;                      /* the one that answered */
    struct wire *wire;
    struct loop_timer retry; /* for the next address, the next round or the next heartbeat */
    struct liveness liveness;
    uint64_t pause, looked_up;
    size_t way;
    bool any_silent;
    bool any_dropped;        /* a root that is crowded does that */
    bool extended;           /* the deadline */
    struct error last_error; /* the last reason for not reaching the root */
    uint8_t *table;
    size_t table_bytes;

    /* In a large communicator; see root.h. */
    struct bootstrap_root *relay; /* this rank's own */
    struct attempt moving;
    struct join_request new_relay; /* whom the root has named */
    bool has_moved;                /* `wire` leads to that */
};

void join_start(gyre_comm *comm);                           /* ends in the event `table_known` */
void join_stop(gyre_comm *comm, const struct error *error); /* NULL after success */
