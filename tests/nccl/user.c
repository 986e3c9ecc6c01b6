#include "nccl/user.h"

#include "support/process.h"

#include <stdlib.h>

enum {
    TIMEOUT_MS = 20000
};

void user_check(const char *file, int line, const char *call, ncclResult_t actual,
                ncclResult_t expected)
{
    if (actual != expected)
        check_fail(file, line, "%s gave %d, not %d; the last error is \"%s\"", call, actual,
                   expected, ncclGetLastError(NULL));
}

void user_run(rank_function *function, int size, int variant, const char *const *variables)
{
    const char *all[24] = {"GYRE_GPU_SCRATCH=4M", "GYRE_SCRATCH=1M", "GYRE_DEADLINE=20s",
                           "EMULATOR_DEVICES=2", "EMULATOR_PROCESSORS=4"};
    for (size_t count = 5; variables && *variables; variables++)
        all[count++] = *variables;
    job_run(JOB(function, size, .variant = variant, .manual_init = true, .environment = all,
                .timeout_ms = 2 * TIMEOUT_MS));
}

struct user user_on_current_device(const struct rank *self)
{
    struct user user = {
        .self = self, .rank = self->rank, .size = self->size, .stream = app_create_stream()};
    CHECK_NCCL(ncclMemAlloc((void **)&user.in, 2 * sizeof(int[BUFFER_INTS])));
    user.out = user.in + BUFFER_INTS;
    return user;
}

struct user user_open_bare(const struct rank *self)
{
    const char *failure = app_open();
    if (failure) {
        CHECK_THAT(!getenv("GPU_TESTS_EMULATED"), "%s", failure);
        rank_skip(failure);
    }
    return user_on_current_device(self);
}

ncclUniqueId user_share_id(const struct rank *self)
{
    ncclUniqueId id = {{0}};
    if (self->rank == self->size - 1)
        CHECK_NCCL(ncclGetUniqueId(&id));
    rank_broadcast(self, self->size - 1, &id, sizeof id);
    return id;
}

struct user user_open(const struct rank *self)
{
    struct user user = user_open_bare(self);
    CHECK_NCCL(ncclCommInitRank(&user.comm, user.size, user_share_id(self), user.rank));
    return user;
}

void user_close(struct user *user)
{
    CHECK_NCCL(ncclCommDestroy(user->comm));
    CHECK_NCCL(ncclMemFree(user->in));
    CHECK_CUDA(cuStreamDestroy(user->stream));
}

void user_write(const struct user *user, void *to, const void *from, size_t bytes)
{
    CHECK_CUDA(cuMemcpyHtoDAsync((uintptr_t)to, from, bytes, user->stream));
    CHECK_CUDA(cuStreamSynchronize(user->stream));
}

void user_read(const struct user *user, void *to, const void *from, size_t bytes)
{
    CHECK_CUDA(cuStreamSynchronize(user->stream));
    CHECK_CUDA(cuMemcpyDtoHAsync(to, (uintptr_t)from, bytes, user->stream));
    CHECK_CUDA(cuStreamSynchronize(user->stream));
}

void user_set(const struct user *user, int value)
{
    user_write(user, user->in, &value, sizeof value);
}

int user_get(const struct user *user)
{
    int value = 0;
    user_read(user, &value, user->out, sizeof value);
    return value;
}

int user_sum(const struct user *user, ncclComm_t comm, int value)
{
    user_set(user, value);
    user_enqueue_sum(user, comm);
    return user_get(user);
}

ncclResult_t user_state(ncclComm_t comm)
{
    ncclResult_t state = ncclNumResults;
    CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
    return state;
}

ncclResult_t user_await_change(ncclComm_t comm, ncclResult_t state)
{
    uint64_t deadline = process_now_ms() + TIMEOUT_MS;
    for (;; process_sleep_ms(1)) {
        ncclResult_t now = user_state(comm);
        if (now != state)
            return now;
        CHECK_THAT(process_now_ms() < deadline, "the state is still %d", state);
    }
}

void user_check_place(ncclComm_t comm, int rank, int size)
{
    int its_rank = -1, its_size = -1;
    CHECK_NCCL(ncclCommUserRank(comm, &its_rank));
    CHECK_NCCL(ncclCommCount(comm, &its_size));
    CHECK_EQUAL(its_rank, rank);
    CHECK_EQUAL(its_size, size);
}

ncclCommProperties_t user_properties(ncclComm_t comm)
{
    ncclCommProperties_t properties = {
        .size = sizeof properties, .magic = NCCL_API_MAGIC, .version = NCCL_VERSION_CODE};
    CHECK_NCCL(ncclCommQueryProperties(comm, &properties));
    return properties;
}

void user_enqueue_sum(const struct user *user, ncclComm_t comm)
{
    CHECK_NCCL(ncclAllReduce(user->in, user->out, 1, ncclInt, ncclSum, comm, user->stream));
}

static void await_event(void *event)
{
    event_await((int)(intptr_t)event, 1);
}

void user_block(CUstream stream, int event)
{
    CHECK_CUDA(cuLaunchHostFunc(stream, await_event, app_pointer((CUdeviceptr)event)));
}

/* A machine that is too slow only tests less. */
void user_check_blocked(CUstream stream)
{
    process_sleep_ms(150);
    CHECK_EQUAL(libcuda.cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
}
