/* Callers of NCCL need not ask for a status, so a failure holds the stream. These are a suite of
 * their own, to be run without MPS. */
#include "nccl/user.h"
#include "support/process.h"

#include <dlfcn.h>
#include <stdlib.h>

enum event {
    ENQUEUED
};

enum ending {
    ABORT,
    REVOKE,
    DESTROY,
    FINALIZE,
    FINALIZE_WITHOUT_BLOCKING,
    ENDINGS
};

static gyre_comm_spec last_spec;
static uint64_t shorter_hold_ms;

/* The library finds this before libgyre's. */
gyre_status gyre_comm_create(const gyre_comm_spec *spec, gyre_comm **comm, const gyre_opts *opts)
{
    __typeof__(gyre_comm_create) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, __func__);
    CHECK(real);
    gyre_comm_spec changed = last_spec = *spec;
    if (shorter_hold_ms)
        changed.hold_ms = shorter_hold_ms;
    return real(&changed, comm, opts);
}

static void check_timeout(const struct rank *self)
{
    struct user user = user_open(self);
    CHECK_EQUAL(last_spec.hold_ms, 30000);
    CHECK_EQUAL(last_spec.liveness_ms, self->variant);
    user_close(&user);
}

Test(deaths, the_liveness_is_a_minute_unless_it_is_set)
{
    user_run(check_timeout, 1, 60000, NULL);
    user_run(check_timeout, 1, 0, (const char *[]){"GYRE_LIVENESS=10s", NULL});
}

/* Calls that come after the failure are refused, and release nothing. */
static void check_held(const struct user *user, ncclComm_t comm, const char *cause)
{
    CHECK_REFUSED(user_await_change(comm, ncclSuccess), ncclRemoteError, cause);
    CHECK_CONTAINS(ncclGetErrorString(ncclRemoteError), cause);
    CHECK_REFUSED(ncclBcast(user->in, 1, ncclInt, 0, comm, user->stream), ncclRemoteError, cause);
    CHECK_NCCL(ncclGroupStart());
    user_enqueue_sum(user, comm);
    CHECK_REFUSED(ncclGroupEnd(), ncclRemoteError, cause);
    user_check_blocked(user->stream);
}

static void end(const struct user *user, ncclComm_t comm, enum ending ending)
{
    if (ending == REVOKE) {
        CHECK_NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
        CHECK_CUDA(cuStreamSynchronize(user->stream));
        CHECK_NCCL(user_state(comm));
    }
    if (ending >= FINALIZE) {
        CHECK_RESULT(ncclCommFinalize(comm), ncclRemoteError);
        CHECK_RESULT(user_state(comm), ncclRemoteError);
        CHECK_EQUAL(libcuda.cuStreamQuery(user->stream), CUDA_ERROR_NOT_READY);
    }
    CHECK_NCCL(ending == ABORT ? ncclCommAbort(comm) : ncclCommDestroy(comm));
}

static void fail_and_end(const struct rank *self)
{
    struct user user = user_open(self);
    for (unsigned ending = 0; ending < ENDINGS; ending++) {
        check_context("ending %u", ending);
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = self->rank == 1 || ending != FINALIZE_WITHOUT_BLOCKING;
        ncclComm_t part = NULL;
        CHECK_NCCL(ncclCommSplit(user.comm, 0, 0, &part, &config));
        CHECK_EQUAL(user_sum(&user, part, 1), 2);
        if (self->rank == 0) {
            user_enqueue_sum(&user, part);
            event_post(ENQUEUED);
            check_held(&user, part, "was revoked");
            end(&user, part, ending);
            CHECK_EQUAL(user_get(&user), -1);
        } else {
            event_await(ENQUEUED, ending + 1);
            CHECK_NCCL(ncclCommRevoke(part, NCCL_REVOKE_DEFAULT));
            CHECK_NCCL(ncclCommDestroy(part));
        }
    }
    user_close(&user);
}

Test(deaths, a_failure_holds_the_stream_until_this_rank_aborts_revokes_or_destroys)
{
    user_run(fail_and_end, 2, 0, NULL);
}

static void lose_a_rank(const struct rank *self)
{
    struct user user = user_open(self);
    void *handle = NULL;
    CHECK_NCCL(ncclCommRegister(user.comm, user.in, sizeof(int), &handle));
    rank_barrier(self);
    if (self->rank == 1) {
        event_await(ENQUEUED, 2);
        rank_kill(1);
    }
    user_enqueue_sum(&user, user.comm);
    event_post(ENQUEUED);
    check_held(&user, user.comm, "rank 1");
    CHECK_NCCL(ncclCommDeregister(user.comm, handle));

    ncclComm_t smaller = NULL;
    CHECK_NCCL(ncclCommShrink(user.comm, &(int){1}, 1, &smaller, NULL, NCCL_SHRINK_DEFAULT));
    CHECK_EQUAL(user_get(&user), -1);
    CHECK_NCCL(user_state(user.comm));
    CHECK_NCCL(ncclCommAbort(user.comm));
    user.comm = smaller;
    CHECK_EQUAL(user_sum(&user, smaller, 1 << user.rank), 5);
    user_close(&user);
}

Test(deaths, a_death_is_a_remote_error_that_names_the_rank)
{
    user_run(lose_a_rank, 3, 0, NULL);
}

/* As a watchdog ends a job whose peer hangs: long before the peer counts as dead. */
static void abort_beside_a_stopped_rank(const struct rank *self)
{
    struct user user = user_open(self);
    CHECK_EQUAL(user_sum(&user, user.comm, 1), 2);
    if (self->rank == 0)
        CHECK_NCCL(ncclSend(user.in, 1, ncclInt, 1, user.comm, user.stream));
    rank_barrier(self);
    if (self->rank == 0) {
        rank_stop(1);
        user_enqueue_sum(&user, user.comm);
        uint64_t start = process_now_ms();
        CHECK_NCCL(ncclCommAbort(user.comm));
        CHECK(process_now_ms() - start < 15000);
        user.comm = NULL;
        CHECK_EQUAL(user_get(&user), -1);
        rank_resume(1);
        event_post(ENQUEUED);
    }
    event_await(ENQUEUED, 1);
    user_close(&user);
}

Test(deaths, an_abort_does_not_wait_for_a_rank_that_is_stopped)
{
    user_run(abort_beside_a_stopped_rank, 2, 0, NULL);
    user_run(abort_beside_a_stopped_rank, 2, 0, (const char *[]){"NCCL_SHM_DISABLE=1", NULL});
}

/* Rank 0 only replays and synchronises. Its context is lost, so it cleans nothing up. */
static void never_ask(const struct rank *self)
{
    shorter_hold_ms = 300;
    struct user user = user_open(self);
    user_set(&user, 1);
    CHECK_CUDA(cuStreamBeginCapture(user.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    user_enqueue_sum(&user, user.comm);
    CUgraphExec graph = app_end_capture(user.stream);
    CHECK_CUDA(cuGraphLaunch(graph, user.stream));
    CHECK_EQUAL(user_get(&user), 2);
    rank_barrier(self);
    if (self->rank == 1)
        rank_kill(1);
    rank_await_exit(1);

    uint64_t start = process_now_ms();
    CHECK_CUDA(cuGraphLaunch(graph, user.stream));
    CHECK(libcuda.cuStreamSynchronize(user.stream) != CUDA_SUCCESS);
    CHECK(process_now_ms() - start >= shorter_hold_ms / 2);
    char *log = rank_output();
    CHECK_CONTAINS(log, "rank 1 (");
    free(log);
    CHECK_CONTAINS(ncclGetLastError(user.comm), "rank 1 (");
    CHECK_NCCL(ncclCommAbort(user.comm));
}

Test(deaths, a_program_that_never_asks_gets_a_cuda_error)
{
    user_run(never_ask, 2, 0, NULL);
}
