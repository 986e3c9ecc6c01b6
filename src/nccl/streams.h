/* In NCCL a group's operations on one communicator are one step of all their streams: they start
 * when all those streams have come to it, and all wait for their end. The group's thread, which
 * holds the communicators. */
#pragma once

#include "nccl/operation.h"

/* Moves each communicator's operations to the first of their streams, after the others' work. */
ncclResult_t streams_join(const char *function, struct operation *operations, size_t count);

/* Once they have been launched, makes the others wait for them. */
ncclResult_t streams_fork(const char *function, const struct operation *operations, size_t count);
