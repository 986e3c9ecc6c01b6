/* Who gets which rank at the bootstrap root. Ranks that are claimed come first. Incumbents, the
 * ranks of a communicator that grows, then take the lowest that are free, in their old order; the
 * rest follow in the order of their coming. Pure data. */
#pragma once

#include "base/list.h"
#include "net/bootstrap/member.h"

/* What a rank asks of the root. */
struct join_request {
    struct list node;
    struct member member;
    int size;
    int claim;      /* a rank, or NO_PEER */
    int incumbents; /* how many there are, if it is one; else 0 */
};

void join_request_write(struct writer *writer, const struct join_request *request);
void join_request_read(struct reader *reader, struct join_request *request);

/* "rank 2 (node-b, pid 4121)"; "a newcomer (node-c, pid 17)". */
struct phrase join_request_describe(const struct join_request *request);

/* It starts as zeros and an empty list. Its owner frees `slots`. */
struct rank_assignment {
    int size; /* 0 until the first request says */
    int incumbents;
    int count;
    struct list requests; /* in the order of their coming */
    const struct join_request **slots;
};

/* Fails if the request contradicts another. It is borrowed until it is removed. */
gyre_status rank_assignment_add(struct rank_assignment *ranks, struct join_request *request,
                                struct error *error);

/* Removes and returns the latest newcomer if the incumbents leave no room for it; else NULL. */
struct join_request *rank_assignment_take_surplus(struct rank_assignment *ranks);

/* Once `count` is `size`: fills all `slots`. */
void rank_assignment_settle(struct rank_assignment *ranks);

/* Says who is missing. */
void rank_assignment_explain_absence(const struct rank_assignment *ranks, struct error *error);
