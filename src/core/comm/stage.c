/* How stages pass regions between the ranks. A region's serial is the number of the vote that
 * follows its export. */
#include "core/comm/stage.h"

static struct link *link_to(const gyre_comm *comm, int rank, struct error *error)
{
    if (comm->team.wires[rank])
        return wire_link(comm->team.wires[rank]);
    error_blame(error, GYRE_ERR_CLOSED, rank, "%s has left", team_number(&comm->team, rank).text);
    return NULL;
}

gyre_status stage_hand_round(gyre_comm *comm, struct error *error)
{
    struct region *region = &comm->agreement.region;
    region->serial = comm->agreement.vote_count + 1;
    for (int rank = 0; rank < comm->team.size; rank++) {
        if (!stage_shares_memory(comm, rank))
            continue;
        struct link *link = link_to(comm, rank, error);
        if (!link || link->transport->export_region(link, region, error) != GYRE_OK)
            return error->status;
    }
    return GYRE_OK;
}

gyre_status stage_import(gyre_comm *comm, int rank, struct region *region, struct error *error)
{
    struct link *link = link_to(comm, rank, error);
    return link ? link->transport->import_region(link, comm->agreement.vote_count, region, error)
                : error->status;
}

gyre_status stage_import_all(gyre_comm *comm, struct error *error)
{
    gyre_status status = GYRE_OK;
    /* On after a failure too: a region that stays in its socket keeps its owner's memory. */
    for (int rank = 0; rank < comm->team.size; rank++) {
        if (stage_shares_memory(comm, rank) &&
            stage_import(comm, rank, &comm->peers[rank].region, error) != GYRE_OK)
            status = error->status;
    }
    return status;
}

gyre_status stage_attach_all(gyre_comm *comm, struct error *error)
{
    const struct team *team = &comm->team;
    for (int rank = 0; rank < team->size; rank++) {
        if (stage_shares_memory(comm, rank) &&
            gpu_window_attach(comm->agreement.window, rank, team->members[rank].gpu_uuid,
                              &comm->peers[rank].region, error) != GYRE_OK)
            return error_set(error, error->status, "cannot map the memory of %s: %s",
                             team_number(team, rank).text, error->text);
    }
    return GYRE_OK;
}

void stage_close_regions(gyre_comm *comm)
{
    region_close(&comm->agreement.region);
    for (int rank = 0; rank < comm->team.size; rank++)
        region_close(&comm->peers[rank].region);
}
