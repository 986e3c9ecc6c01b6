/* Blocking, without the GIL, in slices between which signals are answered. */
#pragma once

#include "operation.h"

/* Microseconds. It needs no GIL. */
uint64_t waiting_clock(void);

/* How long a wait may go without waiting_poll. It needs no GIL. */
uint64_t waiting_slice(void);

/* Runs signal handlers, and does the queue's work, which a peer may be waiting for. */
bool waiting_poll(void);

/* One gyre_wait_for. It takes the GIL back from `thread`, or releases it first if that is NULL. */
gyre_status waiting_once(struct operation *operation, uint64_t timeout_us, PyThreadState *thread);

/* Waits until the operation completes, or raises after `timeout_us` or a signal. `thread` is as
 * above. */
bool waiting_for(struct operation *operation, uint64_t timeout_us, PyThreadState *thread);

/* Cancels the operation, and returns whether that ended it promptly. It keeps an exception. */
bool waiting_cancel(struct operation *operation);

/* After a signal: the same, but else it aborts the communicators, and waits for the operation's end
 * unless that is SLOW_TO_CANCEL. */
void waiting_give_up(struct operation *operation);
