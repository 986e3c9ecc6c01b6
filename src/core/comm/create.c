#include "core/comm/create.h"

#include "base/descriptor.h"
#include "base/handle.h"
#include "core/comm/connect.h"
#include "core/comm/destroy.h"
#include "core/comm/join.h"
#include "core/comm/lifecycle.h"
#include "core/comm/tracing.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One allocation holds a communicator and its phases. */
struct comm_block {
    gyre_comm comm;
    struct join join;
    struct connector connector;
    struct lineage lineage;
};

/* The loop's thread. */
static void start(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, starting);
    lifecycle_start(comm);
    join_start(comm);
}

static gyre_status find_root_address(gyre_comm *comm, const gyre_comm_spec *spec, bool hosting,
                                     struct error *error)
{
    if (spec->id)
        return root_address_from_id(&comm->root_address, spec->id, &comm->self.identity, error);
    if (!spec->address) /* a rank alone needs none */
        return GYRE_OK;
    if (root_address_from_address(&comm->root_address, spec, comm->cstate.config, hosting, error) !=
        GYRE_OK)
        return error->status;
    return root_address_resolve(&comm->root_address, error);
}

static gyre_status open_gpu(gyre_comm *comm, const struct gpu *parent, struct error *error)
{
    descriptor_guard_begin();
    gyre_status status = gpu_open(&comm->cstate.gpu, parent, error);
    descriptor_guard_end();
    if (status != GYRE_OK)
        return status;
    const struct gpu_facts *facts = gpu_facts_of(comm->cstate.gpu);
    comm->cstate.signals = gpu_signals_of(comm->cstate.gpu);
    comm->self.gpu_processors = facts->processors;
    memcpy(comm->self.gpu_uuid, facts->uuid, GPU_UUID_BYTES);
    memcpy(comm->paths.gpu_address, facts->pci_address, GPU_PCI_ADDRESS_BYTES);
    return gpu_completion_open_host_ring(&comm->gpu_completion, error);
}

/* One more compares the descriptors. */
static uint32_t data_blocks(const gyre_comm_spec *spec)
{
    return spec->max_blocks ? (uint32_t)least(spec->max_blocks - 1, GPU_MAX_BLOCKS) : 0;
}

static gyre_status prepare(gyre_comm *comm, const gyre_comm_spec *spec, const gyre_comm *parent,
                           struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    comm->self = (struct member){
        .identity = comm->runtime->net.identity,
        .former = parent ? parent->cstate.rank : NO_PEER,
        .shm_forced = cstate->config->transport == TRANSPORT_SHM,
        .wanted_paths = comm->runtime->net.wanted_paths,
        .liveness = parent ? parent->terms.liveness : clock_from_ms(spec->liveness_ms),
        .scratch = parent ? parent->terms.scratch : spec->scratch_bytes,
        .gpu_scratch = cstate->config->gpu_scratch,
        .gpu_blocks = parent ? parent->self.gpu_blocks : data_blocks(spec)};
    if (parent)
        comm->self.first = parent->cstate.members[parent->cstate.rank].first;
    randombytes_buf(comm->self.endpoint, sizeof comm->self.endpoint);

    cstate->handle = handle_open(HANDLE_COMM, comm);
    comm->peers = calloc((size_t)spec->size, sizeof *comm->peers);
    cstate->conns = calloc((size_t)spec->size, sizeof *cstate->conns);
    cstate->contacts = calloc((size_t)spec->size, sizeof *cstate->contacts);
    cstate->connect = connector_call_on_use;
    cstate->leavers = calloc((size_t)spec->size, sizeof *cstate->leavers);
    cstate->recorder = recorder_create(spec->size, tracing_hurry, comm->runtime->tracer);
    if (!cstate->handle || !comm->peers || !cstate->conns || !cstate->contacts ||
        !cstate->leavers || !cstate->recorder)
        return error_no_memory(error);
    for (int rank = 0; rank < spec->size; rank++)
        cstate->leavers[rank] = rank;
    if (matcher_init(&comm->matcher, cstate, error) != GYRE_OK)
        return error->status;
    msg_requests_init(&comm->msg_requests, &comm->matcher);
    coll_queue_init(&comm->coll_queue, &comm->msg_requests.drive);
    rma_init(&comm->rma, &comm->matcher, &comm->terms.liveness);
    gpu_completion_init(&comm->gpu_completion, cstate);
    watches_init(&comm->watches, cstate);
    const struct gpu *inherited = parent ? parent->cstate.gpu : NULL;
    if ((spec->use_gpu || inherited) && open_gpu(comm, inherited, error) != GYRE_OK)
        return error->status;
    if (cstate->gpu && !inherited)
        gpu_hold_streams(cstate->gpu, clock_from_ms(spec->hold_ms));
    return GYRE_OK;
}

gyre_comm *comm_allocate(struct runtime *runtime, const gyre_comm_spec *spec,
                         const gyre_comm *parent, struct error *error)
{
    static _Atomic uint64_t serials;

    struct comm_block *block = calloc(1, sizeof *block);
    if (!block) {
        error_no_memory(error);
        return NULL;
    }
    gyre_comm *comm = block->join.comm = block->connector.comm = &block->comm;
    comm->runtime = runtime;
    comm->events = &lifecycle_events;
    comm->join = &block->join;
    comm->connector = &block->connector;
    comm->lineage = &block->lineage;
    comm->renumbered = parent || spec->rank == GYRE_ANY_RANK;
    comm->full_size = spec->size;
    comm->fingerprint = parent ? parent->fingerprint : spec->fingerprint;
    comm->agreement.region = SHARED_MEM_NONE;
    list_init(&comm->children);
    comm->consensus = (struct consensus){.cstate = &comm->cstate, .net = &runtime->net};
    comm->cstate =
        (struct comm_state){.loop = runtime->net.loop,
                            .config = runtime->config,
                            .serial = ++serials,
                            .rank = spec->rank == GYRE_ANY_RANK ? spec->size - 1 : spec->rank,
                            .size = spec->size,
                            .on_failure = lifecycle_on_failure,
                            .free = comm_free,
                            .holds = 1,
                            .status = GYRE_PENDING};
    pthread_mutex_init(&comm->cstate.lock, NULL);
    (void)snprintf(comm->cstate.name, sizeof comm->cstate.name, "%s", spec->name);
    memcpy(comm->full_name, comm->cstate.name, sizeof comm->full_name);
    if (prepare(comm, spec, parent, error) == GYRE_OK)
        return comm;
    comm_free(&comm->cstate);
    return NULL;
}

void comm_count_in(gyre_comm *comm)
{
    atomic_fetch_add(&comm->runtime->handles, 1);
    atomic_fetch_add(&comm->runtime->open, 1);
}

gyre_request *comm_accept(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                          const gyre_opts *opts, struct error *error)
{
    gyre_request *request = request_open(stack, &setup_kind, &comm->cstate, opts, error);
    if (!request)
        return NULL;
    comm->app_work = (struct app_work){.request = request, .caller = pthread_self()};
    comm_count_in(comm);
    request_accept(request, opts);
    if (request != stack)
        *created = comm->cstate.handle;
    return request;
}

gyre_status comm_await(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                       struct error *error)
{
    gyre_status status = request_await(stack, error);
    if (status == GYRE_OK)
        *created = comm->cstate.handle;
    else
        comm_destroy(comm);
    return status;
}

gyre_status comm_begin_bootstrap(gyre_comm *comm, gyre_status found, const gyre_comm_spec *spec,
                                 gyre_comm **created, const gyre_opts *opts, struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    const struct root_address *former = comm->parent ? &comm->parent->root_address : NULL;
    gyre_request stack, *request = NULL;
    comm->deadline = comm_setup_deadline(comm, opts);
    if (found == GYRE_PENDING) /* a name that is not known yet */
        comm->join->last_error = *error;
    if (found > GYRE_PENDING ||
        root_address_choose_listener(&comm->root_address, spec->listen, former, cstate->config,
                                     error) != GYRE_OK ||
        !(request = comm_accept(comm, &stack, created, opts, error))) {
        comm_state_drop(cstate);
        return error->status;
    }
    if (comm->parent)
        comm_state_hold(&comm->parent->cstate);
    loop_post(cstate->loop, &comm->starting, start);
    return request == &stack ? comm_await(comm, &stack, created, error) : GYRE_OK;
}

gyre_status comm_create(struct runtime *runtime, const gyre_comm_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error)
{
    gyre_comm_spec placed = *spec;
    if (spec->size == 0) {
        placed.rank = runtime->config->rank;
        placed.size = runtime->config->size;
    }
    gyre_comm *comm = comm_allocate(runtime, &placed, NULL, error);
    if (!comm)
        return error->status;
    gyre_status found = find_root_address(comm, spec, placed.rank == 0, error);
    return comm_begin_bootstrap(comm, found, spec, created, opts, error);
}
