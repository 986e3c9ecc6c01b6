/* GYRE_TRACE, on the host. */
#include "base/clock.h"
#include "host/paths.h"
#include "recorder/traced.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define ODD_NAME "a\"b\n\xff"
#define CLOCK_SLACK (100 * MICROSECOND)

enum {
    RANKS = 3,
    ROOT = 1,
    LONG_COUNT = 100000, /* too long to run inline */
};

static void on_uring(const struct job *job)
{
    paths_run(job, "loop=uring");
}

static void on_epoll(const struct job *job)
{
    paths_run(job, "loop=epoll");
}

/* ---- What a file holds ---- */

static void call_each_collective(gyre_comm *comm)
{
    static float in[LONG_COUNT], out[LONG_COUNT];
    static const size_t counts[RANKS] = {1, 0, 3}, offsets[RANKS] = {0, 50, 20};
    void *data = in;
    size_t bytes = 7;
    gyre_request *request = NULL;
    CHECK_OK(gyre_allreduce(comm, in, out, 5, GYRE_BF16, GYRE_MAX, NULL));
    CHECK_OK(gyre_allreduce(comm, in, out, LONG_COUNT, GYRE_F32, GYRE_SUM,
                            GYRE_OPTS(.request = &request, .scale = &(double){2})));
    CHECK_OK(gyre_wait(request));
    CHECK_OK(gyre_reduce(comm, in, out, 2, GYRE_F32, GYRE_MIN, ROOT, NULL));
    CHECK_OK(gyre_reducescatter(comm, in, out, 2, GYRE_F32, GYRE_AVG, NULL));
    CHECK_OK(gyre_broadcast(comm, in, out, 2, GYRE_F32, ROOT, NULL));
    CHECK_OK(gyre_allgatherv(comm, in, out, counts, offsets, GYRE_F32, NULL));
    CHECK_OK(gyre_gather(comm, in, out, 2, GYRE_F32, ROOT, NULL));
    CHECK_OK(gyre_scatter(comm, in, out, 2, GYRE_F32, ROOT, NULL));
    CHECK_OK(gyre_alltoall(comm, in, out, 10000, GYRE_F32, NULL));
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_broadcast_bytes(comm, &data, &bytes, ROOT, NULL));
    if (data != in)
        free(data);
}

static const struct trace_operation *check_collectives(const struct trace_operation *found,
                                                       int rank, uint8_t path)
{
    const uint64_t is_root = rank == ROOT, own = rank == 1 ? 0 : 4 + 4 * (uint64_t)rank;
    const struct {
        uint8_t kind, dtype, reduction, flags;
        uint64_t sequence, in, out;
    } expected[] = {{TRACE_ALLREDUCE, GYRE_BF16, GYRE_MAX, 0, 1, 10, 10},
                    {TRACE_ALLREDUCE, GYRE_F32, GYRE_SUM, TRACE_SCALED, 2, 400000, 400000},
                    {TRACE_REDUCE, GYRE_F32, GYRE_MIN, 0, 3, 8, is_root * 8},
                    {TRACE_REDUCESCATTER, GYRE_F32, GYRE_AVG, 0, 4, 24, 8},
                    {TRACE_BROADCAST, GYRE_F32, 0, 0, 5, is_root * 8, 8},
                    {TRACE_ALLGATHER, GYRE_F32, 0, TRACE_VARIED, 6, own, 16},
                    {TRACE_GATHER, GYRE_F32, 0, 0, 7, 8, is_root * 24},
                    {TRACE_SCATTER, GYRE_F32, 0, 0, 8, is_root * 24, 8},
                    {TRACE_ALLTOALL, GYRE_F32, 0, 0, 9, 120000, 120000},
                    {TRACE_BARRIER, GYRE_U8, 0, 0, 10, 0, 0},
                    {TRACE_BROADCAST, GYRE_U8, 0, 0, 12, is_root * 7, 7}};
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++, found++) {
        traced_check(found, (struct trace_operation){
                                1, expected[i].kind, GYRE_HOST, expected[i].dtype,
                                expected[i].reduction, path, GYRE_OK, expected[i].flags,
                                .peer = trace_has_root(expected[i].kind) ? ROOT : TRACE_NO_RANK,
                                .sequence = expected[i].sequence, .bytes_in = expected[i].in,
                                .bytes_out = expected[i].out});
        CHECK_EQUAL(found->group, 0);
    }
    return found;
}

/* In a group, then one that is too long for a receive from any peer, then one that never comes. */
static void pass_messages(gyre_comm *part, int next, int before)
{
    int32_t sent[4] = {0}, received[4];
    gyre_request *request = NULL;
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gyre_send(part, sent, 3, GYRE_I32, next, 7, NULL));
    CHECK_OK(gyre_recv(part, received, 4, GYRE_I32, before, 7, NULL));
    CHECK_OK(gyre_group_end(NULL));
    CHECK_OK(gyre_send(part, sent, 4, GYRE_I32, next, 8, GYRE_OPTS(.request = &request)));
    CHECK_STATUS(gyre_recv(part, received, 1, GYRE_I32, GYRE_ANY_PEER, 8, NULL),
                 GYRE_ERR_TRUNCATED);
    CHECK_OK(gyre_wait(request));
    CHECK_STATUS(
        gyre_recv(part, received, 2, GYRE_I32, GYRE_ANY_PEER, 9, GYRE_OPTS(.timeout_ms = 2)),
        GYRE_ERR_TIMEOUT);
}

static void check_messages(const struct trace_operation *found, int next, int before, uint8_t path)
{
    const struct trace_operation expected[] = {
        {2, TRACE_SEND, GYRE_HOST, GYRE_I32, 0, path, GYRE_OK, 0, next, 7, .bytes_in = 12},
        {2, TRACE_RECEIVE, GYRE_HOST, GYRE_I32, 0, path, GYRE_OK, 0, before, 7, .bytes_out = 12},
        {2, TRACE_SEND, GYRE_HOST, GYRE_I32, 0, path, GYRE_OK, 0, next, 8, .bytes_in = 16},
        {2, TRACE_RECEIVE, GYRE_HOST, GYRE_I32, 0, path, GYRE_ERR_TRUNCATED, 0, before, 8,
         .bytes_out = 4},
        {2, TRACE_RECEIVE, GYRE_HOST, GYRE_I32, 0, TRACE_PATH_UNKNOWN, GYRE_ERR_TIMEOUT, 0,
         TRACE_NO_RANK, 9, .bytes_out = 8}};
    for (size_t i = 0; i < 5; i++) { /* a send and its receive end in either order */
        bool swapped = i < 4 && found[i & ~1U].kind == TRACE_RECEIVE;
        traced_check(&found[i ^ swapped], expected[i]);
    }
    CHECK(found[0].group != 0 && found[1].group == found[0].group && found[2].group == 0);
    CHECK(found[4].ended - found[4].submitted >= 2 * MILLISECOND - CLOCK_SLACK);
}

static void check_identity(const struct rank *self, const struct traced *own)
{
    struct traced first = traced_read(traced_path(self, 0, ""));
    const struct trace_communicator *world = &own->communicators[1], *part = world + 1;
    free(first.operations);
    CHECK(own->ended && !own->cut && !own->dropped && !own->failure.status);
    CHECK(own->rank.rank == self->rank && own->rank.size == RANKS);
    CHECK(own->rank.pid == (uint32_t)getpid() && own->rank.kernel == first.rank.kernel);
    CHECK((own->rank.host == first.rank.host) == (self->host_of_rank[self->rank] == 0));
    CHECK_TEXT(own->rank.version, gyre_version());
    CHECK(llabs((long long)(own->clock.realtime / SECOND) - time(NULL)) < 120);
    CHECK(own->rank.job == first.rank.job && world->token == own->rank.job);
    CHECK(part->token == first.communicators[2].token && part->token != world->token);
    CHECK(own->communicator_count == 2 && world->origin == TRACE_CREATED && world->parent == 0);
    CHECK(part->origin == TRACE_SPLIT && part->parent == 1 && part->rank == 2 - self->rank);
    CHECK_TEXT(part->name, ODD_NAME);
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(own->members[1][rank] == rank && own->members[2][rank] == 2 - rank);
}

static void do_everything(const struct rank *self)
{
    int place = 2 - self->rank, next = (place + 1) % RANKS, before = (place + 2) % RANKS;
    gyre_comm *part = NULL;
    CHECK_OK(gyre_init(self->settings));
    gyre_comm *comm = rank_create_comm(self);
    uint64_t began = clock_now();
    call_each_collective(comm);
    CHECK_OK(gyre_comm_split(comm, 0, place, ODD_NAME, &part, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
    pass_messages(part, next, before);
    uint64_t ended = clock_now();
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_finalize());
    rank_barrier(self);

    struct traced own = traced_read(traced_path(self, self->rank, ""));
    check_identity(self, &own);
    CHECK_EQUAL(own.count, 17);
    const struct trace_operation *split =
        check_collectives(own.operations, self->rank, (uint8_t)self->variant);
    CHECK(split->kind == TRACE_ALLGATHER && split->flags == TRACE_INTERNAL);
    check_messages(split + 1, next, before, (uint8_t)self->variant);
    CHECK(own.operations[0].submitted + CLOCK_SLACK >= began);
    CHECK(own.operations[own.count - 1].ended <= ended + CLOCK_SLACK);
    free(own.operations);
}

Test(trace, every_operation_and_communicator_is_in_its_ranks_file_on_uring)
{
    traced_run(JOB(do_everything, RANKS, .manual_init = true, .variant = TRACE_PATH_SHM), on_uring);
}

Test(trace, every_operation_and_communicator_is_in_its_ranks_file_across_hosts_on_epoll)
{
    traced_run(JOB(do_everything, RANKS, .manual_init = true, .hosts = "abc",
                   .settings = "transport=tcp", .variant = TRACE_PATH_TCP),
               on_epoll);
}

static void call_the_layers_and_transfers(const struct rank *self)
{
    static float in[8], out[8], residual[8], weight[4], pool[8];
    int32_t sent[2] = {1, 2}, received[2];
    gyre_comm *comm = rank_create_comm(self);
    gyre_region *region = NULL;
    gyre_region_id id;
    CHECK_OK(gyre_register(comm, pool, sizeof pool, &region, NULL));
    CHECK_OK(gyre_region_export(region, NULL, &id));
    rank_broadcast(self, 1, &id, sizeof id);
    CHECK_OK(
        gyre_allreduce_rmsnorm(comm, in, residual, weight, out, residual, 2, 4, GYRE_F32, 1, NULL));
    CHECK_OK(gyre_dispatch(comm, in, sent, out, received, 2, 2, GYRE_F32, NULL));
    rank_barrier(self);
    const gyre_transfer *transfer = GYRE_TRANSFER(.peer = 1, .region = &id, .block_count = 1,
                                                  .blocks = &(gyre_block){.bytes = 5});
    if (self->rank == 0)
        CHECK(!gyre_put(comm, in, sizeof in, transfer, NULL) &&
              !gyre_get(comm, out, sizeof out, transfer, NULL));
    rank_barrier(self);
    CHECK_OK(gyre_deregister(region, NULL));
    CHECK_OK(gyre_comm_destroy(comm));

    const struct trace_operation expected[] = {
        {1, TRACE_RMSNORM, GYRE_HOST, GYRE_F32, 0, TRACE_PATH_SHM, .peer = -1, 0, 0, 1, 32, 32},
        {1, TRACE_DISPATCH, GYRE_HOST, GYRE_F32, 0, TRACE_PATH_SHM, .peer = -1, 0, 0, 3, 24, 16},
        {1, TRACE_PUT, GYRE_HOST, GYRE_U8, 0, TRACE_PATH_SHM, .peer = 1, .bytes_in = 5},
        {1, TRACE_GET, GYRE_HOST, GYRE_U8, 0, TRACE_PATH_SHM, .peer = 1, .bytes_out = 5}};
    struct traced traced = traced_read(traced_path(self, self->rank, ""));
    CHECK_EQUAL(traced.count, self->rank == 0 ? 4 : 2);
    for (size_t i = 0; self->rank == 0 && i < 4; i++)
        traced_check(&traced.operations[i], expected[i]);
    free(traced.operations);
}

Test(trace, the_fused_norm_the_dispatch_puts_and_gets_have_kinds_of_their_own)
{
    traced_run(JOB(call_the_layers_and_transfers, 2), job_run);
}

/* Runs of like calls, between which one thing changes: the count, dtype, reduction or group. */
static void call_in_runs(const struct rank *self)
{
    enum {
        RUN = 500,
        CALLS = 5 * RUN,
        LATE = RUN / 2
    };
    gyre_comm *comm = rank_create_comm(self);
    static struct trace_operation expected[CALLS];
    static uint64_t before[CALLS + 1];
    for (int i = 0; i < CALLS; i++) {
        int32_t values[2] = {0};
        int run = i / RUN;
        size_t count = run < 1 ? 1 : 2;
        gyre_dtype dtype = run < 2 ? GYRE_I32 : GYRE_U32;
        gyre_op op = run < 3 ? GYRE_SUM : GYRE_MAX;
        if (i == LATE && self->rank == 1)
            process_sleep_ms(3);
        before[i] = clock_now();
        if (run == 4)
            CHECK_OK(gyre_group_begin());
        CHECK_OK(gyre_allreduce(comm, values, values, count, dtype, op, NULL));
        if (run == 4)
            CHECK_OK(gyre_group_end(NULL));
        expected[i] = (struct trace_operation){1,
                                               TRACE_ALLREDUCE,
                                               GYRE_HOST,
                                               dtype,
                                               op,
                                               TRACE_PATH_SHM,
                                               .peer = TRACE_NO_RANK,
                                               .sequence = i + 1,
                                               .bytes_in = 4 * count,
                                               .bytes_out = 4 * count};
    }
    before[CALLS] = clock_now();
    CHECK_OK(gyre_comm_destroy(comm));

    struct path path = traced_path(self, self->rank, "");
    struct traced traced = traced_read(path);
    CHECK_EQUAL(traced.count, CALLS);
    int unqueued = 0;
    for (int i = 0; i < CALLS; i++) {
        const struct trace_operation *found = &traced.operations[i];
        traced_check(found, expected[i]);
        unqueued += found->started == found->submitted && found->ended > found->started;
        CHECK(i < 4 * RUN ? found->group == 0 : found->group > found[-1].group);
        CHECK(found->submitted + CLOCK_SLACK > before[i] &&
              found->ended < before[i + 1] + CLOCK_SLACK);
    }
    /* Rank 1 sleeps between two calls, so rank 0 cannot end the second sooner. */
    const struct trace_operation *late = &traced.operations[LATE];
    CHECK(late->ended > late[-1].started + 2 * MILLISECOND);
    CHECK(self->rank == 0 || late->submitted > late[-1].ended + 2 * MILLISECOND);
    CHECK(unqueued > RUN); /* a blocking call mostly starts at once */
    struct stat file;
    CHECK(stat(path.text, &file) == 0 &&
          file.st_size < (off_t)CALLS * TRACE_OPERATION_BYTES * 3 / 4);
    free(traced.operations);
}

Test(trace, like_calls_are_written_short_and_read_back_whole)
{
    traced_run(JOB(call_in_runs, 2), job_run);
}

/* ---- Which file ---- */

static void create_twice(const struct rank *self)
{
    struct path taken = traced_path(self, self->rank, "");
    FILE *earlier = fopen(taken.text, "we");
    CHECK(earlier && fputs("GYRE", earlier) >= 0 && fclose(earlier) == 0);
    gyre_comm_spec spec = rank_spec(self);
    spec.name = "second";
    spec.rank = self->rank ? RANKS - self->rank : 0;
    gyre_comm *first = rank_create_comm(self), *second = rank_create_comm_from(self, spec);
    CHECK_OK(gyre_barrier(second, NULL));
    CHECK_OK(gyre_comm_destroy(first));
    CHECK_OK(gyre_comm_destroy(second));

    struct traced old = traced_read(taken), own = traced_read(traced_path(self, self->rank, ".1"));
    CHECK(old.cut && old.communicator_count == 0);
    CHECK(own.communicator_count == 2 && own.count == 1 && own.operations[0].communicator == 2);
    CHECK_EQUAL(own.communicators[2].rank, spec.rank);
    for (int rank = 0; rank < RANKS; rank++) {
        bool is_known = self->variant == 1 || rank == spec.rank;
        CHECK_EQUAL(own.members[2][rank], is_known ? (RANKS - rank) % RANKS : TRACE_NO_RANK);
    }
    free(old.operations);
    free(own.operations);
}

Test(trace, a_file_that_exists_is_kept_and_a_later_creation_shares_its_ranks_file)
{
    traced_run(JOB(create_twice, RANKS, .variant = 1), job_run);
}

Test(trace, ranks_that_are_threads_have_a_file_each)
{
    traced_run(JOB(create_twice, RANKS, .threads = RANKS, .variant = RANKS), job_run);
}

/* ---- Ends ---- */

/* The last rank of the job replaces rank 1. */
static void lose_and_replace(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL, *smaller = NULL, *grown = NULL;
    spec.size = RANKS;
    if (self->rank == RANKS) {
        event_await(RELEASED, 1);
        spec.rank = 1;
        CHECK_OK(gyre_comm_create(&spec, &grown, NULL));
    } else {
        CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
        CHECK_OK(gyre_barrier(comm, NULL));
        event_post(HELD);
        event_await(HELD, RANKS);
        if (self->rank == 1) {
            traced_await(traced_path(self, 1, ""), 1);
            rank_kill(1);
        }
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_PEER_LOST);
        CHECK_OK(gyre_comm_shrink(comm, NULL, &smaller, NULL));
        event_post(RELEASED);
        CHECK_OK(gyre_comm_grow(smaller, NULL, &grown, NULL));
    }
    rank_barrier(self);
    CHECK(!gyre_comm_destroy(comm) && !gyre_comm_destroy(smaller) && !gyre_comm_destroy(grown));
    rank_barrier(self);

    struct traced first = traced_read(traced_path(self, 0, ""));
    struct traced dead = traced_read(traced_path(self, 1, ""));
    struct traced newcomer = traced_read(traced_path(self, 1, ".1"));
    const struct trace_communicator *made = first.communicators;
    CHECK(dead.count == 1 && !dead.ended && dead.rank.job == first.rank.job);
    CHECK(first.failure.status == GYRE_ERR_PEER_LOST && first.failure.peer == 1);
    CHECK_CONTAINS(first.failure.cause, "rank 1");
    CHECK(made[2].origin == TRACE_SHRUNK && made[2].parent == 1 && first.members[2][1] == 2);
    CHECK(made[3].origin == TRACE_GROWN && made[3].parent == 2 &&
          made[3].token == newcomer.rank.job);
    CHECK(first.members[3][1] == TRACE_NO_RANK && first.members[3][2] == 2);
    free(first.operations);
    free(dead.operations);
    free(newcomer.operations);
}

Test(trace, a_killed_rank_keeps_its_file_and_its_replacement_gets_another)
{
    traced_run(JOB(lose_and_replace, RANKS + 1), job_run);
}

static void trace_under_an_open_umask(const struct rank *self)
{
    struct stat file;
    umask(0);
    CHECK_OK(gyre_comm_destroy(rank_create_comm(self)));
    CHECK_EQUAL(stat(traced_path(self, self->rank, "").text, &file), 0);
    CHECK_EQUAL(file.st_mode & ALLPERMS, S_IRUSR | S_IWUSR);
}

Test(trace, a_file_is_private_to_its_user)
{
    traced_run(JOB(trace_under_an_open_umask, 2), job_run);
}

static void exit_untidily(const struct rank *self)
{
    static gyre_comm *comm; /* so that it is no leak */
    if (self->rank == 0) {
        CHECK_OK(gyre_init(self->settings));
        CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.size = 1), &comm, NULL));
        CHECK_OK(gyre_barrier(comm, NULL));
        return;
    }
    rank_await_exit(0);
    struct traced traced = traced_read(traced_path(self, 0, ""));
    CHECK(traced.count == 1 && traced.ended);
    free(traced.operations);
}

Test(trace, an_exit_without_gyre_finalize_leaves_a_whole_file)
{
    traced_run(JOB(exit_untidily, 2, .manual_init = true), job_run);
}

/* ---- Trouble ---- */

static void outrun_the_loop(const struct rank *self)
{
    enum {
        CALLS = 70000
    };
    gyre_comm *comm = rank_create_comm(self);
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_comm_watch(comm, GYRE_OPTS(.callback = traced_hold_the_loop, .timeout_ms = 1)));
    event_await(HELD, 1);
    for (int i = 1; i < CALLS; i++)
        CHECK_OK(gyre_barrier(comm, NULL));
    event_post(RELEASED);
    CHECK_OK(gyre_comm_destroy(comm));

    struct traced traced = traced_read(traced_path(self, 0, ""));
    CHECK(traced.dropped > 0 && traced.operations[traced.count - 1].sequence == CALLS);
    CHECK_EQUAL(traced.count + traced.dropped, CALLS);
    CHECK_EQUAL(rank_count_output("lacks some operations"), 1);
    free(traced.operations);
}

Test(trace, what_the_loop_cannot_keep_up_with_is_dropped_and_counted)
{
    traced_run(JOB(outrun_the_loop, 1, .settings = "log=warn"), job_run);
}

static void lose_the_file(const struct rank *self)
{
    enum {
        ROOM = 8200
    };
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ROOM, limit.rlim_max}) == 0);
    for (int life = 0; life < 2; life++) {
        gyre_comm *comm = rank_create_comm(self);
        for (int i = 0; i < 1000; i++)
            CHECK_OK(gyre_barrier(comm, NULL));
        CHECK_OK(gyre_comm_destroy(comm));
    }
    CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    CHECK_EQUAL(rank_count_output("warning"), 1);
    CHECK_EQUAL(rank_count_output(self->variant ? "File too large" : "No such file"), 1);
    if (!self->variant)
        return;
    struct traced traced = traced_read(traced_path(self, 0, ""));
    CHECK(traced.count > 90 && traced.count < ROOM / TRACE_REPEAT_BYTES && !traced.ended);
    free(traced.operations);
}

Test(trace, a_file_that_cannot_grow_costs_one_warning_on_uring)
{
    traced_run(JOB(lose_the_file, 1, .settings = "log=warn", .variant = 1), on_uring);
}

Test(trace, a_file_that_cannot_grow_costs_one_warning_on_epoll)
{
    traced_run(JOB(lose_the_file, 1, .settings = "log=warn", .variant = 1), on_epoll);
}

Test(trace, a_bad_path_costs_one_warning)
{
    on_epoll(JOB(lose_the_file, 1, .settings = "log=warn trace=/nonexistent/t"));
}
