/* A creation, split, shrink, growth, suspension or resumption that is under way. Gyre advances one
 * only while some thread polls it: the caller's, in the call or at the end of its group, or
 * for a non-blocking communicator a thread that lives just that long. */
#pragma once

#include "nccl/comm.h"

struct formation {
    const char *function;
    struct comm *parent; /* held; NULL for a creation */
    struct comm
        *child; /* held; NULL for a rank that stays out of a split, and where nothing is formed */
    int color, key; /* of a split */
    int size;       /* of a growth */
    gyre_id id;     /* of a growth; zeros until this rank knows it */
    bool is_shrink, suspends;
    const void *spec; /* Gyre's, for a first step that takes one */

    /* A step is a set-up call of Gyre's that is given `request`. The last one sets `made`. */
    gyre_request *request;
    gyre_status (*next_step)(struct formation *formation); /* or NULL */
    gyre_comm *interim;                                    /* destroyed at the end */
    gyre_comm *made;

    struct formation *next; /* in a group */
};

/* Copies `plan`, whose holds it takes over, makes the first step and sets `*result` to the child,
 * if there is one. Then it waits, or leaves that to the group or to a thread, and returns the
 * call's result. */
ncclResult_t formation_run(const struct formation *plan,
                           gyre_status (*first_step)(struct formation *formation),
                           ncclComm_t *result);

/* Waits for a list of them to end, or cancels them, and frees it. */
ncclResult_t formation_finish_all(struct formation *list, bool cancel);
