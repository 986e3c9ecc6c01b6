/* The Memory object: what gyre_alloc gave, for other libraries to view. */
#pragma once

#include "extension.h"

bool memory_set_up(PyObject *module);

/* Frees the GPU memory that has no view left. Like cudaFree that waits for all work on the GPU, so
 * it does nothing while one of Gyre's kernels, which may be waiting for this rank, is pending. */
void memory_collect(void);
