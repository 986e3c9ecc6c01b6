/* Which ranks a collective is waiting for, and the warning about one that waits long. This samples
 * collectives from outside, so they pay nothing for it. The loop's thread. */
#pragma once

#include "core/coll/coll_queue.h"

/* How long peers get to answer a stall query. */
#define STALL_TIMEOUT (100 * MILLISECOND)

/* Returns false if no GPU collective is waiting. */
bool stall_find_on_gpu(const struct comm_state *cstate, struct op_desc *desc);

/* Whether `rank` has yet to enter the collective of this number, which is waiting. */
bool stall_is_absent(const struct coll_queue *coll_queue, gyre_memory memory, uint64_t sequence,
                     int rank);

struct stall_watchdog {
    struct coll_queue *coll_queue;
    struct loop_timer timer, answers;
    unsigned waits; /* for the answers */
    struct {
        uint64_t sequence;
        unsigned looks; /* that found it waiting */
    } seen[GYRE_GPU + 1];
};

void stall_watchdog_start(struct stall_watchdog *watchdog, struct coll_queue *coll_queue);
void stall_watchdog_stop(struct stall_watchdog *watchdog);
