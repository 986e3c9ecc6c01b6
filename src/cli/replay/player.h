/* Runs a schedule's steps on Gyre, and fills in their times. A failure ends the process. Main
 * thread. */
#pragma once

#include "cli/replay/schedule.h"

struct local_ranks {
    int first_rank, rank_count; /* of this process; several are threads */
    int first_gpu, gpu_count;   /* no GPU means host memory */
    bool has_launcher;          /* the ranks share no schedule, so rank 0 collects the times */
};

void player_run(const struct schedule *schedule, struct local_ranks local);
