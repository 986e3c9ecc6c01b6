/* What a failed operation leaves: all-ones bits in its outputs, and its stream released or held. */
#include "gpu/rig_memory.h"
#include "messages/gpu_payload.h"

#include "base/util.h"
#include "conformance/sample.h"
#include "support/process.h"

enum {
    ABSENT = 1,
    SHORT_WAIT_MS = 20
};

/* ---- Collectives ---- */

/* The first of the graph's two calls gives up, and the second is skipped; as is all of a replay. */
static void call_without_a_peer(struct rig_memory *gpu, struct sample sample)
{
    struct memory *memory = &gpu->memory;
    struct specimen specimens[2];
    memory->functions->renew_comm(memory);
    for (int i = 0; i < 2; i++) {
        sample.in_place = (sample.seed + (unsigned)i) % 2 && kind_works_in_place(sample.kind);
        specimen_prepare(&specimens[i], sample, memory);
    }
    rig_begin_capture(&gpu->rig);
    for (int i = 0; i < 2; i++)
        CHECK_OK(call_submit(&specimens[i].call, memory->comm,
                             *GPU_OPTS(&gpu->rig, .timeout_ms = SHORT_WAIT_MS)));
    CUgraphExec graph = rig_end_capture(&gpu->rig);
    for (int replay = 0; replay < 2 && gpu->rig.rank != ABSENT; replay++) {
        CHECK_CUDA(cuGraphLaunch(graph, gpu->rig.stream));
        for (int i = 0; i < 2; i++) {
            specimen_check_poison(&specimens[i]);
            specimen_refill(&specimens[i]);
        }
        CHECK_STATUS(gyre_comm_status(memory->comm), GYRE_ERR_TIMEOUT);
    }
    rig_destroy_graph(&gpu->rig, graph);
    for (int i = 0; i < 2; i++)
        specimen_release(&specimens[i]);
}

static void fail_every_collective(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    const size_t counts[] = {101, gpu.rig.small_bytes / 2 + 3};
    for (unsigned i = 0; i < 2 * BARRIER; i += UNDER_SANITIZER ? 3 : 1)
        call_without_a_peer(&gpu, SAMPLE(i / 2, counts[i % 2], GYRE_BF16, .root = 2 * (int)(i % 2),
                                         .seed = i + i / 2));
    rig_close(&gpu.rig);
}

Test(poison, fills_the_outputs_of_every_collective_and_nothing_else)
{
    rig_run(JOB(fail_every_collective, 3, .settings = SMALL_SCRATCH));
}

Test(poison, fills_the_outputs_of_every_collective_across_hosts)
{
    rig_run(JOB(fail_every_collective, 3, .hosts = "abb", .settings = SMALL_SCRATCH));
}

/* Blocks and ranks stop at all sorts of points, and some end well. */
static void abort_under_way(const struct rank *self)
{
    struct rig_memory gpu;
    struct rig *rig = &gpu.rig;
    rig_memory_open(&gpu, self, 0);
    for (unsigned round = 0; round < rig_scale(24, 6); round++) {
        const size_t bytes = round % 2 ? rig_scale(32 * MIB, MIB) : rig->one_shot_bytes;
        void *data = app_pointer(rig->arena);
        rig_renew_comm(rig);
        if (round % 3 == 0)
            CHECK_OK(gyre_alloc(rig->comm, bytes, &data, GYRE_OPTS(.memory = GYRE_GPU)));
        rig_fill_bytes(rig, data, bytes, 7);
        rank_barrier(self);
        gyre_status status = GYRE_OK;
        for (unsigned call = 0; status == GYRE_OK; call++) {
            gyre_request *request = NULL;
            if (gyre_allreduce(rig->comm, data, data, bytes, GYRE_U8, GYRE_MIN,
                               GPU_OPTS(rig, .request = &request)) != GYRE_OK)
                break;
            if (rig->rank == ABSENT && call == round % 4)
                CHECK_OK(gyre_comm_abort(rig->comm));
            status = gyre_wait(request);
        }
        rig_check_bytes(rig, data, bytes, status == GYRE_OK ? 7 : 0xff);
        rank_barrier(self);
        if (round % 3 == 0)
            CHECK_OK(gyre_free(data));
    }
    rig_close(rig);
}

Test(poison, an_abort_under_way_leaves_a_whole_result_or_none_of_it)
{
    rig_run(JOB(abort_under_way, 3, .settings = SMALL_SCRATCH, .environment = rig_more_blocks));
}

/* ---- Messages and groups ---- */

static void check_poisoned(struct gpu_payload *payload)
{
    rig_check_bytes(payload->rig, gpu_payload_data(payload), payload->bytes, 0xff);
    gpu_payload_discard(payload);
}

static void receive_in_vain(const struct rank *self)
{
    struct rig rig = rig_open(self);
    const size_t sizes[] = {777, 13, gpu_long_bytes(), 4097};
    struct gpu_payload payloads[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        payloads[i] = gpu_payload_create(&rig, sizes[i], (unsigned)rig.rank);
    if (rig.rank == ABSENT) {
        CHECK_OK(gpu_payload_send(&payloads[0], 0, 0, NULL));
        rig_synchronize(&rig);
    }
    rank_barrier(self);
    if (rig.rank != ABSENT) {
        struct hold hold;
        hold_begin(&hold, rig.stream);
        CHECK_OK(gyre_group_begin());
        for (size_t i = 0; i < 3; i++)
            CHECK_OK(
                gpu_payload_receive(&payloads[i], ABSENT, 0, GPU_OPTS(&rig, .timeout_ms = 300)));
        CHECK_OK(gyre_group_end(NULL));
        CHECK_OK(gpu_payload_receive(&payloads[3], ABSENT, 0, NULL));
        hold_release(&hold);
        gpu_payload_verify(&payloads[0], sizes[0], ABSENT);
        for (size_t i = 1; i < COUNT_OF(sizes); i++)
            check_poisoned(&payloads[i]);
    }
    CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_TIMEOUT);
    rig_close(&rig);
}

Test(poison, fills_the_receives_that_did_not_end)
{
    rig_run(JOB(receive_in_vain, 2));
    rig_run(JOB(receive_in_vain, 2, .hosts = "ab"));
}

/* The send would need no peer, and with one rank nothing would. */
static void fail_within_a_group(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    struct gpu_payload sent = gpu_payload_create(&rig, 8, 1), got = gpu_payload_create(&rig, 8, 2);
    gyre_request *request = NULL;
    CHECK_OK(gyre_group_begin());
    gpu_trial_enqueue(&trial);
    CHECK_OK(gpu_payload_send(&sent, 0, 0, GPU_OPTS(&rig, .request = &request)));
    CHECK_OK(gpu_payload_receive(&got, 0, 0, NULL));
    CHECK_OK(gyre_comm_abort(rig.comm));
    CHECK_STATUS(gyre_group_end(NULL), GYRE_ERR_ABORTED);
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_ABORTED);
    gpu_trial_check_poison(&trial);
    check_poisoned(&got);
    gpu_payload_verify(&sent, 8, 1);
    gpu_trial_discard(&trial);
    rig_close(&rig);
}

Test(poison, fills_the_outputs_of_a_group_whose_communicator_failed_before_its_end)
{
    rig_run(JOB(fail_within_a_group, 1));
}

/* ---- Holding the stream ---- */

enum {
    BY_ABORT = 1,
    OF_A_RECEIVE = 2
};

/* On a part, which has inherited the hold. */
static void hold_until_released(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    rig.hold_ms = GYRE_FOREVER;
    gyre_comm *whole = rig_create_comm(&rig, rig.size);
    CHECK_OK(gyre_comm_split(whole, 0, 0, NULL, &rig.comm, NULL));
    gpu_trial_run_both(&rig);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    if (rig.rank != ABSENT && self->variant & OF_A_RECEIVE)
        CHECK_OK(gyre_recv(rig.comm, gpu_trial_out(&trial), trial.count, trial.dtype, ABSENT, 0,
                           GPU_OPTS(&rig, )));
    else if (rig.rank != ABSENT)
        gpu_trial_enqueue(&trial);
    rank_barrier(self);
    if (rig.rank == ABSENT)
        CHECK_OK(gyre_comm_abort(rig.comm));
    CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_ABORTED);
    if (rig.rank != ABSENT) {
        process_sleep_ms(100); /* time for the kernel to end, if it would */
        CHECK_EQUAL(libcuda.cuStreamQuery(rig.stream), CUDA_ERROR_NOT_READY);
        CHECK_STATUS(gyre_comm_idle(rig.comm), GYRE_PENDING);
        if (self->variant & BY_ABORT)
            CHECK_OK(gyre_comm_abort(rig.comm));
        else
            rig_destroy_comm(&rig);
        gpu_trial_check_poison(&trial);
    }
    gpu_trial_discard(&trial);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(whole));
    rig_renew_comm(&rig);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(hold, lasts_until_this_rank_aborts_or_destroys)
{
    for (int variant = 0; variant <= (BY_ABORT | OF_A_RECEIVE); variant++)
        rig_run(JOB(hold_until_released, 2, .variant = variant, .settings = SMALL_SCRATCH));
}

/* Its caller has no other way to learn the length. */
static void receive_too_little(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    rig.hold_ms = GYRE_FOREVER;
    rig_renew_comm(&rig);
    struct gpu_payload payload = gpu_payload_create(&rig, rig.rank ? 4 : 8, 1);
    CHECK_OK(rig.rank ? gpu_payload_send(&payload, 0, 0, NULL)
                      : gpu_payload_receive(&payload, 1, 0, NULL));
    CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), "sends 4 bytes to rank 0, which expects 8");
    CHECK_OK(gyre_comm_abort(rig.comm));
    if (rig.rank == 0)
        check_poisoned(&payload);
    rig_close(&rig);
}

Test(hold, makes_a_short_message_a_mismatch_for_a_receive_that_is_just_enqueued)
{
    rig_run(JOB(receive_too_little, 2));
}
