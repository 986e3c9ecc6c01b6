/* The kernels of a gyre_moe's call; see gpu/kernels/moe/steps.cuh. Pure. */
#pragma once

#include "gpu/gpu.h"

/* `job` is the dispatch that would carry the call's data. This puts the kernels that pack and
 * unpack round it, and drops it where nothing travels that way. */
void moe_job_make(struct gpu_job *job, const struct gpu_moe *moe,
                  const struct gpu_geometry *geometry);
