/* A ring of entries and their totals, with one writer at a time. Readers take no lock, so a thread
 * that is stuck anywhere holds none of them up.
 *
 * An entry is first drafted in the slot after the last, and later ended. A collective drafts its
 * own while its descriptor is on the way to the peers, which leaves little to do once it can
 * return. */
#pragma once

#include "base/util.h"
#include "core/trace/entry.h"

struct totals {
    _Atomic uint64_t errors, bytes_in, bytes_out, nanoseconds, unrecorded;
    _Atomic uint64_t latency[GYRE_LATENCY_BUCKETS]; /* every entry counts in one */
};

struct op_ring {
    struct entry *slots; /* whose words are accessed atomically */
    uint64_t size;       /* a power of two; one slot is always the writer's */
    _Atomic uint64_t count;
    _Atomic uint64_t traced; /* how many of them the trace is done with */
    struct totals totals[GYRE_GPU + 1];
};

static inline struct entry *op_ring_slot(const struct op_ring *op_ring, uint64_t number)
{
    return &op_ring->slots[number & (op_ring->size - 1)];
}

/* ---- Writing ---- */

/* Pairs with op_ring_load: a reader that sees any new word also sees the count that says that the
 * slot is the writer's. */
static inline void op_ring_store(uint64_t *word, /* NOLINT(readability-non-const-parameter) */
                                 uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

/* Relaxed, as there is one writer, and an operation's completion publishes what came before it. */
static inline void op_ring_tally(_Atomic uint64_t *total, uint64_t amount)
{
    atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

/* All but the end. It takes the place of any earlier draft. */
static inline void op_ring_draft(struct op_ring *op_ring, const struct entry *entry)
{
    uint64_t count = atomic_load_explicit(&op_ring->count, memory_order_relaxed);
    struct entry *slot = op_ring_slot(op_ring, count);
    op_ring_store(&slot->call, entry->call);
    op_ring_store(&slot->bytes_in, entry->bytes_in);
    op_ring_store(&slot->bytes_out, entry->bytes_out);
    op_ring_store(&slot->submitted, entry->submitted);
    op_ring_store(&slot->started, entry->started);
    op_ring_store(&slot->marks, entry->marks);
    op_ring_store(&slot->sequence, entry->sequence); /* last, for op_ring_peek */
    __builtin_prefetch(op_ring_slot(op_ring, count + 2), 1);
}

/* Makes the draft an entry, and returns the new count. `latency` is in nanoseconds. */
static inline uint64_t op_ring_end(struct op_ring *op_ring, gyre_memory memory, bool succeeded,
                                   uint64_t ended, uint64_t latency)
{
    uint64_t count = atomic_load_explicit(&op_ring->count, memory_order_relaxed);
    struct entry *slot = op_ring_slot(op_ring, count);
    struct totals *totals = &op_ring->totals[memory];
    size_t bucket = 0;
    if (latency >= MICROSECOND)
        bucket = least(64 - __builtin_clzll(latency / MICROSECOND), GYRE_LATENCY_BUCKETS - 1);
    op_ring_tally(&totals->nanoseconds, latency);
    op_ring_tally(&totals->latency[bucket], 1);
    if (succeeded) {
        op_ring_tally(&totals->bytes_in, slot->bytes_in);
        op_ring_tally(&totals->bytes_out, slot->bytes_out);
    } else {
        op_ring_tally(&totals->errors, 1);
    }
    op_ring_store(&slot->ended, ended);
    atomic_store_explicit(&op_ring->count, count + 1, memory_order_release);
    return count + 1;
}

/* ---- Reading, on any thread ---- */

static inline uint64_t op_ring_load(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/* `number` counts from 0, and is below a count that the caller has read. Returns false if the entry
 * has been overwritten. */
static inline bool op_ring_read(const struct op_ring *op_ring, uint64_t number, struct entry *entry)
{
    const struct entry *slot = op_ring_slot(op_ring, number);
    entry->sequence = op_ring_load(&slot->sequence); /* first, for op_ring_peek */
    entry->call = op_ring_load(&slot->call);
    entry->bytes_in = op_ring_load(&slot->bytes_in);
    entry->bytes_out = op_ring_load(&slot->bytes_out);
    entry->submitted = op_ring_load(&slot->submitted);
    entry->started = op_ring_load(&slot->started);
    entry->ended = op_ring_load(&slot->ended);
    entry->marks = op_ring_load(&slot->marks);
    return atomic_load(&op_ring->count) - number < op_ring->size;
}

/* Reads the draft. That is whole only if its sequence is later than any that the caller afterwards
 * finds to be over. */
static inline bool op_ring_peek(const struct op_ring *op_ring, struct entry *entry)
{
    bool is_kept = op_ring_read(op_ring, atomic_load(&op_ring->count), entry);
    entry->ended = entry->started;
    return is_kept;
}
