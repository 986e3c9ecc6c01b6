/* Large collectives that only move data, with one copy: each rank reads its blocks straight from
 * the peers' inputs. The call takes one round, and no cell.
 *
 *   STAGED    we have read all that we need
 *   CONSUMED  all have, and we are still in the call; so what they read from us was our input
 *
 * The system may refuse a read at any time. All ranks then start again as a pipeline, and keep to
 * that. */
#include "core/coll/shm_rounds.h"

void shm_single_copy_begin(struct shm_coll *shm)
{
    shm_coll_slot(shm, shm->cstate->rank)->input = (uintptr_t)shm->call->in;
    shm->end_round = shm->first_round + 1;
    shm->read_bytes = 0;
}

/* Each rank starts with the next, so that they read from different peers, and ends with itself. */
static void read_piece(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    int self = shm->cstate->rank, size = shm->cstate->size, from = (self + 1 + shm->copied) % size;
    struct extent block = call_target(call, from, self);
    struct extent piece = {block.offset + shm->read_bytes,
                           least(block.bytes - shm->read_bytes, PIECE_LIMIT)};
    size_t source = call_source(call, from, self).offset + shm->read_bytes;
    bool refused = false;
    if (piece.bytes > 0 && from == self)
        shm_rounds_deliver(shm, piece, call->in + source);
    else if (piece.bytes > 0)
        refused = !process_read(shm->peers[from].process, call->out + piece.offset,
                                shm_coll_slot(shm, from)->input + source, piece.bytes);
    shm->read_bytes += piece.bytes;
    if (shm->read_bytes == block.bytes) {
        shm->read_bytes = 0;
        shm->copied++;
    }
    if (refused)
        atomic_store(&shm_coll_rank_area(shm, self)->cannot_read, true);
    if (refused || shm->copied == size) {
        shm->copied = 0;
        shm_rounds_publish(shm, STAGED, ++shm->staged);
    }
}

static bool sources_have_confirmed(struct shm_coll *shm)
{
    for (int from = 0; from < shm->cstate->size; from++) {
        if (call_target(shm->call, from, shm->cstate->rank).bytes > 0 &&
            !shm_rounds_reached(shm, from, CONSUMED, shm->first_round))
            return false;
    }
    return true;
}

enum progress shm_single_copy_advance(struct shm_coll *shm)
{
    if (!shm_coll_descs_match(shm))
        return PROGRESS_WAITING;
    if (shm->staged == shm->first_round) {
        read_piece(shm);
        return PROGRESS_MADE;
    }
    if (shm->consumed == shm->first_round) {
        if (!shm_rounds_all_reached(shm, STAGED, shm->first_round))
            return PROGRESS_WAITING;
        shm_rounds_publish(shm, CONSUMED, ++shm->consumed);
        for (int rank = 0; rank < shm->cstate->size; rank++)
            shm->cannot_read |= atomic_load(&shm_coll_rank_area(shm, rank)->cannot_read);
    }
    if (shm->cannot_read) {
        shm->first_round = shm->end_round;
        shm_rounds_begin(shm);
        return PROGRESS_MADE;
    }
    return sources_have_confirmed(shm) ? PROGRESS_DONE : PROGRESS_WAITING;
}
