/* The timings that kernels leave: in the counters, the trace and the status. */
#include "base/clock.h"
#include "format/status_format.h"
#include "messages/gpu_payload.h"
#include "recorder/traced.h"
#include "support/process.h"

#include <stdlib.h>
#include <unistd.h>

/* The offset between the clocks is only as good as the quickest look at the GPU's. */
#define CLOCK_SLACK SECOND

enum {
    TAG = 6,
    BYTES = 24,
    IN_A_GRAPH = 10 /* all-reduces, beside a send and a receive */
};

/* Enough to go round the device ring, but not the host's, which the host may read late. */
static size_t replays(void)
{
    return rig_scale(200, 53);
}

/* Two eager collectives and an exchange; then a graph. */
static void work(struct rig *rig)
{
    struct gpu_trial small = GPU_TRIAL(6, GYRE_F32, GYRE_MAX), large = gpu_trial_large(rig, 1);
    gyre_request *request = NULL;
    gpu_trial_prepare(&small, rig);
    gpu_trial_prepare(&large, rig);
    struct gpu_step step = gpu_step_prepare(rig, BYTES, 1);
    gpu_trial_enqueue(&small);
    CHECK_OK(gpu_trial_submit(&large, GPU_OPTS(rig, .request = &request)));
    CHECK_OK(gyre_wait(request));
    CHECK_OK(gyre_group_begin());
    gpu_step_enqueue(&step, TAG);
    CHECK_OK(gyre_group_end(NULL));

    rig_begin_capture(rig);
    for (int i = 0; i < IN_A_GRAPH; i++)
        gpu_trial_enqueue(&small);
    CHECK_OK(gyre_group_begin());
    gpu_step_enqueue(&step, TAG);
    CHECK_OK(gyre_group_end(NULL));
    CUgraphExec graph = rig_end_capture(rig);
    for (size_t i = 0; i < replays(); i++)
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    rig_synchronize(rig);
    rig_destroy_graph(rig, graph);
    gpu_step_verify(&step);
    gpu_trial_verify(&large);
    gpu_trial_verify(&small);
}

static void count(const struct rank *self)
{
    struct rig rig = rig_open(self);
    gyre_counters counters = GYRE_COUNTERS_INIT;
    work(&rig);
    CHECK_OK(gyre_comm_counters(rig.comm, GYRE_GPU, &counters));
    CHECK_EQUAL(counters.operations, 4 + replays() * (IN_A_GRAPH + 2));
    CHECK_EQUAL(counters.errors, 0);
    CHECK_EQUAL(counters.unrecorded, 0);
    CHECK(counters.nanoseconds > 0);
    CHECK_EQUAL(counters.bytes_out, gpu_trial_large(&rig, 1).count * sizeof(float) +
                                        BYTES * (2 + replays() * (IN_A_GRAPH + 1)));
    CHECK_EQUAL(counters.bytes_in, counters.bytes_out);
    rig_close(&rig);
}

Test(recording, the_counters_have_eager_operations_and_every_replay)
{
    rig_run(JOB(count, 2, .settings = SMALL_SCRATCH));
}

static void outrun_the_loop(const struct rank *self)
{
    enum {
        BARRIERS = 54 /* squared, more than the host ring holds */
    };
    struct rig rig = rig_open(self);
    gyre_counters counters = GYRE_COUNTERS_INIT;
    rig_begin_capture(&rig);
    for (int i = 0; i < BARRIERS; i++)
        CHECK_OK(gyre_barrier(rig.comm, GPU_OPTS(&rig, )));
    CUgraphExec graph = rig_end_capture(&rig);
    CHECK_OK(
        gyre_comm_watch(rig.comm, GYRE_OPTS(.callback = traced_hold_the_loop, .timeout_ms = 1)));
    event_await(HELD, 1);
    for (int i = 0; i < BARRIERS; i++)
        CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    rig_synchronize(&rig);
    CHECK_OK(gyre_comm_counters(rig.comm, GYRE_GPU, &counters));
    event_post(RELEASED);
    CHECK_EQUAL(counters.operations, BARRIERS * BARRIERS);
    CHECK(counters.unrecorded > 0 && counters.unrecorded <= BARRIERS * BARRIERS - 2048);
    rig_destroy_graph(&rig, graph);
    rig_close(&rig);
}

Test(recording, timings_that_nobody_read_in_time_are_counted)
{
    rig_run(JOB(outrun_the_loop, 1, .settings = SMALL_SCRATCH));
}

static void check_trace(const struct rank *self, size_t large_bytes, uint64_t began, uint64_t ended)
{
    struct traced traced = traced_read(traced_path(self, self->rank, ""));
    uint64_t collectives = 0, messages = 0;
    uint32_t group = 0;
    CHECK_EQUAL(traced.count, 4 + replays() * (IN_A_GRAPH + 2));
    for (const struct trace_operation *op = traced.operations;
         op < traced.operations + traced.count; op++) {
        struct trace_operation expected = {1,
                                           TRACE_ALLREDUCE,
                                           GYRE_GPU,
                                           GYRE_F32,
                                           GYRE_MAX,
                                           .path = (uint8_t)self->variant,
                                           .peer = TRACE_NO_RANK,
                                           .bytes_in = BYTES,
                                           .bytes_out = BYTES};
        if (op->kind == TRACE_ALLREDUCE) {
            expected.sequence = ++collectives;
            expected.flags = collectives > 2 ? TRACE_REPLAYED : 0;
        } else {
            bool sends = messages++ % 2;
            CHECK(op->group != 0 && (op->group == group) == sends);
            group = op->group;
            expected = (struct trace_operation){1,
                                                sends ? TRACE_SEND : TRACE_RECEIVE,
                                                GYRE_GPU,
                                                GYRE_U8,
                                                .path = expected.path,
                                                .flags = messages > 2 ? TRACE_REPLAYED : 0,
                                                .peer = 1 - self->rank,
                                                .tag = TAG,
                                                .bytes_in = sends ? BYTES : 0,
                                                .bytes_out = sends ? 0 : BYTES};
        }
        if (expected.sequence == 2) {
            expected.reduction = GYRE_SUM;
            expected.bytes_in = expected.bytes_out = large_bytes;
            CHECK(op->ended > op->started);
        }
        traced_check(op, expected);
        CHECK(op->submitted + CLOCK_SLACK >= began && op->ended <= ended + CLOCK_SLACK);
    }
    free(traced.operations);
}

static void trace(const struct rank *self)
{
    struct rig rig = rig_open(self);
    size_t large_bytes = gpu_trial_large(&rig, 1).count * sizeof(float);
    uint64_t began = clock_now();
    work(&rig);
    rig_close(&rig);
    check_trace(self, large_bytes, began, clock_now());
}

Test(recording, the_trace_has_eager_operations_and_every_replay)
{
    traced_run(JOB(trace, 2, .settings = SMALL_SCRATCH, .variant = TRACE_PATH_PEER), rig_run);
}

Test(recording, the_trace_has_them_through_the_proxy_too)
{
    traced_run(
        JOB(trace, 2, .settings = SMALL_SCRATCH " transport=tcp", .variant = TRACE_PATH_PROXY),
        rig_run);
}

/* The late communicator's timings are read first, and each has its own looks at the GPU's timer. */
static void alternate(const struct rank *self)
{
    enum {
        TURNS = 40
    };
    struct rig rig = rig_open(self);
    gyre_comm *comms[2] = {rig.comm};
    CHECK_OK(gyre_comm_split(rig.comm, 0, 0, "late", &comms[1], NULL));
    rig_begin_capture(&rig);
    for (int turn = 0; turn < TURNS; turn++)
        CHECK_OK(gyre_barrier(comms[turn % 2], GPU_OPTS(&rig, )));
    CUgraphExec graph = rig_end_capture(&rig);
    CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    rig_synchronize(&rig);
    rig_destroy_graph(&rig, graph);
    CHECK_OK(gyre_comm_destroy(comms[1]));
    rig_close(&rig);

    struct traced traced = traced_read(traced_path(self, self->rank, ""));
    uint64_t started[TURNS] = {0};
    for (size_t i = 0; i < traced.count; i++) {
        const struct trace_operation *op = &traced.operations[i];
        if (op->memory == GYRE_GPU)
            started[2 * (op->sequence - 1) + op->communicator - 1] = op->started;
    }
    for (int turn = 1; turn < TURNS; turn++)
        CHECK(started[turn - 1] > 0 && started[turn - 1] <= started[turn]);
    free(traced.operations);
}

Test(recording, communicators_that_share_a_stream_keep_its_order_in_the_trace)
{
    traced_run(JOB(alternate, 2, .settings = SMALL_SCRATCH), rig_run);
}

static struct status_communicator ask_self(void)
{
    struct sockaddr_un address;
    struct status_process process;
    struct status_communicator status;
    socklen_t length = status_address("/proc/self", getpid(), &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(fd >= 0 && connect(fd, (struct sockaddr *)&address, length) == 0);
    CHECK_EQUAL(recv(fd, &process, sizeof process, MSG_WAITALL), sizeof process);
    CHECK_EQUAL(recv(fd, &status, sizeof status, MSG_WAITALL), sizeof status);
    close(fd);
    process_sleep_ms(1);
    return status;
}

/* Rank 1 joins three barriers, but neither a fourth nor a message. */
static void get_stuck(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_payload letter = gpu_payload_create_blank(&rig, BYTES);
    CUstream other = app_create_stream();
    for (int i = 0; i < 4 - self->rank; i++)
        CHECK_OK(gyre_barrier(rig.comm, GPU_OPTS(&rig, )));
    if (self->rank == 0) {
        CHECK_OK(
            gpu_payload_receive(&letter, 1, TAG, GYRE_OPTS(.memory = GYRE_GPU, .stream = other)));
        struct status_communicator status = ask_self();
        while (status.recent_count < 3 || !status.message_count ||
               status.collectives[GYRE_GPU].op.sequence < 4)
            status = ask_self();
        CHECK_EQUAL(status.collectives[GYRE_GPU].awaited.bits[0], 1 << 1);
        CHECK_TEXT(status_describe(&status.collectives[GYRE_GPU].op).text, "GPU barrier #4");
        CHECK_TEXT(status_describe(&status.messages[0]).text, "GPU recv from rank 1, tag 6");
        CHECK_TEXT(status_describe(&status.recent[0]).text, "GPU barrier #3");
    }
    if (self->rank == 1)
        rig_synchronize(&rig);
    rank_barrier(self);
    CHECK_OK(gyre_comm_abort(rig.comm));
    rig_synchronize(&rig);
    CHECK_CUDA(cuStreamSynchronize(other));

    gyre_counters counters = GYRE_COUNTERS_INIT;
    CHECK_OK(gyre_comm_counters(rig.comm, GYRE_GPU, &counters));
    CHECK_EQUAL(counters.errors, self->rank == 0 ? 2 : 0);
    CHECK_EQUAL(counters.operations, 3 + counters.errors);
    CHECK_CUDA(cuStreamDestroy(other));
    gpu_payload_discard(&letter);
    rig_close(&rig);
}

Test(recording, stuck_kernels_show_in_the_status_and_count_as_errors_once_given_up)
{
    rig_run(JOB(get_stuck, 2, .settings = SMALL_SCRATCH));
}
