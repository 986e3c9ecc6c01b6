/* A ring of bytes in shared memory, with one writer and one reader: two processes' loops. */
#pragma once

#include "base/util.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#define RING_BYTES (256 * KIB)

struct ring {
    alignas(CACHE_LINE) _Atomic uint64_t written;
    _Atomic uint64_t quiet_from; /* no byte from here on needs the reader's loop; set before them */
    alignas(CACHE_LINE) _Atomic uint64_t taken;
    alignas(CACHE_LINE) char bytes[RING_BYTES];
};

/* The counters are sequentially consistent, so that a side which sets its `wakes_for` word and then
 * finds nothing here is sure to be seen asleep. A wild counter cannot lead outside the ring. */

static inline size_t ring_filled(const struct ring *ring)
{
    return least(atomic_load(&ring->written) - atomic_load(&ring->taken), RING_BYTES);
}

/* For the writer, who keeps its last reading of `taken` and renews it only if that leaves less than
 * `wanted`: each reading takes the cache line from the reader. */
static inline size_t ring_room(const struct ring *ring, uint64_t *taken, size_t wanted)
{
    uint64_t written = atomic_load(&ring->written);
    if (written - *taken > RING_BYTES - wanted)
        *taken = atomic_load(&ring->taken);
    return least(RING_BYTES - least(written - *taken, RING_BYTES), wanted);
}

static inline void ring_copy_in(struct ring *ring, uint64_t place, const char *from, size_t bytes)
{
    size_t first = least(bytes, RING_BYTES - place % RING_BYTES);
    memcpy(ring->bytes + place % RING_BYTES, from, first);
    memcpy(ring->bytes, from + first, bytes - first);
}

static inline void ring_copy_out(const struct ring *ring, uint64_t place, char *to, size_t bytes)
{
    size_t first = least(bytes, RING_BYTES - place % RING_BYTES);
    memcpy(to, ring->bytes + place % RING_BYTES, first);
    memcpy(to + first, ring->bytes, bytes - first);
}
