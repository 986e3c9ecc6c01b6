/* Large all-reduces and reduces in shared memory: reduce-scatter, then all-gather or gather, a
 * round at a time. In a round each rank owns one piece.
 *
 *   stage   copy the others' pieces of our input into our cells
 *   reduce  our piece, from everybody's cells into our own cell and the output
 *   gather  the others' pieces, from their own cells into the output
 *
 * We stage a round only after gathering the one that last used its cells, so the peers have reduced
 * them. We reduce a round only after the peers have staged it, so they have gathered that one. */
#include "core/coll/shm_rounds.h"

static struct extent piece_of(const struct shm_coll *shm, uint64_t round, int owner)
{
    size_t start = (round - shm->first_round) * shm->round_bytes;
    size_t total = least(shm->longest - start, shm->round_bytes);
    size_t each = round_up(divide_up(total, (size_t)shm->cstate->size), CACHE_LINE);
    size_t offset = least((size_t)owner * each, total);
    return (struct extent){start + offset, least(each, total - offset)};
}

static void stage(struct shm_coll *shm)
{
    int self = shm->cstate->rank;
    for (int owner = 0; owner < shm->cstate->size; owner++) {
        struct extent piece = piece_of(shm, shm->staged, owner);
        if (owner != self)
            copy_to_staging(&shm->stores, shm_rounds_cell(shm, self, shm->staged, owner),
                            shm->call->in + piece.offset, piece.bytes);
    }
    shm_rounds_publish(shm, STAGED, ++shm->staged);
}

static const char *staged_for_us(const struct shm_coll *shm, int rank)
{
    int self = shm->cstate->rank;
    return rank == self ? shm->call->in + piece_of(shm, shm->reduced, self).offset
                        : shm_rounds_cell(shm, rank, shm->reduced, self);
}

static void reduce(struct shm_coll *shm)
{
    int self = shm->cstate->rank;
    struct extent piece = piece_of(shm, shm->reduced, self);
    char *cell = shm_rounds_cell(shm, self, shm->reduced, self);
    bool has_output = shm->call->bytes > 0;
    char *result = has_output && copy_to_staging_is_non_temporal(&shm->stores, piece.bytes)
                       ? shm->call->out + piece.offset
                       : cell;
    shm_coll_reduce(shm, result, piece.bytes, staged_for_us);
    if (result != cell)
        copy_to_staging(&shm->stores, cell, result, piece.bytes);
    shm_rounds_publish(shm, REDUCED, ++shm->reduced);
    if (has_output)
        shm_rounds_deliver(shm, piece, result);
}

static void gather(struct shm_coll *shm)
{
    for (int owner = 0; shm->call->bytes > 0 && owner < shm->cstate->size; owner++) {
        if (owner != shm->cstate->rank)
            shm_rounds_deliver(shm, piece_of(shm, shm->consumed, owner),
                               shm_rounds_cell(shm, owner, shm->consumed, owner));
    }
    /* Only the next call looks at this. */
    if (++shm->consumed + SHM_COLL_DEPTH > shm->end_round)
        shm_rounds_publish(shm, CONSUMED, shm->consumed);
}

void shm_two_shot_begin(struct shm_coll *shm)
{
    shm->end_round += divide_up(shm->longest, shm->round_bytes);
}

enum progress shm_two_shot_advance(struct shm_coll *shm)
{
    bool has_room =
        shm->staged < least(shm->end_round, shm->consumed + SHM_COLL_DEPTH) &&
        (shm->staged >= shm->first_round + SHM_COLL_DEPTH || shm_rounds_cells_are_free(shm));
    if (!has_room && !shm_coll_descs_match(shm))
        return PROGRESS_WAITING;
    if (has_room)
        stage(shm);
    else if (shm->reduced < shm->staged && shm_rounds_all_reached(shm, STAGED, shm->reduced))
        reduce(shm);
    else if (shm->consumed < shm->reduced && shm_rounds_all_reached(shm, REDUCED, shm->consumed))
        gather(shm);
    else
        return PROGRESS_WAITING;
    return shm->consumed == shm->end_round ? PROGRESS_DONE : PROGRESS_MADE;
}
