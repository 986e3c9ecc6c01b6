/* Starts a job's ranks as child processes and sees them all end. Main thread. */
#pragma once

#include "base/clock.h"
#include "cli/common/device.h"

#define LAUNCH_GRACE (2 * SECOND)
#define LAUNCH_RESTARTS 3

struct launch {
    int ranks;
    int hosts;           /* if not 0, runs of neighbouring ranks pretend to be on this many */
    const char *program; /* looked for in PATH */
    char **arguments;    /* from the program's name to a NULL */
    bool keep_going;
    int restarts;   /* how often each rank that fails is started again */
    uint64_t grace; /* from SIGTERM to SIGKILL */
};

/* The path of the running program, for a command that is its own ranks. */
char *launch_own_program(void);

/* Asks in a child: a process that has started CUDA has threads, so it cannot launch ranks, and it
 * holds one of MPS's few places for clients. */
struct device_survey launch_survey_gpus(void);

/* Returns the exit status for the job. It takes over the process's signals, environment and
 * children, so the process has one thread and exits afterwards. */
int launch_job(const struct launch *launch);
