/* Turns bursts into a row's times. All ranks call these together, and get the same figures. */
#pragma once

#include "bench/burst.h"
#include "bench/report.h"

/* Between two of these, ranks either all make calls or all prepare. A rank that allocates or copies
 * can be held up by the kernel of another that is already waiting for it. */
void timing_barrier(struct rank *rank);

/* One call on the GPU, outside any graph. A library may connect or allocate in its first call of a
 * size, which a capture would forbid. */
void timing_call_once(struct rank *rank, const struct call *call);

/* burst_run between two barriers. Returns the slowest rank's time. */
uint64_t timing_run(const struct burst *burst, size_t repeats, uint64_t *times);

/* The mean and the percentiles of repeated bursts, after a warm-up. */
void timing_take_steady(const struct burst *burst, struct row *row);

/* Leaves what the calls add to a chain, given the steady times of the chain without them. */
void timing_subtract(struct row *chain, const struct row *bare);

/* These three add to a row that has its steady times. */
void timing_take_submit(const struct burst *single, struct row *row);
void timing_take_single(const struct burst *single, struct row *row); /* each after a barrier */
void timing_take_after_idle(const struct burst *single, struct row *row);

/* A communicator's first call, plus the `opening` nanoseconds that came before it. */
void timing_take_first(const struct burst *single, uint64_t opening, struct row *row);
