#include "net/shm/ring.h"

#include <string.h>

enum {
    LINE = 64,
    HEADER_BYTES = 8, /* a 32-bit word is used: twice the length, plus 1 if it is quiet */
    /* Parts of up to so many bytes share a record. A longer one has its own, in whole lines, which
     * the reader copies straight to where they belong. */
    SHORT_BYTES = 1024,
    /* A long part goes in a few records, so that its two copies overlap. */
    LEAST_PIECE = 6144,
    MOST_PIECE = 32768,
    PREPARED_BYTES = 4 * LINE,
    TAKEN_STEP = RING_BYTES / 8 /* each new count costs the writer a cache miss */
};

static uint32_t *header_at(struct ring *ring, uint64_t place)
{
    return (uint32_t *)(void *)(ring->bytes + place % RING_BYTES);
}

static size_t body_offset(size_t length)
{
    return length <= SHORT_BYTES ? HEADER_BYTES : LINE;
}

static size_t record_bytes(size_t length)
{
    return round_up(body_offset(length) + length, LINE);
}

/* The longest body that a record of so many whole lines can have. */
static size_t capacity_of(size_t bytes)
{
    return bytes > LINE + SHORT_BYTES ? bytes - LINE : least(bytes - HEADER_BYTES, SHORT_BYTES);
}

/* ---- The writer ---- */

/* Less the line for the header that follows. */
static size_t known_room(const struct ring_writer *writer)
{
    size_t filled = least(writer->place - writer->taken, RING_BYTES - LINE);
    return round_down(RING_BYTES - LINE - filled, LINE);
}

static bool find_room(struct ring_writer *writer, size_t bytes)
{
    if (known_room(writer) < bytes)
        writer->taken = atomic_load(&writer->ring->taken);
    return known_room(writer) >= bytes;
}

bool ring_has_room(struct ring_writer *writer, size_t bytes)
{
    size_t needed = bytes + (bytes / LEAST_PIECE + 4) * 2 * LINE;
    if (find_room(writer, needed))
        return true;
    if (!atomic_load(&writer->ring->wants_room))
        atomic_store(&writer->ring->wants_room, true);
    return find_room(writer, needed);
}

/* What is left of the parts. */
struct source {
    const struct iovec *part, *end;
    size_t offset;
};

static bool skip_spent_parts(struct source *source)
{
    for (; source->part < source->end && source->offset == source->part->iov_len; source->part++)
        source->offset = 0;
    return source->part < source->end;
}

static bool is_long(const struct source *source)
{
    return source->part->iov_len - source->offset > SHORT_BYTES;
}

static size_t gather_short(struct source *source, char *to, size_t room)
{
    size_t length = 0;
    do {
        size_t bytes = least(source->part->iov_len - source->offset, room - length);
        memcpy(to + length, (const char *)source->part->iov_base + source->offset, bytes);
        source->offset += bytes;
        length += bytes;
    } while (length < room && skip_spent_parts(source) && !is_long(source));
    return length;
}

/* Fills in the body of a record of up to `room` bytes, and returns its length. */
static size_t fill_record(struct ring_writer *writer, struct source *source, size_t room)
{
    char *record = (char *)header_at(writer->ring, writer->place);
    size_t capacity = capacity_of(room), whole = source->part->iov_len;
    if (!is_long(source) || capacity <= SHORT_BYTES)
        return gather_short(source, record + HEADER_BYTES, least(capacity, SHORT_BYTES));
    size_t piece = least(greatest(round_up(whole / 4, LINE) + LINE, LEAST_PIECE), MOST_PIECE);
    size_t length = least(least(whole - source->offset, piece), capacity);
    copy_to_staging(&writer->stores, record + LINE,
                    (const char *)source->part->iov_base + source->offset, length);
    source->offset += length;
    return length;
}

size_t ring_write(struct ring_writer *writer, const struct iovec *parts, size_t count, size_t limit,
                  bool quiet)
{
    struct source source = {parts, parts + count, 0};
    size_t moved = 0;
    find_room(writer, limit);
    for (bool more = skip_spent_parts(&source) && known_room(writer) > 0; more;) {
        uint32_t *header = header_at(writer->ring, writer->place);
        size_t room = least(known_room(writer), RING_BYTES - writer->place % RING_BYTES);
        size_t length = fill_record(writer, &source, room);
        moved += length;
        writer->place += record_bytes(length);
        /* Relaxed: this record's header publishes it. */
        __atomic_store_n(header_at(writer->ring, writer->place), 0, __ATOMIC_RELAXED);
        more = moved < limit && skip_spent_parts(&source) && known_room(writer) > 0;
        if (more) /* pairs with the load in next_header */
            __atomic_store_n(header, (uint32_t)length * 2 + quiet, __ATOMIC_RELEASE);
        else
            __atomic_store_n(header, (uint32_t)length * 2 + quiet, __ATOMIC_SEQ_CST);
    }
    /* While this record travels, we take back the lines for the next. */
    size_t next = (writer->place + LINE) % RING_BYTES;
    copy_prepare(writer->ring->bytes + next,
                 least(least(known_room(writer), RING_BYTES - next), PREPARED_BYTES));
    return moved;
}

/* ---- The reader ---- */

static uint32_t next_header(const struct ring_reader *reader)
{
    return __atomic_load_n(header_at(reader->ring, reader->place), __ATOMIC_SEQ_CST);
}

enum ring_content ring_peek(const struct ring_reader *reader)
{
    uint32_t header = next_header(reader);
    if (header < 2)
        return RING_EMPTY;
    return header % 2 ? RING_QUIET : RING_LOUD;
}

size_t ring_read(struct ring_reader *reader, void *to, size_t bytes, bool *made_room)
{
    struct ring *ring = reader->ring;
    uint64_t place = reader->place;
    size_t length = least(next_header(reader) / 2, capacity_of(RING_BYTES - place % RING_BYTES));
    size_t offset = least(reader->offset, length);
    bytes = least(bytes, length - offset);
    memcpy(to, (const char *)header_at(ring, place) + body_offset(length) + offset, bytes);
    reader->offset = offset + bytes;
    if (reader->offset < length)
        return bytes;
    reader->offset = 0;
    reader->place += record_bytes(length);
    if (reader->place / TAKEN_STEP != place / TAKEN_STEP) {
        atomic_store(&ring->taken, reader->place);
        *made_room = atomic_load(&ring->wants_room) && atomic_exchange(&ring->wants_room, false);
    }
    return bytes;
}
