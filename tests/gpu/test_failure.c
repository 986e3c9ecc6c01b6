/* Failures in which every process lives. Each case takes a new communicator in the same context,
 * which so proves to have survived the one before. */
#include "gpu/stuck.h"

#include "base/util.h"
#include "support/process.h"

enum {
    ODD_RANK = 1 /* of three: neither the first nor the last */
};

/* ---- Ranks that disagree ---- */

static void disagree(struct rig *rig, struct gpu_trial trial, bool by_request)
{
    rig_renew_comm(rig);
    gpu_trial_run(gpu_trial_small(1), rig);
    gpu_trial_prepare(&trial, rig);
    rank_barrier(rig->self);

    /* No kernel can fail the communicator before every call has been accepted. */
    struct hold hold;
    hold_begin(&hold, rig->stream);
    gyre_request *request = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    CHECK_OK(gpu_trial_submit(&trial, by_request
                                          ? GPU_OPTS(rig, .request = &request, .result = &result)
                                          : GPU_OPTS(rig, )));
    rank_barrier(rig->self);
    hold_release(&hold);
    if (by_request) {
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_MISMATCH);
        CHECK_CONTAINS(result.message, "rank 1");
        CHECK_CONTAINS(result.message, "allreduce #2");
    }
    rig_synchronize(rig);
    CHECK_STATUS(gyre_comm_status(rig->comm), GYRE_ERR_MISMATCH);
    gpu_trial_check_poison(&trial);
    gpu_trial_discard(&trial);
}

static void disagree_in_every_way(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    size_t edge = rig.one_shot_bytes / sizeof(float);
    const struct gpu_trial pairs[][2] = {
        {GPU_TRIAL(edge, GYRE_F32, GYRE_SUM), GPU_TRIAL(edge + 1, GYRE_F32, GYRE_SUM)},
        {GPU_TRIAL(4 * edge, GYRE_F32, GYRE_SUM), GPU_TRIAL(3, GYRE_F32, GYRE_SUM)},
        {GPU_TRIAL(100, GYRE_F32, GYRE_SUM), GPU_TRIAL(101, GYRE_F32, GYRE_SUM)},
        {GPU_TRIAL(edge + 1, GYRE_F32, GYRE_SUM), GPU_TRIAL(3 * edge, GYRE_F32, GYRE_SUM)},
        {GPU_TRIAL(100, GYRE_F32, GYRE_SUM), GPU_TRIAL(0, GYRE_F32, GYRE_SUM)},
        {GPU_TRIAL(100, GYRE_F16, GYRE_SUM), GPU_TRIAL(100, GYRE_BF16, GYRE_SUM)},
        {GPU_TRIAL(edge, GYRE_U8, GYRE_SUM), GPU_TRIAL(edge, GYRE_F64, GYRE_SUM)},
        {GPU_TRIAL(edge + 1, GYRE_I32, GYRE_SUM), GPU_TRIAL(edge + 1, GYRE_I32, GYRE_MAX)},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        disagree(&rig, pairs[i][rig.rank == ODD_RANK], i % 3 != 1);
    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(failure, different_counts_dtypes_or_ops_are_a_mismatch_on_every_rank)
{
    rig_run(JOB(disagree_in_every_way, 3));
}

Test(failure, a_mismatch_within_one_host_reaches_the_other_hosts)
{
    rig_run(JOB(disagree_in_every_way, 3, .hosts = "abb", .settings = SMALL_SCRATCH));
}

/* ---- Deadlines ---- */

static unsigned deadline_ms(void)
{
    return UNDER_SANITIZER ? 1000 : 400;
}

/* Rank 0 alone has the short deadline, and launches last, so that it can blame only the absent. */
static void launch_rank_0_last(const struct gpu_trial *trial, CUgraphExec graph)
{
    const struct rig *rig = trial->rig;
    if (rig->rank == 0)
        rank_barrier(rig->self);
    if (graph)
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    else
        CHECK_OK(
            gpu_trial_submit(trial, GPU_OPTS(rig, .timeout_ms = rig->rank ? 0 : deadline_ms())));
    if (rig->rank != 0)
        rank_barrier(rig->self);
}

static void miss_the_deadline(struct gpu_trial *trial, CUgraphExec graph)
{
    const struct rig *rig = trial->rig;
    uint64_t start = process_now_ms();
    gyre_result result = GYRE_RESULT_INIT;
    if (rig->rank == ODD_RANK) {
        rank_barrier(rig->self);
        gyre_comm_watch(rig->comm, GYRE_OPTS(.result = &result));
    } else {
        launch_rank_0_last(trial, graph);
        gyre_stream_notify(rig->stream, &rig->comm, 1, GYRE_OPTS(.result = &result));
    }
    tally_check_blame(&result, GYRE_ERR_TIMEOUT, ODD_RANK);
    CHECK_THAT(process_now_ms() - start >= deadline_ms() * 9 / 10, "the deadline came early");
    gpu_trial_discard(trial);
}

static void miss_deadlines(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial = gpu_trial_large(&rig, 1);
    gpu_trial_prepare(&trial, &rig);
    miss_the_deadline(&trial, NULL);

    rig_renew_comm(&rig);
    trial = gpu_trial_small(2);
    gpu_trial_prepare(&trial, &rig);
    rig_begin_capture(&rig);
    CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(&rig, .timeout_ms = rig.rank ? 0 : deadline_ms())));
    CUgraphExec graph = rig_end_capture(&rig);
    launch_rank_0_last(&trial, graph);
    gpu_trial_check(&trial);
    /* The next replay must take the whole time again, though as much has passed since this one. */
    process_sleep_ms(deadline_ms());
    miss_the_deadline(&trial, graph);
    rig_destroy_graph(&rig, graph);

    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(failure, a_deadline_names_the_absent_rank_eagerly_and_in_a_replay)
{
    rig_run(JOB(miss_deadlines, 3));
}

/* ---- Releasing streams ---- */

enum cause {
    THE_ABSENT_RANK_ABORTS,
    A_STUCK_RANK_ABORTS,
    THE_ABSENT_RANK_DESTROYS
};

static void release_streams(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    bool destroys = self->variant == THE_ABSENT_RANK_DESTROYS;
    int culprit = self->variant == A_STUCK_RANK_ABORTS ? 0 : ODD_RANK;
    for (enum stuck_head head = 0; head < STUCK_HEADS; head++) {
        rig_renew_comm(&rig);
        struct stuck stuck;
        stuck_begin(&stuck, &rig, head, ODD_RANK);
        if (rig.rank == culprit && destroys)
            rig_destroy_comm(&rig);
        else if (rig.rank == culprit)
            CHECK_OK(gyre_comm_abort(rig.comm));
        stuck_end(&stuck, destroys ? GYRE_ERR_CLOSED : GYRE_ERR_ABORTED, culprit);
    }
    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(failure, a_peers_abort_releases_the_streams)
{
    rig_run(JOB(release_streams, 3, .variant = THE_ABSENT_RANK_ABORTS));
}

Test(failure, an_abort_on_another_host_releases_the_streams)
{
    rig_run(JOB(release_streams, 3, .hosts = "aba", .variant = THE_ABSENT_RANK_ABORTS));
}

Test(failure, a_waiting_ranks_abort_releases_proxied_streams)
{
    rig_run(JOB(release_streams, 3, .threads = 3, .settings = "transport=tcp",
                .variant = A_STUCK_RANK_ABORTS));
}

Test(failure, a_waiting_ranks_abort_releases_the_streams)
{
    rig_run(JOB(release_streams, 3, .threads = 3, .variant = A_STUCK_RANK_ABORTS));
}

Test(failure, a_peer_that_destroys_early_releases_the_streams)
{
    rig_run(JOB(release_streams, 3, .variant = THE_ABSENT_RANK_DESTROYS));
}

static void cancel_a_waiting_kernel(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    if (rig.rank == 0) {
        gyre_request *request = NULL;
        CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(&rig, .request = &request)));
        CHECK_OK(gyre_cancel(request));
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
    }
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm_watch(rig.comm, GYRE_OPTS(.result = &result));
    tally_check_blame(&result, GYRE_ERR_CANCELLED, 0);
    gpu_trial_discard(&trial);
    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(failure, cancelling_a_collective_releases_its_stream_and_fails_every_rank)
{
    rig_run(JOB(cancel_a_waiting_kernel, 2, .threads = 2));
}
