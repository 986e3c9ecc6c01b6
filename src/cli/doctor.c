/* gyre doctor. In a job each rank writes its own part of the report, and rank 0 prints them all. */
#include "cli/clients.h"
#include "cli/command.h"
#include "cli/common/array.h"
#include "cli/common/device.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"
#include "cli/facts.h"
#include "cli/launch.h"

#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: gyre doctor [-n N] [--json]\n"
    "\n"
    "Says what this machine offers to Gyre, and which settings are in force. As the ranks of a "
    "job\n"
    "it also shows the path of each pair, why each better path was refused, and the remedy.\n"
    "\n"
    "  -n N        start N ranks on this host; without, it is a rank if a launcher started it\n"
    "  --json      one object a line\n"
    "  -h, --help  print this help\n";

enum {
    /* All ranks have met once by then, so one that is this late has failed. */
    GPU_TIMEOUT_MS = 120000
};

struct doctor {
    bool json;
    int rank; /* -1 outside a job */
    bool has_size;
    uint64_t host;
    gyre_comm *comm;
};

/* Where a survey's facts go. */
struct page {
    const struct doctor *doctor;
    FILE *out;
    struct subject subject;
    const char *known; /* lines of text that need no repeating, or NULL */
};

static bool is_about(const gyre_fact *fact, const char *topic, const char *name)
{
    return strcmp(fact->topic, topic) == 0 && strcmp(fact->name, name) == 0;
}

static bool is_known(const struct page *page, const gyre_fact *fact)
{
    if (!page->known)
        return false;
    struct text line;
    text_open(&line);
    facts_write_text(line.file, fact);
    text_close(&line);
    bool known = strstr(page->known, line.bytes) || is_about(fact, "setting", "rank") ||
                 is_about(fact, "setting", "local_rank");
    free(line.bytes);
    return known;
}

static void write_fact(const gyre_fact *fact, void *user)
{
    const struct page *page = user;
    if (page->doctor->json)
        facts_write_json(page->out, fact, page->subject);
    else if (!is_known(page, fact))
        facts_write_text(page->out, fact);
}

/* Prints each rank's text in turn, and frees it. */
static void print_all(const struct doctor *doctor, struct text *own)
{
    text_close(own);
    for (int root = 0; root < gyre_comm_size(doctor->comm); root++) {
        void *bytes = own->bytes;
        size_t length = own->length;
        require_ok(gyre_broadcast_bytes(doctor->comm, &bytes, &length, root, NULL));
        if (doctor->rank == 0 && length > 0)
            (void)fwrite(bytes, 1, length, stdout);
        if (root != doctor->rank)
            free(bytes);
    }
    free(own->bytes);
    (void)fflush(stdout);
}

/* ---- Machines ---- */

static void find_place(const gyre_fact *fact, void *user)
{
    struct doctor *doctor = user;
    bool is_number = fact->value[0] >= '0' && fact->value[0] <= '9';
    if (is_about(fact, "setting", "rank") && is_number)
        doctor->rank = (int)strtol(fact->value, NULL, 10);
    else if (is_about(fact, "setting", "size"))
        doctor->has_size = is_number;
    else if (is_about(fact, "host", "identity"))
        doctor->host = strtoull(fact->value, NULL, 16);
}

/* The caller frees the bytes. */
static struct text survey_machine(const struct doctor *doctor, const char *known)
{
    struct text text;
    text_open(&text);
    struct page page = {doctor, text.file, {doctor->rank, -1, GYRE_HOST}, known};
    require_ok(gyre_survey(write_fact, &page));
    if (gyre_local_rank() <= 0) /* once a host is enough */
        clients_survey("python3", write_fact, &page);
    text_close(&text);
    return text;
}

static void report_other_machines(const struct doctor *doctor, const struct text *first)
{
    void *known = first->bytes;
    size_t length = first->length + 1;
    require_ok(gyre_broadcast_bytes(doctor->comm, &known, &length, 0, NULL));
    struct text part;
    text_open(&part);
    if (doctor->rank > 0) {
        struct text own = survey_machine(doctor, known);
        if (!doctor->json && own.length > 0)
            (void)fprintf(part.file, "\nRank %d, where it differs from rank 0\n", doctor->rank);
        (void)fputs(own.bytes, part.file);
        free(own.bytes);
        free(known);
    }
    print_all(doctor, &part);
}

/* ---- Paths ---- */

/* The caller frees it. */
static char *survey_pair(const struct doctor *doctor, const gyre_comm *comm, struct subject pair)
{
    struct text text;
    text_open(&text);
    require_ok(gyre_comm_survey(comm, pair.peer, pair.memory, write_fact,
                                &(struct page){doctor, text.file, pair, NULL}));
    text_close(&text);
    return text.bytes;
}

static void write_heading(FILE *out, struct subject first, int last_peer)
{
    (void)fprintf(out, "\nRank %d and rank%s %d", first.rank, last_peer > first.peer ? "s" : "",
                  first.peer);
    if (last_peer > first.peer)
        (void)fprintf(out, "-%d", last_peer);
    (void)fprintf(out, ", %s memory\n", first.memory == GYRE_GPU ? "GPU" : "host");
}

/* The lower rank speaks for a pair. Neighbouring peers with the same report share an entry. */
static void report_paths(const struct doctor *doctor, const gyre_comm *comm, gyre_memory memory)
{
    struct text part;
    text_open(&part);
    struct subject next = {doctor->rank, doctor->rank + 1, memory};
    while (next.peer < gyre_comm_size(comm)) {
        struct subject first = next;
        char *report = survey_pair(doctor, comm, first);
        for (bool same = true; same && ++next.peer < gyre_comm_size(comm);) {
            char *other = survey_pair(doctor, comm, next);
            same = strcmp(report, other) == 0;
            free(other);
        }
        if (!doctor->json)
            write_heading(part.file, first, next.peer - 1);
        (void)fputs(report, part.file);
        free(report);
    }
    print_all(doctor, &part);
}

/* The ranks of a host take its GPUs in turn. Gives -1 unless all ranks have one. */
static int choose_gpu(const struct doctor *doctor)
{
    int size = gyre_comm_size(doctor->comm), local_rank = 0, with_gpus = 0;
    struct place {
        uint64_t host, gpus;
    } own = {doctor->host, (uint64_t)device_survey().count}, *all = array_zeroed(size, sizeof own);
    require_ok(gyre_allgather(doctor->comm, &own, all, sizeof own, GYRE_U8, NULL));
    for (int rank = 0; rank < size; rank++) {
        local_rank += rank < doctor->rank && all[rank].host == own.host;
        with_gpus += all[rank].gpus > 0;
    }
    free(all);
    if (doctor->rank == 0 && with_gpus > 0 && with_gpus < size)
        say("no GPU paths are tried, since only %d of %d ranks have a GPU", with_gpus, size);
    return with_gpus == size && own.gpus > 0 ? local_rank % (int)own.gpus : -1;
}

static void report_gpu_paths(const struct doctor *doctor)
{
    int gpu = choose_gpu(doctor);
    if (gpu < 0)
        return;
    device_open(gpu); /* the context lasts as long as the process */
    gyre_comm *comm = NULL;
    const char *path = NULL;
    require_ok(gyre_comm_create(GYRE_COMM_SPEC(.name = "doctor-gpu", .use_gpu = 1), &comm,
                                GYRE_OPTS(.timeout_ms = GPU_TIMEOUT_MS)));
    /* If it cannot carry GPU buffers, all ranks know, and rank 0 has warned. */
    if (gyre_comm_path(comm, doctor->rank, GYRE_GPU, &path) == GYRE_OK)
        report_paths(doctor, comm, GYRE_GPU);
    require_ok(gyre_comm_destroy(comm));
}

/* ---- The command ---- */

static void examine(bool json)
{
    struct doctor doctor = {.json = json, .rank = -1};
    require_ok(gyre_init(NULL));
    require_ok(gyre_survey(find_place, &doctor));
    if (!doctor.has_size)
        doctor.rank = -1;

    /* This comes first, so that it is there even if the ranks never meet. */
    struct text first = {0};
    if (doctor.rank <= 0) {
        first = survey_machine(&doctor, NULL);
        if (!json)
            printf("%s, Gyre %s\n", doctor.rank == 0 ? "Rank 0" : "This machine", gyre_version());
        (void)fputs(first.bytes, stdout);
        (void)fflush(stdout);
    }
    if (doctor.rank >= 0) {
        require_ok(gyre_comm_create(GYRE_COMM_SPEC(.name = "doctor"), &doctor.comm, NULL));
        report_other_machines(&doctor, &first);
        report_paths(&doctor, doctor.comm, GYRE_HOST);
        report_gpu_paths(&doctor);
        require_ok(gyre_comm_destroy(doctor.comm));
    }
    free(first.bytes);
    require_ok(gyre_finalize());
}

int command_doctor(int argc, char **argv)
{
    int ranks = 0, json = false;
    const struct option flags[] = {
        {"json", no_argument, &json, true}, {"help", no_argument, NULL, 'h'}, {0}};
    say_as("gyre doctor");
    for (int flag; (flag = flag_next(argc, argv, ":n:h", flags, help)) != -1;) {
        if (flag == 'n')
            ranks = flag_ranks("-n", optarg);
    }
    flag_end(argv[optind]);
    if (ranks) {
        char *words[] = {launch_own_program(), "doctor", json ? "--json" : NULL, NULL};
        return launch_job(&(struct launch){
            .ranks = ranks, .program = words[0], .arguments = words, .grace = LAUNCH_GRACE});
    }
    examine(json);
    if (ferror(stdout))
        say_fatal("cannot write the report");
    return EXIT_SUCCESS;
}
