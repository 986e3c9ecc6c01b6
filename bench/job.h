/* Places this process's ranks on threads and GPUs, and runs the benchmark on them. */
#pragma once

#include "bench/driver.h"
#include "cli/common/device.h"

/* Whether the choice of memory depends on there being a GPU. */
bool job_may_use_gpu(const struct options *options);

/* Settles MEMORY_AUTO, saying why if `aloud`. Fails if the options need a GPU that is not there. */
void job_choose_memory(struct options *options, const struct device_survey *survey, bool aloud);

/* Runs options.ranks ranks as threads or, with 0, one rank of a launcher's job. Returns the
 * process's exit status. Call it before the process has other threads. */
int job_run(const struct driver *driver, struct options options);
