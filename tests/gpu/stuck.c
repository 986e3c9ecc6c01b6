#include "gpu/stuck.h"

#include "support/process.h"

void stuck_begin(struct stuck *stuck, struct rig *rig, enum stuck_head head, int absent)
{
    bool two_shot = head == STUCK_EAGER_TWO_SHOT || head == STUCK_REPLAYED_TWO_SHOT;
    bool replay_first = head >= STUCK_REPLAYED_ONE_SHOT;
    *stuck = (struct stuck){.trial = two_shot ? gpu_trial_large(rig, head) : gpu_trial_small(head),
                            .launched = rig->rank != absent};
    gpu_trial_prepare(&stuck->trial, rig);
    rig_begin_capture(rig);
    CHECK_OK(gpu_trial_submit(&stuck->trial, GPU_OPTS(rig, .timeout_ms = GYRE_FOREVER)));
    stuck->graph = rig_end_capture(rig);
    CHECK_CUDA(cuGraphLaunch(stuck->graph, rig->stream));
    gpu_trial_check(&stuck->trial);
    rank_barrier(rig->self);

    check_context("stuck with head %d", head);
    if (stuck->launched) {
        if (replay_first)
            CHECK_CUDA(cuGraphLaunch(stuck->graph, rig->stream));
        CHECK_OK(gpu_trial_submit(
            &stuck->trial, GPU_OPTS(rig, .callback = tally_note, .user = &stuck->eager,
                                    .request = &stuck->request, .timeout_ms = GYRE_FOREVER)));
        CHECK_CUDA(cuGraphLaunch(stuck->graph, rig->stream));
        CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, TALLY_OPTS(&stuck->notified, )));
        process_sleep_ms(10); /* so that the kernel has most likely started; either way is right */
        CHECK_EQUAL(libcuda.cuStreamQuery(rig->stream), CUDA_ERROR_NOT_READY);
    }
    rank_barrier(rig->self);
}

void stuck_end(struct stuck *stuck, gyre_status status, int peer)
{
    const struct rig *rig = stuck->trial.rig;
    rig_synchronize(rig);
    if (stuck->launched) {
        gpu_trial_check_poison(&stuck->trial);
        CHECK(!rig->comm || gyre_comm_status(rig->comm) == status);
        CHECK_STATUS(gyre_wait(stuck->request), status);
        tally_check_blame(&stuck->eager.result, status, peer);
        tally_await(&stuck->notified);
        tally_check_blame(&stuck->notified.result, status, peer);
    }
    if (rig->comm) {
        CHECK_STATUS(gyre_comm_watch(rig->comm, NULL), status);
        CHECK_STATUS(gpu_trial_submit(&stuck->trial, GPU_OPTS(rig, )), status);
    }
    /* Only now may the absent rank launch, and each rank does so a different number of times. */
    rank_barrier(rig->self);
    for (int replay = 0; replay < 3 * (rig->rank + 1); replay++)
        CHECK_CUDA(cuGraphLaunch(stuck->graph, rig->stream));
    if (stuck->launched)
        gpu_trial_check_poison(&stuck->trial);
    gpu_trial_discard(&stuck->trial);
    rig_destroy_graph(rig, stuck->graph);
}
