/* What a rank of a job (job.h) knows and can do. Only the last three functions use Gyre. */
#pragma once

#include "gyre.h"

#include <stdbool.h>

enum {
    JOB_MAX_RANKS = 64,
    JOB_EVENTS = 64,
    JOB_SHARED_BYTES = 65536
};

struct rank {
    int rank;
    int size;
    const char *address;     /* a loopback "host:port" that is reserved for this job */
    const char *settings;    /* what this process gives, or is to give, to gyre_init */
    const int *host_of_rank; /* numbered in order of appearance */
    int variant;
    const void *argument;
    void *shared; /* JOB_SHARED_BYTES, zero at first, that all ranks see */
};

typedef void rank_function(const struct rank *self);

/* Waits for every rank that has not returned or been killed or stopped. */
void rank_barrier(const struct rank *self);

/* Copies up to 1 KiB from `root` to the others. All ranks call it. */
void rank_broadcast(const struct rank *self, int root, void *data, size_t bytes);

/* Counters, numbered below JOB_EVENTS, that any thread of the job may raise or wait for. */
void event_post(int event);
void event_await(int event, unsigned count);
unsigned event_count(int event);

/* These act on the whole process of `rank`, and return when it has died, stopped or exited. A rank
 * may kill itself. A death by rank_kill does not fail the job. */
void rank_kill(int rank);
void rank_stop(int rank);
void rank_resume(int rank);
void rank_await_exit(int rank);

/* All that this process has written to stdout and stderr. The caller frees it. */
char *rank_output(void);

/* How often this process has printed `part`. */
int rank_count_output(const char *part);

/* Ends the job and reports the test as skipped. scripts/check-skips judges the reason. */
#define SKIP_MARK "skipped: "
_Noreturn void rank_skip(const char *reason);

/* This rank's place at the job's address, with a key, listening on loopback. */
gyre_comm_spec rank_spec(const struct rank *self);

/* Creates a communicator of all ranks from `spec`, or from rank_spec, and checks that it worked.
 * In a job `by_id`, the last rank first makes an id, which replaces the address and the key. */
gyre_comm *rank_create_comm_from(const struct rank *self, gyre_comm_spec spec);
gyre_comm *rank_create_comm(const struct rank *self);
