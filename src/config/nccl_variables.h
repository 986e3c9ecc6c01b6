/* NCCL's variables, from the environment and below that from NCCL's configuration files. Like a
 * launcher's, they fill only settings that are still at their defaults, and never cause an error.
 * For the thread that loads the config. */
#pragma once

#include "config/config.h"

#define NCCL_SYSTEM_FILE "/etc/nccl.conf"

/* Logs at the level in `config`, which NCCL_DEBUG may change, and leaves that level in force. */
void nccl_variables_apply(struct config *config, char *const *environment, const char *system_file);
