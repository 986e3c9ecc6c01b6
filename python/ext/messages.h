/* Messages, and the broadcasts of bytes and objects. */
#pragma once

#include "operation.h"

bool messages_set_up(void);

/* A receive that was given up has succeeded all the same, with `value`. This keeps its message in
 * the communicator's `unclaimed`, for the next receive that matches. It sets no exception. */
void messages_put_back(struct operation *operation, PyObject *value);

PyObject *messages_unpickle(PyObject *bytes);
