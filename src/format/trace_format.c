#include "format/trace_format.h"

#include "base/util.h"

#include <string.h>

static const char magic[8] = "GYRETRC\n";

enum {
    MEMBER_BYTES = sizeof(int32_t)
};

int32_t trace_member(const struct trace_communicator *communicator, int32_t rank)
{
    int32_t member;
    memcpy(&member, communicator->members + (size_t)rank * MEMBER_BYTES, MEMBER_BYTES);
    return member;
}

void trace_set_member(uint8_t *members, int32_t rank, int32_t world_rank)
{
    memcpy(members + (size_t)rank * MEMBER_BYTES, &world_rank, MEMBER_BYTES);
}

/* ---- Each record's fields, in the order of the file ---- */

_Static_assert(sizeof(struct trace_operation) == TRACE_OPERATION_BYTES - TRACE_PREFIX_BYTES,
               "its fields are in that order, with no padding, so one copy moves them all");

#define FIELD(name) FIELD_OF(struct trace_record, name)

static const struct wire_field fields[][9] = {
    [TRACE_RANK] = {FIELD(rank.job), FIELD(rank.host), FIELD(rank.kernel), FIELD(rank.rank),
                    FIELD(rank.size), FIELD(rank.pid), FIELD(rank.hostname), FIELD(rank.version)},
    [TRACE_CLOCK] = {FIELD(clock.monotonic), FIELD(clock.realtime)},
    [TRACE_COMMUNICATOR] = {FIELD(communicator.number), FIELD(communicator.parent),
                            FIELD(communicator.token), FIELD(communicator.formed),
                            FIELD(communicator.rank), FIELD(communicator.size),
                            FIELD(communicator.origin), FIELD(communicator.name)},
    [TRACE_OPERATION] = {FIELD(operation)},
    [TRACE_REPEAT] = {FIELD(repeat.after), FIELD(repeat.queued), FIELD(repeat.took)},
    [TRACE_DROPPED] = {FIELD(dropped.time), FIELD(dropped.count)},
    [TRACE_FAILURE] = {FIELD(failure.communicator), FIELD(failure.peer), FIELD(failure.time),
                       FIELD(failure.status), FIELD(failure.cause)},
    [TRACE_END] = {FIELD(end.time)},
};

static const struct wire_field *fields_of(unsigned type)
{
    return fields[type < COUNT_OF(fields) ? type : 0];
}

/* ---- Writing ---- */

void trace_write_header(struct writer *writer)
{
    write_bytes(writer, magic, sizeof magic);
    write_u16(writer, TRACE_MAJOR);
    write_u16(writer, TRACE_MINOR);
}

/* In whole words, with its prefix: there may be millions a second. */
void trace_write_repeat(struct writer *writer, uint32_t after, uint32_t queued, uint32_t took)
{
    const uint32_t words[] = {TRACE_REPEAT, TRACE_REPEAT_BYTES - TRACE_PREFIX_BYTES, after, queued,
                              took};
    _Static_assert(sizeof words == TRACE_REPEAT_BYTES, "as documented");
    uint8_t *at = writer->at;
    if ((size_t)(writer->end - at) < sizeof words) {
        writer->broken = true;
        return;
    }
    writer->at += sizeof words;
#pragma GCC unroll 5
    for (size_t i = 0; i < COUNT_OF(words); i++)
        memcpy(at + i * sizeof *words, &words[i], sizeof *words);
}

void trace_write(struct writer *writer, const struct trace_record *record)
{
    uint8_t *start = writer->at;
    write_u64(writer, 0);
    write_fields(writer, fields_of(record->type), record);
    if (record->type == TRACE_COMMUNICATOR)
        write_bytes(writer, record->communicator.members,
                    (size_t)record->communicator.size * MEMBER_BYTES);
    if (writer->broken)
        return;
    uint64_t length = (uint64_t)(writer->at - start) - TRACE_PREFIX_BYTES;
    uint64_t prefix = record->type | length << 32;
    memcpy(start, &prefix, sizeof prefix);
}

/* ---- Reading ---- */

static size_t bytes_left(const struct reader *reader)
{
    return (size_t)(reader->end - reader->at);
}

enum trace_reading trace_read_header(struct reader *reader)
{
    size_t known = least(bytes_left(reader), sizeof magic);
    if (known > 0 && memcmp(reader->at, magic, known) != 0)
        return TRACE_DAMAGED;
    if (bytes_left(reader) < TRACE_HEADER_BYTES)
        return TRACE_CUT;
    struct reader version = reader_on(reader->at + sizeof magic, sizeof(uint16_t));
    if (read_u16(&version) != TRACE_MAJOR)
        return TRACE_NEWER;
    reader->at += TRACE_HEADER_BYTES;
    return TRACE_WHOLE;
}

static bool is_member(int32_t rank, int32_t size)
{
    return rank >= 0 && rank < size && size <= TRACE_MEMBER_LIMIT;
}

static bool read_body(struct reader *body, struct trace_record *record)
{
    read_fields(body, fields_of(record->type), record);
    if (record->type == TRACE_RANK)
        body->broken |= !is_member(record->rank.rank, record->rank.size);
    if (record->type == TRACE_COMMUNICATOR) {
        struct trace_communicator *communicator = &record->communicator;
        communicator->members = body->at;
        body->broken |= !is_member(communicator->rank, communicator->size) ||
                        communicator->parent >= communicator->number ||
                        bytes_left(body) / MEMBER_BYTES < (size_t)communicator->size;
    }
    return !body->broken;
}

enum trace_reading trace_read(struct reader *reader, struct trace_record *record)
{
    if (bytes_left(reader) < TRACE_PREFIX_BYTES)
        return TRACE_CUT;
    struct reader body = reader_on(reader->at, bytes_left(reader));
    record->type = read_u16(&body);
    read_u16(&body);
    size_t length = read_u32(&body);
    if (record->type == 0)
        return TRACE_DAMAGED;
    if (length > TRACE_BODY_LIMIT)
        return TRACE_OVERSIZED;
    if (length > bytes_left(&body))
        return TRACE_CUT;
    body.end = body.at + length;
    if (!read_body(&body, record))
        return TRACE_DAMAGED;
    reader->at = body.end;
    return TRACE_WHOLE;
}

bool trace_expand(struct trace_operation *last, struct trace_record *record)
{
    if (record->type == TRACE_OPERATION)
        *last = record->operation;
    if (record->type != TRACE_REPEAT)
        return true;
    if (last->sequence == 0)
        return false;
    last->sequence++;
    last->submitted += record->repeat.after;
    last->started = last->submitted + record->repeat.queued;
    last->ended = last->started + record->repeat.took;
    record->type = TRACE_OPERATION;
    record->operation = *last;
    return true;
}

/* ---- Names ---- */

const char *trace_kind_name(unsigned kind)
{
    return op_info(kind)->trace_name;
}

const char *trace_path_name(unsigned path)
{
    static const char *const names[TRACE_PATHS] = {"unknown", "self",   "shm",   "rdma",  "tcp",
                                                   "peer",    "direct", "relay", "pinned"};
    return names[path < TRACE_PATHS ? path : 0];
}
