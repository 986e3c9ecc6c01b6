/* Telling the application what this machine offers, and why a pair of ranks has the path that it
 * has. An application's thread. */
#pragma once

#include "core/comm/runtime.h"

struct survey {
    gyre_fact_callback report;
    void *user;
};

static inline void survey_report(const struct survey *survey, const char *topic, const char *name,
                                 const char *value, const char *reason, const char *remedy)
{
    survey->report(&(gyre_fact){sizeof(gyre_fact), topic, name, value, reason, remedy},
                   survey->user);
}

void survey_machine(const struct runtime *runtime, struct survey *survey);

/* `comm` has formed, and `used` is its path to `peer`. */
void survey_path(const gyre_comm *comm, int peer, gyre_memory memory, const char *used,
                 const struct survey *survey);

/* What to do about a refusal of the path "shm", "rdma", "peer" or "direct". */
const char *remedy_for(const char *path, enum refusal refusal);
