#include "core/coll/shm_rounds.h"

#include "base/clock.h"

#include <string.h>

bool shm_rounds_reached(struct shm_coll *shm, int rank, enum stage stage, uint64_t round)
{
    if (rank == shm->cstate->rank ||
        atomic_load(&shm_coll_rank_area(shm, rank)->reached[stage].rounds) > round)
        return true;
    shm->awaited = rank;
    return false;
}

bool shm_rounds_all_reached(struct shm_coll *shm, enum stage stage, uint64_t round)
{
    for (int rank = 0; rank < shm->cstate->size; rank++) {
        if (!shm_rounds_reached(shm, rank, stage, round))
            return false;
    }
    return true;
}

void shm_rounds_publish(const struct shm_coll *shm, enum stage stage, uint64_t rounds)
{
    atomic_store(&shm_coll_rank_area(shm, shm->cstate->rank)->reached[stage].rounds, rounds);
    shm_coll_wake_peers(shm);
}

bool shm_rounds_cells_are_free(struct shm_coll *shm)
{
    /* A rank that has entered a call is done with the rounds of those before. */
    uint64_t known = shm->matched == shm->cstate->size ? shm->first_round : shm->previous_round;
    return shm->staged < known + SHM_COLL_DEPTH ||
           shm_rounds_all_reached(shm, CONSUMED, shm->staged - SHM_COLL_DEPTH);
}

void shm_rounds_deliver(const struct shm_coll *shm, struct extent piece, const char *from)
{
    char *to = shm->call->out + piece.offset;
    if (to == from)
        return;
    if (shm->call->bytes >= UNCACHED_BYTES / (size_t)shm->cstate->size)
        copy_past_caches(to, from, piece.bytes);
    else
        memcpy(to, from, piece.bytes);
}

/* ---- Choosing, so that all ranks choose alike ---- */

static size_t longest_block(const struct call *call, int size)
{
    size_t longest = 0;
    for (int rank = 0; rank < size; rank++)
        longest = greatest(longest, call->in_blocks
                                        ? call->in_blocks[rank].bytes
                                        : call_source(call, rank, op_desc_root(&call->desc)).bytes);
    return longest;
}

/* Among more than two ranks, two-shot shares a reduction's work where a single copy would not. */
static bool may_take_single_copy(const struct shm_coll *shm)
{
    const struct op_desc *desc = &shm->call->desc;
    int size = shm->cstate->size;
    if (shm->cannot_read || size == 1 || shm->lacks_lengths || shm->longest < SINGLE_COPY_BYTES)
        return false;
    return !op_desc_reduces(desc) ||
           (!(desc->call & CALL_VARIED) && (size == 2 || op_desc_has(desc, OP_IN_BLOCKS)));
}

static void begin_staged(struct shm_coll *shm)
{
    /* Between two ranks, sharing a reduce's work would only add a hop. */
    if (shm->is_allreduce ||
        (op_desc_pattern(&shm->call->desc) == KIND_REDUCE && shm->cstate->size > 2)) {
        shm->algorithm = SHM_TWO_SHOT;
        shm_two_shot_begin(shm);
    } else {
        shm->algorithm = SHM_PIPELINE;
        shm_pipeline_begin(shm);
    }
}

/* One rank that gets a whole output times both kinds of algorithm, and chooses. A rank that would
 * overwrite its input overrules it. */
static void offer_single_copy(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    const struct op_desc *desc = &call->desc;
    int self = shm->cstate->rank;
    int chooser = (op_desc_root(desc) + op_desc_has(desc, OP_FROM_ROOT)) % shm->cstate->size;
    if (self == chooser)
        shm->tuner = autotuner_for(&shm->tuners[op_desc_pattern(desc)], shm->longest);
    struct slot *slot = shm_coll_slot(shm, self);
    slot->input = (uintptr_t)call->in;
    slot->wants_staging = (op_desc_reduces(desc) && call->bytes > 0 &&
                           call->out == call->in + call_source(call, self, self).offset) ||
                          (shm->tuner && autotuner_choose(shm->tuner));
    shm->algorithm = SHM_UNDECIDED;
}

static void decide(struct shm_coll *shm)
{
    if (shm->tuner)
        shm->began = clock_now();
    for (int rank = 0; rank < shm->cstate->size; rank++) {
        if (shm_coll_slot(shm, rank)->wants_staging) {
            begin_staged(shm);
            return;
        }
    }
    shm->algorithm = SHM_SINGLE_COPY;
    shm_single_copy_begin(shm);
}

void shm_rounds_begin(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    shm->staged = shm->reduced = shm->consumed = shm->first_round;
    shm->longest = longest_block(call, shm->cstate->size);
    /* Only its two ends know a block of a varied all-to-all. */
    shm->lacks_lengths = call->in_blocks && call->out_blocks;
    shm->tuner = NULL;
    if (may_take_single_copy(shm))
        offer_single_copy(shm);
    else
        begin_staged(shm);
}

enum progress shm_rounds_advance(struct shm_coll *shm)
{
    if (shm->algorithm == SHM_UNDECIDED && !shm_coll_descs_match(shm))
        return PROGRESS_WAITING;
    if (shm->algorithm == SHM_UNDECIDED)
        decide(shm);
    enum progress progress = shm->algorithm == SHM_TWO_SHOT   ? shm_two_shot_advance(shm)
                             : shm->algorithm == SHM_PIPELINE ? shm_pipeline_advance(shm)
                                                              : shm_single_copy_advance(shm);
    if (progress == PROGRESS_DONE && shm->tuner)
        autotuner_learn(shm->tuner, shm->algorithm != SHM_SINGLE_COPY, clock_now() - shm->began,
                        shm->longest);
    return progress;
}
