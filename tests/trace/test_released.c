/* A file of each released version of the format, which must open in every later release. These
 * bytes never change: a new version gets a file of its own. */
#include "tests/cli/command.h"
#include "tests/trace/files.h"

#include <criterion/criterion.h>

TestSuite(released, .init = files_enter, .fini = files_leave, .timeout = 60);

#define U16(n) (n) & 0xff, (n) >> 8 & 0xff
#define U32(n) U16(n), U16((n) >> 16)
#define U64(n) U32(n), 0, 0, 0, 0

/* clang-format off */
static const uint8_t version_1_0[] = {
    'G', 'Y', 'R', 'E', 'T', 'R', 'C', '\n', U16(1), U16(0),
    /* rank 0 of 1, clock, the world and a split of it */
    U32(1), U32(42), U64(77), U64(5), U64(6), U32(0), U32(1), U32(4121), U16(1), 'h', U16(1), 'v',
    U32(2), U32(16), U64(1000), U64(900000),
    U32(3), U32(41), U32(1), U32(0), U64(77), U64(1500), U32(0), U32(1), 0, U16(2), 't', 'p', U32(0),
    U32(3), U32(41), U32(2), U32(1), U64(78), U64(1600), U32(0), U32(1), 1, U16(2), 'e', 'p', U32(0),
    /* a host all-reduce, its repeat, a graph's all-gather of varied blocks, a receive's timeout */
    U32(4), U32(72), U32(1), 1, 0, 9, 2, 2, 0, U16(0), U32(0xffffffff), U32(0), U32(0),
        U64(1), U64(4096), U64(4096), U64(2000), U64(3000), U64(8000),
    U32(8), U32(12), U32(6100), U32(200), U32(400),
    U32(4), U32(72), U32(2), 5, 1, 7, 0, 5, 0, U16(3), U32(0xffffffff), U32(0), U32(0),
        U64(1), U64(64), U64(64), U64(9000), U64(9000), U64(11000),
    U32(4), U32(72), U32(1), 11, 0, 1, 0, 1, 9, U16(0), U32(0), U32(7), U32(0),
        U64(0), U64(0), U64(3), U64(12000), U64(12000), U64(15000),
    /* dropped, failure, end */
    U32(5), U32(16), U64(16000), U64(4),
    U32(6), U32(21), U32(1), U32(0), U64(17000), 13, U16(2), 'n', 'o',
    U32(7), U32(8), U64(18000)};

static const uint8_t version_1_1[] = {
    'G', 'Y', 'R', 'E', 'T', 'R', 'C', '\n', U16(1), U16(1),
    U32(1), U32(42), U64(79), U64(5), U64(6), U32(0), U32(1), U32(4122), U16(1), 'h', U16(1), 'v',
    U32(2), U32(16), U64(1000), U64(900000),
    U32(3), U32(41), U32(1), U32(0), U64(79), U64(1500), U32(0), U32(1), 0, U16(2), 'd', 'p', U32(0),
    /* all-reduces: "and" of bool, "or" of i16, "xor" of u16 */
    U32(4), U32(72), U32(1), 1, 0, 12, 5, 2, 0, U16(0), U32(0xffffffff), U32(0), U32(0),
        U64(1), U64(3), U64(3), U64(2000), U64(2000), U64(3000),
    U32(4), U32(72), U32(1), 1, 0, 13, 6, 2, 0, U16(0), U32(0xffffffff), U32(0), U32(0),
        U64(2), U64(6), U64(6), U64(4000), U64(4000), U64(5000),
    U32(4), U32(72), U32(1), 1, 0, 14, 7, 2, 0, U16(0), U32(0xffffffff), U32(0), U32(0),
        U64(3), U64(8), U64(8), U64(6000), U64(6000), U64(7000),
    U32(7), U32(8), U64(8000)};
/* clang-format on */

static struct outcome show(const uint8_t *bytes, size_t length)
{
    FILE *file = fopen("old.0.gtrace", "we");
    cr_assert(file && fwrite(bytes, length, 1, file) == 1 && fclose(file) == 0);
    struct outcome outcome = command_run("gyre trace perfetto old -o -");
    ASSERT_STATUS(outcome, 0);
    return outcome;
}

static void replay(int calls)
{
    struct outcome outcome =
        command_run("gyre trace summary old && gyre trace chakra old -o old && "
                    "gyre replay old --json");
    ASSERT_STATUS(outcome, 0);
    cr_assert_eq(json_number(outcome.out, "all_calls"), calls);
}

Test(released, version_1_0_opens_with_its_meaning)
{
    struct outcome outcome = show(version_1_0, sizeof version_1_0);
    cr_assert_eq(count_in(outcome.err, "\n"), 1, "%s", outcome.err);
    ASSERT_HAS(outcome.err, "lacks 4 operations");
    static const char *const parts[] = {
        "\"rank 0 (h, pid 4121)\"",
        "\"tp (host)\"",
        "\"ep (gpu)\"",
        "\"name\": \"allreduce\"",
        ("\"ts\": 2.000, \"dur\": 5.000, \"args\": {\"bytes\": 4096, \"dtype\": \"bf16\", "
         "\"path\": \"shm\", \"status\": \"GYRE_OK\", \"queued_us\": 1.000, \"sequence\": 1, "
         "\"reduction\": \"max\""),
        "\"ts\": 7.300, \"dur\": 0.400, \"args\": {\"bytes\": 4096, \"dtype\": \"bf16\"",
        "\"queued_us\": 0.200, \"sequence\": 2",
        "\"name\": \"allgatherv\"",
        "\"bytes\": 64, \"dtype\": \"f32\", \"path\": \"peer\"",
        "\"graph\": true",
        "\"name\": \"recv\"",
        "\"GYRE_ERR_TIMEOUT\", \"queued_us\": 0.000, \"peer\": 0, \"tag\": 7",
        "\"name\": \"no\", \"pid\": 1, \"ts\": 16.000"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        ASSERT_HAS(outcome.out, parts[i]);
    replay(3);
}

Test(released, version_1_1_opens_with_its_meaning)
{
    struct outcome outcome = show(version_1_1, sizeof version_1_1);
    cr_assert_str_eq(outcome.err, "");
    static const char *const parts[] = {"3, \"dtype\": \"bool\"", "1, \"reduction\": \"and\"",
                                        "6, \"dtype\": \"i16\"",  "2, \"reduction\": \"or\"",
                                        "8, \"dtype\": \"u16\"",  "3, \"reduction\": \"xor\""};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        ASSERT_HAS(outcome.out, parts[i]);
    replay(3);
}
