/* A forked child starts as if Gyre had never run. It cannot free what its parent had, which other
 * threads may have been changing, so it forgets it. descriptor.c and handle.c do their own part. */
#pragma once

#include <stdbool.h>

/* For a static variable, which gets its initial value back in the child: each lock, and whatever
 * leads to or counts the parent's objects. */
#define RESET_AT_FORK __attribute__((section("gyre_reset_at_fork")))

bool fork_is_child(void);
