/* A stage of an agreement: each rank tries something, and then all vote on it. Also how stages pass
 * memory between the ranks of a host. The loop's thread, except where it says otherwise. */
#pragma once

#include "core/comm/comm.h"

/* Each part may be NULL. The first to fail ends the stage, and its error is the rank's vote. */
struct stage {
    enum {
        HELD_IF_PASSED, /* all earlier votes of its range have passed */
        /* All ranks vote, so that they keep step, but only the votes of a rank's own host count.
         * After a failure there its parts are left out. */
        HELD_BY_HOST,
        HELD_ALWAYS
    } held;
    gyre_status (*before)(gyre_comm *comm, struct error *error); /* on the loop */
    /* On the loop. Returns true if it has begun work that will end in vote_end_wait. */
    bool (*wait)(gyre_comm *comm);
    gyre_status (*app_work)(gyre_comm *comm, struct error *error); /* on an application's thread */
    gyre_status (*after)(gyre_comm *comm, struct error *error);    /* on the loop */
};

/* Whether all votes of the current range have passed so far. */
static inline bool stages_passed(const gyre_comm *comm)
{
    return comm->agreement.result.first.status == GYRE_OK;
}

/* Whether regions can pass between this rank and another. */
static inline bool stage_shares_memory(const gyre_comm *comm, int rank)
{
    return rank != comm->cstate.rank && !comm_connects_on_use(comm, rank) &&
           comm->peers[rank].transport->export_memory;
}

/* Exports `agreement.region` to all who share memory, to be imported in the next stage. */
gyre_status stage_export(gyre_comm *comm, struct error *error);
gyre_status stage_import(gyre_comm *comm, int rank, struct shared_mem *region, struct error *error);

/* For GPU memory: the first imports all the regions; the second, on an application's thread,
 * maps them into `agreement.window`. */
gyre_status stage_import_all(gyre_comm *comm, struct error *error);
gyre_status stage_attach_all(gyre_comm *comm, struct error *error);

void stage_close_memory(gyre_comm *comm);
