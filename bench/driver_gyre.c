/* Gyre itself, through its public API. */
#include "bench/driver.h"

#include "bench/kernels.h"
#include "bench/rma.h"
#include "cli/common/say.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct state {
    struct transfer transfer;
    /* What follows the first message of a ping-pong on the host. */
    const struct call *call;
    gyre_callback done;
    void *user;
};

/* The unique id, for ranks that are threads of this process. */
static gyre_id threads_id;

void gyre_driver_join(struct rank *rank, int use_gpu)
{
    gyre_comm *comm = NULL;
    gyre_status status = gyre_comm_create(GYRE_COMM_SPEC(.rank = rank->rank, .size = rank->size,
                                                         .id = rank->size ? &threads_id : NULL,
                                                         .name = "bench", .use_gpu = use_gpu),
                                          &comm, NULL);
    if (status == GYRE_ERR_INVALID && !rank->size)
        say_misuse("%s; without a launcher, start the ranks with -n", gyre_last_error());
    require_ok(status);
    rank->rank = gyre_comm_rank(comm);
    rank->size = gyre_comm_size(comm);
    rank->comm = comm;
}

uint64_t gyre_driver_agree(struct rank *rank, uint64_t value, gyre_op op)
{
    require_ok(gyre_allreduce(rank->comm, &value, &value, 1, GYRE_U64, op, NULL));
    return value;
}

static void init(const struct options *options)
{
    char settings[32] = "";
    if (options->transport)
        (void)snprintf(settings, sizeof settings, "transport=%s", options->transport);
    require_ok(gyre_init(settings));
    if (options->ranks)
        require_ok(gyre_id_create(&threads_id));
}

static void finalize(void)
{
    require_ok(gyre_finalize());
}

static gyre_memory memory_of(const struct rank *rank)
{
    return rank->options->memory == MEMORY_GPU ? GYRE_GPU : GYRE_HOST;
}

static void open_rank(struct rank *rank)
{
    struct state *state = calloc(1, sizeof *state);
    if (!state)
        say_fatal("out of memory");
    rank->state = state;
    gyre_driver_join(rank, memory_of(rank) == GYRE_GPU);
}

static void close_rank(struct rank *rank)
{
    struct state *state = rank->state;
    require_ok(gyre_comm_destroy(rank->comm));
    free(state);
}

static void prepare(struct rank *rank, const struct call *call)
{
    struct state *state = rank->state;
    if (operation_is_transfer(&operations[call->kind]))
        rma_bench_open(&state->transfer, rank->comm, rank->stream, call);
}

static void conclude(struct rank *rank)
{
    rma_bench_close(&((struct state *)rank->state)->transfer);
}

static void progress(struct rank *rank)
{
    rma_bench_serve(&((struct state *)rank->state)->transfer);
}

static uint64_t agree(struct rank *rank, uint64_t value, gyre_op op)
{
    rma_bench_publish(&((struct state *)rank->state)->transfer);
    return gyre_driver_agree(rank, value, op);
}

static void *allocate(struct rank *rank, size_t bytes)
{
    void *buffer = NULL;
    require_ok(gyre_alloc(rank->comm, bytes, &buffer, GYRE_OPTS(.memory = memory_of(rank))));
    return buffer;
}

static void release(struct rank *rank, void *buffer)
{
    (void)rank;
    require_ok(gyre_free(buffer));
}

static gyre_opts opts_for(const struct rank *rank, gyre_callback done, void *user)
{
    return *GYRE_OPTS(.callback = done, .user = user, .memory = memory_of(rank),
                      .stream = rank->stream);
}

static gyre_status pass_message(struct rank *rank, const struct call *call, bool sending,
                                gyre_callback done, void *user)
{
    gyre_opts opts = opts_for(rank, done, user);
    int peer = call_partner(call);
    if (sending)
        return gyre_send(rank->comm, call->in, call->count, call->dtype, peer, 0, &opts);
    return gyre_recv(rank->comm, call->out, call->count, call->dtype, peer, 0, &opts);
}

static void on_first_message(const gyre_result *result, void *user)
{
    struct rank *rank = user;
    const struct state *state = rank->state;
    if (result->status != GYRE_OK)
        say_fatal("%s", result->message);
    require_ok(pass_message(rank, state->call, rank->rank != ROOT, state->done, state->user));
}

static gyre_status ping_pong(struct rank *rank, const struct call *call, gyre_callback done,
                             void *user)
{
    bool serving = rank->rank == ROOT;
    if (done && !rank->stream) {
        struct state *state = rank->state;
        state->call = call;
        state->done = done;
        state->user = user;
        return pass_message(rank, call, serving, on_first_message, rank);
    }
    require_ok(pass_message(rank, call, serving, NULL, NULL));
    return pass_message(rank, call, !serving, done, user);
}

static gyre_status send_and_receive(struct rank *rank, const struct call *call, gyre_callback done,
                                    void *user)
{
    gyre_comm *comm = rank->comm;
    gyre_opts opts = opts_for(rank, NULL, NULL);
    require_ok(gyre_group_begin());
    require_ok(gyre_send(comm, call->in, call->count, call->dtype, call_next(call), 0, &opts));
    require_ok(gyre_recv(comm, call->out, call->count, call->dtype, call_previous(call), 0, &opts));
    return gyre_group_end(GYRE_OPTS(.callback = done, .user = user));
}

static gyre_status reduce_then_normalise(struct rank *rank, const struct call *call,
                                         gyre_callback done, void *user)
{
    gyre_opts opts = opts_for(rank, NULL, NULL);
    require_ok(
        gyre_allreduce(rank->comm, call->in, call->out, call->count, call->dtype, GYRE_SUM, &opts));
    kernels_normalise(rank->kernels, call);
    if (!done)
        return GYRE_OK;
    return gyre_stream_notify(rank->stream, &rank->comm, 1,
                              GYRE_OPTS(.callback = done, .user = user));
}

static gyre_status submit(struct rank *rank, const struct call *call, gyre_callback done,
                          void *user)
{
    gyre_comm *comm = rank->comm;
    gyre_opts opts = opts_for(rank, done, user);
    const void *in = call->in;
    void *out = call->out;
    switch (call->kind) {
    case OPERATION_ALLREDUCE:
        return gyre_allreduce(comm, in, out, call->count, call->dtype, call->op, &opts);
    case OPERATION_BROADCAST:
        return gyre_broadcast(comm, in, out, call->count, call->dtype, ROOT, &opts);
    case OPERATION_REDUCE:
        return gyre_reduce(comm, in, out, call->count, call->dtype, call->op, ROOT, &opts);
    case OPERATION_ALLGATHER:
        return gyre_allgather(comm, in, out, call->count, call->dtype, &opts);
    case OPERATION_REDUCESCATTER:
        return gyre_reducescatter(comm, in, out, call->count, call->dtype, call->op, &opts);
    case OPERATION_ALLTOALL:
    case OPERATION_PADDED:
        return gyre_alltoall(comm, in, out, call->count, call->dtype, &opts);
    case OPERATION_GATHER:
        return gyre_gather(comm, in, out, call->count, call->dtype, ROOT, &opts);
    case OPERATION_SCATTER:
        return gyre_scatter(comm, in, out, call->count, call->dtype, ROOT, &opts);
    case OPERATION_BARRIER:
        return gyre_barrier(comm, &opts);
    case OPERATION_PINGPONG:
        return ping_pong(rank, call, done, user);
    case OPERATION_SENDRECV:
        return send_and_receive(rank, call, done, user);
    case OPERATION_RMSNORM:
        return gyre_allreduce_rmsnorm(comm, in, call->residual, call->weight, out,
                                      call->new_residual, call->shape.rows, call->shape.width,
                                      call->dtype, NORM_EPSILON, &opts);
    case OPERATION_UNFUSED:
        return reduce_then_normalise(rank, call, done, user);
    case OPERATION_MOE:
        return gyre_dispatch(comm, in, call->in_counts, out, call->out_counts, call->shape.rows,
                             call->shape.width, call->dtype, &opts);
    case OPERATION_PUT:
    case OPERATION_GET:
    case OPERATION_SEND:
        return rma_bench_submit(&((struct state *)rank->state)->transfer, call, done, user);
    case OPERATION_KINDS:
        break;
    }
    abort();
}

static void start(struct rank *rank, const struct call *call, gyre_callback done, void *user)
{
    require_ok(submit(rank, call, done, user));
}

static void call_plainly(struct rank *rank, const struct call *call)
{
    start(rank, call, NULL, NULL);
}

/* The paths from this rank to the others: "shm", or "shm+tcp" in a job on several hosts. */
static const char *transport(struct rank *rank)
{
    static _Thread_local char names[64];
    names[0] = '\0';
    for (int peer = 0; peer < rank->size; peer++) {
        if (peer == rank->rank && rank->size > 1)
            continue;
        const char *path = NULL;
        require_ok(gyre_comm_path(rank->comm, peer, memory_of(rank), &path));
        size_t used = strlen(names);
        if (!strstr(names, path))
            (void)snprintf(names + used, sizeof names - used, "%s%s", used ? "+" : "", path);
    }
    return names;
}

const struct driver gyre_driver = {
    .name = "gyre",
    .init = init,
    .finalize = finalize,
    .open = open_rank,
    .close = close_rank,
    .agree = agree,
    .prepare = prepare,
    .conclude = conclude,
    .call = call_plainly,
    .start = start,
    .progress = progress,
    .allocate = allocate,
    .release = release,
    .transport = transport,
    .loop = gyre_loop_name,
};
