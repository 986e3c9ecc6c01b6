#include "core/device/group_launch.h"

#include "core/op/group.h"

#include <stdlib.h>

struct gpu_batch {
    size_t count, room;
    struct gpu_op ops[];
};

static gyre_status launch(struct group *group, bool as_members, struct error *error)
{
    struct gpu_batch *batch = group->deferred;
    gyre_status status = enqueue_launch_all(batch->ops, batch->count, group->number,
                                            as_members ? group : NULL, error);
    for (size_t i = 0; i < batch->count; i++) {
        free(batch->ops[i].owned);
        comm_state_drop(batch->ops[i].cstate);
    }
    free(batch);
    return status;
}

gyre_status group_defer(struct group *group, const struct gpu_op *op, struct error *error)
{
    struct gpu_batch *batch = group->deferred;
    size_t count = batch ? batch->count : 0;
    if (!batch || count == batch->room) {
        size_t room = 2 * count + 8;
        if (!(batch = realloc(batch, sizeof *batch + room * sizeof *op)))
            return error_no_memory(error);
        batch->room = room;
    }
    comm_state_hold(op->cstate);
    batch->ops[count] = *op;
    batch->count = count + 1;
    group->deferred = batch;
    group->launch = launch;
    return GYRE_OK;
}

bool group_holds_back(const gyre_request *request)
{
    const struct gpu_batch *batch = group_current() ? group_current()->deferred : NULL;
    for (size_t i = 0; batch && i < batch->count; i++) {
        if (batch->ops[i].request == request)
            return true;
    }
    return false;
}
