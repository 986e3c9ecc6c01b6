/* Jobs that write traces into a folder of their own, and their ranks' view of the files. */
#pragma once

#include "format/trace_format.h"
#include "support/job.h"

enum {
    MOST_COMMUNICATORS = 8,
    MOST_MEMBERS = 8
};

struct traced {
    struct trace_rank rank;
    struct trace_clock clock;
    struct trace_communicator communicators[MOST_COMMUNICATORS + 1]; /* by number */
    int32_t members[MOST_COMMUNICATORS + 1][MOST_MEMBERS];
    uint32_t communicator_count;
    struct trace_operation *operations; /* the caller frees them */
    size_t count;
    uint64_t dropped;
    struct trace_failure failure; /* the last */
    bool ended, cut;
};

/* Gives the job to `run` with the prefix FOLDER/t, and the folder as its argument. */
void traced_run(const struct job *job, void (*run)(const struct job *job));

struct path {
    char text[256];
};

/* FOLDER/t.RANK`more`.gtrace */
struct path traced_path(const struct rank *self, int rank, const char *more);

/* Checks the order of the records, and that each operation's times rise. */
struct traced traced_read(struct path path);

/* Waits until the file has at least `count` operations. */
void traced_await(struct path path, size_t count);

/* Compares all but the times and the group. */
void traced_check(const struct trace_operation *found, struct trace_operation expected);

enum {
    HELD,
    RELEASED
};

/* A callback that posts the event HELD, and keeps the progress thread until RELEASED. */
void traced_hold_the_loop(const gyre_result *result, void *user);
