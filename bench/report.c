#include "bench/report.h"

#include "base/dtype.h"
#include "base/util.h"
#include "bench/burst.h"
#include "cli/common/json.h"
#include "cli/common/say.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static const char *transport_of(struct rank *rank)
{
    return rank->driver->transport ? rank->driver->transport(rank) : "unknown";
}

static const char *loop_of(const struct rank *rank)
{
    return rank->driver->loop ? rank->driver->loop() : "none";
}

static const char *reduction_of(const struct options *options, enum operation_kind kind)
{
    return operations[kind].reduces ? op_name(options->op) : "none";
}

static void flush(void)
{
    if (fflush(stdout) != 0)
        say_fatal("cannot write the results: %s", error_describe(errno));
}

void report_heading(struct rank *rank, enum operation_kind kind, enum mode mode, bool is_first)
{
    const struct options *options = rank->options;
    if (options->json)
        return;
    const struct operation *operation = &operations[kind];
    printf("%s%s %s: ", is_first ? "" : "\n", rank->driver->name, operation->name);
    if (operation->shaping)
        printf("%s, %s, ", operation->form, dtype_name(options_dtype(options, kind)));
    else if (operation->reduces)
        printf("%s %s, ", dtype_name(options->dtype), op_name(options->op));
    printf("%d rank%s", rank->size, rank->size == 1 ? "" : "s");
    if (options->hosts > 1)
        printf(" as if on %d hosts", options->hosts);
    printf(", %s memory, mode %s, transport %s, loop %s, %s buffers\n\n",
           memory_names[options->memory], mode_names[mode], transport_of(rank), loop_of(rank),
           buffers_names[options->buffers]);
    if (operation->shaping)
        printf("%8s %8s ", operation_is_transfer(operation) ? "blocks" : "tokens", "width");
    printf("%12s %12s %12s %12s", "size", "mean us", "p50 us", "p99 us");
    if (burst_has_submit(rank, kind))
        printf(" %12s", "submit us");
    if (options->idle)
        printf(" %12s", "idle us");
    printf(" %12s %8s\n", "busbw GB/s", "wrong");
    flush();
}

static void print_text(const struct rank *rank, const struct row *row, double bus_rate)
{
    static const char *const units[] = {"B  ", "KiB", "MiB", "GiB"};
    size_t size = row->bytes;
    size_t unit = 0;
    for (; size && size % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
        size /= KIB;
    if (operations[row->kind].shaping)
        printf("%8zu %8zu ", row->shape.rows, row->shape.width);
    printf("%8zu %s %12.2f %12.2f %12.2f", size, units[unit], row->mean_us, row->p50_us,
           row->p99_us);
    if (burst_has_submit(rank, row->kind))
        printf(" %12.2f", row->submit_us);
    if (rank->options->idle)
        printf(" %12.2f", row->idle_us);
    printf(" %12.2f %8" PRIu64 "\n", bus_rate, row->wrong);
}

static void print_json(struct rank *rank, const struct row *row, double bus_rate)
{
    const struct options *options = rank->options;
    struct json json = json_start(stdout);
    json_text(&json, "library", rank->driver->name);
    json_text(&json, "op", operations[row->kind].name);
    json_uint(&json, "bytes", row->bytes);
    json_text(&json, "dtype", dtype_name(options_dtype(options, row->kind)));
    json_text(&json, "reduction", reduction_of(options, row->kind));
    json_int(&json, "ranks", rank->size);
    json_bool(&json, "threads", options->ranks > 1);
    if (operations[row->kind].shaping) {
        json_text(&json, "form", operations[row->kind].form);
        json_uint(&json, "rows", row->shape.rows);
        json_uint(&json, "width", row->shape.width);
    }
    json_text(&json, "memory", memory_names[options->memory]);
    json_text(&json, "mode", mode_names[row->mode]);
    json_text(&json, "transport", transport_of(rank));
    json_text(&json, "loop", loop_of(rank));
    json_text(&json, "buffers", buffers_names[options->buffers]);
    json_int(&json, "pretended_hosts", options->hosts);
    json_uint(&json, "calls", row->calls);
    json_fixed(&json, "mean_us", row->mean_us, 4);
    json_fixed(&json, "p50_us", row->p50_us, 4);
    json_fixed(&json, "p99_us", row->p99_us, 4);
    if (burst_has_submit(rank, row->kind))
        json_fixed(&json, "submit_us", row->submit_us, 4);
    if (options->idle)
        json_fixed(&json, "idle_us", row->idle_us, 4);
    if (row->single_us > 0)
        json_fixed(&json, "single_us", row->single_us, 4);
    if (row->mode == MODE_CHAIN)
        json_fixed(&json, "bare_us", row->bare_us, 4);
    (void)fprintf(json_value(&json, "busbw_gbs"), "%.6g", bus_rate);
    json_uint(&json, "wrong", row->wrong);
    json_finish(&json);
}

void report_row(struct rank *rank, const struct row *row)
{
    double factor = operations[row->kind].bus_factor(rank->size);
    double bus_rate = factor * (double)row->bytes / (row->mean_us * 1000);
    if (rank->options->json)
        print_json(rank, row, bus_rate);
    else
        print_text(rank, row, bus_rate);
    flush();
}
