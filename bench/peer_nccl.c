/* NCCL's operations, from a library that is named at run time. One rank a process. */
#include "base/clock.h"
#include "base/dtype.h"
#include "bench/job.h"
#include "cli/common/say.h"

#include <dlfcn.h>
#include <stdlib.h>

static const char introduction[] =
    "Usage: gyre run -n N bench-nccl LIBRARY OP [OPTION...]\n"
    "\n"
    "Measures the NCCL in the file LIBRARY as gyre bench measures Gyre, on GPU memory.\n"
    "--buffers alloc registers symmetric windows. Callback mode uses cuLaunchHostFunc.\n"
    "moe is an all-to-all of whole blocks, since NCCL takes its counts from the host.\n";

/* The little of NCCL's ABI that is needed, so that building takes no NCCL. Its enums are ints, and
 * its dtypes and reductions have the same values as Gyre's. */
typedef struct {
    char bytes[128];
} nccl_id;

enum {
    NCCL_WINDOW_SYMMETRIC = 1
};

static struct {
    const char *(*GetErrorString)(int result);
    const char *(*GetLastError)(void *comm);
    int (*GetUniqueId)(nccl_id *id);
    int (*CommInitRank)(void **comm, int size, nccl_id id, int rank);
    int (*CommDestroy)(void *comm);
    int (*AllReduce)(const void *in, void *out, size_t count, int dtype, int op, void *comm,
                     void *stream);
    int (*Broadcast)(const void *in, void *out, size_t count, int dtype, int root, void *comm,
                     void *stream);
    int (*Reduce)(const void *in, void *out, size_t count, int dtype, int op, int root, void *comm,
                  void *stream);
    int (*AllGather)(const void *in, void *out, size_t count, int dtype, void *comm, void *stream);
    int (*ReduceScatter)(const void *in, void *out, size_t count, int dtype, int op, void *comm,
                         void *stream);
    int (*Send)(const void *in, size_t count, int dtype, int peer, void *comm, void *stream);
    int (*Recv)(void *out, size_t count, int dtype, int peer, void *comm, void *stream);
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    /* Older releases lack these three. */
    int (*AlltoAll)(const void *in, void *out, size_t count, int dtype, void *comm, void *stream);
    int (*Gather)(const void *in, void *out, size_t count, int dtype, int root, void *comm,
                  void *stream);
    int (*Scatter)(const void *in, void *out, size_t count, int dtype, int root, void *comm,
                   void *stream);
    /* For windows. */
    int (*MemAlloc)(void **buffer, size_t bytes);
    int (*MemFree)(void *buffer);
    int (*CommWindowRegister)(void *comm, void *buffer, size_t bytes, void **window, int flags);
    int (*CommWindowDeregister)(void *comm, void *window);
} nccl;

static struct {
    void *comm;
    struct window {
        void *buffer;
        void *handle;
    } windows[2];
} self;

#define NCCL(function, ...) check(#function, nccl.function(__VA_ARGS__))

static void check(const char *function, int result)
{
    if (result != 0)
        say_fatal("nccl%s failed: %s: %s", function, nccl.GetErrorString(result),
                  nccl.GetLastError(NULL));
}

static void *find(void *library, const char *symbol)
{
    void *function = dlsym(library, symbol);
    if (!function)
        say_fatal("this NCCL lacks %s", symbol);
    return function;
}

static void load(const char *path, bool windows)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        say_fatal("cannot load NCCL: %s", dlerror());
#define FIND(name) nccl.name = (__typeof__(nccl.name))find(library, "nccl" #name)
    FIND(GetErrorString);
    FIND(GetLastError);
    FIND(GetUniqueId);
    FIND(CommInitRank);
    FIND(CommDestroy);
    FIND(AllReduce);
    FIND(Broadcast);
    FIND(Reduce);
    FIND(AllGather);
    FIND(ReduceScatter);
    FIND(Send);
    FIND(Recv);
    FIND(GroupStart);
    FIND(GroupEnd);
    if (windows) {
        FIND(MemAlloc);
        FIND(MemFree);
        FIND(CommWindowRegister);
        FIND(CommWindowDeregister);
    }
#undef FIND
#define TRY(name) nccl.name = (__typeof__(nccl.name))dlsym(library, "nccl" #name)
    TRY(AlltoAll);
    TRY(Gather);
    TRY(Scatter);
#undef TRY
}

static void open_rank(struct rank *rank)
{
    gyre_driver_join(rank, false);
    require_ok(gyre_barrier(rank->comm, NULL));
    rank->began = clock_now();
    nccl_id id = {0};
    if (rank->rank == ROOT)
        NCCL(GetUniqueId, &id);
    require_ok(gyre_broadcast(rank->comm, &id, &id, sizeof id, GYRE_U8, ROOT, NULL));
    NCCL(CommInitRank, &self.comm, rank->size, id, rank->rank);
}

static void close_rank(struct rank *rank)
{
    NCCL(CommDestroy, self.comm);
    require_ok(gyre_comm_destroy(rank->comm));
}

#define ENQUEUE(function, ...) NCCL(function, __VA_ARGS__, self.comm, rank->stream)

/* An all-to-all, a gather or a scatter, as one group of messages. */
static void exchange_blocks(struct rank *rank, const struct call *call)
{
    const struct operation *operation = &operations[call->kind];
    size_t block_bytes = call->count * dtype_bytes(call->dtype);
    size_t in_step = operation->in.per_rank ? block_bytes : 0;
    size_t out_step = operation->out.per_rank ? block_bytes : 0;
    check("GroupStart", nccl.GroupStart());
    for (int peer = 0; peer < call->ranks; peer++) {
        if (call_input_blocks(call) && (operation->out.holders == PARTY_ALL || peer == ROOT))
            ENQUEUE(Send, (char *)call->in + peer * in_step, call->count, call->dtype, peer);
        if (call_output_blocks(call) && (operation->in.holders == PARTY_ALL || peer == ROOT))
            ENQUEUE(Recv, (char *)call->out + peer * out_step, call->count, call->dtype, peer);
    }
    check("GroupEnd", nccl.GroupEnd());
}

static void pass_message(struct rank *rank, const struct call *call, bool sending)
{
    if (sending)
        ENQUEUE(Send, call->in, call->count, call->dtype, call_partner(call));
    else
        ENQUEUE(Recv, call->out, call->count, call->dtype, call_partner(call));
}

static void enqueue(struct rank *rank, const struct call *call)
{
#define BUFFERS call->in, call->out, call->count, call->dtype
    switch (call->kind) {
    case OPERATION_ALLREDUCE:
        ENQUEUE(AllReduce, BUFFERS, call->op);
        break;
    case OPERATION_BROADCAST:
        ENQUEUE(Broadcast, BUFFERS, ROOT);
        break;
    case OPERATION_REDUCE:
        ENQUEUE(Reduce, BUFFERS, call->op, ROOT);
        break;
    case OPERATION_ALLGATHER:
        ENQUEUE(AllGather, BUFFERS);
        break;
    case OPERATION_REDUCESCATTER:
        ENQUEUE(ReduceScatter, BUFFERS, call->op);
        break;
    case OPERATION_ALLTOALL:
    case OPERATION_PADDED:
        nccl.AlltoAll ? ENQUEUE(AlltoAll, BUFFERS) : exchange_blocks(rank, call);
        break;
    case OPERATION_GATHER:
        nccl.Gather ? ENQUEUE(Gather, BUFFERS, ROOT) : exchange_blocks(rank, call);
        break;
    case OPERATION_SCATTER:
        nccl.Scatter ? ENQUEUE(Scatter, BUFFERS, ROOT) : exchange_blocks(rank, call);
        break;
    case OPERATION_BARRIER: /* NCCL has none, and its users do this */
        ENQUEUE(AllReduce, call->in, call->out, 1, GYRE_F32, GYRE_SUM);
        break;
    case OPERATION_PINGPONG:
        pass_message(rank, call, call->rank == ROOT);
        pass_message(rank, call, call->rank != ROOT);
        break;
    case OPERATION_SENDRECV:
        check("GroupStart", nccl.GroupStart());
        ENQUEUE(Send, call->in, call->count, call->dtype, call_next(call));
        ENQUEUE(Recv, call->out, call->count, call->dtype, call_previous(call));
        check("GroupEnd", nccl.GroupEnd());
        break;
    default:
        abort();
    }
#undef BUFFERS
}

static struct window *window_of(const void *buffer)
{
    return &self.windows[self.windows[0].buffer == buffer ? 0 : 1];
}

static void *allocate_window(struct rank *rank, size_t bytes)
{
    (void)rank;
    struct window *window = window_of(NULL);
    NCCL(MemAlloc, &window->buffer, bytes);
    NCCL(CommWindowRegister, self.comm, window->buffer, bytes, &window->handle,
         NCCL_WINDOW_SYMMETRIC);
    if (!window->handle)
        say_fatal("NCCL offers no symmetric windows on this machine");
    return window->buffer;
}

static void release_window(struct rank *rank, void *buffer)
{
    (void)rank;
    NCCL(CommWindowDeregister, self.comm, window_of(buffer)->handle);
    NCCL(MemFree, buffer);
}

/* Of an inference server's operations NCCL has only the dispatch's baseline. */
static void choose_forms(struct options *options)
{
    if (options->baseline || options_include(options, OPERATION_RMSNORM) ||
        options_include(options, OPERATION_PUT))
        say_misuse("this does not measure rmsnorm, kv or --baseline");
    if (options->dtype > GYRE_F8E5M2 || options->op > GYRE_AVG)
        say_misuse("NCCL has no %s of %s", op_name(options->op), dtype_name(options->dtype));
    for (size_t i = 0; i < options->operation_count; i++)
        if (options->operations[i] == OPERATION_MOE)
            options->operations[i] = OPERATION_PADDED;
}

int main(int argc, char **argv)
{
    say_as("bench-nccl");
    /* With too few words, the parser gives the help or the complaint. */
    int own = argc > 2 && argv[1][0] != '-';
    struct options options = options_parse(argc - own, argv + own, introduction);
    if (!own || options.ranks || options.memory == MEMORY_HOST)
        say_misuse("this takes a library and GPU memory, under a launcher");
    options.memory = MEMORY_GPU;
    choose_forms(&options);
    load(argv[1], options.buffers == BUFFERS_ALLOC);

    const struct driver driver = {
        .name = "nccl",
        .init = gyre_driver.init,
        .finalize = gyre_driver.finalize,
        .open = open_rank,
        .close = close_rank,
        .agree = gyre_driver_agree,
        .call = enqueue,
        .allocate = allocate_window,
        .release = release_window,
    };
    return job_run(&driver, options);
}
