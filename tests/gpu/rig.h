/* What a rank of a GPU test works with: a context, a stream, memory and a communicator.
 *
 * Ranks may be threads that share a context. There, a call that allocates, frees or instantiates
 * can wait for a peer's kernel that is waiting for this rank. So all memory is taken at the start,
 * and the functions here that make such calls stand between barriers, which all ranks must reach.
 *
 * With GPU_TESTS_EMULATED in the environment, the tests shrink to suit a driver that runs kernels
 * on the CPU. */
#pragma once

#include "gpu/app.h"
#include "support/job.h"

#include <criterion/criterion.h>

/* The least that Gyre accepts, so that a large message takes many chunks. */
#define SMALL_SCRATCH "gpu_scratch=4M"

/* A job's `environment`, for an emulated GPU with room for several blocks of each rank; and for one
 * that has no clusters as well. */
extern const char *const rig_more_blocks[], *const rig_no_clusters[];

/* job_run, with time limits that end a broken test's kernels, and enough hardware queues. */
void rig_run(const struct job *job);

bool rig_is_emulated(void);
size_t rig_scale(size_t on_a_gpu, size_t emulated);

struct rig {
    const struct rank *self;
    int rank;
    int size;
    CUstream stream;
    gyre_comm *comm;
    size_t one_shot_bytes, small_bytes; /* the longest all-reduces that take those kernels */
    unsigned comms_created;
    uint64_t hold_ms; /* for those that it creates from now on */

    /* GPU memory, and its twin in pinned host memory, both handed out to trials. */
    CUdeviceptr arena;
    unsigned char *mirror;
    size_t arena_bytes;
    size_t arena_used;
    int trials;
};

#define GPU_OPTS(rig, ...) GYRE_OPTS(.memory = GYRE_GPU, .stream = (rig)->stream, __VA_ARGS__)

/* Skips the test where there is no GPU. The bare rig has no communicator. */
struct rig rig_open(const struct rank *self);
struct rig rig_open_bare(const struct rank *self);
void rig_close(struct rig *rig);

/* A further communicator of ranks 0 to `size` - 1, which are the only ones that call. */
gyre_comm *rig_create_comm(struct rig *rig, int size);

/* Replaces the rig's communicator, which may have failed or be NULL. */
void rig_renew_comm(struct rig *rig);

/* Destroys the rig's communicator at once, with no barrier. */
void rig_destroy_comm(struct rig *rig);

/* Checks the GPU's path to each peer against the rank's settings and hosts. */
void rig_check_paths(const struct rig *rig);

void rig_synchronize(const struct rig *rig);

/* Waits for the rig's stream, and checks that all these bytes of GPU memory have that value. */
void rig_check_bytes(const struct rig *rig, const void *start, size_t bytes, unsigned char value);
void rig_fill_bytes(const struct rig *rig, void *start, size_t bytes, unsigned char value);

/* What the GPU has free, with all ranks at rest. */
size_t rig_free_bytes(const struct rig *rig);

/* Captures what the rig's stream is given between the two. */
void rig_begin_capture(const struct rig *rig);
CUgraphExec rig_end_capture(const struct rig *rig);
void rig_destroy_graph(const struct rig *rig, CUgraphExec graph);

/* Holds up `stream` until the hold, which must outlive that, is released. */
struct hold {
    _Atomic bool released;
};

void hold_begin(struct hold *hold, CUstream stream);
void hold_release(struct hold *hold);
