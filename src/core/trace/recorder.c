#include "core/trace/recorder.h"

#include <stdlib.h>

enum {
    USUAL_ENTRIES = 64, /* few, to stay in the nearest cache */
    TRACED_ENTRIES = 65536
};

static bool make_ring(struct op_ring *op_ring, size_t size)
{
    op_ring->size = size;
    op_ring->slots = calloc(size, sizeof *op_ring->slots);
    return op_ring->slots != NULL;
}

struct recorder *recorder_create(int size, void (*hurry)(void *tracer), void *tracer)
{
    struct recorder *recorder = calloc(1, sizeof *recorder);
    if (!recorder)
        return NULL;
    pthread_mutex_init(&recorder->lock, NULL);
    recorder->holds = 1;
    recorder->hurry = hurry;
    recorder->tracer = tracer;
    recorder->size = size;
    recorder->paths[GYRE_HOST] = calloc(GYRE_GPU + 1, (size_t)size + 1);
    bool whole = recorder->paths[GYRE_HOST] != NULL;
    for (size_t i = 0; i < OP_RINGS && whole; i++)
        whole = make_ring(&recorder->op_rings[i], tracer ? TRACED_ENTRIES : USUAL_ENTRIES);
    if (!whole) {
        recorder_drop(recorder);
        return NULL;
    }
    /* Or the quickest operations would pay for the page faults. */
    for (size_t i = 0; tracer && i < TRACED_ENTRIES; i++)
        op_ring_store(&recorder->op_rings[OP_RING_COLL_QUEUE].slots[i].call, 0);
    recorder->paths[GYRE_GPU] = recorder->paths[GYRE_HOST] + size + 1;
    return recorder;
}

void recorder_drop(struct recorder *recorder)
{
    if (!recorder || atomic_fetch_sub(&recorder->holds, 1) > 1)
        return;
    for (size_t i = 0; i < OP_RINGS; i++)
        free(recorder->op_rings[i].slots);
    free(recorder->paths[GYRE_HOST]);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder);
}

uint32_t recorder_number_group(void)
{
    static _Atomic uint32_t last;
    uint32_t number = ++last;
    return number ? number : ++last;
}

/* ---- Writing ---- */

void recorder_hurry_trace(struct recorder *recorder, const struct op_ring *op_ring)
{
    if (recorder->tracer &&
        atomic_load(&op_ring->count) - atomic_load(&op_ring->traced) >= TRACED_ENTRIES / 2)
        recorder->hurry(recorder->tracer);
}

static void write_in(struct recorder *recorder, struct op_ring *op_ring, const struct entry *entry)
{
    /* A kernel's wait in its stream is for the application's own work. */
    uint64_t latency = entry->timed ? entry->ended - entry->started
                                    : ticks_between(entry->submitted, entry->ended);
    op_ring_draft(op_ring, entry);
    uint64_t count = op_ring_end(op_ring, (gyre_memory)entry->memory, entry->status == GYRE_OK,
                                 entry->ended, latency);
    if (count % ENTRIES_BETWEEN_LOOKS == 0)
        recorder_hurry_trace(recorder, op_ring);
}

void recorder_add(struct recorder *recorder, const struct entry *entry)
{
    if (entry->memory == GYRE_HOST && trace_is_collective(entry_kind(entry))) {
        write_in(recorder, &recorder->op_rings[OP_RING_COLL_QUEUE], entry);
        return;
    }
    pthread_mutex_lock(&recorder->lock);
    write_in(recorder, &recorder->op_rings[OP_RING_REST], entry);
    pthread_mutex_unlock(&recorder->lock);
}

void recorder_add_lost(struct recorder *recorder, uint64_t count)
{
    struct totals *totals = &recorder->op_rings[OP_RING_REST].totals[GYRE_GPU];
    pthread_mutex_lock(&recorder->lock);
    op_ring_tally(&totals->unrecorded, count);
    pthread_mutex_unlock(&recorder->lock);
}

/* In each memory a slower path has a higher number, but for one. */
static unsigned slowness_of(unsigned path)
{
    return path == TRACE_PATH_PINNED ? 2 * TRACE_PATH_PEER + 1 : 2 * path;
}

void recorder_set_path(struct recorder *recorder, gyre_memory memory, int peer,
                       enum trace_path path)
{
    uint8_t *slowest = &recorder->paths[memory][recorder->size];
    recorder->paths[memory][peer] = (uint8_t)path;
    if (slowness_of(path) > slowness_of(*slowest))
        *slowest = (uint8_t)path;
}

/* ---- Reading ---- */

void recorder_count(const struct recorder *recorder, gyre_memory memory, gyre_counters *counters)
{
    *counters = (gyre_counters){.struct_size = counters->struct_size};
    for (size_t i = 0; i < OP_RINGS; i++) {
        const struct totals *totals = &recorder->op_rings[i].totals[memory];
        counters->errors += totals->errors;
        counters->bytes_in += totals->bytes_in;
        counters->bytes_out += totals->bytes_out;
        counters->nanoseconds += totals->nanoseconds;
        counters->unrecorded += totals->unrecorded;
        for (size_t bucket = 0; bucket < GYRE_LATENCY_BUCKETS; bucket++)
            counters->latency[bucket] += totals->latency[bucket];
    }
    counters->operations = counters->unrecorded;
    for (size_t bucket = 0; bucket < GYRE_LATENCY_BUCKETS; bucket++)
        counters->operations += counters->latency[bucket];
}

void recorder_spell_out(const struct recorder *recorder, const struct entry *entry,
                        struct instant near, struct trace_operation *op)
{
    entry_spell_out(entry, near, op);
    int place = trace_is_collective(op->kind) ? recorder->size : op->peer;
    if (place >= 0 && place <= recorder->size)
        op->path = recorder->paths[op->memory][place];
}

size_t recorder_recall(const struct recorder *recorder, struct trace_operation *recent, size_t room)
{
    struct instant now = ticks_instant();
    size_t count = 0;
    for (size_t i = 0; i < OP_RINGS; i++) {
        const struct op_ring *op_ring = &recorder->op_rings[i];
        uint64_t end = atomic_load(&op_ring->count);
        struct entry entry;
        for (uint64_t age = 1; age <= least(end, room) && op_ring_read(op_ring, end - age, &entry);
             age++) {
            struct trace_operation op;
            recorder_spell_out(recorder, &entry, now, &op);
            size_t place = count;
            for (; place > 0 && recent[place - 1].ended < op.ended; place--) {
                if (place < room)
                    recent[place] = recent[place - 1];
            }
            if (place < room)
                recent[place] = op;
            count = least(count + 1, room);
        }
    }
    return count;
}
