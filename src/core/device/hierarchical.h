/* The plan of a GPU reduction through FIFOs; gpu/kernels/allreduce/hierarchical.cuh runs it.
 * Pure. */
#pragma once

#include "core/plan/call.h"
#include "core/plan/layout.h"
#include "gpu/abi/kernel_args.h"

/* Fills in all of `plan` but the common part of its launch, and returns how many blocks move data:
 * the same on every rank. */
uint32_t hierarchical_plan(struct gpu_hierarchical_launch *plan, const struct call *call,
                           const struct layout *layout, const struct gpu_geometry *geometry);
