/* bench/sweep with a script in place of the gyre command, and its tables from rows with known
 * ratios. */
#include "base/util.h"
#include "bench/timing.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static char folder[] = "/tmp/gyre-sweep-XXXXXX";

/* It takes 1 µs for every cell, and does $ACTION when it comes to the operation $AT. */
static const char stand_in[] =
    "#!/bin/sh\n"
    "for cells; do :; done\n"
    "for cell in $(echo $cells | tr , ' '); do\n"
    "    op=${cell%%:*} size=${cell#*:}\n"
    "    [ $op != \"$AT\" ] || { echo trouble in $op; $ACTION; }\n"
    "    echo $3 $cell $GYRE_GPU_MAX_BLOCKS $GYRE_GPU_PEER >>$(dirname $0)/../../cells\n"
    "    echo '{\"op\": \"'$op'\", \"ranks\": '$3', \"bytes\": '${size%%[:x]*}', \"mode\": "
    "\"graph\", \"p50_us\": 1, \"wrong\": 0}'\n"
    "done\n";

static FILE *create(const char *name)
{
    char path[128];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "w");
    cr_assert(file);
    return file;
}

static void make_folder(void)
{
    cr_assert(mkdtemp(folder));
    ASSERT_STATUS(command_run("cd %s && install -D /dev/null src/cli/gyre", folder), 0);
    FILE *file = create("src/cli/gyre");
    (void)fputs(stand_in, file);
    cr_assert_eq(fclose(file), 0);
}

static void remove_folder(void)
{
    command_run("rm -r %s", folder);
}

TestSuite(sweep, .init = make_folder, .fini = remove_folder, .timeout = 120);

#define SWEEP "'" BENCH_SOURCE "/sweep' --build . --gpus 8 --suite sweep --only gyre "

/* The output has a line for each cell that ran: its ranks, its word for --cells, and any
 * setting. */
static struct outcome draw(const char *flags)
{
    struct outcome outcome =
        command_run("cd %s; rm -f cells; " SWEEP "%s >/dev/null && cat cells", folder, flags);
    ASSERT_STATUS(outcome, 0);
    return outcome;
}

Test(sweep, each_step_of_the_range_gets_one_size_of_whole_elements_for_each_rank)
{
    struct outcome outcome = draw("--op alltoall --ranks 3 --seed 5");
    cr_assert_eq(count_in(outcome.out, "\n"), 9);
    char *rest = outcome.out;
    int aligned = 0;
    for (size_t least = KIB; least < 256 * MIB; least *= 4) {
        size_t size = strtoul(strchr(strsep(&rest, "\n"), ':') + 1, NULL, 10);
        cr_assert(size >= least && size <= 4 * least && size % 6 == 0, "%zu", size);
        aligned += size % 48 == 0;
    }
    cr_assert(aligned > 0 && aligned < 9);
}

Test(sweep, the_cells_follow_the_seed_and_not_the_filters)
{
    struct outcome whole = draw("--seed 7");
    cr_assert_eq(count_in(whole.out, "\n"), 4 * (18 + 7 + 8 * 9));
    cr_assert_eq(count_in(whole.out, ":chain"), 4 * 8);
    cr_assert_eq(count_in(whole.out, " rmsnorm:1x"), 4);
    struct outcome part = draw("--seed 7 --op reduce --ranks 4 --sizes 1MiB-64m");
    cr_assert_eq(count_in(part.out, "\n"), 3);
    ASSERT_HAS(whole.out, part.out);
    cr_assert_str_neq(draw("--seed 8 --op reduce --ranks 4 --sizes 1M-64M").out, part.out);
}

Test(sweep, the_other_suites_have_their_settings)
{
    struct outcome outcome = draw("--suite sweep-blocks,sweep-no-peer --ranks 2,3");
    ASSERT_HAS(outcome.out,
               "2 allreduce:16777216 16\n3 allreduce:16777216 16\n2 allreduce:16384 off\n");
    cr_assert_eq(count_in(outcome.out, " off\n"), 4);
}

Test(sweep, the_suites_between_hosts_have_three_layouts_of_thirty_cells)
{
    struct outcome outcome = draw("--suite sweep-2-hosts,sweep-4-hosts");
    cr_assert_eq(count_in(outcome.out, "\n"), 3 * 30);
    cr_assert_eq(count_in(outcome.out, "2 sendrecv:16384"), 1);
    cr_assert_eq(count_in(outcome.out, "8 alltoall:134217728"), 2);
}

Test(sweep, the_host_has_each_size_in_both_modes_and_a_reduction_in_both_dtypes)
{
    const char *flags = "--suite sweep-shm --ranks 3 --op reducescatter,pingpong,barrier,rmsnorm";
    struct outcome outcome = draw(flags);
    cr_assert_eq(count_in(outcome.out, " reducescatter:"), 2 * 2 * 8);
    cr_assert_eq(count_in(outcome.out, " pingpong:"), 2 * 8);
    cr_assert_eq(count_in(outcome.out, " barrier:0"), 2);
    cr_assert_eq(count_in(outcome.out, "rmsnorm"), 0);
    cr_assert_eq(count_in(draw("--suite sweep-tcp --op gather --mode wait").out, "\n"), 3 * 8);
}

static void check_goes_on(const char *action, const char *failure)
{
    struct outcome outcome =
        command_run("cd %s; AT=broadcast ACTION='%s' " SWEEP "--op gather,broadcast,reduce "
                    "--ranks 2 --timeout 2 --raw rows",
                    folder, action);
    ASSERT_STATUS(outcome, 1);
    ASSERT_HAS(outcome.out, failure);
    ASSERT_HAS(outcome.err, "trouble in broadcast");
    struct outcome rows = command_run("cut -d , -f 1 %s/rows", folder);
    cr_assert_eq(count_in(rows.out, "gather"), 9);
    cr_assert_eq(count_in(rows.out, "broadcast"), 0);
    cr_assert_eq(count_in(rows.out, "reduce"), 9);
}

Test(sweep, a_failure_costs_only_its_operation)
{
    check_goes_on("exit 3", "exited with status 3 at broadcast:");
}

Test(sweep, a_hang_costs_only_its_operation)
{
    check_goes_on("exec sleep 100", "gave no row for 2 s at broadcast:");
}

static const struct {
    const char *suite, *contender, *op;
    size_t bytes;
    double time; /* negative for a wrong result */
    int run;
} results[] = {
    {"sweep", "gyre", "allreduce", 1500, 9, 1},
    {"sweep", "gyre", "allreduce", 1500, 2, 2},
    {"sweep", "nccl", "allreduce", 1500, 8, 1},
    {"sweep", "vllm", "allreduce", 1500, 4, 1},
    {"sweep", "gyre", "allreduce", 70 * MIB, 90, 2},
    {"sweep", "nccl", "allreduce", 70 * MIB, 100, 1},
    {"sweep", "floor", "allreduce", 70 * MIB, 80, 1},
    {"sweep", "gyre", "reduce", 2000, 1, 2},
    {"sweep", "nccl", "reduce", 2000, 8, 1},
    {"sweep", "gyre", "reduce", 9000, 6, 2},
    {"sweep", "nccl", "reduce", 9000, 3, 1},
    {"sweep", "gyre", "gather", 9000, 6, 2},
    {"sweep", "nccl", "gather", 9000, -1, 1},
    {"sweep-no-peer", "gyre", "allreduce", 16 * KIB, 9, 2},
    {"sweep-no-peer", "floor", "allreduce", 16 * KIB, 3, 1},
};

static void write_rows(void)
{
    FILE *file = create("rows");
    for (size_t i = 0; i < COUNT_OF(results); i++)
        (void)fprintf(file,
                      "{\"suite\": \"%s\", \"contender\": \"%s\", \"op\": \"%s\", \"bytes\": %zu, "
                      "\"p50_us\": %g, \"mean_us\": 1, \"wrong\": %d, \"run\": %d, \"round\": 0, "
                      "\"ranks\": 2, \"mode\": \"graph\", \"dtype\": \"bf16\", \"seed\": 1, "
                      "\"place\": \"on 1 GPU\", \"machine\": \"a GPU\"}\n",
                      results[i].suite, results[i].contender, results[i].op, results[i].bytes,
                      results[i].time, results[i].time < 0, results[i].run);
    cr_assert_eq(fclose(file), 0);
}

#define TABLES "'" BENCH_SOURCE "/tables' rows "

Test(sweep, the_latest_runs_are_ranked_against_the_best_peer_and_the_targets)
{
    write_rows();
    struct outcome outcome = command_run("cd %s; " TABLES "| tr -s ' '", folder);
    ASSERT_HAS(outcome.out,
               "| allreduce, no peer memory | 2 | 16,384 | floor | 3.00 | 9.00 | 3.00 |\n"
               "| reduce | 2 | 9,000 | nccl | 3.00 | 6.00 | 2.00 |\n"
               "| allreduce | 2 | 73,400,320 | nccl | 100 | 90.0 | 0.90 |\n"
               "| allreduce | 2 | 1,500 | vllm | 4.00 | 2.00 | 0.50 |\n"
               "| reduce | 2 | 2,000 | nccl | 8.00 | 1.00 | 0.12 |\n"
               "| gather | 2 | 9,000 | - | - | 6.00 | - |\n");
    ASSERT_HAS(outcome.out, "in a chain | 1 | 0.80 / 1.05 | 0.50 / 0.50 met |\n");
    ASSERT_HAS(outcome.out, "from 512 KiB | 1 | 0.75 / 1.00 | 0.90 / 0.90 MISSED |\n");
    ASSERT_HAS(outcome.out, "over the floor | 1 | - / 1.20 | 1.12 / 1.12 met |\n");
    ASSERT_HAS(outcome.out, "| reduce | 2 | 0.60 / 1.10 | 0.50 / 2.00 MISSED |\n");
    ASSERT_HAS(outcome.out, "WRONG: nccl in gather");
}

static struct outcome write_page(const char *choices)
{
    write_rows();
    return command_run("cd %s; printf '<!-- table: %s -->\\n<!-- end of table -->' >page; " TABLES
                       "--write page && cat page",
                       folder, choices);
}

Test(sweep, a_page_gets_its_cells_or_their_summary_but_no_wrong_result)
{
    ASSERT_HAS(write_page("--suite sweep --op reduce").out,
               "| Ranks | Size | Gyre | NCCL | Gyre / best |\n|--:|--:|--:|--:|--:|\n"
               "| 2 | 1.95 KiB | 1.00 | 8.00 | 0.12 |\n"
               "| 2 | 8.79 KiB | 6.00 | 3.00 | **2.00** |\n"
               "| Geometric mean | | | | 0.50 |\n\n1 round with seed 1 on a GPU.\n");
    struct outcome summary = write_page("--op allreduce,reduce --summary");
    ASSERT_HAS(summary.out, "| reduce | 0.50 | **2.00** |\n");
    ASSERT_HAS(summary.out, "16 KiB, over the floor | 3.00 | 3.00 |\n");
    struct outcome refused = write_page("--suite sweep");
    ASSERT_STATUS(refused, 2);
    ASSERT_HAS(refused.err, "nccl gave wrong results in gather");
}

Test(sweep, a_chain_shows_what_the_call_adds_and_never_less_than_nothing)
{
    struct row chain = {.mean_us = 7, .p50_us = 6, .p99_us = 9};
    timing_subtract(&chain, &(struct row){.mean_us = 3, .p50_us = 2.5, .p99_us = 8});
    cr_assert(chain.mean_us == 4 && chain.p50_us == 3.5 && chain.p99_us == 6.5 &&
              chain.bare_us == 3);
    timing_subtract(&chain, &(struct row){.mean_us = 5, .p50_us = 3.5});
    cr_assert(chain.mean_us == 0.01 && chain.p50_us == 0.01);
}
