/* The plan of a GPU reduction through pipes; gpu/kernels/piped.cuh runs it. Pure. */
#pragma once

#include "base/kernel_args.h"
#include "core/plan/call.h"
#include "core/plan/layout.h"

/* Fills in all of `plan` but the common part of its launch, and returns how many blocks move data:
 * the same on every rank. */
uint32_t hierarchical_plan(struct gpu_hierarchical_launch *plan, const struct call *call,
                           const struct layout *layout, const struct gpu_geometry *geometry);
