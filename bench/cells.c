#include "bench/cells.h"

#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/array.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WIDTH (1 << 26) /* so that no buffer's size overflows */

static struct shape parse_shape(const char *flag, char *text)
{
    const char *rows = strsep(&text, "x");
    if (!text)
        say_misuse("%s takes shapes such as 16x4096, not \"%s\"", flag, rows);
    return (struct shape){flag_size(flag, rows), flag_size(flag, text)};
}

static size_t parse_shapes(const char *list, struct shape shapes[MAX_SIZES])
{
    size_t count = 0;
    char *copy = options_copy_text(list);
    for (char *rest = copy; rest; count++) {
        if (count == MAX_SIZES)
            say_misuse("--shapes takes at most %d shapes", MAX_SIZES);
        shapes[count] = parse_shape("--shapes", strsep(&rest, ","));
    }
    free(copy);
    return count;
}

/* Sizes grow to whole rows, or where a buffer has a block for each rank, to whole elements. */
static struct shape fit_size(const struct options *options, enum operation_kind kind, size_t bytes,
                             int ranks)
{
    const struct operation *operation = &operations[kind];
    size_t element_bytes = dtype_bytes(options_dtype(options, kind));
    assert(element_bytes);
    size_t elements = bytes / element_bytes;
    if (kind == OPERATION_BARRIER)
        return (struct shape){0, 0};
    if (!operation->shaping)
        return (struct shape){1, divide_up(elements, operation_most_blocks(operation, ranks))};
    size_t width = least(greatest(elements, 1), operation->shaping->width);
    return (struct shape){greatest(divide_up(elements, width), 1), width};
}

static size_t list_shapes(const struct options *options, enum operation_kind kind, int ranks,
                          struct shape shapes[MAX_SIZES])
{
    const struct shaping *shaping = operations[kind].shaping;
    if (shaping && (options->shapes || !options->has_sizes))
        return parse_shapes(options->shapes ? options->shapes : shaping->shapes, shapes);
    for (size_t i = 0; i < options->size_count; i++)
        shapes[i] = fit_size(options, kind, options->sizes[i], ranks);
    return kind == OPERATION_BARRIER ? 1 : options->size_count;
}

static size_t list_by_operation(const struct options *options, int ranks, struct cell *cells)
{
    size_t count = 0;
    for (size_t i = 0; i < options->operation_count; i++) {
        struct shape shapes[MAX_SIZES];
        size_t shape_count = list_shapes(options, options->operations[i], ranks, shapes);
        for (size_t j = 0; j < shape_count; j++)
            cells[count++] = (struct cell){options->operations[i], options->mode, shapes[j]};
    }
    return count;
}

static struct cell parse_cell(const struct options *options, int ranks, char *text)
{
    struct cell cell = {.kind = operation_named(strsep(&text, ":")), .mode = options->mode};
    char *size = strsep(&text, ":");
    if (!size || (text && strcmp(text, mode_names[MODE_CHAIN]) != 0))
        say_misuse("--cells takes cells such as reduce:1K, allreduce:1K:chain or rmsnorm:16x4096");
    if (text && (!mode_has_graph(options->mode) || options->idle))
        say_misuse("--cells: a chain needs --mode graph, and takes no --idle");
    if (text)
        cell.mode = MODE_CHAIN;
    cell.shape =
        operations[cell.kind].shaping
            ? parse_shape("--cells", size)
            : fit_size(options, cell.kind, options_read_size(options, "--cells", size), ranks);
    return cell;
}

static size_t parse_cells(const struct options *options, int ranks, struct cell *cells)
{
    size_t count = 0;
    char *copy = options_copy_text(options->cells);
    for (char *rest = copy; rest;)
        cells[count++] = parse_cell(options, ranks, strsep(&rest, ","));
    free(copy);
    return count;
}

static void check_shape(const struct options *options, enum operation_kind kind, struct shape shape)
{
    if (!shape.rows || shape.rows > GYRE_MAX_BLOCKS || !shape.width || shape.width > MAX_WIDTH)
        say_misuse("%s takes 1 to %d rows, 1 to %d wide, not %zux%zu", operations[kind].name,
                   GYRE_MAX_BLOCKS, MAX_WIDTH, shape.rows, shape.width);
    if (kind == OPERATION_UNFUSED && (options->dtype != GYRE_BF16 || shape.width % 8))
        say_misuse("the baseline of rmsnorm takes bf16, and rows of a multiple of 8 elements");
}

struct cell *cells_list(const struct options *options, int ranks, size_t *count)
{
    size_t most = options->cells ? strlen(options->cells) : options->operation_count * MAX_SIZES;
    struct cell *cells = array_zeroed(most, sizeof *cells);
    *count = (options->cells ? parse_cells : list_by_operation)(options, ranks, cells);
    for (size_t i = 0; i < *count; i++)
        if (operations[cells[i].kind].shaping)
            check_shape(options, cells[i].kind, cells[i].shape);
    return cells;
}

size_t cell_buffer_bytes(const struct options *options, struct cell cell, int ranks)
{
    return cell.shape.rows * cell.shape.width * dtype_bytes(options_dtype(options, cell.kind)) *
           operation_most_blocks(&operations[cell.kind], ranks);
}

size_t cells_most_bytes(const struct options *options, int ranks, enum mode mode)
{
    size_t count = 0, most = 0;
    struct cell *cells = cells_list(options, ranks, &count);
    for (size_t i = 0; i < count; i++)
        if (mode == MODE_COUNT || cells[i].mode == mode)
            most = greatest(most, cell_buffer_bytes(options, cells[i], ranks));
    free(cells);
    return most;
}
