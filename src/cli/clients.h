/* Whether the Python packages that use NCCL find all their symbols in Gyre's library. These run a
 * Python for a moment, and say nothing where there is none to run. Main thread. */
#pragma once

#include "gyre.h"

/* For that Python, which may be a name in PATH, with the topic "nccl". */
void clients_survey(const char *python, gyre_fact_callback report, void *user);

/* Warns of each that does not, if `program` is a Python or one of its scripts. */
void clients_warn(const char *program);
