/* bench/tables and bench/chart on rows whose ratios are known, and bench/compare's choices. */
#include "base/util.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCRIPT(name) "'" BENCH_SOURCE "/" name "' "

static const struct {
    const char *contender;
    const char *op;
    int ranks;
    int bytes;
    double rounds[3]; /* a negative time marks a wrong result */
} results[] = {
    {"gyre", "allreduce", 2, 1024, {2, 4, 3}},
    {"nccl", "allreduce", 2, 1024, {8, 8, 3}},
    {"nccl-windows", "allreduce", 2, 1024, {1, 9, 9}},
    {"floor", "allreduce", 2, 1024, {1, 1, 1}},
    {"floor", "barrier", 2, 0, {2, 2, 2}},
    {"gyre", "allreduce", 4, 4 << 20, {80, 80, -1}},
    {"nccl", "allreduce", 4, 4 << 20, {20, 20, 20}},
    {"nccl-windows", "allreduce", 4, 4 << 20, {10, 10, 10}},
    {"floor", "allreduce", 4, 4 << 20, {5, 5, 5}},
    {"floor", "barrier", 4, 0, {2, 2, 2}},
};

static char rows[] = "/tmp/gyre-rows-XXXXXX";

static void write_rows(void)
{
    FILE *file = fdopen(mkstemp(rows), "w");
    cr_assert(file);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        for (int round = 0; round < 3; round++) {
            double time = results[i].rounds[round];
            (void)fprintf(
                file,
                "{\"suite\": \"gpu-graph\", \"place\": \"on 1 GPU\", \"dtype\": \"bf16\", "
                "\"contender\": \"%s\", \"op\": \"%s\", \"ranks\": %d, \"bytes\": %d, "
                "\"round\": %d, \"mean_us\": %g, \"p99_us\": %g, \"wrong\": %d}\n",
                results[i].contender, results[i].op, results[i].ranks, results[i].bytes, round,
                time, 2 * time, time < 0);
        }
    cr_assert_eq(fclose(file), 0);
}

static void remove_rows(void)
{
    unlink(rows);
}

TestSuite(comparison, .init = write_rows, .fini = remove_rows, .timeout = 60);

static struct outcome print_tables(const char *flags)
{
    struct outcome outcome = command_run(SCRIPT("tables") "%s %s | tr -s ' '", rows, flags);
    cr_assert_str_empty(outcome.err);
    return outcome;
}

Test(comparison, ratios_pair_rounds_with_the_best_peer_and_the_higher_floor)
{
    struct outcome outcome = print_tables("--details");
    ASSERT_HAS(outcome.out, "| floor | gyre / best peer | gyre / nccl | gyre / floor |\n");
    ASSERT_HAS(outcome.out, "| 2 | 1 KiB | 3.00 | 8.00 | 9.00 | 2.00 | 0.50 (0.25-1.00) | - | "
                            "1.50 (1.00-2.00) |\n");
    ASSERT_HAS(outcome.out, "| 4 | 4 MiB | 80.0 | 20.0 | 10.0 | 5.00 | 8.00 (8.00-8.00) | "
                            "4.00 (4.00-4.00) | 16.0 (16.0-16.0) |\n");
    ASSERT_HAS(outcome.out, "best peer: 2.00 (2 ranks 0.50, 4 ranks 8.00), at worst 8.00\n"
                            "- below 4 MiB: 0.50, at worst 0.50\n");
    ASSERT_HAS(outcome.out, "gyre gave wrong results");
    ASSERT_HAS(outcome.out, "| 2 | 1 KiB | 6.00 | 16.0 | 18.0 | 4.00 |\n");
    cr_assert_eq(count_in(outcome.out, "barrier"), 0, "%s", outcome.out);
}

Test(comparison, the_small_sizes_alone_keep_their_floor)
{
    struct outcome outcome = print_tables("--sizes small");
    ASSERT_HAS(outcome.out, "| 2.00 | 0.50 (0.25-1.00) | 1.50 (1.00-2.00) |\n");
    cr_assert_eq(count_in(outcome.out, "4 MiB"), 0, "%s", outcome.out);
}

/* How far from the top the first marker of that colour is. */
static double height_of(const char *svg, const char *colour)
{
    const char *line = strstr(svg, colour);
    cr_assert(line, "no %s in %s", colour, svg);
    while (line > svg && *line != '<')
        line--;
    const char *y = strstr(line, " y=\"");
    cr_assert(y);
    return strtod(y + strlen(" y=\""), NULL);
}

Test(comparison, a_chart_places_times_on_a_logarithmic_axis)
{
    /* The distribution's matplotlib serves only the distribution's Python. */
    const char *find_python = "python3 -c 'import matplotlib' 2>/dev/null || PATH=/usr/bin:$PATH";
    struct outcome outcome = command_run(
        "%s; " SCRIPT("chart") "%s --ranks 4 | grep -e '<use ' -e '\"axes_'", find_python, rows);
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "<g id=\"axes_"), 1);
    double at_80 = height_of(outcome.out, "#2f7de1"), at_20 = height_of(outcome.out, "#d9660f");
    double at_10 = height_of(outcome.out, "#b259c9");
    cr_assert_gt(at_10, at_20);
    cr_assert_float_eq(at_20 - at_80, 2 * (at_10 - at_20), 0.01);
}

#define PAGE_START "Before.\n<!-- table: --suite gpu-graph --sizes %s -->\n"
#define PAGE_END                                                                                   \
    "<!-- end of table -->\nBetween.\n<!-- table: --suite host -->\nkept\n<!-- end of table -->\n"

/* Its output is the page afterwards. */
static struct outcome write_page(const char *sizes)
{
    return command_run(
        "page=%s.md; printf '" PAGE_START "old\n" PAGE_END "' >$page; " SCRIPT(
            "tables") "%s --write $page >&2; status=$?; cat $page; rm $page; exit $status",
        rows, sizes, rows);
}

Test(comparison, a_page_gets_the_tables_for_which_there_are_rows_and_keeps_the_rest)
{
    struct outcome outcome = write_page("small");
    ASSERT_STATUS(outcome, 0);
    cr_assert_str_eq(
        outcome.out,
        "Before.\n<!-- table: --suite gpu-graph --sizes small -->\n\n"
        "| Ranks | Size | Gyre | NCCL | NCCL windows | Floor | Gyre / best | Least | Most |\n"
        "|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n"
        "| 2 | 1 KiB | 3.00 | 8.00 | 9.00 | 2.00 | 0.50 | 0.25 | 1.00 |\n\n"
        "3 rounds on an unnamed machine.\n\n" PAGE_END);
}

Test(comparison, a_wrong_result_leaves_the_page_as_it_was)
{
    struct outcome outcome = write_page("large");
    ASSERT_STATUS(outcome, 2);
    ASSERT_HAS(outcome.err, "gyre gave wrong results");
    ASSERT_HAS(outcome.out, "-->\nold\n" PAGE_END);
}

Test(comparison, a_page_shows_a_loss_in_bold)
{
    ASSERT_STATUS(command_run("sed -i '/\"wrong\": 1/d' %s", rows), 0);
    ASSERT_HAS(write_page("large").out, "| 5.00 | **8.00** | 8.00 | 8.00 | **4.00** |\n");
}

Test(comparison, a_file_that_is_not_raw_rows_is_refused)
{
    struct outcome outcome = command_run("echo {} >>%s; " SCRIPT("tables") "%s", rows, rows);
    ASSERT_STATUS(outcome, 2);
    ASSERT_HAS(outcome.err, ":31 is not a row");
}

Test(comparison, only_the_chosen_contenders_run_and_their_rows_give_the_same_tables)
{
    struct outcome live =
        command_run(": >%s; " SCRIPT("compare") "--build $TESTS/.. --raw %s host "
                                                "--only gyre,floor --rounds 2 --sizes 8 --time 1ms",
                    rows, rows);
    ASSERT_STATUS(live, 0);
    ASSERT_HAS(live.out, "Geometric mean of gyre / floor: ");
    cr_assert_eq(count_in(live.out, "mpi"), 0, "%s", live.out);
    struct outcome again = command_run(SCRIPT("tables") "%s --details", rows);
    cr_assert_str_eq(again.out, live.out);
}

Test(comparison, transfers_compete_with_their_own_baseline_by_bandwidth)
{
    struct outcome outcome = command_run(
        ": >%s; " SCRIPT("compare") "--build $TESTS/.. --raw %s host-kv --ranks 4 --rounds 1 "
                                    "--shapes 8x1K,2x4K --time 1ms >/dev/null && "
                                    "sed -i -E '/\"put\"/s/(mean_us\": )[^,]*/\\12/; "
                                    "/\"put\"/!s/(mean_us\": )[^,]*/\\11/' %s",
        rows, rows, rows);
    ASSERT_STATUS(outcome, 0);
    outcome = print_tables("");
    ASSERT_HAS(outcome.out, "| put | get | send | put / send bandwidth | get / send bandwidth |\n");
    ASSERT_HAS(outcome.out, "| 2 | 8 x 1024, 8 KiB | 2.00 | 1.00 | 1.00 | 0.50 | 1.00 |\n");
    ASSERT_HAS(outcome.out, "| 2 | 2 x 4096, 8 KiB | 2.00 | 1.00 | 1.00 | 0.50 | 1.00 |\n");
}
