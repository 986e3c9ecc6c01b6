#include "core/comm/comm.h"

#include "core/comm/graph.h"

#include <stdlib.h>

#define GRACE_FOR_THE_TREE SECOND

int comm_rank_to_blame(const gyre_comm *comm, int rank)
{
    bool is_part = comm->parent && !comm->incumbents && comm->cstate.members;
    return is_part ? comm->cstate.members[rank].former : rank;
}

bool comm_connects_on_use(const gyre_comm *comm, int rank)
{
    const struct comm_state *cstate = &comm->cstate;
    return cstate->is_sparse && rank != cstate->rank &&
           !graph_joins(cstate->size, cstate->rank, rank) &&
           !members_may_share_memory(&cstate->members[cstate->rank], &cstate->members[rank]);
}

/* A rank that fails only because another has left says goodbye too, in that one's name. Slower
 * ranks can then still finish the collectives that both had completed. */
bool comm_is_leaving(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    return comm_state_has_failed(cstate) &&
           (cstate->left_cleanly ||
            (cstate->cause.status == GYRE_ERR_CLOSED && atomic_load(&cstate->opened)));
}

void comm_fail_setup(gyre_comm *comm, const struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    struct error cause;
    int culprit = comm_rank_to_blame(comm, error->peer == NO_PEER ? cstate->rank : error->peer);
    error_blame(&cause, error->status, culprit, "%s cannot %s \"%s\": %s",
                member_describe(&comm->self, cstate->rank).text,
                comm->phase == PHASE_WORKING ? "finish a set-up call on" : "create", cstate->name,
                error->text);
    comm_state_fail(cstate, &cause);
}

static void run_app_work(struct app_work *app_work)
{
    gyre_comm *comm = container_of(app_work, gyre_comm, app_work);
    comm->app_work_run(comm);
}

static void on_app_work_returned(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, app_work.task);
    comm->app_work_out = false;
    (comm_state_has_failed(&comm->cstate) ? comm->events->drained : comm->app_work_then)(comm);
}

void comm_send_app_work(gyre_comm *comm, comm_step *run, comm_step *then)
{
    comm->app_work_out = true;
    comm->app_work_run = run;
    comm->app_work_then = then;
    app_work_send(&comm->app_work, run_app_work, on_app_work_returned);
}

void comm_on_wire_closed(void *context)
{
    gyre_comm *comm = context;
    comm->open_wires--;
    comm->events->drained(comm);
}

/* ---- Deadlines ---- */

uint64_t comm_setup_deadline(const gyre_comm *comm, const gyre_opts *opts)
{
    return deadline_after(comm->cstate.loop,
                          opts_timeout(opts, comm->cstate.config->create_timeout));
}

static bool is_lagging(const gyre_comm *comm, const struct peer *peer)
{
    if (comm->phase == PHASE_CONNECTING)
        return peer->rank != comm->cstate.rank && !peer->transport;
    /* Until this rank has voted, it is the one that holds things up. */
    if (!comm->agreement.voted)
        return peer->rank == comm->cstate.rank;
    bool is_awaited =
        !comm->cstate.is_sparse ||
        (comm->agreement.is_passed_up ? peer->rank == graph_parent(comm->cstate.rank)
                                      : graph_parent(peer->rank) == comm->cstate.rank);
    return is_awaited && peer->votes < comm->agreement.vote_count;
}

struct rank_set comm_lagging(const gyre_comm *comm)
{
    struct rank_set lagging = {0};
    for_each_contact (rank, &comm->cstate) {
        if (is_lagging(comm, &comm->peers[rank]))
            rank_set_add(&lagging, rank);
    }
    return lagging;
}

static void on_deadline(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, deadline_timer);
    /* A vote along the tree shows only the way to the rank at fault, so that one may speak first.
     */
    if (comm->cstate.is_sparse && comm->agreement.voted && !comm->has_grace) {
        comm->has_grace = true;
        loop_timer_after(comm->cstate.loop, timer, GRACE_FOR_THE_TREE, on_deadline);
        return;
    }
    struct rank_set lagging = comm_lagging(comm);
    struct error error;
    error_blame(&error, GYRE_ERR_TIMEOUT, rank_set_first(&lagging),
                comm->phase == PHASE_CONNECTING
                    ? "time ran out with no connection to %s; check firewalls, "
                      "GYRE_INTERFACE and spec.listen"
                    : "time ran out waiting for set-up work at %s, which needs its request "
                      "waited on or its queue drained",
                rank_set_describe(&lagging).text);
    comm_fail_setup(comm, &error);
}

void comm_start_deadline(gyre_comm *comm)
{
    comm->has_grace = false;
    loop_timer_start(comm->cstate.loop, &comm->deadline_timer, comm->deadline, on_deadline);
}

/* ---- The member table ---- */

static void count_cores(struct comm_state *cstate)
{
    const struct identity *ours = &cstate->members[cstate->rank].identity;
    uint64_t cores[COUNT_OF(ours->cores)] = {0};
    int ranks = 0, count = 0;
    for (int rank = 0; rank < cstate->size; rank++) {
        const struct identity *theirs = &cstate->members[rank].identity;
        if (theirs->kernel != ours->kernel)
            continue;
        ranks++;
        for (size_t i = 0; i < COUNT_OF(cores); i++)
            cores[i] |= theirs->cores[i];
    }
    for (size_t i = 0; i < COUNT_OF(cores); i++)
        count += __builtin_popcountll(cores[i]);
    cstate->crowded = ranks > count;
    cstate->spare_core = 2 * ranks <= count;
    if (cstate->crowded)
        loop_set_crowded(cstate->loop);
    if (count < 4 * ranks) /* with fewer, they slow the ranks down */
        loop_set_no_spare_cores(cstate->loop);
}

gyre_status comm_study_members(gyre_comm *comm, struct error *error)
{
    struct comm_state *cstate = &comm->cstate;
    uint64_t *hosts = calloc((size_t)cstate->size, sizeof *hosts);
    if (!hosts)
        return error_no_memory(error);
    struct member *terms = &comm->terms;
    *terms = comm->self;
    for (int rank = 0; rank < cstate->size; rank++) {
        const struct member *member = &cstate->members[rank];
        hosts[rank] = member->identity.host;
        terms->liveness = least(terms->liveness, member->liveness);
        terms->scratch = least(terms->scratch, member->scratch);
        terms->gpu_scratch = least(terms->gpu_scratch, member->gpu_scratch);
    }
    count_cores(cstate);
    gyre_status status = layout_init(&cstate->layout, hosts, cstate->size, error);
    free(hosts);
    return status;
}
