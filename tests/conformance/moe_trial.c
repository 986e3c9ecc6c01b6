#include "conformance/moe_trial.h"

#include "base/util.h"
#include "reference/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    GROUP = 128,
    MOST_CHOICES = 64
};

/* ---- The reference ---- */

enum purpose {
    FOR_ID,
    FOR_TOKEN,
    FOR_SCALES,
    FOR_RESULT
};

struct origin {
    int step, rank;
    size_t token;
};

static uint64_t random_for(enum purpose purpose, struct origin from, size_t detail)
{
    uint64_t bits = 0;
    const uint64_t parts[] = {purpose, (uint64_t)from.step, (uint64_t)from.rank, from.token,
                              detail};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        bits = (bits + parts[i] + 1) * UINT64_C(0xd6e8feb86659fd93);
        bits ^= bits >> 32;
    }
    return bits;
}

static int places_of(const struct moe_trial *trial)
{
    return trial->size + (trial->shape.lost_rank > 0);
}

static bool is_sparse(int step)
{
    return step % MOE_ROUTINGS == MOE_SPARSE;
}

/* Rank 2 never has a token. */
static size_t count_at(const struct moe_trial *trial, int rank)
{
    const size_t most = trial->shape.spec.max_tokens;
    return rank == 2 ? 0 : most - (size_t)rank % 2 * (most / 3);
}

static size_t live_at(const struct moe_trial *trial, int step, int rank)
{
    const size_t count = count_at(trial, rank);
    return trial->shape.has_tables && is_sparse(step) ? (size_t)rank % 2 * (count + 1) / 2 : count;
}

static int id_of(const struct moe_trial *trial, struct origin from, size_t k)
{
    const uint64_t bits = random_for(FOR_ID, from, k);
    const size_t experts = trial->shape.spec.experts;
    CHECK(experts > 0);
    if (is_sparse(from.step) && (bits >> 40) % 3 == 0)
        return -1;
    return (int)(bits % (from.step % MOE_ROUTINGS == MOE_SKEWED ? least(experts, 3) : experts));
}

/* Ranks have different tables, as they would with copies of experts. */
static int placed_at(const struct moe_trial *trial, int step, int rank, int expert)
{
    const int slots = places_of(trial) * (int)trial->shape.spec.local_experts;
    if (!trial->shape.has_tables)
        return expert;
    return is_sparse(step) && expert % 5 == 4 ? -1 : (expert + 3 * step + rank % 2) % slots;
}

static int mapped_to(const struct moe_trial *trial, int step, int place)
{
    const int lost = trial->shape.lost_rank;
    if (lost > 0)
        return place == lost ? -1 : place - (place > lost);
    if (!trial->shape.has_tables)
        return place;
    return is_sparse(step) && place == 1 ? -1 : (place + step) % trial->size;
}

/* In the communicator's numbering, or -1. */
static int slot_of(const struct moe_trial *trial, struct origin from, size_t k)
{
    const int local = (int)trial->shape.spec.local_experts, id = id_of(trial, from, k);
    if (id < 0 || from.token >= live_at(trial, from.step, from.rank))
        return -1;
    const int slot = placed_at(trial, from.step, from.rank, id);
    const int rank = slot < 0 ? -1 : mapped_to(trial, from.step, slot / local);
    return rank < 0 ? -1 : rank * local + slot % local;
}

static void make_token(const struct moe_trial *trial, struct origin from, void *row, void *scales)
{
    const gyre_moe_spec *spec = &trial->shape.spec;
    const uint64_t seed = random_for(FOR_TOKEN, from, 0);
    if (spec->token_bytes)
        reference_fill(row, spec->token_bytes, GYRE_U8, seed);
    else
        reference_fill(row, spec->hidden, spec->dtype, seed);
    if (spec->cast_to_fp8 && from.token % 4 == 1)
        memset(row, 0, GROUP * reference_bytes(spec->dtype));
    reference_fill(scales, spec->scale_bytes, GYRE_U8, random_for(FOR_SCALES, from, 0));
}

static void make_row(const struct moe_trial *trial, struct origin from, void *row, void *scales)
{
    const gyre_moe_spec *spec = &trial->shape.spec;
    if (!spec->cast_to_fp8) {
        make_token(trial, from, row, scales);
        return;
    }
    void *token = malloc(trial->result_bytes);
    CHECK(token);
    make_token(trial, from, token, scales);
    reference_cast(row, scales, token, spec->hidden, GROUP, spec->dtype);
    free(token);
}

static void make_result(const struct moe_trial *trial, struct origin from, int slot, void *row)
{
    reference_fill(row, trial->shape.spec.hidden, trial->shape.spec.dtype,
                   random_for(FOR_RESULT, from, (size_t)slot));
}

static bool goes_to(const struct moe_trial *trial, struct origin from, int slot)
{
    bool found = false;
    for (size_t k = 0; k < trial->shape.spec.top_k; k++)
        found |= slot_of(trial, from, k) == slot;
    return found;
}

/* Sets the copies of the results, or else those of the dispatch's outputs. */
static void expect_rows(const struct moe_trial *trial, int step, bool of_results)
{
    const gyre_moe_spec *spec = &trial->shape.spec;
    int32_t *counts = (int32_t *)trial->counts.copy, *offsets = (int32_t *)trial->offsets.copy;
    size_t start = 0;
    for (size_t expert = 0; expert < spec->local_experts; expert++) {
        const int slot = trial->rank * (int)spec->local_experts + (int)expert;
        size_t row = start;
        for (struct origin from = {step, 0, 0}; from.rank < trial->size; from.rank++) {
            for (from.token = 0; from.token < count_at(trial, from.rank); from.token++) {
                if (!goes_to(trial, from, slot))
                    continue;
                if (row >= spec->capacity) /* the test is of an overflow */
                    return;
                if (of_results)
                    make_result(trial, from, slot, trial->results.copy + row * trial->result_bytes);
                else
                    make_row(trial, from, trial->rows.copy + row * trial->row_bytes,
                             trial->row_scales.copy + row * trial->scale_bytes);
                row++;
            }
        }
        counts[expert] = (int32_t)(row - start);
        offsets[expert] = (int32_t)start;
        start = spec->layout == GYRE_MOE_PADDED ? start + spec->capacity / spec->local_experts
                                                : round_up(row, greatest(spec->alignment, 1));
        offsets[expert + 1] = (int32_t)start;
    }
}

static void expect_sum(const struct moe_trial *trial, struct origin from, unsigned char *scratch)
{
    const gyre_moe_spec *spec = &trial->shape.spec;
    const float *given = (float *)trial->weights.copy + from.token * spec->top_k;
    unsigned char *sum = trial->sums.copy + from.token * trial->result_bytes;
    const void *terms[MOST_CHOICES];
    double weights[MOST_CHOICES];
    int count = 0;
    for (size_t k = 0; k < spec->top_k; k++) {
        const int slot = slot_of(trial, from, k);
        if (slot < 0)
            continue;
        make_result(trial, from, slot, scratch + k * trial->result_bytes);
        terms[count] = scratch + k * trial->result_bytes;
        weights[count++] = trial->shape.has_tables ? given[k] : 1;
    }
    memset(sum, 0, trial->result_bytes);
    if (count > 0)
        reference_scaled_sum(sum, terms, weights, count, NULL, spec->hidden, spec->dtype);
}

/* ---- The trial ---- */

struct moe_trial moe_trial_open(struct memory *memory, struct moe_shape shape)
{
    struct moe_trial trial = {memory, shape, gyre_comm_rank(memory->comm),
                              .size = gyre_comm_size(memory->comm)};
    const gyre_moe_spec *spec = &trial.shape.spec;
    const size_t word = sizeof(int32_t), places = (size_t)places_of(&trial);
    trial.shape.spec.struct_size = sizeof *spec;
    CHECK_OK(gyre_moe_create(memory->comm, spec, &trial.moe, GYRE_OPTS(.memory = memory->kind)));
    CHECK_OK(gyre_moe_describe(trial.moe, &trial.shape.spec));
    trial.count = count_at(&trial, trial.rank);
    trial.result_bytes = spec->hidden * reference_bytes(spec->dtype);
    const size_t token_bytes = spec->token_bytes ? spec->token_bytes : trial.result_bytes;
    const size_t choices = trial.count * spec->top_k;
    trial.row_bytes = spec->cast_to_fp8 ? spec->hidden : token_bytes;
    trial.scale_bytes = spec->cast_to_fp8 ? spec->hidden / GROUP * word : spec->scale_bytes;
    trial.tokens = twin_open(memory, trial.count * token_bytes, 16);
    trial.scales = twin_open(memory, trial.count * spec->scale_bytes, word);
    trial.ids = twin_open(memory, choices * (shape.has_wide_ids ? 8 : 4), 8);
    trial.live_count = twin_open(memory, word, word);
    trial.placement = twin_open(memory, spec->experts * word, word);
    trial.rank_map = twin_open(memory, places * word, word);
    trial.weights = twin_open(memory, choices * word, word);
    trial.rows = twin_open(memory, spec->capacity * trial.row_bytes, 0);
    trial.row_scales = twin_open(memory, spec->capacity * trial.scale_bytes, word);
    trial.counts = twin_open(memory, spec->local_experts * word, word);
    trial.offsets = twin_open(memory, (spec->local_experts + 1) * word, word);
    trial.results = twin_open(memory, spec->capacity * trial.result_bytes, 16);
    trial.sums = twin_open(memory, trial.count * trial.result_bytes, 16);
    rank_barrier(memory->self);
    return trial;
}

void moe_trial_close(struct moe_trial *trial)
{
    rank_barrier(trial->memory->self);
    CHECK_OK(gyre_moe_destroy(trial->moe));
    for (struct twin *twin = &trial->tokens; twin <= &trial->sums; twin++)
        twin_close(twin);
    rank_barrier(trial->memory->self);
}

void moe_trial_load(struct moe_trial *trial, int step)
{
    const gyre_moe_spec *spec = &trial->shape.spec;
    const size_t live = live_at(trial, step, trial->rank);
    for (struct origin from = {step, trial->rank, 0}; from.token < trial->count; from.token++) {
        make_token(trial, from,
                   trial->tokens.copy + from.token * trial->tokens.bytes / trial->count,
                   trial->scales.copy + from.token * spec->scale_bytes);
        for (size_t k = 0, choice = from.token * spec->top_k; k < spec->top_k; k++, choice++) {
            const int id = from.token < live ? id_of(trial, from, k) : INT32_MAX; /* never read */
            if (trial->shape.has_wide_ids)
                ((int64_t *)trial->ids.copy)[choice] = id;
            else
                ((int32_t *)trial->ids.copy)[choice] = id;
            ((float *)trial->weights.copy)[choice] =
                id < 0 ? NAN : (float)(random_for(FOR_ID, from, k) >> 44) / 700001 - 0.25F;
        }
    }
    *(int32_t *)trial->live_count.copy = (int32_t)live;
    for (int expert = 0; expert < (int)spec->experts; expert++)
        ((int32_t *)trial->placement.copy)[expert] = placed_at(trial, step, trial->rank, expert);
    for (int place = 0; place < places_of(trial); place++)
        ((int32_t *)trial->rank_map.copy)[place] = mapped_to(trial, step, place);
    expect_rows(trial, step, true);
    memset(trial->counts.copy, 1, trial->counts.bytes);
    memset(trial->offsets.copy, 1, trial->offsets.bytes);
    for (const struct twin *twin = &trial->tokens; twin <= &trial->sums; twin++)
        twin_upload(twin);
}

gyre_moe_tokens moe_trial_tokens(const struct moe_trial *trial)
{
    gyre_moe_tokens in = *GYRE_MOE_TOKENS(.count = trial->count);
    if (trial->count > 0) {
        in.rows = trial->tokens.start;
        in.ids = trial->ids.start;
        in.scales = trial->shape.spec.scale_bytes ? trial->scales.start : NULL;
    }
    in.id_bytes = trial->shape.has_wide_ids ? sizeof(int64_t) : 0;
    if (trial->shape.has_tables) {
        in.live_count = (int32_t *)trial->live_count.start;
        in.placement = (int32_t *)trial->placement.start;
    }
    if (trial->shape.has_tables || trial->shape.lost_rank > 0) {
        in.rank_map = (int32_t *)trial->rank_map.start;
        in.rank_map_count = (size_t)places_of(trial);
    }
    return in;
}

gyre_moe_rows moe_trial_rows(const struct moe_trial *trial)
{
    return *GYRE_MOE_ROWS(.rows = trial->rows.start,
                          .scales = trial->scale_bytes ? trial->row_scales.start : NULL,
                          .counts = (int32_t *)trial->counts.start,
                          .offsets =
                              trial->shape.has_tables ? (int32_t *)trial->offsets.start : NULL);
}

gyre_status moe_trial_submit(const struct moe_trial *trial, bool combines, enum moe_half half,
                             const gyre_opts *opts)
{
    gyre_moe *moe = trial->moe;
    const gyre_moe_tokens in = moe_trial_tokens(trial);
    const gyre_moe_rows out = moe_trial_rows(trial);
    const void *results = trial->shape.uses_buffer ? gyre_moe_buffer(moe) : trial->results.start;
    const float *weights = trial->shape.has_tables ? (float *)trial->weights.start : NULL;
    if (half == MOE_SEND)
        return combines ? gyre_moe_combine_send(moe, results, opts)
                        : gyre_moe_dispatch_send(moe, &in, opts);
    if (half == MOE_RECEIVE)
        return combines ? gyre_moe_combine_recv(moe, weights, trial->sums.start, trial->count, opts)
                        : gyre_moe_dispatch_recv(moe, &out, opts);
    return combines ? gyre_moe_combine(moe, results, weights, trial->sums.start, trial->count, opts)
                    : gyre_moe_dispatch(moe, &in, &out, opts);
}

gyre_status moe_trial_run(const struct moe_trial *trial, bool combines, enum moe_half half,
                          enum way way)
{
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, trial->memory, way);
    pending_submitted(&pending, moe_trial_submit(trial, combines, half, &opts));
    return pending_await(&pending);
}

/* Rows that the dispatch does not use keep what earlier steps left. */
void moe_trial_check_rows(const struct moe_trial *trial, int step)
{
    struct memory *memory = trial->memory;
    expect_rows(trial, step, false);
    twin_expect(&trial->counts, "the counts");
    if (trial->shape.has_tables)
        twin_expect(&trial->offsets, "the offsets");
    twin_expect(&trial->rows, "the rows");
    twin_expect(&trial->row_scales, "the scales");
    if (trial->shape.uses_buffer)
        memory->functions->write(memory, gyre_moe_buffer(trial->moe), trial->results.copy,
                                 trial->results.bytes);
}

void moe_trial_check_sums(const struct moe_trial *trial, int step)
{
    unsigned char *scratch = malloc(trial->shape.spec.top_k * trial->result_bytes);
    CHECK(scratch);
    for (size_t token = 0; token < trial->count; token++)
        expect_sum(trial, (struct origin){step, trial->rank, token}, scratch);
    free(scratch);
    twin_expect(&trial->sums, "the sums");
}

void moe_trial_step(struct moe_trial *trial, int step)
{
    moe_trial_load(trial, step);
    CHECK_OK(moe_trial_run(trial, false, MOE_WHOLE, WAY_WAIT));
    moe_trial_check_rows(trial, step);
    CHECK_OK(moe_trial_run(trial, true, MOE_WHOLE, WAY_WAIT));
    moe_trial_check_sums(trial, step);
}

static void expect_all(const struct twin *twin, int byte, const char *name)
{
    memset(twin->copy, byte, twin->bytes);
    twin_expect(twin, name);
}

void moe_trial_check_failed(const struct moe_trial *trial, bool combines)
{
    const struct twin *outputs[] = {combines ? &trial->sums : &trial->rows, &trial->row_scales};
    for (size_t i = 0; i < (combines ? 1 : 2); i++) {
        if (trial->memory->kind == GYRE_GPU)
            expect_all(outputs[i], 0xff, "a failed output");
        else
            twin_download(outputs[i]);
    }
    if (!combines)
        expect_all(&trial->counts, 0, "the counts");
    if (!combines && trial->shape.has_tables)
        expect_all(&trial->offsets, 0, "the offsets");
}
