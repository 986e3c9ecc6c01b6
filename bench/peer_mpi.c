/* MPI's operations on host memory. MPI's default error handler ends the job on any failure. */
#include "base/dtype.h"
#include "bench/cells.h"
#include "bench/job.h"
#include "cli/common/say.h"

#include <limits.h>
#include <mpi.h>
#include <stdlib.h>

static const char introduction[] =
    "Usage: mpirun -n N bench-mpi OP [OPTION...]\n"
    "\n"
    "Measures MPI as gyre bench measures Gyre, on host memory. Callback mode makes each call\n"
    "non-blocking and waits for it. --buffers alloc uses MPI_Alloc_mem.\n";

static MPI_Datatype types[DTYPE_COUNT];
static MPI_Op reductions[OP_COUNT];
static MPI_Request pending;

/* MPI's handles need not be constants, so no initialiser can hold them. */
static void fill_tables(void)
{
    types[GYRE_I8] = MPI_INT8_T;
    types[GYRE_U8] = MPI_UINT8_T;
    types[GYRE_I16] = MPI_INT16_T;
    types[GYRE_U16] = MPI_UINT16_T;
    types[GYRE_I32] = MPI_INT32_T;
    types[GYRE_U32] = MPI_UINT32_T;
    types[GYRE_I64] = MPI_INT64_T;
    types[GYRE_U64] = MPI_UINT64_T;
    types[GYRE_F32] = MPI_FLOAT;
    types[GYRE_F64] = MPI_DOUBLE;
    reductions[GYRE_SUM] = MPI_SUM;
    reductions[GYRE_PROD] = MPI_PROD;
    reductions[GYRE_MAX] = MPI_MAX;
    reductions[GYRE_MIN] = MPI_MIN;
    reductions[GYRE_AND] = MPI_BAND;
    reductions[GYRE_OR] = MPI_BOR;
    reductions[GYRE_XOR] = MPI_BXOR;
}

static void open_rank(struct rank *rank)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank->size);
}

static void close_rank(struct rank *rank)
{
    (void)rank;
    MPI_Finalize();
}

static uint64_t agree(struct rank *rank, uint64_t value, gyre_op op)
{
    (void)rank;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, reductions[op], MPI_COMM_WORLD);
    return value;
}

static void *allocate(struct rank *rank, size_t bytes)
{
    (void)rank;
    void *buffer = NULL;
    MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &buffer);
    return buffer;
}

static void release(struct rank *rank, void *buffer)
{
    (void)rank;
    MPI_Free_mem(buffer);
}

/* With a request, these two only begin the work. */
static int pass_message(const struct call *call, bool sending, MPI_Request *request)
{
    int count = (int)call->count;
    MPI_Datatype type = types[call->dtype];
    int peer = call_partner(call);
    if (sending)
        return request ? MPI_Isend(call->in, count, type, peer, 0, MPI_COMM_WORLD, request)
                       : MPI_Send(call->in, count, type, peer, 0, MPI_COMM_WORLD);
    return request ? MPI_Irecv(call->out, count, type, peer, 0, MPI_COMM_WORLD, request)
                   : MPI_Recv(call->out, count, type, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int submit(const struct call *call, MPI_Request *request)
{
#define EITHER(blocking, immediate, ...)                                                           \
    (request ? MPI_##immediate(__VA_ARGS__, MPI_COMM_WORLD, request)                               \
             : MPI_##blocking(__VA_ARGS__, MPI_COMM_WORLD))
    const void *in = call->in;
    void *out = call->out;
    int count = (int)call->count;
    MPI_Datatype type = types[call->dtype];
    MPI_Op op = reductions[call->op];
    switch (call->kind) {
    case OPERATION_ALLREDUCE:
        return EITHER(Allreduce, Iallreduce, in, out, count, type, op);
    case OPERATION_BROADCAST:
        return EITHER(Bcast, Ibcast, out, count, type, ROOT);
    case OPERATION_REDUCE:
        return EITHER(Reduce, Ireduce, in, out, count, type, op, ROOT);
    case OPERATION_ALLGATHER:
        return EITHER(Allgather, Iallgather, in, count, type, out, count, type);
    case OPERATION_REDUCESCATTER:
        return EITHER(Reduce_scatter_block, Ireduce_scatter_block, in, out, count, type, op);
    case OPERATION_ALLTOALL:
        return EITHER(Alltoall, Ialltoall, in, count, type, out, count, type);
    case OPERATION_GATHER:
        return EITHER(Gather, Igather, in, count, type, out, count, type, ROOT);
    case OPERATION_SCATTER:
        return EITHER(Scatter, Iscatter, in, count, type, out, count, type, ROOT);
    case OPERATION_BARRIER:
        return request ? MPI_Ibarrier(MPI_COMM_WORLD, request) : MPI_Barrier(MPI_COMM_WORLD);
    case OPERATION_PINGPONG:
        pass_message(call, call->rank == ROOT, request);
        if (request)
            MPI_Wait(request, MPI_STATUS_IGNORE);
        return pass_message(call, call->rank != ROOT, request);
    case OPERATION_SENDRECV: /* MPI_Isendrecv is too new to count on */
        if (request)
            *request = MPI_REQUEST_NULL;
        return MPI_Sendrecv(in, count, type, call_next(call), 0, out, count, type,
                            call_previous(call), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    default:
        break;
    }
    abort();
#undef EITHER
}

static void call_blocking(struct rank *rank, const struct call *call)
{
    (void)rank;
    submit(call, NULL);
}

static void begin(struct rank *rank, const struct call *call)
{
    (void)rank;
    submit(call, &pending);
}

static void finish(struct rank *rank)
{
    (void)rank;
    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows only some of the calls */
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
}

static void call_non_blocking(struct rank *rank, const struct call *call)
{
    begin(rank, call);
    finish(rank);
}

static void check_options(const struct options *options)
{
    options_refuse_shaped(options);
    if (options->ranks || options->transport)
        say_misuse("mpirun starts the ranks and chooses the transport");
    if (options->memory == MEMORY_GPU || mode_has_graph(options->mode))
        say_misuse("this measures only host memory");
    if (options->mode == MODE_CREATE)
        say_misuse("this does not measure MPI's start");
    if (!types[options->dtype] || !reductions[options->op])
        say_misuse("MPI has no %s of %s", op_name(options->op), dtype_name(options->dtype));
    size_t most = cells_most_bytes(options, 1, MODE_COUNT);
    if (most > INT_MAX * dtype_bytes(options->dtype))
        say_misuse("%zu bytes is more elements than MPI can count", most);
}

int main(int argc, char **argv)
{
    say_as("bench-mpi");
    fill_tables();
    struct options options = options_parse(argc, argv, introduction);
    check_options(&options);
    options.memory = MEMORY_HOST;

    const struct driver driver = {
        .name = "mpi",
        .open = open_rank,
        .close = close_rank,
        .agree = agree,
        .call = options.mode == MODE_CALLBACK ? call_non_blocking : call_blocking,
        .begin = begin,
        .finish = finish,
        .allocate = allocate,
        .release = release,
    };
    return job_run(&driver, options);
}
