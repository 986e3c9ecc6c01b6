/* The library's life in this process, and the module's functions that concern it. */
#pragma once

#include "errors.h"

/* Calls gyre_init, unless this process has. */
bool library_start(void);

/* Counts forks: what was made under another number is the parent's. */
extern unsigned library_generation;

bool library_set_up(PyObject *module);

/* Runs gyre_comm_survey, or gyre_survey if `comm` is NULL, and returns the list of facts. */
PyObject *library_survey(const gyre_comm *comm, int peer, gyre_memory memory);
