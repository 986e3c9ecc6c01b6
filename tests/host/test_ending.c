/* Cancel, deadlines, watch, abort and destroy. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "support/process.h"

#include <string.h>

enum {
    SUBMITTED,
    STOPPED,
    FINISHED
};

enum {
    PENDING = 5
};

/* Operations that cannot finish, because some rank never enters them. */
struct stuck {
    struct trial trials[PENDING];
    struct tally tallies[PENDING];
    gyre_request *requests[PENDING];
};

static void stuck_submit(struct stuck *stuck, const struct rank *self, gyre_comm *comm)
{
    for (int i = 0; i < PENDING; i++) {
        stuck->trials[i] = TRIAL(i % 2 ? 3 : 200003, GYRE_F32, GYRE_SUM);
        trial_prepare(&stuck->trials[i], self);
        CHECK_OK(trial_submit(&stuck->trials[i], comm,
                              TALLY_OPTS(&stuck->tallies[i], .request = &stuck->requests[i])));
    }
}

static void stuck_finish(struct stuck *stuck, gyre_status status)
{
    for (int i = 0; i < PENDING; i++) {
        CHECK_STATUS(gyre_wait(stuck->requests[i]), status);
        CHECK_EQUAL(stuck->tallies[i].calls, 1);
        CHECK_STATUS(stuck->tallies[i].result.status, status);
        CHECK_EQUAL(stuck->tallies[i].result.bytes, 0);
        trial_discard(&stuck->trials[i]);
    }
}

/* Waits for the failure, checks that it is final, and destroys the communicator. */
static void see_the_end(const struct rank *self, gyre_comm *comm, gyre_status status)
{
    CHECK_STATUS(gyre_comm_watch(comm, NULL), status);
    CHECK_STATUS(gyre_comm_status(comm), status);
    CHECK_STATUS(gyre_allreduce(comm, NULL, NULL, 0, GYRE_U8, GYRE_SUM, NULL), status);
    CHECK_OK(gyre_comm_abort(comm));
    CHECK_STATUS(gyre_comm_status(comm), status);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

/* The variant is the index of the operation to cancel. */
static void cancel_a_collective(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct stuck stuck = {0};
    if (self->rank != 0)
        stuck_submit(&stuck, self, comm);
    rank_barrier(self);
    if (self->rank == 1)
        CHECK_OK(gyre_cancel(stuck.requests[self->variant]));
    if (self->rank != 0)
        stuck_finish(&stuck, GYRE_ERR_CANCELLED);
    if (self->rank == 2)
        tally_check_blame(&stuck.tallies[0].result, GYRE_ERR_CANCELLED, 1);
    see_the_end(self, comm, GYRE_ERR_CANCELLED);
}

TEST_EACH_PATH(ending, cancelling_a_collective_fails_every_rank, cancel_a_collective, 3)
TEST_EACH_TRANSPORT(ending, cancelling_a_collective_behind_others_fails_every_rank,
                    cancel_a_collective, 3, .variant = 3)

/* The variant is the call's own time-out, or 0 for the `deadline` setting. */
static void miss_a_deadline(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 1) {
        uint64_t start = process_now_ms();
        int value = 1;
        CHECK_STATUS(gyre_allreduce(comm, &value, &value, 1, GYRE_I32, GYRE_SUM,
                                    GYRE_OPTS(.timeout_ms = self->variant)),
                     GYRE_ERR_TIMEOUT);
        CHECK(process_now_ms() - start >= 100);
    }
    see_the_end(self, comm, GYRE_ERR_TIMEOUT);
}

TEST_EACH_PATH(ending, a_missed_deadline_fails_every_rank, miss_a_deadline, 3, .variant = 100)
TEST_EACH_TRANSPORT(ending, the_deadline_setting_is_the_default, miss_a_deadline, 2,
                    .settings = "deadline=100ms")

static void miss_a_deadline_behind_others(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 0) {
        struct stuck stuck = {0};
        struct tally tally = {0};
        stuck_submit(&stuck, self, comm);
        CHECK_OK(gyre_allreduce(comm, NULL, NULL, 0, GYRE_U8, GYRE_SUM,
                                TALLY_OPTS(&tally, .timeout_ms = 50)));
        CHECK_STATUS(tally_await(&tally), GYRE_ERR_TIMEOUT);
        stuck_finish(&stuck, GYRE_ERR_TIMEOUT);
    }
    see_the_end(self, comm, GYRE_ERR_TIMEOUT);
}

TEST_EACH_TRANSPORT(ending, a_deadline_runs_from_submission, miss_a_deadline_behind_others, 2)

static void outwait_the_default_deadline(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    /* Time-outs that overflow when turned into nanoseconds must not wrap round to the past. */
    const uint64_t timeouts[] = {GYRE_FOREVER, GYRE_FOREVER - 1, UINT64_MAX / 1000000 + 1};
    for (int i = 0; i < 3; i++) {
        if (self->rank == 1)
            process_sleep_ms(60);
        CHECK_OK(gyre_allreduce(comm, NULL, NULL, 0, GYRE_U8, GYRE_SUM,
                                GYRE_OPTS(.timeout_ms = timeouts[i])));
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(ending, a_calls_timeout_overrides_the_setting, outwait_the_default_deadline, 2,
                    .settings = "deadline=10ms")

static void end_watches(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct tally lasting = {0};
    gyre_request *request = NULL;
    CHECK_OK(gyre_comm_watch(comm, TALLY_OPTS(&lasting, )));
    CHECK_STATUS(gyre_comm_watch(comm, GYRE_OPTS(.timeout_ms = 20)), GYRE_ERR_TIMEOUT);
    CHECK_OK(gyre_comm_watch(comm, GYRE_OPTS(.request = &request)));
    CHECK_OK(gyre_cancel(request));
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
    CHECK_OK(gyre_comm_status(comm));
    trial_run_small(self, comm);
    CHECK_EQUAL(lasting.calls, 0);

    rank_barrier(self);
    if (self->rank != 1) {
        tally_await(&lasting);
        tally_check_blame(&lasting.result, GYRE_ERR_CLOSED, 1);
        rank_barrier(self);
    }
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_EQUAL(lasting.calls, 1);
    CHECK_STATUS(lasting.result.status, GYRE_ERR_CLOSED);
}

TEST_EACH_PATH(ending, a_watch_ends_alone_or_when_any_rank_destroys, end_watches, 3)

static void abort_with_work_pending(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_comm *bystander = paths_create_comm(self);
    struct stuck stuck = {0};
    if (self->rank != 0)
        stuck_submit(&stuck, self, comm);
    rank_barrier(self);
    if (self->rank == 2)
        CHECK_OK(gyre_comm_abort(comm));
    if (self->rank != 0) {
        stuck_finish(&stuck, GYRE_ERR_ABORTED);
        tally_check_blame(&stuck.tallies[0].result, GYRE_ERR_ABORTED, 2);
    }
    see_the_end(self, comm, GYRE_ERR_ABORTED);
    trial_run_small(self, bystander);
    CHECK_OK(gyre_comm_destroy(bystander));
}

TEST_EACH_PATH(ending, abort_fails_every_rank_and_no_other_communicator, abort_with_work_pending, 3)
TEST_ON(ending, abort_crosses_hosts, "", abort_with_work_pending, 4, .hosts = "abab")

static void abort_and_compare(const struct rank *self, const char *cause, const char *ending)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 1)
        CHECK_OK(gyre_comm_abort_with(comm, cause));
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_ABORTED);
    CHECK_CONTAINS(gyre_last_error(), "rank 1 (");
    CHECK_CONTAINS(gyre_last_error(), " on \"world\"");
    CHECK_TEXT(strstr(gyre_last_error(), " on \"world\"") + strlen(" on \"world\""), ending);
    see_the_end(self, comm, GYRE_ERR_ABORTED);
}

static void abort_with_causes(const struct rank *self)
{
    abort_and_compare(self, "out of KV blocks", ": out of KV blocks");
    abort_and_compare(self, NULL, "");
    abort_and_compare(self, "", "");
    abort_and_compare(self, "100%s%n \"\xc3\xa9\"\nnext\x1b\xff",
                      ": 100%s%n \"\xc3\xa9\" next\\x1b\\xff");

    char text[1000] = ": ", cut[256] = "";
    for (char *end = text + 2; end < text + 202;)
        end = stpcpy(end, "\xc3\xa9");
    abort_and_compare(self, text + 2, text);
    memcpy(mempcpy(cut, text, 2 + 196), "...", sizeof "...");
    memset(text + 202, 'x', sizeof text - 203);
    abort_and_compare(self, text + 2, cut);
}

TEST_ON(ending, the_cause_of_an_abort_reaches_every_rank_as_one_line, "", abort_with_causes, 3)

static void destroy_with_work_pending(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct stuck stuck = {0};
    if (self->rank != 0)
        stuck_submit(&stuck, self, comm);
    rank_barrier(self);
    if (self->rank == 1) {
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_EQUAL(stuck.tallies[PENDING - 1].calls, 1);
        stuck_finish(&stuck, GYRE_ERR_CANCELLED);
        return;
    }
    if (self->rank == 2) {
        stuck_finish(&stuck, GYRE_ERR_CLOSED);
        tally_check_blame(&stuck.tallies[0].result, GYRE_ERR_CLOSED, 1);
    }
    rank_barrier(self);
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
    CHECK_STATUS(gyre_allreduce(comm, NULL, NULL, 0, GYRE_U8, GYRE_SUM, NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_PATH(ending, destroy_cancels_pending_work_and_peers_see_a_clean_end,
               destroy_with_work_pending, 3)

static void abort_now(const gyre_result *result, void *comm)
{
    (void)result;
    CHECK_OK(gyre_comm_abort(comm));
}

static void destroy_now(const gyre_result *result, void *comm)
{
    (void)result;
    CHECK_OK(gyre_comm_destroy(comm));
}

static void end_from_callbacks(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct stuck stuck = {0};
    gyre_request *request = NULL;
    if (self->rank == 0)
        rank_barrier(self);
    CHECK_OK(gyre_allreduce(comm, NULL, NULL, 0, GYRE_U8, GYRE_SUM,
                            GYRE_OPTS(.callback = self->rank == 1 ? destroy_now : NULL,
                                      .user = comm, .request = &request)));
    if (self->rank == 1) {
        stuck_submit(&stuck, self, comm);
        rank_barrier(self);
        stuck_finish(&stuck, GYRE_ERR_CANCELLED);
    }
    CHECK_OK(gyre_wait(request));
    if (self->rank == 0) {
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
        CHECK_OK(gyre_comm_destroy(comm));
    }

    comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 1)
        CHECK_OK(
            gyre_comm_watch(comm, GYRE_OPTS(.callback = abort_now, .user = comm, .timeout_ms = 1)));
    see_the_end(self, comm, GYRE_ERR_ABORTED);
}

TEST_EACH_PATH(ending, a_callback_may_destroy_or_abort, end_from_callbacks, 2)

/* Which rank finishes first is up to the scheduler, so the test repeats. */
static void leave_in_a_hurry(const struct rank *self)
{
    for (unsigned round = 0; round < 12; round++) {
        gyre_comm *comm = paths_create_comm(self);
        trial_run(TRIAL(round % 2 ? 400009 : 5, GYRE_F32, GYRE_SUM, .seed = round), self, comm);
        CHECK_OK(gyre_comm_destroy(comm));
    }
}

TEST_EACH_PATH(ending, destroying_at_once_never_fails_a_slower_peer, leave_in_a_hurry, 4)
TEST_ON(ending, destroying_at_once_never_fails_a_peer_on_another_host, "", leave_in_a_hurry, 5,
        .hosts = "aabbc")

/* A third process, outside the communicator, holds rank 1 still while rank 0 finishes and exits. */
static void hold_rank_1_back(void)
{
    event_await(SUBMITTED, 1);
    /* Time for its data to leave. Were that too short, rank 0 would only finish later. */
    process_sleep_ms(100);
    rank_stop(1);
    event_post(STOPPED);
    for (int i = 0; i < 2000 && event_count(FINISHED) == 0; i++)
        process_sleep_ms(1);
    if (event_count(FINISHED) > 0)
        rank_await_exit(0);
    rank_resume(1);
}

static void finish_after_a_peer_has_exited(const struct rank *self)
{
    if (self->rank == 2) {
        hold_rank_1_back();
        return;
    }
    struct rank member = *self;
    member.size = 2;
    gyre_comm *comm = paths_create_comm(&member);
    trial_run_small(&member, comm);
    struct trial trial = TRIAL(3, GYRE_F32, GYRE_SUM);
    trial_prepare(&trial, &member);
    if (self->rank == 0)
        event_await(STOPPED, 1);
    gyre_request *request = NULL;
    CHECK_OK(trial_submit(&trial, comm, GYRE_OPTS(.request = &request)));
    event_post(SUBMITTED);
    CHECK_OK(gyre_wait(request));
    event_post(FINISHED);
    trial_verify(&trial);
    if (self->rank == 1)
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_PATH(ending, a_slow_rank_finishes_after_its_peer_has_destroyed_and_exited,
               finish_after_a_peer_has_exited, 3)
