#include "bench/options.h"

#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"
#include "bench/cells.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SIZES "8,1K,16K,256K,4M,64M"

const char *const memory_names[MEMORY_CHOICES] = {"host", "gpu", "auto"};
const char *const buffers_names[BUFFERS_CHOICES] = {"plain", "alloc"};
const char *const mode_names[MODE_COUNT] = {"wait", "callback", "graph", "chain", "create"};

static const char help[] =
    "OP is allreduce, broadcast, reduce, allgather, reducescatter, alltoall, gather, scatter,\n"
    "barrier, pingpong, sendrecv, rmsnorm, moe or kv, or several with commas between them.\n"
    "\n"
    "  --memory WHERE    host, gpu, or auto: the GPU if there is one (default)\n"
    "  --buffers KIND    plain (default), or alloc: from the library's own allocator\n"
    "  --hosts K         with -n: pretend that the ranks are on K hosts\n"
    "  --transport PATH  auto (default), shm, tcp or rdma\n"
    "  --dtype TYPE     " DTYPE_NAMES "\n"
    "                    (default f32, or bf16 with rmsnorm or moe)\n"
    "  --op REDUCTION   " REDUCTION_NAMES " (default sum)\n"
    "  --sizes LIST      bytes in the largest buffer, one row each (default " DEFAULT_SIZES ")\n"
    "  --shapes LIST     in their place: for rmsnorm and moe TOKENSxELEMENTS, such as 16x4096;\n"
    "                    for kv BLOCKSxBYTES, such as 2048x64K\n"
    "  --cells LIST      in place of OP and both: rows as OP:SIZE or rmsnorm:SHAPE; with --mode\n"
    "                    graph, one that ends in :chain is timed in a chain\n"
    "  --baseline        with rmsnorm, moe and kv, also time what a program does without them\n"
    "  --mode MODE       wait: blocking calls, or GPU launches back to back (default)\n"
    "                    callback: from one call to its callback\n"
    "                    graph: GPU calls replayed in a CUDA graph\n"
    "                    chain: in a graph, what a call adds between two kernels\n"
    "                    create: starting the library, creating a communicator and its first call\n"
    "  --time DURATION   how long to run for each row's mean (default 100ms)\n"
    "  --quick           make one pass of shorter bursts, and check only its last call\n"
    "  --burst CALLS     the most GPU calls in a graph, or before a wait (default and limit 200)\n"
    "  --idle DURATION   also time the first call after so long a pause\n"
    "  --json            print one JSON object a row, not a table\n"
    "  -h, --help        print this help\n"
    "\n"
    "The exit status is 1 if a result was wrong or a call failed, and 2 for a bad option.\n";

static const struct option flags[] = {{"memory", required_argument, NULL, 'M'},
                                      {"buffers", required_argument, NULL, 'B'},
                                      {"hosts", required_argument, NULL, 'H'},
                                      {"transport", required_argument, NULL, 'P'},
                                      {"dtype", required_argument, NULL, 'D'},
                                      {"op", required_argument, NULL, 'O'},
                                      {"sizes", required_argument, NULL, 'S'},
                                      {"mode", required_argument, NULL, 'W'},
                                      {"time", required_argument, NULL, 'T'},
                                      {"idle", required_argument, NULL, 'I'},
                                      {"json", no_argument, NULL, 'J'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"shapes", required_argument, NULL, 'A'},
                                      {"baseline", no_argument, NULL, 'L'},
                                      {"burst", required_argument, NULL, 'U'},
                                      {"cells", required_argument, NULL, 'C'},
                                      {"quick", no_argument, NULL, 'Q'},
                                      {"as-rank", no_argument, NULL, 'R'},
                                      {0}};

bool options_include(const struct options *options, enum operation_kind kind)
{
    for (size_t i = 0; i < options->operation_count; i++)
        if (options->operations[i] == kind)
            return true;
    return false;
}

/* The first of an inference server's operations among those chosen, or NULL. */
static const struct operation *find_shaped(const struct options *options)
{
    for (size_t i = 0; i < options->operation_count; i++)
        if (operations[options->operations[i]].shaping)
            return &operations[options->operations[i]];
    return NULL;
}

void options_refuse_shaped(const struct options *options)
{
    const struct operation *shaped = find_shaped(options);
    if (shaped)
        say_misuse("this does not measure %s", shaped->name);
}

gyre_dtype options_dtype(const struct options *options, enum operation_kind kind)
{
    const struct shaping *shaping = operations[kind].shaping;
    return shaping && shaping->is_untyped ? GYRE_U8 : options->dtype;
}

char *options_copy_text(const char *text)
{
    char *copy = strdup(text);
    if (!copy)
        say_fatal("out of memory");
    return copy;
}

static void add_forms(struct options *options, const char *name)
{
    for (enum operation_kind kind = 0; kind < OPERATION_KINDS; kind++) {
        if (strcmp(operations[kind].name, name) != 0)
            continue;
        if (options_include(options, kind))
            say_misuse("%s is named twice", name);
        if (options->baseline || !operations[kind].is_baseline)
            options->operations[options->operation_count++] = kind;
    }
}

static void parse_operations(struct options *options, const char *list)
{
    char *copy = options_copy_text(list);
    for (char *rest = copy; rest;)
        add_forms(options, operations[operation_named(strsep(&rest, ","))].name);
    free(copy);
}

/* Only the names; cells.c reads the rest. */
static void parse_operations_of_cells(struct options *options)
{
    char *copy = options_copy_text(options->cells);
    for (char *rest = copy; rest;) {
        char *cell = strsep(&rest, ",");
        enum operation_kind kind = operation_named(strsep(&cell, ":"));
        if (operations[kind].shaping && kind != OPERATION_RMSNORM)
            say_misuse("--cells does not take %s", operations[kind].name);
        if (!options_include(options, kind))
            options->operations[options->operation_count++] = kind;
    }
    free(copy);
}

static gyre_dtype parse_dtype(const char *text)
{
    const char *names[DTYPE_COUNT];
    for (size_t i = 0; i < DTYPE_COUNT; i++)
        names[i] = dtype_name((gyre_dtype)i);
    return (gyre_dtype)flag_choice("--dtype", text, names, DTYPE_COUNT);
}

static gyre_op parse_op(const char *text)
{
    const char *names[OP_COUNT];
    for (size_t i = 0; i < OP_COUNT; i++)
        names[i] = op_name((gyre_op)i);
    return (gyre_op)flag_choice("--op", text, names, OP_COUNT);
}

static const char *parse_transport(const char *text)
{
    static const char *const names[] = {"auto", "shm", "tcp", "rdma"};
    size_t choice = flag_choice("--transport", text, names, COUNT_OF(names));
    return choice ? names[choice] : NULL;
}

size_t options_read_size(const struct options *options, const char *flag, const char *text)
{
    size_t bytes = flag_size(flag, text), element_bytes = dtype_bytes(options->dtype);
    assert(element_bytes);
    if (bytes % element_bytes)
        say_misuse("%s: %zu bytes is not a whole number of %s elements", flag, bytes,
                   dtype_name(options->dtype));
    return bytes;
}

static void parse_sizes(struct options *options, const char *list)
{
    char *copy = options_copy_text(list);
    for (char *rest = copy; rest;) {
        size_t bytes = options_read_size(options, "--sizes", strsep(&rest, ","));
        if (options->size_count == MAX_SIZES)
            say_misuse("--sizes takes at most %d sizes", MAX_SIZES);
        options->sizes[options->size_count++] = bytes;
    }
    free(copy);
}

static void check_operation(const struct options *options, enum operation_kind kind)
{
    const struct operation *operation = &operations[kind];
    gyre_dtype dtype = options->dtype;
    if (options->op != GYRE_SUM && (!operation->reduces || operation->shaping))
        say_misuse("%s takes no --op", operation->name);
    if (!dtype_takes(dtype, options->op))
        say_misuse("there is no \"%s\" of %s", op_name(options->op), dtype_name(dtype));
    if (kind == OPERATION_RMSNORM && dtype != GYRE_F16 && dtype != GYRE_BF16 && dtype != GYRE_F32)
        say_misuse("rmsnorm takes f16, bf16 or f32");
    if (operation_is_transfer(operation) && options->mode >= MODE_GRAPH)
        say_misuse("kv takes --mode wait or callback");
    if (kind == OPERATION_BARRIER && options->quick)
        say_misuse("--quick cannot check a barrier");
}

static void check_together(const struct options *options, bool started_by_us)
{
    if (mode_has_graph(options->mode) && options->memory == MEMORY_HOST)
        say_misuse("--mode %s needs --memory gpu", mode_names[options->mode]);
    if (options->time == 0 || options->time > 3600 * SECOND)
        say_misuse("--time must be above 0 and at most an hour");
    if (options->hosts > options->ranks && !started_by_us)
        say_misuse("--hosts %d needs -n with at least as many ranks", options->hosts);
    if (options->idle > 3600 * SECOND)
        say_misuse("--idle must be at most an hour");
    for (size_t i = 0; i < options->operation_count; i++)
        check_operation(options, options->operations[i]);
    size_t count = 0;
    free(cells_list(options, 1, &count));
    if (options->mode == MODE_CREATE && count > 1)
        say_misuse("--mode create times one call: name one operation, and one size in --sizes");
    if (options->quick && (options->idle || !mode_has_graph(options->mode)))
        say_misuse("--quick needs --mode graph or chain, and takes no --idle");
    if ((options->shapes || options->baseline) && !find_shaped(options))
        say_misuse("--shapes and --baseline are for rmsnorm, moe and kv");
    if (options->mode >= MODE_CHAIN && options->idle)
        say_misuse("--mode %s takes no --idle", mode_names[options->mode]);
}

/* What is left once the flags are read. `dtype` and `sizes` are NULL where they were not given. */
static void parse_work(struct options *options, char **words, const char *dtype, const char *sizes)
{
    if (options->cells) {
        if (words[0] || sizes || options->shapes || options->baseline)
            say_misuse("--cells takes no OP, --sizes, --shapes or --baseline");
        parse_operations_of_cells(options);
    } else {
        if (!words[0])
            say_misuse("name the operation to measure, such as allreduce");
        parse_operations(options, words[0]);
        flag_end(words[1]);
    }
    bool has_tokens =
        options_include(options, OPERATION_RMSNORM) || options_include(options, OPERATION_MOE);
    options->dtype = parse_dtype(dtype ? dtype : has_tokens ? "bf16" : "f32");
    options->has_sizes = sizes != NULL;
    parse_sizes(options, sizes ? sizes : DEFAULT_SIZES);
}

struct options options_parse(int argc, char **argv, const char *introduction)
{
    struct options options = {.memory = MEMORY_AUTO, .time = 100 * MILLISECOND};
    const char *dtype = NULL, *sizes = NULL;
    bool started_by_us = false;
    char usage[2 * sizeof help];
    (void)snprintf(usage, sizeof usage, "%s\n%s", introduction, help);

    for (int flag; (flag = flag_next(argc, argv, ":n:h", flags, usage)) != -1;) {
        switch (flag) {
        case 'n':
            options.ranks = flag_ranks("-n", optarg);
            break;
        case 'R': /* -n adds this to the command line of the ranks that it starts */
            options.ranks = 0;
            started_by_us = true;
            break;
        case 'H':
            options.hosts = flag_ranks("--hosts", optarg);
            break;
        case 'B':
            options.buffers = flag_choice("--buffers", optarg, buffers_names, BUFFERS_CHOICES);
            break;
        case 'M':
            options.memory = flag_choice("--memory", optarg, memory_names, MEMORY_CHOICES);
            break;
        case 'P':
            options.transport = parse_transport(optarg);
            break;
        case 'D':
            dtype = optarg;
            break;
        case 'O':
            options.op = parse_op(optarg);
            break;
        case 'S':
            sizes = optarg;
            break;
        case 'A':
            options.shapes = optarg;
            break;
        case 'C':
            options.cells = optarg;
            break;
        case 'Q':
            options.quick = true;
            break;
        case 'L':
            options.baseline = true;
            break;
        case 'W':
            options.mode = flag_choice("--mode", optarg, mode_names, MODE_COUNT);
            break;
        case 'T':
            options.time = flag_duration("--time", optarg);
            break;
        case 'I':
            options.idle = flag_duration("--idle", optarg);
            break;
        case 'U':
            options.burst = flag_count("--burst", optarg, MAX_BURST_CALLS);
            break;
        case 'J':
            options.json = true;
            break;
        }
    }

    parse_work(&options, argv + optind, dtype, sizes);
    check_together(&options, started_by_us);
    return options;
}
