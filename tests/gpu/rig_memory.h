/* The conformance suite's memory on the GPU: a rig's arena, stream and communicator. */
#pragma once

#include "conformance/memory.h"
#include "gpu/rig.h"

struct rig_memory {
    struct memory memory;
    struct rig rig;
};

/* Opens a rig, and checks its paths. Close it with rig_close. */
void rig_memory_open(struct rig_memory *gpu, const struct rank *self, size_t effort);

/* From now on its blocks are from gyre_alloc, so all ranks take them together. */
void rig_memory_take_from_gyre(struct rig_memory *gpu);

/* Makes each block an allocation of its own, from cuMemAlloc. */
void rig_memory_take_from_driver(struct memory_functions *own);
