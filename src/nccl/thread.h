/* Locking, starting threads and polling. Any thread. */
#pragma once

/* The library's one lock. Nobody holds it across a call into Gyre or CUDA, and a forked child
 * finds it free. */
void lock_take(void);
void lock_give(void);

/* Starts a detached thread that takes none of the application's signals. Returns 0 or an errno. */
int thread_start(void *(*work)(void *argument), void *argument);

/* Sleeps between two polls. Start with `*microseconds` at 0; the sleeps grow to a millisecond. */
void pause_longer(unsigned *microseconds);
