/* Large all-reduces in shared memory: reduce-scatter, then all-gather, a round at a time. In a
 * round each rank owns one piece.
 *
 *   stage   copy the others' pieces of our input into our cells
 *   reduce  our piece, from everybody's cells into our own cell and the output
 *   gather  the others' pieces, from their own cells into the output
 *
 * We stage a round only after gathering the one that last used its cells, so the peers have reduced
 * them. We reduce a round only after the peers have staged it, so they have gathered that one. */
#include "core/coll/shm_layout.h"
#include "core/reduce/copy.h"

#include <string.h>

static struct extent piece_of(const struct shm_coll *shm, uint64_t round, int owner)
{
    size_t start = (round - shm->first_round) * shm->round_bytes;
    size_t total = least(shm->call->bytes - start, shm->round_bytes);
    size_t each = round_up(divide_up(total, (size_t)shm->cstate->size), CACHE_LINE);
    size_t offset = least((size_t)owner * each, total);
    return (struct extent){start + offset, least(each, total - offset)};
}

static char *cell_of(const struct shm_coll *shm, int holder, uint64_t round, int owner)
{
    return shm_coll_rank_area(shm, holder)->cells + round % SHM_COLL_DEPTH * shm->round_bytes +
           (size_t)owner * shm->cell_bytes;
}

static bool all_reached(struct shm_coll *shm, enum stage stage, uint64_t round)
{
    for (int rank = 0; rank < shm->cstate->size; rank++) {
        if (atomic_load(&shm_coll_rank_area(shm, rank)->reached[stage].rounds) <= round) {
            shm->awaited = rank;
            return false;
        }
    }
    return true;
}

static void publish(const struct shm_coll *shm, enum stage stage, uint64_t rounds)
{
    atomic_store(&shm_coll_rank_area(shm, shm->cstate->rank)->reached[stage].rounds, rounds);
    shm_coll_wake_peers(shm);
}

static void stage(struct shm_coll *shm)
{
    int self = shm->cstate->rank;
    for (int owner = 0; owner < shm->cstate->size; owner++) {
        struct extent piece = piece_of(shm, shm->staged, owner);
        if (owner != self)
            memcpy(cell_of(shm, self, shm->staged, owner), shm->call->in + piece.offset,
                   piece.bytes);
    }
    publish(shm, STAGED, ++shm->staged);
}

static const char *staged_for_us(const struct shm_coll *shm, int rank)
{
    int self = shm->cstate->rank;
    return rank == self ? shm->call->in + piece_of(shm, shm->reduced, self).offset
                        : cell_of(shm, rank, shm->reduced, self);
}

static void deliver(const struct shm_coll *shm, struct extent piece, const char *cell)
{
    if (shm->call->bytes >= UNCACHED_BYTES / (size_t)shm->cstate->size)
        copy_past_caches(shm->call->out + piece.offset, cell, piece.bytes);
    else
        memcpy(shm->call->out + piece.offset, cell, piece.bytes);
}

static void reduce(struct shm_coll *shm)
{
    int self = shm->cstate->rank;
    struct extent piece = piece_of(shm, shm->reduced, self);
    char *result = cell_of(shm, self, shm->reduced, self);
    shm_coll_reduce(shm, result, piece.bytes, staged_for_us);
    publish(shm, REDUCED, ++shm->reduced);
    deliver(shm, piece, result);
}

static void gather(struct shm_coll *shm)
{
    for (int owner = 0; owner < shm->cstate->size; owner++) {
        struct extent piece = piece_of(shm, shm->gathered, owner);
        if (owner != shm->cstate->rank)
            deliver(shm, piece, cell_of(shm, owner, shm->gathered, owner));
    }
    shm->gathered++;
}

enum progress shm_coll_advance_rounds(struct shm_coll *shm)
{
    bool has_room = shm->staged < least(shm->end_round, shm->gathered + SHM_COLL_DEPTH);
    if (!has_room && !shm_coll_descs_match(shm))
        return PROGRESS_WAITING;
    if (has_room)
        stage(shm);
    else if (shm->reduced < shm->staged && all_reached(shm, STAGED, shm->reduced))
        reduce(shm);
    else if (shm->gathered < shm->reduced && all_reached(shm, REDUCED, shm->gathered))
        gather(shm);
    else
        return PROGRESS_WAITING;
    return shm->gathered == shm->end_round ? PROGRESS_DONE : PROGRESS_MADE;
}
