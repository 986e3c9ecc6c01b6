/* Communicators of more ranks than one host may have. Each process is a host, and its threads are
 * ranks. MPS has too few hardware queues for them, so this is in the program that runs without it.
 * MANY_RANKS=1 asks for the long cases. */
#include "gpu/rig.h"

#include "base/util.h"
#include "support/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_RANKS = 256,
    MOST_THREADS = 65,
    BLOCK = 5, /* elements */
    ELEMENTS = MOST_RANKS * BLOCK,
    UNTOUCHED = -7
};

/* In pinned memory, which both the test and the kernels reach. */
struct buffers {
    int32_t in[ELEMENTS], out[ELEMENTS];
    int32_t in_counts[MOST_RANKS], out_counts[MOST_RANKS];
};

struct member {
    const struct rank *host;
    int rank, size;
    CUstream stream;
    gyre_comm *comm;
    struct buffers *buffers;
};

static int32_t value_of(int rank, int block, int index)
{
    return rank * 100003 + block * 17 + index;
}

static int32_t sum_of(int size, int block, int index)
{
    uint32_t sum = 0;
    for (int rank = 0; rank < size; rank++)
        sum += (uint32_t)value_of(rank, block, index);
    return (int32_t)sum;
}

/* Of a v form, from one rank to another. */
static size_t count_of(int from, int to)
{
    return (size_t)(from + 2 * to) % (BLOCK + 1);
}

enum operation {
    ALLREDUCE,
    REDUCESCATTER,
    REDUCESCATTERV,
    ALLGATHER,
    ALLGATHERV,
    BROADCAST,
    GATHER,
    ALLTOALL,
    ALLTOALLV,
    DISPATCH,
    MESSAGES,
    OPERATIONS
};

static int32_t expected(const struct member *self, enum operation operation, int block, int index)
{
    const int rank = self->rank, root = self->size - 2;
    switch (operation) {
    case ALLREDUCE:
        return sum_of(self->size, block, index);
    case REDUCESCATTER:
        return block == 0 ? sum_of(self->size, rank, index) : UNTOUCHED;
    case REDUCESCATTERV:
        return block == 0 && (size_t)index < count_of(rank, 0) ? sum_of(self->size, rank, index)
                                                               : UNTOUCHED;
    case ALLGATHER:
        return value_of(block, 0, index);
    case ALLGATHERV:
        return (size_t)index < count_of(block, 0) ? value_of(block, 0, index) : UNTOUCHED;
    case BROADCAST:
        return value_of(root, block, index);
    case GATHER:
        return rank == root ? value_of(block, 0, index) : UNTOUCHED;
    case ALLTOALLV:
    case DISPATCH:
        return (size_t)index < count_of(block, rank) ? value_of(block, rank, index) : UNTOUCHED;
    default:
        return value_of(block, rank, index);
    }
}

static gyre_status exchange_messages(const struct member *self, const gyre_opts *opts)
{
    CHECK_OK(gyre_group_begin());
    for (int peer = 0; peer < self->size; peer++) {
        const size_t at = (size_t)peer * BLOCK;
        CHECK_OK(gyre_send(self->comm, self->buffers->in + at, BLOCK, GYRE_I32, peer, 0, opts));
        CHECK_OK(gyre_recv(self->comm, self->buffers->out + at, BLOCK, GYRE_I32, peer, 0, opts));
    }
    return gyre_group_end(NULL);
}

static gyre_status enqueue(const struct member *self, enum operation operation)
{
    const gyre_opts *opts = GPU_OPTS(self, );
    const size_t all = (size_t)self->size * BLOCK;
    const int root = self->size - 2;
    struct buffers *buffers = self->buffers;
    int32_t *in = buffers->in, *out = buffers->out;
    gyre_comm *comm = self->comm;
    size_t owned[MOST_RANKS], sent[MOST_RANKS], received[MOST_RANKS], offsets[MOST_RANKS];
    for (int peer = 0; peer < self->size; peer++) {
        owned[peer] = count_of(peer, 0);
        sent[peer] = count_of(self->rank, peer);
        received[peer] = count_of(peer, self->rank);
        offsets[peer] = (size_t)peer * BLOCK;
        buffers->in_counts[peer] = (int32_t)sent[peer];
    }
    switch (operation) {
    case ALLREDUCE:
        return gyre_allreduce(comm, in, out, all, GYRE_I32, GYRE_SUM, opts);
    case REDUCESCATTER:
        return gyre_reducescatter(comm, in, out, BLOCK, GYRE_I32, GYRE_SUM, opts);
    case REDUCESCATTERV:
        return gyre_reducescatterv(comm, in, out, owned, offsets, GYRE_I32, GYRE_SUM, opts);
    case ALLGATHER:
        return gyre_allgather(comm, in, out, BLOCK, GYRE_I32, opts);
    case ALLGATHERV:
        return gyre_allgatherv(comm, in, out, owned, offsets, GYRE_I32, opts);
    case BROADCAST:
        return gyre_broadcast(comm, in, out, all, GYRE_I32, root, opts);
    case GATHER:
        return gyre_gather(comm, in, out, BLOCK, GYRE_I32, root, opts);
    case ALLTOALL:
        return gyre_alltoall(comm, in, out, BLOCK, GYRE_I32, opts);
    case ALLTOALLV:
        return gyre_alltoallv(comm, in, sent, offsets, out, received, offsets, GYRE_I32, opts);
    case DISPATCH:
        return gyre_dispatch(comm, in, buffers->in_counts, out, buffers->out_counts, BLOCK, 1,
                             GYRE_I32, opts);
    default:
        return exchange_messages(self, opts);
    }
}

static void run_operation(const struct member *self, enum operation operation)
{
    struct buffers *buffers = self->buffers;
    for (int i = 0; i < ELEMENTS; i++) {
        buffers->in[i] = value_of(self->rank, i / BLOCK, i % BLOCK);
        buffers->out[i] = UNTOUCHED;
    }
    CHECK_OK(enqueue(self, operation));
    CHECK_CUDA(cuStreamSynchronize(self->stream));
    for (int i = 0; i < self->size * BLOCK; i++)
        CHECK_THAT(buffers->out[i] == expected(self, operation, i / BLOCK, i % BLOCK),
                   "operation %d gave rank %d the element %d at %d", operation, self->rank,
                   buffers->out[i], i);
    for (int peer = 0; operation == DISPATCH && peer < self->size; peer++)
        CHECK_EQUAL(buffers->out_counts[peer], count_of(peer, self->rank));
}

static void *run_member(void *argument)
{
    struct member *self = argument;
    CHECK(!app_open());
    gyre_comm_spec spec = rank_spec(self->host);
    spec.rank = self->rank;
    spec.size = self->size;
    spec.use_gpu = 1;
    self->comm = rank_create_comm_from(self->host, spec);
    if (self->host->size == 1) {
        CHECK_STATUS(enqueue(self, ALLREDUCE), GYRE_ERR_UNSUPPORTED);
        CHECK_CONTAINS(gyre_last_error(), "more than 64 ranks on one host");
        return NULL;
    }
    for (enum operation operation = 0; operation < OPERATIONS; operation++)
        run_operation(self, operation);
    return NULL;
}

/* The hosts' ranks are interleaved. */
static void run_host(const struct rank *self)
{
    const int threads = self->variant;
    struct member members[MOST_THREADS];
    pthread_t ids[MOST_THREADS];
    struct rig rig = rig_open_bare(self);
    for (int i = 0; i < threads; i++)
        members[i] = (struct member){
            self, i * self->size + self->rank,     threads * self->size, app_create_stream(),
            NULL, (struct buffers *)rig.mirror + i};
    for (int i = 0; i < threads; i++)
        CHECK_EQUAL(pthread_create(&ids[i], NULL, run_member, &members[i]), 0);
    for (int i = 0; i < threads; i++)
        CHECK_EQUAL(pthread_join(ids[i], NULL), 0);
    rank_barrier(self);
    for (int i = 0; i < threads; i++) {
        CHECK_OK(gyre_comm_destroy(members[i].comm));
        CHECK_CUDA(cuStreamDestroy(members[i].stream));
    }
    rig_close(&rig);
}

static void run_hosts(const char *hosts, int threads)
{
    static const char *const many_queues[] = {"CUDA_DEVICE_MAX_CONNECTIONS=32", NULL};
    rig_run(JOB(run_host, (int)strlen(hosts), .hosts = hosts, .variant = threads,
                .settings = "rdma=off scratch=1M deadline=300s liveness=300s " SMALL_SCRATCH,
                .environment = many_queues, .timeout_ms = 900000));
}

/* Among 75, each rank has more peers than a kernel has queues for. So many take long under a
 * sanitizer, and on a GPU that they share. */
Test(many_ranks, every_operation_works)
{
    const bool is_long = getenv("MANY_RANKS"); /* NOLINT(concurrency-mt-unsafe): none is set */
    run_hosts("abc", is_long || (rig_is_emulated() && !UNDER_SANITIZER) ? 25 : 2);
    if (is_long && rig_is_emulated())
        run_hosts("abcdefgh", 32);
}

#if !UNDER_SANITIZER
Test(many_ranks, more_than_64_on_one_host_are_refused_gpu_buffers)
{
    run_hosts("a", MOST_THREADS);
}
#endif
