/* Each mistake is made in a call that is otherwise good, with each collective that it applies to.
 */
#include "conformance/suite.h"

#include "conformance/batch.h"
#include "support/check.h"

#include <math.h>
#include <string.h>

enum mistake {
    NULL_INPUT,
    NULL_OUTPUT,
    MISALIGNED_INPUT,
    MISALIGNED_OUTPUT,
    OVERLAP,
    SAME_BUFFER,
    UNKNOWN_DTYPE,
    UNKNOWN_OP,
    BITWISE_OP_ON_FLOATS,
    AVERAGE_OF_BOOL,
    NEGATIVE_ROOT,
    ROOT_PAST_THE_END,
    OVERFLOWING_COUNT,
    OVERFLOWING_TOTAL,
    OVERFLOWING_OFFSET,
    OVERLAPPING_BLOCKS,
    NULL_COUNTS,
    SCALE_WITHOUT_A_SUM,
    FRACTIONAL_SCALE,
    NAN_SCALE,
    SCALE_OF_BOOL,
    MISTAKES
};

static struct blocks *varying_blocks(struct call *call)
{
    return traits_of[call->kind].out.blocked ? &call->out_blocks : &call->in_blocks;
}

static void set_every_count(struct call *call, size_t count, int size)
{
    call->count = count;
    call->in_blocks.null_offsets = call->out_blocks.null_offsets = true;
    for (int rank = 0; rank < size; rank++)
        call->in_blocks.counts[rank] = call->out_blocks.counts[rank] = count;
}

/* These return whether the mistake is one for this collective. */
static bool spoil_buffers(struct call *call, enum mistake mistake)
{
    switch (mistake) {
    case NULL_INPUT:
        call->in = NULL;
        return true;
    case NULL_OUTPUT:
        call->out = NULL;
        return true;
    case MISALIGNED_INPUT:
        call->in++;
        return true;
    case MISALIGNED_OUTPUT:
        call->out += 2;
        return true;
    case OVERLAP:
        call->out = call->in + sizeof(int32_t);
        return true;
    default:
        call->out = call->in;
        return !kind_works_in_place(call->kind);
    }
}

static bool spoil_numbers(struct call *call, enum mistake mistake, int size)
{
    const struct traits *traits = &traits_of[call->kind];
    switch (mistake) {
    case UNKNOWN_DTYPE:
        call->dtype = (gyre_dtype)(GYRE_U16 + 1);
        return true;
    case UNKNOWN_OP:
        call->op = (gyre_op)(GYRE_XOR + 1);
        return traits->reduces;
    case BITWISE_OP_ON_FLOATS:
        call->dtype = GYRE_F32;
        call->op = GYRE_AND + call->root % 3;
        return traits->reduces;
    case AVERAGE_OF_BOOL:
        call->dtype = GYRE_BOOL;
        call->op = GYRE_AVG;
        return traits->reduces;
    case NEGATIVE_ROOT:
    case ROOT_PAST_THE_END:
        call->root = mistake == NEGATIVE_ROOT ? -1 : size;
        return kind_has_root(call->kind);
    case OVERFLOWING_COUNT:
        set_every_count(call, SIZE_MAX / sizeof(int32_t) + 2, size);
        return true;
    case OVERFLOWING_TOTAL:
        set_every_count(call, SIZE_MAX / sizeof(int32_t) / (size_t)size + 2, size);
        return traits->in.blocked || traits->out.blocked;
    case OVERFLOWING_OFFSET:
        varying_blocks(call)->null_offsets = false;
        varying_blocks(call)->offsets[size - 1] = SIZE_MAX - 1;
        return traits->varies;
    case OVERLAPPING_BLOCKS: /* of the output; or of the input, in place */
        set_every_count(call, 1, size);
        varying_blocks(call)->null_offsets = false;
        memset(varying_blocks(call)->offsets, 0, (size_t)size * sizeof(size_t));
        call->out = traits->out.blocked ? call->out : call->in;
        return traits->varies && size > 1;
    default:
        varying_blocks(call)->null_counts = true;
        return traits->varies;
    }
}

static bool spoil_scale(struct call *call, enum mistake mistake)
{
    call->scaled = true;
    if (mistake == SCALE_WITHOUT_A_SUM) {
        call->scale = 2;
        call->op = GYRE_AVG;
        return true;
    }
    call->scale = mistake == NAN_SCALE ? NAN : 2.5;
    if (mistake == SCALE_OF_BOOL) {
        call->dtype = GYRE_BOOL;
        call->scale = 1;
    }
    return traits_of[call->kind].reduces;
}

static bool spoil(struct call *call, enum mistake mistake, int size)
{
    if (mistake <= SAME_BUFFER)
        return spoil_buffers(call, mistake);
    return mistake <= NULL_COUNTS ? spoil_numbers(call, mistake, size) : spoil_scale(call, mistake);
}

static void expect_refusal(const struct call *call, gyre_comm *comm, struct memory *memory,
                           enum way way)
{
    struct submission pending;
    gyre_status status = call_submit(call, comm, pending_begin(&pending, memory, way));
    CHECK_STATUS(status, GYRE_ERR_INVALID);
    CHECK(gyre_last_error()[0] != '\0');
    pending_submitted(&pending, status);
    pending_await(&pending);
}

/* The caller is the root, so it uses both buffers. */
static void make_every_mistake(struct memory *memory, enum kind kind)
{
    const struct rank *self = memory->self;
    struct specimen specimen;
    specimen_prepare(&specimen, SAMPLE(kind, 8, GYRE_I32, .root = self->rank, .aligned = true),
                     memory);
    expect_refusal(&specimen.call, NULL, memory, WAY_PLAIN);
    for (enum mistake mistake = 0; kind != BARRIER && mistake < MISTAKES; mistake++) {
        check_context("mistake %d with %s", mistake, traits_of[kind].name);
        struct call call = specimen.call;
        if (spoil(&call, mistake, self->size))
            expect_refusal(&call, memory->comm, memory, (mistake + kind) % WAYS);
    }
    specimen_check_bounds(&specimen);
    specimen_release(&specimen);
}

void suite_check_refusals(struct memory *memory)
{
    /* Only one rank errs each time, so a refused call that took a place in the order would show. */
    for (enum kind kind = 0; kind < KINDS; kind++) {
        if ((int)kind % memory->self->size == memory->self->rank)
            make_every_mistake(memory, kind);
        batch_run(&SAMPLE(kind, 8, GYRE_I32, .seed = kind), 1, memory);
    }
    rank_barrier(memory->self);
}
