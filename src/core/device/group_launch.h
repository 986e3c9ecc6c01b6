/* GPU operations that wait in a group, to be launched together at its end. The group's thread. */
#pragma once

#include "core/device/enqueue.h"

/* Takes over the operation, unless it fails. */
gyre_status group_defer(struct group *group, const struct gpu_op *op, struct error *error);

/* Whether the request is of an operation that this thread's group has yet to launch. */
bool group_holds_back(const gyre_request *request);
