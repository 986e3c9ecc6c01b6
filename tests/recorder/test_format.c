/* The trace's bytes, written out by the documentation and not by our writer. */
#include "base/dtype.h"
#include "format/trace_format.h"

#include <criterion/criterion.h>
#include <string.h>

/* clang-format off */
static const uint8_t stored[] = {
    'G', 'Y', 'R', 'E', 'T', 'R', 'C', '\n', 1, 0, 1, 0,
    1, 0, 0, 0, 42, 0, 0, 0,
        1, 0, 0, 0, 0, 0, 0, 0,  2, 0, 0, 0, 0, 0, 0, 0,  3, 0, 0, 0, 0, 0, 0, 0,
        1, 0, 0, 0,  2, 0, 0, 0,  6, 1, 0, 0,  1, 0, 'h',  1, 0, 'v',
    2, 0, 0, 0, 16, 0, 0, 0,  4, 0, 0, 0, 0, 0, 0, 0,  5, 0, 0, 0, 0, 0, 0, 0,
    3, 0, 0, 0, 44, 0, 0, 0,
        2, 0, 0, 0,  1, 0, 0, 0,  7, 0, 0, 0, 0, 0, 0, 0,  8, 0, 0, 0, 0, 0, 0, 0,
        0, 0, 0, 0,  2, 0, 0, 0,  3,  1, 0, 'n',  1, 0, 0, 0,  255, 255, 255, 255,
    4, 0, 0, 0, 72, 0, 0, 0,
        2, 0, 0, 0,  12, 1, 9, 4, 5, 13,  1, 2,  255, 255, 255, 255,  14, 0, 0, 0,  15, 0, 0, 0,
        16, 0, 0, 0, 0, 0, 0, 0,  17, 0, 0, 0, 0, 0, 0, 0,  18, 0, 0, 0, 0, 0, 0, 0,
        19, 0, 0, 0, 0, 0, 0, 0,  20, 0, 0, 0, 0, 0, 0, 0,  21, 0, 0, 0, 0, 0, 0, 1,
    8, 0, 0, 0, 12, 0, 0, 0,  26, 0, 0, 0,  27, 0, 0, 0,  28, 0, 0, 1,
    5, 0, 0, 0, 16, 0, 0, 0,  22, 0, 0, 0, 0, 0, 0, 0,  23, 0, 0, 0, 0, 0, 0, 0,
    6, 0, 0, 0, 20, 0, 0, 0,  2, 0, 0, 0,  1, 0, 0, 0,  24, 0, 0, 0, 0, 0, 0, 0,  10,  1, 0, 'c',
    7, 0, 0, 0, 8, 0, 0, 0,  25, 0, 0, 0, 0, 0, 0, 0};

static const uint8_t members[] = {1, 0, 0, 0, 255, 255, 255, 255};
static const struct trace_record records[] = {
    {TRACE_RANK, .rank = {1, 2, 3, 1, 2, 262, "h", "v"}},
    {TRACE_CLOCK, .clock = {4, 5}},
    {TRACE_COMMUNICATOR, .communicator = {2, 1, 7, 8, 0, 2, TRACE_GROWN, "n", members}},
    {TRACE_OPERATION, .operation = {2, TRACE_RMSNORM, 1, 9, 4, TRACE_PATH_PEER, 13, 0x201, -1, 14,
                                    15, 16, 17, 18, 19, 20, 21 + (UINT64_C(1) << 56)}},
    {TRACE_REPEAT, .repeat = {26, 27, 28 + (1 << 24)}},
    {TRACE_DROPPED, .dropped = {22, 23}},
    {TRACE_FAILURE, .failure = {2, 1, 24, 10, "c"}},
    {TRACE_END, .end = {25}}};
/* clang-format on */

Test(format, version_1_1_is_written_as_documented_and_read_back_wherever_it_is_cut)
{
    uint8_t bytes[sizeof stored];
    struct writer writer = writer_on(bytes, sizeof bytes);
    trace_write_header(&writer);
    for (size_t i = 0; i < sizeof records / sizeof *records; i++)
        trace_write(&writer, &records[i]);
    cr_assert(!writer.broken && writer_size(&writer) == sizeof stored);
    cr_assert_arr_eq(bytes, stored, sizeof stored);

    for (size_t length = TRACE_HEADER_BYTES; length <= sizeof stored; length++) {
        struct reader reader = reader_on(stored, length);
        struct trace_record record;
        enum trace_reading reading = trace_read_header(&reader);
        writer = writer_on(memset(bytes, 0, sizeof bytes), sizeof bytes);
        trace_write_header(&writer);
        while (reading == TRACE_WHOLE && (reading = trace_read(&reader, &record)) == TRACE_WHOLE)
            trace_write(&writer, &record);
        cr_assert(reading == TRACE_CUT && reader.at == stored + writer_size(&writer));
        cr_assert(length < sizeof stored || reader.at == reader.end);
        cr_assert_arr_eq(bytes, stored, writer_size(&writer));
    }
}

Test(format, no_number_changes_its_meaning)
{
    static const char *const kinds[] = {"unknown",   "allreduce", "reduce", "reducescatter",
                                        "broadcast", "allgather", "gather", "scatter",
                                        "alltoall",  "barrier",   "send",   "recv",
                                        "rmsnorm",   "dispatch",  "put",    "get"};
    static const int kind_constants[] = {
        TRACE_ALLREDUCE, TRACE_REDUCE,  TRACE_REDUCESCATTER, TRACE_BROADCAST, TRACE_ALLGATHER,
        TRACE_GATHER,    TRACE_SCATTER, TRACE_ALLTOALL,      TRACE_BARRIER,   TRACE_SEND,
        TRACE_RECEIVE,   TRACE_RMSNORM, TRACE_DISPATCH,      TRACE_PUT,       TRACE_GET};
    static const char *const paths[] = {"unknown", "self",   "shm",   "rdma",  "tcp",
                                        "peer",    "direct", "relay", "pinned"};
    static const int path_constants[] = {TRACE_PATH_SELF,  TRACE_PATH_SHM,   TRACE_PATH_RDMA,
                                         TRACE_PATH_TCP,   TRACE_PATH_PEER,  TRACE_PATH_DIRECT,
                                         TRACE_PATH_PROXY, TRACE_PATH_PINNED};
    static const char *const dtypes[] = {"i8",     "u8",     "i32",  "u32", "i64",
                                         "u64",    "f16",    "f32",  "f64", "bf16",
                                         "f8e4m3", "f8e5m2", "bool", "i16", "u16"};
    static const char *const reductions[] = {"sum", "prod", "max", "min",
                                             "avg", "and",  "or",  "xor"};
    for (int i = 1; i <= 15; i++)
        cr_assert(kind_constants[i - 1] == i && strcmp(trace_kind_name(i), kinds[i]) == 0);
    for (int i = 1; i <= 7; i++)
        cr_assert(path_constants[i - 1] == i && strcmp(trace_path_name(i), paths[i]) == 0);
    for (int i = 0; i <= 14; i++)
        cr_assert_str_eq(dtype_name(i), dtypes[i]);
    for (int i = 0; i <= 7; i++)
        cr_assert_str_eq(op_name(i), reductions[i]);
    _Static_assert(TRACE_REPLAYED == 1 && TRACE_VARIED == 2 && TRACE_SCALED == 4 &&
                       TRACE_INTERNAL == 8,
                   "flags");
    _Static_assert(TRACE_CREATED == 0 && TRACE_SPLIT == 1 && TRACE_SHRUNK == 2 && TRACE_GROWN == 3,
                   "origins");
}

Test(format, a_repeat_is_the_next_collective_and_needs_one_before_it)
{
    const struct trace_record repeat = {TRACE_REPEAT, .repeat = {100, 20, 3}};
    struct trace_operation last = {0};
    struct trace_record record = repeat;
    cr_assert(!trace_expand(&last, &record));
    record = records[3];
    cr_assert(trace_expand(&last, &record));
    for (uint64_t i = 1; i <= 2; i++) {
        record = records[1]; /* a clock, which does not come between them */
        cr_assert(trace_expand(&last, &record) && record.type == TRACE_CLOCK);
        record = repeat;
        cr_assert(trace_expand(&last, &record) && record.type == TRACE_OPERATION);
        const struct trace_operation *op = &record.operation;
        cr_assert(op->communicator == 2 && op->bytes_out == 18 && op->sequence == 16 + i);
        cr_assert(op->submitted == 19 + 100 * i && op->started == 39 + 100 * i &&
                  op->ended == 42 + 100 * i);
    }
    record = (struct trace_record){TRACE_OPERATION, .operation = {.kind = TRACE_SEND}};
    cr_assert(trace_expand(&last, &record));
    record = repeat;
    cr_assert(!trace_expand(&last, &record));
}

#define READ(bytes, reader, record)                                                                \
    ((reader) = reader_on(bytes, sizeof(bytes) - 1), trace_read(&(reader), &(record)))

Test(format, what_a_later_version_adds_is_skipped_and_what_breaks_the_limits_is_refused)
{
    struct reader reader;
    struct trace_record record;
    cr_assert_eq(READ("\77\0\1\1\3\0\0\0new", reader, record), TRACE_WHOLE);
    cr_assert(record.type == 63 && reader.at == reader.end);
    cr_assert_eq(READ("\7\0\0\0\13\0\0\0\5\0\0\0\0\0\0\0new", reader, record), TRACE_WHOLE);
    cr_assert(record.end.time == 5 && reader.at == reader.end);
    cr_assert_eq(READ("\7\0\0\0\3\0\0\0few", reader, record), TRACE_DAMAGED);
    cr_assert_eq(READ("\0\0\0\0\0\0\0\0", reader, record), TRACE_DAMAGED);
    cr_assert_eq(READ("\4\0\0\0\1\0\20\0", reader, record), TRACE_OVERSIZED);

    reader = reader_on("GYRETRC\n\1\0\11\0", TRACE_HEADER_BYTES);
    cr_assert_eq(trace_read_header(&reader), TRACE_WHOLE);
    reader = reader_on("GYRETRC\n\2\0\0\0", TRACE_HEADER_BYTES);
    cr_assert_eq(trace_read_header(&reader), TRACE_NEWER);
    reader = reader_on("GYRE?", 5);
    cr_assert_eq(trace_read_header(&reader), TRACE_DAMAGED);
}
