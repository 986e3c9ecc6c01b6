/* What Gyre costs its process: threads, idle time, system calls and allocations. */
#include "base/clock.h"
#include "base/util.h"
#include "host/allocations.h"
#include "host/paths.h"
#include "host/trial.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    COMMUNICATORS = 16,
    IDLE_MS = 2000,
    IDLE_LIMIT_US = IDLE_MS * 1000 / 200,
    IDLE_WINDOWS = 4
};

/* A guest's threads are also charged for their host's delays, so the best window counts. */
static void check_idle(pid_t thread)
{
    uint64_t used_us = UINT64_MAX;
    process_sleep_ms(100);
    for (int window = 0; window < IDLE_WINDOWS && used_us >= IDLE_LIMIT_US; window++) {
        uint64_t before = process_thread_cpu_ns(thread);
        CHECK(before > 0);
        process_sleep_ms(IDLE_MS);
        used_us = (process_thread_cpu_ns(thread) - before) / 1000;
    }
    CHECK_THAT(used_us < IDLE_LIMIT_US, "the idle thread used %llu us in %d ms",
               (unsigned long long)used_us, IDLE_MS);
}

static void idle_with_many_communicators(const struct rank *self)
{
    gyre_comm *comms[COMMUNICATORS];
    for (int i = 0; i < COMMUNICATORS; i++) {
        comms[i] = paths_create_comm(self);
        trial_run_small(self, comms[i]);
    }
    pid_t thread = 0;
    CHECK_EQUAL(process_count_threads("gyre", &thread), 1);
    /* A sanitizer has threads and costs of its own. */
    if (!UNDER_SANITIZER) {
        CHECK_EQUAL(process_count_threads(NULL, NULL), 2);
        check_idle(thread);
    }
    for (int i = 0; i < COMMUNICATORS; i++) {
        trial_run_small(self, comms[i]);
        CHECK_OK(gyre_comm_destroy(comms[i]));
    }
}

/* Two ranks share a host and one is apart, so both transports are idle. */
TEST_EACH_LOOP(resources, sixteen_communicators_share_one_thread_that_sleeps,
               idle_with_many_communicators, 3, .hosts = "aab")

static void count_allocations(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.liveness_ms = GYRE_FOREVER; /* the progress thread allocates its heartbeats */
    gyre_comm *comm = rank_create_comm_from(self, spec);
    paths_check(self, comm);
    size_t before = allocations_count();
    trial_run_small(self, comm);
    CHECK_THAT(allocations_count() > before, "the counter missed the trial's own allocations");
    rank_barrier(self);

    before = allocations_count();
    for (int i = 0; i < 1000; i++) {
        int values[2] = {i, self->rank};
        CHECK_OK(gyre_allreduce(comm, values, values, 2, GYRE_I32, GYRE_SUM, NULL));
        CHECK(values[0] == 2 * i && values[1] == 1);
    }
    CHECK_EQUAL(allocations_count() - before, 0);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_LOOP(resources, small_blocking_calls_over_shm_allocate_nothing, count_allocations, 2)

/* strace writes to the rank's own output, so the rank can read what it has just called. */
static void read_own_trace(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    trial_run_small(self, comm);
    rank_barrier(self);
    char *before = rank_output();
    for (unsigned i = 0; i < 20; i++)
        trial_run(TRIAL(i % 4 ? 2 : 100003, GYRE_F32, GYRE_SUM, .seed = i), self, comm);
    char *after = rank_output();
    rank_barrier(self);

    const char *calls = after + strlen(before);
    bool on_epoll = strcmp(gyre_loop_name(), "epoll") == 0;
    CHECK_EQUAL(strstr(calls, "io_uring_enter") != NULL, !on_epoll);
    CHECK_EQUAL(strstr(calls, "send") != NULL, on_epoll);
    CHECK_EQUAL(strstr(calls, "recv") != NULL, on_epoll);
    CHECK_EQUAL(strstr(calls, "epoll") != NULL, on_epoll);
    free(before);
    free(after);
    CHECK_OK(gyre_comm_destroy(comm));
}

static const char *const strace[] = {
    "strace", "-f", "-qq", "-e", "raw=all", "-e", "trace=/^(send|recv|epoll|io_uring_enter)", NULL};

/* LeakSanitizer cannot work in a process that is being traced. */
static const char *const traceable[] = {"ASAN_OPTIONS=detect_leaks=0", NULL};

#define TRACED read_own_trace, 2, .wrapper = strace, .environment = traceable

TEST_ON(resources, tcp_on_uring_makes_no_send_recv_or_epoll_call,
        "transport=tcp loop=uring log=warn", TRACED)
TEST_ON(resources, tcp_on_epoll_shows_those_calls_to_strace, "transport=tcp loop=epoll log=warn",
        TRACED)

enum {
    CALLS_A_MOVE = 5 /* to another core */
};

static bool is_affinity_call(const char *line)
{
    return strncmp(line, "sched_getaffinity(", 18) == 0 ||
           strncmp(line, "sched_setaffinity(", 18) == 0;
}

/* Reading the trace takes system calls too, so two others mark the stretch that counts. */
static void count_system_calls(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.liveness_ms = GYRE_FOREVER;
    gyre_comm *comm = rank_create_comm_from(self, spec);
    trial_run_small(self, comm);
    static int values[40000];
    uint64_t began = clock_now();
    (void)getppid();
    for (size_t i = 0; i < 300; i++)
        CHECK_OK(gyre_allreduce(comm, values, values, i % 3 ? 2 : COUNT_OF(values), GYRE_I32,
                                GYRE_SUM, NULL));
    (void)getpgrp();
    uint64_t affinity_calls = CALLS_A_MOVE * ((clock_now() - began) / MILLISECOND + 1);

    char *trace = rank_output();
    const char *line = strstr(trace, "getppid(");
    CHECK(line && (line = strchr(line, '\n')));
    for (; affinity_calls > 0 && is_affinity_call(line + 1); affinity_calls--)
        CHECK((line = strchr(line + 1, '\n')));
    CHECK_THAT(strncmp(line, "\ngetpgrp(", 9) == 0, "it called: %.200s", line);
    free(trace);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

/* The calling thread alone. It gives way with those two when a peer keeps it waiting, and moves at
 * most once a millisecond if that peer seems to be on its core. */
static const char *const strace_all[] = {"strace", "-qq", "-e", "trace=!sched_yield,getrusage",
                                         NULL};

Test(resources, blocking_calls_over_shm_make_no_system_call)
{
    if (UNDER_SANITIZER)
        cr_skip_test("a sanitizer makes calls of its own");
    paths_run(JOB(count_system_calls, 2, .wrapper = strace_all), "transport=shm spin=1min");
}
