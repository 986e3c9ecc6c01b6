/* The Memory object: what gyre_alloc gave, for other libraries to view. */
#pragma once

#include "dtype.h"

bool memory_set_up(PyObject *module);

/* A Memory that has none yet, on a device or ON_HOST. */
PyObject *memory_create(struct dtype dtype, int device);

/* Makes it the gyre_moe's buffer, with which that then ends. */
void memory_adopt_moe(PyObject *object, gyre_moe *moe, size_t rows, size_t width);

/* Frees the GPU memory that has no view left. Like cudaFree that waits for all work on the GPU, so
 * it does nothing while one of Gyre's kernels, which may be waiting for this rank, is pending. */
void memory_collect(void);
