/* The host's sum with RMSNorm: a plain one into the output, whose rows are then normalised
 * by the thread that drives the collective queue. */
#pragma once

#include "base/rmsnorm_args.h"
#include "core/coll/coll_queue.h"

/* The request's state, which the submitter fills in. */
struct rmsnorm_state {
    struct norm norm;
    size_t done; /* of its tokens */
};

extern const struct request_kind rmsnorm_kind;
