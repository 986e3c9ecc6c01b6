#include "core/coll/shm_rounds.h"

#include "core/reduce/copy.h"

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

/* ---- Choosing, by what all ranks know alike ---- */

static size_t longest_block(const struct call *call, int size)
{
    size_t longest = 0;
    for (int rank = 0; rank < size; rank++)
        longest = greatest(longest, call->in_blocks
                                        ? call->in_blocks[rank].bytes
                                        : call_source(call, rank, op_desc_root(&call->desc)).bytes);
    return longest;
}

/* The kernel copies more slowly than we do, so a block that many need is better staged once. */
static bool is_worth_a_single_copy(const struct shm_coll *shm)
{
    const struct op_desc *desc = &shm->call->desc;
    return !shm->cannot_read && !shm->lacks_lengths && !op_desc_reduces(desc) &&
           shm->longest >= SINGLE_COPY_BYTES &&
           (shm->cstate->size == 2 || op_desc_has(desc, OP_IN_BLOCKS));
}

void shm_rounds_begin(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    shm->staged = shm->reduced = shm->consumed = shm->first_round;
    shm->longest = longest_block(call, shm->cstate->size);
    /* Only its two ends know a block of a varied all-to-all. */
    shm->lacks_lengths = call->in_blocks && call->out_blocks;
    /* Between two ranks, sharing a reduce's work would only add a hop. */
    if (shm->is_allreduce ||
        (op_desc_pattern(&call->desc) == KIND_REDUCE && shm->cstate->size > 2)) {
        shm->algorithm = SHM_TWO_SHOT;
        shm_two_shot_begin(shm);
    } else if (is_worth_a_single_copy(shm)) {
        shm->algorithm = SHM_SINGLE_COPY;
        shm_single_copy_begin(shm);
    } else {
        shm->algorithm = SHM_PIPELINE;
        shm_pipeline_begin(shm);
    }
}

enum progress shm_rounds_advance(struct shm_coll *shm)
{
    if (shm->algorithm == SHM_TWO_SHOT)
        return shm_two_shot_advance(shm);
    return shm->algorithm == SHM_PIPELINE ? shm_pipeline_advance(shm)
                                          : shm_single_copy_advance(shm);
}
