/* Statuses as exceptions. */
#pragma once

#include "extension.h"

/* The exception for a failure, not raised. `rank` may be -1. */
PyObject *error_create(gyre_status status, int rank, const char *message);

/* These return false. */
bool error_raise(gyre_status status, int rank, const char *message);
bool error_raise_object(PyObject *error); /* consumes it; NULL if that raised already */
#define refuse(type, ...) as_failure(PyErr_Format(type, __VA_ARGS__))
#define no_memory() as_failure(PyErr_NoMemory())

static inline bool as_failure(const PyObject *Py_UNUSED(null))
{
    return false;
}

/* Whether a call of this thread's succeeded. */
static inline bool succeeded(gyre_status status)
{
    return status == GYRE_OK || error_raise(status, -1, gyre_last_error());
}
