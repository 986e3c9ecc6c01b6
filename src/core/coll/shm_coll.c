/* The segment's life, the comparison of descriptors, and small collectives, whose data lies beside
 * the descriptor. */
#include "base/copy.h"
#include "base/descriptor.h"
#include "base/dtype.h"
#include "base/wait.h"
#include "core/coll/shm_rounds.h"
#include "core/op/conn.h"

#include <stdlib.h>
#include <string.h>

/* ---- Life ---- */

static size_t cell_bytes_for(const struct comm_state *cstate, size_t scratch_bytes)
{
    size_t each =
        (scratch_bytes - sizeof(struct rank_area)) / SHM_COLL_DEPTH / (size_t)cstate->size;
    return greatest(round_down(least(each, shm_coll_cell_bytes(cstate->size)), CACHE_LINE),
                    CACHE_LINE);
}

static size_t rank_area_bytes_for(const struct comm_state *cstate, size_t scratch_bytes)
{
    return sizeof(struct rank_area) +
           SHM_COLL_DEPTH * (size_t)cstate->size * cell_bytes_for(cstate, scratch_bytes);
}

static size_t region_bytes_for(const struct comm_state *cstate, size_t scratch_bytes)
{
    return CACHE_LINE + (size_t)cstate->size * rank_area_bytes_for(cstate, scratch_bytes);
}

gyre_status shm_coll_make_memory(const struct comm_state *cstate, size_t scratch_bytes,
                                 struct shared_mem *region, struct error *error)
{
    if (shared_mem_create(region, region_bytes_for(cstate, scratch_bytes), error) != GYRE_OK)
        return error->status;
    /* Random, and known to all: reading it proves a mapping. */
    memcpy(region->base, cstate->members[0].endpoint, ENDPOINT_NAME_BYTES);
    return GYRE_OK;
}

void shm_coll_close(struct shm_coll *shm)
{
    if (!shm)
        return;
    for (int rank = 0; rank < shm->cstate->size; rank++)
        descriptor_close(&shm->peers[rank].doorbell);
    shared_mem_close(&shm->region);
    free(shm->reducer);
    free(shm);
}

static gyre_status set_up(struct shm_coll *shm, size_t scratch_bytes, struct error *error)
{
    const struct comm_state *cstate = shm->cstate;
    shm->cell_bytes = cell_bytes_for(cstate, scratch_bytes);
    shm->round_bytes = shm->cell_bytes * (size_t)cstate->size;
    shm->rank_area_bytes = rank_area_bytes_for(cstate, scratch_bytes);
    shm->reducer = reducer_create(cstate->size);
    if (!shm->reducer)
        return error_no_memory(error);

    if (!shm->region.base &&
        shared_mem_map(&shm->region, region_bytes_for(cstate, scratch_bytes), error) != GYRE_OK)
        return error->status;
    descriptor_close(&shm->region.fd);
    if (memcmp(shm->region.base, cstate->members[0].endpoint, ENDPOINT_NAME_BYTES) != 0)
        return error_set(error, GYRE_ERR_UNSUPPORTED, "memory from rank 0 is not really shared");

    for (int rank = 0; rank < cstate->size; rank++) {
        if (rank == cstate->rank)
            continue;
        const struct link *link = wire_link(conn_wire(cstate, rank));
        shm->peers[rank].process = link->process;
        shm->peers[rank].doorbell = descriptor_share(link->doorbell);
    }
    return GYRE_OK;
}

gyre_status shm_coll_open(struct shm_coll **opened, struct comm_state *cstate, size_t scratch_bytes,
                          struct shared_mem *region, struct error *error)
{
    struct shm_coll *shm = calloc(1, sizeof *shm + (size_t)cstate->size * sizeof *shm->peers);
    if (!shm) {
        shared_mem_close(region);
        return error_no_memory(error);
    }
    for (int rank = 0; rank < cstate->size; rank++)
        shm->peers[rank].doorbell = -1;
    shm->cstate = cstate;
    shm->region = *region;
    *region = SHARED_MEM_NONE;
    gyre_status status = set_up(shm, scratch_bytes, error);
    if (status == GYRE_OK)
        *opened = shm;
    else
        shm_coll_close(shm);
    return status;
}

/* ---- Sleeping. All of the segment's words are sequentially consistent, so a rank that says it is
 * asleep and then finds nothing new is sure to be seen asleep by whoever publishes next. ---- */

void shm_coll_arm(struct shm_coll *shm)
{
    shm->armed = true;
    atomic_store(&shm_coll_rank_area(shm, shm->cstate->rank)->asleep, true);
}

void shm_coll_disarm(struct shm_coll *shm)
{
    if (shm->armed)
        atomic_store(&shm_coll_rank_area(shm, shm->cstate->rank)->asleep, false);
    shm->armed = false;
}

void shm_coll_wake_peers(const struct shm_coll *shm)
{
    for (int rank = 0; rank < shm->cstate->size; rank++) {
        atomic_bool *asleep = &shm_coll_rank_area(shm, rank)->asleep;
        if (rank != shm->cstate->rank && atomic_load(asleep) && atomic_exchange(asleep, false))
            eventfd_ring(shm->peers[rank].doorbell);
    }
}

/* ---- Running ---- */

static char *payload_of(const struct shm_coll *shm, int rank)
{
    struct slot *slot = shm_coll_slot(shm, rank);
    return shm->inline_bytes <= sizeof slot->tiny ? slot->tiny : slot->small;
}

/* The same on every rank whose descriptor matches. */
static size_t inline_bytes_of(const struct shm_coll *shm, const struct call *call)
{
    const struct op_desc *desc = &call->desc;
    int size = shm->cstate->size;
    if (desc->call & CALL_VARIED)
        return SIZE_MAX;
    if (shm->is_allreduce)
        return call->bytes <= shm_coll_one_shot_bytes(size) ? call->bytes : SIZE_MAX;
    size_t bytes = call_input(call, op_desc_root(desc), size).bytes;
    if (op_desc_has(desc, OP_IN_BLOCKS))
        bytes -= call_source(call, op_desc_root(desc), 0).bytes;
    return bytes <= SHM_COLL_SLOT_BYTES ? bytes : SIZE_MAX;
}

/* Of an input with a block for each rank, the slot has all blocks but the writer's own. */
static void fill_slot(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    int self = shm->cstate->rank;
    char *payload = payload_of(shm, self);
    size_t before = shm->inline_bytes;
    if (!shm->is_allreduce) {
        struct extent next = call_source(call, self, (self + 1) % shm->cstate->size);
        if (op_desc_has(&call->desc, OP_TO_ROOT) ? self == op_desc_root(&call->desc) : !next.bytes)
            return;
        if (op_desc_has(&call->desc, OP_IN_BLOCKS)) {
            before = (size_t)self * next.bytes;
            copy_to_staging(&shm->stores, payload + before, call->in + before + next.bytes,
                            shm->inline_bytes - before);
        }
    }
    copy_to_staging(&shm->stores, payload, call->in, before);
    shm->fills_slot = true;
}

void shm_coll_begin(struct shm_coll *shm, const struct call *call)
{
    int self = shm->cstate->rank;
    shm->is_allreduce = op_desc_pattern(&call->desc) == KIND_ALLREDUCE;
    shm->call = call;
    shm->matched = 0;
    shm->awaited = NO_PEER;
    shm->algorithm = SHM_ONE_SHOT;
    shm->previous_round = shm->first_round;
    shm->first_round = shm->end_round;
    shm->inline_bytes = inline_bytes_of(shm, call);
    shm->fills_slot = false;
    if (shm->inline_bytes == SIZE_MAX)
        shm_rounds_begin(shm);
    else if (shm->inline_bytes > 0)
        fill_slot(shm);
    /* Else it would be fetched only after the descriptor. With more ranks the polling delays it. */
    shm->polls_payload = shm->cstate->size == 2 && shm->inline_bytes <= SHM_COLL_POLLED_BYTES &&
                         (shm->is_allreduce || call_target(call, !self, self).bytes > 0);

    struct slot *slot = shm_coll_slot(shm, self);
    __atomic_store_n(&slot->count, call->desc.count, __ATOMIC_RELAXED); /* see shm_coll_recall */
    __atomic_store_n(&slot->call, call->desc.call, __ATOMIC_RELAXED);
    slot->scale = call->desc.scale;
    atomic_store(&slot->sequence, call->desc.sequence);
    shm_coll_wake_peers(shm);
}

void shm_coll_move_call(struct shm_coll *shm, const struct call *call)
{
    shm->call = call;
}

bool shm_coll_descs_match(struct shm_coll *shm)
{
    const struct op_desc *ours = &shm->call->desc;
    for (; shm->matched < shm->cstate->size; shm->matched++) {
        if (shm->matched == shm->cstate->rank)
            continue;
        const struct slot *slot = shm_coll_slot(shm, shm->matched);
        shm->awaited = shm->matched;
        if (atomic_load(&slot->sequence) != ours->sequence)
            return false;
        struct op_desc theirs = {ours->sequence, slot->count, slot->call, 0};
        if (!op_desc_matches(ours, &theirs)) {
            comm_state_fail_mismatch(shm->cstate, ours, shm->matched, &theirs);
            return false;
        }
        shm->awaited = NO_PEER;
    }
    return true;
}

void shm_coll_reduce(const struct shm_coll *shm, void *out, size_t bytes,
                     const char *(*input)(const struct shm_coll *shm, int rank))
{
    const struct op_desc *desc = &shm->call->desc;
    for (int rank = 0; rank < shm->cstate->size; rank++)
        reducer_add(shm->reducer, input(shm, rank),
                    desc->call & CALL_SCALED ? shm_coll_slot(shm, rank)->scale : 0);
    reducer_run(shm->reducer, desc, out, bytes >> __builtin_ctzl(dtype_bytes(op_desc_dtype(desc))),
                false, false);
}

/* What `rank` has put in its slot for us. */
static const char *inline_input(const struct shm_coll *shm, int rank)
{
    int self = shm->cstate->rank;
    const char *input = rank == self ? shm->call->in : payload_of(shm, rank);
    if (shm->is_allreduce)
        return input;
    struct extent block = call_source(shm->call, rank, self);
    return input + block.offset - (block.offset > 0 && rank < self ? block.bytes : 0);
}

/* The peers have entered this call, and so are done with our other slot. The next is often alike.
 */
static void prepare_next_slot(const struct shm_coll *shm)
{
    struct slot *next =
        &shm_coll_rank_area(shm, shm->cstate->rank)->slots[(shm->call->desc.sequence + 1) % 2];
    copy_prepare(next, 1);
    if (!shm->fills_slot)
        return;
    if (shm->inline_bytes <= sizeof next->tiny)
        copy_prepare(next->tiny + shm->inline_bytes - 1, 1);
    else if (!copy_to_staging_is_non_temporal(&shm->stores, shm->inline_bytes))
        copy_prepare(next->small, least(shm->inline_bytes, SHM_COLL_PREPARED_BYTES));
}

enum progress shm_coll_advance(struct shm_coll *shm)
{
    const struct call *call = shm->call;
    if (shm->algorithm != SHM_ONE_SHOT)
        return shm_rounds_advance(shm);
    if (shm->polls_payload)
        copy_prefetch(payload_of(shm, !shm->cstate->rank), shm->inline_bytes);
    if (!shm_coll_descs_match(shm))
        return PROGRESS_WAITING;
    prepare_next_slot(shm);
    if (call->bytes > 0 && (shm->is_allreduce || op_desc_reduces(&call->desc))) {
        shm_coll_reduce(shm, call->out, call->bytes, inline_input);
        return PROGRESS_DONE;
    }
    for (int rank = 0; call->bytes > 0 && rank < shm->cstate->size; rank++) {
        struct extent target = call_target(call, rank, shm->cstate->rank);
        if (target.bytes > 0 && call->out + target.offset != inline_input(shm, rank))
            memcpy(call->out + target.offset, inline_input(shm, rank), target.bytes);
    }
    return PROGRESS_DONE;
}

size_t shm_coll_bytes_being_read(const struct shm_coll *shm)
{
    return shm->algorithm == SHM_SINGLE_COPY ? shm->longest : 0;
}

int shm_coll_awaited(const struct shm_coll *shm)
{
    return shm->awaited;
}

bool shm_coll_has_entered(const struct shm_coll *shm, int rank, uint64_t sequence)
{
    return atomic_load(&shm_coll_rank_area(shm, rank)->slots[sequence % 2].sequence) >= sequence;
}

/* The slot's sequence publishes the rest. If the driver goes two collectives on meanwhile, the
 * descriptor may be a blend, but then its collective is no longer waiting. */
bool shm_coll_recall(const struct shm_coll *shm, uint64_t sequence, struct op_desc *desc)
{
    const struct slot *slot = &shm_coll_rank_area(shm, shm->cstate->rank)->slots[sequence % 2];
    if (atomic_load(&slot->sequence) != sequence)
        return false;
    *desc = (struct op_desc){.sequence = sequence,
                             .count = __atomic_load_n(&slot->count, __ATOMIC_RELAXED),
                             .call = __atomic_load_n(&slot->call, __ATOMIC_RELAXED)};
    return true;
}
