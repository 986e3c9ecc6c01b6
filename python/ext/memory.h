/* The Memory object: what gyre_alloc gave, for other libraries to view. */
#pragma once

#include "extension.h"

bool memory_set_up(PyObject *module);
