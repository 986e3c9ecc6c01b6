#include "conformance/suite.h"

#include "base/util.h"
#include "conformance/batch.h"
#include "reference/reference.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

static void broadcast(struct memory *memory, size_t length, unsigned seed)
{
    const struct rank *self = memory->self;
    int root = (int)seed % self->size;
    enum way way = sample_dice(seed, (uint32_t)self->rank) % WAYS;
    check_context("%zu bytes from rank %d, way %d", length, root, way);
    unsigned char *expected = malloc(length + 1);
    CHECK(expected);
    for (size_t at = 0; at < length; at += ROW_ELEMENTS)
        reference_fill(expected + at, least(ROW_ELEMENTS, length - at), GYRE_U8, seed + at);

    /* What the others' variables hold beforehand means nothing. */
    void *given = length > 0 ? expected : NULL;
    void *data = self->rank == root ? given : &seed;
    size_t bytes = self->rank == root ? length : 12345;
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, memory, way);
    pending_submitted(&pending, gyre_broadcast_bytes(memory->comm, &data, &bytes, root, &opts));

    /* A later collective keeps its place, though this one has yet to learn its length. */
    batch_run(&SAMPLE(ALLGATHER, 3, GYRE_I32, .data = seed), 1, memory);
    check_context("%zu bytes from rank %d, way %d", length, root, way);
    CHECK_OK(pending_await(&pending));
    CHECK_EQUAL(bytes, length);
    if (self->rank == root) {
        CHECK(data == given);
    } else {
        CHECK_EQUAL(pending.result.bytes, length);
        CHECK(length == 0 || memcmp(data, expected, length) == 0);
        free(data);
    }
    free(expected);
}

static void make_mistakes(const struct memory *memory)
{
    check_context("mistakes with gyre_broadcast_bytes");
    gyre_comm *comm = memory->comm;
    int rank = memory->self->rank;
    void *data = NULL;
    size_t bytes = 1;
    CHECK_STATUS(gyre_broadcast_bytes(comm, &data, &bytes, rank, NULL), GYRE_ERR_INVALID);
    data = &bytes;
    CHECK_STATUS(gyre_broadcast_bytes(NULL, &data, &bytes, rank, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_broadcast_bytes(comm, NULL, &bytes, rank, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_broadcast_bytes(comm, &data, NULL, rank, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_broadcast_bytes(comm, &data, &bytes, -1, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_broadcast_bytes(comm, &data, &bytes, memory->self->size, NULL),
                 GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_broadcast_bytes(comm, &data, &bytes, rank, GYRE_OPTS(.memory = GYRE_GPU)),
                 GYRE_ERR_INVALID);
    CHECK(data == &bytes && bytes == 1);
    bytes = ((size_t)4 << 30) + 1;
    CHECK_STATUS(gyre_broadcast_bytes(comm, &data, &bytes, rank, NULL), GYRE_ERR_INVALID);
}

/* Ranks 0 and 1 both think that they are the root. */
static void disagree_on_the_root(struct memory *memory)
{
    check_context("two roots");
    char text[] = "a message";
    void *data = text;
    size_t bytes = sizeof text;
    int root = memory->self->rank == 1;
    rank_barrier(memory->self);
    CHECK_STATUS(gyre_broadcast_bytes(memory->comm, &data, &bytes, root, NULL), GYRE_ERR_MISMATCH);
    CHECK(data == text && bytes == sizeof text);
    memory->functions->renew_comm(memory);
}

/* A job that takes a share leaves the long messages to the jobs with few ranks. */
static size_t longest_for(const struct memory *memory)
{
    size_t size = (size_t)memory->self->size;
    return memory->effort && size > 2 ? least(memory->longest, 32 * memory->effort / size)
                                      : memory->longest;
}

void suite_check_broadcast_bytes(struct memory *memory)
{
    static const size_t lengths[] = {0, 1, 7, 8, 9, 0, 255, 1021, 4096, 4097};
    unsigned seed = 0;
    make_mistakes(memory);
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        broadcast(memory, lengths[i], seed++);
    for (const size_t *edge = memory->edges; *edge; edge++)
        for (size_t length = *edge; length <= least(*edge + 1, longest_for(memory)); length++)
            broadcast(memory, length, seed++);
    if (memory->self->size > 1)
        disagree_on_the_root(memory);
}
