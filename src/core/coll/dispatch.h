/* The host's dispatch: two varied all-to-alls in the collective queue, of the counts and then of
 * the rows. These functions are for the submitting thread. */
#pragma once

#include "core/coll/coll_queue.h"

struct dispatch_state {
    const char *in;
    char *out;
    int32_t *out_counts;
    const struct gpu_block *blocks;
    /* By rank, in the memory that the request owns. */
    uint64_t *sent, *received; /* as wide as any dtype, which the first call's descriptor names */
    struct extent *in_blocks, *out_blocks;
};

extern const struct request_kind dispatch_kind;

/* Its steps, for a kind that builds on it. That one's state begins with a dispatch_state. */
bool dispatch_go_on(gyre_request *request);
void dispatch_report_counts(gyre_request *request, bool succeeded);

/* What the request is to own. NULL if memory is short. */
void *dispatch_allocate(int size);

/* Replaces the request's call, which has the caller's buffers, by its first, and copies
 * `in_counts`, which fit the capacity. Unless `blocks` is NULL, it says by rank where in those the
 * blocks lie, and must last. */
void dispatch_prepare(gyre_request *request, const int32_t *in_counts, int32_t *out_counts,
                      const struct gpu_block *blocks);
