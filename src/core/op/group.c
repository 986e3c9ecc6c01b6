#include "core/op/group.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local struct group *current;

static void forget_group(void)
{
    current = NULL;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_group);
}

const struct request_kind group_kind = {0};

gyre_status group_begin(struct error *error)
{
    if (!current) {
        current = malloc(sizeof *current);
        if (!current)
            return error_no_memory(error);
        memset(current, 0, offsetof(struct group, failure));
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

bool group_drive_at_end(struct group *group, struct comm_state *cstate)
{
    if (!group->driven) {
        comm_state_hold(cstate);
        group->driven = cstate;
    }
    return group->driven == cstate;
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
    if (group->launch && group->launch(group, !end->on_stack, &error) != GYRE_OK)
        note_failure(group, error.status, error.peer, error.text);
    count_down(group);
}
