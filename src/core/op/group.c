#include "core/op/group.h"

#include <stdlib.h>

struct group {
    uint32_t number;

    /* Its thread's. */
    size_t depth;
    struct gpu_op *deferred;
    size_t deferred_count, deferred_room;

    /* Shared. Whoever takes `pending` to 0 reads the rest. */
    atomic_size_t pending; /* members, and one until the end */
    atomic_bool failed;
    struct error failure; /* written by whoever set `failed` */
    gyre_request *end;
};

static _Thread_local struct group *current;

const struct request_kind group_kind = {0};

gyre_status group_begin(struct error *error)
{
    if (!current) {
        current = calloc(1, sizeof *current);
        if (!current)
            return error_no_memory(error);
        current->pending = 1;
        current->number = recorder_number_group();
    }
    current->depth++;
    return GYRE_OK;
}

struct group *group_current(void)
{
    return current;
}

uint32_t group_number(const struct group *group)
{
    return group ? group->number : 0;
}

gyre_status group_defer(struct group *group, const struct gpu_op *op, struct error *error)
{
    if (group->deferred_count == group->deferred_room) {
        size_t room = 2 * group->deferred_room + 8;
        struct gpu_op *more = realloc(group->deferred, room * sizeof *more);
        if (!more)
            return error_no_memory(error);
        group->deferred = more;
        group->deferred_room = room;
    }
    comm_state_hold(op->cstate);
    group->deferred[group->deferred_count++] = *op;
    return GYRE_OK;
}

bool group_holds_back(const gyre_request *request)
{
    for (size_t i = 0; current && i < current->deferred_count; i++) {
        if (current->deferred[i].request == request)
            return true;
    }
    return false;
}

bool group_is_nested(const struct group *group)
{
    return group->depth > 1;
}

void group_end_inner(struct group *group)
{
    group->depth--;
}

static void note_failure(struct group *group, gyre_status status, int peer, const char *text)
{
    if (status != GYRE_OK && !atomic_exchange(&group->failed, true))
        error_blame(&group->failure, status, peer, "%s", text);
}

static void count_down(struct group *group)
{
    if (atomic_fetch_sub(&group->pending, 1) > 1)
        return;
    request_finish(group->end, group->failed ? &group->failure : NULL);
    free(group);
}

void group_expect(struct group *group)
{
    atomic_fetch_add(&group->pending, 1);
}

void group_on_finished(struct group *group, const gyre_result *result)
{
    note_failure(group, result->status, result->peer, result->message);
    count_down(group);
}

void group_end(struct group *group, gyre_request *end)
{
    current = NULL;
    group->end = end;
    struct error error;
    if (gpu_work_launch_all(group->deferred, group->deferred_count, group->number,
                            end->on_stack ? NULL : group, &error) != GYRE_OK)
        note_failure(group, error.status, error.peer, error.text);
    for (size_t i = 0; i < group->deferred_count; i++) {
        free(group->deferred[i].owned);
        comm_state_drop(group->deferred[i].cstate);
    }
    free(group->deferred);
    count_down(group);
}
