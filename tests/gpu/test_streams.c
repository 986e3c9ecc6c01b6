/* Groups whose operations are on several streams, or have time-outs of their own. */
#include "gpu/crowded.h"
#include "messages/gpu_payload.h"
#include "support/process.h"

enum {
    TAG = 2
};

#define ON(stream_, ...) GYRE_OPTS(.memory = GYRE_GPU, .stream = (stream_), __VA_ARGS__)

static void send_on_two_streams(struct rig *rig, CUstream first, CUstream second)
{
    check_context("one queue on two streams");
    struct gpu_step steps[] = {gpu_step_prepare(rig, SHORT_BYTES, 1),
                               gpu_step_prepare(rig, SHORT_BYTES, 2)};
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gpu_payload_send(&steps[0].sent, steps[0].next, TAG, ON(first, )));
    CHECK_OK(gpu_payload_send(&steps[1].sent, steps[1].next, TAG, ON(second, )));
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        CHECK_OK(gpu_payload_receive(&steps[i].received, steps[i].before, TAG, NULL));
    CHECK_OK(gyre_group_end(NULL));
    CHECK_CUDA(cuStreamSynchronize(first));
    CHECK_CUDA(cuStreamSynchronize(second));
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        gpu_step_verify(&steps[i]);
}

static void pass_round_beside_collectives(struct rig *rig, CUstream other)
{
    check_context("a collective and half of a ring exchange on each stream");
    struct gpu_step step = gpu_step_prepare(rig, gpu_long_bytes(), 3);
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gyre_barrier(rig->comm, ON(rig->stream, )));
    CHECK_OK(gyre_barrier(rig->comm, ON(other, )));
    CHECK_OK(gpu_payload_send(&step.sent, step.next, TAG, ON(other, )));
    CHECK_OK(gpu_payload_receive(&step.received, step.before, TAG, NULL));
    CHECK_OK(gyre_group_end(NULL));
    CHECK_CUDA(cuStreamSynchronize(other));
    gpu_step_verify(&step);
}

static void use_two_streams(const struct rank *self)
{
    struct rig rig = rig_open(self);
    CUstream other = app_create_stream();
    send_on_two_streams(&rig, rig.stream, other);
    send_on_two_streams(&rig, other, rig.stream);
    pass_round_beside_collectives(&rig, other);
    CHECK_CUDA(cuStreamDestroy(other));
    rig_close(&rig);
}

Test(streams, a_group_keeps_its_order_and_its_progress_across_streams)
{
    rig_run(JOB(use_two_streams, 2, .settings = SMALL_SCRATCH));
}

static void mix_time_outs(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_step step = gpu_step_prepare(&rig, 8, 1);
    gyre_request *received = NULL;
    if (self->rank == 1)
        process_sleep_ms(200);
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gpu_payload_send(&step.sent, step.next, TAG, GPU_OPTS(&rig, .timeout_ms = 1)));
    CHECK_OK(gpu_payload_receive(&step.received, step.before, TAG,
                                 GPU_OPTS(&rig, .timeout_ms = GYRE_FOREVER, .request = &received)));
    CHECK_STATUS(gyre_wait(received), GYRE_ERR_USAGE);
    CHECK_CONTAINS(gyre_last_error(), "gyre_group_end");
    CHECK_OK(gyre_group_end(NULL));
    CHECK_OK(gyre_wait(received));
    gpu_step_verify(&step);
    rig_close(&rig);
}

Test(streams, a_message_in_a_group_has_its_own_time_out_and_cannot_be_awaited_before_the_end)
{
    rig_run(JOB(mix_time_outs, 2, .settings = SMALL_SCRATCH));
}

/* Under MPS the processes' streams may have the same multiprocessors. */
Test(residency, every_operation_ends_on_a_stream_with_few_multiprocessors)
{
    static const char *const few[] = {"EMULATOR_PROCESSORS=60", "EMULATOR_GREEN=10", NULL};
    rig_run(JOB(crowded_run, 2, .threads = (int)rig_scale(1, 2), .environment = few,
                .settings = rig_is_emulated() ? SMALL_SCRATCH : ""));
}
