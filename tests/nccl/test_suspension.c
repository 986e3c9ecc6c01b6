/* ncclCommSuspend, ncclCommResume and ncclCommMemStats. */
#include "nccl/user.h"

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which)
{
    uint64_t value = UINT64_MAX;
    CHECK_NCCL(ncclCommMemStats(comm, which, &value));
    return value;
}

static void check_statistics(ncclComm_t comm, uint64_t suspendable, bool suspended)
{
    CHECK_EQUAL(statistic(comm, ncclStatGpuMemSuspend), suspendable);
    CHECK_EQUAL(statistic(comm, ncclStatGpuMemSuspended), suspended);
    CHECK_EQUAL(statistic(comm, ncclStatGpuMemTotal),
                suspendable + statistic(comm, ncclStatGpuMemPersist));
}

static void refuse_while_awake(ncclComm_t comm)
{
    CHECK_RESULT(ncclCommResume(comm), ncclInvalidUsage);
    CHECK_REFUSED(ncclCommSuspend(comm, 2), ncclInvalidArgument, "the flags are 2");
    CHECK_NCCL(ncclCommSuspend(comm, 0));
    CHECK_RESULT(ncclCommMemStats(comm, ncclStatGpuMemTotal + 1, &(uint64_t){0}),
                 ncclInvalidArgument);
    CHECK_RESULT(ncclCommMemStats(comm, ncclStatGpuMemTotal, NULL), ncclInvalidArgument);
}

static void refuse_while_suspended(const struct user *user)
{
    CHECK_REFUSED(ncclCommSuspend(user->comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "suspended");
    CHECK_REFUSED(ncclBcast(user->in, 1, ncclInt, 0, user->comm, 0), ncclInvalidUsage, "suspended");
    CHECK_NCCL(ncclGroupStart());
    user_enqueue_sum(user, user->comm);
    CHECK_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "suspended");
}

/* PyTorch's allocator may register a new segment at any time. */
static void register_briefly(const struct user *user)
{
    void *handle = NULL;
    CHECK_NCCL(ncclCommRegister(user->comm, user->in, sizeof(int), &handle));
    CHECK_NCCL(ncclCommDeregister(user->comm, handle));
}

/* Rank 1's communicator does not block. The suspension comes while a replay may be under way. */
static void sleep_between_replays(const struct rank *self)
{
    struct user user = user_open_bare(self);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = self->rank != 1;
    ncclResult_t begun = config.blocking ? ncclSuccess : ncclInProgress;
    CHECK_RESULT(
        ncclCommInitRankConfig(&user.comm, user.size, user_share_id(self), user.rank, &config),
        begun);
    CHECK_NCCL(user_await_change(user.comm, ncclInProgress));
    uint64_t suspendable = statistic(user.comm, ncclStatGpuMemSuspend);
    CHECK(user.size == 1 || suspendable > statistic(user.comm, ncclStatGpuMemPersist));

    CHECK_CUDA(cuStreamBeginCapture(user.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    register_briefly(&user);
    user_enqueue_sum(&user, user.comm);
    CUgraphExec graph = app_end_capture(user.stream);
    for (int step = 1; step <= 3; step++) {
        refuse_while_awake(user.comm);
        check_statistics(user.comm, suspendable, false);
        user_set(&user, step);
        CHECK_CUDA(cuGraphLaunch(graph, user.stream));
        CHECK_RESULT(ncclCommSuspend(user.comm, NCCL_SUSPEND_MEM), begun);
        CHECK_NCCL(user_await_change(user.comm, ncclInProgress));
        CHECK_EQUAL(user_get(&user), step * user.size);
        check_statistics(user.comm, suspendable, true);
        refuse_while_suspended(&user);
        register_briefly(&user);
        if (step == 3)
            break; /* and it is destroyed like that */
        CHECK_RESULT(ncclCommResume(user.comm), begun);
        CHECK_NCCL(user_await_change(user.comm, ncclInProgress));
        CHECK_EQUAL(user_sum(&user, user.comm, 7), 7 * user.size);
    }
    CHECK_CUDA(cuGraphExecDestroy(graph));
    user_close(&user);
}

Test(suspension, graphs_work_again_after_a_resume)
{
    user_run(sleep_between_replays, 1, 0, NULL);
    user_run(sleep_between_replays, 3, 0, NULL);
}

static void sleep_in_groups(const struct rank *self)
{
    struct user users[2] = {user_open_bare(self), user_open_bare(self)};
    ncclComm_t comms[2];
    CHECK_NCCL(ncclCommInitAll(comms, 2, (int[]){0, 0}));
    for (int suspends = 1; suspends >= 0; suspends--) {
        CHECK_NCCL(ncclGroupStart());
        for (int i = 0; i < 2; i++)
            CHECK_NCCL(suspends ? ncclCommSuspend(comms[i], NCCL_SUSPEND_MEM)
                                : ncclCommResume(comms[i]));
        CHECK_NCCL(ncclGroupEnd());
        for (int i = 0; i < 2; i++)
            CHECK_EQUAL(statistic(comms[i], ncclStatGpuMemSuspended), suspends);
    }
    for (int i = 0; i < 2; i++)
        user_set(&users[i], 3 + i);
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        user_enqueue_sum(&users[i], users[i].comm = comms[i]);
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < 2; i++)
        CHECK_EQUAL(user_get(&users[i]), 7);
    for (int i = 0; i < 2; i++)
        user_close(&users[i]);
}

Test(suspension, one_thread_suspends_and_resumes_several_ranks)
{
    user_run(sleep_in_groups, 1, 0, (const char *[]){"CUDA_DEVICE_MAX_CONNECTIONS=32", NULL});
}

static void group_with_a_sleeper(const struct rank *self)
{
    struct user user = user_open(self);
    ncclComm_t sleeper = NULL;
    CHECK_NCCL(ncclCommSplit(user.comm, 0, 0, &sleeper, NULL));
    CHECK_EQUAL(user_sum(&user, user.comm, 1), 2);
    CHECK_NCCL(ncclCommSuspend(sleeper, NCCL_SUSPEND_MEM));
    user_set(&user, 5);
    CHECK_NCCL(ncclGroupStart());
    user_enqueue_sum(&user, user.comm);
    user_enqueue_sum(&user, sleeper);
    CHECK_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "suspended");
    CHECK_EQUAL(user_get(&user), 2);
    CHECK_NCCL(ncclCommResume(sleeper));
    CHECK_EQUAL(user_sum(&user, sleeper, 3), 6);
    CHECK_NCCL(ncclCommDestroy(sleeper));
    user_close(&user);
}

Test(suspension, a_suspended_communicator_keeps_its_group_from_starting_and_takes_no_harm)
{
    user_run(group_with_a_sleeper, 2, 0, NULL);
}

/* Rank 0's suspension cannot end before rank 1 has begun its own. */
static void resume_too_soon(const struct rank *self)
{
    struct user user = user_open(self);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t part = NULL;
    CHECK_NCCL(ncclCommSplit(user.comm, 0, 0, &part, &config));
    if (self->rank == 1)
        rank_barrier(self);
    CHECK_RESULT(ncclCommSuspend(part, NCCL_SUSPEND_MEM), ncclInProgress);
    if (self->rank == 0) {
        CHECK_REFUSED(ncclCommResume(part), ncclInvalidUsage, "has yet to complete");
        rank_barrier(self);
    }
    CHECK_NCCL(user_await_change(part, ncclInProgress));
    CHECK_RESULT(ncclCommResume(part), ncclInProgress);
    CHECK_NCCL(user_await_change(part, ncclInProgress));
    CHECK_EQUAL(user_sum(&user, part, 3), 6);
    CHECK_NCCL(ncclCommDestroy(part));
    user_close(&user);
}

Test(suspension, a_resume_during_the_suspension_is_invalid_usage)
{
    user_run(resume_too_soon, 2, 0, NULL);
}
