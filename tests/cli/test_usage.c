/* Help, the version, and command lines that make no sense. */
#include "base/util.h"
#include "gyre.h"
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(usage, .timeout = 60);

Test(usage, version_is_the_headers)
{
    char expected[32];
    (void)snprintf(expected, sizeof expected, "gyre %d.%d.%d\n", GYRE_VERSION_MAJOR,
                   GYRE_VERSION_MINOR, GYRE_VERSION_PATCH);
    struct outcome outcome = command_run("gyre --version");
    ASSERT_STATUS(outcome, 0);
    cr_assert_str_eq(outcome.out, expected);
}

Test(usage, a_bad_command_line_is_explained)
{
    static const struct {
        const char *arguments;
        const char *complaint;
    } cases[] = {
        {"", "name a command"},
        {"walk", "unknown command \"walk\""},
        {"run true", "with -n"},
        {"run -n 2", "name the program"},
        {"run -n", "-n needs a value"},
        {"run -n 0 true", "from 1 to 4096, not \"0\""},
        {"run -n -1 true", "not \"-1\""},
        {"run -n 4294967297 true", "not \"4294967297\""},
        {"run -n 2 --fast true", "unknown option \"--fast\""},
        {"run --keep-going -xn 2 true", "unknown option \"-x\""},
        {"run -n 2 --grace soon true", "--grace takes a duration"},
        {"doctor -n 0", "from 1 to 4096"},
        {"doctor now", "unexpected argument \"now\""},
        {"bench", "name the operation"},
        {"bench allreduse", "must be allreduce"},
        {"bench allreduce 4", "unexpected argument \"4\""},
        {"bench allreduce --memory disk", "host, gpu or auto, not \"disk\""},
        {"bench allreduce --transport pigeon", "auto, shm, tcp or rdma"},
        {"bench allreduce --dtype f128", "bf16"},
        {"bench allreduce --op nand", "sum, prod, max, min, avg, and, or or xor"},
        {"bench allreduce --op xor", "no \"xor\" of f32"},
        {"bench gather --op max", "gather takes no --op"},
        {"bench allreduce --buffers mine", "plain or alloc"},
        {"bench allreduce --hosts 2", "--hosts 2 needs -n"},
        {"bench allreduce --hosts 3 -n 2", "at least as many ranks"},
        {"bench allreduce --hosts 0 -n 2", "--hosts takes a number"},
        {"bench pingpong -n 1", "at least 2 ranks"},
        {"bench kv -n 1 --sizes 8", "at least 2 ranks"},
        {"bench --cells allreduce", "cells such as"},
        {"bench --cells allreduce:1K:chian --mode graph", "cells such as"},
        {"bench --cells allreduce:1K:chain", "needs --mode graph"},
        {"bench --cells allreduce:3", "whole number"},
        {"bench --cells kv:1x8", "does not take kv"},
        {"bench reduce --cells allreduce:1K", "takes no OP"},
        {"bench allreduce --quick", "needs --mode graph or chain"},
        {"bench allreduce --mode chain --memory host", "needs --memory gpu"},
        {"bench kv --mode graph", "wait or callback"},
        {"bench moe --shapes 8", "such as 16x4096, not \"8\""},
        {"bench moe --shapes 0x8", "not 0x8"},
        {"bench rmsnorm --dtype i32", "f16, bf16 or f32"},
        {"bench rmsnorm --baseline --shapes 1x9", "a multiple of 8"},
        {"bench rmsnorm --baseline -n 1", "needs GPU memory"},
        {"bench allreduce --shapes 1x8", "are for rmsnorm, moe and kv"},
        {"bench allreduce --mode", "--mode needs a value"},
        {"bench allreduce --mode graph --memory host", "needs --memory gpu"},
        {"bench allreduce --sizes 8,,16", "not \"\""},
        {"bench allreduce --sizes 8,1Q", "not \"1Q\""},
        {"bench allreduce --sizes 18446744073709551612", "--sizes takes sizes"},
        {"bench allreduce --sizes 12 --dtype f64", "whole number of f64"},
        {"bench allreduce --sizes $(seq -s, 4 4 260)", "at most 64"},
        {"bench gather,scatter,gather", "gather is named twice"},
        {"bench allreduce,", "must be allreduce"},
        {"bench reduce,gather --op max", "gather takes no --op"},
        {"bench allreduce --mode create", "one size in --sizes"},
        {"bench allreduce --mode create --sizes 8 --idle 1s", "takes no --idle"},
        {"bench allreduce --mode create --sizes 8 --memory host", "ranks that gyre run started"},
        {"bench allreduce --idle 2h", "--idle"},
        {"bench allreduce --time 0", "--time must be above 0"},
        {"bench allreduce --memory host", "start the ranks with -n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = command_run("gyre %s", cases[i].arguments);
        ASSERT_HAS(outcome.err, cases[i].complaint);
        ASSERT_STATUS(outcome, 2);
        cr_assert_str_empty(outcome.out);
    }
}
