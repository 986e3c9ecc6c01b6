/* What a collective is given and what it should make of that, by gyre.h and docs/numerics.md alone.
 * Nothing else in the checker knows one collective from another. */
#pragma once

#include "site.h"
#include "symbols.h"

#include "core/plan/plan.h"

/* One collective, on all ranks. */
struct exercise {
    const struct site *site;
    /* With CALL_VARIED blocks have from none to all of `count`, in a different order and with
     * different gaps on each rank. */
    struct op_desc desc;
    size_t scratch_bytes; /* for one round */
};

/* One rank's part in it. It points into itself. */
struct question {
    struct problem problem;
    struct call call;
    struct extent in_blocks[MAX_RANKS], out_blocks[MAX_RANKS];
};

void goal_pose(struct question *question, const struct exercise *exercise, int rank);

struct goal {
    struct sheet given, wanted;  /* the input, and the output */
    size_t shifts[AREA_OUT + 1]; /* in place: where each starts in the one buffer */
};

/* Returns a goal for each rank. */
struct goal *goals_make(const struct exercise *exercise, struct terms *terms);
void goals_free(struct goal *goals, int size);

bool goal_allows_in_place(const struct exercise *exercise);
