/* What ranks hear about others that are slow, or slow to be gone. */
#include "recovery/survivors.h"
#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ENTERED,
    WARNED
};

static void keep_waiting(const struct rank *self)
{
    static const char warning[] =
        "allreduce #2 (5 f32, sum) on \"world\" for 200ms; not entered by "
        "ranks 1, 3\n";
    gyre_comm *comm = paths_create_comm(self);
    struct trial trial = TRIAL(5, GYRE_F32, GYRE_SUM);
    struct tally tally = {0};
    trial_prepare(&trial, self);
    CHECK_OK(gyre_barrier(comm, NULL));
    if (self->rank != 2)
        event_await(self->rank == 0 ? ENTERED : WARNED, 1);
    CHECK_OK(trial_submit(&trial, comm, TALLY_OPTS(&tally, )));
    if (self->rank == 2) /* its progress thread, too, has entered by the time that it warns */
        while (rank_count_output("allreduce #2") == 0)
            process_sleep_ms(10);
    event_post(ENTERED);
    if (self->rank == 0) {
        rank_stop(2); /* it has entered, but is slow to answer a stall query */
        process_sleep_ms(400);
        rank_resume(2);
        while (rank_count_output("allreduce #2") == 0)
            process_sleep_ms(10);
        process_sleep_ms(300);
        CHECK_EQUAL(rank_count_output("allreduce #2"), 1);
        CHECK_EQUAL(rank_count_output(warning), 1);
        event_post(WARNED);
    }
    CHECK_OK(tally_await(&tally));
    trial_verify(&trial);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(stall, a_long_wait_logs_once_who_has_not_entered, keep_waiting, 4,
                    .settings = "warn_after=200ms log=warn")

/* A thread that spins in gyre_wait holds the progress lock whenever the progress thread looks. */
static void *await_warning(void *unused)
{
    while (rank_count_output("barrier #1") == 0)
        process_sleep_ms(10);
    event_post(WARNED);
    return unused;
}

static void spin_in_a_long_wait(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    pthread_t thread = 0;
    if (self->rank == 0)
        CHECK_EQUAL(pthread_create(&thread, NULL, await_warning, NULL), 0);
    else
        event_await(WARNED, 1);
    CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.timeout_ms = 10000)));
    CHECK(self->rank > 0 || pthread_join(thread, NULL) == 0);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(stall, a_thread_that_spins_is_warned_of_too, "transport=shm warn_after=100ms log=warn",
        spin_in_a_long_wait, 2, .rank_settings = {"spin=60s"})

/* A child that fork's handlers never saw keeps the victim's sockets open, as the teardown of a
 * large process does for a while. With no heartbeats either, only the death mutex can tell. */
static void die_with_open_sockets(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_result result = GYRE_RESULT_INIT;
    gyre_request *request = NULL;
    pid_t *target = self->shared;
    if (self->rank == 1) {
        pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (child == 0) {
            syscall(SYS_setsid);
            syscall(SYS_nanosleep, &(struct timespec){.tv_sec = 60}, NULL);
            syscall(SYS_exit_group, 0);
        }
        CHECK(child > 0);
        *target = child;
    } else {
        CHECK_OK(gyre_barrier(
            comm, GYRE_OPTS(.request = &request, .result = &result, .timeout_ms = 30000)));
    }
    rank_barrier(self);
    if (self->rank == 1)
        rank_kill(1);
    gyre_wait(request);
    rank_barrier(self);
    if (self->rank == 0)
        CHECK(kill(*target, SIGKILL) == 0);
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, 1);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_LOOP(stall, a_death_is_known_before_the_sockets_close, die_with_open_sockets, 3,
               .settings = "liveness=none transport=shm")
