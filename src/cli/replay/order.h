/* Simulates a workload, to find one order of its events that suits every rank's dependencies.
 * Ranks that all keep to it cannot deadlock, even with calls that block. Main thread. */
#pragma once

#include "cli/replay/match.h"

struct slot {
    uint32_t event;
    uint32_t round; /* the events of a round do not depend on each other; its messages come last */
};

/* Fills a slot for each event. */
gyre_status order_events(const struct matching *matching, struct slot *slots, struct error *error);
