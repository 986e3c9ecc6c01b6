/* Communicators, from every kind of beginning to every kind of end. */
#include "nccl/user.h"
#include "support/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum event {
    BEGAN,
    FORMED,
    ENQUEUED
};

/* ---- One thread, several ranks ---- */

static void sum_in_a_group(const struct user users[2], const ncclComm_t comms[2])
{
    for (int i = 0; i < 2; i++)
        user_set(&users[i], 3 + i);
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        user_enqueue_sum(&users[i], comms[i]);
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < 2; i++)
        CHECK_EQUAL(user_get(&users[i]), 7);
}

static void form_in_groups(const struct user users[2], const CUcontext contexts[2])
{
    ncclUniqueId id = user_share_id(users->self);
    ncclComm_t comms[2], parts[2];
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++) {
        CHECK_CUDA(cuCtxSetCurrent(contexts[i]));
        CHECK_NCCL(ncclCommInitRank(&comms[i], 2, id, i));
    }
    CHECK_NCCL(ncclGroupEnd());
    sum_in_a_group(users, comms);

    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclCommRevoke(comms[i], NCCL_REVOKE_DEFAULT));
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclCommSplit(comms[i], 0, -i, &parts[i], NULL));
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        user_check_place(parts[i], 1 - i, 2);
        CHECK_NCCL(ncclCommDestroy(comms[i]));
    }
    sum_in_a_group(users, parts);
    for (int i = 0; i < 2; i++) {
        CHECK_NCCL(ncclCommFinalize(parts[i]));
        CHECK_NCCL(ncclCommDestroy(parts[i]));
    }
}

static void drive_two_ranks(const struct rank *self)
{
    struct user users[2] = {user_open_bare(self)};
    int count = 0;
    CHECK_CUDA(cuDeviceGetCount(&count));
    int devices[2] = {0, count - 1};
    CUcontext contexts[2];
    for (int i = 0; i < 2; i++)
        CHECK_CUDA(cuDevicePrimaryCtxRetain(&contexts[i], devices[i]));
    CHECK_CUDA(cuCtxSetCurrent(contexts[1]));
    users[1] = user_on_current_device(self);

    ncclComm_t comms[2];
    CHECK_NCCL(ncclCommInitAll(comms, 2, devices));
    for (int i = 0; i < 2; i++) {
        int device = -1;
        CHECK_NCCL(ncclCommCuDevice(comms[i], &device));
        CHECK_EQUAL(device, devices[i]);
        user_check_place(users[i].comm = comms[i], i, 2);
    }
    sum_in_a_group(users, comms);
    form_in_groups(users, contexts);
    for (int i = 0; i < 2; i++)
        user_close(&users[i]);
}

Test(life, one_thread_forms_and_drives_several_ranks)
{
    user_run(drive_two_ranks, 1, 0, (const char *[]){"CUDA_DEVICE_MAX_CONNECTIONS=32", NULL});
}

/* ---- Non-blocking ---- */

static void abort_a_creation(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclUniqueId id;
    ncclComm_t comm = NULL, other = NULL;
    CHECK_NCCL(ncclGetUniqueId(&id));
    CHECK_NCCL(ncclGroupStart());
    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInProgress);
    CHECK_RESULT(ncclGroupEnd(), ncclInProgress);
    CHECK_RESULT(user_state(comm), ncclInProgress);
    CHECK_REFUSED(ncclBcast(NULL, 0, ncclInt, 0, comm, 0), ncclInvalidArgument, "still forming");
    CHECK_NCCL(ncclCommAbort(comm));

    CHECK_NCCL(ncclGetUniqueId(&id));
    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInProgress);
    CHECK_RESULT(ncclCommInitRank(&other, 3, id, 1), ncclInvalidUsage); /* the sizes differ */
    CHECK_RESULT(user_await_change(comm, ncclInProgress), ncclInvalidUsage);
    CHECK(!other);
    CHECK_NCCL(ncclCommDestroy(comm));
}

/* Rank 0's communicators do not block, and it never calls while the other waits for it. */
static void form_without_polling(const struct rank *self)
{
    struct user user = user_open_bare(self);
    ncclUniqueId ids[2] = {user_share_id(self), user_share_id(self)};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.commName = self->rank ? "one name" : "another";
    config.blocking = self->rank;
    ncclResult_t begun = self->rank ? ncclSuccess : ncclInProgress;
    ncclComm_t part = NULL;
    for (unsigned step = 1; step <= 2; step++) {
        event_await(BEGAN, self->rank * step);
        CHECK_RESULT(step == 1 ? ncclCommInitRankScalable(&user.comm, 2, user.rank, 2, ids, &config)
                               : ncclCommSplit(user.comm, 0, 0, &part, NULL),
                     begun);
        CHECK_RESULT(user_state(user.comm), begun);
        event_post(self->rank ? FORMED : BEGAN);
        event_await(FORMED, step);
        CHECK_NCCL(user_await_change(user.comm, ncclInProgress));
    }
    CHECK_NCCL(user_state(part));

    user_set(&user, 2 + user.rank);
    event_await(ENQUEUED, self->rank);
    user_enqueue_sum(&user, part);
    CHECK_NCCL(ncclGroupStart());
    CHECK_RESULT(ncclCommFinalize(part), begun);
    CHECK_RESULT(ncclGroupEnd(), begun);
    CHECK_RESULT(user_state(part), begun);
    event_post(ENQUEUED);
    CHECK_NCCL(user_await_change(part, ncclInProgress));
    CHECK_REFUSED(ncclBcast(NULL, 0, ncclInt, 0, part, 0), ncclInvalidUsage, "finalized");
    CHECK_NCCL(ncclCommDestroy(part));
    CHECK_EQUAL(user_get(&user), 5);
    if (self->rank == 0)
        abort_a_creation();
    user_close(&user);
}

Test(life, a_non_blocking_communicator_goes_on_with_nobody_waiting)
{
    user_run(form_without_polling, 2, 0, NULL);
}

/* ---- Fewer ranks ---- */

/* Nothing tells when a call has begun to wait. A rank that is too quick only tests less. */
static void let_the_others_wait(int count)
{
    event_await(ENQUEUED, count);
    process_sleep_ms(30);
}

static void split_then_shrink(struct user *user)
{
    ncclComm_t made = user->comm;
    int color = user->rank == 1 ? NCCL_SPLIT_NOCOLOR : 7;
    CHECK_NCCL(ncclCommSplit(user->comm, color, -user->rank, &made, NULL));
    CHECK_EQUAL(made == NULL, user->rank == 1);
    if (made) {
        user_check_place(made, user->rank == 0, 2);
        CHECK_EQUAL(user_sum(user, made, 1 << user->rank), 5);
        CHECK_NCCL(ncclCommDestroy(made));
    }
    if (user->rank != 0) {
        CHECK_NCCL(ncclCommShrink(user->comm, &(int){0}, 1, &made, NULL, NCCL_SHRINK_DEFAULT));
        user_check_place(made, user->rank - 1, 2);
        CHECK_EQUAL(user_sum(user, made, 1 << user->rank), 6);
        CHECK_NCCL(ncclCommDestroy(made));
    }
    CHECK_EQUAL(user_sum(user, user->comm, 1 << user->rank), 7);
    rank_barrier(user->self);
}

/* Rank 2 hangs, and the others leave it behind. */
static void go_on_without_a_rank(const struct rank *self)
{
    struct user user = user_open(self);
    split_then_shrink(&user);
    ncclComm_t smaller = NULL;
    if (self->rank != 2) {
        user_enqueue_sum(&user, user.comm);
        rank_barrier(self);
        CHECK_NCCL(ncclCommShrink(user.comm, &(int){2}, 1, &smaller, NULL, NCCL_SHRINK_ABORT));
        CHECK_NCCL(user_state(user.comm));
        CHECK_REFUSED(ncclBcast(NULL, 0, ncclInt, 0, user.comm, 0), ncclInvalidUsage, "revoked");

        user_set(&user, 1 << user.rank);
        if (self->rank == 1)
            let_the_others_wait(1);
        user_enqueue_sum(&user, smaller);
        event_post(ENQUEUED);
        CHECK_NCCL(ncclCommDestroy(smaller)); /* which must not cut the sum short */
        CHECK_EQUAL(user_get(&user), 3);
    } else {
        rank_barrier(self);
        CHECK_RESULT(user_await_change(user.comm, ncclSuccess), ncclRemoteError);
    }
    user_close(&user);
}

Test(life, split_and_shrink_number_the_ranks_as_nccl_does)
{
    user_run(go_on_without_a_rank, 3, 0, NULL);
}

/* ---- Ends ---- */

static _Thread_local bool aborts_slowly;

/* The library finds this before libgyre's, so other threads get to see an abort half done. */
gyre_status gyre_comm_abort_with(gyre_comm *comm, const char *cause)
{
    __typeof__(gyre_comm_abort_with) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, __func__);
    CHECK(real);
    if (aborts_slowly)
        process_sleep_ms(10);
    return real(comm, cause);
}

static void *abort_later(void *comm)
{
    aborts_slowly = true;
    let_the_others_wait(1);
    CHECK_NCCL(ncclCommAbort(comm));
    return NULL;
}

static void abort_what_waits(const struct user *user)
{
    pthread_t watchdog;
    ncclComm_t part = NULL;
    CHECK_NCCL(ncclCommSplit(user->comm, 0, 0, &part, NULL));
    rank_barrier(user->self); /* or the abort could fail a slower rank's split */
    if (user->rank == 0) {
        user_enqueue_sum(user, part);
        CHECK(pthread_create(&watchdog, NULL, abort_later, part) == 0);
        event_post(ENQUEUED);
        CHECK(ncclCommFinalize(part) != ncclSuccess);
        CHECK(pthread_join(watchdog, NULL) == 0);
        CHECK_CUDA(cuStreamSynchronize(user->stream));
    }
    rank_barrier(user->self);
    if (user->rank != 0)
        CHECK_NCCL(ncclCommAbort(part));
}

/* Rank 1 ends with an abort, and rank 2 just exits. */
static void end_rudely(const struct rank *self)
{
    struct user user = user_open(self);
    abort_what_waits(&user);
    CHECK_EQUAL(user_sum(&user, user.comm, 1), 3);
    if (self->rank == 1)
        CHECK_NCCL(ncclCommAbort(user.comm));
    if (self->rank != 0)
        return;
    rank_await_exit(1);
    rank_await_exit(2);
    process_sleep_ms(100); /* a death would have been noticed by now */
    CHECK_NCCL(user_state(user.comm));
    user_enqueue_sum(&user, user.comm);
    CHECK_RESULT(user_await_change(user.comm, ncclSuccess), ncclRemoteError);
    user_close(&user);
}

Test(life, an_abort_or_an_exit_harms_only_those_who_still_need_the_rank)
{
    user_run(end_rudely, 3, 0, NULL);
}

#if !UNDER_TSAN /* which allows no thread in a forked child */
static void fork_a_rank(const struct rank *self)
{
    ncclUniqueId id = user_share_id(self);
    pid_t child = fork();
    CHECK(child >= 0);
    struct user user = user_open_bare(self);
    CHECK_NCCL(ncclCommInitRank(&user.comm, 2, id, child == 0));
    CHECK_EQUAL(user_sum(&user, user.comm, child == 0 ? 3 : 4), 7);
    user_close(&user);
    if (child == 0)
        _exit(0);
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

Test(life, a_forked_child_joins_by_its_parents_id)
{
    user_run(fork_a_rank, 1, 0, NULL);
}
#endif
