#include "format/trace_format.h"

#include "base/util.h"

#include <endian.h>
#include <string.h>

static const char magic[8] = "GYRETRC\n";

enum {
    MEMBER_BYTES = sizeof(int32_t)
};

int32_t trace_member(const struct trace_communicator *communicator, int32_t rank)
{
    struct reader reader =
        reader_on(communicator->members + (size_t)rank * MEMBER_BYTES, MEMBER_BYTES);
    return (int32_t)read_u32(&reader);
}

void trace_set_member(uint8_t *members, int32_t rank, int32_t world_rank)
{
    struct writer writer = writer_on(members + (size_t)rank * MEMBER_BYTES, MEMBER_BYTES);
    write_u32(&writer, (uint32_t)world_rank);
}

/* ---- Each record's fields, in the order of the file ---- */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they are");

/* A number is as wide in the file as in its struct. */
#define MEMBER(name) ((struct trace_record *)0)->name
#define FIELD(name)                                                                                                    \
    {                                                                                                                  \
        offsetof(struct trace_record, name), sizeof MEMBER(name), _Generic(MEMBER(name), char *: true, default: false) \
    }

static const struct field {
    uint16_t offset, bytes; /* in struct trace_record; the list ends with 0 bytes */
    bool is_text;
} fields[][18] = {
    [TRACE_RANK] = {FIELD(rank.job), FIELD(rank.host), FIELD(rank.kernel), FIELD(rank.rank),
                    FIELD(rank.size), FIELD(rank.pid), FIELD(rank.hostname), FIELD(rank.version)},
    [TRACE_CLOCK] = {FIELD(clock.monotonic), FIELD(clock.realtime)},
    [TRACE_COMMUNICATOR] = {FIELD(communicator.number), FIELD(communicator.parent),
                            FIELD(communicator.token), FIELD(communicator.formed),
                            FIELD(communicator.rank), FIELD(communicator.size),
                            FIELD(communicator.origin), FIELD(communicator.name)},
    [TRACE_OPERATION] = {FIELD(operation.communicator), FIELD(operation.kind),
                         FIELD(operation.memory), FIELD(operation.dtype),
                         FIELD(operation.reduction), FIELD(operation.path), FIELD(operation.status),
                         FIELD(operation.flags), FIELD(operation.peer), FIELD(operation.tag),
                         FIELD(operation.group), FIELD(operation.sequence),
                         FIELD(operation.bytes_in), FIELD(operation.bytes_out),
                         FIELD(operation.submitted), FIELD(operation.started),
                         FIELD(operation.ended)},
    [TRACE_REPEAT] = {FIELD(repeat.after), FIELD(repeat.queued), FIELD(repeat.took)},
    [TRACE_DROPPED] = {FIELD(dropped.time), FIELD(dropped.count)},
    [TRACE_FAILURE] = {FIELD(failure.communicator), FIELD(failure.peer), FIELD(failure.time),
                       FIELD(failure.status), FIELD(failure.cause)},
    [TRACE_END] = {FIELD(end.time)},
};

static const struct field *fields_of(unsigned type)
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

/* Operations and repeats go in whole words, with their prefixes: there may be millions a second. */
static uint8_t *claim(struct writer *writer, size_t bytes)
{
    if ((size_t)(writer->end - writer->at) < bytes) {
        writer->broken = true;
        return NULL;
    }
    writer->at += bytes;
    return writer->at - bytes;
}

static void write_operation(struct writer *writer, const struct trace_operation *op)
{
    const uint64_t words[] = {
        htole64(TRACE_OPERATION | (uint64_t)(TRACE_OPERATION_BYTES - TRACE_PREFIX_BYTES) << 32),
        htole64(op->communicator | (uint64_t)op->kind << 32 | (uint64_t)op->memory << 40 |
                (uint64_t)op->dtype << 48 | (uint64_t)op->reduction << 56),
        htole64(op->path | (uint64_t)op->status << 8 | (uint64_t)op->flags << 16 |
                (uint64_t)(uint32_t)op->peer << 32),
        htole64(op->tag | (uint64_t)op->group << 32),
        htole64(op->sequence),
        htole64(op->bytes_in),
        htole64(op->bytes_out),
        htole64(op->submitted),
        htole64(op->started),
        htole64(op->ended)};
    _Static_assert(sizeof words == TRACE_OPERATION_BYTES, "as documented");
    uint8_t *at = claim(writer, sizeof words);
    if (!at)
        return;
#pragma GCC unroll 10
    for (size_t i = 0; i < COUNT_OF(words); i++)
        memcpy(at + i * sizeof *words, &words[i], sizeof *words);
}

void trace_write_repeat(struct writer *writer, uint32_t after, uint32_t queued, uint32_t took)
{
    const uint32_t words[] = {htole32(TRACE_REPEAT),
                              htole32(TRACE_REPEAT_BYTES - TRACE_PREFIX_BYTES), htole32(after),
                              htole32(queued), htole32(took)};
    _Static_assert(sizeof words == TRACE_REPEAT_BYTES, "as documented");
    uint8_t *at = claim(writer, sizeof words);
    if (!at)
        return;
#pragma GCC unroll 5
    for (size_t i = 0; i < COUNT_OF(words); i++)
        memcpy(at + i * sizeof *words, &words[i], sizeof *words);
}

void trace_write(struct writer *writer, const struct trace_record *record)
{
    if (record->type == TRACE_REPEAT) {
        trace_write_repeat(writer, record->repeat.after, record->repeat.queued,
                           record->repeat.took);
        return;
    }
    if (record->type == TRACE_OPERATION) {
        write_operation(writer, &record->operation);
        return;
    }
    uint8_t *start = writer->at;
    write_u64(writer, 0);
    for (const struct field *field = fields_of(record->type); field->bytes; field++) {
        if (field->is_text)
            write_text(writer, (const char *)record + field->offset);
        else
            write_bytes(writer, (const char *)record + field->offset, field->bytes);
    }
    if (record->type == TRACE_COMMUNICATOR)
        write_bytes(writer, record->communicator.members,
                    (size_t)record->communicator.size * MEMBER_BYTES);
    if (writer->broken)
        return;
    uint64_t length = (uint64_t)(writer->at - start) - TRACE_PREFIX_BYTES;
    uint64_t prefix = htole64(record->type | length << 32);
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
    for (const struct field *field = fields_of(record->type); field->bytes; field++) {
        if (field->is_text)
            read_text(body, (char *)record + field->offset, field->bytes);
        else
            read_bytes(body, (char *)record + field->offset, field->bytes);
    }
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
    static const char *const names[TRACE_PATHS] = {"unknown", "self", "shm",    "rdma",
                                                   "tcp",     "peer", "direct", "relay"};
    return names[path < TRACE_PATHS ? path : 0];
}
