/* The table of cases. Each part walks through what it is about, and leaves the rest to the dice. */
#include "conformance/suite.h"

#include "base/dtype.h"
#include "base/util.h"
#include "conformance/batch.h"
#include "reference/reference.h"
#include "support/check.h"
#include "support/process.h"

#include <stdatomic.h>

enum {
    CASE_BYTES = 16384, /* what a case costs a rank beyond its buffers, in the units of `effort` */
    REPLAY_ONE_IN = 7,
    BURST = 2 * KINDS
};

struct walk {
    struct memory *memory;
    int size;
    uint32_t seed; /* alike on all ranks */
    uint32_t rolls;
    unsigned ran[KINDS];
};

static uint32_t roll(struct walk *walk, size_t sides)
{
    return (uint32_t)(sample_dice(walk->seed, walk->rolls++) % sides);
}

/* ---- The blocks of the v forms ---- */

static size_t spread_raggedly(const struct sample *sample, int from, int to, int size)
{
    return sample_dice(sample->seed, (uint32_t)(from * size + to)) % (sample->count + 1);
}

/* At a threshold, some blocks fall on each side. */
static size_t spread_nearly_evenly(const struct sample *sample, int from, int to, int size)
{
    (void)size;
    return sample->count - least(sample->count, (size_t)(from + 2 * to + from / 2) % 2);
}

/* One rank sends nothing at all, and one receives nothing. */
static size_t spread_with_empty_rows(const struct sample *sample, int from, int to, int size)
{
    bool is_empty = from == (int)(sample->seed % size) || to == (int)(sample->data % size);
    return is_empty ? 0 : sample->count;
}

static size_t spread_from_one_rank(const struct sample *sample, int from, int to, int size)
{
    (void)to;
    return from == (int)(sample->seed % size) ? sample->count : 0;
}

/* Ranks that choose a method by their own counts alone would choose differently. */
static size_t spread_with_one_long_block(const struct sample *sample, int from, int to, int size)
{
    int receiver = sample->kind == ALLTOALLV ? (from + 1) % size : from;
    return from == (int)(sample->seed % size) && to == receiver ? sample->count
                                                                : least(sample->count, 3);
}

static spread_function *const spreads[] = {
    NULL,
    spread_raggedly,
    spread_nearly_evenly,
    spread_with_empty_rows,
    spread_from_one_rank,
    spread_with_one_long_block,
};

/* ---- Choosing and running ---- */

static struct sample draw(struct walk *walk, enum kind kind, size_t count, gyre_dtype dtype)
{
    struct sample sample = SAMPLE(kind, count, dtype);
    sample.data = roll(walk, UINT32_MAX);
    sample.seed = roll(walk, UINT32_MAX);
    sample.root = (int)roll(walk, (size_t)walk->size);
    sample.in_place = kind_works_in_place(kind) && roll(walk, 2);
    sample.null_unused = roll(walk, 2);
    sample.aligned = roll(walk, 3) == 0;
    sample.scaled = traits_of[kind].reduces && roll(walk, 4) == 0;
    if (traits_of[kind].varies)
        sample.spread = spreads[roll(walk, COUNT_OF(spreads))];
    return sample;
}

static gyre_dtype draw_width(struct walk *walk)
{
    static const gyre_dtype widths[] = {GYRE_U8, GYRE_BF16, GYRE_F32, GYRE_F64, GYRE_F8E4M3};
    return widths[roll(walk, COUNT_OF(widths))];
}

static bool has_blocks(enum kind kind)
{
    return traits_of[kind].in.blocked || traits_of[kind].out.blocked;
}

static bool is_our_share(struct walk *walk, const struct sample *sample)
{
    const struct memory *memory = walk->memory;
    size_t blocks = has_blocks(sample->kind) ? (size_t)walk->size : 1;
    size_t bytes = sample->count * reference_bytes(sample->dtype) * blocks;
    size_t cost = (size_t)walk->size * (CASE_BYTES + bytes);
    if (bytes > memory->longest)
        return false;
    /* However small the share, it holds a case of each kind. */
    return !memory->effort || roll(walk, cost) < memory->effort || walk->ran[sample->kind] == 0;
}

static void run(struct walk *walk, struct sample sample)
{
    if (!is_our_share(walk, &sample))
        return;
    walk->ran[sample.kind]++;
    if (walk->memory->functions->launch_graph && roll(walk, REPLAY_ONE_IN) == 0)
        batch_replay(&sample, 1, walk->memory);
    else
        batch_run(&sample, 1, walk->memory);
}

/* ---- The parts ---- */

static void try_every_root_and_placement(struct walk *walk, enum kind kind)
{
    for (int root = 0; root < (kind_has_root(kind) ? walk->size : 1); root++) {
        for (unsigned form = 0; form < (kind_works_in_place(kind) ? 8 : 4); form++) {
            struct sample sample = draw(walk, kind, form & 1 ? 9001 : 61, draw_width(walk));
            sample.root = root;
            sample.null_unused = form & 2;
            sample.in_place = form & 4;
            run(walk, sample);
        }
    }
}

/* The op after the last stands for a scaled sum. */
static void try_every_dtype_and_op(struct walk *walk, enum kind kind)
{
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        for (int op = 0; op <= (traits_of[kind].reduces ? OP_COUNT : 0); op++) {
            if (op == OP_COUNT ? dtype == GYRE_BOOL : !dtype_takes(dtype, op))
                continue;
            size_t bytes = roll(walk, 4) == 0 ? 40 * KIB : 600;
            struct sample sample = draw(walk, kind, bytes / reference_bytes(dtype) + 1, dtype);
            sample.scaled = op == OP_COUNT;
            sample.op = sample.scaled ? GYRE_SUM : (gyre_op)op;
            run(walk, sample);
        }
    }
}

static void try_awkward_counts(struct walk *walk, enum kind kind)
{
    size_t size = (size_t)walk->size;
    const size_t counts[] = {0,  0,  0,  1,   2,   size - 1, size, size + 1, 7,    15,
                             16, 17, 31, 127, 257, 1021,     2048, 4099,     12289};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        run(walk, draw(walk, kind, counts[i], draw_width(walk)));
}

static void try_every_spread(struct walk *walk, enum kind kind)
{
    static const size_t counts[] = {0, 1, 5, 1021, 50021};
    for (size_t s = 0; traits_of[kind].varies && s < COUNT_OF(spreads); s++) {
        for (size_t c = 0; c < COUNT_OF(counts); c++) {
            struct sample sample = draw(walk, kind, counts[c], draw_width(walk));
            sample.spread = spreads[s];
            run(walk, sample);
        }
    }
}

/* A threshold may be meant for one block or for all of them. Returns false after the last count. */
static bool count_near_edge(const struct walk *walk, struct sample *sample, size_t index)
{
    size_t sides = has_blocks(sample->kind) && walk->size > 1 ? 4 : 2;
    size_t edge = walk->memory->edges[index / sides];
    size_t blocks = index % sides < 2 ? 1 : (size_t)walk->size;
    sample->count = edge / blocks / reference_bytes(sample->dtype) + index % 2;
    return edge != 0;
}

static void try_both_sides_of_each_edge(struct walk *walk, enum kind kind)
{
    for (size_t i = 0;; i++) {
        struct sample sample = draw(walk, kind, 0, draw_width(walk));
        if (!count_near_edge(walk, &sample, i))
            return;
        run(walk, sample);
    }
}

/* The data stays and the seed moves it, so one row's sums are held to one set of bits, wherever the
 * row lies in whatever message. */
static void try_one_row_everywhere(struct walk *walk, enum kind kind)
{
    for (size_t i = 0; traits_of[kind].reduces && !traits_of[kind].varies; i++) {
        struct sample sample = draw(walk, kind, 0, i / 2 % 3 ? GYRE_F32 : GYRE_BF16);
        sample.data = 1;
        sample.scaled = false;
        if (!count_near_edge(walk, &sample, i))
            return;
        run(walk, sample);
    }
}

/* With nothing between them, a rank that has little to do runs ahead of the others. */
static void try_bursts(struct walk *walk)
{
    struct memory *memory = walk->memory;
    for (unsigned burst = 0; burst < 2; burst++) {
        struct sample samples[BURST];
        for (size_t i = 0; i < BURST; i++) {
            gyre_dtype dtype = draw_width(walk);
            size_t bytes = roll(walk, i % 5 == burst ? 160 * KIB / (size_t)walk->size : 200);
            /* The stride shares no factor with KINDS, so each kind comes up. */
            enum kind kind = burst ? roll(walk, KINDS) : i * 5 % KINDS;
            samples[i] = draw(walk, kind, bytes / reference_bytes(dtype), dtype);
        }
        batch_run(samples, BURST, memory);
        if (memory->functions->launch_graph && burst == 0)
            batch_replay(samples, BURST, memory);
    }
}

static void try_barriers(struct walk *walk)
{
    const struct rank *self = walk->memory->self;
    atomic_int *entries = self->shared;
    for (int late = 0; late < walk->size; late++) {
        if (self->rank == late)
            process_sleep_ms(2); /* so that the others most likely wait; either way is right */
        ++*entries;
        struct sample sample = draw(walk, BARRIER, 0, GYRE_U8);
        batch_run(&sample, 1, walk->memory);
        CHECK_THAT(*entries >= (late + 1) * walk->size, "a barrier ended before all had entered");
    }
}

static uint32_t seed_for(const struct rank *self)
{
    uint32_t seed = (uint32_t)self->size;
    for (int rank = 0; rank < self->size; rank++)
        seed = sample_dice(seed, (uint32_t)self->host_of_rank[rank]);
    for (const char *at = self->settings; *at; at++)
        seed = sample_dice(seed, (unsigned char)*at);
    rank_broadcast(self, 0, &seed, sizeof seed);
    return seed;
}

void suite_check_results(struct memory *memory)
{
    struct walk walk = {
        .memory = memory, .size = memory->self->size, .seed = seed_for(memory->self)};
    for (enum kind kind = 0; kind < BARRIER; kind++) {
        try_every_root_and_placement(&walk, kind);
        try_every_dtype_and_op(&walk, kind);
        try_awkward_counts(&walk, kind);
        try_every_spread(&walk, kind);
        try_both_sides_of_each_edge(&walk, kind);
        try_one_row_everywhere(&walk, kind);
        CHECK_THAT(walk.ran[kind] > 0, "this job's share holds no %s", traits_of[kind].name);
    }
    try_bursts(&walk);
    try_barriers(&walk);
    CHECK_OK(gyre_comm_status(memory->comm));
    /* A rank that left now would fail the others' checks of the status. */
    rank_barrier(memory->self);
}
