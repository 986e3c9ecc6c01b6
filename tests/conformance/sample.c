#include "conformance/sample.h"

#include "base/dtype.h"
#include "base/util.h"
#include "reference/reference.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

enum {
    GUARD = 0xA5,
    BLOCK_PHASE = 37 /* how much further into the row each block of an input begins */
};

/* What a rank asks the dice. */
enum question {
    ASK_WAY,
    ASK_SCALE,
    ASK_IN_LEAD,
    ASK_OUT_LEAD,
    ASK_IN_ORDER,
    ASK_OUT_ORDER,
    QUESTIONS
};

enum order {
    NULL_OFFSETS,
    PACKED,
    WITH_GAPS,
    REVERSED,
    ORDERS
};

uint32_t sample_dice(uint32_t seed, uint32_t question)
{
    uint64_t bits = ((uint64_t)seed << 32 | question) + 1;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 29) * UINT64_C(0x9E3779B97F4A7C15);
    return (uint32_t)(bits >> 32);
}

static uint32_t ask(uint32_t seed, int rank, enum question question)
{
    return sample_dice(seed, (uint32_t)rank * QUESTIONS + question);
}

static enum way way_of(const struct specimen *specimen)
{
    return ask(specimen->sample.seed, specimen->memory->self->rank, ASK_WAY) % WAYS;
}

static size_t width_of(const struct specimen *specimen)
{
    return reference_bytes(specimen->sample.dtype);
}

static void describe(const struct specimen *specimen)
{
    const struct sample *sample = &specimen->sample;
    check_context("%s of %zu, dtype %d, op %d, root %d%s%s%s%s%s, way %d, data %u, seed %u",
                  traits_of[sample->kind].name, sample->count, sample->dtype, sample->op,
                  sample->root, sample->spread ? ", uneven" : "", sample->scaled ? ", scaled" : "",
                  sample->in_place ? ", in place" : "", sample->null_unused ? ", NULLs" : "",
                  sample->aligned ? ", aligned" : "", way_of(specimen), sample->data, sample->seed);
}

/* ---- Laying out the buffers ---- */

static int count_blocks(const struct specimen *specimen, struct role role)
{
    return role.blocked ? specimen->memory->self->size : 1;
}

static bool uses(const struct specimen *specimen, struct role role)
{
    return !role.root_only || specimen->memory->self->rank == specimen->sample.root;
}

static size_t count_of_block(const struct specimen *specimen, bool is_input, int block)
{
    const struct sample *sample = &specimen->sample;
    const struct traits *traits = &traits_of[sample->kind];
    const struct rank *self = specimen->memory->self;
    if (!traits->varies || !sample->spread)
        return sample->kind == BARRIER ? 0 : sample->count;
    int peer = (is_input ? traits->in : traits->out).blocked ? block : self->rank;
    int other = sample->kind == ALLTOALLV ? self->rank : peer;
    return is_input ? sample->spread(sample, other, peer, self->size)
                    : sample->spread(sample, peer, other, self->size);
}

/* Returns the bytes up to the end of the last block. */
static size_t lay_out(const struct specimen *specimen, bool is_input, struct blocks *blocks)
{
    const struct sample *sample = &specimen->sample;
    const struct traits *traits = &traits_of[sample->kind];
    struct role role = is_input ? traits->in : traits->out;
    uint32_t dice =
        ask(sample->seed, specimen->memory->self->rank, is_input ? ASK_IN_ORDER : ASK_OUT_ORDER);
    enum order order = traits->varies && role.blocked ? dice % ORDERS : NULL_OFFSETS;
    blocks->null_offsets = order == NULL_OFFSETS;

    size_t end = 0;
    for (int i = 0, count = count_blocks(specimen, role); i < count; i++) {
        int block = order == REVERSED ? count - 1 - i : i;
        size_t gap = order >= WITH_GAPS && !sample->aligned ? sample_dice(dice, i) % 23 : 0;
        blocks->counts[block] = count_of_block(specimen, is_input, block);
        blocks->offsets[block] = end + gap;
        end += gap + blocks->counts[block];
    }
    return end * width_of(specimen);
}

/* Returns where the buffer begins in the new allotment. */
static size_t allot(struct specimen *specimen, size_t bytes, enum question question)
{
    struct memory *memory = specimen->memory;
    struct allotment *allotment = &specimen->allotments[specimen->allotment_count++];
    size_t elements_off = ask(specimen->sample.seed, memory->self->rank, question) % 19;
    size_t at =
        memory->guard_bytes + (specimen->sample.aligned ? 0 : elements_off * width_of(specimen));
    allotment->bytes = greatest(at + bytes + memory->guard_bytes, 1);
    allotment->block = memory->functions->take(memory, allotment->bytes);
    return at;
}

static void place_buffers(struct specimen *specimen)
{
    const struct sample *sample = &specimen->sample;
    const struct traits *traits = &traits_of[sample->kind];
    struct call *call = &specimen->call;
    size_t in_bytes = lay_out(specimen, true, &call->in_blocks);
    size_t out_bytes = lay_out(specimen, false, &call->out_blocks);
    if (sample->in_place) {
        int rank = sample->kind == ALLTOALL ? 0 : specimen->memory->self->rank;
        size_t at = allot(specimen, greatest(in_bytes, out_bytes), ASK_IN_LEAD);
        specimen->in_at = at + call->out_blocks.offsets[rank] * width_of(specimen);
        specimen->out_at = at + call->in_blocks.offsets[rank] * width_of(specimen);
    } else {
        specimen->in_at = allot(specimen, in_bytes, ASK_IN_LEAD);
        specimen->out_at = allot(specimen, out_bytes, ASK_OUT_LEAD);
    }
    if (!sample->null_unused || (uses(specimen, traits->in) && in_bytes > 0))
        call->in = specimen->allotments[0].block + specimen->in_at;
    if (!sample->null_unused || (uses(specimen, traits->out) && out_bytes > 0))
        call->out = specimen->allotments[specimen->allotment_count - 1].block + specimen->out_at;
}

/* ---- The data ---- */

static double scale_of(const struct specimen *specimen, int rank)
{
    /* Most of the reals are inexact in fp32, and the large integers make products wrap. */
    static const double reals[] = {0.1, -1.0 / 3, 1.7, 0.125, 3.3e-3, -2.6, 1, 0, 1e-39, 11.1};
    static const double wholes[] = {3, -2, 1, 0, 127, -1, 259, 70001, 5000000011, -9};
    uint32_t choice = ask(specimen->sample.data, 0, ASK_SCALE) % COUNT_OF(reals) + (uint32_t)rank;
    bool is_whole = !dtype_is_float(specimen->sample.dtype);
    return is_whole ? wholes[choice % COUNT_OF(wholes)] : reals[choice % COUNT_OF(reals)];
}

static unsigned char *row_of(const struct specimen *specimen, int rank)
{
    return specimen->rows + (size_t)rank * ROW_ELEMENTS * width_of(specimen);
}

static void compute_rows(const struct specimen *specimen)
{
    const struct sample *sample = &specimen->sample;
    const struct rank *self = specimen->memory->self;
    const void *inputs[JOB_MAX_RANKS] = {0};
    double scales[JOB_MAX_RANKS] = {0};
    for (int rank = 0; rank < self->size; rank++) {
        uint64_t seed = ((uint64_t)specimen->refills << 32 | sample->data) * JOB_MAX_RANKS + rank;
        reference_fill(row_of(specimen, rank), ROW_ELEMENTS, sample->dtype, seed);
        inputs[rank] = row_of(specimen, rank);
        scales[rank] = scale_of(specimen, rank);
    }
    void *reduced = row_of(specimen, self->size);
    if (sample->scaled)
        reference_scaled_sum(reduced, inputs, scales, self->size, self->host_of_rank, ROW_ELEMENTS,
                             sample->dtype);
    else if (traits_of[sample->kind].reduces)
        reference_allreduce(reduced, inputs, self->size, self->host_of_rank, ROW_ELEMENTS,
                            sample->dtype, sample->op);
}

/* Writes the first `count` elements of a block of some rank's input, or of their reduction. */
static void paint_block(const struct specimen *specimen, unsigned char *to, size_t count, int rank,
                        int block)
{
    size_t width = width_of(specimen);
    size_t at = (specimen->sample.seed + (size_t)block * BLOCK_PHASE) % ROW_ELEMENTS;
    for (size_t done = 0; done < count; done += ROW_ELEMENTS - at, at = 0)
        memcpy(to + done * width, row_of(specimen, rank) + at * width,
               least(ROW_ELEMENTS - at, count - done) * width);
}

/* What an allotment holds before the operation. The caller frees it. */
static unsigned char *paint_before(const struct specimen *specimen, int allotment)
{
    unsigned char *image = malloc(specimen->allotments[allotment].bytes);
    CHECK(image);
    memset(image, GUARD, specimen->allotments[allotment].bytes);
    struct role role = traits_of[specimen->sample.kind].in;
    const struct blocks *blocks = &specimen->call.in_blocks;
    for (int block = 0; allotment == 0 && block < count_blocks(specimen, role); block++)
        paint_block(specimen, image + specimen->in_at + blocks->offsets[block] * width_of(specimen),
                    blocks->counts[block], specimen->memory->self->rank, block);
    return image;
}

enum outcome {
    RESULT,
    POISON,
    ANYTHING
};

/* The meaning of every collective. */
static void paint_output(const struct specimen *specimen, unsigned char *image,
                         enum outcome outcome, const unsigned char *actual)
{
    const struct traits *traits = &traits_of[specimen->sample.kind];
    const struct rank *self = specimen->memory->self;
    const struct blocks *blocks = &specimen->call.out_blocks;
    for (int block = 0; block < count_blocks(specimen, traits->out); block++) {
        size_t at = specimen->out_at + blocks->offsets[block] * width_of(specimen);
        int sender = traits->out.blocked ? block : specimen->sample.root;
        if (outcome == ANYTHING)
            memcpy(image + at, actual + at, blocks->counts[block] * width_of(specimen));
        else if (outcome == POISON)
            memset(image + at, 0xff, blocks->counts[block] * width_of(specimen));
        else
            paint_block(specimen, image + at, blocks->counts[block],
                        traits->reduces ? self->size : sender, traits->in.blocked ? self->rank : 0);
    }
}

static void fill(const struct specimen *specimen)
{
    struct memory *memory = specimen->memory;
    compute_rows(specimen);
    for (int i = 0; i < specimen->allotment_count; i++) {
        unsigned char *image = paint_before(specimen, i);
        memory->functions->write(memory, specimen->allotments[i].block, image,
                                 specimen->allotments[i].bytes);
        free(image);
    }
}

void specimen_prepare(struct specimen *specimen, struct sample sample, struct memory *memory)
{
    *specimen = (struct specimen){.sample = sample, .memory = memory};
    describe(specimen);
    specimen->call = (struct call){.kind = sample.kind,
                                   .count = sample.count,
                                   .dtype = sample.dtype,
                                   .op = sample.op,
                                   .root = sample.root,
                                   .scaled = sample.scaled,
                                   .scale = scale_of(specimen, memory->self->rank)};
    specimen->rows = calloc((size_t)(memory->self->size + 1) * ROW_ELEMENTS, width_of(specimen));
    CHECK(specimen->rows);
    place_buffers(specimen);
    fill(specimen);
}

void specimen_refill(struct specimen *specimen)
{
    specimen->refills++;
    fill(specimen);
}

void specimen_release(struct specimen *specimen)
{
    for (int i = 0; i < specimen->allotment_count; i++)
        specimen->memory->functions->give_back(specimen->memory, specimen->allotments[i].block);
    free(specimen->rows);
}

/* ---- Running ---- */

void specimen_enqueue(struct specimen *specimen)
{
    describe(specimen);
    struct memory *memory = specimen->memory;
    CHECK_OK(call_submit(&specimen->call, memory->comm, way_plain_opts(memory)));
}

void specimen_submit(struct specimen *specimen)
{
    describe(specimen);
    gyre_opts opts = pending_begin(&specimen->pending, specimen->memory, way_of(specimen));
    pending_submitted(&specimen->pending,
                      call_submit(&specimen->call, specimen->memory->comm, opts));
}

static size_t output_bytes(const struct specimen *specimen)
{
    struct role role = traits_of[specimen->sample.kind].out;
    size_t count = 0;
    for (int block = 0; uses(specimen, role) && block < count_blocks(specimen, role); block++)
        count += specimen->call.out_blocks.counts[block];
    return count * width_of(specimen);
}

gyre_status specimen_await(struct specimen *specimen)
{
    describe(specimen);
    const struct submission *pending = &specimen->pending;
    gyre_status status = pending_await(&specimen->pending);
    if (pending->has_result)
        CHECK_EQUAL(pending->result.bytes, status == GYRE_OK ? output_bytes(specimen) : 0);
    if (pending->has_result && status == GYRE_OK)
        CHECK_EQUAL(pending->result.peer, -1);
    return status;
}

/* ---- Checking ---- */

static void compare(const struct specimen *specimen, int allotment, const unsigned char *actual,
                    const unsigned char *expected)
{
    size_t bytes = specimen->allotments[allotment].bytes;
    if (memcmp(actual, expected, bytes) == 0)
        return;
    size_t first = 0, wrong = 0;
    while (actual[first] == expected[first])
        first++;
    for (size_t at = first; at < bytes; at++)
        wrong += actual[at] != expected[at];
    bool is_output = allotment == specimen->allotment_count - 1;
    check_fail(__FILE__, __LINE__, "byte %td of the %s is %#x, not %#x; %zu bytes are wrong (%s)",
               (ptrdiff_t)(first - (is_output ? specimen->out_at : specimen->in_at)),
               is_output ? "output" : "input", actual[first], expected[first], wrong,
               gyre_status_name(gyre_comm_status(specimen->memory->comm)));
}

static void check_allotments(const struct specimen *specimen, enum outcome outcome)
{
    describe(specimen);
    struct memory *memory = specimen->memory;
    for (int i = 0; i < specimen->allotment_count; i++) {
        const struct allotment *allotment = &specimen->allotments[i];
        unsigned char *actual = malloc(allotment->bytes), *expected = paint_before(specimen, i);
        CHECK(actual);
        memory->functions->read(memory, actual, allotment->block, allotment->bytes);
        if (i == specimen->allotment_count - 1 &&
            uses(specimen, traits_of[specimen->sample.kind].out))
            paint_output(specimen, expected, outcome, actual);
        compare(specimen, i, actual, expected);
        free(expected);
        free(actual);
    }
}

void specimen_check(const struct specimen *specimen)
{
    check_allotments(specimen, RESULT);
}

void specimen_check_poison(const struct specimen *specimen)
{
    check_allotments(specimen, POISON);
}

void specimen_check_bounds(const struct specimen *specimen)
{
    check_allotments(specimen, ANYTHING);
}
