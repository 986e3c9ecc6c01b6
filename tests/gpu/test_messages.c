/* Sends and receives of GPU buffers, through peer memory and through the proxy. A process takes a
 * second to reach the GPU, so each job runs many cases. */
#include "host/tally.h"
#include "messages/gpu_payload.h"
#include "support/process.h"

#include <poll.h>

enum {
    SENDER,
    RECEIVER
};

enum {
    TAG = 7
};

#define TEST_EACH_GPU_PATH(name, function, ...)                                                    \
    Test(messages, name##_through_peer_memory)                                                     \
    {                                                                                              \
        rig_run(JOB(function, 2, .settings = SMALL_SCRATCH, __VA_ARGS__));                         \
    }                                                                                              \
    Test(messages, name##_through_the_proxy)                                                       \
    {                                                                                              \
        rig_run(JOB(function, 2, .settings = SMALL_SCRATCH, .hosts = "ab", __VA_ARGS__));          \
    }

/* This rank's end of a message from SENDER to RECEIVER. */
static struct gpu_payload prepare_end(struct rig *rig, size_t bytes, size_t room, unsigned seed)
{
    return rig->rank == SENDER ? gpu_payload_create(rig, bytes, seed)
                               : gpu_payload_create_blank(rig, room);
}

static gyre_status submit_end(const struct gpu_payload *end, int tag, const gyre_opts *opts)
{
    return end->rig->rank == SENDER ? gpu_payload_send(end, RECEIVER, tag, opts)
                                    : gpu_payload_receive(end, SENDER, tag, opts);
}

/* ---- Lengths and order ---- */

static void pass(struct rig *rig, size_t bytes, size_t room)
{
    check_context("%zu bytes into %zu", bytes, room);
    struct gpu_payload end = prepare_end(rig, bytes, room, room);
    gyre_request *request = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    CHECK_OK(submit_end(&end, TAG, GPU_OPTS(rig, .request = &request, .result = &result)));
    CHECK_STATUS(gyre_wait(request),
                 rig->rank == RECEIVER && bytes > room ? GYRE_ERR_TRUNCATED : GYRE_OK);
    if (rig->rank == RECEIVER)
        result_check_receipt(&result, SENDER, bytes, room);
    else
        CHECK(bytes > room || result.bytes == bytes);
    gpu_payload_verify(&end, least(bytes, end.bytes), room);
}

static void pass_every_length(struct rig *rig)
{
    for (size_t power = 1; power < gpu_long_bytes(); power *= rig_scale(2, 16))
        for (size_t bytes = power - 1; bytes <= power + 1; bytes++)
            pass(rig, bytes, bytes);
    const size_t lengths[] = {SHORT_BYTES, gpu_long_bytes()};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        size_t rooms[] = {0, 1, lengths[i] / 2, lengths[i] - 1, lengths[i] + 1, 2 * lengths[i]};
        for (size_t j = 0; j < COUNT_OF(rooms); j++)
            pass(rig, lengths[i], rooms[j]);
    }
    pass(rig, 0, SHORT_BYTES);
    pass(rig, SHORT_BYTES, gpu_long_bytes());
    CHECK_OK(rig->rank == SENDER
                 ? gyre_send(rig->comm, NULL, 0, GYRE_F32, RECEIVER, TAG, GPU_OPTS(rig, ))
                 : gyre_recv(rig->comm, NULL, 0, GYRE_F32, SENDER, TAG, GPU_OPTS(rig, )));
    CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, NULL));
}

/* One rank's first stream is held up, so unordered calls on its second would overtake. */
static void keep_order_across_streams(struct rig *rig, CUstream second, int held_rank)
{
    check_context("rank %d is held up", held_rank);
    struct gpu_payload ends[12];
    for (unsigned i = 0; i < COUNT_OF(ends); i++) {
        size_t bytes = i % 6 == 2 ? gpu_long_bytes() : i * 100;
        ends[i] = prepare_end(rig, bytes, bytes, i);
    }
    struct hold hold;
    if (rig->rank == held_rank)
        hold_begin(&hold, rig->stream);
    for (int i = 0; i < (int)COUNT_OF(ends); i++)
        CHECK_OK(submit_end(&ends[i], i / 4,
                            GYRE_OPTS(.memory = GYRE_GPU, .stream = i % 2 ? second : rig->stream)));
    process_sleep_ms(20); /* time for the overtaking */
    hold_release(&hold);
    CHECK_CUDA(cuStreamSynchronize(second));
    for (unsigned i = 0; i < COUNT_OF(ends); i++)
        gpu_payload_verify(&ends[i], ends[i].bytes, i);
}

/* Both ends send first, with no group, so only the second stream can let the first go on. */
static void send_and_receive_on_two_streams(struct rig *rig, CUstream second, int peer,
                                            size_t bytes)
{
    check_context("%zu bytes each way with rank %d on two streams", bytes, peer);
    struct gpu_payload sent = gpu_payload_create(rig, bytes, rig->rank);
    struct gpu_payload received = gpu_payload_create_blank(rig, bytes);
    CHECK_OK(gpu_payload_send(&sent, peer, TAG, NULL));
    CHECK_OK(
        gpu_payload_receive(&received, peer, TAG, GYRE_OPTS(.memory = GYRE_GPU, .stream = second)));
    CHECK_CUDA(cuStreamSynchronize(second));
    gpu_payload_verify(&received, bytes, peer);
    gpu_payload_discard(&sent);
}

static void pass_to_self(struct rig *rig, size_t bytes, size_t room)
{
    check_context("%zu bytes into %zu, to oneself", bytes, room);
    struct gpu_payload sent = gpu_payload_create(rig, bytes, 1);
    struct gpu_payload received = gpu_payload_create_blank(rig, room);
    struct tally tally = {0};
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gpu_payload_receive(&received, rig->rank, TAG,
                                 GPU_OPTS(rig, .callback = tally_note, .user = &tally)));
    CHECK_OK(gpu_payload_send(&sent, rig->rank, TAG, NULL));
    CHECK_OK(gyre_group_end(NULL));
    tally_await(&tally);
    result_check_receipt(&tally.result, rig->rank, bytes, room);
    gpu_payload_verify(&received, least(bytes, room), 1);
    gpu_payload_discard(&sent);
}

/* A GPU message waits on a second stream while a host message of its tag and collectives pass. */
static void stay_apart_from_the_rest(struct rig *rig, CUstream second)
{
    struct gpu_payload end = prepare_end(rig, gpu_long_bytes(), gpu_long_bytes(), 1);
    const gyre_opts *opts = GYRE_OPTS(.memory = GYRE_GPU, .stream = second);
    if (rig->rank == SENDER)
        CHECK_OK(submit_end(&end, TAG, opts));
    gpu_trial_run(gpu_trial_small(1), rig);
    if (rig->rank == SENDER) {
        message_send(rig->comm, RECEIVER, TAG, SHORT_BYTES, 2);
    } else {
        message_expect(rig->comm, SENDER, TAG, SHORT_BYTES, 2);
        CHECK_OK(submit_end(&end, TAG, opts));
    }
    CHECK_CUDA(cuStreamSynchronize(second));
    gpu_payload_verify(&end, end.bytes, 1);
}

/* ---- Completion ---- */

static void hear_by_callback(struct rig *rig, gyre_queue *queue)
{
    check_context("a callback %s", queue ? "from a queue" : "on the progress thread");
    struct gpu_payload end = prepare_end(rig, SHORT_BYTES, 2 * SHORT_BYTES, 3);
    struct tally tally = {0};
    if (rig->rank == SENDER)
        rank_barrier(rig->self);
    CHECK_OK(submit_end(&end, TAG,
                        GPU_OPTS(rig, .callback = tally_note, .user = &tally, .queue = queue)));
    if (rig->rank == RECEIVER) {
        process_sleep_ms(20); /* time for a callback that is too early */
        CHECK_EQUAL(tally.calls, 0);
        rank_barrier(rig->self);
    }
    while (queue && tally.calls == 0) {
        CHECK_EQUAL(poll(&(struct pollfd){.fd = gyre_queue_fd(queue), .events = POLLIN}, 1, -1), 1);
        CHECK_OK(gyre_queue_drain(queue, NULL));
    }
    CHECK_OK(tally_await(&tally));
    CHECK_EQUAL(tally.on_gyre_thread, !queue);
    CHECK_EQUAL(tally.result.bytes, SHORT_BYTES);
    gpu_payload_verify(&end, SHORT_BYTES, 3);
}

static void enqueue_ends(const struct gpu_payload ends[2])
{
    for (int i = 0; i < 2; i++)
        CHECK_OK(submit_end(&ends[i], TAG + i, NULL));
}

/* Now one rank replays its graph, now the other, now both. */
static void replay_messages(struct rig *rig)
{
    const size_t lengths[2] = {SHORT_BYTES, gpu_long_bytes()};
    struct gpu_payload ends[2];
    for (int i = 0; i < 2; i++)
        ends[i] = prepare_end(rig, lengths[i], lengths[i] + 5, 0);
    struct tally tally = {0};
    rig_begin_capture(rig);
    CHECK(submit_end(ends, TAG, GPU_OPTS(rig, .callback = tally_note, .user = &tally)) != GYRE_OK);
    enqueue_ends(ends);
    CHECK_OK(gyre_comm_status(rig->comm));
    CUgraphExec graph = rig_end_capture(rig);

    for (unsigned step = 0; step < rig_scale(30, 4); step++) {
        check_context("replay %u", step);
        for (int i = 0; i < 2 && rig->rank == SENDER; i++)
            gpu_payload_fill(&ends[i], lengths[i], step + i);
        for (unsigned burst = 0; burst <= step % 2; burst++) {
            if ((int)(step % 3) == rig->rank)
                enqueue_ends(ends);
            else
                CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
        }
        CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, NULL));
        for (int i = 0; i < 2; i++)
            gpu_payload_check(&ends[i], lengths[i], step + i);
    }
    for (int i = 0; i < 2; i++)
        gpu_payload_discard(&ends[i]);
    rig_destroy_graph(rig, graph);
}

static void pass_bad_arguments(struct rig *rig)
{
    check_context("bad arguments");
    struct gpu_payload payload = gpu_payload_create_blank(rig, SHORT_BYTES);
    gyre_result result = GYRE_RESULT_INIT;
    CHECK_STATUS(gpu_payload_receive(&payload, GYRE_ANY_PEER, TAG, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gpu_payload_send(&payload, rig->size, TAG, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gpu_payload_send(&payload, 0, -1, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gpu_payload_receive(&payload, 0, TAG, GPU_OPTS(rig, .result = &result)),
                 GYRE_ERR_INVALID);
    gpu_payload_verify(&payload, 0, 0);
}

static void keep_every_promise(const struct rank *self)
{
    struct rig rig = rig_open(self);
    rig_check_paths(&rig);
    CUstream second = app_create_stream();
    gyre_queue *queue = NULL;
    CHECK_OK(gyre_queue_create(&queue));

    pass_bad_arguments(&rig);
    pass_every_length(&rig);
    const size_t lengths[] = {0, SHORT_BYTES, gpu_long_bytes()};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        for (size_t j = 0; j < COUNT_OF(lengths); j++)
            pass_to_self(&rig, lengths[i], lengths[j]);
        for (int peer = 0; peer < 2; peer++)
            send_and_receive_on_two_streams(&rig, second, peer ^ rig.rank, lengths[i]);
    }
    keep_order_across_streams(&rig, second, SENDER);
    keep_order_across_streams(&rig, second, RECEIVER);
    stay_apart_from_the_rest(&rig, second);
    hear_by_callback(&rig, NULL);
    hear_by_callback(&rig, queue);
    replay_messages(&rig);

    CHECK_OK(gyre_comm_status(rig.comm));
    CHECK_OK(gyre_queue_destroy(queue));
    CHECK_CUDA(cuStreamDestroy(second));
    rig_close(&rig);
}

TEST_EACH_GPU_PATH(any_length_arrives_in_order_on_streams_and_in_graphs, keep_every_promise, )

/* ---- Endings ---- */

static void expect_failure(struct rig *rig, struct gpu_payload *end, gyre_status status)
{
    CHECK_STATUS(gyre_comm_watch(rig->comm, NULL), status);
    gpu_payload_discard(end);
    CHECK_STATUS(gyre_send(rig->comm, NULL, 0, GYRE_U8, 0, TAG, GPU_OPTS(rig, )), status);
    rig_renew_comm(rig);
}

/* No receive can fail the communicator before the send has come. */
static void receive_wrongly(struct rig *rig, size_t bytes, size_t room, int tag, gyre_status status)
{
    check_context("%zu bytes of tag %d into %zu of tag %d", bytes, TAG, room, tag);
    struct gpu_payload end = prepare_end(rig, bytes, room, 1);
    CHECK_OK(submit_end(&end, rig->rank == SENDER ? TAG : tag, NULL));
    expect_failure(rig, &end, status);
}

/* The other rank never submits its end. */
static void give_up(struct rig *rig, int rank, gyre_status how)
{
    check_context("rank %d ends its message with %s", rank, gyre_status_name(how));
    struct gpu_payload end = prepare_end(rig, gpu_long_bytes(), gpu_long_bytes(), 1);
    gyre_request *request = NULL;
    if (rig->rank == rank) {
        uint64_t timeout_ms = how == GYRE_ERR_TIMEOUT ? 30 : 0;
        CHECK_OK(
            submit_end(&end, TAG, GPU_OPTS(rig, .request = &request, .timeout_ms = timeout_ms)));
        if (how == GYRE_ERR_CANCELLED)
            CHECK_OK(gyre_cancel(request));
    }
    rank_barrier(rig->self);
    if (rig->rank == rank)
        CHECK_STATUS(gyre_wait(request), how);
    else if (how == GYRE_ERR_ABORTED)
        CHECK_OK(gyre_comm_abort(rig->comm));
    expect_failure(rig, &end, how);
}

static void wait_for_a_rank_that_leaves(struct rig *rig, int leaver)
{
    check_context("rank %d leaves", leaver);
    struct gpu_payload end = prepare_end(rig, gpu_long_bytes(), gpu_long_bytes(), 1);
    struct tally tally = {0};
    if (rig->rank != leaver)
        CHECK_OK(submit_end(&end, TAG, GPU_OPTS(rig, .callback = tally_note, .user = &tally)));
    rank_barrier(rig->self);
    if (rig->rank == leaver) {
        rig_destroy_comm(rig);
    } else {
        tally_await(&tally);
        tally_check_blame(&tally.result, GYRE_ERR_CLOSED, leaver);
    }
    gpu_payload_discard(&end);
    rig_renew_comm(rig);
}

/* A send may wait for its receive. If it does not, its message must outlive the sender. */
static void send_and_leave(struct rig *rig, size_t bytes, bool receiver_waits)
{
    check_context("%zu bytes from a rank that leaves", bytes);
    struct gpu_payload end = prepare_end(rig, bytes, bytes, 1);
    struct tally tally = {0};
    const gyre_opts *opts = GPU_OPTS(rig, .callback = tally_note, .user = &tally);
    bool sent_early = false;
    if (rig->rank == SENDER) {
        CHECK_OK(submit_end(&end, TAG, opts));
        for (int ms = 0; receiver_waits && tally.calls == 0 && ms < 200; ms++)
            process_sleep_ms(1);
        sent_early = receiver_waits && tally.calls > 0;
        if (sent_early)
            rig_destroy_comm(rig);
    }
    rank_broadcast(rig->self, SENDER, &sent_early, sizeof sent_early);
    if (rig->rank == RECEIVER && sent_early)
        CHECK_STATUS(gyre_comm_watch(rig->comm, NULL), GYRE_ERR_CLOSED);
    if (rig->rank == RECEIVER)
        CHECK_OK(submit_end(&end, TAG, opts));
    CHECK_OK(tally_await(&tally));
    rig_destroy_comm(rig);
    gpu_payload_verify(&end, bytes, 1);
    rig_renew_comm(rig);
}

static void end_in_every_way(const struct rank *self)
{
    struct rig rig = rig_open(self);
    receive_wrongly(&rig, SHORT_BYTES, SHORT_BYTES, TAG + 1, GYRE_ERR_MISMATCH);
    receive_wrongly(&rig, SHORT_BYTES, SHORT_BYTES - 1, TAG, GYRE_ERR_TRUNCATED);
    receive_wrongly(&rig, gpu_long_bytes(), gpu_long_bytes() / 2, TAG, GYRE_ERR_TRUNCATED);
    give_up(&rig, RECEIVER, GYRE_ERR_TIMEOUT);
    give_up(&rig, SENDER, GYRE_ERR_TIMEOUT);
    give_up(&rig, RECEIVER, GYRE_ERR_CANCELLED);
    give_up(&rig, SENDER, GYRE_ERR_ABORTED);
    wait_for_a_rank_that_leaves(&rig, SENDER);
    wait_for_a_rank_that_leaves(&rig, RECEIVER);
    send_and_leave(&rig, SHORT_BYTES, true);
    send_and_leave(&rig, gpu_long_bytes(), false);
    gpu_step_run(&rig, SHORT_BYTES);
    rig_close(&rig);
}

TEST_EACH_GPU_PATH(wrong_tags_deadlines_and_goodbyes_release_the_streams, end_in_every_way, )

/* Rank 0 waits to receive from the victim, and the last rank to send to it. */
static void lose_a_peer(const struct rank *self)
{
    enum {
        VICTIM = 1
    };
    struct rig rig = rig_open(self);
    struct gpu_payload payload = gpu_payload_create_blank(&rig, gpu_long_bytes());
    struct tally tally = {0};
    const gyre_opts *opts = GPU_OPTS(&rig, .callback = tally_note, .user = &tally);
    if (rig.rank != VICTIM)
        CHECK_OK(rig.rank == 0 ? gpu_payload_receive(&payload, VICTIM, TAG, opts)
                               : gpu_payload_send(&payload, VICTIM, TAG, opts));
    rank_barrier(self);
    if (rig.rank == VICTIM)
        rank_kill(VICTIM);
    tally_await(&tally);
    tally_check_blame(&tally.result, GYRE_ERR_PEER_LOST, VICTIM);
    gpu_payload_discard(&payload);
    rig_close(&rig);
}

Test(messages, a_killed_rank_is_named_on_its_host_and_on_another)
{
    /* Killing a client of MPS can hang the others. With no pipes to find, CUDA does without it. */
    static const char *const without_mps[] = {"CUDA_MPS_PIPE_DIRECTORY=/nonexistent", NULL};
    rig_run(
        JOB(lose_a_peer, 3, .hosts = "aab", .settings = SMALL_SCRATCH, .environment = without_mps));
}
