/* The host's all-reduce with RMSNorm: a plain one into the output, whose rows are then normalised.
 */
#pragma once

#include "core/coll/coll_queue.h"

/* The submitter fills in the request's `normed`. */
extern const struct request_kind rmsnorm_kind;
