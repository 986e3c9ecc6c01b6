#include "core/comm/tracing.h"

#include "base/wait.h"
#include "core/comm/paths/paths.h"

#include <stdio.h>
#include <stdlib.h>

/* Its multiples are the same moments for all of a host's ranks, so where the work takes a core from
 * one of them it does so from all at once, and they lose the time only once. */
#define TRACE_PERIOD (20 * MILLISECOND)
#define DISK_POLL MILLISECOND
#define FINISH_TIMEOUT (2 * SECOND)

/* A process is one rank, unless it has several of one communicator. */
struct traced_rank {
    struct list node;
    struct trace_file *file;
    pthread_t creator;
    uint64_t world;
    int rank, size;
    uint64_t processes[]; /* of the world's members */
};

struct tracer {
    struct loop *loop;

    /* Shared. */
    atomic_bool due, ending;
    _Atomic uint32_t asked, flushed;

    /* The loop's. */
    struct loop_task starting;
    struct loop_poller poller;
    struct loop_timer timer;
    struct list ranks;
};

/* ---- Writing ---- */

static void on_timer(struct loop_timer *timer)
{
    atomic_store(&container_of(timer, struct tracer, timer)->due, true);
}

static bool tracer_poll(struct loop_poller *poller)
{
    struct tracer *tracer = container_of(poller, struct tracer, poller);
    if (!atomic_load(&tracer->due))
        return false;
    atomic_store(&tracer->due, false);
    uint32_t asked = atomic_load(&tracer->asked);
    bool ending = atomic_load(&tracer->ending), flushed = true;
    enum trace_pace pace = PACE_RESTING;
    list_for_each (rank, &tracer->ranks, struct traced_rank, node) {
        pace = (enum trace_pace)greatest(pace, trace_file_work(rank->file, asked, ending));
        flushed &= trace_file_has_flushed(rank->file, asked);
    }
    if (flushed && atomic_exchange(&tracer->flushed, asked) != asked)
        word_wake(&tracer->flushed);

    uint64_t now = loop_now(tracer->loop);
    if (pace == PACE_WORKING)
        atomic_store(&tracer->due, true);
    else if (!list_empty(&tracer->ranks))
        loop_timer_start(tracer->loop, &tracer->timer,
                         pace == PACE_WAITING ? now + DISK_POLL : round_up(now + 1, TRACE_PERIOD),
                         on_timer);
    return pace == PACE_WORKING;
}

static uint64_t tracer_arm(struct loop_poller *poller)
{
    return atomic_load(&container_of(poller, struct tracer, poller)->due) ? 0 : NEVER;
}

void tracing_hurry(void *argument)
{
    struct tracer *tracer = argument;
    atomic_store(&tracer->due, true);
    loop_wake(tracer->loop);
}

void tracing_flush(struct runtime *runtime, uint64_t deadline)
{
    struct tracer *tracer = runtime->tracer;
    uint32_t asked = atomic_fetch_add(&tracer->asked, 1) + 1;
    tracing_hurry(tracer);
    for (uint32_t flushed; (int32_t)((flushed = atomic_load(&tracer->flushed)) - asked) < 0 &&
                           clock_now() < deadline;)
        word_sleep(&tracer->flushed, flushed, deadline);
}

/* ---- The tracer's life ---- */

static void start(struct loop_task *task)
{
    struct tracer *tracer = container_of(task, struct tracer, starting);
    loop_add_poller(tracer->loop, &tracer->poller);
}

gyre_status tracing_start(struct runtime *runtime, struct error *error)
{
    if (!runtime->config->trace[0])
        return GYRE_OK;
    struct tracer *tracer = calloc(1, sizeof *tracer);
    if (!tracer)
        return error_no_memory(error);
    tracer->loop = runtime->net.loop;
    tracer->poller = (struct loop_poller){.poll = tracer_poll, .arm = tracer_arm};
    list_init(&tracer->ranks);
    loop_post(tracer->loop, &tracer->starting, start);
    runtime->tracer = tracer;
    return GYRE_OK;
}

void tracing_finish(struct runtime *runtime)
{
    if (!runtime->tracer)
        return;
    atomic_store(&runtime->tracer->ending, true);
    tracing_flush(runtime, clock_now() + FINISH_TIMEOUT);
}

void tracing_free(struct runtime *runtime)
{
    if (!runtime->tracer)
        return;
    list_for_each (rank, &runtime->tracer->ranks, struct traced_rank, node) {
        trace_file_free(rank->file);
        free(rank);
    }
    free(runtime->tracer);
    runtime->tracer = NULL;
}

/* ---- Who is who ---- */

static uint64_t process_of(const struct member *member)
{
    return member->identity.network ^ (uint64_t)member->identity.pid << 32;
}

static int32_t world_rank(const gyre_comm *comm, int rank)
{
    const struct lineage *lineage = comm->lineage;
    const struct traced_rank *own = lineage->rank;
    const struct member *member = &comm->cstate.members[rank];
    if (rank == comm->cstate.rank)
        return own->rank;
    if (comm_state_token(&comm->cstate) == own->world)
        return rank;
    if (lineage->parent_ranks && member->former >= 0 && member->former < lineage->parent_size)
        return lineage->parent_ranks[member->former];
    int32_t found = TRACE_NO_RANK, matches = 0;
    for (int32_t candidate = 0; candidate < own->size; candidate++) {
        if (own->processes[candidate] == process_of(member) && candidate != own->rank) {
            found = candidate;
            matches++;
        }
    }
    return matches == 1 ? found : TRACE_NO_RANK;
}

void tracing_descend(gyre_comm *comm, const gyre_comm *parent, enum trace_origin origin)
{
    const struct lineage *theirs = parent->lineage;
    if (!theirs->rank)
        return;
    int size = parent->cstate.size;
    int32_t *ranks = calloc((size_t)size, sizeof *ranks);
    for (int rank = 0; ranks && rank < size; rank++)
        ranks[rank] = world_rank(parent, rank);
    *comm->lineage = (struct lineage){.rank = theirs->rank,
                                      .origin = origin,
                                      .parent = theirs->number ? theirs->number : theirs->parent,
                                      .parent_ranks = ranks,
                                      .parent_size = size};
}

/* Of the ranks that are not in the communicator yet, the one that it most likely belongs to. */
static struct traced_rank *find_rank(const struct tracer *tracer, const gyre_comm *comm)
{
    struct traced_rank *best = NULL;
    int best_score = -1;
    list_for_each (rank, &tracer->ranks, struct traced_rank, node) {
        int score = 2 * (pthread_equal(rank->creator, comm->app_work.caller) != 0) +
                    (rank->rank == comm->cstate.rank);
        if (score > best_score && !trace_file_has(rank->file, comm_state_token(&comm->cstate))) {
            best = rank;
            best_score = score;
        }
    }
    return best;
}

static struct traced_rank *add_rank(struct tracer *tracer, const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    const struct identity *identity = &comm->self.identity;
    struct trace_rank head = {
        comm_state_token(cstate), identity->host, identity->kernel, cstate->rank, cstate->size,
        .pid = identity->pid};
    (void)snprintf(head.hostname, sizeof head.hostname, "%s", identity->hostname);
    (void)snprintf(head.version, sizeof head.version, "%d.%d.%d", GYRE_VERSION_MAJOR,
                   GYRE_VERSION_MINOR, GYRE_VERSION_PATCH);
    struct traced_rank *added = calloc(1, sizeof *added + (size_t)cstate->size * sizeof(uint64_t));
    if (!added || !(added->file = trace_file_create(&head))) {
        free(added);
        return NULL;
    }
    added->creator = comm->app_work.caller;
    added->world = head.job;
    added->rank = cstate->rank;
    added->size = cstate->size;
    for (int rank = 0; rank < cstate->size; rank++)
        added->processes[rank] = process_of(&cstate->members[rank]);
    list_append(&tracer->ranks, &added->node);
    atomic_store(&tracer->due, true);
    return added;
}

static uint32_t add_communicator(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    void *members = calloc((size_t)cstate->size, sizeof(int32_t));
    if (!members)
        return 0;
    for (int rank = 0; rank < cstate->size; rank++)
        trace_set_member(members, rank, world_rank(comm, rank));
    struct trace_communicator communicator = {.parent = comm->lineage->parent,
                                              .token = comm_state_token(cstate),
                                              .formed = clock_now(),
                                              .rank = cstate->rank,
                                              .size = cstate->size,
                                              .origin = (uint8_t)comm->lineage->origin,
                                              .members = members};
    memcpy(communicator.name, cstate->name, sizeof cstate->name);
    return trace_file_add(comm->lineage->rank->file, cstate->recorder, &communicator);
}

bool tracing_enrol(gyre_comm *comm)
{
    struct tracer *tracer = comm->runtime->tracer;
    struct lineage *lineage = comm->lineage;
    if (!tracer)
        return false;
    if (!lineage->rank && !(lineage->rank = find_rank(tracer, comm)))
        lineage->rank = add_rank(tracer, comm);
    if (!lineage->rank || !(lineage->number = add_communicator(comm)))
        log_write(LOG_WARN, "there is no memory to trace \"%s\"", comm->cstate.name);
    return lineage->rank && trace_file_needs_opening(lineage->rank->file);
}

void tracing_open_file(gyre_comm *comm)
{
    trace_file_open(comm->lineage->rank->file, comm->cstate.config->trace,
                    strcmp(loop_name(comm->cstate.loop), "uring") == 0);
}

struct trace_file *tracing_file_of(const gyre_comm *comm)
{
    return comm->lineage->rank ? comm->lineage->rank->file : NULL;
}

enum trace_path tracing_path_to(const gyre_comm *comm, int peer, gyre_memory memory)
{
    const char *name = paths_name_to(comm, peer, memory);
    for (enum trace_path path = TRACE_PATH_SELF; path < TRACE_PATHS; path++) {
        if (strcmp(name, trace_path_name(path)) == 0)
            return path;
    }
    return TRACE_PATH_UNKNOWN;
}

void tracing_record_paths(gyre_comm *comm)
{
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        recorder_set_path(comm->cstate.recorder, GYRE_HOST, rank,
                          tracing_path_to(comm, rank, GYRE_HOST));
        if (comm->gpu_refusal.status == GYRE_OK)
            recorder_set_path(comm->cstate.recorder, GYRE_GPU, rank,
                              tracing_path_to(comm, rank, GYRE_GPU));
    }
}
