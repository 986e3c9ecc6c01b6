/* The calls that each rank of a replay makes, and the times that they took. It is one block of
 * shared memory, so the ranks of a host need not read the trace again, and report their times with
 * no traffic beside the trace's own. Each rank writes only its own times. */
#pragma once

#include "base/error.h"
#include "cli/common/array.h"

#include <pthread.h>
#include <stdbool.h>

enum {
    BATCH_STEPS = 128 /* fewer than a group on the GPU can hold */
};

struct step {
    uint64_t bytes;  /* for the report */
    uint64_t count;  /* the call's; with varied blocks, the place of its arrays in `counts` */
    uint64_t offset; /* of a receive, in the output buffer */
    uint32_t group;
    int32_t peer; /* the root or the other end, as a place in the group */
    int32_t tag;
    uint8_t kind, dtype, reduction;
    bool varied;
    bool joins_next; /* the messages of a batch progress together */
};

/* A rank's share. Ranks that follow one file have the same steps. */
struct part {
    uint64_t first_step, step_count;
    uint64_t first_time;
    uint64_t in_bytes, out_bytes; /* of its buffers */
};

struct schedule_group {
    char name[64];
    uint32_t size; /* 0 if no step uses it */
    bool is_world;
};

struct schedule_shape {
    uint64_t ranks, groups, steps, counts, times;
};

struct schedule {
    int fd;
    size_t bytes;
    struct schedule_head {
        struct schedule_shape shape;
        bool warms_up;             /* the steps run twice */
        pthread_barrier_t barrier; /* for all ranks, if they share this memory */
    } * head;
    struct part *parts;
    struct step *steps;
    size_t *counts;
    uint64_t *times; /* nanoseconds for each step of each rank, then each rank's whole time */
    struct schedule_group *groups;
    uint32_t *places; /* by group and rank; or NOWHERE */
};

struct workload;

/* Reorders the workload's demands. On failure there is nothing to free. */
gyre_status schedule_make(struct schedule *schedule, struct workload *workload,
                          struct error *error);

/* For schedule_make: all zero but for the shape. Child processes inherit `fd`. */
struct schedule schedule_create(struct schedule_shape shape);
struct schedule schedule_open(int fd);
void schedule_free(struct schedule *schedule);
