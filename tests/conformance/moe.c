/* A gyre_moe's dispatch and combine, bit for bit, on routing that changes. */
#include "base/util.h"
#include "conformance/moe_trial.h"
#include "conformance/suite.h"

#include <string.h>

#define SHAPE(experts_, top_k_, max_tokens_, hidden_, dtype_, ...)                                 \
    .spec = {.experts = (experts_),                                                                \
             .top_k = (top_k_),                                                                    \
             .max_tokens = (max_tokens_),                                                          \
             .hidden = (hidden_),                                                                  \
             .dtype = (dtype_),                                                                    \
             __VA_ARGS__}

static const struct moe_shape shapes[] = {
    {SHAPE(1, 1, 1, 4, GYRE_F32, )},
    {SHAPE(16, 4, 9, 72, GYRE_BF16, ), .has_tables = true, .has_wide_ids = true},
    {SHAPE(7, 3, 6, 40, GYRE_F16, .layout = GYRE_MOE_PADDED), .has_tables = true,
     .uses_buffer = true},
    {SHAPE(12, 2, 5, 384, GYRE_BF16, .cast_to_fp8 = 1, .alignment = 4), .has_tables = true},
    {SHAPE(9, 10, 4, 128, GYRE_F32, .cast_to_fp8 = 1, .local_experts = 9), .uses_buffer = true},
    {SHAPE(8, 2, 7, 48, GYRE_BF16, .token_bytes = 48, .scale_bytes = 12), .has_tables = true},
    {SHAPE(150, 64, 21, 8, GYRE_F16, ), .has_tables = true},
    {SHAPE(32, 4, 3, 2176, GYRE_F16, .cast_to_fp8 = 1, .layout = GYRE_MOE_PADDED)},
    {SHAPE(256, 8, 1, 7168, GYRE_BF16, ), .uses_buffer = true},
    {SHAPE(256, 8, 14, 7168, GYRE_BF16, .alignment = 8), .has_tables = true},
    {SHAPE(64, 4, 13, 7168, GYRE_F16, .token_bytes = 7168, .scale_bytes = 224)},
    {SHAPE(256, 4, 12, 7168, GYRE_BF16, .cast_to_fp8 = 1), .has_tables = true, .uses_buffer = true},
    {SHAPE(1020, 3, 40, 24, GYRE_BF16, ), .has_tables = true},
    {SHAPE(16, 6, 6000, 8, GYRE_BF16, .alignment = 128), .has_tables = true}};

static const struct moe_shape *const small = &shapes[3];

/* ---- Results ---- */

static void *capture(const struct moe_trial *trial, bool combines, bool in_halves)
{
    struct memory *memory = trial->memory;
    if (!memory->functions->begin_capture)
        return NULL;
    gyre_opts opts = way_plain_opts(memory);
    memory->functions->begin_capture(memory);
    CHECK_OK(moe_trial_submit(trial, combines, in_halves ? MOE_SEND : MOE_WHOLE, &opts));
    if (in_halves)
        CHECK_OK(moe_trial_submit(trial, combines, MOE_RECEIVE, &opts));
    return memory->functions->end_capture(memory);
}

/* Ranks take different ways. In some steps all have another collective between their halves. */
static void run_some_way(const struct moe_trial *trial, bool combines, void *graph, int step,
                         int turn)
{
    struct memory *memory = trial->memory;
    const enum way way = (enum way)(turn % WAYS);
    const bool interposes = step % 4 == 3;
    if (!interposes && turn % 3 == 0 && graph) {
        memory->functions->launch_graph(memory, graph);
    } else if (!interposes && turn % 3 != 1) {
        CHECK_OK(moe_trial_run(trial, combines, MOE_WHOLE, way));
    } else {
        const gyre_opts opts = way_plain_opts(memory);
        CHECK_OK(moe_trial_run(trial, combines, MOE_SEND, way));
        if (interposes)
            CHECK_OK(gyre_barrier(memory->comm, &opts));
        CHECK_OK(moe_trial_run(trial, combines, MOE_RECEIVE, way));
    }
}

static void check_shape(struct memory *memory, size_t index, int steps)
{
    struct moe_trial trial = moe_trial_open(memory, shapes[index]);
    const int first_turn = (int)index + trial.rank;
    void *graphs[] = {capture(&trial, false, first_turn % 2), capture(&trial, true, index % 2)};
    for (int step = 0; step < steps; step++) {
        check_context("gyre_moe of shape %zu, step %d", index, step);
        moe_trial_load(&trial, step);
        run_some_way(&trial, false, graphs[0], step, first_turn + step);
        moe_trial_check_rows(&trial, step);
        if (step == MOE_ROUTINGS + 1) /* a dispatch needs no combine */
            continue;
        run_some_way(&trial, true, graphs[1], step, first_turn + 2 * step + 1);
        moe_trial_check_sums(&trial, step);
    }
    for (size_t i = 0; i < COUNT_OF(graphs) && graphs[i]; i++)
        memory->functions->destroy_graph(memory, graphs[i]);
    moe_trial_close(&trial);
}

/* Each sends before the other receives, as when a server overlaps two batches. */
static void check_two_at_once(struct memory *memory)
{
    check_context("two gyre_moe at once");
    struct moe_trial trials[] = {moe_trial_open(memory, shapes[1]), moe_trial_open(memory, *small)};
    for (int i = 0; i < 2; i++)
        moe_trial_load(&trials[i], i);
    for (int combines = 0; combines < 2; combines++) {
        for (int call = 0; call < 4; call++)
            CHECK_OK(moe_trial_run(&trials[call % 2], combines, call < 2 ? MOE_SEND : MOE_RECEIVE,
                                   WAY_PLAIN));
        for (int i = 0; i < 2; i++)
            (combines ? moe_trial_check_sums : moe_trial_check_rows)(&trials[i], i);
    }
    for (int i = 0; i < 2; i++)
        moe_trial_close(&trials[i]);
}

void suite_check_moe(struct memory *memory)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const gyre_moe_spec *spec = &shapes[i].spec;
        const size_t work = spec->max_tokens * spec->top_k * (spec->hidden + spec->experts);
        if (!memory->effort || work <= memory->effort)
            check_shape(memory, i, work < 16 * KIB ? 2 * MOE_ROUTINGS : MOE_ROUTINGS);
    }
    check_two_at_once(memory);
}

/* ---- Mistakes ---- */

static void refuse_spec(const struct memory *memory, gyre_moe_spec spec, const char *word)
{
    gyre_moe *moe = NULL;
    check_context("a spec with a bad %s", word);
    CHECK_STATUS(gyre_moe_create(memory->comm, &spec, &moe, GYRE_OPTS(.memory = memory->kind)),
                 GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), word);
    CHECK(!moe);
}

static void refuse_specs(const struct moe_trial *trial)
{
    gyre_moe_spec spec;
#define REFUSED(field, value)                                                                      \
    (spec = trial->shape.spec, spec.field = (value), refuse_spec(trial->memory, spec, #field))
    REFUSED(experts, 0);
    REFUSED(local_experts, 1025);
    REFUSED(top_k, 0);
    REFUSED(top_k, 65);
    REFUSED(max_tokens, 0);
    REFUSED(max_tokens, MIB);
    REFUSED(hidden, 64);
    REFUSED(hidden, SIZE_MAX - 127);
    REFUSED(dtype, GYRE_I8);
    REFUSED(layout, (gyre_moe_layout)2);
    REFUSED(capacity, SIZE_MAX);
    REFUSED(alignment, 4097);
    REFUSED(token_bytes, 16);
    REFUSED(scale_bytes, 4);
#undef REFUSED
}

static void refuse_dispatch(const struct moe_trial *trial, gyre_moe_tokens in, gyre_moe_rows out,
                            const char *word)
{
    const gyre_opts opts = way_plain_opts(trial->memory);
    check_context("a dispatch with a bad %s", word);
    CHECK_STATUS(gyre_moe_dispatch(trial->moe, &in, &out, &opts), GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), word);
}

static void refuse_calls(const struct moe_trial *trial)
{
    const gyre_opts opts = way_plain_opts(trial->memory);
    char *buffer = gyre_moe_buffer(trial->moe);
    gyre_moe_tokens in;
    gyre_moe_rows out;
#define REFUSED(change, word)                                                                      \
    (in = moe_trial_tokens(trial), out = moe_trial_rows(trial), (change),                          \
     refuse_dispatch(trial, in, out, word))
    REFUSED(in.count = trial->shape.spec.max_tokens + 1, "max_tokens");
    REFUSED(in.rows = NULL, "in.rows");
    REFUSED(in.rows = trial->tokens.start + 8, "16 bytes");
    REFUSED(in.ids = NULL, "in.ids");
    REFUSED(in.id_bytes = 2, "id_bytes");
    REFUSED(in.scales = trial->weights.start, "in.scales");
    REFUSED(in.rank_map_count = 0, "rank_map");
    REFUSED(in.struct_size = 0, "gyre_moe_tokens");
    REFUSED(out.scales = NULL, "out.scales");
    REFUSED(out.counts = NULL, "out.counts");
    REFUSED(out.offsets = out.counts, "overlap");
    REFUSED(in.rows = out.rows, "overlap");
    REFUSED(out.rows = buffer, "gyre_moe_buffer");
#undef REFUSED
    CHECK_STATUS(gyre_moe_combine_send(trial->moe, buffer + 16, &opts), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_moe_combine_send(trial->moe, NULL, &opts), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_moe_combine_recv(trial->moe, NULL, NULL, 1, &opts), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_moe_combine_send(trial->moe, buffer, GYRE_OPTS(.memory = !opts.memory)),
                 GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), "opts.memory");
}

static void check_refusals(struct memory *memory)
{
    struct moe_trial trial = moe_trial_open(memory, *small);
    if (trial.rank == 0) {
        refuse_specs(&trial);
        refuse_calls(&trial);
    }
    moe_trial_step(&trial, 0);
    moe_trial_close(&trial);
    CHECK(!gyre_moe_buffer(trial.moe));
    CHECK_STATUS(gyre_moe_destroy(trial.moe), GYRE_ERR_INVALID);
    CHECK_OK(gyre_moe_destroy(NULL));
}

/* Rank 0's call cannot complete before the barrier. It outlives its gyre_moe. */
static void check_pending_on_host(struct memory *memory)
{
    check_context("a gyre_moe whose call is pending");
    struct moe_trial trial = moe_trial_open(memory, *small);
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, memory, WAY_WAIT);
    moe_trial_load(&trial, 0);
    if (trial.rank == 0) {
        pending_submitted(&pending, moe_trial_submit(&trial, false, MOE_WHOLE, &opts));
        CHECK_STATUS(moe_trial_submit(&trial, true, MOE_SEND, NULL), GYRE_ERR_BUSY);
        CHECK_OK(gyre_moe_destroy(trial.moe));
        trial.moe = NULL;
    }
    rank_barrier(memory->self);
    if (trial.rank != 0)
        pending_submitted(&pending, moe_trial_submit(&trial, false, MOE_WHOLE, &opts));
    CHECK_OK(pending_await(&pending));
    moe_trial_check_rows(&trial, 0);
    moe_trial_close(&trial);
}

/* All ranks learn of the failure, whether or not their own call ended first. */
static void conclude_failure(struct moe_trial *trial, gyre_status status, const char *text)
{
    struct memory *memory = trial->memory;
    CHECK_STATUS(gyre_comm_watch(memory->comm, NULL), status);
    CHECK_CONTAINS(gyre_last_error(), text);
    moe_trial_close(trial);
    memory->functions->renew_comm(memory);
}

/* Rank 0 alone has made a mistake that only the data shows. The host refuses the call, and goes on.
 * On the GPU it fails, as does a graph that is launched later. */
static void expect_fault(struct moe_trial *trial, bool combines, enum moe_half half,
                         gyre_status status, const char *text)
{
    struct memory *memory = trial->memory;
    void *graph = capture(trial, combines, false);
    if (graph && combines && status == GYRE_ERR_INVALID && trial->rank != 0)
        memory->functions->launch_graph(memory, graph); /* a count is checked as the data comes */
    if (trial->rank == 0) {
        CHECK_STATUS(moe_trial_run(trial, combines, half, WAY_WAIT), status);
        CHECK_CONTAINS(gyre_last_error(), text);
    }
    if (!graph) {
        CHECK_OK(gyre_comm_status(memory->comm));
        return;
    }
    if (trial->rank == 0 && half != MOE_SEND)
        moe_trial_check_failed(trial, combines);
    memset(trial->counts.copy, 1, trial->counts.bytes);
    twin_upload(&trial->counts);
    CHECK_STATUS(gyre_comm_watch(memory->comm, NULL), status);
    if (trial->rank == 0 || !combines) { /* rank 0 may have sent its results */
        memory->functions->launch_graph(memory, graph);
        moe_trial_check_failed(trial, combines);
    }
    memory->functions->destroy_graph(memory, graph);
    conclude_failure(trial, status, text);
}

static void check_bad_data(struct memory *memory, size_t twin_at, int32_t value, const char *text)
{
    check_context("a dispatch where %s", text);
    struct moe_trial trial = moe_trial_open(memory, *small);
    const struct twin *twin = (struct twin *)((char *)&trial + twin_at);
    moe_trial_load(&trial, 0);
    for (size_t i = twin == &trial.ids ? 9 : 0; trial.rank == 0 && i < twin->bytes / 4; i++)
        ((int32_t *)twin->copy)[i] = value;
    twin_upload(twin);
    expect_fault(&trial, false, MOE_WHOLE, GYRE_ERR_INVALID, text);
    if (memory->kind == GYRE_HOST) {
        moe_trial_step(&trial, 1);
        moe_trial_close(&trial);
    }
}

enum misstep {
    COMBINES_FIRST,
    RECEIVES_FIRST,
    COMBINES_TWICE,
    SENDS_TWICE,
    MISCOUNTS,
    MISSTEPS
};

static void check_misstep(struct memory *memory, enum misstep misstep)
{
    check_context("misstep %d with a gyre_moe", (int)misstep);
    struct moe_trial trial = moe_trial_open(memory, *small);
    const enum moe_half halves[MISSTEPS] = {MOE_WHOLE, MOE_RECEIVE, MOE_WHOLE, MOE_SEND, MOE_WHOLE};
    moe_trial_load(&trial, 0);
    if (misstep == COMBINES_TWICE)
        moe_trial_step(&trial, 0);
    if (misstep == MISCOUNTS)
        CHECK_OK(moe_trial_run(&trial, false, MOE_WHOLE, WAY_WAIT));
    if (misstep == SENDS_TWICE && trial.rank == 0)
        CHECK_OK(moe_trial_run(&trial, false, MOE_SEND, WAY_WAIT));
    if (misstep == MISCOUNTS && trial.rank == 0)
        trial.sums.bytes = --trial.count * trial.result_bytes;
    twin_upload(&trial.sums);
    if (misstep == MISCOUNTS)
        expect_fault(&trial, true, MOE_WHOLE, GYRE_ERR_INVALID, "but its dispatch had 5");
    else
        expect_fault(&trial, misstep == COMBINES_FIRST || misstep == COMBINES_TWICE,
                     halves[misstep], GYRE_ERR_USAGE, "out of order");
    if (memory->kind == GYRE_HOST)
        moe_trial_close(&trial);
}

/* The skewed routing fills the first ranks' experts. */
static void check_overflow(struct memory *memory, gyre_moe_layout layout, const char *text)
{
    check_context("an overflow, where %s", text);
    struct moe_shape shape = {SHAPE(8, 4, 9, 128, GYRE_BF16, .cast_to_fp8 = 1, .local_experts = 8,
                                    .layout = layout, .capacity = 8)};
    struct moe_trial trial = moe_trial_open(memory, shape);
    moe_trial_load(&trial, MOE_SKEWED);
    rank_barrier(memory->self);
    const gyre_status status = moe_trial_run(&trial, false, MOE_WHOLE, WAY_WAIT);
    if (trial.rank == 0) {
        CHECK_STATUS(status, GYRE_ERR_INVALID);
        moe_trial_check_failed(&trial, false);
    }
    conclude_failure(&trial, GYRE_ERR_INVALID, text);
}

static void check_disagreements(struct memory *memory)
{
    check_context("ranks that disagree about a gyre_moe");
    struct moe_trial trials[] = {moe_trial_open(memory, *small), moe_trial_open(memory, *small)};
    const struct moe_trial *ours = &trials[trials[0].rank % 2];
    gyre_moe_spec spec = ours->shape.spec;
    moe_trial_load(&trials[ours - trials], 0);
    CHECK_OK(moe_trial_run(ours, false, MOE_SEND, WAY_WAIT));
    rank_barrier(memory->self);
    CHECK_STATUS(moe_trial_run(ours, false, MOE_RECEIVE, WAY_WAIT), GYRE_ERR_MISMATCH);
    moe_trial_close(&trials[1]);
    conclude_failure(&trials[0], GYRE_ERR_MISMATCH, "moe_dispatch");

    gyre_moe *moe = NULL;
    spec.alignment += memory->self->rank == 1;
    CHECK_STATUS(gyre_moe_create(memory->comm, &spec, &moe, GYRE_OPTS(.memory = memory->kind)),
                 GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), "different specs");
    CHECK(!moe);
    memory->functions->renew_comm(memory);
}

void suite_check_moe_mistakes(struct memory *memory)
{
#define TWIN(name) offsetof(struct moe_trial, name)
    check_refusals(memory);
    check_bad_data(memory, TWIN(ids), 12, "an expert id is 12, not -1 to 11");
    check_bad_data(memory, TWIN(ids), -2, "an expert id is -2");
    check_bad_data(memory, TWIN(live_count), 6, "the token count is 6, not 0 to 5");
    check_bad_data(memory, TWIN(live_count), -1, "the token count is -1");
    check_bad_data(memory, TWIN(placement), 4000, "placed in slot 4000");
    check_bad_data(memory, TWIN(rank_map), memory->self->size, "the rank map has");
#undef TWIN
    for (enum misstep misstep = 0; misstep < MISSTEPS; misstep++)
        check_misstep(memory, misstep);
    check_overflow(memory, GYRE_MOE_PACKED, "but the capacity is 8");
    check_overflow(memory, GYRE_MOE_PADDED, "its share of the capacity is 1");
    if (memory->self->size > 1 && memory->kind == GYRE_HOST)
        check_pending_on_host(memory);
    if (memory->self->size > 1)
        check_disagreements(memory);
}

/* ---- A death ---- */

void suite_check_moe_survives_a_kill(struct memory *memory, bool in_combine)
{
    const int victim = 1;
    struct moe_shape shape = shapes[1];
    struct moe_trial trial = moe_trial_open(memory, shape);
    gyre_comm *old = memory->comm;
    moe_trial_step(&trial, 0);
    moe_trial_load(&trial, 1);
    if (in_combine)
        CHECK_OK(moe_trial_run(&trial, false, MOE_WHOLE, WAY_WAIT));
    rank_barrier(memory->self);

    struct submission pending;
    if (trial.rank != victim) {
        const gyre_opts opts = pending_begin(&pending, memory, WAY_WAIT);
        pending_submitted(&pending, moe_trial_submit(&trial, in_combine, MOE_WHOLE, &opts));
    }
    rank_barrier(memory->self);
    if (trial.rank == victim)
        rank_kill(victim);
    CHECK_STATUS(pending_await(&pending), GYRE_ERR_PEER_LOST);
    CHECK_EQUAL(pending.result.peer, victim);
    moe_trial_check_failed(&trial, in_combine);
    shape.spec.local_experts = trial.shape.spec.local_experts;
    moe_trial_close(&trial);

    CHECK_OK(gyre_comm_shrink(old, NULL, &memory->comm, NULL));
    CHECK_OK(gyre_comm_destroy(old));
    shape.lost_rank = victim;
    trial = moe_trial_open(memory, shape);
    for (int step = 0; step < 2; step++)
        moe_trial_step(&trial, step);
    moe_trial_close(&trial);
}
