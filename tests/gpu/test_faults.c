/* Ranks that die, fall silent or leave. Under MPS one client's death can hang the others, so these
 * have a program of their own. Without MPS the processes take turns on the GPU, which also makes
 * one rank finish a collective long before another. */
#include "gpu/crowded.h"
#include "gpu/stuck.h"

#include "support/process.h"

#include <stdlib.h>
#include <string.h>

static void go_on_without_the_last_rank(struct rig *rig)
{
    rig->size--;
    rig_renew_comm(rig);
    gpu_trial_run_both(rig);
    rig_close(rig);
}

static void lose_a_rank_that_is_awaited(const struct rank *self)
{
    struct rig rig = rig_open(self);
    int victim = rig.size - 1;
    struct stuck stuck;
    stuck_begin(&stuck, &rig, (enum stuck_head)self->variant, victim);
    if (rig.rank == victim)
        rank_kill(victim);
    stuck_end(&stuck, GYRE_ERR_PEER_LOST, victim);
    go_on_without_the_last_rank(&rig);
}

Test(faults, a_killed_rank_is_named_and_an_eager_call_is_released)
{
    rig_run(JOB(lose_a_rank_that_is_awaited, 3, .variant = STUCK_EAGER_ONE_SHOT));
}

Test(faults, a_killed_rank_is_named_and_a_replay_is_released)
{
    rig_run(JOB(lose_a_rank_that_is_awaited, 3, .variant = STUCK_REPLAYED_TWO_SHOT));
}

Test(faults, a_rank_killed_on_another_host_releases_an_eager_call)
{
    rig_run(JOB(lose_a_rank_that_is_awaited, 3, .hosts = "aab", .variant = STUCK_EAGER_TWO_SHOT));
}

Test(faults, a_killed_rank_releases_a_proxied_replay)
{
    rig_run(JOB(lose_a_rank_that_is_awaited, 3, .settings = "transport=tcp",
                .variant = STUCK_REPLAYED_ONE_SHOT));
}

/* The survivor's kernels are still writing into the dead rank's memory. */
static void lose_a_rank_in_mid_stream(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial = gpu_trial_large(&rig, 1);
    gpu_trial_prepare(&trial, &rig);
    gpu_trial_enqueue(&trial);
    gpu_trial_check(&trial);
    for (int call = 0; call < (rig.rank == 0 ? 40 : 20); call++)
        gpu_trial_enqueue(&trial);
    rank_barrier(self);
    if (rig.rank == 1)
        rank_kill(1);
    gyre_result result = GYRE_RESULT_INIT;
    gyre_stream_notify(rig.stream, &rig.comm, 1, GYRE_OPTS(.result = &result));
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, 1);
    gpu_trial_discard(&trial);
    go_on_without_the_last_rank(&rig);
}

Test(faults, a_rank_killed_with_kernels_running_leaves_the_others_context_whole)
{
    rig_run(JOB(lose_a_rank_in_mid_stream, 2));
}

Test(faults, a_rank_killed_while_the_proxy_is_busy_leaves_the_others_context_whole)
{
    rig_run(JOB(lose_a_rank_in_mid_stream, 2, .hosts = "ab"));
}

static void lose_a_silent_rank(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct stuck stuck;
    stuck_begin(&stuck, &rig, STUCK_REPLAYED_ONE_SHOT, 1);
    if (rig.rank == 1)
        event_await(0, 1); /* which nobody posts */
    rank_stop(1);
    stuck_end(&stuck, GYRE_ERR_PEER_LOST, 1);
    rank_kill(1);
    go_on_without_the_last_rank(&rig);
}

Test(faults, a_silent_rank_is_named_and_the_stream_is_released)
{
    rig_run(JOB(lose_a_silent_rank, 2, .settings = "liveness=1s"));
}

/* Rank 1 enters last, so it finds all that it needs, and is done before the others run again. */
static void destroy_as_soon_as_done(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    for (unsigned round = 0; round < rig_scale(12, 4); round++) {
        rig_renew_comm(&rig);
        struct gpu_trial trial = round % 2 ? gpu_trial_large(&rig, round) : gpu_trial_small(round);
        gpu_trial_prepare(&trial, &rig);
        gyre_request *request = NULL;
        if (rig.rank == 1)
            rank_barrier(self);
        CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(&rig, .request = &request)));
        if (rig.rank != 1) {
            rank_barrier(self);
            CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_CLOSED);
        }
        CHECK_OK(gyre_wait(request));
        if (rig.rank == 1)
            rig_destroy_comm(&rig);
        gpu_trial_verify(&trial);
    }
    rig_close(&rig);
}

Test(faults, a_slower_rank_succeeds_after_a_faster_one_has_destroyed)
{
    rig_run(JOB(destroy_as_soon_as_done, 3));
}

Test(faults, the_proxy_delivers_what_a_rank_had_completed_when_it_destroyed)
{
    rig_run(JOB(destroy_as_soon_as_done, 3, .hosts = "aba"));
}

Test(faults, a_rank_that_its_host_speaks_for_can_destroy_as_soon_as_it_is_done)
{
    rig_run(JOB(destroy_as_soon_as_done, 4, .hosts = "aaab", .settings = SMALL_SCRATCH));
}

static void ignore(const gyre_result *result, void *user)
{
    (void)result;
    (void)user;
}

/* Rank 0 leaves while its kernel waits and Gyre's thread polls for it; rank 1 after a failure. */
static void exit_with_no_clean_up(const struct rank *self)
{
    static struct rig rig;
    CHECK_OK(gyre_init(self->settings));
    rig = rig_open(self);
    gpu_trial_run_both(&rig);
    rank_barrier(self);
    void *buffer = app_pointer(rig.arena);
    if (rig.rank == 0)
        CHECK_OK(gyre_allreduce(rig.comm, buffer, buffer, 1, GYRE_I32, GYRE_SUM,
                                GPU_OPTS(&rig, .callback = ignore, .timeout_ms = GYRE_FOREVER)));
    else
        CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_PEER_LOST);
    exit(EXIT_SUCCESS); /* NOLINT(concurrency-mt-unsafe): that is the test */
}

Test(faults, a_process_can_exit_with_no_clean_up)
{
    rig_run(JOB(exit_with_no_clean_up, 2, .manual_init = true));
}

/* A launch that blocks, or a stream that shares its queue, must not stop Gyre's thread from
 * releasing the kernel. */
static void work_and_abort(const struct rank *self)
{
    struct rig rig = rig_open(self);
    gpu_trial_run_both(&rig);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    rank_barrier(self);
    if (rig.rank == 0) {
        gyre_request *request = NULL;
        gyre_status status = gpu_trial_submit(&trial, GPU_OPTS(&rig, .request = &request));
        CHECK_STATUS(status == GYRE_OK ? gyre_wait(request) : status, GYRE_ERR_ABORTED);
    } else {
        process_sleep_ms(50); /* so that rank 0 has most likely launched; either way is right */
        CHECK_OK(gyre_comm_abort(rig.comm));
    }
    gpu_trial_discard(&trial);
    rig_close(&rig);
}

Test(faults, blocking_launches_and_a_single_hardware_queue_do_no_harm)
{
    static const char *const serial[] = {"CUDA_LAUNCH_BLOCKING=1", "CUDA_DEVICE_MAX_CONNECTIONS=1",
                                         NULL};
    rig_run(JOB(work_and_abort, 2, .environment = serial));
}

Test(faults, an_abort_from_another_host_releases_a_blocking_launch)
{
    static const char *const blocking[] = {"CUDA_LAUNCH_BLOCKING=1", NULL};
    rig_run(JOB(work_and_abort, 2, .hosts = "ab", .environment = blocking));
}

/* Nobody asks for a status, and the graph is launched long after its peer has gone. */
static void outlast_a_hold(const struct rank *self)
{
    enum {
        HOLD_MS = 300
    };
    struct rig rig = rig_open_bare(self);
    rig.hold_ms = HOLD_MS;
    rig_renew_comm(&rig);
    rig_begin_capture(&rig);
    CHECK_OK(gyre_allreduce(rig.comm, app_pointer(rig.arena), app_pointer(rig.arena), 1024,
                            GYRE_F32, GYRE_SUM, GPU_OPTS(&rig, )));
    CUgraphExec graph = rig_end_capture(&rig);
    if (rig.rank == 1)
        rank_kill(1);
    CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_PEER_LOST);
    process_sleep_ms(HOLD_MS);

    uint64_t start = process_now_ms();
    CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    CHECK(libcuda.cuStreamSynchronize(rig.stream) != CUDA_SUCCESS);
    CHECK(process_now_ms() - start >= HOLD_MS * 9 / 10);
    char *output = rank_output();
    const char *line = strstr(output, "ends its kernel with a CUDA error");
    CHECK(line);
    CHECK_CONTAINS(line, "rank 1 (");
    free(output);
    rig_destroy_comm(&rig);
}

Test(faults, a_hold_that_nobody_ends_is_logged_and_becomes_a_cuda_error)
{
    rig_run(JOB(outlast_a_hold, 2));
}

/* Each rank needs its own 16 multiprocessors here, so this is for a GPU without MPS. */
Test(residency, every_operation_ends_beside_a_kernel_that_holds_most_of_the_gpu)
{
    static const char *const few[] = {"EMULATOR_PROCESSORS=120", "EMULATOR_RESIDENT=9", NULL};
    for (int size = 2; size <= 5; size += 3)
        rig_run(JOB(crowded_run, size, .variant = BESIDE_A_KERNEL, .environment = few,
                    .settings = rig_is_emulated() ? SMALL_SCRATCH : "", .timeout_ms = 120000));
}
