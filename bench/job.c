#include "bench/job.h"

#include "base/clock.h"
#include "base/util.h"
#include "bench/kernels.h"
#include "bench/measure.h"
#include "bench/start_barrier.h"
#include "cli/common/say.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

struct worker {
    struct rank rank;
    int gpu;
    uint64_t wrong;
    pthread_t thread;
};

/* -1 if it is unset or no such number. */
static long count_in(const char *variable)
{
    const char *text = getenv(variable);
    char *end = NULL;
    long count = text ? strtol(text, &end, 10) : -1;
    return count < 0 || end == text ? -1 : count;
}

/* The GPU has to be chosen before there is a communicator to ask. */
static long find_local_rank(void)
{
    static const char *const variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                            "MPI_LOCALRANKID", "SLURM_LOCALID"};
    long rank = count_in("GYRE_RANK");
    long local_size = count_in("GYRE_LOCAL_SIZE");
    if (rank >= 0 && local_size > 0)
        return rank % local_size;
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (count_in(variables[i]) >= 0)
            return count_in(variables[i]);
    return rank >= 0 ? rank : 0;
}

bool job_may_use_gpu(const struct options *options)
{
    /* --transport names a path for host memory. */
    if (options->memory == MEMORY_AUTO)
        return !options->transport || mode_has_graph(options->mode);
    return options->memory == MEMORY_GPU;
}

void job_choose_memory(struct options *options, const struct device_survey *survey, bool aloud)
{
    if (!survey->count && options->memory == MEMORY_GPU)
        say_fatal("--memory gpu needs a GPU: %s", survey->why_not);
    if (!survey->count && mode_has_graph(options->mode))
        say_fatal("--mode %s needs a GPU: %s", mode_names[options->mode], survey->why_not);
    if (options->memory != MEMORY_AUTO)
        return;

    if (aloud && survey->count)
        say("using GPU memory; --memory host measures the host");
    else if (aloud)
        say("using host memory (%s)", job_may_use_gpu(options) ? survey->why_not : "--transport");
    options->memory = survey->count ? MEMORY_GPU : MEMORY_HOST;
}

static void open_device(struct worker *worker)
{
    struct rank *rank = &worker->rank;
    if (rank->options->memory != MEMORY_GPU || rank->stream)
        return;
    rank->stream = device_open(worker->gpu);
    rank->kernels = kernels_load(rank->stream);
}

/* Neither the GPU's context nor the wait for the other processes is part of a library's start. */
static void start_the_clock(struct worker *worker)
{
    if (worker->rank.options->ranks)
        say_misuse("--mode create needs a process for each rank");
    open_device(worker);
    start_barrier(getenv("GYRE_ADDRESS"), count_in("GYRE_RANK"), count_in("GYRE_SIZE"));
    worker->rank.began = clock_now();
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct rank *rank = &worker->rank;
    open_device(worker);
    rank->driver->open(rank);
    worker->wrong = measure_all(rank);
    rank->driver->close(rank);
    if (rank->kernels)
        kernels_free(rank->kernels);
    return NULL;
}

static void work_side_by_side(struct worker *workers, int count)
{
    for (int i = 1; i < count; i++) {
        int code = pthread_create(&workers[i].thread, NULL, work, &workers[i]);
        if (code)
            say_fatal("cannot start a thread for rank %d: %s", i, error_describe(code));
    }
    work(&workers[0]);
    for (int i = 1; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

static struct device_survey survey_for(const struct options *options, long local_rank)
{
    if (!job_may_use_gpu(options))
        return (struct device_survey){0};
    /* Streams that share a hardware queue run in turn, and the ranks' kernels must overlap. */
    if (options->ranks > 1)
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    struct device_survey survey = device_survey();
    if (survey.count && local_rank == survey.count && !survey.mps)
        say("ranks outnumber GPUs and no MPS runs, so the times include the GPU's time slices");
    return survey;
}

int job_run(const struct driver *driver, struct options options)
{
    long local_rank = options.ranks ? 0 : find_local_rank();
    struct device_survey survey = survey_for(&options, local_rank);
    job_choose_memory(&options, &survey, local_rank == 0);

    int count = options.ranks > 0 ? options.ranks : 1;
    struct worker *workers = calloc(count, sizeof *workers);
    if (!workers)
        say_fatal("out of memory");
    for (int i = 0; i < count; i++) {
        workers[i].rank =
            (struct rank){.options = &options, .driver = driver, .rank = i, .size = options.ranks};
        workers[i].gpu = survey.count ? (int)((local_rank + i) % survey.count) : 0;
    }

    if (options.mode == MODE_CREATE)
        start_the_clock(&workers[0]);
    if (driver->init)
        driver->init(&options);
    work_side_by_side(workers, count);
    if (driver->finalize)
        driver->finalize();

    uint64_t wrong = 0;
    for (int i = 0; i < count; i++) {
        wrong = greatest(wrong, workers[i].wrong);
        if (workers[i].rank.stream)
            device_close(workers[i].gpu, workers[i].rank.stream);
    }
    if (wrong && workers[0].rank.rank == 0)
        say("%" PRIu64 " elements were wrong", wrong);
    free(workers);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
