/* A group: the operations that one thread submits between a beginning and an end. Those on the host
 * are submitted at once and only counted; those for the GPU wait, to be launched together. */
#pragma once

#include "core/op/request.h"

struct group {
    uint32_t number; /* for the recorder */

    /* Its thread's. */
    size_t depth;
    struct comm_state *driven; /* held: the one whose messages the end is to drive; or NULL */
    void *deferred;            /* what `launch` is to start and free */
    /* Runs at the end, unless it is NULL. With `as_members` the end waits for what it starts. */
    gyre_status (*launch)(struct group *group, bool as_members, struct error *error);

    /* Shared. Whoever takes `pending` to 0 reads the rest. */
    atomic_size_t pending; /* members, and one until the end */
    atomic_bool failed;
    gyre_request *end;
    struct error failure; /* written by whoever set `failed`; last, as it is not zeroed */
};

/* For the thread that the group is open on. */
gyre_status group_begin(struct error *error);
struct group *group_current(void); /* or NULL */

/* Makes that communicator the group's `driven` one, unless it has another. */
bool group_drive_at_end(struct group *group, struct comm_state *cstate);

static inline uint32_t group_number(const struct group *group)
{
    return group ? group->number : 0;
}

/* Ends the outermost group. `end` is accepted, and finishes after the members that count: on the
 * GPU they count only if it is asynchronous. */
void group_end(struct group *group, gyre_request *end);

/* For members: one call of the first promises one of the second, which is for any thread. */
void group_expect(struct group *group);
void group_on_finished(struct group *group, const gyre_result *result);

extern const struct request_kind group_kind;
