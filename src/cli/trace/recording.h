/* One run's files from GYRE_TRACE, joined: the ranks have distinct numbers, a communicator is one
 * thing for all its members, and the clocks are aligned. Main thread. */
#pragma once

#include "base/error.h"
#include "cli/trace/paths.h"
#include "format/trace_format.h"

/* A communicator as one file describes it. */
struct membership {
    uint64_t token;
    uint32_t number, place, size;
    uint32_t communicator; /* in the recording */
    char *name;
    int32_t *members; /* their ranks in the file's world */
};

/* A failure, or a count of dropped records. */
struct incident {
    uint64_t time;
    char *text;
};

struct operation {
    struct trace_operation as_traced;
    uint32_t communicator; /* in the recording */
    uint32_t place;        /* the rank's, in that */
    bool is_in_gap;        /* a collective that a member's file lacks, though it has later ones */
};

struct rank_file {
    const char *path;
    struct trace_rank about;
    struct trace_clock clock; /* its first */
    ARRAY(struct membership) memberships;
    ARRAY(struct incident) incidents;
    ARRAY(struct operation) operations;
    uint32_t rank;  /* in the recording */
    uint64_t shift; /* added to a time, with wrapping, gives nanoseconds since the run began */
};

struct communicator {
    const char *name;
    uint32_t size;
    uint32_t present;
    uint32_t *ranks; /* by place; NOWHERE for a member that no file identifies */
};

/* One rank's part in an operation. */
struct party {
    const struct rank_file *file;
    struct operation *operation;
};

struct recording {
    ARRAY(struct rank_file) files; /* by rising rank */
    uint32_t ranks;                /* those without a file included */
    ARRAY(struct communicator) communicators;
    /* The collectives that succeeded, with the parties to each one side by side. */
    ARRAY(struct party) collectives;
    uint32_t runs; /* in the files, this one included */
};

/* `run` counts from the oldest; 0 is the latest. It keeps the paths. `recording` is to be freed
 * either way. */
gyre_status recording_load(struct recording *recording, const path_list *paths, uint32_t run,
                           struct error *error);
void recording_free(struct recording *recording);

/* The end, in `collectives`, of the one that begins at `first`. */
uint32_t recording_collective_end(const struct recording *recording, uint32_t first);

/* Chakra's `comm_size`: the rank's input, or the root's where only that has one. */
uint64_t recording_size(const struct recording *recording, const struct operation *operation);

/* For recording_load. A file that lacks its first records gets no memberships. */
gyre_status rank_file_read(struct rank_file *file, struct error *error);
void rank_file_free(struct rank_file *file);
void recording_align_clocks(struct recording *recording);
