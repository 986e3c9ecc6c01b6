/* A stream whose kernels wait, with no deadline, for a rank that will never launch its own. */
#pragma once

#include "gpu/trial.h"
#include "host/tally.h"

/* What is at the head of the stream. The rest is queued behind it. */
enum stuck_head {
    STUCK_EAGER_ONE_SHOT,
    STUCK_EAGER_TWO_SHOT,
    STUCK_REPLAYED_ONE_SHOT,
    STUCK_REPLAYED_TWO_SHOT,
    STUCK_HEADS
};

struct stuck {
    struct gpu_trial trial;
    CUgraphExec graph;
    bool launched;
    gyre_request *request; /* of the eager call */
    struct tally eager;
    struct tally notified;
};

/* All ranks call it, and it returns once all but `absent` are stuck. */
void stuck_begin(struct stuck *stuck, struct rig *rig, enum stuck_head head, int absent);

/* Checks that the stream is released, that all completions blame `peer`, that later replays end
 * and later calls fail, and that the output is poisoned. All living ranks call it,
 * the absent one too. */
void stuck_end(struct stuck *stuck, gyre_status status, int peer);
