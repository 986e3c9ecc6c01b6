/* Finds which nodes of different ranks are one operation, and checks that they agree. Main thread.
 */
#pragma once

#include "cli/replay/workload.h"

/* A collective, whose parties are in the order of the group; or a message: a send and a receive.
 * In a lone workload one party stands for all. */
struct event {
    uint32_t first_party, party_count;
    uint8_t dtype, width; /* one that every party's size is a multiple of */
    bool varied;
};

struct matching {
    const struct workload *workload;
    ARRAY(struct event) events;
    ARRAY(uint32_t) parties; /* places in the workload's demands */
};

/* Reorders the workload's demands. One that has no counterpart is left out, with a warning.
 * Its two arrays are to be freed either way. */
gyre_status matching_make(struct matching *matching, struct workload *workload,
                          struct error *error);

static inline const struct demand *matching_party(const struct matching *matching,
                                                  const struct event *event, uint32_t party)
{
    return &matching->workload->demands.at[matching->parties.at[event->first_party + party]];
}
