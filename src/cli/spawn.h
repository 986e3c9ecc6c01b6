/* Makes the process of one rank, with the environment that lets it find the others. Main thread. */
#pragma once

#include "cli/launch.h"

#include <signal.h>

/* Sockets that keep rank 0's ports for it. They stay open until the job ends. */
struct reserved_ports {
    int bootstrap, torch_store;
};

/* Puts what all ranks share into this process's environment. */
struct reserved_ports spawn_prepare(int ranks);

/* Starts a rank with the signal mask `mask`, and sets `pid`. Returns 0, or says what went wrong and
 * returns a shell's status for it: 127 for a missing program, otherwise 126. */
int spawn_rank(const struct launch *launch, int rank, const sigset_t *mask, pid_t *pid);

/* Becomes the program, or says why not and returns the exit status for that. */
int spawn_in_place(const struct launch *launch);
