/* Agreeing on GPU peer memory. Some machines report peer access and then lose or spoil what is
 * written, so each rank writes a pattern into every region, and each region's owner checks. Each
 * then reads the others' regions too.
 * A host's ranks are then an island; after any objection each rank is one, and the relay carries
 * all. */
#include "core/comm/stage.h"
#include "core/plan/tuning.h"

#include <string.h>

static uint32_t count_sharers(const struct team *team, int rank)
{
    uint32_t sharers = 0;
    for (int other = 0; other < team->size; other++)
        sharers += memcmp(team->members[other].gpu_uuid, team->members[rank].gpu_uuid,
                          GPU_UUID_BYTES) == 0;
    return sharers;
}

/* The same for all ranks: what the most crowded GPU has room for. */
static uint32_t common_blocks(const gyre_comm *comm)
{
    const struct team *team = &comm->team;
    uint32_t blocks = GPU_MAX_BLOCKS;
    for (int rank = 0; rank < team->size; rank++) {
        const struct member *member = &team->members[rank];
        uint32_t sharers = count_sharers(team, rank);
        blocks = (uint32_t)least(blocks, gpu_blocks_for(member->gpu_processors, sharers));
        if (member->gpu_blocks)
            blocks = (uint32_t)least(blocks, member->gpu_blocks);
    }
    return blocks;
}

static gyre_status check_members(const gyre_comm *comm, struct error *why_not)
{
    const struct team *team = &comm->team;
    for (int rank = 0; rank < team->size; rank++) {
        if (team->members[rank].gpu_processors == 0)
            return error_set(why_not, GYRE_ERR_UNSUPPORTED, "rank %d did not set spec.use_gpu",
                             rank);
    }
    if (team->size > GPU_MAX_RANKS)
        return error_set(why_not, GYRE_ERR_UNSUPPORTED, "it has more than %d ranks", GPU_MAX_RANKS);
    return GYRE_OK;
}

static bool may_try(gyre_comm *comm)
{
    return check_members(comm, &comm->gpu_refusal) == GYRE_OK;
}

static uint64_t host_mates(const struct team *team)
{
    uint64_t mates = 0;
    for (int rank = 0; rank < team->size; rank++)
        mates |= (uint64_t)(team->layout.host_of[rank] == team->layout.host_of[team->rank]) << rank;
    return mates;
}

static gyre_status check_links(gyre_comm *comm, struct error *error)
{
    const struct team *team = &comm->team;
    uint64_t others = host_mates(team) & ~(UINT64_C(1) << team->rank);
    if (others && !team->config->gpu_peer)
        return error_set(error, GYRE_ERR_UNSUPPORTED, "GYRE_GPU_PEER is off");
    for (int rank = 0; rank < team->size; rank++) {
        if (others >> rank & 1 && !stage_shares_memory(comm, rank))
            return error_set(error, GYRE_ERR_UNSUPPORTED, "it shares no memory with rank %d: %s",
                             rank, comm->peers[rank].refusal);
    }
    return GYRE_OK;
}

static gyre_status settle_on(gyre_comm *comm, uint64_t island, struct error *error)
{
    struct team *team = &comm->team;
    struct agreement *agreement = &comm->agreement;
    team->geometry =
        gpu_geometry_for(team->rank, team->size, island, common_blocks(comm),
                         comm->terms.gpu_scratch, gpu_relay_share(comm->terms.scratch));
    if (gpu_window_create(&agreement->window, team->gpu, team->rank, team->size,
                          team->geometry.region_bytes, &agreement->region, error) != GYRE_OK)
        return error->status;
    struct gpu_terms terms = {gpu_relay_bytes(&team->geometry), count_sharers(team, team->rank),
                              team->config->gpu_overlap};
    return gpu_install(team->gpu, agreement->window, &team->geometry, terms, error);
}

static gyre_status allocate(gyre_comm *comm, struct error *error)
{
    return settle_on(comm, host_mates(&comm->team), error);
}

const struct stage gpu_allocate_stage = {
    .applies = may_try, .before = check_links, .errand = allocate, .after = stage_hand_round};

static bool all_allocated(gyre_comm *comm)
{
    return stage_passed(comm, STAGE_GPU_ALLOCATE);
}

static uint64_t pattern_of(const struct member *member)
{
    uint64_t pattern;
    memcpy(&pattern, member->door, sizeof pattern); /* random */
    return pattern | 1;
}

/* The probe also tells the GPU's time, which the logbook is best to see at once. */
static gyre_status probe(gyre_comm *comm, uint64_t pattern, struct error *error)
{
    gyre_status status = gpu_probe_write(comm->team.gpu, pattern, error);
    vigil_read_logbook(&comm->vigil);
    return status;
}

static gyre_status attach(gyre_comm *comm, struct error *error)
{
    if (stage_attach_all(comm, error) != GYRE_OK)
        return error_set(error, error->status,
                         "%s; the usual cause is that no NVLink or PCIe path joins the two GPUs, "
                         "or that one is hidden from the other's process",
                         error->text);
    return probe(comm, pattern_of(&comm->self), error);
}

const struct stage gpu_attach_stage = {
    .applies = all_allocated, .before = stage_import_all, .errand = attach};

static bool all_attached(gyre_comm *comm)
{
    return stage_passed(comm, STAGE_GPU_ATTACH);
}

/* Sets `*rank` to the first whose pattern is not in our region, or NO_PEER; `*found` to what is. */
static gyre_status find_flaw(gyre_comm *comm, int *rank, uint64_t *found, struct error *error)
{
    uint64_t patterns[GPU_MAX_RANKS];
    if (gpu_probe_read(comm->team.gpu, patterns, error) != GYRE_OK)
        return error->status;
    for (*rank = 0; *rank < comm->team.size; ++*rank) {
        *found = patterns[*rank];
        if (comm->team.geometry.island >> *rank & 1 &&
            *found != pattern_of(&comm->team.members[*rank]))
            return GYRE_OK;
    }
    *rank = NO_PEER;
    return GYRE_OK;
}

static gyre_status check_writes(gyre_comm *comm, struct error *error)
{
    int rank = NO_PEER;
    uint64_t found = 0;
    gyre_status status = find_flaw(comm, &rank, &found, error);
    if (status != GYRE_OK || rank == NO_PEER)
        return status;
    return error_set(error, GYRE_ERR_UNSUPPORTED,
                     "what rank %d wrote to its GPU %s; the usual cause is PCIe ACS or the IOMMU",
                     rank, found ? "was corrupted" : "never arrived");
}

const struct stage gpu_check_stage = {.applies = all_attached, .errand = check_writes};

static bool all_writes_arrived(gyre_comm *comm)
{
    return stage_passed(comm, STAGE_GPU_CHECK);
}

static gyre_status check_reads(gyre_comm *comm, struct error *error)
{
    int rank = NO_PEER;
    uint64_t found = 0;
    if (probe(comm, 0, error) != GYRE_OK || find_flaw(comm, &rank, &found, error) != GYRE_OK)
        return error->status;
    if (rank == NO_PEER)
        return GYRE_OK;
    return error_set(
        error, GYRE_ERR_UNSUPPORTED,
        "what it read from the GPU of rank %d was wrong; the usual cause is PCIe ACS or "
        "the IOMMU",
        rank);
}

const struct stage gpu_read_stage = {.applies = all_writes_arrived, .errand = check_reads};

static bool peer_memory_failed(gyre_comm *comm)
{
    return comm->gpu_refusal.status == GYRE_OK && !stage_passed(comm, STAGE_GPU_READ);
}

static const struct error *first_objection(const gyre_comm *comm)
{
    const struct error *objection = &comm->agreement.objections[STAGE_GPU_ALLOCATE];
    while (objection->status == GYRE_OK)
        objection++;
    return objection;
}

void gpu_paths_explain(const struct peer *peer, struct error *why_not)
{
    const struct team *team = &peer->comm->team;
    if (!(host_mates(team) >> peer->rank & 1)) {
        mesh_explain(peer, why_not);
        return;
    }
    const struct error *objection = first_objection(peer->comm);
    error_set(why_not, objection->status, "at %s: %s", team_who(team, objection->peer).text,
              objection->text);
}

/* The rank that objected first says why. */
static gyre_status give_up_peer_memory(gyre_comm *comm, struct error *error)
{
    const struct team *team = &comm->team;
    const struct error *objection = first_objection(comm);
    bool chosen = !team->config->gpu_peer || !team->config->shm ||
                  team->config->transport == TRANSPORT_TCP ||
                  team->config->transport == TRANSPORT_RDMA;
    if (objection->peer == team->rank)
        log_write(chosen ? LOG_INFO : LOG_WARN,
                  "\"%s\" carries GPU buffers through host memory, because at %s: %s", team->name,
                  team_who(team, team->rank).text, objection->text);
    if (!all_allocated(comm))
        stage_import_all(comm, &(struct error){0});
    stage_close_regions(comm);
    (void)error;
    return GYRE_OK;
}

static gyre_status stand_alone(gyre_comm *comm, struct error *error)
{
    if (settle_on(comm, UINT64_C(1) << comm->team.rank, error) != GYRE_OK)
        return error->status;
    return probe(comm, 0, error);
}

const struct stage gpu_alone_stage = {
    .applies = peer_memory_failed, .before = give_up_peer_memory, .errand = stand_alone};

gyre_status gpu_paths_conclude(gyre_comm *comm, struct error *error)
{
    struct team *team = &comm->team;
    struct error *refusal = &comm->gpu_refusal;
    const struct error *objection = &comm->agreement.objections[STAGE_GPU_ALONE];
    if (objection->status > GYRE_PENDING)
        error_blame(refusal, objection->status, objection->peer, "at %s: %s",
                    team_who(team, objection->peer).text, objection->text);
    if (refusal->status == GYRE_OK)
        return team->geometry.relayed ? relay_start(&comm->vigil.relay, error) : GYRE_OK;

    team->geometry.relayed = false;
    error_blame(refusal, refusal->status, refusal->peer, "\"%s\" cannot carry GPU buffers: %s",
                team->name, refusal->text);
    if (team->gpu && team->rank == 0)
        log_write(LOG_WARN, "%s", refusal->text);
    return GYRE_OK;
}
