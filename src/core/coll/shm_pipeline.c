/* The other large collectives in shared memory, and those with varied blocks. A round carries one
 * piece of every block, so that the data stays in the caches between its two copies.
 *
 *   stage    copy the pieces that peers need into our cells, once if all need the same
 *   consume  copy or reduce the pieces that we need, from the peers' cells into the output */
#include "core/coll/shm_rounds.h"

static struct extent piece_of(const struct shm_coll *shm, struct extent block, uint64_t round)
{
    size_t start = least((round - shm->first_round) * shm->piece_bytes, block.bytes);
    return (struct extent){block.offset + start, least(block.bytes - start, shm->piece_bytes)};
}

static char *cell_for(const struct shm_coll *shm, int from, int to, uint64_t round)
{
    return shm_rounds_cell(shm, from, round,
                           op_desc_has(&shm->call->desc, OP_IN_BLOCKS) ? to : from);
}

/* Returns false if it must wait for its cells. */
static bool stage(struct shm_coll *shm)
{
    int self = shm->cstate->rank;
    const char *filled = NULL;
    for (int to = 0; to < shm->cstate->size; to++) {
        struct extent piece = piece_of(shm, call_source(shm->call, self, to), shm->staged);
        char *cell = cell_for(shm, self, to, shm->staged);
        if (to == self || piece.bytes == 0 || cell == filled)
            continue;
        if (!filled && !shm_rounds_cells_are_free(shm))
            return false;
        copy_to_staging(&shm->stores, cell, shm->call->in + piece.offset, piece.bytes);
        filled = cell;
    }
    shm->staged++;
    if (filled)
        shm_rounds_publish(shm, STAGED, shm->staged);
    return true;
}

static const char *staged_for_us(const struct shm_coll *shm, int from)
{
    int self = shm->cstate->rank;
    if (from != self)
        return cell_for(shm, from, self, shm->consumed);
    return shm->call->in + piece_of(shm, call_source(shm->call, self, self), shm->consumed).offset;
}

static struct extent target_of(const struct shm_coll *shm, int from)
{
    return piece_of(shm, call_target(shm->call, from, shm->cstate->rank), shm->consumed);
}

/* This and the next return whether the round is complete. */
static bool reduce_pieces(struct shm_coll *shm)
{
    struct extent piece = target_of(shm, shm->cstate->rank);
    if (piece.bytes == 0)
        return true;
    if (!shm_rounds_all_reached(shm, STAGED, shm->consumed))
        return false;
    shm_coll_reduce(shm, shm->call->out + piece.offset, piece.bytes, staged_for_us);
    return true;
}

/* Each rank starts with itself, so that they read from different peers. */
static bool copy_pieces(struct shm_coll *shm)
{
    for (; shm->copied < shm->cstate->size; shm->copied++) {
        int from = (shm->cstate->rank + shm->copied) % shm->cstate->size;
        struct extent piece = target_of(shm, from);
        if (piece.bytes == 0)
            continue;
        if (!shm_rounds_reached(shm, from, STAGED, shm->consumed))
            return false;
        shm_rounds_deliver(shm, piece, staged_for_us(shm, from));
    }
    shm->copied = 0;
    return true;
}

/* One at least, in which the descriptors are compared. */
static void count_rounds(struct shm_coll *shm)
{
    shm->end_round = shm->first_round + greatest(divide_up(shm->longest, shm->piece_bytes), 1);
}

void shm_pipeline_begin(struct shm_coll *shm)
{
    if (shm->lacks_lengths) {
        struct slot *slot = shm_coll_slot(shm, shm->cstate->rank);
        slot->longest = shm->longest;
        for (int rank = 0; rank < shm->cstate->size; rank++)
            slot->lengths[rank] = shm->call->in_blocks[rank].bytes;
    }
    shm->piece_bytes = shm->lacks_lengths
                           ? shm->cell_bytes
                           : least(shm_coll_piece_bytes(shm->longest), shm->cell_bytes);
    count_rounds(shm);
}

/* Fails the communicator unless each peer sends as much as we expect. */
static bool lengths_match(struct shm_coll *shm)
{
    for (int rank = 0; rank < shm->cstate->size; rank++) {
        const struct slot *slot = shm_coll_slot(shm, rank);
        size_t sent = slot->lengths[shm->cstate->rank];
        size_t expected = shm->call->out_blocks[rank].bytes;
        if (sent != expected) {
            struct error cause;
            comm_state_explain_length(shm->cstate, &shm->call->desc, rank, sent, expected, &cause);
            comm_state_fail(shm->cstate, &cause);
            return false;
        }
        shm->longest = greatest(shm->longest, slot->longest);
    }
    shm->lacks_lengths = false;
    count_rounds(shm);
    return true;
}

enum progress shm_pipeline_advance(struct shm_coll *shm)
{
    if (shm->staged < least(shm->end_round, shm->consumed + SHM_COLL_DEPTH) && stage(shm))
        return PROGRESS_MADE;
    if (!shm_coll_descs_match(shm) || (shm->lacks_lengths && !lengths_match(shm)) ||
        shm->consumed == shm->staged ||
        !(op_desc_reduces(&shm->call->desc) ? reduce_pieces(shm) : copy_pieces(shm)))
        return PROGRESS_WAITING;
    shm_rounds_publish(shm, CONSUMED, ++shm->consumed);
    return shm->consumed == shm->end_round ? PROGRESS_DONE : PROGRESS_MADE;
}
