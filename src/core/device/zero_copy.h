/* Offering the caller's buffers to the peers' kernels, so that large operations need no staging. An
 * application's thread. */
#pragma once

#include "core/device/select_kernel.h"

/* For operations whose jobs have been made, and are about to be launched. */
void zero_copy_offer(struct gpu_op *const *ops, size_t count);
