#include "support/rank.h"

#include "support/check.h"
#include "support/job_memory.h"
#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct job_memory *job_memory;

#define AWAIT(condition)                                                                           \
    for (unsigned seen = job_memory->changes; !(condition); seen = job_memory->changes)            \
    job_memory_sleep(job_memory, seen)

static bool holds_up_barrier(const struct job_memory_rank *rank, unsigned barrier)
{
    return rank->barriers < barrier && !rank->returned && !rank->stopped && !rank->killed;
}

void rank_barrier(const struct rank *self)
{
    unsigned barrier = ++job_memory->ranks[self->rank].barriers;
    job_memory_announce(job_memory);
    for (int rank = 0; rank < job_memory->size; rank++)
        AWAIT(!holds_up_barrier(&job_memory->ranks[rank], barrier));
}

void rank_broadcast(const struct rank *self, int root, void *data, size_t bytes)
{
    CHECK(bytes <= sizeof job_memory->broadcast);
    if (self->rank == root)
        memcpy(job_memory->broadcast, data, bytes);
    rank_barrier(self);
    if (self->rank != root)
        memcpy(data, job_memory->broadcast, bytes);
    rank_barrier(self);
}

static atomic_uint *event_counter(int event)
{
    CHECK(event >= 0 && event < JOB_EVENTS);
    return &job_memory->events[event];
}

void event_post(int event)
{
    ++*event_counter(event);
    job_memory_announce(job_memory);
}

void event_await(int event, unsigned count)
{
    AWAIT(event_count(event) >= count);
}

unsigned event_count(int event)
{
    return *event_counter(event);
}

static pid_t await_pid(int rank)
{
    CHECK(rank >= 0 && rank < job_memory->size);
    AWAIT(job_memory->ranks[rank].pid != 0);
    return job_memory->ranks[rank].pid;
}

static bool same_process(int rank, int other)
{
    return rank / job_memory->threads == other / job_memory->threads;
}

void rank_kill(int rank)
{
    pid_t pid = await_pid(rank);
    for (int other = 0; other < job_memory->size; other++)
        if (same_process(rank, other))
            job_memory->ranks[other].killed = true;
    CHECK(kill(pid, SIGKILL) == 0);
    rank_await_exit(rank);
}

static void mark_stopped(int rank, bool stopped)
{
    for (int other = 0; other < job_memory->size; other++)
        if (same_process(rank, other))
            job_memory->ranks[other].stopped = stopped;
    job_memory_announce(job_memory);
}

void rank_stop(int rank)
{
    pid_t pid = await_pid(rank);
    CHECK(pid != getpid());
    CHECK(kill(pid, SIGSTOP) == 0);
    while (!process_is_stopped(pid))
        process_sleep_ms(1);
    mark_stopped(rank, true);
}

void rank_resume(int rank)
{
    mark_stopped(rank, false);
    CHECK(kill(await_pid(rank), SIGCONT) == 0);
}

void rank_await_exit(int rank)
{
    AWAIT(job_memory->ranks[rank].exited);
}

char *rank_output(void)
{
    return process_read_file(STDERR_FILENO);
}

int rank_count_output(const char *part)
{
    char *output = rank_output();
    int count = 0;
    for (const char *at = output; (at = strstr(at, part)); at++)
        count++;
    free(output);
    return count;
}

void rank_skip(const char *reason)
{
    dprintf(STDERR_FILENO, SKIP_MARK "%s\n", reason);
    _exit(EXIT_SKIPPED);
}

gyre_comm_spec rank_spec(const struct rank *self)
{
    return *GYRE_COMM_SPEC(.rank = self->rank, .size = self->size, .address = self->address,
                           .key = "the key of a test", .listen = job_memory->loopback);
}

gyre_comm *rank_create_comm_from(const struct rank *self, gyre_comm_spec spec)
{
    gyre_id id;
    if (job_memory->by_id) {
        if (self->rank == self->size - 1)
            CHECK_OK(gyre_id_create(&id));
        rank_broadcast(self, self->size - 1, &id, sizeof id);
        spec.id = &id;
        spec.address = spec.key = spec.listen = NULL;
    }
    gyre_comm *comm = NULL;
    CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
    return comm;
}

gyre_comm *rank_create_comm(const struct rank *self)
{
    return rank_create_comm_from(self, rank_spec(self));
}

static void *run_rank(void *place)
{
    struct job_memory_rank *mine = place;
    int rank = (int)(mine - job_memory->ranks);
    const struct rank self = {
        .rank = rank,
        .size = job_memory->size,
        .address = job_memory->address,
        .settings = job_memory->ranks[rank - rank % job_memory->threads].settings,
        .host_of_rank = job_memory->host_of_rank,
        .variant = job_memory->variant,
        .argument = job_memory->argument,
        .shared = job_memory->shared,
    };
    check_set_rank(rank);
    mine->pid = getpid();
    job_memory_announce(job_memory);

    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    rank_function *function = (rank_function *)((uintptr_t)job_memory_map + job_memory->function);
    function(&self);
    mine->returned = true;
    job_memory_announce(job_memory);
    return NULL;
}

int rank_process_main(int job_memory_descriptor, int first_rank)
{
    /* Again, because under a wrapper the parent is the wrapper. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    check_set_rank(first_rank);
    job_memory = job_memory_map(job_memory_descriptor);
    CHECK(job_memory);
    close(job_memory_descriptor);

    struct job_memory_rank *ranks = &job_memory->ranks[first_rank];
    if (!job_memory->manual_init)
        CHECK_OK(gyre_init(ranks->settings));
    pthread_t threads[JOB_MAX_RANKS];
    const int thread_count = job_memory->threads;
    for (int i = 1; i < thread_count; i++)
        CHECK(pthread_create(&threads[i], NULL, run_rank, &ranks[i]) == 0);
    run_rank(ranks);
    for (int i = 1; i < thread_count; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    if (!job_memory->manual_init)
        CHECK_OK(gyre_finalize());
    return EXIT_SUCCESS;
}
