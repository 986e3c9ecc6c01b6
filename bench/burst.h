/* A burst is the least that a mode can time: one call, or on the GPU a run of launches or a graph
 * replay, and then the wait for the stream. */
#pragma once

#include "bench/driver.h"

struct burst {
    struct rank *rank;
    const struct call *call;
    const struct call *ends; /* of a chain; otherwise NULL */
    bool is_bare;            /* the chain lacks the call */
    size_t calls;
    void *graph;
};

/* How many calls a timed burst has. It depends on nothing measured, so that peers get the same. */
size_t burst_length(const struct options *options, enum operation_kind kind, size_t bytes);

/* These make and free a graph: no rank may be in a call. With `ends` each call is in a chain: a
 * kernel writes its input from their input, and another reads its output into their output. */
struct burst burst_create(struct rank *rank, const struct call *call, const struct call *ends,
                          size_t calls);
struct burst burst_create_bare(const struct burst *chain);
void burst_destroy(struct burst *burst);

/* Runs it `repeats` times, at least once, and returns the nanoseconds that took. With `times` it
 * also stores each repeat's own, which costs a clock read. */
uint64_t burst_run(const struct burst *burst, size_t repeats, uint64_t *times);

/* Whether a call returns before its work is done, so that submitting has a time of its own. */
bool burst_has_submit(const struct rank *rank, enum operation_kind kind);

/* Makes one such call and waits for it. Returns the nanoseconds until the call returned. */
uint64_t burst_time_submit(const struct burst *burst);
