/* What puts and gets between registered host buffers promise on every path. Each is the function of
 * a job of two ranks, of which rank 1 is the origin. */
#pragma once

#include "support/rank.h"

#define RMA_HOST_CASES(X)                                                                          \
    X(a_short_transfer_passes_a_long_one_of_another_key_only)                                      \
    X(a_cancellation_or_a_time_out_ends_one_transfer_alone)                                        \
    X(a_cancelled_put_is_not_called_safe_if_its_target_dies)                                       \
    X(notices_that_nobody_receives_hold_up_nothing_else_and_are_warned_of)                         \
    X(a_kept_key_reaches_nothing_outside_its_region_or_after_deregistration)                       \
    X(prepared_and_strided_blocks_arrive)

#define DECLARE_CASE(name) void name(const struct rank *self);
RMA_HOST_CASES(DECLARE_CASE)
#undef DECLARE_CASE

/* A job's variant, for the next function. */
enum {
    ONE_SIDED_PUTS = 1,
    ON_A_LATER_COMMUNICATOR = 2 /* than the one that the region was registered with */
};

void a_stopped_target_serves_a_region_after_its_first_use(const struct rank *self);

/* For a job without heartbeats, on a path where the target takes part in a put. */
void a_cancellation_that_is_never_confirmed_fails_the_communicator(const struct rank *self);
