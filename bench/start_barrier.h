/* Lets the processes of a `gyre run` job wait for each other before any library has started. */
#pragma once

/* Returns when all `size` ranks have called it. `address` is the job's, and serves as a name. */
void start_barrier(const char *address, long rank, long size);
