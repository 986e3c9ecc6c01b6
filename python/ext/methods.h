/* The Communicator's methods that submit an operation. Each has an _async twin. */
#pragma once

#include "call.h"

/* clang-format off */
#define OPERATIONS(X)                                                                              \
    X(allreduce) X(reduce) X(reducescatter) X(broadcast) X(allgather) X(gather) X(scatter)         \
    X(alltoall) X(barrier) X(allreduce_rmsnorm) X(reducescatter_rmsnorm) X(dispatch)               \
    X(broadcast_bytes) X(broadcast_object) X(send) X(recv) X(recv_bytes) X(send_object)            \
    X(recv_object) X(alloc) X(register) X(put) X(get) X(moe)                                       \
    X(split) X(shrink) X(grow) X(suspend) X(resume) X(watch) X(synchronize)
/* clang-format on */

#define DECLARE(name) bool submit_##name(struct call *call);
OPERATIONS(DECLARE)
#undef DECLARE
bool submit_create(struct call *call);
