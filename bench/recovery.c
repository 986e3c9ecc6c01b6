/* How long a job takes to hear of a death, and to shrink. It forks its own ranks on this host, and
 * one of them kills itself while the others wait for it in an all-reduce.
 *
 *   bench-recovery [RANKS [GIB [REPEATS]]]     8 ranks, 4 GiB resident in the victim, 5 jobs
 *
 * Each time is the slowest survivor's. The victims take turns, from rank 0 on. */
#include "base/clock.h"
#include "base/util.h"
#include "forked.h"
#include "gyre.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOST_RANKS = 64,
    SETTLING_US = 300000 /* so that the survivors are asleep */
};

/* In memory that the ranks share. */
struct job {
    int size, victim;
    size_t resident_bytes;
    gyre_id id;
    atomic_bool has_id;
    _Atomic uint64_t died;
    uint64_t heard[MOST_RANKS], shrunk[MOST_RANKS];
};

static gyre_comm *join(struct job *job, int rank)
{
    gyre_comm *comm = NULL;
    require(gyre_init(NULL) == GYRE_OK, "gyre_init");
    if (rank == 0) {
        require(gyre_id_create(&job->id) == GYRE_OK, "gyre_id_create");
        job->has_id = true;
    }
    while (!job->has_id)
        usleep(1000);
    require(gyre_comm_create(GYRE_COMM_SPEC(.rank = rank, .size = job->size, .id = &job->id), &comm,
                             NULL) == GYRE_OK,
            "gyre_comm_create");
    return comm;
}

/* In small pages, which take the kernel longest to tear down. */
static void grow_large(size_t bytes)
{
    if (bytes == 0)
        return;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mapping the victim's memory");
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    memset(memory, 1, bytes);
}

static void run_rank(void *argument, int rank)
{
    struct job *job = argument;
    gyre_comm *comm = join(job, rank), *smaller = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    int sum = 1;
    if (rank == job->victim) {
        grow_large(job->resident_bytes);
        require(gyre_barrier(comm, NULL) == GYRE_OK, "the barrier");
        usleep(SETTLING_US);
        job->died = clock_now();
        kill(getpid(), SIGKILL);
    }
    require(gyre_barrier(comm, NULL) == GYRE_OK, "the barrier");
    gyre_allreduce(comm, &sum, &sum, 1, GYRE_I32, GYRE_SUM, GYRE_OPTS(.result = &result));
    job->heard[rank] = clock_now();
    require(result.status == GYRE_ERR_PEER_LOST && result.peer == job->victim, "naming the victim");
    require(gyre_comm_shrink(comm, NULL, &smaller, NULL) == GYRE_OK, "gyre_comm_shrink");
    job->shrunk[rank] = clock_now();

    sum = 1;
    require(gyre_allreduce(smaller, &sum, &sum, 1, GYRE_I32, GYRE_SUM, NULL) == GYRE_OK &&
                sum == job->size - 1,
            "the survivors' sum");
    gyre_comm_destroy(smaller);
    gyre_comm_destroy(comm);
}

static void report(const struct job *job)
{
    uint64_t heard = 0, shrunk = 0, longest_call = 0;
    for (int rank = 0; rank < job->size; rank++) {
        heard = greatest(heard, job->heard[rank]);
        shrunk = greatest(shrunk, job->shrunk[rank]);
        longest_call = greatest(longest_call, job->shrunk[rank] - job->heard[rank]);
    }
    printf("%6d %18.1f %10.1f %19.1f\n", job->victim, (double)(heard - job->died) / MILLISECOND,
           (double)longest_call / MILLISECOND, (double)(shrunk - job->died) / MILLISECOND);
    (void)fflush(stdout);
}

int main(int argc, char **argv)
{
    long size = number_argument(argc, argv, 1, 8), gib = number_argument(argc, argv, 2, 4);
    long repeats = number_argument(argc, argv, 3, 5);
    if (argc > 4 || size < 3 || size > MOST_RANKS || gib < 0 || gib > 1024 || repeats < 1) {
        (void)fprintf(stderr, "usage: bench-recovery [RANKS (3 to %d) [GIB [REPEATS]]]\n",
                      MOST_RANKS);
        return EXIT_FAILURE;
    }
    struct job *job = map_shared(sizeof *job);
    printf("%ld ranks, %ld GiB resident in the victim\n", size, gib);
    printf("victim  death to error ms  shrink ms  death to shrunk ms\n");
    (void)fflush(stdout);
    for (long i = 0; i < repeats; i++) {
        *job = (struct job){
            .size = (int)size, .victim = (int)(i % size), .resident_bytes = (size_t)gib << 30};
        run_forked(job->size, job->victim, run_rank, job);
        report(job);
    }
    return EXIT_SUCCESS;
}
