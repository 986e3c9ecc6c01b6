/* Threads that live only as long as one piece of work. */
#pragma once

/* Starts a detached one that takes none of the application's signals. Returns 0 or an errno. */
int thread_start(void *(*work)(void *argument), void *argument);
