/* The path of a host without peer memory. Its ranks' regions are in pinned host memory that all
 * their GPUs map, and the kernels are the same. If that fails too, each rank is a P2P domain of its
 * own, and the proxy carries everything. */
#include "core/comm/paths/gpu_domain.h"

static const struct error *peer_refusal(const gyre_comm *comm)
{
    return &comm->paths.results[PATH_GPU_PEER].first;
}

static bool some_host_lacks_peer_memory(gyre_comm *comm)
{
    return comm->paths.results[PATH_GPU_PEER].failed_somewhere;
}

/* The rank whose error failed the vote says why. A host that has peer memory leaves the stages
 * here, by an error that nobody reads. */
static gyre_status give_up_peer_memory(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    const struct config *config = cstate->config;
    const struct error *refusal = peer_refusal(comm);
    const bool chosen = !config->gpu_peer || !config->shm ||
                        (config->transport != TRANSPORT_AUTO && config->transport != TRANSPORT_SHM);
    if (refusal->status == GYRE_OK)
        return error_set(error, GYRE_ERR_UNSUPPORTED, "it has peer memory");
    if (refusal->peer == cstate->rank)
        log_write(chosen ? LOG_INFO : LOG_WARN,
                  "\"%s\" carries GPU buffers through host memory, because at %s: %s", cstate->name,
                  comm_state_who(cstate, cstate->rank).text, refusal->text);
    return gpu_domain_check_links(comm, error);
}

static gyre_status allocate(gyre_comm *comm, struct error *error)
{
    return gpu_domain_install(comm, false, GPU_LINK_HOST, error);
}

static bool needs_proxy(const gyre_comm *comm)
{
    return peer_refusal(comm)->status != GYRE_OK && !stages_passed(comm);
}

static gyre_status give_up_pinned_memory(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    const struct error *refusal = &comm->agreement.result.first;
    (void)error;
    if (!needs_proxy(comm))
        return GYRE_OK;
    if (refusal->peer == cstate->rank &&
        gpu_domain_check_links(comm, &(struct error){0}) == GYRE_OK)
        log_write(LOG_WARN, "\"%s\" has the CPU copy GPU buffers, because at %s: %s", cstate->name,
                  comm_state_who(cstate, cstate->rank).text, refusal->text);
    stage_import_all(comm,
                     &(struct error){0}); /* or those of failed stages stay in their sockets */
    stage_close_memory(comm);
    return GYRE_OK;
}

static gyre_status allocate_alone(gyre_comm *comm, struct error *error)
{
    if (!needs_proxy(comm))
        return GYRE_OK;
    if (gpu_domain_install(comm, true, GPU_LINK_NVLINK, error) != GYRE_OK)
        return error->status;
    return gpu_domain_probe(comm, 0, error);
}

static const struct stage stages[] = {
    {HELD_BY_HOST, .before = give_up_peer_memory, .app_work = allocate, .after = stage_export},
    {HELD_BY_HOST, .before = stage_import_all, .app_work = gpu_domain_attach},
    {HELD_BY_HOST, .app_work = gpu_domain_check_writes},
    {HELD_BY_HOST, .app_work = gpu_domain_check_reads},
    {HELD_ALWAYS, .before = give_up_pinned_memory, .app_work = allocate_alone},
};

static void explain(const struct peer *peer, struct error *why_not)
{
    gpu_domain_explain(PATH_GPU_PINNED, peer, why_not);
}

const struct path gpu_pinned_path = {
    .name = "pinned",
    .memory = GYRE_GPU,
    .remedy = "use a driver of CUDA 12.2 or later, and in a container allow CAP_SYS_NICE",
    .applies = some_host_lacks_peer_memory,
    .stages = stages,
    .stage_count = COUNT_OF(stages),
    .explain = explain,
};
