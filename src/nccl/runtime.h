/* Gyre itself, with its thread and descriptors. NCCL has no call to end the library, so it runs for
 * as long as a communicator or an unused id holds it. Any thread. */
#pragma once

#include "nccl/error.h"

ncclResult_t runtime_hold(const char *function);
void runtime_drop(void);

/* For a holder: whether a setting of Gyre's has been given. */
bool runtime_is_set(const char *setting);
