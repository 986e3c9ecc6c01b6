#include "base/autotune.h"

enum {
    PERIOD = 64,
    TRIAL_START = 2,
    TRIAL_END = 4, /* the first use of a trial finds the caches as the other method left them */
    TIMED_EVERY = 8
};

bool autotuner_choose(struct autotuner *tuner)
{
    unsigned place = tuner->uses++ % PERIOD;
    if (place == TRIAL_START)
        tuner->tries_second = !tuner->prefers_second;
    return place >= TRIAL_START && place < TRIAL_END ? tuner->tries_second : tuner->prefers_second;
}

bool autotuner_wants_time(const struct autotuner *tuner)
{
    unsigned place = (tuner->uses - 1) % PERIOD;
    return place < TRIAL_END || place % TIMED_EVERY == 0;
}

void autotuner_learn(struct autotuner *tuner, bool was_second, uint64_t time, size_t bytes)
{
    /* A page fault or an interrupt only ever adds time, so a rise takes several uses. */
    uint64_t cost = time * MIB / bytes + 1, *known = &tuner->cost[was_second];
    *known = *known ? least(cost, *known + *known / 4 + 1) : cost;
    tuner->prefers_second = tuner->cost[true] && tuner->cost[true] < tuner->cost[false];
}
