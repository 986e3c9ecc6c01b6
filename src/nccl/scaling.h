/* Pre-multiplied sums. Any thread. */
#pragma once

#include "nccl/comm.h"

/* Copies out the reduction `op` of a held communicator. Returns false if it has none such. */
bool scaling_find(struct comm *comm, ncclRedOp_t op, struct scaling *found);
