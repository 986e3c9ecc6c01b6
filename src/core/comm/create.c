/* Creation, from the application's call to the completion of its request. */
#include "base/descriptor.h"
#include "base/handle.h"
#include "core/comm/paths/paths.h"
#include "core/comm/split.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The meeting knows who is missing, so a rank that has reached it gives it a moment to say. */
#define GRACE_FOR_THE_BOOTSTRAP SECOND

/* ---- On the loop ---- */

void comm_fail_setup(gyre_comm *comm, const struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    struct error cause;
    int culprit = split_rank_to_blame(comm, error->peer == NO_PEER ? cstate->rank : error->peer);
    error_blame(&cause, error->status, culprit, "%s cannot %s \"%s\": %s",
                member_describe(&comm->self, cstate->rank).text,
                comm->phase == PHASE_WORKING ? "finish a set-up call on" : "create", cstate->name,
                error->text);
    comm_state_fail(cstate, &cause);
}

void comm_send_app_work(gyre_comm *comm, void (*run)(struct app_work *),
                        void (*then)(struct loop_task *))
{
    comm->app_work_out = true;
    app_work_send(&comm->app_work, run, then);
}

gyre_comm *comm_app_work_returned(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, app_work.task);
    comm->app_work_out = false;
    if (!comm_state_has_failed(&comm->cstate))
        return comm;
    end_if_quiet(comm);
    return NULL;
}

void comm_settle(gyre_comm *comm, const struct error *error)
{
    struct shrink *shrink = comm->shrink;
    if (!shrink) {
        app_work_finish_request(&comm->app_work, error);
        return;
    }
    comm->shrink = NULL;
    comm->app_work.request = NULL;
    shrink_on_settled(shrink, error);
}

static enum trace_path path_to(const gyre_comm *comm, int peer, gyre_memory memory)
{
    if (peer == comm->cstate.rank)
        return TRACE_PATH_SELF;
    if (memory == GYRE_GPU && comm->gpu_completion.proxy.direct >> peer & 1)
        return TRACE_PATH_DIRECT;
    if (memory == GYRE_GPU)
        return comm->cstate.geometry.p2p_domain >> peer & 1 ? TRACE_PATH_PEER : TRACE_PATH_PROXY;
    for (enum trace_path path = TRACE_PATH_SHM; path <= TRACE_PATH_TCP; path++) {
        if (strcmp(comm->peers[peer].transport->name, trace_path_name(path)) == 0)
            return path;
    }
    return TRACE_PATH_UNKNOWN;
}

void comm_on_formed(gyre_comm *comm)
{
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        recorder_set_path(comm->cstate.recorder, GYRE_HOST, rank, path_to(comm, rank, GYRE_HOST));
        if (comm->gpu_refusal.status == GYRE_OK)
            recorder_set_path(comm->cstate.recorder, GYRE_GPU, rank, path_to(comm, rank, GYRE_GPU));
    }
    if (!comm_state_open(&comm->cstate))
        return;
    comm->phase = PHASE_WORKING;
    loop_timer_stop(&comm->deadline_timer);
    join_stop(comm, NULL);
    endpoint_close(&comm->shm_endpoint); /* so that a killed job leaves no file */
    stall_watchdog_start(&comm->stall_watchdog, &comm->coll_queue);
    comm_settle(comm, NULL);
}

static void open_trace(struct app_work *app_work)
{
    tracing_open_file(container_of(app_work, gyre_comm, app_work));
}

static void on_trace_opened(struct loop_task *task)
{
    gyre_comm *comm = comm_app_work_returned(task);
    if (comm)
        paths_agree(comm, comm_on_formed);
}

void comm_on_connected(gyre_comm *comm)
{
    comm->phase = PHASE_AGREEING;
    split_leave_parent(comm);
    shrink_end(comm, NULL);
    if (tracing_enrol(comm))
        comm_send_app_work(comm, open_trace, on_trace_opened);
    else
        paths_agree(comm, comm_on_formed);
}

bool comm_is_lagging(const void *context, int rank)
{
    const gyre_comm *comm = context;
    const struct peer *peer = &comm->peers[rank];
    if (comm->phase == PHASE_CONNECTING)
        return rank != comm->cstate.rank && !peer->transport;
    /* Until this rank has voted, it is the one that holds things up. */
    return comm->agreement.voted ? peer->votes < comm->agreement.vote_count
                                 : rank == comm->cstate.rank;
}

static void on_deadline(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, deadline_timer);
    struct loop *loop = comm->cstate.loop;
    if (comm->phase == PHASE_JOINING && comm->join.wire && timer->due == comm->deadline) {
        loop_timer_start(loop, timer, loop_now(loop) + GRACE_FOR_THE_BOOTSTRAP, on_deadline);
    } else if (comm->phase == PHASE_JOINING) {
        join_on_deadline(comm);
    } else {
        struct error error;
        int first;
        struct phrase lagging = ranks_describe(comm->cstate.size, comm_is_lagging, comm, &first);
        error_blame(&error, GYRE_ERR_TIMEOUT, first,
                    comm->phase == PHASE_CONNECTING
                        ? "time ran out with no connection to %s; check firewalls, "
                          "GYRE_INTERFACE and spec.listen"
                        : "time ran out waiting for set-up work at %s, which needs its request "
                          "waited on or its queue drained",
                    lagging.text);
        comm_fail_setup(comm, &error);
    }
}

void comm_start_deadline(gyre_comm *comm)
{
    loop_timer_start(comm->cstate.loop, &comm->deadline_timer, comm->deadline, on_deadline);
}

void comm_start_polling(gyre_comm *comm)
{
    list_append(&comm->runtime->comms, &comm->listed);
    request_queue_start(&comm->coll_queue.requests);
    request_queue_start(&comm->msg_requests.queue);
    request_queue_start(&comm->rma.queue);
    request_queue_start(&comm->gpu_completion.queue);
}

static void start(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, starting);
    comm_start_polling(comm);
    comm_start_deadline(comm);
    split_follow_parent(comm);
    join_start(comm);
}

/* ---- In the call ---- */

static gyre_status find_root_address(gyre_comm *comm, const gyre_comm_spec *spec, bool hosting,
                                     struct error *error)
{
    struct join *join = &comm->join;
    if (spec->id)
        return root_address_from_id(&comm->root_address, spec->id, &comm->self.identity, error);
    if (!spec->address) /* a rank alone needs none */
        return GYRE_OK;
    if (root_address_from_address(&comm->root_address, spec, comm->cstate.config, hosting, error) !=
        GYRE_OK)
        return error->status;
    if (root_address_resolve(&comm->root_address, &join->obstacle) <= GYRE_PENDING)
        return GYRE_OK;
    *error = join->obstacle;
    return error->status;
}

static gyre_status open_gpu(gyre_comm *comm, const struct gpu *parent, struct error *error)
{
    struct gpu_facts facts;
    descriptor_guard_begin();
    gyre_status status = gpu_open(&comm->cstate.gpu, parent, &facts, error);
    descriptor_guard_end();
    if (status != GYRE_OK)
        return status;
    comm->cstate.signals = gpu_signals_of(comm->cstate.gpu);
    comm->self.gpu_processors = facts.processors;
    memcpy(comm->self.gpu_uuid, facts.uuid, GPU_UUID_BYTES);
    memcpy(comm->rdma.gpu_address, facts.pci_address, GPU_PCI_ADDRESS_BYTES);
    return gpu_completion_open_host_ring(&comm->gpu_completion, error);
}

static gyre_status prepare(gyre_comm *comm, const gyre_comm_spec *spec, const gyre_comm *parent,
                           struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    comm->self = (struct member){.identity = comm->runtime->net.identity,
                                 .former = parent ? parent->cstate.rank : NO_PEER,
                                 .shm_forced = cstate->config->transport == TRANSPORT_SHM,
                                 .wants_rdma = comm->runtime->net.wants_rdma,
                                 .liveness = parent ? parent->terms.liveness
                                                    : clock_from_ms(spec->liveness_ms),
                                 .scratch = parent ? parent->terms.scratch : spec->scratch_bytes,
                                 .gpu_scratch = cstate->config->gpu_scratch,
                                 .gpu_blocks = parent ? parent->self.gpu_blocks : 0};
    if (parent)
        comm->self.first = parent->cstate.members[parent->cstate.rank].first;
    randombytes_buf(comm->self.endpoint, sizeof comm->self.endpoint);

    cstate->handle = handle_open(HANDLE_COMM, comm);
    comm->peers = calloc((size_t)spec->size, sizeof *comm->peers);
    cstate->conns = calloc((size_t)spec->size, sizeof *cstate->conns);
    cstate->connect = peers_connect_self;
    cstate->leavers = calloc((size_t)spec->size, sizeof *cstate->leavers);
    cstate->recorder = recorder_create(spec->size, tracing_hurry, comm->runtime->tracer);
    if (!cstate->handle || !comm->peers || !cstate->conns || !cstate->leavers || !cstate->recorder)
        return error_no_memory(error);
    for (int rank = 0; rank < spec->size; rank++) {
        comm->peers[rank] = (struct peer){.comm = comm, .rank = rank, .region = SHARED_MEM_NONE};
        cstate->leavers[rank] = rank;
    }
    if (matcher_init(&comm->matcher, cstate, error) != GYRE_OK)
        return error->status;
    coll_queue_init(&comm->coll_queue, &comm->matcher);
    msg_requests_init(&comm->msg_requests, &comm->matcher);
    rma_init(&comm->rma, &comm->matcher);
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

    gyre_comm *comm = calloc(1, sizeof *comm);
    if (!comm) {
        error_no_memory(error);
        return NULL;
    }
    comm->runtime = runtime;
    comm->renumbered = parent || spec->rank == GYRE_ANY_RANK;
    comm->full_size = spec->size;
    comm->fingerprint = parent ? parent->fingerprint : spec->fingerprint;
    comm->agreement.region = SHARED_MEM_NONE;
    list_init(&comm->parts);
    comm->consensus = (struct consensus){.cstate = &comm->cstate, .net = &runtime->net};
    comm->cstate =
        (struct comm_state){.loop = runtime->net.loop,
                            .config = runtime->config,
                            .serial = ++serials,
                            .rank = spec->rank == GYRE_ANY_RANK ? spec->size - 1 : spec->rank,
                            .size = spec->size,
                            .on_failure = end_on_failure,
                            .free = end_free,
                            .holds = 1,
                            .status = GYRE_PENDING};
    pthread_mutex_init(&comm->cstate.lock, NULL);
    (void)snprintf(comm->cstate.name, sizeof comm->cstate.name, "%s", spec->name);
    memcpy(comm->full_name, comm->cstate.name, sizeof comm->full_name);
    if (prepare(comm, spec, parent, error) == GYRE_OK)
        return comm;
    end_free(&comm->cstate);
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

gyre_status comm_begin_bootstrap(gyre_comm *comm, const gyre_comm_spec *spec, gyre_comm **created,
                                 const gyre_opts *opts, struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    const struct root_address *former =
        comm->split.parent ? &comm->split.parent->root_address : NULL;
    gyre_request stack, *request = NULL;
    comm->deadline =
        deadline_after(cstate->loop, opts_timeout(opts, cstate->config->create_timeout));
    if (root_address_choose_listener(&comm->root_address, spec->listen, former, cstate->config,
                                     error) != GYRE_OK ||
        !(request = comm_accept(comm, &stack, created, opts, error))) {
        comm_state_drop(cstate);
        return error->status;
    }
    if (comm->split.parent)
        comm_state_hold(&comm->split.parent->cstate);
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
    if (find_root_address(comm, spec, placed.rank == 0, error) == GYRE_OK)
        return comm_begin_bootstrap(comm, spec, created, opts, error);
    comm_state_drop(&comm->cstate);
    return error->status;
}
