/* The path through shared memory. connect.c has made its wires. If they join all ranks, rank 0
 * offers a segment here, and the ranks open the shared-memory collectives on it. */
#include "core/comm/connect.h"
#include "core/comm/paths/path.h"

static gyre_status offer_shm_coll(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    for (int rank = 0; rank < cstate->size; rank++) {
        if (rank != cstate->rank && !stage_shares_memory(comm, rank))
            return error_set(error, GYRE_ERR_UNSUPPORTED, "ranks %d and %d share no memory",
                             cstate->rank, rank);
    }
    if (cstate->rank != 0)
        return GYRE_OK;
    if (shm_coll_make_memory(cstate, comm->terms.scratch, &comm->agreement.region, error) !=
        GYRE_OK)
        return error->status;
    return stage_export(comm, error);
}

static gyre_status open_shm_coll(gyre_comm *comm, struct error *error)
{
    struct shared_mem *region = &comm->agreement.region;
    if (comm->cstate.rank != 0 && stage_import(comm, 0, region, error) != GYRE_OK)
        return error->status;
    return shm_coll_open(&comm->coll_queue.shm_coll, &comm->cstate, comm->terms.scratch, region,
                         error);
}

static const struct stage stages[] = {{.before = offer_shm_coll}, {.before = open_shm_coll}};

static gyre_status start(gyre_comm *comm, struct error *error)
{
    (void)error;
    const struct vote_result *result = &comm->paths.results[PATH_SHM];
    if (result->first.status == GYRE_OK)
        return GYRE_OK;
    if (result->passed > 0 && comm->cstate.rank == result->first.peer)
        log_write(LOG_WARN, "\"%s\" does without the shared-memory fast path: %s",
                  comm->cstate.name, result->first.text);
    shm_coll_close(comm->coll_queue.shm_coll);
    comm->coll_queue.shm_coll = NULL;
    return GYRE_OK;
}

static void explain(const struct peer *peer, struct error *why_not)
{
    const struct peer *kept = &peer->comm->peers[peer->rank];
    if (comm_connects_on_use(peer->comm, peer->rank))
        connector_explain(peer->comm, peer->rank, why_not);
    else
        error_refuse(why_not, kept->refusal_code, "%s", kept->refusal);
}

const struct path shm_path = {
    .name = "shm",
    .memory = GYRE_HOST,
    .remedy = "give them one writable /dev/shm and one user, and enough memory",
    .stages = stages,
    .stage_count = COUNT_OF(stages),
    .start = start,
    .explain = explain,
};
