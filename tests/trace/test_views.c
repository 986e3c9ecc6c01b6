/* gyre trace, on recordings whose every time is known. */
#include "base/clock.h"
#include "base/util.h"
#include "gyre.h"
#include "tests/cli/command.h"
#include "tests/trace/files.h"

#include <criterion/criterion.h>
#include <jansson.h>
#include <string.h>

TestSuite(views, .init = files_enter, .fini = files_leave, .timeout = 60);

#define ASSERT_STARTS(text, part)                                                                  \
    cr_assert(strncmp(text, part, strlen(part)) == 0, "\"%s\" is not the start of %s", part, text)

static struct outcome run_quietly(const char *arguments)
{
    struct outcome outcome = command_run("gyre trace %s", arguments);
    ASSERT_STATUS(outcome, 0);
    cr_assert_str_empty(outcome.err);
    return outcome;
}

/* Jansson takes nothing but well-formed UTF-8. The caller releases the events. */
static json_t *load_time_line(void)
{
    run_quietly("perfetto job -o job.json");
    json_error_t error;
    json_t *whole = json_load_file("job.json", JSON_REJECT_DUPLICATES, &error);
    cr_assert(whole, "line %d: %s", error.line, error.text);
    json_t *events = json_incref(json_object_get(whole, "traceEvents"));
    json_decref(whole);
    return events;
}

static const json_t *find_event(const json_t *events, const char *name, int rank)
{
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (strcmp(json_string_value(json_object_get(event, "name")), name) == 0 &&
            json_integer_value(json_object_get(event, "pid")) == rank + 1)
            return event;
    }
    cr_assert_fail("rank %d has no %s", rank, name);
    return NULL;
}

static double number_in(const json_t *events, const char *name, int rank, const char *field)
{
    return json_number_value(json_object_get(find_event(events, name, rank), field));
}

/* Rank 2 starts three all-reduces 30 us after rank 1, and rank 0 a barrier 5 us after the others.
 * Rank 1 may be on a host that booted earlier, and whose wall clock is wrong. */
static void write_late_job(uint64_t boot_us, uint64_t wall_error)
{
    for (int rank = 0; rank < 3; rank++) {
        uint64_t at = rank == 1 ? boot_us : 0;
        FILE *file =
            gtrace_create("job", (struct birth){rank, 3, .kernel = at, .monotonic = 1000 * at,
                                                .realtime = SECOND + (at ? wall_error : 0)});
        for (uint64_t i = 1; i <= 3; i++, at += 100)
            OPERATION(file, TRACE_ALLREDUCE, at + (rank == 2 ? 40 : 10 * rank), at + 50,
                      .sequence = i, .bytes_in = 4096);
        OPERATION(file, TRACE_BARRIER, at + (rank ? 0 : 5), at + 6, .sequence = 4);
        OPERATION(file, TRACE_RECEIVE, at - 60, at + 20, .bytes_out = 8);
        gtrace_close(file);
    }
}

Test(views, a_summary_has_times_by_operation_and_size_and_who_arrives_last)
{
    write_late_job(7000000, 0);
    struct outcome outcome = run_quietly("summary job --json");
    ASSERT_HAS(outcome.out,
               "{\"op\": \"allreduce\", \"bytes\": 4096, \"communicator\": \"world\", "
               "\"ranks\": 3, \"memory\": \"host\", \"calls\": 3, \"total_us\": 100.000, "
               "\"mean_us\": 33.333, \"p50_us\": 40.000, \"p99_us\": 50.000}\n");
    ASSERT_STARTS(outcome.out, "{\"op\": \"recv\", \"bytes\": 8,");
    ASSERT_HAS(outcome.out, "\"last\": 1, \"held_up_us\": 5.000}\n{\"rank\": 1,");
    ASSERT_HAS(outcome.out, "\"last\": 0, \"held_up_us\": 0.000}\n{\"rank\": 2,");
    ASSERT_HAS(outcome.out, "\"last\": 3, \"held_up_us\": 90.000}\n");
    outcome = run_quietly("summary job");
    ASSERT_HAS(outcome.out, "Rank 2 held the others up longest: it arrived last in 3 of 4");
}

Test(views, the_offset_of_a_gpus_or_a_hosts_clock_makes_no_rank_late)
{
    for (uint64_t on_gpu = 0; on_gpu < 2; on_gpu++) {
        /* Rank 1's clock is 8 us ahead. Rank 0 is 30 us late for the second collective. */
        for (uint64_t rank = 0; rank < 2; rank++) {
            FILE *file =
                gtrace_create("job", (struct birth){(int)rank, 2, .kernel = on_gpu ? 0 : rank});
            OPERATION(file, TRACE_ALLREDUCE, 10 + 8 * rank, 20 + 7 * rank, .sequence = 1,
                      .memory = on_gpu);
            OPERATION(file, TRACE_ALLREDUCE, rank ? 108 : 130, 140 + 8 * rank, .sequence = 2,
                      .memory = on_gpu);
            gtrace_close(file);
        }
        struct outcome outcome = run_quietly("summary job --json");
        ASSERT_HAS(outcome.out, "\"last\": 1, \"held_up_us\": 22.000}\n{\"rank\": 1,");
        ASSERT_HAS(outcome.out, "\"last\": 0, \"held_up_us\": 0.000}\n");
    }
}

Test(views, a_time_line_corrects_a_wrong_wall_clock_and_parts_what_overlaps)
{
    write_late_job(7000000, 5 * SECOND);
    json_t *events = load_time_line();
    /* The barrier bounds the error: it may have begun from 1 us earlier to 6 us later. */
    cr_assert_float_eq(number_in(events, "allreduce", 1, "ts"), 12.5, 0.01);
    cr_assert_eq(number_in(events, "allreduce", 2, "ts"), 40);
    cr_assert_eq(number_in(events, "allreduce", 2, "dur"), 10);
    cr_assert_neq(number_in(events, "recv", 0, "tid"), number_in(events, "barrier", 0, "tid"));
    cr_assert_eq(number_in(events, "allreduce", 0, "tid"), number_in(events, "barrier", 0, "tid"));
    json_decref(events);
}

#define MENDED "a\"b\\\n\033[2J\xef\xbf\xbd\xc3\xa9\xef\xbf\xbd\xef\xbf\xbd"

Test(views, a_name_stays_text_in_every_output)
{
    static const char name[] = "a\"b\\\n\033[2J\xff\xc3\xa9\xed\xa0";
    FILE *file = gtrace_create("job", (struct birth){0, 1, .name = name});
    OPERATION(file, TRACE_BARRIER, 1, 2, .sequence = 1);
    struct trace_record failure = {TRACE_FAILURE, .failure = {.communicator = 1}};
    memcpy(failure.failure.cause, name, sizeof name);
    gtrace_add(file, &failure);
    gtrace_close(file);

    struct outcome outcome = run_quietly("summary job");
    cr_assert_eq(count_in(outcome.out, "a\\\"b\\\\\\x0a\\x1b[2J\\xff\xc3\xa9\\xed\\xa0"), 3);
    outcome = run_quietly("summary job --json");
    static const char *const keys[] = {"communicator", "host", "incident"};
    char *rest = outcome.out;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *row = json_loads(strsep(&rest, "\n"), 0, NULL);
        cr_assert_str_eq(json_string_value(json_object_get(row, keys[i])), MENDED);
        json_decref(row);
    }
    json_t *events = load_time_line();
    const json_t *thread = json_object_get(find_event(events, "thread_name", 0), "args");
    cr_assert_str_eq(json_string_value(json_object_get(thread, "name")), MENDED " (host)");
    find_event(events, MENDED, 0);
    json_decref(events);
    run_quietly("chakra job -o out");
    struct lines nodes = et_read("out", 0);
    ASSERT_HAS(nodes.at[0], " gyre_communicator:29=" MENDED " ");
}

Test(views, what_is_wrong_with_a_file_is_said_and_the_rest_is_kept)
{
    static const struct {
        const char *harm; /* to the file $f */
        int status, operations;
        const char *words;
    } cases[] = {
        {"truncate -s -20 $f", 0, 4, "job.1.gtrace has no end"},
        {"truncate -s 30 $f", 0, 0, "has 3 ranks, but only 2 files; rank 1 is the first without"},
        {"truncate -s +99 $f", 0, 5, "job.1.gtrace: record 10 is damaged"},
        {"printf 'x\\0\\0\\0\\0\\0\\0\\0%.0s' 1 2 >>$f", 0, 5,
         "record 10 has the unknown type 120, and is left out (and 1 more like it)"},
        {"printf 'x\\0\\0\\0\\0\\0\\20\\0' >>$f; truncate -s +1M $f", 0, 5,
         "record 10 has the unknown type"},
        {"printf x | dd of=$f bs=1 seek=$(($(wc -c <$f) - 84)) conv=notrunc status=none", 0, 4,
         "job.1.gtrace: record 8 is an operation that this version does not know"},
        {"printf '\\5\\0\\0\\0\\20\\0\\0\\0timetime\\7\\0\\0\\0\\0\\0\\0\\0' >>$f", 0, 5,
         "job.1.gtrace lacks 7 operations"},
        {"printf '\\4\\0\\0\\0zzzz' >>$f", 1, 0,
         "job.1.gtrace: record 10 claims more than the 1 MiB"},
        {"printf 'GYRETRC\\n\\2\\0\\0\\0' >$f", 1, 0,
         "job.1.gtrace is in a format that needs a newer"},
        {"echo hello >$f", 1, 0, "job.1.gtrace is not a trace"},
        {"cp job.0.gtrace $f", 1, 0, "job.0.gtrace and job.1.gtrace are the same rank"},
        {"rm job.*", 1, 0, "there is no job.RANK.gtrace"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_late_job(0, 0);
        struct outcome outcome =
            command_run("f=job.1.gtrace; %s; gyre trace summary job --json", cases[i].harm);
        ASSERT_STATUS(outcome, cases[i].status);
        ASSERT_HAS(outcome.err, cases[i].words);
        const char *row = strstr(outcome.out, "{\"rank\": 1, \"host\"");
        cr_assert_eq(row ? json_number(row, "operations") : 0, cases[i].operations, "case %zu", i);
    }
}

Test(views, a_run_has_its_newcomers_and_none_of_another_runs_files)
{
    for (int rank = 0; rank < 3; rank++) {
        /* Rank 2 has joined the first two, so the grown communicator is its world. */
        FILE *file = gtrace_create("job", rank < 2 ? (struct birth){.rank = rank, 2}
                                                   : (struct birth){2, 3, 7, .realtime = 1});
        if (rank < 2)
            gtrace_communicator(file, 2, 7, rank, "01/", "world");
        OPERATION(file, TRACE_BARRIER, 1, 2, .sequence = 1, .communicator = 1 + (rank < 2));
        gtrace_close(file);
    }
    gtrace_close(gtrace_create("job", (struct birth){0, 1, 8, .realtime = SECOND}));
    struct outcome outcome = command_run("gyre trace summary job --json");
    ASSERT_HAS(outcome.err, "the files hold 2 runs, and this is the latest");
    cr_assert_eq(count_in(outcome.out, "\n"), 1);
    outcome = run_quietly("chakra job --run 1 -o out; cat out.groups.json");
    cr_assert_str_eq(outcome.out, "{\n  \"1\": [0, 1, 2]\n}\n");
    outcome = command_run("gyre trace chakra job -o out");
    ASSERT_STATUS(outcome, 1);
    ASSERT_HAS(outcome.err, "out.1.et is from another trace");
}

/* ---- Chakra ---- */

Test(views, every_node_has_its_group_and_attributes_of_the_exact_types)
{
    for (int rank = 0; rank < 4; rank++) {
        FILE *file = gtrace_create("job", (struct birth){.rank = rank, 4});
        /* The numbers in the files differ, and so does the order of the ranks. */
        uint32_t half = 2 + rank;
        gtrace_communicator(file, half, 10 + rank % 2, 1 - rank / 2, rank % 2 ? "31" : "20",
                            "half");
        OPERATION(file, TRACE_ALLGATHER, 1, 2, .sequence = 1, .flags = TRACE_INTERNAL);
        OPERATION(file, TRACE_ALLREDUCE, 3, 4, .sequence = 2);
        OPERATION(file, TRACE_ALLGATHER, 5, 6, .communicator = half, .sequence = 1, .bytes_in = 8,
                  .bytes_out = 16);
        OPERATION(file, TRACE_REDUCESCATTER, 7, 8, .communicator = half, .sequence = 2,
                  .bytes_in = 16, .bytes_out = 8);
        OPERATION(file, rank < 2 ? TRACE_SEND : TRACE_RECEIVE, 9, 10, .communicator = half,
                  .peer = rank / 2, .bytes_in = rank < 2 ? 4 : 0, .bytes_out = rank < 2 ? 0 : 4);
        OPERATION(file, TRACE_BARRIER, 11, 12, .sequence = 3, .status = GYRE_ERR_ABORTED);
        gtrace_close(file);
    }
    struct outcome outcome = command_run("gyre trace chakra job -o out && cat out.groups.json");
    cr_assert_str_eq(outcome.out,
                     "{\n  \"0\": [0, 1, 2, 3],\n  \"1\": [2, 0],\n  \"2\": [3, 1]\n}\n");
    ASSERT_HAS(outcome.err,
               "job.0.gtrace: operation 6 (barrier) is left out: it did not succeed (and 3");
    for (int rank = 0; rank < 4; rank++) {
        struct lines nodes = et_read("out", rank);
        cr_assert_str_eq(nodes.header, " schema:29=1.1.1-chakra.0.0.4");
        cr_assert_eq(nodes.count, 4);
        cr_assert_str_eq(nodes.at[0],
                         "0 7 is_cpu_op:27=0 comm_size:9=0 comm_type:9=0 "
                         "gyre_reduction:29=sum pg_name:29=0 gyre_communicator:29=world "
                         "gyre_dtype:29=f32 gyre_memory:29=host");
        ASSERT_STARTS(nodes.at[1], "1 7 <0 is_cpu_op:27=0 comm_size:9=8 comm_type:9=2 ");
        ASSERT_STARTS(nodes.at[2], "2 7 <1 is_cpu_op:27=0 comm_size:9=16 comm_type:9=7 ");
        ASSERT_STARTS(nodes.at[3], rank < 2 ? "3 5 <2 is_cpu_op:27=0 comm_size:9=4 "
                                            : "3 6 <2 is_cpu_op:27=0 comm_size:9=4 ");
        ASSERT_HAS(nodes.at[3], rank % 2 ? " comm_src:7=1 " : " comm_src:7=0 ");
        ASSERT_HAS(nodes.at[3], rank % 2 ? " comm_dst:7=3 " : " comm_dst:7=2 ");
        ASSERT_HAS(nodes.at[3], " comm_tag:7=0 ");
        for (int i = 1; i < 4; i++)
            ASSERT_HAS(nodes.at[i], rank % 2 ? " pg_name:29=2 " : " pg_name:29=1 ");
    }
}

Test(views, only_groups_in_which_all_reach_all_are_an_all_to_all)
{
    static const struct {
        const char *peers[3]; /* that each rank sends to and receives from */
        const char *ungrouped;
        const char *node; /* rank 0's only one, or NULL if its messages stay */
    } cases[] = {
        {{"012", "012", "012"}, "", "comm_size:9=24 comm_type:9=6 pg_name"},
        {{"12", "02", "01"}, "", "comm_size:9=16 comm_type:9=6 gyre_blocks:10=0,8,8 pg_name"},
        {{"01", "01"}, "", "comm_size:9=16 comm_type:9=6 pg_name"},
        {{"1", "0"}, "", NULL},
        {{"012", "0", "0"}, "", NULL},
        {{"012", "012", "012"}, "2", NULL}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int size = cases[i].peers[2] ? 3 : 2;
        char prefix[] = {(char)('a' + i), '\0'};
        for (int rank = 0; rank < size; rank++) {
            FILE *file = gtrace_create(prefix, (struct birth){.rank = rank, size});
            uint32_t group = strchr(cases[i].ungrouped, '0' + rank) ? 0 : 5 + rank, at = 1;
            for (const char *peer = cases[i].peers[rank]; *peer; peer++, at += 2) {
                OPERATION(file, TRACE_SEND, at, at, .peer = *peer - '0', .tag = 9, .group = group,
                          .bytes_in = 8);
                OPERATION(file, TRACE_RECEIVE, at + 1, 9, .peer = *peer - '0', .tag = 9,
                          .group = group, .bytes_out = 8);
            }
            gtrace_close(file);
        }
        struct outcome outcome = command_run("gyre trace chakra %s -o %s", prefix, prefix);
        ASSERT_STATUS(outcome, 0);
        struct lines nodes = et_read(prefix, 0);
        cr_assert_eq(nodes.count, cases[i].node ? 1 : 2 * (int)strlen(cases[i].peers[0]),
                     "case %zu", i);
        ASSERT_HAS(nodes.at[0], cases[i].node ? cases[i].node : " comm_tag:7=9 ");
        cr_assert_null(strchr(nodes.at[nodes.count - 1], '<'),
                       "a group's parts wait for each other");
    }
}

Test(views, a_collective_that_one_rank_dropped_does_not_shift_the_later_ones)
{
    for (int rank = 0; rank < 2; rank++) {
        FILE *file = gtrace_create("job", (struct birth){.rank = rank, 2});
        for (uint64_t i = 1; i <= 4; i += 1 + rank)
            OPERATION(file, TRACE_ALLREDUCE, i, i, .sequence = i, .bytes_in = 4 * i);
        gtrace_close(file);
    }
    struct outcome outcome = command_run("gyre trace chakra job -o out && gyre replay out --json");
    ASSERT_STATUS(outcome, 0);
    ASSERT_HAS(outcome.err,
               "operation 2 (allreduce) is left out: another rank did not record it\n");
    ASSERT_HAS(outcome.err, "out.0.et: node 2 is left out: rank 1 has no more collectives");
    ASSERT_HAS(outcome.out, "\"bytes\": 12,");
}

Test(views, dependencies_point_to_what_had_ended_and_keep_the_collectives_in_order)
{
    /* In the order of their ends, as they are recorded. The last two were submitted in a race. */
    FILE *file = gtrace_create("job", (struct birth){.rank = 0, 1});
    OPERATION(file, TRACE_BARRIER, 2, 3, .sequence = 1);
    OPERATION(file, TRACE_SEND, 4, 5, .tag = 1);
    OPERATION(file, TRACE_RECEIVE, 1, 6, .tag = 1);
    OPERATION(file, TRACE_BARRIER, 7, 8, .sequence = 1, .memory = GYRE_GPU, .submitted = 1);
    OPERATION(file, TRACE_ALLREDUCE, 11, 12, .sequence = 2, .submitted = 10000);
    OPERATION(file, TRACE_ALLGATHER, 12, 13, .sequence = 3, .submitted = 9000);
    gtrace_close(file);
    run_quietly("chakra job -o out");
    static const char *const expected[] = {"0 6 is",       "1 7 is",       "2 5 <1 is",
                                           "3 7 <0 <2 is", "4 7 <3 <1 is", "5 7 <3 <4 is"};
    struct lines nodes = et_read("out", 0);
    cr_assert_eq(nodes.count, COUNT_OF(expected));
    for (int i = 0; i < nodes.count; i++)
        ASSERT_STARTS(nodes.at[i], expected[i]);
    ASSERT_HAS(nodes.at[5], "comm_type:9=2");
}
