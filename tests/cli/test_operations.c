/* Each operation of gyre bench, on host memory. */
#include "base/util.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <string.h>

#define QUICK "--time 1ms --json -n 3 --sizes 1000 "

TestSuite(operations, .timeout = 120);

/* What 1,000 bytes become on 3 ranks. */
static const struct expectation {
    const char *name;
    double bytes;
    double bus_factor;
} expectations[] = {
    {"allreduce", 1000, 4.0 / 3},
    {"broadcast", 1000, 1},
    {"reduce", 1000, 1},
    {"allgather", 1008, 2.0 / 3},
    {"reducescatter", 1008, 2.0 / 3},
    {"alltoall", 1008, 2.0 / 3},
    {"gather", 1008, 2.0 / 3},
    {"scatter", 1008, 2.0 / 3},
    {"barrier", 0, 0},
    {"pingpong", 1000, 1},
    {"sendrecv", 1000, 1},
};

#define ALL                                                                                        \
    "allreduce,broadcast,reduce,allgather,reducescatter,alltoall,gather,scatter,barrier,pingpong," \
    "sendrecv "

static void check_all(const char *program, const char *flags, const char *field)
{
    struct outcome outcome =
        command_run("%s " ALL "--time 1ms --json --sizes 1000 %s", program, flags);
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "\n"), COUNT_OF(expectations), "%s", outcome.out);
    char *rest = outcome.out;
    for (size_t i = 0; i < COUNT_OF(expectations); i++) {
        const struct expectation *expected = &expectations[i];
        const char *row = strsep(&rest, "\n");
        ASSERT_HAS(row, expected->name);
        ASSERT_HAS(row, field);
        cr_assert_eq(json_number(row, "wrong"), 0, "%s", row);
        cr_assert_eq(json_number(row, "bytes"), expected->bytes, "%s", row);
        double rate = expected->bus_factor * expected->bytes / json_number(row, "mean_us") / 1000;
        cr_assert_float_eq(json_number(row, "busbw_gbs"), rate, rate / 100 + 1e-12, "%s", row);
    }
}

Test(operations, each_reports_its_bytes_and_bus_bandwidth)
{
    check_all("gyre bench", "-n 3", "\"transport\": \"shm\"");
}

Test(operations, each_runs_by_callbacks_across_pretended_hosts)
{
    check_all("gyre bench", "-n 3 --mode callback --hosts 2", "\"transport\": \"shm+tcp\"");
}

Test(operations, each_runs_on_the_librarys_buffers)
{
    check_all("gyre bench", "-n 3 --buffers alloc", "\"buffers\": \"alloc\"");
}

/* The barrier's row shows that no rank leaves the floor's exchange early. */
Test(operations, each_has_a_floor_on_each_path)
{
    const char *floor = "gyre run -n 3 $TESTS/../bench/bench-floor";
    check_all(floor, "--memory host", "\"transport\": \"shm\"");
    check_all(floor, "--memory host --transport tcp", "\"transport\": \"tcp\"");
}

Test(operations, a_wrong_bit_in_the_last_element_is_found_by_all_three_checks)
{
    for (size_t i = 0; i < COUNT_OF(expectations); i++) {
        if (!expectations[i].bytes)
            continue;
        struct outcome outcome =
            command_run("FAULT=flip gyre-faulty bench %s " QUICK, expectations[i].name);
        ASSERT_STATUS(outcome, 1);
        cr_assert_eq(json_number(outcome.out, "wrong"), 3, "%s", outcome.out);
    }
}

/* A rank that the scheduler holds up seems to have waited, so one run could miss it. */
Test(operations, a_barrier_that_does_not_wait_is_found)
{
    struct outcome outcome = {0};
    for (int run = 0; run < 20 && outcome.status == 0; run++)
        outcome = command_run("FAULT=hasty gyre-faulty bench barrier " QUICK);
    ASSERT_STATUS(outcome, 1);
    cr_assert_gt(json_number(outcome.out, "wrong"), 0);
}

Test(operations, a_barrier_has_one_row_whatever_the_sizes)
{
    struct outcome outcome = command_run("gyre bench barrier " QUICK "--sizes 8,1K");
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "\n"), 1);
}

static void check_forms(const char *flags, const char *const *forms, size_t count, double bytes)
{
    struct outcome outcome = command_run("gyre bench --time 1ms --json -n 3 %s", flags);
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(count_in(outcome.out, "\n"), count, "%s", outcome.out);
    char *rest = outcome.out;
    for (size_t i = 0; i < count; i++) {
        const char *row = strsep(&rest, "\n");
        ASSERT_HAS(row, forms[i]);
        double elements = json_number(row, "rows") * json_number(row, "width");
        cr_assert_eq(elements, 5 * 333, "%s", row);
        cr_assert_eq(json_number(row, "bytes"), elements * (strstr(row, "kv") ? 1 : bytes));
        cr_assert_eq(json_number(row, "wrong"), 0, "%s", row);
    }
}

Test(operations, a_servers_operations_have_a_row_for_each_form)
{
    static const char *const plain[] = {"fused", "routed", "put", "get"};
    static const char *const all[] = {"routed", "padded", "put", "get", "send"};
    check_forms("rmsnorm,moe,kv --shapes 5x333", plain, COUNT_OF(plain), 2);
    check_forms("rmsnorm,moe,kv --shapes 5x333 --dtype f16 --mode callback --hosts 2", plain,
                COUNT_OF(plain), 2);
    check_forms("moe,kv --shapes 5x333 --dtype f32 --baseline --buffers alloc", all, COUNT_OF(all),
                4);
}

Test(operations, sizes_grow_to_whole_tokens)
{
    struct outcome outcome =
        command_run("gyre bench rmsnorm -n 1 --time 1ms --sizes 9K | tr -s ' '");
    ASSERT_HAS(outcome.out, "rmsnorm: fused, bf16, 1 rank");
    ASSERT_HAS(outcome.out, "\n 2 4096 16 KiB ");
}

/* The stale routing is that of the call before, so it is found only if each call has its own. */
Test(operations, faults_in_a_servers_operations_are_found)
{
    static const struct {
        const char *fault, *name;
        int rows;
    } cases[] = {{"none", "rmsnorm,moe,kv", 0}, {"scaled", "rmsnorm", 1},
                 {"residual", "rmsnorm", 1},    {"flip", "moe", 1},
                 {"stale", "moe", 1},           {"short", "kv", 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = command_run(
            "FAULT=%s gyre-faulty bench %s -n 2 --dtype f32 --shapes 200x16 --time 1ms --json",
            cases[i].fault, cases[i].name);
        ASSERT_STATUS(outcome, cases[i].rows > 0);
        cr_assert_eq(count_in(outcome.out, "\n") - count_in(outcome.out, "\"wrong\": 0}"),
                     cases[i].rows, "%s", outcome.out);
    }
}
