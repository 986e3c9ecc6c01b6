/* Children that are forked while Gyre runs. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WORKERS = 3,
    CHILD_LIMIT_S = 60
};

enum {
    CHILD_RUNS,
    DEATH_SEEN
};

static bool is_child(pid_t *child)
{
    *child = fork();
    CHECK(*child >= 0);
    if (*child == 0)
        alarm(CHILD_LIMIT_S);
    return *child == 0;
}

static void await_success(pid_t child)
{
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

/* With the library's destructor, except where a sanitizer would take the parent's memory for leaks.
 */
static _Noreturn void end_child(void)
{
    if (UNDER_SANITIZER)
        _exit(0);
    exit(0);
}

static void sum_ranks(const gyre_id *id, int rank, int size)
{
    gyre_comm *comm = NULL;
    int sum = rank + 1;
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.rank = rank, .size = size, .id = id), &comm, NULL));
    CHECK_OK(gyre_allreduce(comm, &sum, &sum, 1, GYRE_I32, GYRE_SUM, NULL));
    CHECK_EQUAL(sum, size * (size + 1) / 2);
    CHECK_OK(gyre_comm_destroy(comm));
}

/* The parent is the last rank, if it `joins`. Each worker then does the same, `depth` times over.
 */
static void run_workers(const char *settings, bool joins, int depth) /* NOLINT(misc-no-recursion) */
{
    gyre_id id;
    pid_t workers[WORKERS];
    CHECK_OK(gyre_id_create(&id));
    for (int rank = 0; rank < WORKERS; rank++) {
        if (!is_child(&workers[rank]))
            continue;
        CHECK_OK(gyre_init(settings));
        sum_ranks(&id, rank, WORKERS + joins);
        if (depth > 0 && rank == 0)
            run_workers(settings, joins, depth - 1);
        CHECK_OK(gyre_finalize());
        CHECK_STATUS(gyre_finalize(), GYRE_ERR_USAGE);
        end_child();
    }
    if (joins)
        sum_ranks(&id, WORKERS, WORKERS + 1);
    for (int rank = 0; rank < WORKERS; rank++)
        await_success(workers[rank]);
}

static void fork_workers(const struct rank *self)
{
    run_workers(self->settings, false, 0);
    gyre_comm *comm = paths_create_comm(self);
    trial_run_small(self, comm);
    run_workers(self->settings, true, 1);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_PATH(fork, workers_meet_by_their_parents_id, fork_workers, 2)

struct handles {
    gyre_comm *comm;
    gyre_queue *queue;
    gyre_request *watch;
    gyre_region *region;
    void *allocation;
};

static struct handles open_handles(gyre_comm *comm)
{
    static char memory[64];
    struct handles made = {.comm = comm};
    CHECK_OK(gyre_queue_create(&made.queue));
    CHECK_OK(gyre_comm_watch(comm, GYRE_OPTS(.request = &made.watch)));
    CHECK_OK(gyre_register(comm, memory, sizeof memory, &made.region, NULL));
    CHECK_OK(gyre_alloc(comm, 1, &made.allocation, NULL));
    return made;
}

static void close_handles(const struct handles *own)
{
    CHECK_OK(gyre_free(own->allocation));
    CHECK_OK(gyre_deregister(own->region, NULL));
    CHECK_OK(gyre_comm_destroy(own->comm));
    CHECK_STATUS(gyre_wait(own->watch), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_queue_destroy(own->queue));
    CHECK_OK(gyre_finalize());
}

static void check_refused(const struct handles *parents)
{
    CHECK_STATUS(gyre_barrier(parents->comm, NULL), GYRE_ERR_USAGE);
    CHECK_CONTAINS(gyre_last_error(), "in a forked child, but `comm` is its parent's");
    CHECK_STATUS(gyre_comm_status(parents->comm), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_comm_watch(parents->comm, NULL), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_comm_abort(parents->comm), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_comm_destroy(parents->comm), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_test(parents->watch), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_cancel(parents->watch), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_wait(parents->watch), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_request_release(parents->watch), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_queue_drain(parents->queue, NULL), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_queue_destroy(parents->queue), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_deregister(parents->region, NULL), GYRE_ERR_USAGE);
}

static gyre_comm *create_alone(void)
{
    gyre_id id;
    gyre_comm *comm = NULL;
    CHECK_OK(gyre_id_create(&id));
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.size = 1, .id = &id), &comm, NULL));
    return comm;
}

static void start_afresh(const struct handles *parents)
{
    const char *value = NULL;
    CHECK_OK(gyre_init("liveness=77s"));
    CHECK_OK(gyre_setting("liveness", &value, NULL));
    CHECK_TEXT(value, "77s");
    CHECK_STATUS(gyre_group_end(NULL), GYRE_ERR_USAGE);
    struct handles own = open_handles(create_alone());
    check_refused(parents);
    close_handles(&own);
}

static void keep_the_parents_handles(const struct rank *self)
{
    int descriptors = process_count_descriptors();
    CHECK_OK(gyre_init(self->settings));
    struct handles handles = open_handles(paths_create_comm(self));
    trial_run_small(self, handles.comm);

    pid_t child;
    CHECK_OK(gyre_group_begin());
    if (is_child(&child)) {
        CHECK_EQUAL(process_count_descriptors(), descriptors);
        check_refused(&handles);
        CHECK_STATUS(gyre_free(handles.allocation), GYRE_ERR_INVALID);
        CHECK_STATUS(gyre_id_create(&(gyre_id){0}), GYRE_ERR_USAGE);
        CHECK_CONTAINS(gyre_last_error(), "needs gyre_init first, in a forked child too");
        CHECK_STATUS(gyre_finalize(), GYRE_ERR_USAGE);
        start_afresh(&handles);
        end_child();
    }
    CHECK_OK(gyre_group_end(NULL));
    await_success(child);
    trial_run_small(self, handles.comm);
    rank_barrier(self);
    close_handles(&handles);
}

TEST_EACH_PATH(fork, the_parents_handles_fail_in_the_child_and_are_unharmed,
               keep_the_parents_handles, 2, .manual_init = true)

#if !UNDER_SANITIZER /* whose own locks do not survive a fork */
static atomic_bool stop_churning;

/* Takes every lock of the host's, again and again. */
static void *churn(void *unused)
{
    while (!stop_churning) {
        CHECK_OK(gyre_init(NULL));
        struct handles handles = open_handles(create_alone());
        close_handles(&handles);
    }
    return unused;
}

static void fork_at_any_moment(const struct rank *self)
{
    pthread_t thread;
    (void)self;
    CHECK_EQUAL(pthread_create(&thread, NULL, churn, NULL), 0);
    for (int round = 0; round < 60; round++) {
        pid_t child;
        if (is_child(&child)) {
            CHECK_OK(gyre_init(NULL));
            struct handles handles = open_handles(create_alone());
            close_handles(&handles);
            _exit(0);
        }
        await_success(child);
    }
    stop_churning = true;
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
}

TEST_EACH_LOOP(fork, a_child_starts_whatever_another_thread_was_doing, fork_at_any_moment, 1,
               .manual_init = true)
#endif

static void die_before_a_worker(const struct rank *self)
{
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    pid_t child;
    if (self->rank == 0 && is_child(&child)) {
        setpgid(0, 0);
        CHECK_OK(gyre_init(self->settings));
        create_alone();
        event_post(CHILD_RUNS);
        event_await(DEATH_SEEN, 1);
        _exit(0);
    }
    if (self->rank == 0) {
        event_await(CHILD_RUNS, 1);
        rank_kill(0);
    }
    gyre_comm_watch(comm, GYRE_OPTS(.result = &result, .timeout_ms = CHILD_LIMIT_S * 1000 / 2));
    event_post(DEATH_SEEN);
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, 0);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(fork, a_worker_does_not_hide_its_parents_death, die_before_a_worker, 2,
                    .settings = "liveness=none")
