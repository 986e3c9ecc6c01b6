/* A ring of bytes in shared memory, with one writer and one reader: two processes' loops.
 *
 * The bytes lie in records, each of which starts a cache line with a header. The reader polls the
 * next header, which is 0 until the record is whole. So a short message crosses between the cores
 * in one cache line. */
#pragma once

#include "base/copy.h"
#include "base/util.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <sys/uio.h>

#define RING_BYTES (256 * KIB)

struct ring {
    alignas(CACHE_LINE) _Atomic uint64_t taken; /* lags behind the reader */
    atomic_bool wants_room;
    alignas(CACHE_LINE) char bytes[RING_BYTES];
};

/* Each end's own state; zero but for `ring` at first. */
struct ring_writer {
    struct ring *ring;
    uint64_t place;
    uint64_t taken;          /* as last seen */
    struct autotuner stores; /* see copy_to_staging */
};

struct ring_reader {
    struct ring *ring;
    uint64_t place;
    size_t offset; /* in the bytes of the record there */
};

/* What one end publishes is sequentially consistent by the time its function returns. So a side
 * which says that it sleeps, and then finds nothing here, is sure to be seen asleep. A wild header
 * or counter cannot lead outside the ring. */

/* Whether ring_write would take so many bytes whole, in up to two parts. If not, the reader reports
 * when it has made room. */
bool ring_has_room(struct ring_writer *writer, size_t bytes);

/* Writes until the ring is full or `limit` is passed, and returns how much. `quiet` is a mark for
 * the reader. */
size_t ring_write(struct ring_writer *writer, const struct iovec *parts, size_t count, size_t limit,
                  bool quiet);

enum ring_content {
    RING_EMPTY,
    RING_QUIET,
    RING_LOUD
};

enum ring_content ring_peek(const struct ring_reader *reader);

/* Reads from one record of a ring that is not empty, and returns how much. Sets `*made_room` if the
 * writer has been waiting for that. */
size_t ring_read(struct ring_reader *reader, void *to, size_t bytes, bool *made_room);
