#include "bench/options.h"

#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SIZES "8,1K,16K,256K,4M,64M"
#define MAX_WIDTH (1 << 26) /* so that no buffer's size overflows */

const char *const memory_names[MEMORY_CHOICES] = {"host", "gpu", "auto"};
const char *const buffers_names[BUFFERS_CHOICES] = {"plain", "alloc"};
const char *const mode_names[MODE_COUNT] = {"wait", "callback", "graph", "create"};

static const char help[] =
    "OP is allreduce, broadcast, reduce, allgather, reducescatter, alltoall, gather, scatter,\n"
    "barrier, pingpong, rmsnorm, moe or kv, or several with commas between them.\n"
    "\n"
    "  --memory WHERE    host, gpu, or auto: the GPU if there is one (default)\n"
    "  --buffers KIND    plain (default), or alloc: from the library's own allocator\n"
    "  --hosts K         with -n: pretend that the ranks are on K hosts\n"
    "  --transport PATH  auto (default), shm, tcp or rdma\n"
    "  --dtype TYPE      i8, u8, i32, u32, i64, u64, f16, f32 (default), f64, bf16, f8e4m3, "
    "f8e5m2\n"
    "                    (with rmsnorm or moe the default is bf16)\n"
    "  --op REDUCTION    sum (default), prod, max, min or avg\n"
    "  --sizes LIST      bytes in the largest buffer, one row each (default " DEFAULT_SIZES ")\n"
    "  --shapes LIST     in their place: for rmsnorm and moe TOKENSxELEMENTS, such as 16x4096;\n"
    "                    for kv BLOCKSxBYTES, such as 2048x64K\n"
    "  --baseline        with those three, also time what a program would do without them\n"
    "  --mode MODE       wait: blocking calls, or GPU launches back to back (default)\n"
    "                    callback: from one call to its callback\n"
    "                    graph: GPU calls replayed in a CUDA graph\n"
    "                    create: starting the library, creating a communicator and its first call\n"
    "  --time DURATION   how long to run for each row's mean (default 100ms)\n"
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
                                      {"as-rank", no_argument, NULL, 'R'},
                                      {0}};

static const char *parse_operation(const char *text)
{
    const char *names[OPERATION_KINDS];
    size_t count = 0;
    for (size_t i = 0; i < OPERATION_KINDS; i++)
        if (i == 0 || strcmp(operations[i].name, names[count - 1]) != 0)
            names[count++] = operations[i].name;
    return names[flag_choice("OP", text, names, count)];
}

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

static char *copy_of(const char *text)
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
    char *copy = copy_of(list);
    for (char *rest = copy; rest;)
        add_forms(options, parse_operation(strsep(&rest, ",")));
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

static void parse_sizes(struct options *options, const char *list)
{
    char *copy = copy_of(list);
    options->element_bytes = dtype_bytes(options->dtype);
    assert(options->element_bytes);
    for (char *rest = copy; rest;) {
        size_t bytes = flag_size("--sizes", strsep(&rest, ","));
        if (bytes % options->element_bytes)
            say_misuse("--sizes: %zu bytes is not a whole number of %s elements", bytes,
                       dtype_name(options->dtype));
        if (options->size_count == MAX_SIZES)
            say_misuse("--sizes takes at most %d sizes", MAX_SIZES);
        options->sizes[options->size_count++] = bytes;
    }
    free(copy);
}

/* ---- Shapes ---- */

static size_t parse_shapes(const char *list, struct shape *shapes)
{
    size_t count = 0;
    char *copy = copy_of(list);
    for (char *rest = copy; rest; count++) {
        char *width = strsep(&rest, ",");
        const char *rows = strsep(&width, "x");
        if (!width)
            say_misuse("--shapes takes shapes such as 16x4096, not \"%s\"", rows);
        if (count == MAX_SIZES)
            say_misuse("--shapes takes at most %d shapes", MAX_SIZES);
        shapes[count] = (struct shape){flag_size("--shapes", rows), flag_size("--shapes", width)};
    }
    free(copy);
    return count;
}

/* Sizes grow to whole rows, or where a buffer has a block for each rank, to whole elements. */
static struct shape fit_size(const struct operation *operation, size_t elements, int ranks)
{
    if (!operation->shaping)
        return (struct shape){1, divide_up(elements, operation_most_blocks(operation, ranks))};
    size_t width = least(greatest(elements, 1), operation->shaping->width);
    return (struct shape){greatest(divide_up(elements, width), 1), width};
}

size_t options_list_shapes(const struct options *options, enum operation_kind kind, int ranks,
                           struct shape shapes[MAX_SIZES])
{
    const struct operation *operation = &operations[kind];
    if (kind == OPERATION_BARRIER) {
        shapes[0] = (struct shape){0, 0};
        return 1;
    }
    if (operation->shaping && (options->shapes || !options->has_sizes))
        return parse_shapes(options->shapes ? options->shapes : operation->shaping->shapes, shapes);
    size_t element_bytes = dtype_bytes(options_dtype(options, kind));
    assert(element_bytes);
    for (size_t i = 0; i < options->size_count; i++)
        shapes[i] = fit_size(operation, options->sizes[i] / element_bytes, ranks);
    return options->size_count;
}

static void check_shape(const struct options *options, enum operation_kind kind, struct shape shape)
{
    if (!shape.rows || shape.rows > GYRE_MAX_BLOCKS || !shape.width || shape.width > MAX_WIDTH)
        say_misuse("%s takes 1 to %d rows, 1 to %d wide, not %zux%zu", operations[kind].name,
                   GYRE_MAX_BLOCKS, MAX_WIDTH, shape.rows, shape.width);
    if (kind == OPERATION_UNFUSED && (options->dtype != GYRE_BF16 || shape.width % 8))
        say_misuse("the baseline of rmsnorm takes bf16, and rows of a multiple of 8 elements");
}

/* ---- Together ---- */

static void check_operation(const struct options *options, enum operation_kind kind)
{
    const struct operation *operation = &operations[kind];
    gyre_dtype dtype = options->dtype;
    if (options->op != GYRE_SUM && (!operation->reduces || operation->shaping))
        say_misuse("%s takes no --op", operation->name);
    if (kind == OPERATION_RMSNORM && dtype != GYRE_F16 && dtype != GYRE_BF16 && dtype != GYRE_F32)
        say_misuse("rmsnorm takes f16, bf16 or f32");
    if (operation_is_transfer(operation) && options->mode >= MODE_GRAPH)
        say_misuse("kv takes --mode wait or callback");

    struct shape shapes[MAX_SIZES];
    size_t count = options_list_shapes(options, kind, 1, shapes);
    for (size_t i = 0; operation->shaping && i < count; i++)
        check_shape(options, kind, shapes[i]);
    if (options->mode == MODE_CREATE && (options->operation_count > 1 || count > 1))
        say_misuse("--mode create times one call: name one operation, and one size in --sizes");
}

static void check_together(const struct options *options, bool started_by_us)
{
    if (options->mode == MODE_GRAPH && options->memory == MEMORY_HOST)
        say_misuse("--mode graph needs --memory gpu");
    if (options->time == 0 || options->time > 3600 * SECOND)
        say_misuse("--time must be above 0 and at most an hour");
    if (options->hosts > options->ranks && !started_by_us)
        say_misuse("--hosts %d needs -n with at least as many ranks", options->hosts);
    if (options->idle > 3600 * SECOND)
        say_misuse("--idle must be at most an hour");
    for (size_t i = 0; i < options->operation_count; i++)
        check_operation(options, options->operations[i]);
    if ((options->shapes || options->baseline) && !find_shaped(options))
        say_misuse("--shapes and --baseline are for rmsnorm, moe and kv");
    if (options->mode == MODE_CREATE && options->idle)
        say_misuse("--mode create takes no --idle");
}

/* What is left once the flags are read. `dtype` and `sizes` are NULL where they were not given. */
static void parse_work(struct options *options, char **words, const char *dtype, const char *sizes)
{
    if (!words[0])
        say_misuse("name the operation to measure, such as allreduce");
    parse_operations(options, words[0]);
    flag_end(words[1]);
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
