/* Large all-reduces on the board: reduce-scatter, then all-gather, a round at a time. In a round
 * each rank owns one piece.
 *
 *   stage   copy the others' pieces of our input into our cells
 *   fold    our piece, from everybody's cells into our own cell and the output
 *   gather  the others' pieces, from their own cells into the output
 *
 * We stage a round only after gathering the one that last used its cells, so the peers have folded
 * from them. We fold a round only after the peers have staged it, so they have gathered that one.
 */
#include "core/coll/shm_layout.h"
#include "core/reduce/copy.h"

#include <string.h>

static size_t round_bytes(const struct shm_coll *shm_coll)
{
    return shm_coll->cell_bytes * (size_t)shm_coll->cstate->size;
}

void shm_coll_plan_rounds(struct shm_coll *shm_coll)
{
    shm_coll->end_round += divide_up(shm_coll->call->bytes, round_bytes(shm_coll));
}

static struct extent piece_of(const struct shm_coll *shm_coll, uint64_t round, int owner)
{
    size_t start = (round - shm_coll->first_round) * round_bytes(shm_coll);
    size_t total = least(shm_coll->call->bytes - start, round_bytes(shm_coll));
    size_t each = round_up(divide_up(total, (size_t)shm_coll->cstate->size), CACHE_LINE);
    size_t offset = least((size_t)owner * each, total);
    return (struct extent){start + offset, least(each, total - offset)};
}

static char *cell_of(const struct shm_coll *shm_coll, int holder, uint64_t round, int owner)
{
    return shm_coll_rank_area(shm_coll, holder)->cells +
           round % SHM_COLL_DEPTH * round_bytes(shm_coll) + (size_t)owner * shm_coll->cell_bytes;
}

static bool all_reached(struct shm_coll *shm_coll, enum stage stage, uint64_t round)
{
    for (int rank = 0; rank < shm_coll->cstate->size; rank++) {
        if (atomic_load(&shm_coll_rank_area(shm_coll, rank)->reached[stage].rounds) <= round) {
            shm_coll->awaited = rank;
            return false;
        }
    }
    return true;
}

static void publish(const struct shm_coll *shm_coll, enum stage stage, uint64_t rounds)
{
    atomic_store(&shm_coll_rank_area(shm_coll, shm_coll->cstate->rank)->reached[stage].rounds,
                 rounds);
    shm_coll_wake_peers(shm_coll);
}

static void stage(struct shm_coll *shm_coll)
{
    int self = shm_coll->cstate->rank;
    for (int owner = 0; owner < shm_coll->cstate->size; owner++) {
        struct extent piece = piece_of(shm_coll, shm_coll->staged, owner);
        if (owner != self)
            memcpy(cell_of(shm_coll, self, shm_coll->staged, owner),
                   shm_coll->call->in + piece.offset, piece.bytes);
    }
    publish(shm_coll, STAGED, ++shm_coll->staged);
}

static const char *staged_for_us(const struct shm_coll *shm_coll, int rank)
{
    int self = shm_coll->cstate->rank;
    return rank == self ? shm_coll->call->in + piece_of(shm_coll, shm_coll->reduced, self).offset
                        : cell_of(shm_coll, rank, shm_coll->reduced, self);
}

static void deliver(const struct shm_coll *shm_coll, struct extent piece, const char *cell)
{
    if (shm_coll->call->bytes >= UNCACHED_BYTES / (size_t)shm_coll->cstate->size)
        copy_past_caches(shm_coll->call->out + piece.offset, cell, piece.bytes);
    else
        memcpy(shm_coll->call->out + piece.offset, cell, piece.bytes);
}

static void reduction(struct shm_coll *shm_coll)
{
    int self = shm_coll->cstate->rank;
    struct extent piece = piece_of(shm_coll, shm_coll->reduced, self);
    char *result = cell_of(shm_coll, self, shm_coll->reduced, self);
    shm_coll_reduce(shm_coll, result, piece.bytes, staged_for_us);
    publish(shm_coll, REDUCED, ++shm_coll->reduced);
    deliver(shm_coll, piece, result);
}

static void gather(struct shm_coll *shm_coll)
{
    for (int owner = 0; owner < shm_coll->cstate->size; owner++) {
        struct extent piece = piece_of(shm_coll, shm_coll->gathered, owner);
        if (owner != shm_coll->cstate->rank)
            deliver(shm_coll, piece, cell_of(shm_coll, owner, shm_coll->gathered, owner));
    }
    shm_coll->gathered++;
}

enum progress shm_coll_advance_rounds(struct shm_coll *shm_coll)
{
    bool has_room =
        shm_coll->staged < least(shm_coll->end_round, shm_coll->gathered + SHM_COLL_DEPTH);
    if (!has_room && !shm_coll_descs_match(shm_coll))
        return PROGRESS_WAITING;
    if (has_room)
        stage(shm_coll);
    else if (shm_coll->reduced < shm_coll->staged &&
             all_reached(shm_coll, STAGED, shm_coll->reduced))
        reduction(shm_coll);
    else if (shm_coll->gathered < shm_coll->reduced &&
             all_reached(shm_coll, REDUCED, shm_coll->gathered))
        gather(shm_coll);
    else
        return PROGRESS_WAITING;
    return shm_coll->gathered == shm_coll->end_round ? PROGRESS_DONE : PROGRESS_MADE;
}
