/* Destroying a communicator while kernels, graphs and peers may still use its memory. */
#include "gpu/trial.h"
#include "host/tally.h"

#include "base/util.h"
#include "support/getenv_spy.h"
#include "support/process.h"

static void launch_a_graph_that_outlived_its_communicator(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial small = gpu_trial_small(1), large = gpu_trial_large(&rig, 2);
    gpu_trial_prepare(&small, &rig);
    gpu_trial_prepare(&large, &rig);
    rig_begin_capture(&rig);
    CHECK_OK(gpu_trial_submit(&small, GPU_OPTS(&rig, .timeout_ms = GYRE_FOREVER)));
    CHECK_OK(gpu_trial_submit(&large, GPU_OPTS(&rig, .timeout_ms = GYRE_FOREVER)));
    CUgraphExec graph = rig_end_capture(&rig);
    CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    gpu_trial_check(&small);
    gpu_trial_check(&large);

    /* Later communicators would take the first one's memory, if it had been freed. */
    for (int generation = 0; generation < 2; generation++) {
        rig_renew_comm(&rig);
        for (int replay = 0; replay < 1 + 2 * rig.rank; replay++)
            CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
        gpu_trial_run_both(&rig);
        CHECK_OK(gyre_comm_status(rig.comm));
    }
    gpu_trial_check_poison(&small);
    gpu_trial_check_poison(&large);
    gpu_trial_discard(&small);
    gpu_trial_discard(&large);
    rig_destroy_graph(&rig, graph);
    rig_close(&rig);
}

Test(ending, a_graph_is_safe_to_launch_after_destroy)
{
    rig_run(JOB(launch_a_graph_that_outlived_its_communicator, 2));
}

static void destroy_with_a_kernel_pending(struct rig *rig, bool held_up)
{
    rig_renew_comm(rig);
    struct gpu_trial trial = gpu_trial_large(rig, 1);
    gpu_trial_prepare(&trial, rig);
    if (rig->rank == 0) {
        struct hold hold;
        struct tally tally = {0};
        if (held_up)
            hold_begin(&hold, rig->stream);
        CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(rig, .callback = tally_note, .user = &tally)));
        rig_destroy_comm(rig);
        CHECK_THAT(!held_up || tally.calls == 0, "it completed with its kernel still to run");
        hold_release(&hold);
        CHECK_STATUS(tally_await(&tally), GYRE_ERR_CANCELLED);
        rig_synchronize(rig);
    }
    gpu_trial_discard(&trial);
}

static void destroy_with_kernels_pending(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    destroy_with_a_kernel_pending(&rig, false);
    destroy_with_a_kernel_pending(&rig, true);
    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(ending, destroy_cancels_a_kernel_that_is_waiting_or_has_yet_to_start)
{
    rig_run(JOB(destroy_with_kernels_pending, 2));
}

/* Between these rank 0's kernel waits for rank 1, so a call that waited for the GPU would last
 * until the kernel's deadline. */
static void begin_waiting(struct gpu_trial *trial, struct rig *rig)
{
    *trial = gpu_trial_small(1);
    gpu_trial_prepare(trial, rig);
    rank_barrier(rig->self);
    if (rig->rank == 0)
        CHECK_OK(gpu_trial_submit(trial, GPU_OPTS(rig, .timeout_ms = rig_scale(5000, 0))));
    process_sleep_ms(20); /* so that the kernel has most likely started */
}

static void end_waiting(struct gpu_trial *trial)
{
    const struct rig *rig = trial->rig;
    CHECK_THAT(gyre_comm_status(rig->comm) == GYRE_OK, "a call waited for another's kernel");
    rank_barrier(rig->self);
    if (rig->rank != 0)
        gpu_trial_enqueue(trial);
    gpu_trial_verify(trial);
}

/* Two of them, because one's memory may be freed only in the next one's destroy. */
static void destroy_beside_a_waiting_kernel(const struct rank *self)
{
    struct rig rig = rig_open(self);
    gyre_comm *idle[2];
    for (size_t i = 0; i < COUNT_OF(idle); i++) {
        gpu_trial_run_both(&rig);
        idle[i] = rig.comm;
        rig.comm = rig_create_comm(&rig, rig.size);
    }
    struct gpu_trial trial;
    begin_waiting(&trial, &rig);
    for (size_t i = 0; i < COUNT_OF(idle); i++)
        CHECK_OK(gyre_comm_destroy(idle[i]));
    end_waiting(&trial);
    rig_close(&rig);
}

Test(ending, destroy_does_not_wait_for_another_communicators_kernel)
{
    rig_run(JOB(destroy_beside_a_waiting_kernel, 2));
}

static void create_beside_a_waiting_kernel(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial;
    begin_waiting(&trial, &rig);
    gyre_comm *second = rig_create_comm(&rig, rig.size);
    end_waiting(&trial);
    rank_barrier(self);
    rig_destroy_comm(&rig);
    rig.comm = second;
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(ending, create_does_not_wait_for_another_communicators_kernel)
{
    rig_run(JOB(create_beside_a_waiting_kernel, 2));
}

/* A real driver takes a little for graphs and events. */
static void check_all_is_free(const struct rig *rig, size_t with_none)
{
    size_t now = rig_free_bytes(rig);
    CHECK_THAT(now + rig_scale(16 * MIB, 0) >= with_none, "%zu KiB of GPU memory stay",
               (with_none - now) / KIB);
}

/* The graph or the request outlives the communicator. */
static void live_briefly(struct rig *rig, bool with_a_graph, size_t with_none)
{
    rig_renew_comm(rig);
    struct gpu_trial trial = gpu_trial_small(rig->comms_created);
    gpu_trial_prepare(&trial, rig);
    if (with_a_graph) {
        rig_begin_capture(rig);
        gpu_trial_enqueue(&trial);
        CUgraphExec graph = rig_end_capture(rig);
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
        rig_synchronize(rig);
        rig_destroy_comm(rig);
        check_all_is_free(rig, with_none);
        rig_destroy_graph(rig, graph);
    } else {
        gyre_request *request = NULL;
        CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(rig, .request = &request)));
        rig_synchronize(rig);
        rig_destroy_comm(rig);
        check_all_is_free(rig, with_none);
        CHECK_OK(gyre_wait(request));
    }
    gpu_trial_verify(&trial);
}

static void create_and_destroy_many(const struct rank *self)
{
    enum {
        CYCLES = 16
    };
    struct rig rig = rig_open_bare(self);
    live_briefly(&rig, true, 0); /* the kernels stay loaded */
    size_t with_none = rig_free_bytes(&rig);
    int descriptors = process_count_descriptors();
    rig_renew_comm(&rig);
    CHECK_THAT(rig_free_bytes(&rig) + rig_scale(32, 16) * MIB < with_none, "a leak would not show");
    for (int cycle = 0; cycle < CYCLES; cycle++)
        live_briefly(&rig, cycle % 2 == 0, with_none);
    CHECK_THAT(process_count_descriptors() <= descriptors, "descriptors leak");

    gyre_comm_spec spec = rank_spec(self);
    spec.use_gpu = 1;
    spec.fingerprint = (uint64_t)rig.rank;
    CHECK_STATUS(gyre_comm_create(&spec, &rig.comm, NULL), GYRE_ERR_MISMATCH);
    check_all_is_free(&rig, with_none);
    rig_close(&rig);
}

Test(ending, communicators_give_their_gpu_memory_back)
{
    rig_run(JOB(create_and_destroy_many, 2, .settings = "gpu_scratch=48M"));
}

static void destroy_from_the_callback(const gyre_result *result, void *comm)
{
    CHECK_STATUS(result->status, GYRE_ERR_ABORTED);
    CHECK_OK(gyre_comm_destroy(comm));
    event_post(0);
}

/* Creation, a callback, a failure with its message and log lines, and an end on Gyre's thread. */
static void live_under_the_spy(const struct rank *self)
{
    CHECK_OK(gyre_init(self->settings));
    struct rig rig = rig_open(self);
    gyre_comm *others[3];
    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = rig_create_comm(&rig, rig.size);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    struct tally tally = {0};
    CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(&rig, .callback = tally_note, .user = &tally)));
    CHECK_OK(tally_await(&tally));
    CHECK(tally.on_gyre_thread);
    CHECK_EQUAL(process_count_threads("gyre", NULL), 1);

    if (rig.rank == 0) {
        CHECK_OK(gpu_trial_submit(
            &trial, GPU_OPTS(&rig, .callback = destroy_from_the_callback, .user = rig.comm)));
        rig.comm = NULL;
    }
    rank_barrier(self);
    if (rig.rank != 0)
        CHECK_OK(gyre_comm_abort(rig.comm));
    event_await(0, 1);
    gpu_trial_discard(&trial);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_OK(gyre_comm_destroy(others[i]));
    rig_close(&rig);
    CHECK_OK(gyre_finalize());
    getenv_spy_check();
}

Test(ending, gyre_has_one_thread_and_it_never_calls_getenv)
{
    rig_run(JOB(live_under_the_spy, 2, .manual_init = true, .settings = "log=debug"));
}
