/* For benchmarks that fork their own ranks on this host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Ends the process with a message, unless `condition` holds. */
void require(bool condition, const char *what);

/* A number from the command line, `fallback` if it is absent, or -1 if it is no number. */
long number_argument(int argc, char **argv, int index, long fallback);

void *map_shared(size_t bytes); /* zeros, which the ranks will share */

/* Runs a process for each rank, and waits for them. `victim`, which may be -1, must die of SIGKILL.
 * If another fails, this process ends, and the ranks with it. */
void run_forked(int size, int victim, void (*run)(void *job, int rank), void *job);
