/* gyre trace. */
#include "cli/command.h"

#include "base/util.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"
#include "cli/trace/views.h"
#include "cli/trace/warning.h"
#include "config/config.h"

#include <unistd.h>

static const char help[] =
    "Usage: gyre trace summary PREFIX [--json]\n"
    "       gyre trace perfetto PREFIX -o FILE\n"
    "       gyre trace chakra PREFIX -o PREFIX\n"
    "\n"
    "Reads the files PREFIX.RANK" TRACE_SUFFIX " that a job wrote under GYRE_TRACE=PREFIX.\n"
    "\n"
    "  summary     time by operation and size, and which rank arrives last\n"
    "  perfetto    one time line for all ranks, to open at ui.perfetto.dev\n"
    "  chakra      MLCommons Chakra files and ASTRA-sim's file of groups, also for gyre replay\n"
    "\n"
    "  -o NAME     where to write; for perfetto, - is the standard output\n"
    "  --run K     if several runs used the prefix, the Kth oldest; the default is the latest\n"
    "  --json      print one JSON object a line, not tables\n"
    "  -h, --help  print this help\n";

enum view {
    VIEW_SUMMARY,
    VIEW_PERFETTO,
    VIEW_CHAKRA
};

struct request {
    enum view view;
    const char *prefix, *output;
    uint32_t run;
    int json;
};

static struct request parse(int argc, char **argv)
{
    static const char *const views[] = {"summary", "perfetto", "chakra"};
    struct request request = {0};
    const struct option flags[] = {{"run", required_argument, NULL, 'R'},
                                   {"json", no_argument, &request.json, true},
                                   {"help", no_argument, NULL, 'h'},
                                   {0}};
    for (int flag; (flag = flag_next(argc, argv, ":o:h", flags, help)) != -1;) {
        if (flag == 'o')
            request.output = optarg;
        else if (flag == 'R')
            request.run = (uint32_t)flag_ranks("--run", optarg);
    }
    if (optind == argc)
        say_misuse("name what to make: summary, perfetto or chakra");
    request.view = flag_choice("the first argument", argv[optind], views, COUNT_OF(views));
    if (optind + 1 == argc)
        say_misuse("name the trace: the prefix that GYRE_TRACE had");
    flag_end(argv[optind + 2]);
    request.prefix = argv[optind + 1];
    if (request.view != VIEW_SUMMARY && !request.output)
        say_misuse("%s needs -o, to say where to write", views[request.view]);
    if (request.view != VIEW_SUMMARY && request.json)
        say_misuse("%s takes no --json", views[request.view]);
    return request;
}

static void write_view(const struct request *request, const struct recording *recording)
{
    if (request->view == VIEW_CHAKRA) {
        chakra_export(request->output, recording);
        return;
    }
    const char *path = request->output ? request->output : "-";
    FILE *out = paths_create(path);
    if (request->view == VIEW_SUMMARY)
        summary_write(out, recording, request->json);
    else
        perfetto_write(out, recording);
    paths_close(out, path);
}

int command_trace(int argc, char **argv)
{
    say_as("gyre trace");
    struct request request = parse(argc, argv);
    const struct config *config = NULL;
    struct error error;
    if (config_load(environ, NULL, &config, &error) != GYRE_OK)
        say_fatal("%s", error.text);
    warning_set_level(config->log);
    config_free(config);

    path_list paths = {0};
    paths_find_one(&paths, request.prefix, TRACE_SUFFIX);
    paths_find(&paths, request.prefix, TRACE_SUFFIX, true);
    if (paths.count == 0)
        say_fatal("there is no %s.RANK" TRACE_SUFFIX "; a job writes those under GYRE_TRACE=%s",
                  request.prefix, request.prefix);
    struct recording recording;
    gyre_status status = recording_load(&recording, &paths, request.run, &error);
    warning_flush();
    if (status != GYRE_OK)
        say_fatal("%s", error.text);
    if (recording.runs > 1 && !request.run)
        say("the files hold %u runs, and this is the latest; --run chooses another",
            recording.runs);
    write_view(&request, &recording);
    warning_flush();
    recording_free(&recording);
    paths_free(&paths);
    return EXIT_SUCCESS;
}
