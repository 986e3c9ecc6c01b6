/* A thread's open group: it keeps its operations' buffers, and knows their communicators. */
#pragma once

#include "call.h"

bool group_set_up(PyObject *module);
bool group_is_open(void);

/* For an operation that Gyre has taken into the group, and that has a Request. */
bool group_add(const struct call *call);
