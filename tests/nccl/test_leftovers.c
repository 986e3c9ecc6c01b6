/* What stays of a communicator, and of the library after the last one. */
#include "nccl/user.h"
#include "support/process.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool has_mapping(const char *name)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    bool found = false;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        found |= strstr(line, name) != NULL;
    CHECK(fclose(maps) == 0);
    return found;
}

/* The emulator keeps one for the caller's memory, once that has been exported. */
static int count_descriptors(void)
{
    glob_t links;
    CHECK_EQUAL(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &links),
                0); /* NOLINT(concurrency-mt-unsafe) */
    int exports = 0;
    for (size_t i = 0; i < links.gl_pathc; i++) {
        char target[64] = "";
        exports += readlink(links.gl_pathv[i], target, sizeof target - 1) > 0 &&
                   strstr(target, "emulated-ipc");
    }
    globfree(&links);
    return process_count_descriptors() - exports;
}

/* The real driver opens descriptors of its own as it goes. */
static bool is_clean(int descriptors)
{
    return process_count_threads("gyre", NULL) == 0 && !has_mapping("io_uring") &&
           !has_mapping("memfd:gyre") && !has_mapping("emulated-gpu") &&
           (!getenv("GPU_TESTS_EMULATED") || count_descriptors() == descriptors);
}

/* A thread that has been joined may be listed a little longer, and an aborted formation of a
 * non-blocking communicator ends on a thread of its own. */
static void check_clean(const char *after, int descriptors)
{
    for (uint64_t start = process_now_ms(); !is_clean(descriptors); process_sleep_ms(1))
        CHECK_THAT(process_now_ms() < start + 10000, "something stays after %s", after);
}

static void fail_to_begin(int descriptors)
{
    ncclUniqueId id = {{0}};
    ncclComm_t comms[2] = {NULL};
    CHECK_RESULT(ncclCommInitRank(comms, 1, id, 0), ncclInvalidArgument);
    check_clean("a bad id", descriptors);
    CHECK_RESULT(ncclCommInitAll(comms, 2, (int[]){0, 99}), ncclUnhandledCudaError);
    check_clean("a bad device", descriptors);

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    CHECK_NCCL(ncclGetUniqueId(&id));
    CHECK_RESULT(ncclCommInitRankConfig(comms, 2, id, 0, &config), ncclInProgress);
    CHECK_NCCL(ncclCommAbort(comms[0]));
    check_clean("an aborted creation", descriptors);

    const char *value = NULL;
    CHECK_NCCL(ncclParamGetParameter("NCCL_DEBUG", &value, &(int){0}));
    check_clean("a query", descriptors);
}

static void end_in_every_way(const struct rank *self)
{
    struct user user = user_open_bare(self);
    int descriptors = count_descriptors();
    for (int aborts = 0; aborts < 2; aborts++) {
        ncclComm_t part = NULL;
        ncclUniqueId unused;
        CHECK_NCCL(ncclCommInitRank(&user.comm, user.size, user_share_id(self), user.rank));
        CHECK_NCCL(ncclCommSplit(user.comm, 0, 0, &part, NULL));
        CHECK_NCCL(ncclCommGetUniqueId(part, &unused));
        CHECK_NCCL(ncclCommRegister(part, user.in, sizeof(int), &(void *){NULL}));
        CHECK_NCCL(ncclCommDestroy(user.comm));
        CHECK_EQUAL(user_sum(&user, part, 1), 2);
        CHECK(!is_clean(descriptors));
        CHECK_NCCL(aborts ? ncclCommAbort(part) : ncclCommDestroy(part));
        check_clean(aborts ? "an abort" : "a destroy", descriptors);
    }
    ncclUniqueId ids[2];
    CHECK_NCCL(ncclGetUniqueId(&ids[user.rank]));
    for (int maker = 0; maker < 2; maker++)
        rank_broadcast(self, maker, &ids[maker], sizeof ids[maker]);
    CHECK_NCCL(ncclCommInitRankScalable(&user.comm, 2, user.rank, 2, ids, NULL));
    CHECK_NCCL(ncclCommDestroy(user.comm));
    check_clean("a creation from several ids", descriptors);

    ncclUniqueId id = user_share_id(self);
    CHECK_RESULT(ncclCommInitRank(&user.comm, 2 + user.rank, id, user.rank), ncclInvalidUsage);
    check_clean("a disagreement", descriptors);
    fail_to_begin(descriptors);
    user_close(&user);
}

Test(leftovers, no_thread_descriptor_or_ring_outlives_the_last_communicator)
{
    user_run(end_in_every_way, 2, 0, NULL);
}

static atomic_int busy_finalizes;

/* The library finds this before libgyre's, which takes seconds to refuse. */
gyre_status gyre_finalize(void)
{
    __typeof__(gyre_finalize) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, __func__);
    CHECK(real);
    if (busy_finalizes == 0)
        return real();
    busy_finalizes--;
    return GYRE_ERR_BUSY;
}

/* The graph and the eager call both run after the abort, and the graph again after Gyre's end. */
static void abort_behind_other_work(const struct rank *self)
{
    struct user user = user_open_bare(self);
    int descriptors = count_descriptors();
    CHECK_NCCL(ncclCommInitAll(&user.comm, 1, NULL));
    CHECK_CUDA(cuStreamBeginCapture(user.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    user_enqueue_sum(&user, user.comm);
    CUgraphExec graph = app_end_capture(user.stream);
    user_block(user.stream, 0);
    CHECK_CUDA(cuGraphLaunch(graph, user.stream));
    user_enqueue_sum(&user, user.comm);
    CHECK_NCCL(ncclCommAbort(user.comm));
    event_post(0);
    CHECK_EQUAL(user_get(&user), -1);
    CHECK_NCCL(ncclCommInitAll(&user.comm, 1, NULL));
    busy_finalizes = 2;
    CHECK_NCCL(ncclCommDestroy(user.comm));
    user.comm = NULL;
    check_clean("the next communicator", descriptors);
    CHECK_EQUAL(busy_finalizes, 0);

    user_write(&user, user.out, &(int){0}, sizeof(int));
    CHECK_CUDA(cuGraphLaunch(graph, user.stream));
    CHECK_EQUAL(user_get(&user), -1);
    CHECK_CUDA(cuGraphExecDestroy(graph));
    user_close(&user);
}

Test(leftovers, what_an_abort_behind_other_work_leaves_goes_with_the_next_communicator)
{
    user_run(abort_behind_other_work, 1, 0, NULL);
}

/* The last rank makes an id that only the first uses, once the last has no communicator left. */
static void hand_an_id_on(const struct rank *self)
{
    struct user user = user_open(self);
    ncclUniqueId id = user_share_id(self);
    CHECK_NCCL(ncclCommDestroy(user.comm));
    user.comm = NULL;
    rank_barrier(self);
    if (self->rank == 0) {
        CHECK_NCCL(ncclCommInitRank(&user.comm, 1, id, 0));
        CHECK_EQUAL(user_sum(&user, user.comm, 3), 3);
    }
    rank_barrier(self);
    user_close(&user);
}

Test(leftovers, an_id_outlives_the_communicators_of_its_maker)
{
    user_run(hand_an_id_on, 2, 0, NULL);
}

static void reuse_nothing(const struct rank *self)
{
    struct user user = user_open(self);
    ncclComm_t stale[8];
    void *registrations[8];
    for (int i = 0; i < 8; i++) {
        CHECK_NCCL(ncclCommSplit(user.comm, 0, 0, &stale[i], NULL));
        CHECK_NCCL(ncclCommRegister(user.comm, user.in, sizeof(int), &registrations[i]));
        for (int earlier = 0; earlier < i; earlier++) {
            CHECK_REFUSED(ncclBcast(user.in, 1, ncclInt, 0, stale[earlier], 0), ncclInvalidArgument,
                          "was destroyed");
            CHECK_RESULT(ncclCommAbort(stale[earlier]), ncclInvalidArgument);
            CHECK_RESULT(ncclCommDeregister(user.comm, registrations[earlier]), ncclInvalidUsage);
        }
        CHECK_NCCL(ncclCommDeregister(user.comm, registrations[i]));
        CHECK_NCCL(ncclCommDestroy(stale[i]));
    }
    user_close(&user);
}

Test(leftovers, a_stale_handle_never_names_a_newer_object)
{
    user_run(reuse_nothing, 1, 0, NULL);
}

static void trace_two_communicators(const struct rank *self)
{
    char folder[] = "/tmp/gyre-trace-XXXXXX", path[64];
    CHECK(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/job", folder);
    setenv("GYRE_TRACE", path, 1);
    for (int i = 0; i < 2; i++) {
        struct user user = user_open(self);
        CHECK_EQUAL(user_sum(&user, user.comm, 3), 3);
        user_close(&user);
    }
    glob_t files;
    (void)snprintf(path, sizeof path, "%s/*", folder);
    CHECK(glob(path, 0, NULL, &files) == 0);
    CHECK_EQUAL(files.gl_pathc, 1);
    CHECK(unlink(files.gl_pathv[0]) == 0 && rmdir(folder) == 0);
    globfree(&files);
}

Test(leftovers, a_trace_goes_on_from_one_communicator_to_the_next)
{
    user_run(trace_two_communicators, 1, 0, NULL);
}

static size_t free_bytes(const struct rank *self)
{
    size_t bytes = 0, total = 0;
    rank_barrier(self);
    CHECK_CUDA(cuMemGetInfo(&bytes, &total));
    rank_barrier(self);
    return bytes;
}

/* The peer has mapped the input, and nobody calls the library after the free. */
static void free_a_graphs_input(const struct rank *self)
{
    enum {
        BYTES = 64 << 20,
        COUNT = 1 << 19
    };
    struct user user = user_open(self);
    CUdeviceptr input = 0;
    CHECK_EQUAL(user_sum(&user, user.comm, 1), user.size);
    CHECK_CUDA(cuMemAlloc(&input, BYTES));
    rank_barrier(self);
    CHECK_CUDA(cuStreamBeginCapture(user.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_NCCL(ncclAllReduce(app_pointer(input), app_pointer(input), COUNT, ncclInt32, ncclSum,
                             user.comm, (void *)user.stream));
    CUgraphExec graph = app_end_capture(user.stream);
    CHECK_CUDA(cuGraphLaunch(graph, user.stream));
    CHECK_CUDA(cuStreamSynchronize(user.stream));
    CHECK_CUDA(cuGraphExecDestroy(graph));
    const size_t wanted = free_bytes(self) + 3 * (size_t)BYTES / 2;
    CHECK_CUDA(cuMemFree(input));
    rank_barrier(self);
    size_t bytes = 0, total = 0;
    for (int turn = 0; bytes < wanted && turn < 400; turn++) {
        process_sleep_ms(25);
        CHECK_CUDA(cuMemGetInfo(&bytes, &total));
    }
    CHECK_THAT(bytes >= wanted, "a peer still holds memory that was freed");
    rank_barrier(self);
    user_close(&user);
}

Test(leftovers, a_graphs_input_is_let_go_with_no_further_call)
{
    user_run(free_a_graphs_input, 2, 0, NULL);
}
