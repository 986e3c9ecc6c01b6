#include "core/comm/paths/paths.h"

#include "core/comm/paths/vote.h"
#include "core/op/region.h"

#include <stdlib.h>

/* The last resorts, which need no setting up of their own. */
const struct path tcp_path = {.name = "tcp", .memory = GYRE_HOST};
const struct path gpu_proxy_path = {.name = "relay", .memory = GYRE_GPU};

#define ROW(id, name) [id] = &name##_path,
const struct path *const path_table[PATHS] = {PATH_LIST(ROW)};
_Static_assert(PATHS <= 8, "`wanted_paths` has a bit for each");

#define for_each_path_with(id, field)                                                              \
    for (enum path_id id = 0; (id) < PATHS; (id)++)                                                \
        if (path_table[id]->field)

/* Of those that have their state, or need none. */
#define for_each_path_of(comm, id, field)                                                          \
    for_each_path_with (id, field)                                                                 \
        if ((comm)->paths.states[id] || !path_table[id]->state_bytes)

uint8_t paths_wanted(const struct config *config)
{
    uint8_t wanted = 0;
    for_each_path_with (id, is_wanted)
        wanted |= (uint8_t)(path_table[id]->is_wanted(config) << id);
    return wanted;
}

static bool is_wanted_by_any(const gyre_comm *comm, enum path_id id)
{
    bool any = false;
    for (int rank = 0; rank < comm->cstate.size; rank++)
        any |= comm->cstate.members[rank].wanted_paths >> id & 1;
    return any;
}

gyre_status paths_init(gyre_comm *comm, struct error *error)
{
    int size = comm->cstate.size;
    for_each_path_with (id, state_bytes) {
        const struct path *path = path_table[id];
        if (path->is_wanted && !is_wanted_by_any(comm, id))
            continue;
        comm->paths.states[id] =
            calloc(1, path->state_bytes + (size_t)size * path->state_bytes_per_rank);
        if (!comm->paths.states[id])
            return error_no_memory(error);
    }
    return GYRE_OK;
}

void paths_free(gyre_comm *comm)
{
    for_each_path_with (id, state_bytes)
        free(comm->paths.states[id]);
}

/* ---- Forming ---- */

bool paths_need_every_pair(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    bool all_have_gpus = cstate->size <= GPU_MAX_COMM_RANKS;
    for (int rank = 0; all_have_gpus && rank < cstate->size; rank++)
        all_have_gpus = cstate->members[rank].gpu_processors > 0;
    return all_have_gpus || is_wanted_by_any(comm, PATH_RDMA);
}

static gyre_status start_all(gyre_comm *comm, struct error *error)
{
    for_each_path_of (comm, id, start) {
        if (path_table[id]->start(comm, error) != GYRE_OK)
            return error->status;
    }
    if (comm->coll_queue.shm_coll) /* it runs no plans */
        return GYRE_OK;
    return executor_create(&comm->coll_queue.executor, &comm->matcher, comm->terms.scratch, error);
}

static void connect_from(gyre_comm *comm, enum path_id first);

static void on_voted(gyre_comm *comm)
{
    comm->paths.results[comm->paths.connecting] = comm->agreement.result;
    stage_close_memory(comm);
    connect_from(comm, comm->paths.connecting + 1);
}

static void connect_from(gyre_comm *comm, enum path_id first)
{
    for (enum path_id id = first; id < PATHS; id++) {
        const struct path *path = path_table[id];
        if (path->stages && (!path->applies || path->applies(comm))) {
            comm->paths.connecting = id;
            vote_start(comm, &(struct stage_range){path->stages, path->stage_count, on_voted},
                       comm->fingerprint);
            return;
        }
    }
    struct error error;
    if (start_all(comm, &error) == GYRE_OK)
        comm->paths.on_formed(comm);
    else
        comm_fail_setup(comm, &error);
}

void paths_agree(gyre_comm *comm, void (*done)(gyre_comm *comm))
{
    comm->paths.on_formed = done;
    connect_from(comm, 0);
}

bool paths_on_frame(struct peer *peer, struct reader *head)
{
    uint8_t id = read_u8(head);
    return peer->comm->phase == PHASE_AGREEING && id < PATHS && path_table[id]->on_frame &&
           peer->comm->paths.states[id] && path_table[id]->on_frame(peer, head) && !head->broken;
}

const char *paths_name_to(const gyre_comm *comm, int peer, gyre_memory memory)
{
    if (peer == comm->cstate.rank)
        return self_transport.name;
    if (memory == GYRE_HOST)
        return comm_connects_on_use(comm, peer) ? comm->runtime->net.tcp->name
                                                : comm->peers[peer].transport->name;
    if (proxy_can_put(&comm->gpu_completion.proxy, peer, STAGING_ON_GPU))
        return gpudirect_path.name;
    if (!is_in_p2p_domain(&comm->cstate.geometry, &comm->cstate.layout, peer))
        return gpu_proxy_path.name;
    return comm->cstate.geometry.link == GPU_LINK_HOST ? gpu_pinned_path.name : gpu_peer_path.name;
}

/* ---- Memory, and the end ---- */

static void deregister_memory(const gyre_region *region)
{
    for_each_path_with (id, deregister_memory)
        path_table[id]->deregister_memory(region);
}

void paths_register_memory(gyre_comm *comm, gyre_region *region, void *base, bool is_private)
{
    region->deregister = deregister_memory;
    for_each_path_of (comm, id, register_memory)
        path_table[id]->register_memory(comm, region, base, region->bytes, is_private);
}

void paths_register_gpu_memory(gyre_comm *comm, gyre_region *region)
{
    region->deregister = deregister_memory;
    for_each_path_of (comm, id, register_gpu_memory)
        path_table[id]->register_gpu_memory(comm, region);
}

void paths_expose_memory(const gyre_region *region, const struct config *config)
{
    for_each_path_with (id, expose_memory)
        path_table[id]->expose_memory(region, config);
}

bool paths_close(gyre_comm *comm)
{
    bool closed = true;
    for_each_path_of (comm, id, close)
        closed &= path_table[id]->close(comm);
    return closed;
}

void paths_retire(gyre_comm *comm)
{
    for_each_path_of (comm, id, retire)
        path_table[id]->retire(comm);
}

void paths_sweep(void)
{
    for_each_path_with (id, sweep)
        path_table[id]->sweep();
}
