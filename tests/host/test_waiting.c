/* Timed waits, and calls whose caller says that it will wait. */
#include "base/util.h"
#include "host/allocations.h"
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "support/process.h"

#include <pthread.h>

enum {
    GAVE_UP,
    ARRIVED
};

enum {
    LIMIT_MS = 20,
    LARGE_COUNT = 700001
};

static void check_still_pending(gyre_request *request)
{
    CHECK_STATUS(gyre_wait_for(request, 0), GYRE_PENDING);
    CHECK_STATUS(gyre_wait_for(request, 3), GYRE_PENDING);
    uint64_t start = process_now_ms();
    CHECK_STATUS(gyre_wait_for(request, LIMIT_MS * UINT64_C(1000)), GYRE_PENDING);
    CHECK_THAT(process_now_ms() - start >= LIMIT_MS - 1, "the wait ended early");
    CHECK_THAT(process_now_ms() - start < 50000, "the wait lasted as long as a spin of 60 s");
}

static gyre_status wait_in_steps(gyre_request *request, uint64_t step_us)
{
    gyre_status status = GYRE_PENDING;
    while (status == GYRE_PENDING)
        status = gyre_wait_for(request, step_us);
    CHECK_STATUS(gyre_wait_for(request, GYRE_FOREVER), status);
    CHECK_OK(gyre_request_release(request));
    CHECK_STATUS(gyre_wait_for(request, 1), GYRE_ERR_INVALID);
    return status;
}

/* Rank 0 submits, and the others follow once it has posted GAVE_UP for the `round`th time. */
static gyre_request *submit_ahead(const struct rank *self, gyre_comm *comm, struct trial *trial,
                                  bool will_wait, unsigned round)
{
    gyre_request *request = NULL;
    trial_prepare(trial, self);
    if (self->rank != 0)
        event_await(GAVE_UP, round);
    CHECK_OK(trial_submit(
        trial, comm, GYRE_OPTS(.request = &request, .will_wait = will_wait && self->rank == 0)));
    CHECK(request);
    return request;
}

static void outlast_the_limit(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 4; round++) {
        struct trial trial = TRIAL(round > 2 ? LARGE_COUNT : 5, GYRE_F32, GYRE_SUM, .seed = round);
        gyre_request *request = submit_ahead(self, comm, &trial, round % 2, round);
        if (self->rank == 0) {
            check_still_pending(request);
            event_post(GAVE_UP);
        }
        CHECK_OK(wait_in_steps(request, self->rank ? GYRE_FOREVER - 1 : 5));
        trial_verify(&trial);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(waiting, the_handle_and_the_operation_outlast_the_limit, outlast_the_limit, 3)
TEST_ON(waiting, the_limit_cuts_a_spin_short, "spin=60s", outlast_the_limit, 2)

static void create_in_steps(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL;
    gyre_request *request = NULL;
    if (self->rank != 0)
        event_await(GAVE_UP, 1);
    CHECK_OK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.request = &request, .will_wait = 1)));
    if (self->rank == 0) {
        check_still_pending(request);
        event_post(GAVE_UP);
    }
    CHECK_OK(wait_in_steps(request, 1000));
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, a_timed_wait_advances_a_set_up_call, "", create_in_steps, 2)

/* Returns whether it completed inside the call. */
static bool reduce_and_wait(const struct rank *self, gyre_comm *comm, size_t count)
{
    static char stale;
    struct trial trial = TRIAL(count, GYRE_I32, GYRE_SUM);
    gyre_result result = GYRE_RESULT_INIT;
    gyre_request *request = (gyre_request *)&stale;
    trial_prepare(&trial, self);
    CHECK_OK(trial_submit(&trial, comm,
                          GYRE_OPTS(.request = &request, .result = &result, .will_wait = 1)));
    if (request)
        CHECK_OK(wait_in_steps(request, 50000));
    CHECK_OK(result.status);
    CHECK_EQUAL(result.peer, -1);
    CHECK_EQUAL(result.bytes, count * sizeof(int32_t));
    CHECK_TEXT(result.message, "");
    trial_verify(&trial);
    return !request;
}

static void wait_for_every_size(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (int round = 0; round < 10; round++) {
        reduce_and_wait(self, comm, 0);
        reduce_and_wait(self, comm, 3);
        reduce_and_wait(self, comm, 70001);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(waiting, a_caller_that_will_wait_gets_its_result, wait_for_every_size, 3)

static void arrive_last(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    if (self->rank == 0) {
        struct trial trial = TRIAL(3, GYRE_I32, GYRE_SUM);
        gyre_request *request = submit_ahead(self, comm, &trial, true, 0);
        event_post(ARRIVED);
        CHECK_OK(gyre_wait(request));
        trial_verify(&trial);
    } else {
        event_await(ARRIVED, 1);
        CHECK(reduce_and_wait(self, comm, 3));
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, the_last_to_arrive_completes_inside_the_call, "transport=shm", arrive_last, 2)

static void wait_without_allocating(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    size_t before = allocations_count();
    for (int round = 0; round < 1000; round++) {
        gyre_request *request = NULL;
        CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.request = &request, .will_wait = 1)));
        if (request) {
            CHECK_OK(gyre_wait_for(request, GYRE_FOREVER));
            CHECK_OK(gyre_request_release(request));
        }
    }
    CHECK(allocations_count() - before < 10); /* the first requests */
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, steady_calls_allocate_nothing, "transport=shm", wait_without_allocating, 2)

/* The peer's large all-reduce completes only if rank 0's goes on while its thread is elsewhere. */
static void walk_away(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 3; round++) {
        struct trial trial = TRIAL(LARGE_COUNT, GYRE_F32, GYRE_SUM, .seed = round);
        gyre_request *request = submit_ahead(self, comm, &trial, true, round);
        if (self->rank == 0) {
            if (round == 1)
                CHECK_STATUS(gyre_test(request), GYRE_PENDING);
            else if (round == 2)
                CHECK_STATUS(gyre_wait_for(request, LIMIT_MS * UINT64_C(1000)), GYRE_PENDING);
            CHECK_OK(gyre_request_release(request));
            event_post(GAVE_UP);
            event_await(ARRIVED, round);
        } else {
            CHECK_OK(gyre_wait(request));
            event_post(ARRIVED);
        }
        CHECK_OK(gyre_barrier(comm, NULL));
        trial_verify(&trial);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(waiting, an_operation_goes_on_when_its_waiter_leaves, walk_away, 2)

static void give_up(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 0) {
        struct trial trial = TRIAL(5, GYRE_F32, GYRE_SUM);
        gyre_request *request = submit_ahead(self, comm, &trial, true, 0);
        CHECK_STATUS(gyre_wait_for(request, 1), GYRE_PENDING);
        CHECK_OK(gyre_cancel(request));
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
        trial_discard(&trial);
    } else {
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CANCELLED);
    }
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, a_caller_who_gives_up_needs_no_peer, "transport=shm", give_up, 2)

static void *wait_for_cancellation(void *request)
{
    event_post(ARRIVED);
    CHECK_STATUS(gyre_wait_for(request, GYRE_FOREVER), GYRE_ERR_CANCELLED);
    CHECK_CONTAINS(gyre_last_error(), "cancelled");
    return NULL;
}

static void wait_on_several_threads(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_request *watch = NULL;
    pthread_t threads[3];
    CHECK_OK(gyre_comm_watch(comm, GYRE_OPTS(.request = &watch)));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, wait_for_cancellation, watch), 0);
    event_await(ARRIVED, COUNT_OF(threads));
    check_still_pending(watch);
    CHECK_OK(gyre_cancel(watch));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
    CHECK_STATUS(gyre_wait(watch), GYRE_ERR_CANCELLED);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, several_threads_wait_for_one_request, "", wait_on_several_threads, 1)

static void wait_in_a_callback(const gyre_result *result, void *watch)
{
    CHECK_OK(result->status);
    CHECK_STATUS(gyre_wait_for(watch, 0), GYRE_PENDING);
    CHECK_STATUS(gyre_wait_for(watch, 1), GYRE_ERR_USAGE);
    event_post(ARRIVED);
}

static void misuse(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_request *request = NULL;
    struct tally tally = {0};
    CHECK_STATUS(gyre_wait_for(NULL, 1), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_barrier(comm, GYRE_OPTS(.will_wait = 1)), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_barrier(comm, TALLY_OPTS(&tally, .request = &request, .will_wait = 1)),
                 GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), "opts.will_wait");

    CHECK_OK(gyre_comm_watch(comm, GYRE_OPTS(.request = &request)));
    CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.callback = wait_in_a_callback, .user = request)));
    event_await(ARRIVED, 1);
    CHECK_OK(gyre_request_release(request));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, misuse_is_refused, "", misuse, 1)

static void promise_in_a_group(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_request *request = NULL;
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.request = &request, .will_wait = 1)));
    CHECK_OK(gyre_group_end(NULL));
    CHECK_OK(gyre_test(request));
    CHECK_OK(gyre_request_release(request));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, a_group_needs_no_wait_for_its_members, "transport=shm", promise_in_a_group, 2)

/* Rank 1 learns when to expect rank 0, which then comes early, late, and not at all. */
static void come_at_intervals(const struct rank *self)
{
    static const unsigned pauses_ms[] = {6, 6, 6, 6, 6, 6, 0, 6, 2, 6, 30, 6, 6, 6};
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 0; round < COUNT_OF(pauses_ms); round++) {
        struct trial trial = TRIAL(round % 3 ? 5 : 70001, GYRE_F32, GYRE_SUM, .seed = round);
        gyre_request *request = NULL;
        trial_prepare(&trial, self);
        if (self->rank == 0)
            process_sleep_ms(pauses_ms[round]);
        CHECK_OK(trial_submit(&trial, comm, GYRE_OPTS(.request = &request, .will_wait = 1)));
        if (request)
            CHECK_OK(wait_in_steps(request, round % 2 ? GYRE_FOREVER : 2000));
        trial_verify(&trial);
    }
    rank_barrier(self);
    if (self->rank == 0) {
        process_sleep_ms(6);
        CHECK_OK(gyre_comm_abort(comm));
    } else {
        CHECK_STATUS(gyre_barrier(comm, NULL), GYRE_ERR_ABORTED);
    }
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(waiting, a_peer_may_break_its_rhythm, "transport=shm", come_at_intervals, 2)
