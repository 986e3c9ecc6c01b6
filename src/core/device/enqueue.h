/* Launching GPU operations, and handing to the completion poller those that it must follow. An
 * application's thread. */
#pragma once

#include "core/device/select_kernel.h"

struct group;

/* Gives the operation a request, as `opts` asks. It is not yet accepted. */
gyre_status enqueue_open(struct gpu_op *op, const gyre_opts *opts, struct error *error);

/* Undoes that, if it was done. */
void enqueue_discard(struct gpu_op *op);

/* Launches one operation, and accepts its request; or discards it. */
gyre_status enqueue_launch(struct gpu_op *op, const gyre_opts *opts, struct error *error);

/* Launches operations that were accepted before, so one that cannot run fails its communicator and
 * its request. `number` is their group's. With a `group`, they all become members that it
 * counts. */
gyre_status enqueue_launch_all(struct gpu_op *ops, size_t count, uint32_t number,
                               struct group *group, struct error *error);

/* Accepts a request of notify_kind, which finishes after all that `stream` holds; or drops it. */
gyre_status enqueue_mark(struct gpu_completion *gpu_completion, void *stream, gyre_request *request,
                         const gyre_opts *opts, struct error *error);
