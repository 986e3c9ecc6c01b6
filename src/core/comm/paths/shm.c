/* Agreeing on how host collectives run: as plans, and on the board if all ranks share memory. */
#include "core/comm/paths/stage.h"
#include "core/device/gpu_tuning.h"

static gyre_status offer_shm_coll(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    for (int rank = 0; rank < cstate->size; rank++) {
        if (rank != cstate->rank && !stage_shares_memory(comm, rank))
            return error_set(error, GYRE_ERR_UNSUPPORTED, "ranks %d and %d share no memory: %s",
                             cstate->rank, rank, comm->peers[rank].refusal);
    }
    if (cstate->rank != 0)
        return GYRE_OK;
    if (shm_coll_make_memory(cstate, comm->terms.scratch, &comm->agreement.region, error) !=
        GYRE_OK)
        return error->status;
    return stage_hand_round(comm, error);
}

const struct stage links_stage = {.before = offer_shm_coll};

static bool all_share_memory(gyre_comm *comm)
{
    if (stage_passed(comm, STAGE_LINKS))
        return true;
    shared_mem_close(
        &comm->agreement.region); /* rank 0 may have offered it before another objected */
    return false;
}

static gyre_status open_shm_coll(gyre_comm *comm, struct error *error)
{
    struct shared_mem *region = &comm->agreement.region;
    if (comm->cstate.rank != 0 && stage_import(comm, 0, region, error) != GYRE_OK)
        return error->status;
    return shm_coll_open(&comm->coll_queue.shm_coll, &comm->cstate, comm->terms.scratch, region,
                         error);
}

const struct stage shm_coll_stage = {.applies = all_share_memory, .before = open_shm_coll};

gyre_status host_paths_conclude(gyre_comm *comm, struct error *error)
{
    const struct error *vote_error = &comm->agreement.vote_errors[STAGE_SHM_COLL];
    if (vote_error->status > GYRE_PENDING && comm->cstate.rank == vote_error->peer)
        log_write(LOG_WARN, "\"%s\" does without the shared-memory fast path: %s",
                  comm->cstate.name, vote_error->text);
    if (!stage_passed(comm, STAGE_SHM_COLL)) {
        shm_coll_close(comm->coll_queue.shm_coll);
        comm->coll_queue.shm_coll = NULL;
    }
    size_t scratch = comm->terms.scratch;
    if (comm->cstate.geometry.proxied)
        scratch -= gpu_proxy_share(scratch);
    return executor_create(&comm->coll_queue.executor, &comm->matcher, scratch, error);
}
