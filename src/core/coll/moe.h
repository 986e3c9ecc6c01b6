/* A gyre_moe's calls on the host. The send half packs in the call. The receive half is a dispatch
 * (dispatch.h), which the collective queue then unpacks. For the submitting thread. */
#pragma once

#include "core/coll/coll_queue.h"
#include "core/op/moe.h"

/* The kind of the request for a call that has, or has not, a receive half. */
const struct request_kind *moe_kind(bool receives);

/* Runs any send half, and readies the request, which has the dispatch's descriptor. Unless this
 * fails, the caller accepts the request, and then gives it to moe_submit. */
gyre_status moe_prepare(const char *function, gyre_request *request, gyre_moe *moe,
                        const struct moe_call *call, struct error *error);
void moe_submit(struct coll_queue *queue, gyre_request *request);
