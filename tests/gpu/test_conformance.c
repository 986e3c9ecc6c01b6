/* The suite of tests/conformance on GPU buffers, over peer memory and the proxy. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/suite.h"
#include "support/process.h"

#include <stdlib.h>

/* A job's variant, which counts on a real GPU. The emulator always takes a small share. */
enum extent {
    A_SHARE,
    EVERY_CASE
};

static size_t effort_for(const struct rank *self)
{
    if (rig_is_emulated())
        return UNDER_SANITIZER ? 8 * KIB : 24 * KIB;
    return self->variant == EVERY_CASE ? 0 : 512 * KIB;
}

/* Every call has been made, but rank 0's stream has yet to reach its own. */
static void hold_up_a_barrier(struct rig *rig)
{
    check_context("a barrier behind a held stream");
    struct hold hold;
    if (rig->rank == 0)
        hold_begin(&hold, rig->stream);
    CHECK_OK(gyre_barrier(rig->comm, GPU_OPTS(rig, )));
    rank_barrier(rig->self);
    process_sleep_ms(10); /* so that a barrier that does not wait has most likely ended */
    CHECK_EQUAL(libcuda.cuStreamQuery(rig->stream), CUDA_ERROR_NOT_READY);
    rank_barrier(rig->self);
    hold_release(&hold);
    rig_synchronize(rig);
    CHECK_OK(gyre_comm_status(rig->comm));
}

static void check_results(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, effort_for(self));
    suite_check_refusals(&gpu.memory);
    suite_check_results(&gpu.memory);
    if (!getenv("CUDA_LAUNCH_BLOCKING")) /* NOLINT(concurrency-mt-unsafe): none is set */
        hold_up_a_barrier(&gpu.rig);
    rig_close(&gpu.rig);
}

#define CONFORMS(name, ...)                                                                        \
    Test(conformance, name)                                                                        \
    {                                                                                              \
        rig_run(JOB(check_results, __VA_ARGS__, .timeout_ms = 120000));                            \
    }

static const char *const blocking[] = {"CUDA_LAUNCH_BLOCKING=1", NULL};
static const char *const one_queue[] = {"CUDA_DEVICE_MAX_CONNECTIONS=1", NULL};

CONFORMS(one_rank_conforms, 1)
CONFORMS(two_ranks_conform_over_peer_memory, 2, .variant = EVERY_CASE)
CONFORMS(five_ranks_conform_over_peer_memory, 5, .settings = SMALL_SCRATCH)
CONFORMS(eight_threads_conform_over_peer_memory, 8, .threads = 8)
CONFORMS(three_ranks_conform_without_peer_memory, 3, .settings = "gpu_peer=off")
CONFORMS(two_ranks_conform_over_tcp_on_epoll, 2, .settings = "transport=tcp loop=epoll")
CONFORMS(hosts_of_one_and_three_conform, 4, .hosts = "abbb", .variant = EVERY_CASE)
CONFORMS(hosts_of_three_and_four_conform, 7, .hosts = "aaabbbb")
CONFORMS(interleaved_hosts_conform_with_the_least_scratch, 4, .hosts = "abab",
         .settings = SMALL_SCRATCH " scratch=256K")
CONFORMS(three_hosts_conform_with_blocking_launches, 4, .hosts = "abcb", .environment = blocking)
CONFORMS(two_hosts_conform_with_one_hardware_queue, 3, .hosts = "aab", .environment = one_queue)
CONFORMS(five_ranks_apart_conform, 5, .hosts = "edcba")

static void check_disagreements(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    suite_check_disagreements(&gpu.memory);
    rig_close(&gpu.rig);
}

Test(conformance, every_rank_hears_of_a_mismatch_with_kernels_that_do_not_overlap)
{
    rig_run(JOB(check_disagreements, 2, .settings = SMALL_SCRATCH " gpu_overlap=off"));
}

Test(conformance, every_rank_hears_of_a_mismatch_over_peer_memory)
{
    rig_run(JOB(check_disagreements, 3, .settings = SMALL_SCRATCH));
}

Test(conformance, every_rank_hears_of_a_mismatch_across_hosts)
{
    rig_run(JOB(check_disagreements, 3, .hosts = "abb", .settings = SMALL_SCRATCH));
}

static void check_huge_messages(const struct rank *self)
{
    if (rig_is_emulated())
        rank_skip("the emulator is too slow for 4 GiB");
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    CUdeviceptr buffer = 0;
    CHECK_CUDA(cuMemAlloc(&buffer, SUITE_HUGE_BYTES));
    suite_check_huge_messages(&gpu.memory, app_pointer(buffer));
    CHECK_CUDA(cuMemFree(buffer));
    rig_close(&gpu.rig);
}

Test(conformance, counts_and_offsets_above_4_gib_work)
{
    rig_run(JOB(check_huge_messages, 2));
}
