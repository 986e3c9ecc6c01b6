/* Messages too long to keep a copy of: they are written and checked a stretch at a time. */
#include "conformance/suite.h"

#include "base/util.h"
#include "conformance/way.h"
#include "reference/reference.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The data repeats after this. It is odd, so an offset that wraps finds other data. */
    STRETCH = 1048573,
    SUM = 2 /* the stretch after the two ranks' */
};

struct huge {
    struct memory *memory;
    unsigned char *buffer;
    unsigned char stretches[3][STRETCH];
    unsigned char found[STRETCH];
};

static void fill(struct huge *huge, int stretch)
{
    for (size_t at = 0; at < SUITE_HUGE_BYTES; at += STRETCH)
        huge->memory->functions->write(huge->memory, huge->buffer + at, huge->stretches[stretch],
                                       least(STRETCH, SUITE_HUGE_BYTES - at));
}

static void check(struct huge *huge, size_t from, size_t to, int stretch)
{
    for (size_t at = from; at < to; at += STRETCH) {
        size_t bytes = least(STRETCH, to - at);
        huge->memory->functions->read(huge->memory, huge->found, huge->buffer + at, bytes);
        CHECK_THAT(memcmp(huge->found, huge->stretches[stretch], bytes) == 0,
                   "the bytes from %zu on are wrong", at);
    }
}

static void finish(struct submission *pending, gyre_status submitted, size_t bytes)
{
    pending_submitted(pending, submitted);
    CHECK_OK(pending_await(pending));
    CHECK_EQUAL(pending->result.bytes, bytes);
}

static void gather_far_apart(struct huge *huge)
{
    check_context("an offset above 4 GiB");
    struct memory *memory = huge->memory;
    const size_t counts[] = {STRETCH, STRETCH};
    const size_t offsets[] = {round_up((size_t)1 << 32, STRETCH), 0};
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, memory, WAY_WAIT);
    finish(&pending,
           gyre_allgatherv(memory->comm, huge->buffer + offsets[memory->self->rank], huge->buffer,
                           counts, offsets, GYRE_U8, &opts),
           (size_t)2 * STRETCH);
    for (int rank = 0; rank < 2; rank++) {
        check(huge, offsets[rank], offsets[rank] + STRETCH, rank);
        memory->functions->write(memory, huge->buffer + offsets[rank],
                                 huge->stretches[memory->self->rank], STRETCH);
    }
}

static void sum(struct huge *huge)
{
    check_context("an allreduce above 4 GiB");
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, huge->memory, WAY_WAIT);
    finish(&pending,
           gyre_allreduce(huge->memory->comm, huge->buffer, huge->buffer, SUITE_HUGE_BYTES, GYRE_U8,
                          GYRE_SUM, &opts),
           SUITE_HUGE_BYTES);
    check(huge, 0, SUITE_HUGE_BYTES, SUM);
}

static void broadcast(struct huge *huge)
{
    check_context("a broadcast above 4 GiB");
    if (huge->memory->self->rank == 1)
        fill(huge, 1);
    rank_barrier(huge->memory->self);
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, huge->memory, WAY_WAIT);
    finish(&pending,
           gyre_broadcast(huge->memory->comm, huge->buffer, huge->buffer, SUITE_HUGE_BYTES, GYRE_U8,
                          1, &opts),
           SUITE_HUGE_BYTES);
    check(huge, 0, SUITE_HUGE_BYTES, 1);
}

void suite_check_huge_messages(struct memory *memory, unsigned char *buffer)
{
    struct huge *huge = malloc(sizeof *huge);
    CHECK(huge && memory->self->size == 2);
    huge->memory = memory;
    huge->buffer = buffer;
    for (int rank = 0; rank < 2; rank++)
        reference_fill(huge->stretches[rank], STRETCH, GYRE_U8, (uint64_t)rank);
    const void *inputs[] = {huge->stretches[0], huge->stretches[1]};
    reference_allreduce(huge->stretches[SUM], inputs, 2, NULL, STRETCH, GYRE_U8, GYRE_SUM);

    fill(huge, memory->self->rank);
    rank_barrier(memory->self);
    gather_far_apart(huge);
    sum(huge);
    broadcast(huge);
    rank_barrier(memory->self);
    free(huge);
}
