/* The host's dispatch: two varied all-to-alls in the collective queue, of the counts and then of
 * the rows. These functions are for the submitting thread. */
#pragma once

#include "core/coll/coll_queue.h"

extern const struct request_kind dispatch_kind;

/* Copies the counts, which fit the capacity, into what the request is to own. NULL if memory is
 * short. */
void *dispatch_copy_counts(const int32_t *in_counts, int size);

/* Replaces the request's call, which has the caller's buffers, by its first. */
void dispatch_prepare(gyre_request *request, int32_t *out_counts);
