/* The Region object: a registered buffer. */
#pragma once

#include "extension.h"

bool region_set_up(PyObject *module);
