/* A group: the operations that one thread submits between a beginning and an end. Those on the host
 * start at once and are only counted; those for the GPU wait here, to be launched together. */
#pragma once

#include "core/device/enqueue.h"

struct group;

/* For the thread that the group is open on. */
gyre_status group_begin(struct error *error);
struct group *group_current(void); /* or NULL */

/* Any thread: for the recorder. 0 for NULL. */
uint32_t group_number(const struct group *group);

/* Takes over the operation, unless it fails. */
gyre_status group_defer(struct group *group, const struct gpu_op *op, struct error *error);

/* Whether the request is of an operation that this thread's group has yet to launch. */
bool group_holds_back(const gyre_request *request);

bool group_is_nested(const struct group *group);
void group_end_inner(struct group *group);

/* Ends the group. `end` is accepted, and finishes after the members that count: on the GPU they
 * count only if it is asynchronous. */
void group_end(struct group *group, gyre_request *end);

/* For members: one call of the first promises one of the second, which is for any thread. */
void group_expect(struct group *group);
void group_on_finished(struct group *group, const gyre_result *result);

extern const struct request_kind group_kind;
