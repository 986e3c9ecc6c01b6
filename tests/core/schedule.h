/* The order of a script's steps, with no regard to their data.
 *
 * A rank posts all of a round's receives at once, so a message can move as soon as its send starts,
 * even if nothing buffers it. A send that has finished proves nothing about its receiver. */
#pragma once

#include "script.h"

struct schedule {
    const struct script *script;
    struct line **order; /* one possible order of the sends, copies and reductions */
    size_t count;
    struct cursor *cursors; /* by rank */
};

/* Fails on a deadlock. Free it whatever the result. */
bool schedule_make(struct schedule *schedule, const struct script *script, struct error *flaw);
void schedule_free(struct schedule *schedule);

/* Whether no rank can finish before every other has started. */
bool schedule_check_hearing(const struct schedule *schedule, struct error *flaw);

/* Whether, in every possible order, `earlier` is done with its bytes before `later` touches its. */
bool schedule_precedes(const struct schedule *schedule, const struct line *earlier,
                       const struct line *later);
