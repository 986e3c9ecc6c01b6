/* The path through GPU peer memory. Some machines report peer access and then lose or corrupt what
 * is written, so each rank writes a pattern into every region, and each region's owner checks it.
 * Each then reads the others' regions too. If all votes pass, a host's ranks are one P2P domain.
 * Otherwise each rank is a domain of its own, and the proxy carries everything. */
#include "core/comm/paths/path.h"
#include "core/device/gpu_tuning.h"

#include <string.h>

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

static bool all_have_gpus(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    int rank = 0;
    while (rank < cstate->size && cstate->members[rank].gpu_processors > 0)
        rank++;
    if (rank < cstate->size)
        error_set(&comm->gpu_refusal, GYRE_ERR_UNSUPPORTED, "rank %d did not set spec.use_gpu",
                  rank);
    else if (cstate->size > GPU_MAX_RANKS)
        error_set(&comm->gpu_refusal, GYRE_ERR_UNSUPPORTED, "it has more than %d ranks",
                  GPU_MAX_RANKS);
    return comm->gpu_refusal.status == GYRE_OK;
}

static uint64_t local_peers_of(const struct comm_state *cstate)
{
    uint64_t local_peers = 0;
    for (int rank = 0; rank < cstate->size; rank++)
        local_peers |=
            (uint64_t)(cstate->layout.host_of[rank] == cstate->layout.host_of[cstate->rank])
            << rank;
    return local_peers;
}

static gyre_status check_links(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    uint64_t others = local_peers_of(cstate) & ~(UINT64_C(1) << cstate->rank);
    if (others && !cstate->config->gpu_peer)
        return error_refuse(error, REFUSAL_GPU_PEER_OFF, "GYRE_GPU_PEER is off");
    for (int rank = 0; rank < cstate->size; rank++) {
        if (others >> rank & 1 && !stage_shares_memory(comm, rank))
            return error_refuse(error, comm->peers[rank].refusal_code,
                                "it shares no memory with rank %d: %s", rank,
                                comm->peers[rank].refusal);
    }
    return GYRE_OK;
}

static gyre_status install_domain(gyre_comm *comm, uint64_t p2p_domain, struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    struct agreement *agreement = &comm->agreement;
    cstate->geometry =
        gpu_geometry_for(cstate->rank, cstate->size, p2p_domain, common_blocks(comm),
                         comm->terms.gpu_scratch, gpu_proxy_share(comm->terms.scratch));
    if (gpu_window_create(&agreement->window, cstate->gpu, cstate->rank, cstate->size,
                          cstate->geometry.region_bytes, &agreement->region, error) != GYRE_OK)
        return error->status;
    struct gpu_terms terms = {gpu_proxy_bytes(&cstate->geometry),
                              count_sharers(cstate, cstate->rank), cstate->config->gpu_overlap};
    return gpu_install(cstate->gpu, agreement->window, &cstate->geometry, terms, error);
}

static gyre_status allocate(gyre_comm *comm, struct error *error)
{
    return install_domain(comm, local_peers_of(&comm->cstate), error);
}

static uint64_t pattern_of(const struct member *member)
{
    uint64_t pattern;
    memcpy(&pattern, member->endpoint, sizeof pattern); /* random */
    return pattern | 1;
}

/* The probe also tells the GPU's time, which the host ring should get at once. */
static gyre_status probe(gyre_comm *comm, uint64_t pattern, struct error *error)
{
    gyre_status status = gpu_probe_write(comm->cstate.gpu, pattern, error);
    gpu_completion_read_host_ring(&comm->gpu_completion);
    return status;
}

static gyre_status attach(gyre_comm *comm, struct error *error)
{
    if (stage_attach_all(comm, error) != GYRE_OK)
        return error_wrap(error, error,
                          "%s; the usual cause is that no NVLink or PCIe path joins the two GPUs, "
                          "or that one is hidden from the other's process",
                          error->text);
    return probe(comm, pattern_of(&comm->self), error);
}

/* Checks that our region holds each local peer's pattern, which it wrote, or else we fetched. */
static gyre_status check_patterns(gyre_comm *comm, bool fetched, struct error *error)
{
    uint64_t found[GPU_MAX_RANKS];
    if (gpu_probe_read(comm->cstate.gpu, found, error) != GYRE_OK)
        return error->status;
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!(comm->cstate.geometry.p2p_domain >> rank & 1) ||
            found[rank] == pattern_of(&comm->cstate.members[rank]))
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

static gyre_status check_writes(gyre_comm *comm, struct error *error)
{
    return check_patterns(comm, false, error);
}

static gyre_status check_reads(gyre_comm *comm, struct error *error)
{
    return probe(comm, 0, error) == GYRE_OK ? check_patterns(comm, true, error) : error->status;
}

/* The rank whose error failed the vote says why. */
static gyre_status give_up_peer_memory(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    const struct error *vote_error = &comm->agreement.result.first;
    bool chosen =
        !cstate->config->gpu_peer || !cstate->config->shm ||
        (cstate->config->transport != TRANSPORT_AUTO && cstate->config->transport != TRANSPORT_SHM);
    if (vote_error->peer == cstate->rank)
        log_write(chosen ? LOG_INFO : LOG_WARN,
                  "\"%s\" carries GPU buffers through host memory, because at %s: %s", cstate->name,
                  comm_state_who(cstate, cstate->rank).text, vote_error->text);
    if (comm->agreement.result.passed == 0) /* no stage has taken the regions that were exported */
        stage_import_all(comm, &(struct error){0});
    stage_close_memory(comm);
    (void)error;
    return GYRE_OK;
}

static gyre_status allocate_alone(gyre_comm *comm, struct error *error)
{
    if (install_domain(comm, UINT64_C(1) << comm->cstate.rank, error) != GYRE_OK)
        return error->status;
    return probe(comm, 0, error);
}

static const struct stage stages[] = {
    {.before = check_links, .app_work = allocate, .after = stage_export},
    {.before = stage_import_all, .app_work = attach},
    {.app_work = check_writes},
    {.app_work = check_reads},
    {HELD_IF_FAILED, .before = give_up_peer_memory, .app_work = allocate_alone},
};

static gyre_status start(gyre_comm *comm, struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    struct error *refusal = &comm->gpu_refusal;
    const struct error *vote_error = &comm->paths.results[PATH_GPU_PEER].last;
    if (vote_error->status != GYRE_OK)
        error_blame(refusal, vote_error->status, vote_error->peer, "at %s: %s",
                    comm_state_who(cstate, vote_error->peer).text, vote_error->text);
    if (refusal->status == GYRE_OK)
        return cstate->geometry.proxied ? proxy_start(&comm->gpu_completion.proxy, error) : GYRE_OK;

    cstate->geometry.proxied = false;
    error_blame(refusal, refusal->status, refusal->peer, "\"%s\" cannot carry GPU buffers: %s",
                cstate->name, refusal->text);
    if (cstate->gpu && cstate->rank == 0)
        log_write(LOG_WARN, "%s", refusal->text);
    return GYRE_OK;
}

static void explain(const struct peer *peer, struct error *why_not)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    const struct error *vote_error = &peer->comm->paths.results[PATH_GPU_PEER].first;
    if (local_peers_of(cstate) >> peer->rank & 1)
        error_wrap(why_not, vote_error, "at %s: %s", comm_state_who(cstate, vote_error->peer).text,
                   vote_error->text);
    else
        shm_path.explain(peer, why_not);
}

const struct path gpu_peer_path = {
    .name = "peer",
    .memory = GYRE_GPU,
    .remedy =
        "choose GPUs that `nvidia-smi topo -p2p w` shows as OK, and let each rank see them all",
    .applies = all_have_gpus,
    .stages = stages,
    .stage_count = COUNT_OF(stages),
    .start = start,
    .explain = explain,
};
