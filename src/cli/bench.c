/* gyre bench: decides where the ranks run. The measuring is in bench/. */
#include "bench/job.h"
#include "cli/command.h"
#include "cli/common/array.h"
#include "cli/common/say.h"
#include "cli/launch.h"

#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "Usage: gyre bench OP [-n N] [OPTION...]\n"
    "\n"
    "Times an operation at several sizes, and checks its results on random data. With -n it "
    "starts\n"
    "N ranks on this host; without, it is one rank of a launcher's job.\n";

/* Runs this same command as each rank, with the choice of memory made. */
static int launch_ranks(const struct options *options, int argc, char **argv)
{
    char *program = launch_own_program();
    char **words = array_zeroed(argc + 5, sizeof *words);
    size_t count = 0;
    words[count++] = program;
    for (int i = 0; i < argc; i++)
        if (strcmp(argv[i], "--") != 0)
            words[count++] = argv[i];
    words[count++] = "--as-rank";
    words[count++] = "--memory";
    words[count] = (char *)memory_names[options->memory];

    int status = launch_job(&(struct launch){.ranks = options->ranks,
                                             .hosts = options->hosts,
                                             .program = program,
                                             .arguments = words,
                                             .grace = LAUNCH_GRACE});
    free(words);
    return status;
}

int command_bench(int argc, char **argv)
{
    say_as("gyre bench");
    struct options options = options_parse(argc, argv, introduction);
    if (!options.ranks)
        return job_run(&gyre_driver, options);

    struct device_survey survey = {0};
    if (job_may_use_gpu(&options))
        survey = launch_survey_gpus();
    job_choose_memory(&options, &survey, true);

    if (options.memory == MEMORY_GPU && options.ranks > survey.count) {
        /* A process is on one host, and starts the library once. */
        bool threads = !survey.mps && options.hosts <= 1 && options.mode != MODE_CREATE;
        const char *how = survey.mps ? "as processes under MPS" : "as processes, in time slices";
        say("%d ranks share %d GPU%s, %s", options.ranks, survey.count, survey.count > 1 ? "s" : "",
            threads ? "as threads of one process, since no MPS runs" : how);
        if (threads)
            return job_run(&gyre_driver, options);
    }
    return launch_ranks(&options, argc, argv);
}
