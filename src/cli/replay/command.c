/* gyre replay: reads the trace, decides where the ranks run, and reports. */
#include "cli/command.h"

#include "base/util.h"
#include "cli/common/device.h"
#include "cli/common/flag.h"
#include "cli/common/json.h"
#include "cli/common/say.h"
#include "cli/launch.h"
#include "cli/replay/player.h"
#include "cli/replay/workload.h"
#include "cli/trace/chakra.h"
#include "cli/trace/paths.h"
#include "cli/trace/times.h"
#include "cli/trace/warning.h"
#include "config/config.h"

#include <inttypes.h>
#include <unistd.h>

static const char help[] =
    "Usage: gyre replay PREFIX [-n N] [OPTION...]\n"
    "\n"
    "Runs the communication of a Chakra trace on Gyre in the order of its dependencies, and "
    "reports\n"
    "times by operation. It reads PREFIX.RANK.et or PREFIX.RANK.et.gz. If there is only rank 0's\n"
    "file, or PREFIX is the name of one file, all ranks follow that.\n"
    "\n"
    "  -n N            start N ranks on this host; the default is one for each file, or to be one\n"
    "                  rank of a launcher's job\n"
    "  --memory WHERE  host (default) or gpu\n"
    "  --groups FILE   ASTRA-sim's file of groups (default PREFIX" CHAKRA_GROUPS_SUFFIX
    ", if it is there)\n"
    "  --warm-up       run the trace twice, and time the second\n"
    "  --json          print one JSON object a line, not a table\n"
    "  -h, --help      print this help\n";

struct request {
    const char *prefix, *groups;
    int ranks;
    bool on_gpu;
    int warm_up, json;
    int schedule_fd; /* in a rank that -n has started; else 0 */
};

static struct request parse(int argc, char **argv)
{
    struct request request = {0};
    const struct option flags[] = {{"memory", required_argument, NULL, 'M'},
                                   {"groups", required_argument, NULL, 'G'},
                                   {"warm-up", no_argument, &request.warm_up, true},
                                   {"json", no_argument, &request.json, true},
                                   {"help", no_argument, NULL, 'h'},
                                   {"as-rank", required_argument, NULL, 'R'},
                                   {0}};
    const char *memories[] = {memory_name(false), memory_name(true)};
    for (int flag; (flag = flag_next(argc, argv, ":n:h", flags, help)) != -1;) {
        switch (flag) {
        case 'n':
            request.ranks = flag_ranks("-n", optarg);
            break;
        case 'M':
            request.on_gpu = flag_choice("--memory", optarg, memories, COUNT_OF(memories));
            break;
        case 'G':
            request.groups = optarg;
            break;
        case 'R':
            request.schedule_fd = (int)flag_size("--as-rank", optarg);
            break;
        }
    }
    if (optind == argc)
        say_misuse("name the trace: the prefix of its files PREFIX.RANK" CHAKRA_SUFFIX);
    flag_end(argv[optind + 1]);
    request.prefix = argv[optind];
    return request;
}

/* ---- Reading ---- */

static path_list find_files(const char *prefix)
{
    static const char *const suffixes[] = {CHAKRA_SUFFIX, CHAKRA_SUFFIX ".gz"};
    path_list files = {0};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        paths_find_one(&files, prefix, suffixes[i]);
        paths_find(&files, prefix, suffixes[i], false);
    }
    if (files.count == 0) {
        paths_find(&files, prefix, TRACE_SUFFIX, true);
        say_fatal("there is no %s.0" CHAKRA_SUFFIX " or %s.0" CHAKRA_SUFFIX ".gz%s", prefix, prefix,
                  files.count ? "; make it from Gyre's own trace with `gyre trace chakra`" : "");
    }
    for (uint32_t i = 0; i < files.count; i++) {
        if (files.at[i].number < i)
            say_fatal("both %s and %s are rank %u; remove one", files.at[i - 1].path,
                      files.at[i].path, i - 1);
        if (files.at[i].number > i)
            say_fatal("%s is there, but rank %u has no file", files.at[i].path, i);
    }
    return files;
}

static gyre_status read_workload(struct workload *workload, const path_list *files,
                                 const struct request *request, struct error *error)
{
    for (uint32_t i = 0; i < files->count; i++)
        if (workload_read(workload, files->at[i].path, error) != GYRE_OK)
            return error->status;
    char *beside = paths_format("%s" CHAKRA_GROUPS_SUFFIX, request->prefix);
    const char *groups = request->groups;
    if (!groups && files->count > 1 && access(beside, F_OK) == 0)
        groups = beside;
    gyre_status status = workload_form_groups(workload, groups, error);
    free(beside);
    return status;
}

static struct schedule load(const struct request *request, bool aloud)
{
    path_list files = find_files(request->prefix);
    struct workload workload = {.ranks = request->ranks ? (uint32_t)request->ranks : files.count};
    workload.is_lone = files.count < workload.ranks;
    if (files.count > MAX_RANKS || (files.count > 1 && files.count != workload.ranks))
        say_fatal("the trace has %u ranks, and cannot run on %u; all ranks can follow %s, if you "
                  "name that file",
                  files.count, (unsigned)least(workload.ranks, MAX_RANKS), files.at[0].path);
    if (workload.is_lone && request->groups)
        say_misuse("--groups needs a file for each rank");
    if (workload.is_lone && aloud)
        say("all %u ranks follow %s, and every group has them all", workload.ranks,
            files.at[0].path);

    struct schedule schedule;
    struct error error;
    gyre_status status = read_workload(&workload, &files, request, &error);
    if (status == GYRE_OK)
        status = schedule_make(&schedule, &workload, &error);
    warning_flush();
    if (status != GYRE_OK)
        say_fatal("%s", error.text);
    if (schedule.head->shape.steps == 0)
        say_fatal("%s has no communication that can be replayed", request->prefix);
    schedule.head->warms_up = request->warm_up;
    workload_free(&workload);
    paths_free(&files);
    return schedule;
}

/* ---- Running ---- */

static int count_gpus(const struct request *request)
{
    if (!request->on_gpu)
        return 0;
    struct device_survey survey = device_survey();
    if (!survey.count)
        say_fatal("--memory gpu needs a GPU: %s", survey.why_not);
    return survey.count;
}

/* Without MPS, processes that share a GPU take turns of milliseconds. */
static bool suits_processes(int ranks)
{
    struct device_survey survey = launch_survey_gpus();
    return survey.count >= ranks || (survey.count > 0 && survey.mps);
}

static void run_as_threads(const struct schedule *schedule, const struct request *request)
{
    /* Streams that share a hardware queue run in turn, and the ranks' kernels must overlap. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    int ranks = (int)schedule->head->shape.ranks, gpus = count_gpus(request);
    say("%d ranks share %d GPU%s, as threads of one process, since no MPS runs", ranks, gpus,
        gpus > 1 ? "s" : "");
    player_run(schedule, (struct local_ranks){.rank_count = ranks, .gpu_count = gpus});
}

/* Better than to have the kernel choose a process to kill. */
static void check_room(const struct schedule *schedule)
{
    uint64_t needed = 0, room = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
    for (size_t rank = 0; rank < schedule->head->shape.ranks; rank++)
        needed += schedule->parts[rank].in_bytes + schedule->parts[rank].out_bytes;
    if (needed > room)
        say_fatal("the ranks need %" PRIu64 " MiB of buffers, and this host has %" PRIu64 " MiB",
                  needed / MIB, room / MIB);
}

static int run_all_ranks(const struct schedule *schedule, const struct request *request)
{
    int ranks = (int)schedule->head->shape.ranks;
    if (!request->on_gpu) {
        check_room(schedule);
    } else if (!suits_processes(ranks)) {
        run_as_threads(schedule, request);
        return EXIT_SUCCESS;
    }
    struct phrase fd = phrase_of("%d", schedule->fd);
    char *words[] = {launch_own_program(),
                     "replay",
                     "--as-rank",
                     fd.text,
                     "--memory",
                     (char *)memory_name(request->on_gpu),
                     "--",
                     (char *)request->prefix,
                     NULL};
    return launch_job(&(struct launch){
        .ranks = ranks, .program = words[0], .arguments = words, .grace = LAUNCH_GRACE});
}

static void report(const struct schedule *schedule, const struct request *request)
{
    struct schedule_shape shape = schedule->head->shape;
    sample_list samples = {0};
    uint64_t calls = 0, elapsed = 0;
    for (size_t rank = 0; rank < shape.ranks; rank++) {
        const struct part *part = &schedule->parts[rank];
        elapsed = greatest(elapsed, schedule->times[shape.times + rank]);
        for (size_t i = 0; i < part->step_count; i++) {
            const struct step *step = &schedule->steps[part->first_step + i];
            const struct schedule_group *group = &schedule->groups[step->group];
            bool counts = !trace_is_collective(step->kind) ||
                          schedule->places[step->group * shape.ranks + rank] == 0;
            ARRAY_ADD(samples, (struct sample){group->name, step->bytes,
                                               schedule->times[part->first_time + i], group->size,
                                               step->kind, request->on_gpu, step->varied, counts});
            calls += counts;
        }
    }
    const char *memory = memory_name(request->on_gpu);
    if (!request->json)
        printf("gyre replay: %" PRIu64 " call%s on %" PRIu64 " rank%s, %s memory, %.3f ms\n\n",
               calls, calls == 1 ? "" : "s", shape.ranks, shape.ranks == 1 ? "" : "s", memory,
               (double)elapsed / 1e6);
    times_print(stdout, &samples, request->json);
    if (request->json) {
        struct json json = json_start(stdout);
        json_uint(&json, "ranks", shape.ranks);
        json_text(&json, "memory", memory);
        json_uint(&json, "all_calls", calls);
        json_fixed(&json, "elapsed_us", (double)elapsed / 1e3, 3);
        json_finish(&json);
    }
    paths_close(stdout, "-");
}

int command_replay(int argc, char **argv)
{
    say_as("gyre replay");
    struct request request = parse(argc, argv);
    const struct config *config = NULL;
    struct error error;
    log_mute(true); /* each rank's gyre_init warns of what is odd in the environment */
    if (config_load(environ, NULL, &config, &error) != GYRE_OK)
        say_fatal("%s", error.text);
    log_mute(false);
    bool is_rank = !request.ranks && config->size != CONFIG_UNSET && config->rank != CONFIG_UNSET;
    int rank = is_rank ? config->rank : 0, status = EXIT_SUCCESS;
    int local_rank = config->local_size == CONFIG_UNSET ? rank : rank % config->local_size;
    if (config->local_rank != CONFIG_UNSET)
        local_rank = config->local_rank;
    request.ranks = is_rank ? config->size : request.ranks;
    warning_set_level(rank == 0 ? config->log : LOG_OFF);
    config_free(config);

    struct schedule schedule =
        request.schedule_fd ? schedule_open(request.schedule_fd) : load(&request, rank == 0);
    if (is_rank)
        player_run(&schedule, (struct local_ranks){.first_rank = rank,
                                                   .rank_count = 1,
                                                   .first_gpu = local_rank,
                                                   .gpu_count = count_gpus(&request),
                                                   .has_launcher = !request.schedule_fd});
    else
        status = run_all_ranks(&schedule, &request);
    if (status == EXIT_SUCCESS && rank == 0 && !request.schedule_fd)
        report(&schedule, &request);
    schedule_free(&schedule);
    return status;
}
