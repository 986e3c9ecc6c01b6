/* Finding the rank that has entered the fewest collectives, where not all pairs are connected. A
 * query spreads from contact to contact, and so does each better answer. The loop's thread. */
#pragma once

#include "core/op/comm_state.h"

/* The best answer so far. Zeroed at first. */
struct laggard {
    uint64_t query; /* the latest that this rank has heard of */
    int rank;
    uint64_t entered;
    uint64_t heard_at, heard_in; /* when this rank heard of that query, and in which collective */
};

/* `entered` is this rank's own count. The second returns false if the frame breaks the protocol. */
void laggard_ask(struct laggard *laggard, const struct comm_state *cstate, uint64_t entered);
bool laggard_on_frame(struct laggard *laggard, const struct comm_state *cstate, uint64_t entered,
                      struct reader *head);

/* A rank that is known not to have entered that collective, or NO_PEER. */
static inline int laggard_before(const struct laggard *laggard, uint64_t sequence)
{
    bool is_known = laggard->query > 0 && laggard->heard_in == sequence;
    return is_known && laggard->entered < sequence ? laggard->rank : NO_PEER;
}
