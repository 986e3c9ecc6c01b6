/* A stage of the agreement: each rank tries something, and then all vote on it. */
#pragma once

#include "core/comm/paths/paths.h"

/* Each part may be NULL. The first to fail ends the stage, and its error is the rank's objection.
 */
struct stage {
    /* Whether to hold the stage at all; NULL for always. The answer is the same on every rank. */
    bool (*applies)(gyre_comm *comm);
    gyre_status (*before)(gyre_comm *comm, struct error *error); /* on the loop */
    /* On the loop. Returns true if it has begun work that will end in agree_end_wait. */
    bool (*wait)(gyre_comm *comm);
    gyre_status (*app_work)(gyre_comm *comm, struct error *error); /* on an application's thread */
    gyre_status (*after)(gyre_comm *comm, struct error *error);    /* on the loop */
};

extern const struct stage links_stage, shm_coll_stage;
extern const struct stage gpu_allocate_stage, gpu_attach_stage, gpu_check_stage, gpu_read_stage,
    gpu_alone_stage;
extern const struct stage rdma_open_stage, rdma_connect_stage, rdma_probe_stage;
extern const struct stage alloc_create_stage, alloc_attach_stage;
extern const struct stage suspend_drain_stage, suspend_save_stage, suspend_unmap_stage;
extern const struct stage resume_restore_stage, resume_attach_stage, resume_reopen_stage;

void agree_end_wait(gyre_comm *comm);

/* Whether a stage that is over had no objection. */
static inline bool stage_passed(const gyre_comm *comm, enum stage_id stage)
{
    return comm->agreement.vote_errors[stage].status == GYRE_OK;
}

/* Whether regions can pass between this rank and another. */
static inline bool stage_shares_memory(const gyre_comm *comm, int rank)
{
    return rank != comm->cstate.rank && comm->peers[rank].transport->export_memory;
}

/* Exports `agreement.region` to all who share memory, to be imported in the next stage. */
gyre_status stage_hand_round(gyre_comm *comm, struct error *error);
gyre_status stage_import(gyre_comm *comm, int rank, struct shared_mem *region, struct error *error);

/* For GPU memory: the first imports all the regions; the second, an errand, maps them into
 * `agreement.window`. */
gyre_status stage_import_all(gyre_comm *comm, struct error *error);
gyre_status stage_attach_all(gyre_comm *comm, struct error *error);

void stage_close_memory(gyre_comm *comm);

/* After the last stage: set up what was agreed. */
gyre_status host_paths_conclude(gyre_comm *comm, struct error *error);
gyre_status gpu_paths_conclude(gyre_comm *comm, struct error *error);
