/* Rank 1 makes another call than the rest, each time on a new communicator. */
#include "conformance/suite.h"

#include "base/util.h"
#include "conformance/batch.h"
#include "support/check.h"
#include "support/process.h"

enum {
    ODD_RANK = 1,
    SHORT = 100,
    LONG = 70001
};

/* The total stays, and so does the odd rank's own block. */
static size_t move_an_element(const struct sample *sample, int from, int to, int size)
{
    (void)to;
    return sample->count + (from == 0) - (from == size - 1);
}

/* In all-to-all these touch only what rank 0 sends to the odd rank. */
static size_t lengthen_one_block(const struct sample *sample, int from, int to, int size)
{
    (void)size;
    return sample->count + (from == 0 && to == ODD_RANK);
}

static size_t empty_one_block(const struct sample *sample, int from, int to, int size)
{
    (void)size;
    return from == 0 && to == ODD_RANK ? 0 : sample->count;
}

#define CALL(kind_, count_, ...)                                                                   \
    {                                                                                              \
        .kind = (kind_), .count = (count_), .dtype = GYRE_F32, __VA_ARGS__                         \
    }

/* The others' call, then the odd rank's. */
static const struct sample quarrels[][2] = {
    {CALL(ALLREDUCE, SHORT, ), CALL(REDUCE, SHORT, )},
    {CALL(ALLGATHER, LONG, ), CALL(ALLTOALL, LONG, )},
    {CALL(BROADCAST, SHORT, ), CALL(BARRIER, 0, )},
    {CALL(BARRIER, 0, ), CALL(REDUCESCATTER, LONG, )},
    {CALL(GATHER, 0, ), CALL(SCATTER, 0, )},

    {CALL(BROADCAST, SHORT, ), CALL(BROADCAST, SHORT, .root = ODD_RANK)},
    {CALL(BROADCAST, LONG, .root = ODD_RANK), CALL(BROADCAST, LONG, .root = 2)},
    {CALL(REDUCE, LONG, ), CALL(REDUCE, LONG, .root = 2)},
    {CALL(GATHER, SHORT, .root = ODD_RANK), CALL(GATHER, SHORT, )},
    {CALL(SCATTER, 0, ), CALL(SCATTER, 0, .root = 2)},

    {CALL(BROADCAST, LONG, ), CALL(BROADCAST, SHORT, )},
    {CALL(GATHER, SHORT, ), CALL(GATHER, LONG, )},
    {CALL(ALLTOALL, SHORT, ), CALL(ALLTOALL, SHORT - 1, )},
    {CALL(ALLGATHERV, SHORT, ), CALL(ALLGATHERV, SHORT, .spread = move_an_element)},
    {CALL(REDUCESCATTERV, LONG, ), CALL(REDUCESCATTERV, LONG, .spread = move_an_element)},
    {CALL(ALLTOALLV, SHORT, ), CALL(ALLTOALLV, SHORT, .spread = lengthen_one_block)},
    {CALL(ALLTOALLV, LONG, .spread = lengthen_one_block), CALL(ALLTOALLV, LONG, )},
    {CALL(ALLTOALLV, LONG, ), CALL(ALLTOALLV, LONG, .spread = empty_one_block)},
    {CALL(ALLTOALLV, SHORT, .spread = empty_one_block), CALL(ALLTOALLV, SHORT, )},

    {CALL(ALLREDUCE, SHORT, ), CALL(ALLREDUCE, SHORT, .scaled = true)},
    {CALL(REDUCESCATTER, LONG, .scaled = true), CALL(REDUCESCATTER, LONG, )},
};

/* Only two ranks know of a block of all-to-all, so a rank that has all its own blocks may succeed
 * before it hears. It must then have the right ones. */
static bool may_succeed(const struct sample *sample, int rank)
{
    return sample->kind == ALLTOALLV && rank != ODD_RANK;
}

static void disagree(struct memory *memory, struct sample sample)
{
    struct specimen specimen;
    specimen_prepare(&specimen, sample, memory);
    rank_barrier(memory->self);
    specimen_submit(&specimen);
    gyre_status status = specimen_await(&specimen);
    if (memory->kind == GYRE_GPU && specimen.pending.submitted == GYRE_OK &&
        !may_succeed(&sample, memory->self->rank))
        specimen_check_poison(&specimen);
    if (status == GYRE_OK && may_succeed(&sample, memory->self->rank))
        specimen_check(&specimen);
    else
        CHECK_STATUS(status, GYRE_ERR_MISMATCH);
    CHECK_STATUS(gyre_comm_watch(memory->comm, NULL), GYRE_ERR_MISMATCH);
    rank_barrier(memory->self);
    specimen_check_bounds(&specimen);
    specimen_release(&specimen);
}

void suite_check_disagreements(struct memory *memory)
{
    /* All of them fail by one road, and a new communicator is dear under ThreadSanitizer. */
    for (unsigned i = 0; i < COUNT_OF(quarrels); i += UNDER_TSAN ? 3 : 1) {
        if (quarrels[i][1].root >= memory->self->size)
            continue;
        /* The fresh buffers of a new communicator would hide a stale descriptor. */
        if (i % 2)
            batch_run(&quarrels[i][0], 1, memory);
        struct sample sample = quarrels[i][memory->self->rank == ODD_RANK];
        sample.seed = i;
        disagree(memory, sample);
        memory->functions->renew_comm(memory);
    }
    batch_run(&quarrels[0][0], 1, memory);
    rank_barrier(memory->self);
}
