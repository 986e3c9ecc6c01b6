/* Creation, from the application's call to the completion of its request. */
#include "base/descriptor.h"
#include "base/handle.h"
#include "core/comm/split.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The meeting knows who is missing, so a rank that has reached it gives it a moment to say. */
#define GRACE_FOR_THE_MEETING SECOND

/* ---- On the loop ---- */

void comm_fail_setup(gyre_comm *comm, const struct error *error)
{
    struct team *team = &comm->team;
    struct error cause;
    int culprit = split_rank_to_blame(comm, error->peer == NO_PEER ? team->rank : error->peer);
    error_blame(&cause, error->status, culprit, "%s cannot %s \"%s\": %s",
                member_describe(&comm->self, team->rank).text,
                comm->phase == PHASE_WORKING ? "finish a set-up call on" : "create", team->name,
                error->text);
    team_fail(team, &cause);
}

void comm_send_errand(gyre_comm *comm, void (*run)(struct errand *),
                      void (*then)(struct loop_task *))
{
    comm->errand_out = true;
    errand_send(&comm->errand, run, then);
}

gyre_comm *comm_errand_returned(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, errand.task);
    comm->errand_out = false;
    if (!team_has_failed(&comm->team))
        return comm;
    end_if_quiet(comm);
    return NULL;
}

void comm_settle(gyre_comm *comm, const struct error *error)
{
    struct shrink *shrink = comm->shrink;
    if (!shrink) {
        errand_finish_request(&comm->errand, error);
        return;
    }
    comm->shrink = NULL;
    comm->errand.request = NULL;
    shrink_on_settled(shrink, error);
}

static enum trace_path path_to(const gyre_comm *comm, int peer, gyre_memory memory)
{
    if (peer == comm->team.rank)
        return TRACE_PATH_SELF;
    if (memory == GYRE_GPU && comm->vigil.relay.direct >> peer & 1)
        return TRACE_PATH_DIRECT;
    if (memory == GYRE_GPU)
        return comm->team.geometry.island >> peer & 1 ? TRACE_PATH_PEER : TRACE_PATH_RELAY;
    for (enum trace_path path = TRACE_PATH_SHM; path <= TRACE_PATH_TCP; path++) {
        if (strcmp(comm->peers[peer].transport->name, trace_path_name(path)) == 0)
            return path;
    }
    return TRACE_PATH_UNKNOWN;
}

void comm_on_formed(gyre_comm *comm)
{
    for (int rank = 0; rank < comm->team.size; rank++) {
        recorder_set_path(comm->team.recorder, GYRE_HOST, rank, path_to(comm, rank, GYRE_HOST));
        if (comm->gpu_refusal.status == GYRE_OK)
            recorder_set_path(comm->team.recorder, GYRE_GPU, rank, path_to(comm, rank, GYRE_GPU));
    }
    if (!team_open(&comm->team))
        return;
    comm->phase = PHASE_WORKING;
    loop_timer_stop(&comm->deadline_timer);
    join_stop(comm, NULL);
    door_close(&comm->shm_door); /* so that a killed job leaves no file */
    lookout_start(&comm->lookout, &comm->lane);
    comm_settle(comm, NULL);
}

bool comm_is_lagging(const void *context, int rank)
{
    const gyre_comm *comm = context;
    const struct peer *peer = &comm->peers[rank];
    if (comm->phase == PHASE_CONNECTING)
        return rank != comm->team.rank && !peer->transport;
    /* Until this rank has voted, it is the one that holds things up. */
    return comm->agreement.voted ? peer->votes < comm->agreement.vote_count
                                 : rank == comm->team.rank;
}

static void on_deadline(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, deadline_timer);
    struct loop *loop = comm->team.loop;
    if (comm->phase == PHASE_JOINING && comm->join.wire && timer->due == comm->deadline) {
        loop_timer_start(loop, timer, loop_now(loop) + GRACE_FOR_THE_MEETING, on_deadline);
    } else if (comm->phase == PHASE_JOINING) {
        join_on_deadline(comm);
    } else {
        struct error error;
        int first;
        struct phrase lagging = ranks_describe(comm->team.size, comm_is_lagging, comm, &first);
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
    loop_timer_start(comm->team.loop, &comm->deadline_timer, comm->deadline, on_deadline);
}

void comm_start_polling(gyre_comm *comm)
{
    list_append(&comm->runtime->comms, &comm->listed);
    lane_start(&comm->lane);
    post_start(&comm->post);
    dock_start(&comm->dock);
    vigil_start(&comm->vigil);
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

static gyre_status find_venue(gyre_comm *comm, const gyre_comm_spec *spec, bool hosting,
                              struct error *error)
{
    struct join *join = &comm->join;
    if (spec->id)
        return venue_from_id(&join->venue, spec->id, &comm->self.identity, error);
    if (!spec->address) /* a rank alone needs none */
        return GYRE_OK;
    if (venue_from_address(&join->venue, spec, comm->team.config, hosting, error) != GYRE_OK)
        return error->status;
    if (venue_resolve(&join->venue, &join->obstacle) <= GYRE_PENDING)
        return GYRE_OK;
    *error = join->obstacle;
    return error->status;
}

static gyre_status open_gpu(gyre_comm *comm, const struct gpu *parent, struct error *error)
{
    struct gpu_facts facts;
    descriptor_guard_begin();
    gyre_status status = gpu_open(&comm->team.gpu, parent, &facts, error);
    descriptor_guard_end();
    if (status != GYRE_OK)
        return status;
    comm->team.signals = gpu_signals_of(comm->team.gpu);
    comm->self.gpu_processors = facts.processors;
    memcpy(comm->self.gpu_uuid, facts.uuid, GPU_UUID_BYTES);
    memcpy(comm->rdma.gpu_address, facts.pci_address, GPU_PCI_ADDRESS_BYTES);
    return vigil_open_logbook(&comm->vigil, error);
}

static gyre_status prepare(gyre_comm *comm, const gyre_comm_spec *spec, const gyre_comm *parent,
                           struct error *error)
{
    struct team *team = &comm->team;
    comm->self = (struct member){.identity = comm->runtime->net.identity,
                                 .former = parent ? parent->team.rank : NO_PEER,
                                 .shm_forced = team->config->transport == TRANSPORT_SHM,
                                 .wants_rdma = comm->runtime->net.wants_rdma,
                                 .liveness = parent ? parent->terms.liveness
                                                    : clock_from_ms(spec->liveness_ms),
                                 .scratch = parent ? parent->terms.scratch : spec->scratch_bytes,
                                 .gpu_scratch = team->config->gpu_scratch,
                                 .gpu_blocks = parent ? parent->self.gpu_blocks : 0};
    if (parent)
        comm->self.first = parent->team.members[parent->team.rank].first;
    randombytes_buf(comm->self.door, sizeof comm->self.door);

    team->handle = handle_open(HANDLE_COMM, comm);
    comm->peers = calloc((size_t)spec->size, sizeof *comm->peers);
    team->wires = (struct wire **)calloc((size_t)spec->size, sizeof(struct wire *));
    team->leavers = calloc((size_t)spec->size, sizeof *team->leavers);
    team->recorder = recorder_create(spec->size, tracing_hurry, comm->runtime->tracer);
    if (!team->handle || !comm->peers || !team->wires || !team->leavers || !team->recorder)
        return error_no_memory(error);
    for (int rank = 0; rank < spec->size; rank++) {
        comm->peers[rank] = (struct peer){.comm = comm, .rank = rank, .region = REGION_NONE};
        team->leavers[rank] = rank;
    }
    if (mailbox_init(&comm->mailbox, team, error) != GYRE_OK)
        return error->status;
    lane_init(&comm->lane, &comm->mailbox);
    post_init(&comm->post, &comm->mailbox, peers_connect_self);
    dock_init(&comm->dock, &comm->post);
    vigil_init(&comm->vigil, team);
    watches_init(&comm->watches, team);
    const struct gpu *inherited = parent ? parent->team.gpu : NULL;
    if ((spec->use_gpu || inherited) && open_gpu(comm, inherited, error) != GYRE_OK)
        return error->status;
    if (team->gpu && !inherited)
        gpu_hold_streams(team->gpu, clock_from_ms(spec->hold_ms));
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
    comm->agreement.region = REGION_NONE;
    list_init(&comm->parts);
    comm->council = (struct council){.team = &comm->team, .net = &runtime->net};
    comm->team = (struct team){.loop = runtime->net.loop,
                               .config = runtime->config,
                               .serial = ++serials,
                               .rank = spec->rank == GYRE_ANY_RANK ? spec->size - 1 : spec->rank,
                               .size = spec->size,
                               .on_failure = end_on_failure,
                               .free = end_free,
                               .holds = 1,
                               .status = GYRE_PENDING};
    pthread_mutex_init(&comm->team.lock, NULL);
    (void)snprintf(comm->team.name, sizeof comm->team.name, "%s", spec->name);
    memcpy(comm->full_name, comm->team.name, sizeof comm->full_name);
    if (prepare(comm, spec, parent, error) == GYRE_OK)
        return comm;
    end_free(&comm->team);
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
    gyre_request *request = request_open(stack, &setup_kind, &comm->team, opts, error);
    if (!request)
        return NULL;
    comm->errand = (struct errand){.request = request, .caller = pthread_self()};
    comm_count_in(comm);
    request_accept(request, opts);
    if (request != stack)
        *created = comm->team.handle;
    return request;
}

gyre_status comm_await(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                       struct error *error)
{
    gyre_status status = request_await(stack, error);
    if (status == GYRE_OK)
        *created = comm->team.handle;
    else
        comm_destroy(comm);
    return status;
}

gyre_status comm_go_to_meeting(gyre_comm *comm, const gyre_comm_spec *spec, gyre_comm **created,
                               const gyre_opts *opts, struct error *error)
{
    struct team *team = &comm->team;
    const struct venue *former = comm->split.parent ? &comm->split.parent->join.venue : NULL;
    gyre_request stack, *request = NULL;
    comm->deadline = deadline_after(team->loop, opts_timeout(opts, team->config->create_timeout));
    if (venue_choose_listener(&comm->join.venue, spec->listen, former, team->config, error) !=
            GYRE_OK ||
        !(request = comm_accept(comm, &stack, created, opts, error))) {
        team_drop(team);
        return error->status;
    }
    if (comm->split.parent)
        team_hold(&comm->split.parent->team);
    loop_post(team->loop, &comm->starting, start);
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
    if (find_venue(comm, spec, placed.rank == 0, error) == GYRE_OK)
        return comm_go_to_meeting(comm, spec, created, opts, error);
    team_drop(&comm->team);
    return error->status;
}
