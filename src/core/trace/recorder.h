/* The flight recorder of one rank of a communicator: its recent operations, and its counters. While
 * a trace is written the rings are longer, and the trace's file reads them. */
#pragma once

#include "core/trace/op_ring.h"

#include <pthread.h>

enum {
    INSTANT_BYTES = 1024,        /* an inline call with more is worth a second look at the clock */
    ENTRIES_BETWEEN_LOOKS = 4096 /* at how far the trace is behind */
};

enum op_ring_id {
    OP_RING_COLL_QUEUE, /* of host collectives; written by whoever drives the collective queue */
    OP_RING_REST,       /* written under the lock */
    OP_RINGS
};

struct recorder {
    struct op_ring op_rings[OP_RINGS];
    pthread_mutex_t lock;
    atomic_int holds;

    /* Fixed by creation. `tracer` is NULL without a trace; `hurry` says that it falls behind. */
    void (*hurry)(void *tracer);
    void *tracer;

    /* The loop's: enum trace_path by memory and rank, and last that of a collective. */
    int size;
    uint8_t *paths[GYRE_GPU + 1];
};

/* For up to `size` ranks; NULL if memory is short. The caller has the one hold. */
struct recorder *recorder_create(int size, void (*hurry)(void *tracer), void *tracer);
void recorder_drop(struct recorder *recorder);

/* A number for a group that no other of this process has, until 2^32 have gone by. Never 0. */
uint32_t recorder_number_group(void);

/* Any thread, but for a host collective the one that drives the collective queue. */
void recorder_add(struct recorder *recorder, const struct entry *entry);

/* Any thread. Hurries the trace, if there is one and it is far behind with the operation ring. */
void recorder_hurry_trace(struct recorder *recorder, const struct op_ring *op_ring);

/* For the collective queue's driver: recorder_add in two halves, for a collective that succeeds. */

/* Takes the parts, since copying an entry that has just been built stalls the processor. */
static inline void recorder_begin(struct recorder *recorder, const struct call *call,
                                  struct volume bytes, uint32_t group, uint64_t submitted,
                                  uint64_t started)
{
    op_ring_draft(&recorder->op_rings[OP_RING_COLL_QUEUE],
                  &(struct entry){.call = call->desc.call,
                                  .sequence = call->desc.sequence,
                                  .bytes_in = bytes.in,
                                  .bytes_out = bytes.out,
                                  .submitted = submitted,
                                  .started = started,
                                  .marks = group});
}

static inline void recorder_succeed(struct recorder *recorder, uint64_t submitted, uint64_t ended)
{
    struct op_ring *op_ring = &recorder->op_rings[OP_RING_COLL_QUEUE];
    uint64_t count = op_ring_end(op_ring, GYRE_HOST, true, ended, ticks_between(submitted, ended));
    if (count % ENTRIES_BETWEEN_LOOKS == 0)
        recorder_hurry_trace(recorder, op_ring);
}

/* Any thread: GPU operations that ran, but whose entries are lost. */
void recorder_add_lost(struct recorder *recorder, uint64_t count);

/* Any thread. Leaves `struct_size` alone. */
void recorder_count(const struct recorder *recorder, gyre_memory memory, gyre_counters *counters);

/* The rest is for the loop's thread. */
void recorder_set_path(struct recorder *recorder, gyre_memory memory, int peer,
                       enum trace_path path);
void recorder_spell_out(const struct recorder *recorder, const struct entry *entry,
                        struct instant near, struct trace_operation *op);

/* Fills `recent` with up to `room` of the last operations, the latest first; returns how many. */
size_t recorder_recall(const struct recorder *recorder, struct trace_operation *recent,
                       size_t room);
