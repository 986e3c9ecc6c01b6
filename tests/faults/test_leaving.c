/* Abort, destroy and exit, wherever the others are. */
#include "core/api/api.h"
#include "faults/seam.h"
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "support/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    READY,
    DONE
};

static gyre_comm *_Atomic doomed;
static atomic_bool has_aborted;

static void *abort_twice(void *unused)
{
    while (!doomed)
        usleep(50);
    CHECK_OK(gyre_comm_abort(doomed));
    CHECK_OK(gyre_comm_abort(doomed));
    return unused;
}

/* The progress thread stands still at its step, so an abort that waited for it would hang. */
static void abort_from_another_thread(const char *call)
{
    pthread_t thread;
    (void)call;
    if (!process_on_gyre_thread())
        return;
    CHECK(pthread_create(&thread, NULL, abort_twice, NULL) == 0 && pthread_join(thread, NULL) == 0);
    has_aborted = true;
}

/* Aborts rank 1 of two in this process, and destroys rank 0 wherever that has got to. */
static bool abort_at(const struct rank *self, int step)
{
    gyre_comm *comms[2] = {NULL};
    gyre_request *requests[2] = {NULL};
    doomed = NULL;
    has_aborted = false;
    for (int rank = 1; rank >= 0; rank--) {
        CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.rank = rank, .size = 2, .address = self->address),
                                  &comms[rank], GYRE_OPTS(.request = &requests[rank])));
        if (rank == 1) {
            doomed = comms[rank];
            seam_act_at(step, abort_from_another_thread);
        }
    }
    gyre_status status = gyre_wait(requests[1]);
    bool reached = seam_disarm() != NULL;
    CHECK(status == GYRE_OK || status == GYRE_ERR_ABORTED);
    CHECK_OK(gyre_comm_destroy(comms[0]));
    status = gyre_wait(requests[0]);
    CHECK_THAT(status == GYRE_OK || status == GYRE_ERR_CANCELLED ||
                   (has_aborted && (status == GYRE_ERR_ABORTED || status == GYRE_ERR_PEER_LOST)),
               "rank 0 ended with %s", gyre_status_name(status));
    CHECK(!has_aborted || gyre_comm_status(comms[1]) != GYRE_OK);
    CHECK_OK(gyre_comm_destroy(comms[1]));
    return reached;
}

static void abort_at_each_step(const struct rank *self)
{
    seam_warm_up();
    struct holdings before = seam_holdings();
    int step = 0;
    for (bool reached = true; reached; step += UNDER_SANITIZER ? 5 : 1) {
        check_context("step %d", step);
        reached = abort_at(self, step);
        seam_check_holdings(before);
    }
    CHECK(step > 50);
}

TEST_ON(leaving, abort_and_destroy_work_at_each_step_of_creation, "scratch=256K spin=0",
        abort_at_each_step, 1)

static void destroy_beside_a_stopped_peer(const struct rank *self)
{
    struct trial trial = TRIAL(2000000, GYRE_I32, GYRE_SUM);
    struct tally done = {0};
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 1)
        event_await(DONE, 1);
    rank_stop(1);
    trial_prepare(&trial, self);
    CHECK_OK(trial_submit(&trial, comm, TALLY_OPTS(&done, )));
    if (self->variant)
        CHECK_OK(gyre_comm_abort(comm));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_STATUS(tally_await(&done), self->variant ? GYRE_ERR_ABORTED : GYRE_ERR_CANCELLED);
    CHECK_OK(gyre_finalize());
    CHECK_OK(gyre_init(NULL));
    trial_discard(&trial);
    rank_kill(1);
}

TEST_EACH_TRANSPORT(leaving, destroy_and_finalize_need_nothing_of_a_stopped_peer,
                    destroy_beside_a_stopped_peer, 2, .settings = "liveness=none")
TEST_EACH_TRANSPORT(leaving, abort_needs_nothing_of_a_stopped_peer, destroy_beside_a_stopped_peer,
                    2, .variant = 1, .settings = "liveness=none")

/* As a blocking call does that found the communicator working just before the abort. */
static void run_inline_after_an_abort(const struct rank *self)
{
    struct trial trial = TRIAL(100000, GYRE_I32, GYRE_SUM);
    struct call barrier = {.desc.call = op_desc_call(KIND_BARRIER, GYRE_U8, GYRE_SUM, 0)};
    gyre_request *request = NULL;
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 0) {
        trial_prepare(&trial, self);
        CHECK_OK(trial_submit(&trial, comm, GYRE_OPTS(.request = &request)));
        CHECK_STATUS(gyre_test(request), GYRE_PENDING);
        CHECK_OK(gyre_comm_abort(comm));
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_ABORTED);
        struct coll_queue *coll_queue = &api_comm(__func__, comm)->coll_queue;
        while (coll_queue->progress_lock != PROGRESS_LOCK_FREE || coll_queue->occupied)
            process_sleep_ms(1);
        CHECK_EQUAL(coll_queue_try_inline(coll_queue, &barrier), INLINE_REFUSED);
        trial_discard(&trial);
    }
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(leaving, no_call_begins_on_the_shm_coll_after_an_abort, "transport=shm",
        run_inline_after_an_abort, 2)

static void stand_still(void)
{
    event_await(DONE, 2);
}

/* The variant is the rank whose progress thread stops as it gets the table. */
static void fall_silent_with_no_wire(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm *comm = NULL;
    if (self->rank == self->variant)
        seam_on_table = stand_still;
    CHECK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.result = &result)) != GYRE_OK);
    if (self->rank == self->variant)
        return;
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, self->variant);
    CHECK_CONTAINS(result.message, "fell silent");
    event_post(DONE);
}

TEST_ON(leaving, a_rank_that_nobody_calls_is_missed_within_the_liveness_period, "liveness=1s",
        fall_silent_with_no_wire, 3, .variant = 2)

/* The third rank never comes. */
static void stop_the_bootstrap(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_result result = GYRE_RESULT_INIT;
    gyre_request *request = NULL;
    gyre_comm *comm = NULL;
    spec.size = 3;
    CHECK_OK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.request = &request, .result = &result)));
    if (self->rank == 1) {
        while (seam_last_port() == 0) /* it listens once it has reached the root */
            process_sleep_ms(1);
        rank_stop(0);
    }
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_PEER_LOST);
    if (self->rank == 1) {
        tally_check_blame(&result, GYRE_ERR_PEER_LOST, 0);
        CHECK_CONTAINS(result.message, "fell silent");
        rank_resume(0);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(leaving, a_stopped_bootstrap_is_missed_within_the_liveness_period, "liveness=500ms",
        stop_the_bootstrap, 2)

enum exit_place {
    IN_A_CALLBACK,
    BESIDE_A_BLOCKED_CALL,
    BESIDE_A_CREATION
};

static void exit_now(const gyre_result *result, void *user)
{
    (void)result;
    (void)user;
    exit(EXIT_SUCCESS);
}

static void *block(void *argument)
{
    const struct rank *self = argument;
    gyre_comm *never = NULL;
    event_post(READY);
    if (self->variant == BESIDE_A_CREATION)
        gyre_comm_create(
            GYRE_COMM_SPEC(.rank = 1, .size = 2, .address = self->address, .name = "never"), &never,
            NULL);
    else
        gyre_barrier(doomed, NULL);
    check_fail(__FILE__, __LINE__, "a call that nobody joins has returned");
}

static void exit_with_no_clean_up(const struct rank *self)
{
    gyre_result result = GYRE_RESULT_INIT;
    pthread_t thread;
    doomed = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 0 && self->variant == IN_A_CALLBACK) {
        CHECK_OK(gyre_comm_watch(doomed, GYRE_OPTS(.callback = exit_now, .timeout_ms = 1)));
        event_await(DONE, 1);
    } else if (self->rank == 0) {
        CHECK(pthread_create(&thread, NULL, block, (void *)self) == 0);
        event_await(READY, 1);
        process_sleep_ms(10);
        exit(EXIT_SUCCESS);
    }
    gyre_comm_watch(doomed, GYRE_OPTS(.result = &result));
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, 0);
    CHECK_OK(gyre_comm_destroy(doomed));
}

/* What was not cleaned up is no leak. */
static const char *const untidy[] = {"ASAN_OPTIONS=detect_leaks=0", NULL};

#define EXITING(place)                                                                             \
    exit_with_no_clean_up, 2, .variant = (place), .settings = "liveness=none", .environment = untidy

TEST_ON(leaving, exit_works_in_a_callback, "", EXITING(IN_A_CALLBACK))
TEST_ON(leaving, exit_works_beside_a_blocked_call, "", EXITING(BESIDE_A_BLOCKED_CALL))
TEST_ON(leaving, exit_works_beside_a_creation, "transport=tcp", EXITING(BESIDE_A_CREATION))
