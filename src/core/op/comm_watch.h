/* A communicator's watches: requests that wait for its end. The loop's thread, except where it says
 * otherwise. */
#pragma once

#include "core/op/request_queue.h"

/* Tasks drive the queue, so that watches add no poller to the loop's turn. */
struct watches {
    struct request_queue queue;
    int departed; /* the first rank to leave, or NO_PEER */
    struct loop_task finishing;
    bool is_finishing; /* some are left, though the communicator has ended */
};

void watches_init(struct watches *watches, struct comm_state *cstate);

/* Any thread: all of gyre_comm_watch, once its arguments are checked. */
gyre_status watches_submit(struct watches *watches, const gyre_opts *opts, struct error *error);

void watches_on_departure(struct watches *watches, int rank);
void watches_on_failure(struct watches *watches);
