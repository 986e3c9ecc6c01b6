/* The ABI, and what runs on a working communicator. Gyre's own suites cover sizes and types. */
#include "base/util.h"
#include "nccl/facts.h"
#include "nccl/user.h"
#include "support/process.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 3,
    COUNT = 37,
    ROOT = 1,
    UNTOUCHED = -1
};

Test(operations, values_and_layouts_are_those_of_nccls_header)
{
    for (size_t i = 0; nccl_facts[i].name; i++)
        cr_expect_eq(our_facts[i].value, nccl_facts[i].value, "%s", nccl_facts[i].name);
}

static int input(int rank, int index)
{
    return (index * 7919 + rank * 104729) % 1009;
}

static int total(int index)
{
    return input(0, index) + input(1, index) + input(2, index);
}

static void fill(const struct user *user)
{
    int values[2][RANKS * COUNT];
    for (int i = 0; i < RANKS * COUNT; i++) {
        values[0][i] = input(user->rank, i);
        values[1][i] = UNTOUCHED;
    }
    user_write(user, user->in, values[0], sizeof values[0]);
    user_write(user, user->out, values[1], sizeof values[1]);
}

/* Checks that the output is `blocks` blocks of `expected`, a function of `i`, and no more. */
#define EXPECT_OUTPUT(blocks, expected)                                                            \
    do {                                                                                           \
        int got[RANKS * COUNT];                                                                    \
        user_read(user, got, user->out, sizeof got);                                               \
        for (int i = 0; i < RANKS * COUNT; i++)                                                    \
            CHECK_EQUAL(got[i], i < (blocks)*COUNT ? (expected) : UNTOUCHED);                      \
        fill(user);                                                                                \
    } while (0)

static void run_collectives(const struct user *user)
{
    int *in = user->in, *out = user->out, own = user->rank * COUNT, is_root = user->rank == ROOT;
    ncclComm_t comm = user->comm;
    CUstream stream = user->stream;
    CHECK_NCCL(ncclAllReduce(in, out, COUNT, ncclInt, ncclSum, comm, stream));
    EXPECT_OUTPUT(1, total(i));
    CHECK_NCCL(ncclReduce(in, is_root ? out : NULL, COUNT, ncclInt, ncclAvg, ROOT, comm, stream));
    EXPECT_OUTPUT(is_root, total(i) / RANKS);
    CHECK_NCCL(ncclReduceScatter(in, out, COUNT, ncclInt, ncclSum, comm, stream));
    EXPECT_OUTPUT(1, total(own + i));
    CHECK_NCCL(ncclBroadcast(is_root ? in : NULL, out, COUNT, ncclInt, ROOT, comm, stream));
    EXPECT_OUTPUT(1, input(ROOT, i));
    CHECK_NCCL(ncclBcast(is_root ? in : out, COUNT, ncclInt, ROOT, comm, stream));
    EXPECT_OUTPUT(!is_root, input(ROOT, i));
    CHECK_NCCL(ncclAllGather(in, out, COUNT, ncclInt, comm, stream));
    EXPECT_OUTPUT(RANKS, input(i / COUNT, i % COUNT));
    CHECK_NCCL(ncclAlltoAll(in, out, COUNT, ncclInt, comm, stream));
    EXPECT_OUTPUT(RANKS, input(i / COUNT, own + i % COUNT));
    CHECK_NCCL(ncclGather(in, out, COUNT, ncclInt, ROOT, comm, stream));
    EXPECT_OUTPUT(is_root * RANKS, input(i / COUNT, i % COUNT));
    CHECK_NCCL(ncclScatter(in, out, COUNT, ncclInt, ROOT, comm, stream));
    EXPECT_OUTPUT(1, input(ROOT, own + i));
    CHECK_NCCL(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, stream));
    if (user->rank == 0)
        CHECK_NCCL(ncclSend(in, COUNT, ncclInt, ROOT, comm, stream));
    if (is_root)
        CHECK_NCCL(ncclRecv(out, COUNT, ncclInt, 0, comm, stream));
    EXPECT_OUTPUT(is_root, input(0, i));
}

/* Each rank sees the same bytes as another type. */
static void copy_with_other_types(const struct user *user)
{
    static const ncclDataType_t types[RANKS] = {ncclUint8, ncclBfloat16, ncclFloat32};
    ncclDataType_t type = types[user->rank];
    size_t count = COUNT * sizeof(int) >> user->rank;
    int *in = user->in, *out = user->out, own = user->rank * COUNT, is_root = user->rank == ROOT;
    ncclComm_t comm = user->comm;
    CUstream stream = user->stream;
    CHECK_NCCL(ncclBroadcast(in, out, count, type, ROOT, comm, stream));
    EXPECT_OUTPUT(1, input(ROOT, i));
    CHECK_NCCL(ncclAllGather(in, out, count, type, comm, stream));
    EXPECT_OUTPUT(RANKS, input(i / COUNT, i % COUNT));
    CHECK_NCCL(ncclAlltoAll(in, out, count, type, comm, stream));
    EXPECT_OUTPUT(RANKS, input(i / COUNT, own + i % COUNT));
    CHECK_NCCL(ncclGather(in, out, count, type, ROOT, comm, stream));
    EXPECT_OUTPUT(is_root * RANKS, input(i / COUNT, i % COUNT));
    CHECK_NCCL(ncclScatter(in, out, count, type, ROOT, comm, stream));
    EXPECT_OUTPUT(1, input(ROOT, own + i));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclSend(in, count, type, (user->rank + 1) % RANKS, comm, stream));
    CHECK_NCCL(ncclRecv(out, count, type, (user->rank + 2) % RANKS, comm, stream));
    CHECK_NCCL(ncclGroupEnd());
    EXPECT_OUTPUT(1, input((user->rank + 2) % RANKS, i));
}

static void run_with_config(const struct user *user, const ncclCollConfig_t *config)
{
    int *in = user->in, *out = user->out, own = user->rank * COUNT, is_root = user->rank == ROOT;
    ncclComm_t comm = user->comm;
    CUstream stream = user->stream;
    CHECK_NCCL(ncclAllReduceConfig(in, out, COUNT, ncclInt, ncclSum, comm, stream, config));
    EXPECT_OUTPUT(1, total(i));
    CHECK_NCCL(ncclReduceConfig(in, out, COUNT, ncclInt, ncclAvg, ROOT, comm, stream, config));
    EXPECT_OUTPUT(is_root, total(i) / RANKS);
    CHECK_NCCL(ncclReduceScatterConfig(in, out, COUNT, ncclInt, ncclSum, comm, stream, config));
    EXPECT_OUTPUT(1, total(own + i));
    CHECK_NCCL(ncclBroadcastConfig(in, out, COUNT, ncclInt, ROOT, comm, stream, config));
    EXPECT_OUTPUT(1, input(ROOT, i));
    CHECK_NCCL(ncclAllGatherConfig(in, out, COUNT, ncclInt, comm, stream, config));
    EXPECT_OUTPUT(RANKS, input(i / COUNT, i % COUNT));
    CHECK_NCCL(ncclAlltoAllConfig(in, out, COUNT, ncclInt, comm, stream, config));
    EXPECT_OUTPUT(RANKS, input(i / COUNT, own + i % COUNT));
    CHECK_NCCL(ncclGatherConfig(in, out, COUNT, ncclInt, ROOT, comm, stream, config));
    EXPECT_OUTPUT(is_root * RANKS, input(i / COUNT, i % COUNT));
    CHECK_NCCL(ncclScatterConfig(in, out, COUNT, ncclInt, ROOT, comm, stream, config));
    EXPECT_OUTPUT(1, input(ROOT, own + i));
}

static void run_with_configs(const struct user *user)
{
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    run_with_config(user, user->rank ? &config : NULL);
    config.maxCTAs = 2;
    config.algSelection = "Ring";
    config.forceAlgSelection = 0;
    config.size = offsetof(ncclCollConfig_t, launchCompletionEvent); /* an earlier release's */
    config.launchCompletionEvent = (cudaEvent_t)&config;
    run_with_config(user, &config);

    config.forceAlgSelection = 1;
    CHECK_REFUSED(ncclAllGatherConfig(NULL, NULL, 0, ncclInt, user->comm, 0, &config),
                  ncclInvalidArgument, "none of NCCL's algorithms");
    config.magic = 0;
    CHECK_REFUSED(ncclAllGatherConfig(NULL, NULL, 0, ncclInt, user->comm, 0, &config),
                  ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER");
}

/* As PyTorch writes an all-to-all, with empty messages and one to itself, but in inner groups. */
static void exchange(const struct user *user)
{
    CHECK_NCCL(ncclGroupStart());
    for (size_t peer = 0; peer < RANKS; peer++) {
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(
            ncclRecv(user->out + peer * COUNT, COUNT, ncclInt, peer, user->comm, user->stream));
        CHECK_NCCL(ncclRecv(NULL, 0, ncclInt, peer, user->comm, user->stream));
        CHECK_NCCL(ncclGroupEnd());
        CHECK_NCCL(
            ncclSend(user->in + peer * COUNT, COUNT, ncclInt, peer, user->comm, user->stream));
        CHECK_NCCL(ncclSend(NULL, 0, ncclInt, peer, user->comm, user->stream));
    }
    CHECK_NCCL(ncclGroupEnd());
}

static void run_groups_and_graphs(const struct user *user)
{
    exchange(user);
    EXPECT_OUTPUT(RANKS, input(i / COUNT, user->rank * COUNT + i % COUNT));

    CHECK_CUDA(cuStreamBeginCapture(user->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_NCCL(ncclAllReduce(user->in, user->in, (size_t)RANKS * COUNT, ncclInt, ncclSum,
                             user->comm, user->stream));
    exchange(user);
    CUgraphExec graph = app_end_capture(user->stream);
    EXPECT_OUTPUT(0, 0);
    for (int replay = 0; replay < 2; replay++) {
        CHECK_CUDA(cuGraphLaunch(graph, user->stream));
        EXPECT_OUTPUT(RANKS, total(user->rank * COUNT + i % COUNT));
    }
    CHECK_CUDA(cuGraphExecDestroy(graph));
}

static void dawdle(void *unused)
{
    (void)unused;
    process_sleep_ms(20);
}

/* As PyTorch captures an asynchronous collective and then a plain one. */
static void capture_across_streams(const struct user *user)
{
    __typeof__(cuEventCreate) *create_event = libcuda_find("cuEventCreate");
    __typeof__(cuEventRecord) *record = libcuda_find("cuEventRecord");
    __typeof__(cuStreamWaitEvent) *await = libcuda_find("cuStreamWaitEvent");
    CUstream side = app_create_stream();
    CUevent event = NULL;
    CHECK_EQUAL(create_event(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);

    CHECK_CUDA(cuStreamBeginCapture(user->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(record(event, user->stream) == CUDA_SUCCESS && await(side, event, 0) == CUDA_SUCCESS);
    CHECK_CUDA(cuLaunchHostFunc(side, dawdle, NULL));
    CHECK_NCCL(ncclAllReduce(user->in, user->in, COUNT, ncclInt, ncclSum, user->comm, side));
    CHECK_NCCL(
        ncclAllReduce(user->in, user->out, COUNT, ncclInt, ncclSum, user->comm, user->stream));
    CHECK(record(event, side) == CUDA_SUCCESS && await(user->stream, event, 0) == CUDA_SUCCESS);
    CUgraphExec graph = app_end_capture(user->stream);
    CHECK_CUDA(cuGraphLaunch(graph, user->stream));
    EXPECT_OUTPUT(1, RANKS * total(i));
    CHECK_CUDA(cuGraphExecDestroy(graph));
    CHECK_CUDA(cuStreamDestroy(side));
}

/* Each row is a dtype's bits for a factor, an input, and the sum of three such products. */
static void run_host_scalars(const struct user *user)
{
    static const struct {
        ncclDataType_t dtype;
        size_t bytes;
        uint64_t factor, input, sum;
    } rows[] = {{ncclInt8, 1, 0xfe, 5, 0xe2},
                {ncclUint8, 1, 200, 1, 88},
                {ncclInt32, 4, 0xfffffffe, 5, 0xffffffe2},
                {ncclUint32, 4, 0x80000001, 1, 0x80000003},
                {ncclInt64, 8, -(uint64_t)2, 5, -(uint64_t)30},
                {ncclUint64, 8, UINT64_C(1) << 63, 1, UINT64_C(1) << 63},
                {ncclFloat16, 2, 0xbe00, 0x4000, 0xc880}, /* -1.5 * 2 */
                {ncclFloat16, 2, 0x0001, 0x4000, 0x0006}, /* subnormal */
                {ncclFloat16, 2, 0x7c00, 0x4000, 0x7c00},
                {ncclBfloat16, 2, 0xbfc0, 0x4000, 0xc110},
                {ncclFloat32, 4, 0xbfc00000, 0x40000000, 0xc1100000},
                {ncclFloat64, 8, 0xbff8ULL << 48, 0x4000ULL << 48, 0xc022ULL << 48},
                {ncclFloat8e4m3, 1, 0x78, 0x28, 0x74}, /* 256 * 0.25 */
                {ncclFloat8e5m2, 1, 0xc0, 0x40, 0xca}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_context("row %zu", i);
        uint64_t factor = rows[i].factor, sum = 0;
        ncclRedOp_t op;
        user_write(user, user->in, &rows[i].input, sizeof rows[i].input);
        CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &factor, rows[i].dtype, ncclScalarHostImmediate,
                                            user->comm));
        factor = 0;
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(
            ncclAllReduce(user->in, user->out, 1, rows[i].dtype, op, user->comm, user->stream));
        CHECK_NCCL(ncclRedOpDestroy(op, user->comm));
        CHECK_NCCL(ncclGroupEnd());
        user_read(user, &sum, user->out, rows[i].bytes);
        CHECK_EQUAL(sum, rows[i].sum);
    }
}

static void run_device_scalar(const struct user *user)
{
    check_context("a scalar on the device");
    int *factor = user->in + BUFFER_INTS - 1;
    ncclRedOp_t op;
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, factor, ncclInt, ncclScalarDevice, user->comm));
    CHECK_CUDA(cuStreamBeginCapture(user->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_NCCL(ncclAllReduce(user->in, user->out, COUNT, ncclInt, op, user->comm, user->stream));
    CUgraphExec graph = app_end_capture(user->stream);
    CHECK_NCCL(ncclRedOpDestroy(op, user->comm));
    fill(user);
    for (int step = 1; step <= 2; step++) {
        user_write(user, factor, &(int){step * user->rank}, sizeof(int));
        CHECK_CUDA(cuGraphLaunch(graph, user->stream));
        EXPECT_OUTPUT(1, step * (input(1, i) + 2 * input(2, i)));
    }
    CHECK_CUDA(cuGraphExecDestroy(graph));
}

static void run_everything(const struct rank *self)
{
    struct user user = user_open(self);
    void *handle = NULL;
    ncclWindow_t window = NULL;
    CHECK_NCCL(ncclCommRegister(user.comm, user.in, sizeof(int[BUFFER_INTS]), &handle));
    CHECK_NCCL(ncclCommWindowRegister(user.comm, user.out, sizeof(int[BUFFER_INTS]), &window,
                                      NCCL_WIN_COLL_SYMMETRIC));
    CHECK(handle && window);
    fill(&user);
    run_collectives(&user);
    copy_with_other_types(&user);
    run_with_configs(&user);
    void *buffer = NULL;
    CHECK_NCCL(ncclWinGetUserPtr(user.comm, window, &buffer));
    CHECK(buffer == user.out);
    CHECK_NCCL(ncclCommWindowDeregister(user.comm, window)); /* the other is left to the end */
    CHECK_REFUSED(ncclCommWindowDeregister(user.comm, window), ncclInvalidUsage, "no such");
    CHECK_REFUSED(ncclWinGetUserPtr(user.comm, window, &buffer), ncclInvalidArgument, "no such");
    run_groups_and_graphs(&user);
    capture_across_streams(&user);
    run_host_scalars(&user);
    run_device_scalar(&user);
    CHECK_NCCL(user_state(user.comm));
    user_close(&user);
}

Test(operations, all_of_them_give_what_nccl_documents)
{
    user_run(run_everything, RANKS, 0, NULL);
}

/* ---- Refusals ---- */

static void refuse_bad_operations(const struct user *user)
{
    int *in = user->in, *out = user->out;
    ncclComm_t comm = user->comm;
    const ncclResult_t bad = ncclInvalidArgument;
    CHECK_REFUSED(ncclAllReduce(in, out, 1, ncclInt, ncclSum, NULL, 0), bad, "comm is NULL");
    CHECK_REFUSED(ncclBcast(in, 1, ncclInt, 0, (ncclComm_t)in, 0), bad, "not a communicator");
    CHECK_REFUSED(ncclBcast(in, 1, ncclNumTypes, 0, comm, 0), bad, "data type 12");
    CHECK_REFUSED(ncclRecv(out, 1, ncclInt, -1, comm, 0), bad, "no rank -1");
    CHECK_REFUSED(ncclBcast(NULL, 1, ncclInt, 0, comm, 0), bad, "Gyre's ncclBcast");
    CHECK_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "no ncclGroupStart");
    CHECK_REFUSED(ncclBcast(in, SIZE_MAX / 4 + 2, ncclInt, 0, comm, 0), bad, "overflows");

    ncclRedOp_t op;
    int64_t factor = (INT64_C(1) << 53) + 1;
    for (op = ncclNumOps; op < ncclNumOps + 3; op++) /* which gyre.h gives a meaning */
        CHECK_REFUSED(ncclAllReduce(in, out, 1, ncclInt, op, comm, 0), bad, "is unknown");
    CHECK_REFUSED(ncclRedOpCreatePreMulSum(&op, &factor, ncclInt64, ncclScalarHostImmediate, comm),
                  bad, "53 significant bits");
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &factor, ncclInt, ncclScalarHostImmediate, comm));
    CHECK_REFUSED(ncclAllReduce(in, out, 1, ncclFloat, op, comm, 0), bad, "for data type 2");
    CHECK_NCCL(ncclRedOpDestroy(op, comm));
    CHECK_REFUSED(ncclAllReduce(in, out, 1, ncclInt, op, comm, 0), bad, "unknown");
    CHECK_RESULT(ncclRedOpDestroy(op, comm), bad);
    CHECK_RESULT(ncclRedOpDestroy(ncclSum, comm), bad);
}

static void refuse_bad_formations(const struct user *user)
{
    const ncclResult_t bad = ncclInvalidArgument;
    ncclComm_t made[2] = {user->comm, user->comm};
    ncclUniqueId id = {{0}};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    CHECK_REFUSED(ncclCommInitRank(made, 1, id, 0), bad, "damaged or unset");
    CHECK(!made[0]);
    CHECK_REFUSED(ncclCommInitRank(made, 0, id, 0), bad, "no rank 0 among 0");
    CHECK_REFUSED(ncclCommInitRankScalable(made, 1, 0, 2, &id, NULL), bad, "2 ids");
    CHECK_REFUSED(ncclCommInitRank(made, 257, id, 0), ncclInvalidUsage, "at most 256");
    config.blocking = 2;
    CHECK_REFUSED(ncclCommInitRankConfig(made, 1, id, 0, &config), bad, "blocking is 2");
    config.magic = 0;
    CHECK_REFUSED(ncclCommSplit(user->comm, 0, 0, made, &config), bad, "NCCL_CONFIG_INITIALIZER");
    CHECK_REFUSED(ncclCommShrink(user->comm, &(int){0}, 1, made, NULL, 0), bad, "exclude rank 0");
    CHECK_RESULT(ncclCommRevoke(user->comm, 1), bad);
    CHECK_REFUSED(ncclCommInitAll(made, 2, (int[]){0, 99}), ncclUnhandledCudaError, "the device");
    CHECK(!made[0] && !made[1]);
    void *huge = &id;
    CHECK_RESULT(ncclMemAlloc(&huge, SIZE_MAX), bad);
    CHECK(!huge);
}

static void begin_group_with_copy(const struct user *user)
{
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllGather(user->in, user->out, COUNT, ncclInt, user->comm, user->stream));
}

static void refuse_groups(const struct user *user)
{
    fill(user);
    begin_group_with_copy(user);
    CHECK_RESULT(ncclSend(user->in, 1, ncclInt, 1, user->comm, user->stream), ncclInvalidArgument);
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_OUTPUT(0, 0);

    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    begin_group_with_copy(user);
    CHECK_REFUSED(ncclGroupSimulateEnd(&estimate), ncclInvalidUsage, "no model");
    EXPECT_OUTPUT(0, 0);
    CHECK_EQUAL(user_sum(user, user->comm, 5), 5);

    /* Nothing has been enqueued when the first is refused, so nothing is lost. */
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclSend(NULL, 1, ncclInt, 0, user->comm, user->stream));
    CHECK_NCCL(ncclRecv(user->out, 1, ncclInt, 0, user->comm, user->stream));
    CHECK_REFUSED(ncclGroupEnd(), ncclInvalidArgument, "ncclSend");
    CHECK_EQUAL(user_sum(user, user->comm, 6), 6);

    /* The receive would wait for ever. */
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclRecv(user->out, 1, ncclInt, 0, user->comm, user->stream));
    CHECK_NCCL(ncclSend(NULL, 1, ncclInt, 0, user->comm, user->stream));
    CHECK_REFUSED(ncclGroupEnd(), ncclInvalidArgument, "ncclSend");
    CHECK_CUDA(cuStreamSynchronize(user->stream));
    CHECK(user_state(user->comm) != ncclSuccess);
}

static void refuse_a_forked_child(const struct user *user)
{
    pid_t child = fork();
    if (child == 0)
        _exit(ncclBcast(user->in, 1, ncclInt, 0, user->comm, 0));
    int how = 0;
    CHECK(waitpid(child, &how, 0) == child && WIFEXITED(how));
    CHECK_EQUAL(WEXITSTATUS(how), ncclInvalidUsage);
    char *log = rank_output();
    CHECK_CONTAINS(log, "error: Gyre's ncclBcast: gyre_broadcast was called in a forked child");
    free(log);
}

static void refuse_mistakes(const struct rank *self)
{
    struct user user = user_open(self);
    refuse_bad_operations(&user);
    refuse_bad_formations(&user);
    refuse_a_forked_child(&user);
    refuse_groups(&user);
    user_close(&user);
    CHECK_REFUSED(ncclCommDestroy(user.comm), ncclInvalidArgument, "was destroyed");
    CHECK_NCCL(ncclCommAbort(NULL));
}

Test(operations, mistakes_and_what_gyre_lacks_are_errors_that_say_why)
{
    user_run(refuse_mistakes, 1, 0, NULL);
}
