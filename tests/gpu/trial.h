/* One all-reduce of GPU buffers between guard bytes, with the result that the reference expects. */
#pragma once

#include "gpu/rig.h"

/* A stretch of the rig's arena: guard bytes, data, guard bytes. */
struct slot {
    size_t start;
    size_t data;
    size_t end;
};

struct gpu_trial {
    /* Chosen by the test. */
    size_t count;
    gyre_dtype dtype;
    gyre_op op;
    bool in_place;
    bool aligned; /* otherwise the seed gives each rank and buffer its own alignment */
    unsigned seed;
    /* Makes the `period` elements that a rank's input repeats. The default is random data. */
    void (*fill)(const struct gpu_trial *trial, int rank, void *elements);
    size_t period;

    struct rig *rig;
    struct slot in;
    struct slot out;
    unsigned char *input_period;
    unsigned char *expected_period;
};

#define GPU_TRIAL(count_, dtype_, ...)                                                             \
    ((struct gpu_trial){.count = (count_), .dtype = (dtype_), .op = __VA_ARGS__})

/* Sums of f32 that take the one-shot and the two-shot kernel. */
struct gpu_trial gpu_trial_small(unsigned seed);
struct gpu_trial gpu_trial_large(const struct rig *rig, unsigned seed);

/* Takes buffers and fills them. This and the other functions that copy wait for the rig's stream.
 */
void gpu_trial_prepare(struct gpu_trial *trial, struct rig *rig);

/* Fills the same buffers with the next seed's data, as a graph needs. */
void gpu_trial_refill(struct gpu_trial *trial);

/* On the rig's communicator; the second with no completion, and checking that it was accepted. */
gyre_status gpu_trial_submit(const struct gpu_trial *trial, const gyre_opts *opts);
void gpu_trial_enqueue(const struct gpu_trial *trial);

void *gpu_trial_in(const struct gpu_trial *trial);
void *gpu_trial_out(const struct gpu_trial *trial);

/* Checks the output bit for bit, and that nothing else was written. */
void gpu_trial_check(const struct gpu_trial *trial);

/* The same for an output of all-ones bits. */
void gpu_trial_check_poison(const struct gpu_trial *trial);

/* Both give the buffers back. The first makes the whole check; the second ignores the output. */
void gpu_trial_verify(struct gpu_trial *trial);
void gpu_trial_discard(struct gpu_trial *trial);

/* Prepares, enqueues and verifies; the second does so for a small and a large trial. */
void gpu_trial_run(struct gpu_trial trial, struct rig *rig);
void gpu_trial_run_both(struct rig *rig);

/* Registers the arena, and has all ranks map each other's. */
gyre_region *rig_register_arena(struct rig *rig);
