/* The calls of NVIDIA's benchmarks: every operation, type and reduction, out of place and in place;
 * alone, gathered in groups, and in graphs. In place, both buffers lie in the output's. */
#include "base/util.h"
#include "nccl/user.h"

#include <stdlib.h>
#include <string.h>

enum kind {
    ALLREDUCE,
    REDUCE,
    REDUCESCATTER,
    BROADCAST,
    ALLGATHER,
    GATHER,
    SCATTER,
    ALLTOALL,
    ALLTOALL_BY_MESSAGES,
    SENDRECV,
    KINDS
};

enum {
    PREMULTIPLIED_SUM = ncclNumOps,
    MOST_CALLS = 2 * (PREMULTIPLIED_SUM + 1),
    LARGE = 20011
};

static const struct type {
    size_t bytes;
    int exponent_bits; /* 0 for an integer */
} types[ncclNumTypes] = {
    [ncclInt8] = {1, 0},     [ncclUint8] = {1, 0},      [ncclInt32] = {4, 0},
    [ncclUint32] = {4, 0},   [ncclInt64] = {8, 0},      [ncclUint64] = {8, 0},
    [ncclFloat16] = {2, 5},  [ncclFloat32] = {4, 8},    [ncclFloat64] = {8, 11},
    [ncclBfloat16] = {2, 8}, [ncclFloat8e4m3] = {1, 4}, [ncclFloat8e5m2] = {1, 5}};

struct call {
    enum kind kind;
    ncclDataType_t type;
    int op, root;
    bool in_place;
    size_t count;
    size_t in, out; /* offsets in the one allocation, in elements */
};

/* For whole numbers up to 8, which every type holds. */
static uint64_t encode(ncclDataType_t type, int number)
{
    int exponent_bits = types[type].exponent_bits;
    if (exponent_bits == 0 || number == 0)
        return (uint64_t)number;
    int fraction_bits = 8 * (int)types[type].bytes - 1 - exponent_bits;
    int power = 31 - __builtin_clz((unsigned)number);
    uint64_t exponent = (uint64_t)power + (1U << (exponent_bits - 1)) - 1;
    return exponent << fraction_bits | (uint64_t)(number - (1 << power)) << fraction_bits >> power;
}

static int factor(int rank)
{
    return rank == 1 ? 2 : 1;
}

/* With up to three ranks every result is exact, and at most 8. */
static int input(const struct call *call, int rank, size_t index)
{
    uint64_t dice = (index * 3 + (call->op == ncclAvg ? 0 : (size_t)rank) + 1) * 0x9e3779b97f4a7c15;
    int number = (int)((dice ^ dice >> 29) * 0xbf58476d1ce4e5b9 >> 40);
    if (call->kind > REDUCESCATTER)
        return number % 9;
    return number % 3 + (call->op == ncclAvg ? 2 * rank : 0);
}

static int reduction(const struct call *call, int size, size_t index)
{
    int result = input(call, 0, index);
    for (int rank = 1; rank < size; rank++) {
        int next = input(call, rank, index);
        if (call->op == ncclProd)
            result *= next;
        else if (call->op == ncclMax || call->op == ncclMin)
            result = (next > result) == (call->op == ncclMax) ? next : result;
        else
            result += next * (call->op == PREMULTIPLIED_SUM ? factor(rank) : 1);
    }
    return call->op == ncclAvg ? result / size : result;
}

static int expected(const struct user *user, const struct call *call, size_t index)
{
    size_t own = (size_t)user->rank * call->count;
    int block = (int)(index / call->count);
    switch (call->kind) {
    case ALLREDUCE:
    case REDUCE:
        return reduction(call, user->size, index);
    case REDUCESCATTER:
        return reduction(call, user->size, own + index);
    case BROADCAST:
        return input(call, call->root, index);
    case ALLGATHER:
    case GATHER:
        return input(call, block, index % call->count);
    case SCATTER:
        return input(call, call->root, own + index);
    case SENDRECV:
        return input(call, (user->rank + user->size - 1) % user->size, index);
    default:
        return input(call, block, own + index % call->count);
    }
}

static bool is_exchange(enum kind kind)
{
    return kind == ALLTOALL || kind == ALLTOALL_BY_MESSAGES;
}

static bool splits_input(enum kind kind)
{
    return kind == REDUCESCATTER || kind == SCATTER;
}

static bool joins_output(enum kind kind)
{
    return kind == ALLGATHER || kind == GATHER;
}

/* Messages to and from one buffer race in NCCL too: they only have to end. */
static size_t checked_count(const struct user *user, const struct call *call)
{
    if ((call->kind == REDUCE || call->kind == GATHER) && user->rank != call->root)
        return 0;
    if (call->kind >= ALLTOALL_BY_MESSAGES && call->in_place)
        return 0;
    return call->count * (joins_output(call->kind) || is_exchange(call->kind) ? user->size : 1);
}

static void exchange(const struct user *user, const struct call *call, char *in, char *out)
{
    bool is_ring = call->kind == SENDRECV;
    size_t block = call->count * types[call->type].bytes;
    CHECK_NCCL(ncclGroupStart());
    for (int peer = 0; peer < (is_ring ? 1 : user->size); peer++) {
        int to = is_ring ? (user->rank + 1) % user->size : peer;
        int from = is_ring ? (user->rank + user->size - 1) % user->size : peer;
        CHECK_NCCL(
            ncclSend(in + peer * block, call->count, call->type, to, user->comm, user->stream));
        CHECK_NCCL(
            ncclRecv(out + peer * block, call->count, call->type, from, user->comm, user->stream));
    }
    CHECK_NCCL(ncclGroupEnd());
}

static ncclResult_t collect(const struct user *user, const struct call *call, ncclRedOp_t op,
                            const void *in, void *out)
{
    size_t count = call->count;
    ncclDataType_t type = call->type;
    switch (call->kind) {
    case ALLREDUCE:
        return ncclAllReduce(in, out, count, type, op, user->comm, user->stream);
    case REDUCE:
        return ncclReduce(in, out, count, type, op, call->root, user->comm, user->stream);
    case REDUCESCATTER:
        return ncclReduceScatter(in, out, count, type, op, user->comm, user->stream);
    case BROADCAST:
        return ncclBroadcast(in, out, count, type, call->root, user->comm, user->stream);
    case ALLGATHER:
        return ncclAllGather(in, out, count, type, user->comm, user->stream);
    case GATHER:
        return ncclGather(in, out, count, type, call->root, user->comm, user->stream);
    case SCATTER:
        return ncclScatter(in, out, count, type, call->root, user->comm, user->stream);
    default:
        return ncclAlltoAll(in, out, count, type, user->comm, user->stream);
    }
}

static void start(const struct user *user, const struct call *call, char *memory)
{
    char *in = memory + call->in * types[call->type].bytes;
    char *out = memory + call->out * types[call->type].bytes;
    ncclRedOp_t op = (ncclRedOp_t)call->op;
    uint64_t scalar = encode(call->type, factor(user->rank));
    if (call->op == PREMULTIPLIED_SUM)
        CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, call->type, ncclScalarHostImmediate,
                                            user->comm));
    if (call->kind >= ALLTOALL_BY_MESSAGES)
        exchange(user, call, in, out);
    else
        CHECK_NCCL(collect(user, call, op, in, out));
    if (call->op == PREMULTIPLIED_SUM)
        CHECK_NCCL(ncclRedOpDestroy(op, user->comm));
}

static void start_all(const struct user *user, const struct call *calls, size_t count, char *memory,
                      bool in_group, bool in_graph)
{
    if (in_graph)
        CHECK_CUDA(cuStreamBeginCapture(user->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    if (in_group)
        CHECK_NCCL(ncclGroupStart());
    for (size_t i = 0; i < count; i++)
        start(user, &calls[i], memory);
    if (in_group)
        CHECK_NCCL(ncclGroupEnd());
    if (!in_graph)
        return;
    CUgraphExec graph = app_end_capture(user->stream);
    CHECK_CUDA(cuGraphLaunch(graph, user->stream));
    CHECK_CUDA(cuStreamSynchronize(user->stream));
    CHECK_CUDA(cuGraphExecDestroy(graph));
}

/* Each call has room for two buffers. With an odd count, few are aligned beyond an element. */
static size_t plan(const struct user *user, struct call model, struct call calls[MOST_CALLS])
{
    size_t count = model.kind <= REDUCESCATTER ? MOST_CALLS : 2;
    size_t room = model.count * (size_t)user->size, own = model.count * (size_t)user->rank;
    for (size_t i = 0; i < count; i++) {
        struct call *call = &calls[i];
        *call = model;
        call->op = (int)i / 2;
        call->in_place = i % 2;
        call->in = 2 * i * room + (call->in_place && joins_output(call->kind) ? own : 0);
        call->out = 2 * i * room + (!call->in_place ? room : splits_input(call->kind) ? own : 0);
    }
    return count;
}

static void run_calls(const struct user *user, struct call model, char *memory, int manner)
{
    struct call calls[MOST_CALLS];
    size_t count = plan(user, model, calls), bytes = types[model.type].bytes;
    size_t all_bytes = 2 * count * model.count * (size_t)user->size * bytes;
    size_t in_count =
        model.count * (splits_input(model.kind) || is_exchange(model.kind) ? user->size : 1);
    char *copy = malloc(all_bytes + 1);
    CHECK(copy);
    memset(copy, 0x5a, all_bytes);
    for (const struct call *call = calls; call < calls + count; call++) {
        for (size_t i = 0; i < in_count; i++)
            memcpy(copy + (call->in + i) * bytes,
                   &(uint64_t){encode(call->type, input(call, user->rank, i))}, bytes);
    }
    check_context("kind %d, type %d, count %zu, manner %d", model.kind, model.type, model.count,
                  manner);
    if (all_bytes > 0)
        user_write(user, memory, copy, all_bytes);
    start_all(user, calls, count, memory, manner & 1, manner & 2);
    if (all_bytes > 0)
        user_read(user, copy, memory, all_bytes);
    for (const struct call *call = calls; call < calls + count; call++) {
        for (size_t i = 0; i < checked_count(user, call); i++) {
            uint64_t right = encode(call->type, expected(user, call, i));
            CHECK_THAT(memcmp(copy + (call->out + i) * bytes, &right, bytes) == 0,
                       "element %zu is wrong, with reduction %d, %s", i, call->op,
                       call->in_place ? "in place" : "out of place");
        }
    }
    CHECK_NCCL(user_state(user->comm));
    free(copy);
}

static void run_benchmarks(const struct rank *self)
{
    static const size_t counts[] = {1, 16, 37, 256, 301};
    struct user user = user_open(self);
    char *memory = NULL;
    CHECK_NCCL(ncclMemAlloc((void **)&memory, sizeof(double[2 * MOST_CALLS][LARGE]) * user.size));
    for (int kind = 0; kind < KINDS; kind++) {
        struct call model = {.kind = kind};
        for (int type = 0; type < ncclNumTypes; type++) {
            model.type = type;
            model.root = (kind + type) % user.size;
            model.count = counts[(kind + type) % COUNT_OF(counts)];
            run_calls(&user, model, memory, (kind + type) % 4);
        }
        model.type = ncclFloat32;
        model.count = 0; /* as their smallest sizes come to, when divided among the ranks */
        run_calls(&user, model, memory, kind % 4);
        model.count = LARGE;
        run_calls(&user, model, memory, 0);
    }
    CHECK_CUDA(cuStreamSynchronize(user.stream));
    rank_barrier(self);
    CHECK_NCCL(ncclMemFree(memory));
    user_close(&user);
}

Test(benchmarks, every_call_runs_through_on_one_rank)
{
    user_run(run_benchmarks, 1, 0, NULL);
}

Test(benchmarks, every_call_runs_through_on_three_ranks)
{
    user_run(run_benchmarks, 3, 0, NULL);
}

Test(benchmarks, every_call_runs_through_without_peer_memory)
{
    user_run(run_benchmarks, 2, 0, (const char *[]){"NCCL_P2P_DISABLE=1", NULL});
}
