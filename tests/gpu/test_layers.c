/* The collectives of a model's layers, and a scale in GPU memory. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/suite.h"
#include "host/tally.h"
#include "support/process.h"

/* The job's variant is the emulator's effort, in KiB. A real GPU takes every case. */
static void check_layers(const struct rank *self)
{
    struct rig_memory gpu;
    size_t effort = (size_t)self->variant * KIB / (UNDER_SANITIZER ? 4 : 1);
    rig_memory_open(&gpu, self, rig_scale(0, effort));
    suite_check_rmsnorm(&gpu.memory);
    suite_check_dispatch(&gpu.memory);
    suite_check_gpu_scale(&gpu.memory);
    rig_close(&gpu.rig);
}

#define CONFORMS(name, ...)                                                                        \
    Test(layers, name)                                                                             \
    {                                                                                              \
        rig_run(JOB(check_layers, __VA_ARGS__));                                                   \
    }

CONFORMS(one_rank_conforms, 1, .variant = 16)
CONFORMS(two_ranks_conform, 2, .variant = 72)
CONFORMS(three_ranks_conform_with_the_least_scratch, 3, .variant = 128, .settings = SMALL_SCRATCH)
CONFORMS(five_ranks_conform, 5, .variant = 16)
CONFORMS(two_hosts_conform, 3, .variant = 32, .hosts = "aba", .settings = SMALL_SCRATCH)

/* Long enough that the peers write the sums straight into our output. */
static void normalise_open_buffers(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    rig_memory_take_from_gyre(&gpu);
    suite_check_one_rmsnorm(&gpu.memory, gpu.rig.small_bytes / (16 * KIB) + 2);
    rig_close(&gpu.rig);
}

Test(layers, buffers_from_gyre_alloc_are_normalised)
{
    rig_run(JOB(normalise_open_buffers, 3, .settings = SMALL_SCRATCH));
}

static void normalise_alone(struct rig *rig, size_t tokens, size_t hidden)
{
    check_context("%zu rows of %zu, without rank 1", tokens, hidden);
    unsigned char *rows = app_pointer(rig->arena);
    unsigned char *residual = rows + 2 * MIB, *weight = rows + 4 * MIB;
    gyre_result result = GYRE_RESULT_INIT;
    rig_renew_comm(rig);
    if (rig->rank == 0) {
        CHECK_OK(gyre_allreduce_rmsnorm(rig->comm, rows, residual, weight, rows, residual, tokens,
                                        hidden, GYRE_BF16, 1, GPU_OPTS(rig, .timeout_ms = 50)));
        gyre_stream_notify(rig->stream, &rig->comm, 1, GYRE_OPTS(.result = &result));
    } else {
        gyre_comm_watch(rig->comm, GYRE_OPTS(.result = &result));
    }
    tally_check_blame(&result, GYRE_ERR_TIMEOUT, 1);
    rig_synchronize(rig);
}

/* By pieces, long pieces and rows, and with words that are not whole. On a GPU the second shape has
 * empty pieces, whose blocks wait for their own rank's, and must not blame it. */
static void normalise_without_a_peer(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    normalise_alone(&rig, 1, rig_scale(4096, 8));
    normalise_alone(&rig, 1, 5124);
    normalise_alone(&rig, rig_scale(33, 1), rig_scale(4096, 16));
    normalise_alone(&rig, rig_scale(128, 4), 4096);
    normalise_alone(&rig, 2, 4097);
    rig_close(&rig);
}

Test(layers, every_fused_kernel_ends_at_its_deadline_and_names_the_absent_rank)
{
    rig_run(JOB(normalise_without_a_peer, 2));
}
