/* GPU work after a failure, and the warning about a kernel that waits long. */
#include "conformance/suite.h"
#include "gpu/rig_memory.h"
#include "gpu/trial.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

enum {
    WARNED,
    SHRUNK
};

enum ending {
    KILLED,
    HUNG, /* it lives, but launches nothing */
    MISMATCHED
};

static void check_sums(struct rig *rig)
{
    struct rank as_shrunk = *rig->self;
    const struct rank *whole = rig->self;
    rig->rank = as_shrunk.rank = gyre_comm_rank(rig->comm);
    rig->size = as_shrunk.size = gyre_comm_size(rig->comm);
    rig->self = &as_shrunk;
    gpu_trial_run_both(rig);
    rig->self = whole;
}

static void fail_and_shrink(const struct rank *self)
{
    const int culprit = 0;
    const enum ending ending = (enum ending)self->variant;
    struct rig rig = rig_open(self);
    gyre_comm *old = rig.comm;
    struct gpu_trial trial = gpu_trial_large(&rig, 1);
    gpu_trial_run_both(&rig);
    gpu_trial_prepare(&trial, &rig);
    rank_barrier(self);

    if (self->rank == culprit && ending == KILLED)
        rank_kill(culprit);
    if (self->rank == culprit && ending == MISMATCHED)
        gyre_barrier(old, GPU_OPTS(&rig, ));
    for (int i = 0; i < 3 && self->rank != culprit; i++)
        gpu_trial_submit(&trial, GPU_OPTS(&rig, .timeout_ms = ending == HUNG ? 200 : 0));
    CHECK(gyre_comm_watch(old, NULL) != GYRE_OK);
    rig_synchronize(&rig);
    gpu_trial_discard(&trial);

    if (self->rank != culprit || ending == MISMATCHED) {
        uint64_t resume_point = 0;
        CHECK_OK(gyre_comm_shrink(
            old, GYRE_SHRINK_SPEC(.exclude = &culprit, .exclude_count = ending == HUNG), &rig.comm,
            NULL));
        CHECK_EQUAL(gyre_comm_size(rig.comm), self->size - (ending != MISMATCHED));
        CHECK_OK(gyre_comm_resume_point(rig.comm, GYRE_GPU, &resume_point));
        CHECK_EQUAL(resume_point, 2);
        CHECK(gyre_comm_status(old) != GYRE_OK);
        check_sums(&rig);
        CHECK_OK(gyre_comm_destroy(old));
    }
    rig_close(&rig);
}

Test(recovery, the_survivors_of_a_kill_go_on_with_their_gpus)
{
    rig_run(JOB(fail_and_shrink, 3, .settings = SMALL_SCRATCH, .variant = KILLED));
}

Test(recovery, the_survivors_of_a_kill_go_on_over_the_proxy)
{
    rig_run(JOB(fail_and_shrink, 3, .hosts = "abc", .settings = SMALL_SCRATCH, .variant = KILLED));
}

Test(recovery, the_survivors_go_on_without_a_rank_whose_gpu_hangs)
{
    rig_run(JOB(fail_and_shrink, 3, .settings = SMALL_SCRATCH, .variant = HUNG));
}

Test(recovery, all_ranks_go_on_after_a_mismatch)
{
    rig_run(JOB(fail_and_shrink, 3, .settings = SMALL_SCRATCH, .variant = MISMATCHED));
}

static void lose_an_expert_rank(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    suite_check_moe_survives_a_kill(&gpu.memory, self->variant);
    gpu.rig.comm = gpu.memory.comm;
    rig_close(&gpu.rig);
}

Test(recovery, a_moe_goes_on_without_a_killed_rank)
{
    for (int in_combine = 0; in_combine < 2; in_combine++)
        rig_run(JOB(lose_an_expert_rank, 3, .settings = SMALL_SCRATCH, .variant = in_combine));
    rig_run(JOB(lose_an_expert_rank, 3, .hosts = "aab", .settings = SMALL_SCRATCH));
}

static void replay_three_times(struct rig *rig)
{
    rig_begin_capture(rig);
    CHECK_OK(gyre_barrier(rig->comm, GPU_OPTS(rig, )));
    CUgraphExec graph = rig_end_capture(rig);
    for (int i = 0; i < 3; i++)
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    rig_destroy_graph(rig, graph);
}

/* After an abort the last rank is left out, and comes back as a newcomer. */
static void abort_shrink_and_grow(const struct rank *self)
{
    const int outcast = self->size - 1;
    struct rig rig = rig_open(self);
    gyre_comm *old = rig.comm;
    uint64_t resume_point = 0;
    replay_three_times(&rig);
    CHECK_OK(gyre_comm_abort(old));
    if (self->rank == outcast) {
        gyre_comm_spec spec = rank_spec(self);
        spec.name = "gpu-1";
        spec.use_gpu = 1;
        event_await(SHRUNK, (unsigned)outcast);
        CHECK_OK(gyre_comm_create(&spec, &rig.comm, NULL));
    } else {
        CHECK_OK(gyre_comm_shrink(old, GYRE_SHRINK_SPEC(.exclude = &outcast, .exclude_count = 1),
                                  &rig.comm, NULL));
        CHECK_OK(gyre_comm_destroy(old));
        CHECK_OK(gyre_comm_resume_point(rig.comm, GYRE_GPU, &resume_point));
        CHECK_EQUAL(resume_point, 3);
        check_sums(&rig);
        event_post(SHRUNK);
        old = rig.comm;
        CHECK_OK(gyre_comm_grow(old, NULL, &rig.comm, NULL));
    }
    check_sums(&rig);
    rig_check_paths(&rig);
    CHECK_OK(gyre_comm_destroy(old));
    rig_close(&rig);
}

Test(recovery, replays_count_and_a_newcomer_brings_its_gpu_after_an_abort)
{
    rig_run(JOB(abort_shrink_and_grow, 3, .settings = SMALL_SCRATCH));
}

Test(recovery, a_newcomer_on_another_host_brings_its_gpu)
{
    rig_run(JOB(abort_shrink_and_grow, 3, .hosts = "aab", .settings = SMALL_SCRATCH));
}

static bool has_logged(const char *part)
{
    char *output = rank_output();
    bool found = strstr(output, part) != NULL;
    free(output);
    return found;
}

static void keep_a_kernel_waiting(const struct rank *self)
{
    struct rig rig = rig_open(self);
    if (self->rank > 0)
        event_await(WARNED, 1);
    CHECK_OK(gyre_barrier(rig.comm, GPU_OPTS(&rig, )));
    while (self->rank == 0 && !has_logged("has been in GPU barrier #1"))
        process_sleep_ms(10);
    CHECK(self->rank > 0 || has_logged("not entered by ranks 1, 2\n"));
    event_post(WARNED);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(recovery, a_kernel_that_waits_long_logs_who_has_not_entered)
{
    rig_run(JOB(keep_a_kernel_waiting, 3, .settings = SMALL_SCRATCH " warn_after=200ms log=warn"));
}
