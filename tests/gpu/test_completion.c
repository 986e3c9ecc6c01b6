/* The ways of hearing that GPU work has ended. */
#include "gpu/trial.h"
#include "host/tally.h"

#include "base/util.h"
#include "support/process.h"

#include <poll.h>
#include <pthread.h>

enum {
    LATE_RANK = 1
};

/* Between these, a kernel that the other rank has launched cannot end. */
static void late_rank_waits(const struct rig *rig)
{
    if (rig->rank == LATE_RANK)
        rank_barrier(rig->self);
}

static void late_rank_goes(const struct rig *rig)
{
    if (rig->rank != LATE_RANK)
        rank_barrier(rig->self);
}

/* Reads through another stream, which is right only if the completion did not come early. */
static void verify_at_once(struct gpu_trial *trial)
{
    struct rig *rig = trial->rig;
    CUstream busy = rig->stream;
    rig->stream = app_create_stream();
    gpu_trial_verify(trial);
    CHECK_CUDA(cuStreamDestroy(rig->stream));
    rig->stream = busy;
}

static void drain_until_called(gyre_queue *queue, const struct tally *tally)
{
    while (tally->calls == 0) {
        CHECK_EQUAL(poll(&(struct pollfd){.fd = gyre_queue_fd(queue), .events = POLLIN}, 1, -1), 1);
        CHECK_OK(gyre_queue_drain(queue, NULL));
    }
}

static void hear_by_callback(struct rig *rig)
{
    struct gpu_trial trial = gpu_trial_large(rig, 1);
    gpu_trial_prepare(&trial, rig);
    struct tally tally = {0};
    late_rank_waits(rig);
    CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(rig, .callback = tally_note, .user = &tally)));
    process_sleep_ms(20); /* time for a callback that is too early */
    CHECK(rig->rank == LATE_RANK || tally.calls == 0);
    late_rank_goes(rig);
    CHECK_OK(tally_await(&tally));
    CHECK(tally.on_gyre_thread);
    CHECK_EQUAL(tally.result.bytes, trial.count * sizeof(float));
    CHECK_EQUAL(tally.result.peer, -1);
    verify_at_once(&trial);
}

static void hear_by_request(struct rig *rig)
{
    struct gpu_trial trial = gpu_trial_small(2);
    gpu_trial_prepare(&trial, rig);
    gyre_request *request = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    late_rank_waits(rig);
    CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(rig, .request = &request, .result = &result)));
    CHECK(rig->rank == LATE_RANK || gyre_test(request) == GYRE_PENDING);
    late_rank_goes(rig);
    CHECK_OK(gyre_wait(request));
    CHECK_OK(result.status);
    CHECK_EQUAL(result.bytes, trial.count * sizeof(float));
    verify_at_once(&trial);
}

struct proxy {
    struct gpu_trial next;
    gyre_queue *queue;
    struct tally tally;
};

static void submit_the_next(const gyre_result *result, void *user)
{
    struct proxy *proxy = user;
    CHECK_OK(result->status);
    CHECK_OK(
        gpu_trial_submit(&proxy->next, GPU_OPTS(proxy->next.rig, .callback = tally_note,
                                                .user = &proxy->tally, .queue = proxy->queue)));
}

static void hear_by_queue_and_submit_from_there(struct rig *rig)
{
    struct gpu_trial first = gpu_trial_small(3);
    struct proxy proxy = {.next = gpu_trial_large(rig, 4)};
    gpu_trial_prepare(&first, rig);
    gpu_trial_prepare(&proxy.next, rig);
    CHECK_OK(gyre_queue_create(&proxy.queue));
    CHECK_OK(gpu_trial_submit(
        &first, GPU_OPTS(rig, .callback = submit_the_next, .user = &proxy, .queue = proxy.queue)));
    drain_until_called(proxy.queue, &proxy.tally);
    CHECK_OK(proxy.tally.result.status);
    CHECK(!proxy.tally.on_gyre_thread);
    verify_at_once(&proxy.next);
    gpu_trial_verify(&first);
    CHECK_OK(gyre_queue_destroy(proxy.queue));
}

static void hear_of_many_in_flight(struct rig *rig)
{
    static struct tally tallies[200];
    size_t count = rig_scale(COUNT_OF(tallies), 20);
    struct gpu_trial trial = gpu_trial_small(5);
    gpu_trial_prepare(&trial, rig);
    late_rank_waits(rig);
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(
            gpu_trial_submit(&trial, GPU_OPTS(rig, .callback = tally_note, .user = &tallies[i])));
        /* Not after all of them: a launch blocks once the driver's queue is full. */
        if (i == count / 4)
            late_rank_goes(rig);
    }
    for (size_t i = 0; i < count; i++)
        CHECK_OK(tally_await(&tallies[i]));
    verify_at_once(&trial);
}

static void hear_in_every_way(const struct rank *self)
{
    struct rig rig = rig_open(self);
    hear_by_callback(&rig);
    hear_by_request(&rig);
    hear_by_queue_and_submit_from_there(&rig);
    hear_of_many_in_flight(&rig);
    rig_close(&rig);
}

Test(completion, callbacks_queues_and_requests_come_once_the_output_is_there)
{
    rig_run(JOB(hear_in_every_way, 2));
}

/* ---- gyre_stream_notify ---- */

static void notify_after_a_graph(struct gpu_trial *trial, CUgraphExec graph)
{
    const struct rig *rig = trial->rig;
    struct tally tally = {0};
    late_rank_waits(rig);
    CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, TALLY_OPTS(&tally, )));
    process_sleep_ms(20); /* time for a callback that is too early */
    CHECK(rig->rank == LATE_RANK || tally.calls == 0);
    late_rank_goes(rig);
    CHECK_OK(tally_await(&tally));
    gpu_trial_check(trial);

    gpu_trial_refill(trial);
    CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, NULL));
    CHECK_CUDA(cuStreamQuery(rig->stream));
    gpu_trial_check(trial);
}

static void end_notifications_alone(struct gpu_trial *trial, CUgraphExec graph)
{
    const struct rig *rig = trial->rig;
    gpu_trial_refill(trial);
    late_rank_waits(rig);
    CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    if (rig->rank != LATE_RANK) {
        gyre_request *request = NULL;
        CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, GYRE_OPTS(.request = &request)));
        CHECK_OK(gyre_cancel(request));
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
        CHECK_STATUS(gyre_stream_notify(rig->stream, &rig->comm, 1, GYRE_OPTS(.timeout_ms = 10)),
                     GYRE_ERR_TIMEOUT);
    }
    late_rank_goes(rig);
    CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, NULL));
    gpu_trial_check(trial);
}

static void notify_of_several_communicators(struct rig *rig)
{
    gyre_comm *comms[17] = {rig->comm, rig_create_comm(rig, rig->size)};
    CHECK_OK(gyre_stream_notify(rig->stream, comms, 2, NULL));
    rank_barrier(rig->self);
    CHECK_OK(gyre_comm_abort(comms[1]));
    CHECK_STATUS(gyre_comm_watch(comms[1], NULL), GYRE_ERR_ABORTED);
    CHECK_STATUS(gyre_stream_notify(rig->stream, comms, 2, NULL), GYRE_ERR_ABORTED);
    CHECK_OK(gyre_stream_notify(rig->stream, comms, 1, NULL));

    CHECK_STATUS(gyre_stream_notify(rig->stream, NULL, 1, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_stream_notify(rig->stream, comms, 0, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_stream_notify(rig->stream, &comms[2], 1, NULL), GYRE_ERR_INVALID);
    rank_barrier(rig->self);
    CHECK_OK(gyre_comm_destroy(comms[1]));
    for (size_t i = 0; i < COUNT_OF(comms); i++)
        comms[i] = rig->comm;
    CHECK_STATUS(gyre_stream_notify(rig->stream, comms, 17, NULL), GYRE_ERR_INVALID);
}

static void notify_in_every_way(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trial = gpu_trial_small(1);
    gpu_trial_prepare(&trial, &rig);
    rig_begin_capture(&rig);
    gpu_trial_enqueue(&trial);
    CUgraphExec graph = rig_end_capture(&rig);

    notify_after_a_graph(&trial, graph);
    end_notifications_alone(&trial, graph);
    notify_of_several_communicators(&rig);
    gpu_trial_discard(&trial);
    rig_destroy_graph(&rig, graph);
    rig_close(&rig);
}

Test(completion, a_notification_follows_a_graph_and_can_end_alone)
{
    rig_run(JOB(notify_in_every_way, 2));
}

/* ---- Beside a capture ---- */

static void *submit_and_await(void *trial)
{
    const struct rig *rig = ((const struct gpu_trial *)trial)->rig;
    struct tally tally = {0};
    CHECK_OK(gpu_trial_submit(trial, GPU_OPTS(rig, .callback = tally_note, .user = &tally)));
    CHECK_OK(tally_await(&tally));
    return NULL;
}

/* In global mode, one careless event query on any thread spoils the capture. */
static void complete_during_a_global_capture(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial eager = gpu_trial_small(1), captured = gpu_trial_large(&rig, 2);
    gpu_trial_prepare(&eager, &rig);
    gpu_trial_prepare(&captured, &rig);
    CUstream stream = app_create_stream();

    struct tally tally = {0};
    late_rank_waits(&rig);
    CHECK_OK(gpu_trial_submit(&eager, GPU_OPTS(&rig, .callback = tally_note, .user = &tally)));
    CHECK_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(gpu_trial_submit(&captured, GYRE_OPTS(.memory = GYRE_GPU, .stream = stream)));
    late_rank_goes(&rig);
    CHECK_OK(tally_await(&tally));

    pthread_t thread; /* which has no current context either */
    CHECK_EQUAL(pthread_create(&thread, NULL, submit_and_await, &eager), 0);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);

    CUgraphExec graph = app_end_capture(stream);
    CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    gpu_trial_verify(&captured);
    gpu_trial_verify(&eager);
    rig_destroy_graph(&rig, graph);
    CHECK_CUDA(cuStreamDestroy(stream));
    rig_close(&rig);
}

Test(completion, another_threads_global_capture_survives_pending_callbacks)
{
    rig_run(JOB(complete_during_a_global_capture, 2));
}
