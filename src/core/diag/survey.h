/* The survey, behind `gyre doctor`: what this machine offers, and why a pair of ranks has the path
 * that it has. An application's thread. */
#pragma once

#include "core/comm/runtime.h"

struct survey {
    gyre_fact_callback report;
    void *user;
};

void survey_machine(const struct runtime *runtime, struct survey *survey);

/* `comm` has formed, and `used` is its path to `peer`. */
void survey_path(const gyre_comm *comm, int peer, gyre_memory memory, const char *used,
                 const struct survey *survey);
