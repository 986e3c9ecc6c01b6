/* Large collectives with one copy: each rank reads its blocks straight from the peers' inputs, into
 * its output or else a piece at a time into its own cells, where it reduces them. The call takes
 * one round.
 *
 *   STAGED    we have read all that we need
 *   CONSUMED  all have, and we are still in the call; so what they read from us was our input
 *
 * The system may refuse a read at any time. All ranks then start again with a staged algorithm, and
 * keep to those. So no rank may have overwritten its input by then. */
#include "core/coll/shm_rounds.h"

void shm_single_copy_begin(struct shm_coll *shm)
{
    shm->end_round = shm->first_round + 1;
    shm->read_bytes = 0;
}

/* What comes next of `from`'s block, in our output. */
static struct extent next_piece(const struct shm_coll *shm, int from, size_t limit)
{
    struct extent block = call_target(shm->call, from, shm->cstate->rank);
    return (struct extent){block.offset + shm->read_bytes,
                           least(block.bytes - shm->read_bytes, limit)};
}

static size_t next_source(const struct shm_coll *shm, int from)
{
    return call_source(shm->call, from, shm->cstate->rank).offset + shm->read_bytes;
}

static bool read_from(const struct shm_coll *shm, int from, char *to, size_t bytes)
{
    return process_read(shm->peers[from].process, to,
                        shm_coll_slot(shm, from)->input + next_source(shm, from), bytes);
}

/* This and the next do one piece, and return false if a read was refused. Each rank starts with the
 * next, so that they read from different peers. */
static bool copy_piece(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    int self = shm->cstate->rank, from = (self + 1 + shm->copied) % shm->cstate->size;
    struct extent piece = next_piece(shm, from, SINGLE_COPY_PIECE_BYTES);
    if (piece.bytes > 0 && from == self)
        shm_rounds_deliver(shm, piece, call->in + next_source(shm, from));
    else if (piece.bytes > 0 && !read_from(shm, from, call->out + piece.offset, piece.bytes))
        return false;
    shm->read_bytes += piece.bytes;
    if (shm->read_bytes == call_target(call, from, self).bytes) {
        shm->read_bytes = 0;
        shm->copied++;
    }
    return true;
}

/* Of our cells, for each peer. They have all entered this call, and so are done with those. */
static size_t share_bytes(const struct shm_coll *shm)
{
    return round_down(SHM_COLL_DEPTH * shm->round_bytes / (size_t)shm->cstate->size, CACHE_LINE);
}

static char *share_of(const struct shm_coll *shm, int from)
{
    return shm_rounds_cell(shm, shm->cstate->rank, 0, 0) + (size_t)from * share_bytes(shm);
}

static const char *operand_of(const struct shm_coll *shm, int from)
{
    return from == shm->cstate->rank ? shm->call->in + next_source(shm, from) : share_of(shm, from);
}

static bool reduce_piece(struct shm_coll *shm)
{
    int self = shm->cstate->rank, size = shm->cstate->size;
    struct extent piece = next_piece(shm, self, share_bytes(shm));
    for (int hop = 1; hop < size && piece.bytes > 0; hop++) {
        int from = (self + hop) % size;
        if (!read_from(shm, from, share_of(shm, from), piece.bytes))
            return false;
    }
    if (piece.bytes > 0)
        shm_coll_reduce(shm, shm->call->out + piece.offset, piece.bytes, operand_of);
    shm->read_bytes += piece.bytes;
    if (shm->read_bytes == shm->call->bytes)
        shm->copied = size;
    return true;
}

static void take_piece(struct shm_coll *shm)
{
    bool refused = !(op_desc_reduces(&shm->call->desc) ? reduce_piece(shm) : copy_piece(shm));
    if (refused)
        atomic_store(&shm_coll_rank_area(shm, shm->cstate->rank)->cannot_read, true);
    if (refused || shm->copied == shm->cstate->size) {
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
    if (shm->staged == shm->first_round) {
        take_piece(shm);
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
