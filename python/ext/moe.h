/* The MoE object: a gyre_moe, and its dispatch and combine. */
#pragma once

#include "extension.h"

bool moe_set_up(PyObject *module);
