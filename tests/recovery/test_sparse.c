/* A communicator that is too large for every pair to connect at its creation: five hosts, each a
 * process of eight threads. */
#include "recovery/survivors.h"
#include "support/process.h"

#include <sys/resource.h>

enum {
    RANKS = 40,
    THREADS = 8,
    FAR = 19,   /* apart, two ranks are no neighbours and on different hosts */
    BLOCK = 16, /* too long for an all-to-all by doubling */
    READY = 0,
    OVER
};

#define HOSTS "aaaaaaaabbbbbbbbccccccccddddddddeeeeeeee"
#define SPARSE_TEST(name, function, ...)                                                           \
    TEST_ON(sparse, name, "scratch=256K spin=0", function, RANKS, .threads = THREADS, __VA_ARGS__)

static void check_sum(gyre_comm *comm)
{
    int size = gyre_comm_size(comm), value = gyre_comm_rank(comm);
    CHECK_OK(gyre_allreduce(comm, &value, &value, 1, GYRE_I32, GYRE_SUM, NULL));
    CHECK_EQUAL(value, size * (size - 1) / 2);
}

/* Both ends of a pair call at once. */
static void exchange(gyre_comm *comm, int distance)
{
    int rank = gyre_comm_rank(comm), from = (rank + RANKS - distance) % RANKS, got = -1;
    gyre_request *receive = NULL;
    CHECK_OK(gyre_recv(comm, &got, 1, GYRE_I32, from, 0, GYRE_OPTS(.request = &receive)));
    CHECK_OK(gyre_send(comm, &rank, 1, GYRE_I32, (rank + distance) % RANKS, 0, NULL));
    CHECK_OK(gyre_wait(receive));
    CHECK_EQUAL(got, from);
}

static void put_far(const struct rank *self, gyre_comm *comm)
{
    gyre_region_id *ids = self->shared;
    gyre_region *region = NULL;
    int *cell = NULL, peer = (self->rank + FAR + 2) % RANKS;
    CHECK_OK(gyre_alloc(comm, sizeof *cell, (void **)&cell, NULL));
    CHECK_OK(gyre_register(comm, cell, sizeof *cell, &region, NULL));
    CHECK_OK(gyre_region_export(region, NULL, &ids[self->rank]));
    rank_barrier(self);
    gyre_block block = {.bytes = sizeof *cell};
    CHECK_OK(gyre_put(
        comm, &peer, sizeof peer,
        GYRE_TRANSFER(.peer = peer, .region = &ids[peer], .blocks = &block, .block_count = 1),
        NULL));
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_EQUAL(*cell, self->rank);
    CHECK_OK(gyre_deregister(region, NULL));
    CHECK_OK(gyre_free(cell));
}

static void connect_every_pair(const struct rank *self, gyre_comm *comm)
{
    int in[RANKS][BLOCK], out[RANKS][BLOCK];
    for (int i = 0; i < RANKS * BLOCK; i++)
        in[i / BLOCK][i % BLOCK] = self->rank * RANKS + i / BLOCK;
    CHECK_OK(gyre_alltoall(comm, in, out, BLOCK, GYRE_I32, NULL));
    for (int i = 0; i < RANKS * BLOCK; i++)
        CHECK_EQUAL(out[i / BLOCK][i % BLOCK], i / BLOCK * RANKS + self->rank);
}

static void use_everything(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *half = NULL;
    put_far(self, comm);
    exchange(comm, FAR);
    exchange(comm, RANKS / 2);
    trial_run(TRIAL(20000, GYRE_F32, GYRE_SUM), self, comm);
    if (!UNDER_TSAN)
        connect_every_pair(self, comm);
    CHECK_OK(gyre_comm_split(comm, self->rank < 35, -self->rank, NULL, &half, NULL));
    check_sum(half);
    CHECK_OK(gyre_comm_destroy(half));
    CHECK_OK(gyre_comm_destroy(comm));
}

SPARSE_TEST(pairs_connect_on_first_use, use_everything, .hosts = HOSTS)

static void only_sum(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    check_sum(comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

SPARSE_TEST(an_id_serves_it, only_sum, .by_id = true, .settings = "transport=tcp")

/* Ranks 0 and FAR stay, and have none of their neighbours left. */
static void outlast_the_rest(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_result result = GYRE_RESULT_INIT;
    int value = 7;
    if (self->rank != 0 && self->rank != FAR) {
        CHECK_OK(gyre_comm_destroy(comm));
        event_post(READY);
        return;
    }
    event_await(READY, RANKS - 2);
    CHECK_STATUS(gyre_recv(comm, &value, 1, GYRE_I32, 29, 0, GYRE_OPTS(.result = &result)),
                 GYRE_ERR_CLOSED);
    CHECK_EQUAL(result.peer, 29);
    if (self->rank == FAR) {
        CHECK_OK(gyre_send(comm, &(int){8}, 1, GYRE_I32, 0, 0, NULL));
        if (self->variant)
            gyre_comm_abort(comm);
    } else if (self->variant) {
        while (gyre_comm_status(comm) == GYRE_OK)
            process_sleep_ms(1);
        CHECK_STATUS(gyre_comm_status(comm), GYRE_ERR_ABORTED);
    } else {
        CHECK_OK(gyre_recv(comm, &value, 1, GYRE_I32, GYRE_ANY_PEER, 0, NULL));
        CHECK_EQUAL(value, 8);
        CHECK_STATUS(gyre_recv(comm, &value, 1, GYRE_I32, GYRE_ANY_PEER, 0, NULL), GYRE_ERR_CLOSED);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

SPARSE_TEST(the_last_rank_learns_that_all_have_left, outlast_the_rest, .hosts = HOSTS)
SPARSE_TEST(the_last_two_hear_of_a_failure, outlast_the_rest, .hosts = HOSTS, .variant = 1)

/* Only rank 0 has a deadline, and has no connection to the rank that stays away. */
static void miss_a_far_rank(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_result result = GYRE_RESULT_INIT;
    gyre_request *request = NULL;
    if (self->rank == FAR) {
        event_await(OVER, 1);
    } else {
        if (self->rank == 0) {
            event_await(READY, RANKS - 2);
            process_sleep_ms(300); /* for the others' progress threads to enter it */
        }
        CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.request = &request, .result = &result,
                                              .timeout_ms = self->rank == 0 ? 200 : 0)));
        event_post(READY);
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_TIMEOUT);
        CHECK_EQUAL(result.peer, FAR);
        event_post(OVER);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

SPARSE_TEST(a_deadline_names_a_rank_that_is_not_connected, miss_a_far_rank, .hosts = HOSTS)

static void call_a_rank_without_descriptors(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_result result = GYRE_RESULT_INIT;
    struct rlimit limits;
    CHECK(getrlimit(RLIMIT_NOFILE, &limits) == 0);
    rank_barrier(self);
    if (self->rank == FAR)
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limits.rlim_max}) == 0);
    rank_barrier(self);
    if (self->rank == 0)
        CHECK_STATUS(gyre_send(comm, &(int){1}, 1, GYRE_I32, FAR, 0, NULL), GYRE_ERR_PEER_LOST);
    CHECK_STATUS(gyre_comm_watch(comm, GYRE_OPTS(.result = &result)), GYRE_ERR_PEER_LOST);
    CHECK(setrlimit(RLIMIT_NOFILE, &limits) == 0);
    CHECK_EQUAL(result.peer, FAR);
    CHECK_EQUAL(rank_count_output("Too many open files"), self->rank == FAR);
    CHECK_OK(gyre_comm_destroy(comm));
}

/* Each rank is a process, as threads would share the links that their neighbours have made. */
TEST_ON(sparse, a_rank_that_cannot_answer_says_why,
        "scratch=256K spin=0 transport=tcp liveness=4s log=warn", call_a_rank_without_descriptors,
        RANKS)

static void differ_in_fingerprints(const struct rank *self)
{
    gyre_comm *comm = NULL;
    gyre_comm_spec spec = rank_spec(self);
    spec.fingerprint = self->rank == FAR ? 2 : 1;
    CHECK_STATUS(gyre_comm_create(&spec, &comm, NULL), GYRE_ERR_MISMATCH);
}

SPARSE_TEST(a_vote_along_the_tree_fails_for_all, differ_in_fingerprints, .hosts = HOSTS)

static void lose_the_first_host(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_result result = GYRE_RESULT_INIT;
    rank_barrier(self);
    if (self->rank == RANKS - 1)
        rank_kill(0);
    CHECK_STATUS(gyre_comm_watch(comm, GYRE_OPTS(.result = &result)), GYRE_ERR_PEER_LOST);
    CHECK(result.peer >= 0 && result.peer < THREADS);
    comm = survivors_shrink(comm, NULL);
    CHECK_EQUAL(gyre_comm_size(comm), RANKS - THREADS);
    CHECK_EQUAL(gyre_comm_rank(comm), self->rank - THREADS);
    check_sum(comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

SPARSE_TEST(the_rest_go_on_without_a_host, lose_the_first_host, .hosts = HOSTS)
