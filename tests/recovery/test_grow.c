/* Communicators that take in newcomers. The job's last ranks play those. */
#include "recovery/survivors.h"
#include "support/process.h"

#include <pthread.h>

enum {
    SHRUNK,
    GROWING,
    REFUSED
};

static gyre_comm_spec spec_as(const struct rank *self, int rank, int size)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.rank = rank;
    spec.size = size;
    return spec;
}

static gyre_comm *create_as(const struct rank *self, int rank, int size)
{
    gyre_comm_spec spec = spec_as(self, rank, size);
    gyre_comm *comm = NULL;
    CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
    return comm;
}

static gyre_comm *grow(gyre_comm *comm, const gyre_comm_spec *spec)
{
    gyre_comm *grown = NULL;
    CHECK_OK(gyre_comm_grow(comm, spec, &grown, NULL));
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
    return grown;
}

enum {
    NEWCOMER_IS_LATE = 8 /* added to the victim, in the variant */
};

static void replace(const struct rank *self)
{
    const int size = self->size - 1, victim = self->variant % NEWCOMER_IS_LATE;
    const bool is_newcomer = self->rank == size;
    gyre_comm *comm = is_newcomer ? NULL : create_as(self, self->rank, size);
    if (is_newcomer) {
        rank_barrier(self);
        event_await(SHRUNK, size - 1);
    } else {
        victims_die(self, comm, BIT(victim));
        comm = survivors_shrink(comm, GYRE_SHRINK_SPEC(.name = "for the time being"));
        event_post(SHRUNK);
    }
    if (is_newcomer == (self->variant >= NEWCOMER_IS_LATE))
        process_sleep_ms(100);
    comm = is_newcomer ? create_as(self, victim, size) : grow(comm, NULL);

    int job_ranks[JOB_MAX_RANKS] = {0};
    for (int rank = 0; rank < size; rank++) {
        job_ranks[rank] = rank == victim ? size : rank;
        CHECK_EQUAL(gyre_comm_former_rank(comm, rank),
                    rank == victim ? -1 : rank - (rank > victim));
    }
    members_check(self, comm, job_ranks, size);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(grow, a_replacement_takes_a_vacated_rank, replace, 5, .variant = 2)
TEST_ON(grow, a_replacement_of_rank_0_may_come_first, "", replace, 4, .variant = 0)
TEST_ON(grow, a_replacement_of_rank_0_may_come_last, "", replace, 4, .variant = NEWCOMER_IS_LATE)
TEST_ON(grow, a_replacement_may_be_on_another_host, "", replace, 4, .variant = 1, .hosts = "aabc",
        .host = "localhost")

static void add_by_id(const struct rank *self)
{
    gyre_comm *comm = self->rank < 2 ? create_as(self, self->rank, 2) : NULL;
    gyre_id id;
    if (self->rank == 1)
        CHECK_OK(gyre_id_create(&id));
    rank_broadcast(self, 1, &id, sizeof id);
    gyre_comm_spec spec = *GYRE_COMM_SPEC(.size = 4, .id = &id, .listen = "127.0.0.1");
    spec.rank = self->rank == 2 ? GYRE_ANY_RANK : 1;
    if (comm)
        comm = grow(comm, &spec);
    else
        CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
    members_check(self, comm, (int[]){0, 3, 1, 2}, 4);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(grow, newcomers_that_claim_nothing_come_last, "", add_by_id, 4)

/* Rank 1 holds the bootstrap up until both newcomers have asked for its one vacancy. */
static void crowd_in(const struct rank *self)
{
    gyre_comm *comm = self->rank < 2 ? create_as(self, self->rank, 2) : NULL;
    gyre_comm_spec spec = spec_as(self, GYRE_ANY_RANK, 3);
    rank_barrier(self);
    if (self->rank == 1)
        event_await(REFUSED, 1);
    if (comm) {
        comm = grow(comm, GYRE_COMM_SPEC(.size = 3));
    } else if (gyre_comm_create(&spec, &comm, NULL) != GYRE_OK) {
        CHECK_CONTAINS(gyre_last_error(), "no vacancy");
        event_post(REFUSED);
        return;
    }
    CHECK_EQUAL(gyre_comm_rank(comm), self->rank < 2 ? self->rank : 2);
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(grow, a_newcomer_too_many_is_turned_away_alone, "", crowd_in, 4)

static gyre_status create_with_fingerprint(const struct rank *self, uint64_t fingerprint,
                                           gyre_comm **comm)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.fingerprint = fingerprint;
    return gyre_comm_create(&spec, comm, NULL);
}

static void check_refused(const struct rank *self, gyre_status status)
{
    CHECK_STATUS(status, GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), "fingerprint");
    CHECK_CONTAINS(gyre_last_error(), "0xf000000000000001");
    rank_barrier(self);
}

/* Rank 2 comes with the wrong one and then the right one: to the creation, and again to a growth.
 */
static void compare_fingerprints(const struct rank *self)
{
    const uint64_t right = 1, wrong = 0xf000000000000001;
    gyre_comm *comm = NULL, *grown = NULL;
    check_refused(self, create_with_fingerprint(self, self->rank == 2 ? wrong : right, &comm));
    CHECK_OK(create_with_fingerprint(self, right, &comm));
    CHECK_OK(gyre_barrier(comm, NULL));
    rank_barrier(self);

    if (self->rank == 2)
        CHECK_OK(gyre_comm_abort(comm));
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_ABORTED);
    CHECK_EQUAL(gyre_comm_rank(NULL), -1); /* which leaves another message */
    CHECK_STATUS(gyre_comm_status(comm), GYRE_ERR_ABORTED);
    CHECK_CONTAINS(gyre_last_error(), "called gyre_comm_abort");

    if (self->rank == 2) {
        CHECK_OK(gyre_comm_destroy(comm));
        check_refused(self, create_with_fingerprint(self, wrong, &grown));
        CHECK_OK(create_with_fingerprint(self, right, &grown));
    } else {
        comm = survivors_shrink(comm, NULL);
        check_refused(self, gyre_comm_grow(comm, NULL, &grown, NULL));
        grown = grow(comm, NULL);
    }
    CHECK_OK(gyre_barrier(grown, NULL));
    CHECK_OK(gyre_comm_destroy(grown));
}

TEST_ON(grow, ranks_and_newcomers_must_share_the_fingerprint, "", compare_fingerprints, 3)

static void wait_in_vain(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *grown = NULL;
    CHECK_STATUS(gyre_comm_grow(comm, NULL, &grown, NULL), GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), "from 3 to");
    CHECK_STATUS(
        gyre_comm_grow(comm, GYRE_COMM_SPEC(.size = 3, .address = "nonsense"), &grown, NULL),
        GYRE_ERR_INVALID);
    CHECK_STATUS(
        gyre_comm_grow(comm, GYRE_COMM_SPEC(.size = 3), &grown, GYRE_OPTS(.timeout_ms = 300)),
        GYRE_ERR_TIMEOUT);
    CHECK_CONTAINS(gyre_last_error(), "never ca");
    CHECK(!grown);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(grow, a_growth_that_fails_leaves_the_communicator_working, "", wait_in_vain, 2)

static void lose_an_incumbent(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *grown = NULL;
    gyre_request *request = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    if (self->rank == 1) {
        event_await(GROWING, 2);
        rank_kill(1);
    }
    CHECK_OK(gyre_comm_grow(comm, GYRE_COMM_SPEC(.size = 4), &grown,
                            GYRE_OPTS(.request = &request, .result = &result)));
    event_post(GROWING);
    gyre_wait(request);
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, 1);
    CHECK_OK(gyre_comm_destroy(grown));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(grow, the_death_of_a_rank_that_has_not_called_ends_the_growth, "", lose_an_incumbent, 3)

/* ---- Ending a shrink or a growth from another thread. Rank 1 never calls. ---- */

struct interruption {
    gyre_status (*end)(gyre_comm *comm);
    gyre_comm *comm;
};

static void *interrupt(void *argument)
{
    const struct interruption *interruption = argument;
    CHECK_OK(interruption->end(interruption->comm));
    return NULL;
}

static gyre_status wait_beside(gyre_request *request, struct interruption interruption)
{
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, interrupt, &interruption), 0);
    gyre_status status = gyre_wait(request);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    return status;
}

static gyre_status abort_then_destroy(gyre_comm *comm)
{
    CHECK_OK(gyre_comm_abort(comm));
    return gyre_comm_destroy(comm);
}

static void be_interrupted(gyre_comm *comm)
{
    gyre_request *request = NULL;
    gyre_comm *next = NULL;
    const gyre_comm_spec *larger = GYRE_COMM_SPEC(.size = 3);
    const gyre_opts *opts = GYRE_OPTS(.request = &request);
    CHECK_OK(gyre_comm_grow(comm, larger, &next, opts));
    CHECK_STATUS(wait_beside(request, (struct interruption){gyre_comm_destroy, next}),
                 GYRE_ERR_CANCELLED);
    CHECK_OK(gyre_comm_status(comm));

    CHECK_OK(gyre_comm_grow(comm, larger, &next, opts));
    CHECK_STATUS(wait_beside(request, (struct interruption){gyre_comm_abort, comm}),
                 GYRE_ERR_ABORTED);
    CHECK_OK(gyre_comm_destroy(next));

    next = NULL;
    CHECK_OK(gyre_comm_shrink(comm, NULL, &next, opts));
    CHECK_STATUS(wait_beside(request, (struct interruption){abort_then_destroy, comm}),
                 GYRE_ERR_CANCELLED);
    CHECK(!next);
}

static void interrupt_rank_0(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 0)
        be_interrupted(comm);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(self->rank == 0 ? NULL : comm));
}

TEST_EACH_TRANSPORT(grow, another_thread_may_end_a_growth_or_a_shrink, interrupt_rank_0, 2)
