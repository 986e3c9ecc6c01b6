/* What a rank pays for many communicators, or for many ranks. It forks its own ranks on this host,
 * and pretends that they are on several.
 *
 *   bench-scale [RANKS [RANKS_A_HOST [COMMUNICATORS]]]     8 ranks on one host, 200 communicators
 *
 * The ranks create a communicator, and split it into copies. They time a small all-reduce before
 * and after that, and then rest. At last one kills itself, and the others shrink and sum. */
#include "base/clock.h"
#include "base/util.h"
#include "forked.h"
#include "gyre.h"

#include <dirent.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_RANKS = 4096,
    MOST_COMMUNICATORS = 10000,
    BATCHES = 21,
    CALLS_OF_ALL_RANKS = 2000, /* in a batch */
    REST_SECONDS = 5
};

#define FIGURES(X)                                                                                 \
    X(CREATE, "create, ms")                                                                        \
    X(SPLIT, "median split, ms")                                                                   \
    X(SUM_ALONE, "all-reduce alone, us")                                                           \
    X(SUM_BESIDE, "all-reduce beside the others, us")                                              \
    X(DESCRIPTORS, "descriptors")                                                                  \
    X(MEMORY, "memory (PSS), MiB")                                                                 \
    X(IDLE, "idle, % of a core")                                                                   \
    X(NOTICE, "death to error, ms")                                                                \
    X(SHRINK, "shrink, ms")

enum figure {
#define ID(id, name) id,
    FIGURES(ID) FIGURE_COUNT
#undef ID
};

/* In memory that the ranks share. */
struct job {
    int size, per_host, communicators, victim;
    char address[32];
    pthread_barrier_t barrier;
    _Atomic uint64_t died;
    double figures[FIGURE_COUNT][MOST_RANKS];
};

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts them. */
static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare);
    return count > 0 ? values[count / 2] : 0;
}

static double milliseconds_since(uint64_t moment)
{
    return (double)(clock_now() - moment) / MILLISECOND;
}

static double processor_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / SECOND;
}

static int count_descriptors(void)
{
    int count = -3; /* the listing's own, and its two dots */
    DIR *folder = opendir("/proc/self/fd");
    require(folder, "listing descriptors");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static double read_memory(void)
{
    char line[128];
    double kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    require(file, "reading the memory's size");
    while (fgets(line, sizeof line, file))
        kib += strncmp(line, "Pss:", 4) == 0 ? strtod(line + 4, NULL) : 0;
    (void)fclose(file);
    return kib / KIB;
}

static void sum(gyre_comm *comm)
{
    int value = 1;
    require(gyre_allreduce(comm, &value, &value, 1, GYRE_I32, GYRE_SUM, NULL) == GYRE_OK &&
                value == gyre_comm_size(comm),
            "a sum");
}

static double time_sums(gyre_comm *comm)
{
    double times[BATCHES];
    int calls = CALLS_OF_ALL_RANKS / gyre_comm_size(comm) + 1;
    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t began = clock_now();
        for (int i = 0; i < calls; i++)
            sum(comm);
        times[batch] = 1000 * milliseconds_since(began) / calls;
    }
    return median(times, BATCHES);
}

/* Each copy is used once, so that it is like one that has become idle. */
static double time_splits(gyre_comm **comms, int count)
{
    static double times[MOST_COMMUNICATORS];
    for (int i = 1; i < count; i++) {
        uint64_t began = clock_now();
        require(gyre_comm_split(comms[0], 0, 0, NULL, &comms[i], NULL) == GYRE_OK, "a split");
        times[i - 1] = milliseconds_since(began);
    }
    for (int i = 1; i < count; i++)
        sum(comms[i]);
    return median(times, count - 1);
}

static double rest(void)
{
    double before = processor_seconds();
    sleep(REST_SECONDS);
    return 100 * (processor_seconds() - before) / REST_SECONDS;
}

static void survive(struct job *job, int rank, gyre_comm *comm)
{
    gyre_comm *smaller = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    if (rank == job->victim) {
        sleep(1); /* so that the others are asleep */
        job->died = clock_now();
        kill(getpid(), SIGKILL);
    }
    gyre_comm_watch(comm, GYRE_OPTS(.result = &result));
    job->figures[NOTICE][rank] = milliseconds_since(job->died);
    require(result.status == GYRE_ERR_PEER_LOST && result.peer == job->victim, "naming the victim");
    uint64_t began = clock_now();
    require(gyre_comm_shrink(comm, NULL, &smaller, NULL) == GYRE_OK, "gyre_comm_shrink");
    job->figures[SHRINK][rank] = milliseconds_since(began);
    require(gyre_comm_size(smaller) == job->size - 1, "keeping all survivors");
    sum(smaller);
    gyre_comm_destroy(smaller);
}

static void run_rank(void *argument, int rank)
{
    static gyre_comm *comms[MOST_COMMUNICATORS];
    struct job *job = argument;
    char host[16];
    (void)snprintf(host, sizeof host, "host-%d", rank / job->per_host);
    require(setenv("GYRE_HOSTID", host, 1) == 0 && setenv("GYRE_LOG", "error", 0) == 0 &&
                gyre_init(NULL) == GYRE_OK,
            "gyre_init");
    pthread_barrier_wait(&job->barrier);
    uint64_t began = clock_now();
    const gyre_comm_spec *spec =
        GYRE_COMM_SPEC(.rank = rank, .size = job->size, .address = job->address);
    require(gyre_comm_create(spec, comms, NULL) == GYRE_OK, "gyre_comm_create");
    job->figures[CREATE][rank] = milliseconds_since(began);
    job->figures[SUM_ALONE][rank] = time_sums(comms[0]);
    job->figures[SPLIT][rank] = time_splits(comms, job->communicators);
    job->figures[SUM_BESIDE][rank] = time_sums(comms[0]);
    job->figures[DESCRIPTORS][rank] = count_descriptors();
    job->figures[MEMORY][rank] = read_memory();
    pthread_barrier_wait(&job->barrier);
    job->figures[IDLE][rank] = rest();
    pthread_barrier_wait(&job->barrier);
    survive(job, rank, comms[0]);
    for (int i = 0; i < job->communicators; i++)
        gyre_comm_destroy(comms[i]);
    gyre_finalize();
}

/* The socket stays open, so that no connection takes the port. */
static void reserve_address(struct job *job)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require(fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0,
            "finding a port");
    (void)snprintf(job->address, sizeof job->address, "127.0.0.1:%d", ntohs(address.sin_port));
}

int main(int argc, char **argv)
{
#define NAME(id, name) name,
    static const char *const names[] = {FIGURES(NAME)};
#undef NAME

    long size = number_argument(argc, argv, 1, 8), per_host = number_argument(argc, argv, 2, 8);
    long communicators = number_argument(argc, argv, 3, 200);
    if (argc > 4 || size < 3 || size > MOST_RANKS || per_host < 1 || per_host > MOST_RANKS ||
        communicators < 1 || communicators > MOST_COMMUNICATORS) {
        (void)fprintf(stderr,
                      "usage: bench-scale [RANKS (3 to %d) [RANKS_A_HOST [COMMUNICATORS]]]\n",
                      MOST_RANKS);
        return EXIT_FAILURE;
    }
    struct job *job = map_shared(sizeof *job);
    job->size = (int)size;
    job->per_host = (int)per_host;
    job->communicators = (int)communicators;
    job->victim = job->size / 2;
    reserve_address(job);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&job->barrier, &attributes, (unsigned)size);

    printf("%ld ranks, %ld a host, %ld communicators\n%-34s %11s %10s\n", size, per_host,
           communicators, "", "median rank", "worst");
    run_forked(job->size, job->victim, run_rank, job);
    for (int figure = 0; figure < FIGURE_COUNT; figure++) {
        double middle = median(job->figures[figure], job->size);
        printf("%-34s %11.3f %10.3f\n", names[figure], middle, job->figures[figure][size - 1]);
    }
    return EXIT_SUCCESS;
}
