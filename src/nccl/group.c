#include "nccl/group.h"

#include "nccl/streams.h"

#include <stdlib.h>

struct group {
    size_t depth;
    ncclResult_t result;
    struct formation *formations;
    struct operation *operations; /* which do not hold their communicators */
    size_t count, room;
};

static _Thread_local struct group current;

void group_begin(void)
{
    current.depth++;
}

bool group_is_open(void)
{
    return current.depth > 0;
}

static void keep_first_failure(ncclResult_t *kept, ncclResult_t result)
{
    if (!is_failure(*kept) && result != ncclSuccess)
        *kept = result;
}

ncclResult_t group_note(ncclResult_t result)
{
    if (group_is_open())
        keep_first_failure(&current.result, result);
    return result;
}

ncclResult_t group_take_operation(const struct operation *operation)
{
    if (current.count == current.room) {
        size_t room = 2 * current.room + 8;
        struct operation *more = realloc(current.operations, room * sizeof *more);
        if (!more)
            return fail_no_memory(operation->function);
        current.operations = more;
        current.room = room;
    }
    current.operations[current.count++] = *operation;
    return ncclSuccess;
}

bool group_take_formation(struct formation *formation)
{
    if (!group_is_open())
        return false;
    formation->next = current.formations;
    current.formations = formation;
    return true;
}

/* What came before a refused operation cannot be taken back, and may be waiting for it or for a
 * later one. So their communicators fail. One that has failed already keeps its streams held. */
static void give_up(const struct operation *operations, size_t count)
{
    const char *cause = last_explanation();
    for (size_t i = 0; i < count; i++) {
        if (gyre_comm_status(operations[i].comm->core) == GYRE_OK)
            gyre_comm_abort_with(operations[i].comm->core, cause);
    }
}

static ncclResult_t submit_all(const char *function, const struct operation *operations,
                               size_t count)
{
    ncclResult_t result = translate(function, gyre_group_begin());
    if (result != ncclSuccess)
        return result;
    for (size_t i = 0; i < count && result == ncclSuccess; i++) {
        result = operation_submit(&operations[i]);
        if (result != ncclSuccess && i > 0)
            give_up(&operations[i], count - i);
    }
    gyre_status status = gyre_group_end(NULL);
    return result == ncclSuccess ? translate(function, status) : result;
}

static ncclResult_t check_awake(const struct operation *operation)
{
    gyre_gpu_memory memory = GYRE_GPU_MEMORY_INIT;
    if (gyre_comm_gpu_memory(operation->comm->core, &memory) != GYRE_OK || !memory.suspended)
        return ncclSuccess;
    return fail(ncclInvalidUsage, operation->function,
                "the communicator is suspended; call ncclCommResume first");
}

/* A communicator that is suspended, or has ended or failed, keeps the group from starting. */
static ncclResult_t hold(struct operation *operation)
{
    ncclResult_t result =
        comm_hold(operation->function, operation->handle, WORKING, &operation->comm);
    if (result != ncclSuccess)
        return result;
    result = translate(operation->function, gyre_comm_status(operation->comm->core));
    if (result == ncclSuccess)
        result = check_awake(operation);
    if (result != ncclSuccess)
        comm_drop(operation->comm);
    return result;
}

static ncclResult_t launch(const char *function, struct operation *operations, size_t count)
{
    ncclResult_t result = ncclSuccess;
    size_t held = 0;
    while (held < count && (result = hold(&operations[held])) == ncclSuccess)
        held++;
    if (result == ncclSuccess)
        result = streams_join(function, operations, count);
    if (result == ncclSuccess) {
        result = submit_all(function, operations, count);
        keep_first_failure(&result, streams_fork(function, operations, count));
    }
    while (held > 0)
        comm_drop(operations[--held].comm);
    return result;
}

ncclResult_t group_end(const char *function)
{
    if (!group_is_open())
        return fail(ncclInvalidUsage, function, "this thread has no ncclGroupStart to end");
    if (--current.depth > 0)
        return ncclSuccess;
    struct group group = current;
    current = (struct group){0};

    keep_first_failure(&group.result,
                       formation_finish_all(group.formations, is_failure(group.result)));
    if (!is_failure(group.result) && group.count > 0)
        keep_first_failure(&group.result, launch(function, group.operations, group.count));
    free(group.operations);
    return group.result;
}

ncclResult_t ncclGroupStart(void)
{
    group_begin();
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    return group_end(__func__);
}

/* As in NCCL, the group is over and nothing of it runs. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate)
{
    (void)estimate;
    group_note(fail(ncclInvalidUsage, __func__, "Gyre has no model to estimate a time with"));
    group_end(__func__);
    return ncclInvalidUsage;
}
