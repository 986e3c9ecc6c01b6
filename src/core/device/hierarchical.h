/* The plan of a hierarchical GPU collective; gpu/kernels/hierarchical/steps.cuh runs it. Pure. */
#pragma once

#include "core/plan/call.h"
#include "core/plan/layout.h"
#include "gpu/abi/kernel_args.h"

/* Of the collectives that go through FIFOs. The rest send each block straight to its receiver. */
bool hierarchical_serves(const struct op_desc *desc, const struct layout *layout);

/* Fills in all of `plan` but the common part of its launch, and returns how many blocks move data:
 * the same on every rank. */
uint32_t hierarchical_plan(struct gpu_hierarchical_launch *plan, const struct call *call,
                           const struct layout *layout, const struct gpu_geometry *geometry);
