#include "cli/trace/times.h"

#include "base/util.h"
#include "cli/common/device.h"
#include "cli/common/escape.h"
#include "cli/common/json.h"
#include "config/parse.h"

#include <inttypes.h>
#include <string.h>

enum {
    TABLE_ROWS = 40 /* a server's sizes follow its batches, and may be thousands */
};

struct row {
    const struct sample *first;
    uint64_t calls;
    double total_us, mean_us, p50_us, p99_us;
};

struct phrase times_name(unsigned kind, bool varied)
{
    return phrase_of("%s%s", trace_kind_name(kind), varied ? "v" : "");
}

static int compare_subjects(const struct sample *a, const struct sample *b)
{
    ORDER_BY(a->kind, b->kind);
    ORDER_BY(a->varied, b->varied);
    ORDER_BY(a->bytes, b->bytes);
    ORDER_BY(a->ranks, b->ranks);
    ORDER_BY(a->memory, b->memory);
    return a->communicator == b->communicator ? 0 : strcmp(a->communicator, b->communicator);
}

static int compare_samples(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    ORDER_BY(compare_subjects(a, b), 0);
    ORDER_BY(a->nanoseconds, b->nanoseconds);
    return 0;
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    ORDER_BY(b->total_us, a->total_us);
    return compare_subjects(a->first, b->first);
}

static double percentile_us(const struct sample *sorted, uint64_t count, uint64_t percent)
{
    return (double)sorted[divide_up(count * percent, 100) - 1].nanoseconds / 1000;
}

static struct row row_of(const struct sample *sorted, uint32_t count)
{
    struct row row = {.first = sorted,
                      .p50_us = percentile_us(sorted, count, 50),
                      .p99_us = percentile_us(sorted, count, 99)};
    for (uint32_t i = 0; i < count; i++) {
        row.calls += sorted[i].counts;
        row.mean_us += (double)sorted[i].nanoseconds / 1000;
    }
    row.mean_us /= count;
    row.total_us = row.mean_us * (double)row.calls;
    return row;
}

static void print_json(FILE *out, const struct row *row)
{
    const struct sample *subject = row->first;
    struct json json = json_start(out);
    json_text(&json, "op", times_name(subject->kind, subject->varied).text);
    json_uint(&json, "bytes", subject->bytes);
    json_text(&json, "communicator", subject->communicator);
    json_uint(&json, "ranks", subject->ranks);
    json_text(&json, "memory", memory_name(subject->memory));
    json_uint(&json, "calls", row->calls);
    json_fixed(&json, "total_us", row->total_us, 3);
    json_fixed(&json, "mean_us", row->mean_us, 3);
    json_fixed(&json, "p50_us", row->p50_us, 3);
    json_fixed(&json, "p99_us", row->p99_us, 3);
    json_finish(&json);
}

static void print_table(FILE *out, const struct row *rows, uint32_t count)
{
    (void)fprintf(out, "%-14s %11s %6s %5s %8s %11s %10s %10s %10s  %s\n", "operation", "size",
                  "memory", "ranks", "calls", "total ms", "mean us", "p50 us", "p99 us",
                  "communicator");
    double rest_us = 0;
    for (uint32_t i = TABLE_ROWS; i < count; i++)
        rest_us += rows[i].total_us;
    for (const struct row *row = rows; row < rows + least(count, TABLE_ROWS); row++) {
        const struct sample *subject = row->first;
        (void)fprintf(out, "%-14s %11s %6s %5u %8" PRIu64 " %11.3f %10.2f %10.2f %10.2f  \"%s\"\n",
                      times_name(subject->kind, subject->varied).text,
                      parse_show_size(subject->bytes).text, memory_name(subject->memory),
                      subject->ranks, row->calls, row->total_us / 1000, row->mean_us, row->p50_us,
                      row->p99_us, escape(subject->communicator, ESCAPE_TERMINAL).text);
    }
    if (count > TABLE_ROWS)
        (void)fprintf(out, "%u more rows total %.3f ms; --json has them all\n", count - TABLE_ROWS,
                      rest_us / 1000);
}

void times_print(FILE *out, sample_list *samples, bool json)
{
    ARRAY_SORT(*samples, compare_samples);
    ARRAY(struct row) rows = {0};
    for (uint32_t first = 0, end = 0; first < samples->count; first = end) {
        while (end < samples->count &&
               compare_subjects(&samples->at[first], &samples->at[end]) == 0)
            end++;
        ARRAY_ADD(rows, row_of(&samples->at[first], end - first));
    }
    ARRAY_SORT(rows, compare_rows);
    for (uint32_t i = 0; json && i < rows.count; i++)
        print_json(out, &rows.at[i]);
    if (!json && rows.count > 0)
        print_table(out, rows.at, rows.count);
    free(rows.at);
    free(samples->at);
}
