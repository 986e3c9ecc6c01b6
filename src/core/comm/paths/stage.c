#include "core/comm/paths/stage.h"

static struct wire *wire_to(const gyre_comm *comm, int rank, struct error *error)
{
    if (conn_state(&comm->cstate, rank) == CONN_UP)
        return conn_wire(&comm->cstate, rank);
    error_blame(error, GYRE_ERR_CLOSED, rank, "%s has left",
                comm_state_number(&comm->cstate, rank).text);
    return NULL;
}

gyre_status stage_export(gyre_comm *comm, struct error *error)
{
    struct shared_mem *region = &comm->agreement.region;
    region->serial = comm->agreement.vote_count + 1; /* of the vote that follows the export */
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!stage_shares_memory(comm, rank))
            continue;
        struct wire *wire = wire_to(comm, rank, error);
        if (!wire || wire_export_memory(wire, region, error) != GYRE_OK)
            return error->status;
    }
    return GYRE_OK;
}

gyre_status stage_import(gyre_comm *comm, int rank, struct shared_mem *region, struct error *error)
{
    struct wire *wire = wire_to(comm, rank, error);
    return wire ? wire_import_memory(wire, comm->agreement.vote_count, region, error)
                : error->status;
}

gyre_status stage_import_all(gyre_comm *comm, struct error *error)
{
    gyre_status status = GYRE_OK;
    /* Goes on after a failure: memory that stays in its socket is never freed. */
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (stage_shares_memory(comm, rank) &&
            stage_import(comm, rank, &comm->peers[rank].region, error) != GYRE_OK)
            status = error->status;
    }
    return status;
}

gyre_status stage_attach_all(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    for (int rank = 0; rank < cstate->size; rank++) {
        if (stage_shares_memory(comm, rank) &&
            gpu_window_attach(comm->agreement.window, rank, cstate->members[rank].gpu_uuid,
                              &comm->peers[rank].region, error) != GYRE_OK)
            return error_wrap(error, error, "cannot map the memory of %s: %s",
                              comm_state_number(cstate, rank).text, error->text);
    }
    return GYRE_OK;
}

void stage_close_memory(gyre_comm *comm)
{
    shared_mem_close(&comm->agreement.region);
    for_each_contact (rank, &comm->cstate)
        shared_mem_close(&comm->peers[rank].region);
}
