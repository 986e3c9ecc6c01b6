/* The path through GPU peer memory. Each host has it or lacks it by itself. */
#include "core/comm/paths/gpu_domain.h"
#include "gpu/registration.h"

static bool all_have_gpus(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    int rank = 0;
    while (rank < cstate->size && cstate->members[rank].gpu_processors > 0)
        rank++;
    if (rank < cstate->size)
        error_set(&comm->gpu_refusal, GYRE_ERR_UNSUPPORTED, "rank %d did not set spec.use_gpu",
                  rank);
    else if (cstate->size > GPU_MAX_COMM_RANKS)
        error_set(&comm->gpu_refusal, GYRE_ERR_UNSUPPORTED, "it has more than %d ranks",
                  GPU_MAX_COMM_RANKS);
    else if (cstate->layout.most > GPU_MAX_RANKS)
        error_set(&comm->gpu_refusal, GYRE_ERR_UNSUPPORTED, "it has more than %d ranks on one host",
                  GPU_MAX_RANKS);
    return comm->gpu_refusal.status == GYRE_OK;
}

static gyre_status check_links(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    if (!cstate->config->gpu_peer &&
        layout_local_size(&cstate->layout, cstate->layout.host_of[cstate->rank]) > 1)
        return error_refuse(error, REFUSAL_GPU_PEER_OFF, "GYRE_GPU_PEER is off");
    return gpu_domain_check_links(comm, error);
}

static gyre_status allocate(gyre_comm *comm, struct error *error)
{
    return gpu_domain_install(comm, false, GPU_LINK_NVLINK, error);
}

static gyre_status attach(gyre_comm *comm, struct error *error)
{
    if (gpu_domain_attach(comm, error) == GYRE_OK)
        return GYRE_OK;
    return error_wrap(error, error,
                      "%s; the usual cause is that no NVLink or PCIe path joins the two GPUs, or "
                      "that one is hidden from the other's process",
                      error->text);
}

static bool has_ipc_tables(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    return gpu_reaches_all_peers(&cstate->geometry) && cstate->size > 1 &&
           cstate->size <= ZERO_COPY_RANKS;
}

static gyre_status export_ipc_table(gyre_comm *comm, struct error *error)
{
    struct shared_mem *table = &comm->agreement.region;
    if (!has_ipc_tables(comm))
        return GYRE_OK;
    stage_close_memory(comm);
    if (shared_mem_create(table, gpu_ipc_table_bytes(), error) != GYRE_OK ||
        gpu_ipc_table_adopt(comm->cstate.gpu, comm->cstate.rank, table,
                            gpu_domain_pattern(&comm->self), error) != GYRE_OK)
        return error->status;
    return stage_export(comm, error);
}

static gyre_status import_ipc_tables(gyre_comm *comm, struct error *error)
{
    if (!has_ipc_tables(comm))
        return GYRE_OK;
    if (stage_import_all(comm, error) != GYRE_OK)
        return error->status;
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        struct shared_mem *table = &comm->peers[rank].region;
        if (rank != comm->cstate.rank &&
            (shared_mem_map(table, gpu_ipc_table_bytes(), error) != GYRE_OK ||
             gpu_ipc_table_adopt(comm->cstate.gpu, rank, table, 0, error) != GYRE_OK))
            return error->status;
    }
    return GYRE_OK;
}

static const struct stage stages[] = {
    {HELD_BY_HOST, .before = check_links, .app_work = allocate, .after = stage_export},
    {HELD_BY_HOST, .before = stage_import_all, .app_work = attach},
    {HELD_BY_HOST, .app_work = gpu_domain_check_writes, .after = export_ipc_table},
    {HELD_BY_HOST, .before = import_ipc_tables, .app_work = gpu_domain_check_reads},
};

static gyre_status start(gyre_comm *comm, struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    struct error *refusal = &comm->gpu_refusal;
    const struct error *vote_error = &comm->paths.results[PATH_GPU_PINNED].last;
    (void)error;
    if (vote_error->status != GYRE_OK)
        error_blame(refusal, vote_error->status, vote_error->peer, "at %s: %s",
                    comm_state_who(cstate, vote_error->peer).text, vote_error->text);
    if (refusal->status == GYRE_OK) {
        if (cstate->geometry.proxied)
            proxy_start(&comm->gpu_completion.proxy);
        return GYRE_OK;
    }

    cstate->geometry.proxied = false;
    cstate->geometry.size = 0; /* so that no rank is in its P2P domain */
    error_blame(refusal, refusal->status, refusal->peer, "\"%s\" cannot carry GPU buffers: %s",
                cstate->name, refusal->text);
    if (cstate->gpu && cstate->rank == 0)
        log_write(LOG_WARN, "%s", refusal->text);
    return GYRE_OK;
}

static void explain(const struct peer *peer, struct error *why_not)
{
    gpu_domain_explain(PATH_GPU_PEER, peer, why_not);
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
