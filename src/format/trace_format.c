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

/* ---- Writing ---- */

void trace_write_header(struct writer *writer)
{
    write_bytes(writer, magic, sizeof magic);
    write_u16(writer, TRACE_MAJOR);
    write_u16(writer, TRACE_MINOR);
}

static void write_rank(struct writer *writer, const struct trace_rank *rank)
{
    write_u64(writer, rank->job);
    write_u64(writer, rank->host);
    write_u64(writer, rank->kernel);
    write_u32(writer, (uint32_t)rank->rank);
    write_u32(writer, (uint32_t)rank->size);
    write_u32(writer, rank->pid);
    write_text(writer, rank->hostname);
    write_text(writer, rank->version);
}

static void write_communicator(struct writer *writer, const struct trace_communicator *communicator)
{
    write_u32(writer, communicator->number);
    write_u32(writer, communicator->parent);
    write_u64(writer, communicator->token);
    write_u64(writer, communicator->formed);
    write_u32(writer, (uint32_t)communicator->rank);
    write_u32(writer, (uint32_t)communicator->size);
    write_u8(writer, communicator->origin);
    write_text(writer, communicator->name);
    write_bytes(writer, communicator->members, (size_t)communicator->size * MEMBER_BYTES);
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

static void write_body(struct writer *writer, const struct trace_record *record)
{
    switch (record->type) {
    case TRACE_RANK:
        write_rank(writer, &record->rank);
        break;
    case TRACE_CLOCK:
        write_u64(writer, record->clock.monotonic);
        write_u64(writer, record->clock.realtime);
        break;
    case TRACE_COMMUNICATOR:
        write_communicator(writer, &record->communicator);
        break;
    case TRACE_DROPPED:
        write_u64(writer, record->dropped.time);
        write_u64(writer, record->dropped.count);
        break;
    case TRACE_FAILURE:
        write_u32(writer, record->failure.communicator);
        write_u32(writer, (uint32_t)record->failure.peer);
        write_u64(writer, record->failure.time);
        write_u8(writer, record->failure.status);
        write_text(writer, record->failure.cause);
        break;
    case TRACE_END:
        write_u64(writer, record->end.time);
        break;
    default:
        break;
    }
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
    write_body(writer, record);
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

static void read_place(struct reader *body, int32_t *rank, int32_t *size)
{
    *rank = (int32_t)read_u32(body);
    *size = (int32_t)read_u32(body);
    body->broken |= *rank < 0 || *rank >= *size || *size > TRACE_MEMBER_LIMIT;
}

static void read_rank(struct reader *body, struct trace_rank *rank)
{
    rank->job = read_u64(body);
    rank->host = read_u64(body);
    rank->kernel = read_u64(body);
    read_place(body, &rank->rank, &rank->size);
    rank->pid = read_u32(body);
    read_text(body, rank->hostname, sizeof rank->hostname);
    read_text(body, rank->version, sizeof rank->version);
}

static void read_communicator(struct reader *body, struct trace_communicator *communicator)
{
    communicator->number = read_u32(body);
    communicator->parent = read_u32(body);
    communicator->token = read_u64(body);
    communicator->formed = read_u64(body);
    read_place(body, &communicator->rank, &communicator->size);
    communicator->origin = read_u8(body);
    read_text(body, communicator->name, sizeof communicator->name);
    communicator->members = body->at;
    body->broken |= communicator->parent >= communicator->number ||
                    bytes_left(body) / MEMBER_BYTES < (size_t)communicator->size;
}

static void read_operation(struct reader *body, struct trace_operation *op)
{
    op->communicator = read_u32(body);
    op->kind = read_u8(body);
    op->memory = read_u8(body);
    op->dtype = read_u8(body);
    op->reduction = read_u8(body);
    op->path = read_u8(body);
    op->status = read_u8(body);
    op->flags = read_u16(body);
    op->peer = (int32_t)read_u32(body);
    op->tag = read_u32(body);
    op->group = read_u32(body);
    op->sequence = read_u64(body);
    op->bytes_in = read_u64(body);
    op->bytes_out = read_u64(body);
    op->submitted = read_u64(body);
    op->started = read_u64(body);
    op->ended = read_u64(body);
}

static void read_body(struct reader *body, struct trace_record *record)
{
    switch (record->type) {
    case TRACE_RANK:
        read_rank(body, &record->rank);
        break;
    case TRACE_CLOCK:
        record->clock.monotonic = read_u64(body);
        record->clock.realtime = read_u64(body);
        break;
    case TRACE_COMMUNICATOR:
        read_communicator(body, &record->communicator);
        break;
    case TRACE_OPERATION:
        read_operation(body, &record->operation);
        break;
    case TRACE_REPEAT:
        record->repeat.after = read_u32(body);
        record->repeat.queued = read_u32(body);
        record->repeat.took = read_u32(body);
        break;
    case TRACE_DROPPED:
        record->dropped.time = read_u64(body);
        record->dropped.count = read_u64(body);
        break;
    case TRACE_FAILURE:
        record->failure.communicator = read_u32(body);
        record->failure.peer = (int32_t)read_u32(body);
        record->failure.time = read_u64(body);
        record->failure.status = read_u8(body);
        read_text(body, record->failure.cause, sizeof record->failure.cause);
        break;
    case TRACE_END:
        record->end.time = read_u64(body);
        break;
    default:
        break;
    }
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
    read_body(&body, record);
    if (body.broken)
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
