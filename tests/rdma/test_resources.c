/* What RDMA costs an idle process, and what it leaves behind. */
#include "host/paths.h"
#include "host/trial.h"
#include "rdma/guest.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CYCLES = 100,
    IDLE_MS = 3000
};

/* All but the contexts, of which librdmacm keeps one for a process's whole life. */
static const char *resources(void)
{
    return guest_run("rdma resource show rxe0 | sed 's/ctx [0-9]*//'");
}

static void cycle(const struct rank *self)
{
    static char buffer[4096];
    gyre_comm *comm = paths_create_comm(self);
    gyre_region *region = NULL;
    CHECK_OK(gyre_register(comm, buffer, sizeof buffer, &region, NULL));
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_deregister(region, NULL));
    rank_barrier(self);
}

static void create_and_destroy(const struct rank *self)
{
    char *before = self->rank == 0 ? strdup(resources()) : NULL;
    rank_barrier(self);
    cycle(self);
    int descriptors = process_count_descriptors();
    for (int i = 1; i < CYCLES; i++)
        cycle(self);
    /* The connection to the bootstrap root closes in its own time. A leak meets the watchdog. */
    while (process_count_descriptors() > descriptors)
        process_sleep_ms(10);
    if (before) {
        CHECK_CONTAINS(before, " qp ");
        CHECK_TEXT(resources(), before);
    }
    free(before);
    rank_barrier(self);
}

TEST_ON(rdma_resources, a_hundred_lives_leave_nothing_behind,
        OVER_RDMA " rdma_device=rxe0 scratch=256K", create_and_destroy, 2, .timeout_ms = 120000)

static void idle(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    pid_t thread = 0;
    trial_run_small(self, comm);
    CHECK_EQUAL(process_count_threads("gyre", &thread), 1);
    process_sleep_ms(100);
    uint64_t before = process_thread_cpu_ns(thread);
    process_sleep_ms(IDLE_MS);
    uint64_t used_us = (process_thread_cpu_ns(thread) - before) / 1000;
    CHECK_THAT(used_us < IDLE_MS * 1000 / 200, "the idle thread used %llu us in %d ms",
               (unsigned long long)used_us, IDLE_MS);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(rdma_resources, an_idle_communicator_sleeps, OVER_RDMA " rdma_device=rxe0", idle, 2)
