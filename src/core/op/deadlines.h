/* Deadlines and cancellation for messages, watches, puts and gets. Each costs the logarithm of how
 * many are pending. The loop's thread, except where it says otherwise.
 */
#pragma once

#include "base/tree.h"
#include "loop/loop.h"

struct expiry {
    /* The owner sets this, and zeroes the rest. It may leave the request pending. */
    void (*expire)(gyre_request *request, bool cancelled);

    struct tree deadlines;
    struct loop_timer timer; /* no later than the first of them, while there is any */
};

/* A request's part; zeroed at first. */
struct expiry_entry {
    struct expiry *expiry; /* NULL unless it is in one */
    struct tree_node deadline;
    struct loop_task cancellation;
};

/* Add a request when it begins, and then see whether it was cancelled before. Remove it before it
 * finishes. */
void expiry_add(struct expiry *expiry, gyre_request *request);
void expiry_remove(gyre_request *request);

/* The `on_cancel` of a kind whose requests can end alone. Any thread, once. */
void expiry_on_cancel(gyre_request *request);
