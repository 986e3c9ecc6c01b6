/* The handles that applications hold. A handle is not its object's address, but a slot of a table
 * and that slot's generation. So a stale one is known without touching the object, even after the
 * memory and the slot have been reused. Any thread; only opening and closing take a lock. */
#pragma once

#include <stdbool.h>

enum handle_kind {
    HANDLE_COMM,
    HANDLE_MOE,
    HANDLE_QUEUE,
    HANDLE_REGION,
    HANDLE_REQUEST
};

/* Takes a slot for `object`. NULL if memory is short. */
void *handle_open(enum handle_kind kind, void *object);

/* These take the slot's latest handle. The first makes it stale, and keeps the slot; the second
 * then gives the object a new one; the third frees the slot, and ignores NULL. */
void handle_revoke(const void *handle);
void *handle_renew(const void *handle);
void handle_close(const void *handle);

/* These take whatever the application gave, and return its object or NULL. */
void *handle_find(const void *handle, enum handle_kind kind);

/* Whether one that was not found is from before a fork that made this process. */
bool handle_is_inherited(const void *handle);

/* For a call that will end the handle: it succeeds once. Until that end it can still be found. */
void *handle_claim(const void *handle, enum handle_kind kind);

/* For a brief call that may race with that end, which then waits for handle_unpin. */
void *handle_pin(const void *handle, enum handle_kind kind);
void handle_unpin(const void *handle);
