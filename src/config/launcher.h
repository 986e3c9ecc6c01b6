/* The variables that other programs set: torchrun's, mpirun's, Slurm's and NCCL's.
 * They fill only settings that are still at their defaults. They may be meant for someone else, so
 * a malformed one is a warning, never an error. For the thread that loads the config. */
#pragma once

#include "config/config.h"

/* Logs at the level in `config`, which NCCL_DEBUG may change, and leaves that level in force. */
void launcher_apply(struct config *config, char *const *environment);
