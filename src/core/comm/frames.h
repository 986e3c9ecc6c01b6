/* Which module gets each kind of frame that comes from a peer. The loop's thread. */
#pragma once

#include "core/comm/comm.h"

/* The two of a `struct wire_handler`, whose owner is a `struct peer`. */
bool frames_on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes);
void frames_on_body(void *owner);
