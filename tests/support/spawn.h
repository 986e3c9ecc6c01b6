/* Starts one process of a job. Private to the harness. */
#pragma once

#include "support/job.h"

#include <sys/types.h>

/* The process leads a new process group, writes to `output`, and dies with the calling thread.
 * Returns its id, or -1. */
pid_t spawn_process(const struct job *job, int first_rank, int job_memory_descriptor, int output);
