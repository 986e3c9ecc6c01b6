#include "core/comm/paths/gpu_domain.h"

#include "core/device/gpu_tuning.h"

#include <string.h>

/* In the pattern that a rank writes: it reaches some peer over PCIe. So all ranks learn of that. */
#define BY_PCIE UINT64_C(2)

static uint32_t count_sharers(const struct comm_state *cstate, int rank)
{
    uint32_t sharers = 0;
    for (int other = 0; other < cstate->size; other++)
        sharers += memcmp(cstate->members[other].gpu_uuid, cstate->members[rank].gpu_uuid,
                          GPU_UUID_BYTES) == 0;
    return sharers;
}

/* The same for all ranks: what the most crowded GPU has room for. */
static uint32_t common_blocks(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    uint32_t blocks = GPU_MAX_BLOCKS;
    for (int rank = 0; rank < cstate->size; rank++) {
        const struct member *member = &cstate->members[rank];
        uint32_t sharers = count_sharers(cstate, rank);
        blocks = (uint32_t)least(blocks, gpu_blocks_for(member->gpu_processors, sharers));
        if (member->gpu_blocks)
            blocks = (uint32_t)least(blocks, member->gpu_blocks);
    }
    return blocks;
}

static bool is_on_host(const struct comm_state *cstate, int rank)
{
    return cstate->layout.host_of[rank] == cstate->layout.host_of[cstate->rank];
}

gyre_status gpu_domain_check_links(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    for (int rank = 0; rank < cstate->size; rank++) {
        if (rank != cstate->rank && is_on_host(cstate, rank) && !stage_shares_memory(comm, rank))
            return error_refuse(error, comm->peers[rank].refusal_code,
                                "it shares no memory with rank %d: %s", rank,
                                comm->peers[rank].refusal);
    }
    return GYRE_OK;
}

static struct gpu_geometry geometry_for(const gyre_comm *comm, bool is_alone)
{
    const struct comm_state *cstate = &comm->cstate;
    struct proxy_terms terms = {&cstate->layout, common_blocks(comm), comm->terms.gpu_scratch,
                                .may_use_rdma = cstate->layout.hosts > 1};
    if (cstate->size == 1 || (cstate->layout.hosts == 1 && !is_alone))
        return gpu_geometry_for(cstate->rank, cstate->size, terms.blocks, terms.scratch_bytes);
    for (int rank = 0; rank < cstate->size; rank++)
        terms.may_use_rdma &= cstate->members[rank].wanted_paths >> PATH_RDMA & 1;
    return proxy_geometry_for(terms, cstate->rank, is_alone);
}

gyre_status gpu_domain_install(gyre_comm *comm, bool is_alone, enum gpu_link link,
                               struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    struct agreement *agreement = &comm->agreement;
    struct gpu_geometry *geometry = &cstate->geometry;
    uint16_t places[GPU_MAX_COMM_RANKS];
    proxy_free(&comm->gpu_completion.proxy);
    *geometry = geometry_for(comm, is_alone);
    geometry->link = link;
    proxy_find_places(geometry, &cstate->layout, places);
    struct gpu_terms terms = {
        geometry->proxied ? proxy_layout_of(geometry, &cstate->layout).pinned_bytes : 0,
        count_sharers(cstate, cstate->rank), cstate->config->gpu_overlap};
    if (gpu_install(cstate->gpu, geometry, terms, &agreement->window, &agreement->region, error) !=
        GYRE_OK)
        return error->status;
    if (geometry->proxied && gpu_set_places(cstate->gpu, places, error) != GYRE_OK)
        return error->status;
    return geometry->proxied ? proxy_open(&comm->gpu_completion.proxy, error) : GYRE_OK;
}

uint64_t gpu_domain_pattern(const struct member *member)
{
    uint64_t pattern;
    memcpy(&pattern, member->endpoint, sizeof pattern);
    return (pattern | 1) & ~BY_PCIE;
}

/* The probe also tells the GPU's time, which the host ring should get at once. */
gyre_status gpu_domain_probe(gyre_comm *comm, uint64_t pattern, struct error *error)
{
    gyre_status status = gpu_probe_write(comm->cstate.gpu, pattern, error);
    gpu_completion_read_host_ring(&comm->gpu_completion);
    return status;
}

gyre_status gpu_domain_attach(gyre_comm *comm, struct error *error)
{
    if (stage_attach_all(comm, error) != GYRE_OK)
        return error->status;
    const uint64_t link = gpu_window_crosses_pcie(comm->agreement.window) ? BY_PCIE : 0;
    return gpu_domain_probe(comm, gpu_domain_pattern(&comm->self) | link, error);
}

/* Checks that our region holds each local peer's pattern, which it wrote, or else we fetched. */
static gyre_status check_patterns(gyre_comm *comm, bool fetched, struct error *error)
{
    struct gpu_geometry *geometry = &comm->cstate.geometry;
    uint64_t found[GPU_MAX_COMM_RANKS];
    if (gpu_probe_read(comm->cstate.gpu, found, error) != GYRE_OK)
        return error->status;
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!is_in_p2p_domain(geometry, &comm->cstate.layout, rank))
            continue;
        if (found[rank] & BY_PCIE)
            geometry->link = (uint8_t)greatest(geometry->link, GPU_LINK_PCIE);
        if ((found[rank] & ~BY_PCIE) == gpu_domain_pattern(&comm->cstate.members[rank]))
            continue;
        if (fetched)
            error_refuse(error, REFUSAL_GPU_PEER_BLOCKED,
                         "what it read from the GPU of rank %d was wrong", rank);
        else
            error_refuse(error, REFUSAL_GPU_PEER_BLOCKED, "what rank %d wrote to its GPU %s", rank,
                         found[rank] ? "was corrupted" : "never arrived");
        return error_wrap(error, error, "%s; the usual cause is PCIe ACS or the IOMMU",
                          error->text);
    }
    return GYRE_OK;
}

gyre_status gpu_domain_check_writes(gyre_comm *comm, struct error *error)
{
    return check_patterns(comm, false, error);
}

gyre_status gpu_domain_check_reads(gyre_comm *comm, struct error *error)
{
    if (gpu_domain_probe(comm, 0, error) != GYRE_OK)
        return error->status;
    return check_patterns(comm, true, error);
}

void gpu_domain_explain(enum path_id id, const struct peer *peer, struct error *why_not)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    const struct error *vote_error = &peer->comm->paths.results[id].first;
    if (is_on_host(cstate, peer->rank))
        error_wrap(why_not, vote_error, "at %s: %s", comm_state_who(cstate, vote_error->peer).text,
                   vote_error->text);
    else
        shm_path.explain(peer, why_not);
}
