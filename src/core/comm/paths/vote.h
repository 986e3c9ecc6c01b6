/* Running a range of stages. Every rank sends its vote to every other, so all get the same result
 * with no leader, and a vote also says that the rank's work in that stage is done. The loop's
 * thread. */
#pragma once

#include "core/comm/paths/stage.h"

/* Ends in the range's `conclude`, which finds `agreement.result`, unless the communicator fails. */
void vote_start(gyre_comm *comm, const struct stage_range *range, uint64_t subject);
bool vote_on_frame(struct peer *peer, struct reader *head);
void vote_proceed(gyre_comm *comm);  /* as far as the votes and departures allow */
void vote_end_wait(gyre_comm *comm); /* the work that a stage's `wait` began is over */
