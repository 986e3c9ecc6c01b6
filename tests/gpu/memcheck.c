/* A few collectives for compute-sanitizer's memcheck, on buffers that end exactly where their
 * allocations do. The sanitizer may run one process's kernels in turn, so each rank is a process:
 * the first starts the others as `gpu-memcheck RANK ADDRESS ADDRESS`. */
#include "gpu/app.h"

#include "base/util.h"
#include "conformance/batch.h"
#include "conformance/layer.h"
#include "support/port.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 3,
    LAYOUTS = 2,
    EXIT_SKIPPED = 77
};

/* Each rank's host: peer memory alone, and then beside the proxy. */
static const int layouts[LAYOUTS][RANKS] = {{0, 0, 0}, {0, 1, 0}};

static size_t spread_unevenly(const struct sample *sample, int from, int to, int size)
{
    return sample->count * (size_t)((from + to) % size);
}

/* The first six all-reduces take one hop. The last needs two chunks of each block. */
static const struct sample eager[] = {
    {ALLREDUCE, 0, GYRE_F32, .in_place = true, .aligned = true},
    {ALLREDUCE, 1, GYRE_U8, .aligned = true},
    {ALLREDUCE, 4099, GYRE_BF16, .aligned = true},
    {ALLREDUCE, 1001, GYRE_F8E4M3, GYRE_MAX, .seed = 1},
    {ALLREDUCE, 1001, GYRE_F16, .scaled = true, .seed = 2},
    {ALLREDUCE, 4100, GYRE_F16, .aligned = true},
    {ALLREDUCE, 60002, GYRE_F32, .aligned = true},
    {ALLREDUCE, 300007, GYRE_I8, .aligned = true},
    {ALLREDUCE, 150001, GYRE_F16, .seed = 3},
    {ALLREDUCE, 400001, GYRE_U32, .in_place = true, .aligned = true},
    {REDUCE, 30011, GYRE_BF16, .root = 2, .null_unused = true, .seed = 4},
    {REDUCESCATTERV, 20011, GYRE_F8E5M2, .spread = spread_unevenly, .scaled = true, .seed = 5},
    {BROADCAST, 100003, GYRE_U8, .root = 1, .null_unused = true, .seed = 6},
    {ALLGATHERV, 1001, GYRE_F16, .spread = spread_unevenly, .in_place = true, .seed = 7},
    {GATHER, 4099, GYRE_U8, .null_unused = true, .aligned = true},
    {SCATTER, 4099, GYRE_I8, .root = 2, .null_unused = true, .seed = 8},
    {ALLTOALLV, 30011, GYRE_U8, .spread = spread_unevenly, .seed = 9},
    {BARRIER, 0, GYRE_U8, .null_unused = true},
};

static const struct sample replayed[] = {
    {ALLREDUCE, 333, GYRE_F32, GYRE_AVG, .in_place = true, .seed = 10},
    {ALLREDUCE, 40001, GYRE_F64, GYRE_MIN, .in_place = true, .seed = 11},
    {ALLTOALL, 1001, GYRE_BF16, .seed = 12},
};

/* By columns in one hop and in two, by rows, and ragged. These alone have guard bytes. */
static const struct layer_shape layers[] = {{1, 8, GYRE_F16, APART},
                                            {2, 5124, GYRE_BF16, IN_PLACE},
                                            {23, 2562, GYRE_F32, APART},
                                            {1, 20000, GYRE_F16, APART},
                                            {3, 1001, GYRE_BF16, SKEWED}};

/* ---- Memory in which each buffer is an allocation, with no guard bytes ---- */

static unsigned char *take(struct memory *memory, size_t bytes)
{
    (void)memory;
    CUdeviceptr block = 0;
    CHECK_CUDA(cuMemAlloc(&block, bytes));
    return app_pointer(block);
}

static void give_back(struct memory *memory, void *block)
{
    (void)memory;
    CHECK_CUDA(cuMemFree((uintptr_t)block));
}

static void synchronize(struct memory *memory)
{
    CHECK_CUDA(cuStreamSynchronize(memory->stream));
}

static void upload(struct memory *memory, void *to, const void *from, size_t bytes)
{
    CHECK_CUDA(cuMemcpyHtoDAsync((uintptr_t)to, from, bytes, memory->stream));
    synchronize(memory);
}

static void download(struct memory *memory, void *to, const void *from, size_t bytes)
{
    CHECK_CUDA(cuMemcpyDtoHAsync(to, (uintptr_t)from, bytes, memory->stream));
    synchronize(memory);
}

static void begin_capture(struct memory *memory)
{
    CHECK_CUDA(cuStreamBeginCapture(memory->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static void *end_capture(struct memory *memory)
{
    return app_end_capture(memory->stream);
}

static void launch_graph(struct memory *memory, void *graph)
{
    CHECK_CUDA(cuGraphLaunch(graph, memory->stream));
}

static void destroy_graph(struct memory *memory, void *graph)
{
    (void)memory;
    CHECK_CUDA(cuGraphExecDestroy(graph));
}

static const struct memory_functions functions = {
    .take = take,
    .give_back = give_back,
    .write = upload,
    .read = download,
    .synchronize = synchronize,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
};

/* ---- The job ---- */

static void check_layout(int rank, const int *host_of_rank, const char *address)
{
    char settings[128];
    (void)snprintf(settings, sizeof settings,
                   "gpu_scratch=4M create_timeout=60s deadline=60s liveness=none hostid=host-%d",
                   host_of_rank[rank]);
    CHECK_OK(gyre_init(settings));
    const struct rank self = {.rank = rank, .size = RANKS, .host_of_rank = host_of_rank};
    struct memory memory = {
        .functions = &functions, .self = &self, .kind = GYRE_GPU, .stream = app_create_stream()};
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.rank = rank, .size = RANKS, .address = address,
                                             .key = "the key of a test", .listen = "127.0.0.1",
                                             .use_gpu = 1),
                              &memory.comm, NULL));
    for (size_t i = 0; i < COUNT_OF(eager); i++)
        batch_run(&eager[i], 1, &memory);
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        layer_check_shape(&memory, layers[i], WAY_WAIT);
    batch_replay(replayed, COUNT_OF(replayed), &memory);

    /* No rank may leave before the others have heard of their last operation. */
    CHECK_OK(gyre_barrier(memory.comm, NULL));
    CHECK_OK(gyre_comm_destroy(memory.comm));
    CHECK_OK(gyre_finalize());
    CHECK_CUDA(cuStreamDestroy(memory.stream));
}

static int run_rank(int rank, char *const *addresses)
{
    check_set_rank(rank);
    const char *failure = app_open();
    if (failure) {
        (void)fprintf(stderr, "skipped: %s\n", failure);
        return EXIT_SKIPPED;
    }
    for (int layout = 0; layout < LAYOUTS; layout++)
        check_layout(rank, layouts[layout], addresses[layout]);
    return EXIT_SUCCESS;
}

static int run_job(char *program)
{
    char addresses[LAYOUTS][32];
    for (int layout = 0; layout < LAYOUTS; layout++) {
        int port = 0;
        CHECK(port_reserve("127.0.0.1", &port) >= 0);
        (void)snprintf(addresses[layout], sizeof addresses[layout], "127.0.0.1:%d", port);
    }

    pid_t others[RANKS];
    for (int rank = 1; rank < RANKS; rank++) {
        char number[] = {(char)('0' + rank), '\0'};
        char *arguments[] = {program, number, addresses[0], addresses[1], NULL};
        CHECK_EQUAL(posix_spawnp(&others[rank], program, NULL, NULL, arguments, environ), 0);
    }
    int status = run_rank(0, (char *[]){addresses[0], addresses[1]});
    for (int rank = 1; rank < RANKS; rank++) {
        int theirs = 0;
        CHECK_EQUAL(waitpid(others[rank], &theirs, 0), others[rank]);
        CHECK_THAT(WIFEXITED(theirs) && WEXITSTATUS(theirs) == status, "rank %d failed", rank);
    }
    if (status == EXIT_SUCCESS)
        (void)printf("%zu collectives of %d ranks were right, on one host and on two\n",
                     COUNT_OF(eager) + COUNT_OF(layers) + COUNT_OF(replayed), RANKS);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2 + LAYOUTS)
        return run_job(argv[0]);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return run_rank((int)strtol(argv[1], NULL, 10), &argv[2]);
}
