/* The order between streams. */
#include "nccl/user.h"

enum event {
    FIRST_MAY_GO,
    SECOND_MAY_GO,
    GRAPH_MAY_GO,
    CHECKED
};

#define DRIVER(name) ((__typeof__(name) *)libcuda_find(#name))

static const char *const many_queues[] = {"CUDA_DEVICE_MAX_CONNECTIONS=16", NULL};

/* A collective and a message, which nothing but their group orders. */
static ncclResult_t group_on_two_streams(const struct user *user, CUstream other)
{
    int peer = 1 - user->rank;
    CHECK_NCCL(ncclGroupStart());
    user_enqueue_sum(user, user->comm);
    CHECK_NCCL(ncclSend(user->in, 1, ncclInt, peer, user->comm, other));
    CHECK_NCCL(ncclRecv(user->out + 1, 1, ncclInt, peer, user->comm, other));
    return ncclGroupEnd();
}

static void copy_second_input(const struct user *user, CUstream stream)
{
    CHECK_CUDA(
        cuMemcpyDtoDAsync((uintptr_t)user->in, (uintptr_t)(user->in + 1), sizeof(int), stream));
}

/* The sum's input is written by the other stream, and late. */
static void wait_for_the_other_stream(const struct user *user, CUstream other)
{
    user_write(user, user->in + 1, &(int){20}, sizeof(int));
    copy_second_input(user, user->stream); /* in case the driver has to load something for it */
    user_set(user, 1);
    user_block(other, FIRST_MAY_GO);
    copy_second_input(user, other);
    CHECK_NCCL(group_on_two_streams(user, other));
    user_check_blocked(user->stream);
    rank_barrier(user->self);
    event_post(FIRST_MAY_GO);
    CHECK_EQUAL(user_get(user), 40);
    CHECK_CUDA(cuStreamSynchronize(other));
}

/* Rank 1 makes the exchange at once, and the sum late. */
static void hold_the_other_stream(const struct user *user, CUstream other)
{
    user_set(user, 2);
    if (user->rank == 0) {
        CHECK_NCCL(group_on_two_streams(user, other));
        event_await(SECOND_MAY_GO, 1);
        user_check_blocked(other);
        event_post(CHECKED);
    } else {
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclSend(user->in, 1, ncclInt, 0, user->comm, other));
        CHECK_NCCL(ncclRecv(user->out + 1, 1, ncclInt, 0, user->comm, other));
        CHECK_NCCL(ncclGroupEnd());
        CHECK_CUDA(cuStreamSynchronize(other));
        event_post(SECOND_MAY_GO);
        event_await(CHECKED, 1);
        user_enqueue_sum(user, user->comm);
    }
    CHECK_EQUAL(user_get(user), 4);
    CHECK_CUDA(cuStreamSynchronize(other));
}

static void refuse_half_a_capture(const struct user *user, CUstream other)
{
    CUgraph graph = NULL;
    CHECK_CUDA(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CHECK_REFUSED(group_on_two_streams(user, other), ncclInvalidUsage, "the same capture");
    CHECK_CUDA(cuStreamEndCapture(other, &graph));
    CHECK_CUDA(cuGraphDestroy(graph));
    CHECK_EQUAL(user_sum(user, user->comm, 3), 6);
}

static void link_streams(CUstream from, CUstream to)
{
    CUevent event = NULL;
    CHECK_EQUAL(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);
    CHECK_EQUAL(DRIVER(cuEventRecord)(event, from), CUDA_SUCCESS);
    CHECK_EQUAL(DRIVER(cuStreamWaitEvent)(to, event, 0), CUDA_SUCCESS);
    CHECK_EQUAL(DRIVER(cuEventDestroy_v2)(event), CUDA_SUCCESS);
}

/* The first case again, in a graph. */
static void wait_in_a_graph(const struct user *user, CUstream other)
{
    user_set(user, 1);
    CHECK_CUDA(cuStreamBeginCapture(user->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    link_streams(user->stream, other);
    user_block(other, GRAPH_MAY_GO);
    copy_second_input(user, other);
    CHECK_NCCL(group_on_two_streams(user, other));
    link_streams(other, user->stream);
    CUgraphExec graph = app_end_capture(user->stream);
    CHECK_CUDA(cuGraphLaunch(graph, user->stream));
    user_check_blocked(user->stream);
    rank_barrier(user->self);
    event_post(GRAPH_MAY_GO);
    CHECK_EQUAL(user_get(user), 40);
    CHECK_CUDA(cuGraphExecDestroy(graph));
}

static void join_streams(const struct rank *self)
{
    struct user user = user_open(self);
    CUstream other = app_create_stream();
    wait_for_the_other_stream(&user, other);
    hold_the_other_stream(&user, other);
    refuse_half_a_capture(&user, other);
    wait_in_a_graph(&user, other);
    CHECK_CUDA(cuStreamDestroy(other));
    user_close(&user);
}

Test(streams, a_group_starts_after_all_its_streams_and_holds_them_all)
{
    user_run(join_streams, 2, 0, many_queues);
}

/* Rank 1 joins in only when rank 0 has seen the event. */
static void signal_the_launch(const struct rank *self)
{
    struct user user = user_open(self);
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    CUevent event = NULL;
    CUstream other = app_create_stream();
    CHECK_EQUAL(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);
    config.launchCompletionEvent = event;
    user_set(&user, 4);
    if (self->rank == 0)
        user_block(user.stream, FIRST_MAY_GO);
    event_await(CHECKED, self->rank);
    CHECK_NCCL(ncclAllReduceConfig(user.in, user.out, 1, ncclInt, ncclSum, user.comm, user.stream,
                                   &config));
    if (self->rank == 0) {
        CHECK_EQUAL(DRIVER(cuStreamWaitEvent)(other, event, 0), CUDA_SUCCESS);
        user_check_blocked(other);
        event_post(FIRST_MAY_GO);
        CHECK_CUDA(cuStreamSynchronize(other));
        event_post(CHECKED);
    }
    CHECK_EQUAL(user_get(&user), 8);
    CHECK_EQUAL(DRIVER(cuEventDestroy_v2)(event), CUDA_SUCCESS);
    CHECK_CUDA(cuStreamDestroy(other));
    user_close(&user);
}

Test(streams, a_configs_event_comes_with_the_launch_and_not_the_end)
{
    user_run(signal_the_launch, 2, 0, many_queues);
}

/* Each rank holds up another of the two streams, so only the order of the calls pairs them. */
static void replay_beside_an_eager_call(const struct rank *self)
{
    struct user user = user_open(self);
    CUstream streams[2] = {user.stream, app_create_stream()};
    int replayed = self->variant, sums[2];
    user_write(&user, user.in, (int[]){1, 100}, sizeof sums);
    CHECK_CUDA(cuStreamBeginCapture(user.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    user_enqueue_sum(&user, user.comm);
    CUgraphExec graph = app_end_capture(user.stream);

    user_block(streams[self->rank], FIRST_MAY_GO);
    for (int i = 0; i < 2; i++) {
        if (i == replayed)
            CHECK_CUDA(cuGraphLaunch(graph, streams[i]));
        else
            CHECK_NCCL(ncclAllReduce(user.in + 1, user.out + 1, 1, ncclInt, ncclSum, user.comm,
                                     streams[i]));
    }
    user_check_blocked(streams[1]);
    rank_barrier(self);
    event_post(FIRST_MAY_GO);
    CHECK_CUDA(cuStreamSynchronize(streams[1]));
    user_read(&user, sums, user.out, sizeof sums);
    CHECK(sums[0] == 2 && sums[1] == 200);
    CHECK_CUDA(cuGraphExecDestroy(graph));
    CHECK_CUDA(cuStreamDestroy(streams[1]));
    user_close(&user);
}

Test(streams, replays_and_eager_calls_pair_in_the_order_of_the_host)
{
    for (int replayed = 0; replayed < 2; replayed++)
        user_run(replay_beside_an_eager_call, 2, replayed, many_queues);
}

static void send_before_receiving(const struct rank *self)
{
    enum {
        SENDS = 64,
        INTS = BUFFER_INTS / SENDS
    };
    struct user user = user_open(self);
    int values[BUFFER_INTS], peer = 1 - user.rank;
    for (int i = 0; i < BUFFER_INTS; i++)
        values[i] = 2 * i + user.rank;
    user_write(&user, user.in, values, sizeof values);
    for (size_t i = 0; i < SENDS; i++)
        CHECK_NCCL(ncclSend(user.in + i * INTS, INTS, ncclInt, peer, user.comm, user.stream));
    CHECK_CUDA(cuStreamSynchronize(user.stream));
    rank_barrier(self);
    for (size_t i = 0; i < SENDS; i++)
        CHECK_NCCL(ncclRecv(user.out + i * INTS, INTS, ncclInt, peer, user.comm, user.stream));
    user_read(&user, values, user.out, sizeof values);
    for (int i = 0; i < BUFFER_INTS; i++)
        CHECK_EQUAL(values[i], 2 * i + peer);
    user_close(&user);
}

Test(streams, small_sends_end_before_their_receives_begin)
{
    user_run(send_before_receiving, 2, 0, NULL);
    user_run(send_before_receiving, 2, 0, (const char *[]){"NCCL_P2P_DISABLE=1", NULL});
}
