/* gyre_comm_suspend and gyre_comm_resume. */
#include "messages/gpu_payload.h"

#include "base/util.h"
#include "host/tally.h"

#include <sys/resource.h>

static gyre_gpu_memory memory_of(const struct rig *rig)
{
    gyre_gpu_memory memory = GYRE_GPU_MEMORY_INIT;
    CHECK_OK(gyre_comm_gpu_memory(rig->comm, &memory));
    return memory;
}

static void check_suspended(struct rig *rig, const struct gpu_trial *trial, size_t with_none,
                            size_t while_awake)
{
    uint64_t scratch = memory_of(rig).scratch_bytes; /* which follows the ranks of its host */
    CHECK(memory_of(rig).suspended && scratch > 0);
    CHECK_OK(gyre_allreduce(rig->comm, &scratch, &scratch, 1, GYRE_U64, GYRE_SUM, NULL));
    /* A real driver has taken some for the module and the graph. */
    CHECK(rig_free_bytes(rig) >= rig_scale(while_awake + scratch - 2 * MIB, with_none));
    CHECK_STATUS(gpu_trial_submit(trial, GPU_OPTS(rig, )), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_comm_suspend(rig->comm, NULL), GYRE_ERR_USAGE);
    gyre_counters counters = GYRE_COUNTERS_INIT;
    CHECK_OK(gyre_comm_counters(rig->comm, GYRE_GPU, &counters));
    CHECK(counters.operations > 0);
    CHECK_OK(gyre_barrier(rig->comm, NULL));
}

/* A replay is still running at each suspension, and a message waits through it. */
static void sleep_between_replays(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    /* The emulator counts the peers' arenas, which the graph has mapped. */
    const size_t mapped = self->variant * (size_t)(rig.size - 1) * rig.arena_bytes;
    const size_t with_none = rig_free_bytes(&rig) - mapped;
    rig_renew_comm(&rig);
    struct gpu_trial small = gpu_trial_small(1), large = gpu_trial_large(&rig, 2);
    gpu_trial_prepare(&small, &rig);
    gpu_trial_prepare(&large, &rig);
    struct gpu_step ring = gpu_step_prepare(&rig, 16, 3);
    rig_begin_capture(&rig);
    gpu_trial_enqueue(&small);
    gpu_trial_enqueue(&large);
    CUgraphExec graph = rig_end_capture(&rig);
    CHECK_STATUS(gyre_comm_resume(rig.comm, NULL), GYRE_ERR_USAGE);
    for (int night = 0; night < 3; night++) {
        size_t while_awake = rig_free_bytes(&rig);
        CHECK_OK(gpu_payload_send(&ring.sent, ring.next, 0, NULL));
        CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
        CHECK_OK(gyre_comm_suspend(rig.comm, NULL));
        gpu_trial_check(&small);
        gpu_trial_check(&large);
        check_suspended(&rig, &small, with_none, while_awake);
        gpu_trial_refill(&small);
        gpu_trial_refill(&large);

        CHECK_OK(gyre_comm_resume(rig.comm, NULL));
        CHECK(!memory_of(&rig).suspended);
        CHECK_OK(gpu_payload_receive(&ring.received, ring.before, 0, NULL));
        gpu_step_check(&ring);
        gpu_step_refill(&ring);
    }
    CHECK_OK(gyre_comm_suspend(rig.comm, NULL));
    rig_destroy_graph(&rig, graph);
    gpu_trial_discard(&small);
    gpu_trial_discard(&large);
    rig_close(&rig);
}

Test(suspension, frees_the_scratch_and_graphs_work_again_after_it)
{
    rig_run(JOB(sleep_between_replays, 1));
    rig_run(JOB(sleep_between_replays, 3, .variant = true));
}

Test(suspension, works_across_hosts_and_without_peer_memory)
{
    rig_run(JOB(sleep_between_replays, 3, .hosts = "aab"));
    rig_run(JOB(sleep_between_replays, 2, .settings = "gpu_peer=off"));
}

static void launch_while_suspended(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    struct gpu_step ring = gpu_step_prepare(&rig, 16, 3);
    rig_begin_capture(&rig);
    CHECK_OK(gyre_group_begin());
    gpu_step_enqueue(&ring, 0);
    CHECK_OK(gyre_group_end(NULL));
    gpu_trial_enqueue(&trial);
    CUgraphExec graph = rig_end_capture(&rig);
    CHECK_OK(gyre_comm_suspend(rig.comm, NULL));
    rank_barrier(self);
    if (rig.rank == 1) {
        CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
        gpu_trial_check_poison(&trial);
        rig_check_bytes(&rig, gpu_payload_data(&ring.received), ring.received.bytes, 0xff);
    }
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm_watch(rig.comm, GYRE_OPTS(.result = &result));
    tally_check_blame(&result, GYRE_ERR_USAGE, 1);
    CHECK_CONTAINS(result.message, "was suspended");
    rig_destroy_graph(&rig, graph);
    gpu_trial_discard(&trial);
    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(suspension, a_graph_launch_during_it_fails_the_communicator_and_not_the_context)
{
    rig_run(JOB(launch_while_suspended, 2));
}

/* Rank 1 has no descriptor to hand its region round by. */
static void fail_to_resume(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct rlimit usual;
    gyre_result result = GYRE_RESULT_INIT;
    gpu_trial_run_both(&rig);
    CHECK_OK(gyre_comm_suspend(rig.comm, NULL));
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK(rig.rank != 1 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}) == 0);
    CHECK(gyre_comm_resume(rig.comm, GYRE_OPTS(.result = &result)) != GYRE_OK);
    CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK_EQUAL(result.peer, 1);
    CHECK_CONTAINS(result.message, "cannot resume");
    CHECK(memory_of(&rig).suspended);
    CHECK_OK(gyre_comm_resume(rig.comm, NULL));
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(suspension, a_resumption_that_fails_can_be_tried_again)
{
    rig_run(JOB(fail_to_resume, 2));
}

static void call_something_else(const struct rank *self)
{
    struct rig rig = rig_open(self);
    void *buffer = NULL;
    gyre_status status = rig.rank == 0   ? gyre_comm_suspend(rig.comm, NULL)
                         : self->variant ? gyre_alloc(rig.comm, MIB, &buffer, NULL)
                                         : gyre_barrier(rig.comm, NULL);
    CHECK_STATUS(status, GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), "suspend #1");
    rig_close(&rig);
}

Test(suspension, against_another_collective_is_a_mismatch)
{
    rig_run(JOB(call_something_else, 2, .variant = 0));
    rig_run(JOB(call_something_else, 2, .variant = 1));
}
