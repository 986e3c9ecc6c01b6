/* A gyre_moe on the GPU: by pulling, and through the dispatch's kernels. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/moe_trial.h"
#include "conformance/suite.h"
#include "support/process.h"

enum {
    RECEIVED,
    FAILED
};

/* The job's variant is the emulator's effort, in KiB. A real GPU takes every case. */
static void check_results(const struct rank *self)
{
    struct rig_memory gpu;
    const size_t effort = (size_t)self->variant * KIB / (UNDER_SANITIZER ? 4 : 1);
    rig_memory_open(&gpu, self, rig_scale(0, effort));
    suite_check_moe(&gpu.memory);
    rig_close(&gpu.rig);
}

static void check_mistakes(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    suite_check_moe_mistakes(&gpu.memory);
    rig_close(&gpu.rig);
}

#define CASE(name, ...)                                                                            \
    Test(moe, name)                                                                                \
    {                                                                                              \
        rig_run(JOB(__VA_ARGS__));                                                                 \
    }

CASE(one_rank_conforms, check_results, 1, .variant = 256)
CASE(two_ranks_conform, check_results, 2, .variant = 256, .environment = rig_more_blocks)
CASE(five_ranks_conform, check_results, 5, .variant = 8, .environment = rig_more_blocks)
CASE(three_threads_conform, check_results, 3, .variant = 8, .threads = 3)
CASE(two_hosts_conform, check_results, 3, .variant = 64, .hosts = "aba", .settings = SMALL_SCRATCH)
CASE(ranks_without_peer_memory_conform, check_results, 2, .variant = 64,
     .settings = "gpu_peer=off " SMALL_SCRATCH)
CASE(mistakes_are_errors, check_mistakes, 2, .settings = SMALL_SCRATCH)
CASE(mistakes_are_errors_across_hosts, check_mistakes, 2, .hosts = "ab", .settings = SMALL_SCRATCH)

static const struct moe_shape buffered = {
    {.experts = 8, .top_k = 2, .max_tokens = 6, .hidden = 64, .dtype = GYRE_BF16},
    .has_tables = true,
    .uses_buffer = true};

/* One rank at a time runs a half, and waits for its stream, while the others do nothing. */
static void take_turns(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    struct moe_trial trial = moe_trial_open(&gpu.memory, buffered);
    for (int call = 0; call < 8; call++) {
        const int step = call / 4;
        const bool combines = call / 2 % 2, receives = call % 2;
        if (call % 4 == 0)
            moe_trial_load(&trial, step);
        for (int rank = 0; rank < self->size; rank++) {
            if (rank == self->rank)
                CHECK_OK(
                    moe_trial_run(&trial, combines, receives ? MOE_RECEIVE : MOE_SEND, WAY_PLAIN));
            rank_barrier(self);
        }
        if (receives)
            (combines ? moe_trial_check_sums : moe_trial_check_rows)(&trial, step);
    }
    moe_trial_close(&trial);
    rig_close(&gpu.rig);
}

CASE(no_half_waits_for_a_peers_receive, take_turns, 3)

/* Rank 0 is late to pull. By then rank 1's next dispatch has timed out, and its buffer is in other
 * use. The hold lets rank 0 submit before it can have heard of that. */
static void pull_too_late(const struct rank *self)
{
    struct rig_memory gpu;
    struct hold hold;
    rig_memory_open(&gpu, self, 0);
    struct moe_trial trial = moe_trial_open(&gpu.memory, buffered);
    moe_trial_load(&trial, 0);
    CHECK_OK(moe_trial_run(&trial, false, MOE_WHOLE, WAY_WAIT));
    moe_trial_check_rows(&trial, 0);
    CHECK_OK(moe_trial_run(&trial, true, MOE_SEND, WAY_WAIT));
    if (self->rank == 0) {
        hold_begin(&hold, gpu.rig.stream);
        CHECK_OK(moe_trial_submit(&trial, true, MOE_RECEIVE, GPU_OPTS(&gpu.rig, )));
        event_post(RECEIVED);
        event_await(FAILED, 1);
        hold_release(&hold);
        moe_trial_check_failed(&trial, true);
    } else {
        event_await(RECEIVED, 1);
        CHECK_OK(moe_trial_run(&trial, true, MOE_RECEIVE, WAY_WAIT));
        CHECK_OK(moe_trial_submit(&trial, false, MOE_WHOLE, GPU_OPTS(&gpu.rig, .timeout_ms = 50)));
        moe_trial_check_failed(&trial, false);
        rig_fill_bytes(&gpu.rig, gyre_moe_buffer(trial.moe), trial.results.bytes, 0x3c);
        rig_synchronize(&gpu.rig);
        event_post(FAILED);
    }
    CHECK_STATUS(gyre_comm_status(gpu.rig.comm), GYRE_ERR_TIMEOUT);
    moe_trial_close(&trial);
    rig_close(&gpu.rig);
}

CASE(a_buffer_that_was_reused_after_a_failure_gives_no_sum, pull_too_late, 2)
