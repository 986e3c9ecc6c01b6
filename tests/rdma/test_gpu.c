/* GPU buffers over RDMA. The GPU is the emulator's, whose memory Soft-RoCE can pin by its address,
 * as a NIC does through peermem. */
#include "base/util.h"
#include "conformance/rma.h"
#include "conformance/suite.h"
#include "gpu/rig_memory.h"
#include "gpu/trial.h"
#include "messages/gpu_payload.h"
#include "rdma/copy_spy.h"
#include "rdma/guest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REASON_BYTES = 512
};

#define SMALL "rdma=on rdma_device=rxe0 scratch=1M " SMALL_SCRATCH

static void conform(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 2 * KIB);
    gpu.memory.longest = 256 * KIB;
    suite_check_results(&gpu.memory);
    rig_close(&gpu.rig);

    char *log = rank_output();
    CHECK_CONTAINS(log, "takes GPU memory by dma-buf: Operation not supported");
    free(log);
}

Test(rdma_gpu, the_direct_path_conforms_after_dma_buf_is_refused)
{
    rig_run(JOB(conform, 2, .hosts = "ab", .settings = SMALL " gpudirect=on log=debug"));
}

Test(rdma_gpu, the_direct_path_conforms_with_the_flushes_that_ampere_needs)
{
    rig_run(JOB(conform, 2, .hosts = "ab", .settings = SMALL " gpudirect=on log=debug",
                .environment = (const char *[]){"EMULATOR_CLUSTERS=0", NULL}));
}

/* A GPU region without a queue refuses all that its target would have to copy. */
static void put_and_get(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    struct memory_functions own = *gpu.memory.functions;
    rig_memory_take_from_driver(&own);
    gpu.memory.functions = &own;
    struct transfer_site site = {self,
                                 gpu.rig.comm,
                                 &gpu.memory,
                                 &gpu.memory,
                                 .bytes = 400 * KIB,
                                 .registers_buffers = true,
                                 .without_queue = self->variant};
    rma_check_results(&site);
    rma_check_deregistration(&site);
    rma_check_cancellation(&site);
    rig_close(&gpu.rig);
}

Test(rdma_gpu, blocks_go_straight_between_gpus)
{
    rig_run(JOB(put_and_get, 2, .hosts = "ab", .settings = SMALL " gpudirect=on", .variant = true));
}

Test(rdma_gpu, blocks_go_through_host_memory_by_default)
{
    rig_run(JOB(put_and_get, 2, .hosts = "ab", .settings = SMALL));
}

/* Rails, short slots and lent rings all carry some of this. The emulated kernels have threads of
 * their own, and the device copies inside the guest's kernel. */
static void watch_for_copies(const struct rank *self)
{
    const size_t bytes = 1500 * KIB, by_host = 64 * KIB;
    struct rig rig = rig_open(self);
    const size_t before = copy_spy_bytes();
    const uint64_t by_tcp = guest_loopback_bytes();
    gpu_trial_run(GPU_TRIAL(bytes / 2, GYRE_BF16, GYRE_SUM), &rig);
    gpu_trial_run(GPU_TRIAL(2 * KIB, GYRE_F32, GYRE_SUM), &rig);
    gpu_step_run(&rig, bytes);
    gpu_step_run(&rig, 4 * KIB);
    CHECK_EQUAL(copy_spy_bytes() - before, 0);
    CHECK(guest_loopback_bytes() - by_tcp < bytes / 16);

    /* The spy does see those of plain host buffers. */
    char *buffer = calloc(1, by_host);
    CHECK_OK(gyre_broadcast(rig.comm, buffer, buffer, by_host, GYRE_U8, 0, NULL));
    CHECK(rig.rank == 2 || copy_spy_bytes() - before >= by_host / 4);
    free(buffer);
    rig_close(&rig);
}

Test(rdma_gpu, the_cpu_copies_no_payload_through_host_memory_or_direct)
{
    rig_run(JOB(watch_for_copies, 3, .hosts = "abb", .settings = SMALL));
    rig_run(JOB(watch_for_copies, 2, .hosts = "ab", .settings = SMALL " gpudirect=on"));
}

/* What is wrong at rank 1, and how it says so. */
struct flaw {
    char level[4]; /* of EMULATOR_GPUDIRECT */
    char reason[48];
};

static void keep_refusal(const gyre_fact *fact, void *user)
{
    if (strcmp(fact->name, "direct") == 0 && fact->remedy[0])
        (void)snprintf(user, REASON_BYTES, "%s", fact->reason);
}

static void check_survey(const struct rig *rig, const struct flaw *flaw)
{
    char reason[REASON_BYTES] = "";
    CHECK_OK(gyre_comm_survey(rig->comm, rig->rank == 1 ? 0 : 1, GYRE_GPU, keep_refusal, reason));
    if (rig->rank == 1)
        CHECK_CONTAINS(reason, flaw->reason[0] ? flaw->reason : "GYRE_GPUDIRECT is off");
    else
        CHECK_CONTAINS(reason, "rank 1 has opened no GPU memory");
}

static void go_round_rank_1(const struct rank *self)
{
    const struct flaw *flaw = self->argument;
    if (self->rank == 1) /* NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread exists yet */
        CHECK_EQUAL(setenv("EMULATOR_GPUDIRECT", flaw->level, 1), 0);
    CHECK_OK(gyre_init(self->settings));
    struct rig rig = rig_open(self);
    for (int peer = 0; peer < self->size; peer++) {
        const char *path = NULL;
        if (peer == self->rank)
            continue;
        CHECK_OK(gyre_comm_path(rig.comm, peer, GYRE_HOST, &path));
        CHECK_TEXT(path, "rdma");
        CHECK_OK(gyre_comm_path(rig.comm, peer, GYRE_GPU, &path));
        CHECK_TEXT(path, peer == 1 || self->rank == 1 ? "relay" : "direct");
    }
    check_survey(&rig, flaw);
    gpu_trial_run(GPU_TRIAL(40009, GYRE_F32, GYRE_SUM), &rig);
    rig_close(&rig);
    CHECK_OK(gyre_finalize());

    char *log = rank_output();
    if (self->rank == 1 && flaw->reason[0])
        CHECK_CONTAINS(log, flaw->reason);
    else
        CHECK_TEXT(log, "");
    free(log);
}

static void run_with(struct flaw flaw, int size, const char *rank_1_settings)
{
    rig_run(JOB(go_round_rank_1, size, .hosts = size == 2 ? "ab" : "abc", .manual_init = true,
                .settings = SMALL,
                .rank_settings = {"gpudirect=on", rank_1_settings, "gpudirect=on"},
                .argument = &flaw, .argument_bytes = sizeof flaw));
}

Test(rdma_gpu, by_default_a_rank_goes_through_host_memory)
{
    run_with((struct flaw){"3", ""}, 2, NULL);
}

Test(rdma_gpu, a_gpu_without_gpudirect_falls_back)
{
    run_with((struct flaw){"0", "has no GPUDirect RDMA"}, 2, "gpudirect=on");
}

Test(rdma_gpu, a_gpu_that_does_not_order_writes_falls_back)
{
    run_with((struct flaw){"1", "does not promise"}, 2, "gpudirect=on");
}

Test(rdma_gpu, writes_that_go_astray_are_caught_and_the_other_pair_stays_direct)
{
    run_with((struct flaw){"2", "never reached the GPU"}, 3, "gpudirect=on");
}
