/* gyre bench on GPU memory, with the emulator as the CUDA driver. */
#include "base/util.h"
#include "bench/operation.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(emulated, .timeout = 120);

static struct outcome run_operation(int gpus, const char *program, const char *name,
                                    const char *flags)
{
    struct outcome outcome =
        command_run("unset CUDA_VISIBLE_DEVICES; CUDA_MPS_PIPE_DIRECTORY=/nonexistent "
                    "LD_LIBRARY_PATH=$TESTS/emulator:$LD_LIBRARY_PATH EMULATOR_DEVICES=%d "
                    "GYRE_GPU_SCRATCH=4M %s %s --sizes 64 --time 1ms --json %s",
                    gpus, program, name, flags);
    ASSERT_STATUS(outcome, 0);
    ASSERT_HAS(outcome.out, "\"memory\": \"gpu\"");
    cr_assert_eq(json_number(outcome.out, "ranks"), 2);
    cr_assert_eq(json_number(outcome.out, "wrong"), 0);
    return outcome;
}

static struct outcome run_with_gpus(int gpus, const char *program, const char *flags)
{
    struct outcome outcome = run_operation(gpus, program, "allreduce", flags);
    ASSERT_HAS(outcome.out, "\"transport\": \"peer\"");
    return outcome;
}

Test(emulated, every_operation_runs_on_the_librarys_buffers)
{
    for (size_t i = 0; !operations[i].shaping; i++)
        run_operation(1, "gyre bench", operations[i].name, "-n 2 --mode callback --buffers alloc");
}

/* The status says that every row was right. A size of 64 bytes is one token, or one block. */
Test(emulated, a_servers_operations_and_their_baselines_run_in_every_mode)
{
    struct outcome outcome =
        run_operation(1, "gyre bench", "rmsnorm,moe", "-n 2 --baseline --mode graph");
    cr_assert_eq(count_in(outcome.out, "\n"), 4);
    outcome = run_operation(1, "gyre bench", "rmsnorm,moe,kv",
                            "-n 2 --baseline --mode callback --shapes 3x72");
    cr_assert_eq(count_in(outcome.out, "\n"), 7);
    outcome =
        run_operation(2, "GYRE_GPU_PEER=off gyre bench", "kv", "-n 2 --baseline --shapes 9x1K");
    cr_assert_eq(count_in(outcome.out, "\"transport\": \"pinned\""), 3);
}

Test(emulated, every_operation_runs_in_a_chain)
{
    struct outcome outcome =
        run_operation(1, "gyre bench", "allreduce,broadcast,gather,scatter,sendrecv,rmsnorm",
                      "-n 2 --mode chain --burst 3");
    cr_assert_eq(count_in(outcome.out, "\"mode\": \"chain\""), 6);
    cr_assert_gt(json_number(outcome.out, "bare_us"), 0);
}

#define ON_EMULATOR                                                                                \
    "unset CUDA_VISIBLE_DEVICES; LD_LIBRARY_PATH=$TESTS/emulator:$LD_LIBRARY_PATH "                \
    "EMULATOR_DEVICES=2 GYRE_GPU_SCRATCH=4M "
#define QUICK " -n 2 --mode graph --quick --burst 2 --time 1ms --json "

/* Each block is longer than the period that the host makes and checks. */
Test(emulated, cells_run_in_their_order_and_the_gpu_fills_their_buffers)
{
    struct outcome outcome = command_run(
        ON_EMULATOR "gyre bench" QUICK
                    "--cells alltoall:40004,allreduce:20002:chain,rmsnorm:16x24,alltoall:8");
    ASSERT_STATUS(outcome, 0);
    static const char *const rows[] = {"\"alltoall\", \"bytes\": 40004", "\"chain\"",
                                       "\"rows\": 16", "\"alltoall\", \"bytes\": 8"};
    char *rest = outcome.out;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const char *row = strsep(&rest, "\n");
        ASSERT_HAS(row, rows[i]);
    }
}

/* Each rank's last element is never written. */
Test(emulated, the_gpu_finds_a_wrong_element_beyond_the_first_period)
{
    struct outcome outcome =
        command_run(ON_EMULATOR "FAULT=short gyre-faulty bench" QUICK "--cells allreduce:80000");
    ASSERT_STATUS(outcome, 1);
    cr_assert_eq(json_number(outcome.out, "wrong"), 2, "%s", outcome.out);
}

Test(emulated, a_sweep_runs_gyre_and_a_variant)
{
    struct outcome outcome = command_run(
        ON_EMULATOR
        "'" BENCH_SOURCE
        "/sweep' --build $TESTS/.. --gpus 2 --ranks 2 --suite sweep --op allreduce,sendrecv "
        "--sizes 0-2K --only gyre,alloc --with alloc='--buffers alloc' --timeout 60 | tr -s ' '");
    ASSERT_HAS(outcome.out, "| gyre | ratio | alloc | ratio |\n");
    ASSERT_HAS(outcome.out, "| allreduce, chain | 2 | 1,");
    cr_assert_eq(count_in(outcome.out, "FAILED"), 0, "%s%s", outcome.out, outcome.err);
}

Test(emulated, a_ping_pong_runs_in_a_graph)
{
    run_operation(1, "gyre bench", "pingpong", "-n 2 --mode graph");
}

Test(emulated, pretended_hosts_are_processes_that_use_the_proxy)
{
    struct outcome outcome =
        run_operation(1, "gyre bench", "allreduce", "-n 2 --hosts 2 --mode callback");
    ASSERT_HAS(outcome.out, "\"transport\": \"relay\"");
    ASSERT_HAS(outcome.out, "\"threads\": false");
}

Test(emulated, ranks_that_outnumber_the_gpus_are_threads_in_every_mode)
{
    static const char *const flags[] = {"-n 2 --mode wait", "-n 2 --mode graph",
                                        "-n 2 --mode callback"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        struct outcome outcome = run_with_gpus(1, "gyre bench", flags[i]);
        ASSERT_HAS(outcome.out, "\"threads\": true");
        ASSERT_HAS(outcome.err, "2 ranks share 1 GPU, as threads");
        cr_assert_eq(count_in(outcome.out, "submit_us"), !strstr(flags[i], "graph"));
    }
}

Test(emulated, ranks_with_a_gpu_each_are_processes)
{
    struct outcome outcome = run_with_gpus(2, "gyre bench", "-n 2 --mode callback");
    ASSERT_HAS(outcome.out, "\"threads\": false");
    cr_assert_eq(count_in(outcome.err, "using GPU memory"), 1, "%s", outcome.err);
}

Test(emulated, a_launchers_ranks_on_one_gpu_warn_of_time_slices)
{
    struct outcome outcome = run_with_gpus(1, "gyre run -n 2 gyre bench", "--mode callback");
    cr_assert_eq(count_in(outcome.err, "time slices"), 1, "%s", outcome.err);
}

Test(emulated, the_host_function_peer_is_checked_alike)
{
    struct outcome outcome = run_with_gpus(2, "gyre run -n 2 $TESTS/../bench/bench-hostfunc", "");
    ASSERT_HAS(outcome.out, "\"library\": \"hostfunc\"");
}

Test(emulated, creating_takes_processes_even_on_one_gpu)
{
    struct outcome outcome = run_with_gpus(1, "gyre bench", "-n 2 --mode create");
    ASSERT_HAS(outcome.out, "\"threads\": false");
    cr_assert_eq(json_number(outcome.out, "calls"), 1);
}

/* The emulator runs no PTX, so the floor's barrier needs a real GPU. */
Test(emulated, the_floor_copies_in_a_graph)
{
    struct outcome outcome = run_operation(2, "gyre run -n 2 $TESTS/../bench/bench-floor",
                                           "allreduce,broadcast", "--memory gpu --mode graph");
    cr_assert_eq(count_in(outcome.out, "\"library\": \"floor\""), 2);
}
