/* gyre bench, on host memory. */
#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>

#define QUICK "bench allreduce --time 1ms "

TestSuite(bench, .timeout = 120);

static void check_row(const char *row, double bytes, int ranks)
{
    cr_assert_eq(row[0], '{');
    cr_assert_eq(json_number(row, "bytes"), bytes);
    cr_assert_eq(json_number(row, "ranks"), ranks);
    cr_assert_eq(json_number(row, "wrong"), 0);
    cr_assert_gt(json_number(row, "mean_us"), 0);
    cr_assert_gt(json_number(row, "p50_us"), 0);
    cr_assert_geq(json_number(row, "p99_us"), json_number(row, "p50_us"));
    double rate = bytes * 2 * (ranks - 1) / ranks / json_number(row, "mean_us") / 1000;
    cr_assert_float_eq(json_number(row, "busbw_gbs"), rate, rate / 100 + 1e-12);
}

Test(bench, json_has_one_full_row_for_each_size)
{
    static const double sizes[] = {0, 8, 102400};
    struct outcome outcome =
        command_run("GYRE_LOOP=epoll gyre " QUICK "-n 3 --sizes 0,8,100K --json");
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "\n"), 3);
    char *rest = outcome.out;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *row = strsep(&rest, "\n");
        check_row(row, sizes[i], 3);
        ASSERT_HAS(row, "\"op\": \"allreduce\"");
        ASSERT_HAS(row, "\"memory\": \"host\"");
        ASSERT_HAS(row, "\"transport\": \"shm\"");
        ASSERT_HAS(row, "\"loop\": \"epoll\"");
    }
}

Test(bench, the_table_says_what_was_measured)
{
    struct outcome outcome = command_run("gyre " QUICK "-n 2 --sizes 8,4K --dtype BF16 --op max");
    ASSERT_STATUS(outcome, 0);
    ASSERT_HAS(outcome.out, "allreduce: bf16 max, 2 ranks, host memory, mode wait, transport shm");
    ASSERT_HAS(outcome.out, " 8 B ");
    ASSERT_HAS(outcome.out, " 4 KiB ");
    cr_assert_eq(count_in(outcome.err, "using host memory"), 1, "%s", outcome.err);
}

Test(bench, each_mode_runs_on_each_transport)
{
    for (int i = 0; i < 4; i++) {
        const char *transport = i % 2 ? "tcp" : "shm";
        const char *mode = i / 2 ? "callback" : "wait";
        struct outcome outcome = command_run(
            "gyre " QUICK "-n 2 --sizes 1K --json --transport %s --mode %s", transport, mode);
        ASSERT_STATUS(outcome, 0);
        check_row(outcome.out, 1024, 2);
        ASSERT_HAS(outcome.out, transport);
        ASSERT_HAS(outcome.out, mode);
    }
}

Test(bench, is_one_rank_under_a_launcher)
{
    struct outcome outcome = command_run("gyre run -n 2 gyre " QUICK "--sizes 64 --json");
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "\n"), 1);
    check_row(outcome.out, 64, 2);
}

Test(bench, runs_every_dtype)
{
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        gyre_op op = dtype % (dtype_is_float(dtype) ? GYRE_AVG + 1 : OP_COUNT);
        struct outcome outcome =
            command_run("gyre " QUICK "-n 2 --sizes 1K --json --dtype %s --op %s",
                        dtype_name(dtype), op_name(dtype_takes(dtype, op) ? op : GYRE_XOR));
        ASSERT_STATUS(outcome, 0);
        check_row(outcome.out, 1024, 2);
    }
}

Test(bench, prints_a_row_before_the_job_ends)
{
    struct command command = command_start(
        "exec gyre bench allreduce -n 1 --json --time 50ms --sizes $(seq -s, 4 4 256)");
    command_read_number(&command);
    kill(command.pid, SIGTERM);
    struct outcome outcome = command_finish(&command);
    ASSERT_STATUS(outcome, 128 + SIGTERM);
}

Test(bench, a_submit_is_timed_only_where_a_call_returns_early)
{
    struct outcome outcome = command_run("gyre " QUICK "-n 2 --sizes 8 --json --mode callback");
    ASSERT_STATUS(outcome, 0);
    cr_assert_gt(json_number(outcome.out, "submit_us"), 0);
    outcome = command_run("gyre " QUICK "-n 2 --sizes 8 --json");
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "submit_us") + count_in(outcome.out, "idle_us"), 0);
}

Test(bench, pauses_before_each_of_five_cold_calls)
{
    uint64_t began = clock_now();
    struct outcome outcome = command_run("gyre " QUICK "-n 2 --sizes 8 --json --idle 40ms");
    cr_assert_geq(clock_now() - began, 200 * MILLISECOND);
    ASSERT_STATUS(outcome, 0);
    cr_assert_gt(json_number(outcome.out, "idle_us"), 0);
}

Test(bench, creating_makes_one_call_and_checks_it)
{
    struct outcome outcome =
        command_run("FAULT=flip gyre-faulty " QUICK "-n 3 --sizes 1K --json --mode create");
    ASSERT_STATUS(outcome, 1);
    cr_assert_eq(json_number(outcome.out, "calls"), 1);
    cr_assert_eq(json_number(outcome.out, "wrong"), 1);
    cr_assert_gt(json_number(outcome.out, "mean_us"), 0);
}

Test(bench, says_why_it_cannot_use_a_gpu)
{
    struct outcome outcome = command_run("gyre " QUICK "-n 2 --memory gpu");
    ASSERT_STATUS(outcome, 1);
    ASSERT_HAS(outcome.err, "--memory gpu needs a GPU: ");
    outcome = command_run("gyre " QUICK "-n 2 --mode graph");
    ASSERT_STATUS(outcome, 1);
    ASSERT_HAS(outcome.err, "--mode graph needs a GPU: ");
}

static double count_wrong_with(const char *fault, int status)
{
    struct outcome outcome =
        command_run("FAULT=%s gyre-faulty " QUICK "-n 2 --sizes 1K --json", fault);
    ASSERT_STATUS(outcome, status);
    return json_number(outcome.out, "wrong");
}

/* A row is checked three times. */
Test(bench, finds_one_wrong_bit_on_another_rank)
{
    cr_assert_eq(count_wrong_with("none", 0), 0);
    cr_assert_eq(count_wrong_with("flip", 1), 3);
}

Test(bench, finds_an_element_that_was_not_written)
{
    cr_assert_eq(count_wrong_with("unwritten", 1), 3);
}

Test(bench, finds_the_result_of_the_call_before)
{
    cr_assert_gt(count_wrong_with("stale", 1), 200);
}

Test(bench, fails_when_a_rank_dies)
{
    struct outcome outcome = command_run("FAULT=die gyre-faulty " QUICK "-n 2 --sizes 1K --json");
    cr_assert_gt(outcome.status, 0);
    ASSERT_HAS(outcome.err, "rank 1");
    cr_assert_str_empty(outcome.out);
}
