#include "core/comm/shrink/shrink.h"

#include "core/comm/create.h"
#include "core/comm/destroy.h"
#include "core/comm/lifecycle.h"
#include "core/comm/tracing.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FRUITLESS_ROUNDS = 3 /* that fail although they lose no rank */
};

struct shrink {
    /* Fixed by the call. */
    gyre_comm *origin; /* the request holds it */
    gyre_comm **result;
    int quorum;
    uint64_t deadline;
    char name[COMM_NAME_BYTES];
    int incumbents; /* of the origin's ranks, those that were in its own parent */

    /* The loop's, and `app_work`'s while that is out. */
    struct app_work app_work;
    struct loop_poller poller;
    struct comm_creator creator; /* of `next` */
    gyre_comm *parent;           /* the origin, or a communicator of ours that did not form */
    gyre_comm *next;             /* NULL while it is being made */
    bool app_work_out;
    struct proposal proposal; /* its counts are the origin's in every round */
    struct error outcome;     /* of `app_work` */
    struct error stop;        /* why this rank gives up, in the origin's ranks */
    bool peer_began;          /* the parent is to be the result */
    int fruitless_rounds;
};

/* What a rank of the parent is in the origin. */
static int original_rank(const struct shrink *shrink, int rank)
{
    return shrink->parent == shrink->origin ? rank : shrink->parent->cstate.members[rank].former;
}

static void replace_parent(struct shrink *shrink, gyre_comm *parent)
{
    if (shrink->parent != shrink->origin)
        comm_destroy(shrink->parent);
    shrink->parent = parent;
}

static void finish(struct shrink *shrink, const struct error *error)
{
    gyre_comm *origin = shrink->origin;
    replace_parent(shrink, origin);
    origin->consensus.superseded = false;
    if (!error && !comm_state_has_failed(&origin->cstate)) /* it lives on, with all its ranks */
        origin->consensus.shut_out = (struct rank_set){0};
    loop_remove_poller(origin->cstate.loop, &shrink->poller);
    atomic_store(&origin->shrinking, false);
    app_work_finish_request(&shrink->app_work, error);
    free(shrink);
}

/* To the others this is one more lost rank, whatever its reason. */
static void give_up(struct shrink *shrink)
{
    struct comm_state *cstate = &shrink->next->cstate;
    struct error notice;
    error_blame(&notice, GYRE_ERR_PEER_LOST, cstate->rank, "%s gave up: %s",
                comm_state_who(&shrink->origin->cstate, shrink->origin->cstate.rank).text,
                shrink->stop.text);
    consensus_end(&shrink->parent->consensus, &notice);
    comm_state_fail(cstate, &notice);
}

static void stop_for_own_trouble(struct shrink *shrink, const struct error *trouble)
{
    const struct comm_state *origin = &shrink->origin->cstate;
    error_blame(&shrink->stop, trouble->status, origin->rank, "%s cannot shrink \"%s\": %s",
                comm_state_who(origin, origin->rank).text, origin->name, trouble->text);
}

/* ---- The quorum ---- */

static bool is_majority(int left, bool has_lowest, int size)
{
    return 2 * left + has_lowest > size;
}

/* A growth may have failed for some of the old ranks, which then shrink the old communicator. Until
 * a collective has ruled that out, a quorum has to be one of the old communicator too. */
static gyre_status check_incumbents(const struct shrink *shrink, const struct rank_set *out,
                                    struct error *error)
{
    const struct comm_state *origin = &shrink->origin->cstate;
    bool is_proved = shrink->proposal.successes[GYRE_HOST] || shrink->proposal.successes[GYRE_GPU];
    int incumbents = shrink->incumbents, left = 0;
    bool has_lowest = false;
    if (is_proved || incumbents == 0 || incumbents == origin->size)
        return GYRE_OK;
    for (int rank = 0; rank < shrink->parent->cstate.size; rank++) {
        int former = origin->members[original_rank(shrink, rank)].former;
        left += !rank_set_has(out, rank) && former != NO_PEER;
        has_lowest |= !rank_set_has(out, rank) && former == 0;
    }
    if (is_majority(left, has_lowest, incumbents))
        return GYRE_OK;
    return error_set(error, GYRE_ERR_NO_QUORUM,
                     "\"%s\" has only just grown, and at most %d of its %d old ranks are left with "
                     "rank %d; the others may have gone on as before the growth, so lower "
                     "spec.quorum only if they cannot",
                     origin->name, left, incumbents, origin->rank);
}

static gyre_status check_quorum(void *owner, const struct rank_set *out, struct error *error)
{
    const struct shrink *shrink = owner;
    const struct comm_state *origin = &shrink->origin->cstate;
    int left = rank_without(out, shrink->parent->cstate.size);
    bool has_lowest = !rank_set_has(out, 0) && original_rank(shrink, 0) == 0;
    if (shrink->quorum ? left >= shrink->quorum : is_majority(left, has_lowest, origin->size))
        return shrink->quorum ? GYRE_OK : check_incumbents(shrink, out, error);
    return error_set(
        error, GYRE_ERR_NO_QUORUM,
        "at most %d of the %d ranks of \"%s\" are left with rank %d, which is %s; the "
        "others may have gone on without them, so lower spec.quorum only if they cannot",
        left, origin->size, origin->name, origin->rank,
        shrink->quorum ? "less than the quorum" : "no majority, nor half with rank 0");
}

/* ---- The consensus's news ---- */

/* All ranks can work out the new names, and no other decision gives the same. */
static void digest(const struct proposal *decision, int size, uint8_t mask[ENDPOINT_NAME_BYTES])
{
    HEAD_WRITER(seed);
    write_bytes(&seed, decision->out.bits, divide_up((size_t)size, 8));
    write_u64(&seed, decision->nonce);
    write_bytes(&seed, decision->successes, sizeof decision->successes);
    crypto_generichash(mask, ENDPOINT_NAME_BYTES, seed.start, writer_size(&seed), NULL, 0);
}

static gyre_status make_table(struct shrink *shrink, const struct proposal *decision,
                              struct error *error)
{
    const struct comm_state *parent = &shrink->parent->cstate;
    gyre_comm *comm = shrink->next;
    struct member *members = calloc((size_t)parent->size, sizeof *members), *member = members;
    int own = rank_without(&decision->out, parent->rank);
    int size = rank_without(&decision->out, parent->size);
    comm_state_renumber(&comm->cstate, own, size); /* first, as a failure names this rank by it */
    if (!members)
        return error_no_memory(error);
    uint8_t mask[ENDPOINT_NAME_BYTES];
    digest(decision, parent->size, mask);
    for (int rank = 0; rank < parent->size; rank++) {
        if (rank_set_has(&decision->out, rank))
            continue;
        *member = parent->members[rank];
        member->former = original_rank(shrink, rank);
        for (size_t i = 0; i < sizeof mask; i++)
            member->endpoint[i] ^= mask[i];
        member++;
    }
    comm->cstate.members = members;
    comm->self = members[own];
    return size > 1 ? lifecycle_listen_beside(comm, shrink->parent, error) : GYRE_OK;
}

static void on_decided(void *owner, const struct proposal *decision)
{
    struct shrink *shrink = owner;
    struct error error;
    for (int rank = 0; rank < shrink->parent->cstate.size; rank++) {
        if (rank_set_has(&decision->out, rank))
            rank_set_add(&shrink->origin->consensus.shut_out, original_rank(shrink, rank));
    }
    memcpy(shrink->next->resume_point, decision->successes, sizeof decision->successes);
    if (make_table(shrink, decision, &error) != GYRE_OK) {
        stop_for_own_trouble(shrink, &error);
        comm_fail_setup(shrink->next, &error);
    }
}

static void on_ready(void *owner)
{
    gyre_comm *comm = ((struct shrink *)owner)->next;
    if (!comm_state_has_failed(&comm->cstate))
        comm->events->table_known(comm);
}

static void on_spoilt(void *owner, const struct error *error)
{
    comm_state_fail(&((struct shrink *)owner)->next->cstate, error);
}

static void on_failed(void *owner, const struct error *error)
{
    struct shrink *shrink = owner;
    if (error_is_shortage(error))
        stop_for_own_trouble(shrink, error);
    else
        shrink->stop = *error;
    if (error->status == GYRE_ERR_EXCLUDED)
        shrink->stop.peer = shrink->origin->cstate.rank;
    give_up(shrink);
}

static void on_peer_began(void *owner)
{
    struct shrink *shrink = owner;
    shrink->peer_began = true;
    comm_state_leave(&shrink->next->cstate);
}

static void on_connected(struct comm_creator *creator, const struct error *error)
{
    consensus_end(&container_of(creator, struct shrink, creator)->parent->consensus, error);
}

/* ---- A round ---- */

static gyre_status count_successes(gyre_comm *comm, uint64_t *successes, struct error *error)
{
    bool has_gpu_queue = atomic_load(&comm->cstate.opened) && comm->gpu_refusal.status == GYRE_OK;
    successes[GYRE_HOST] = atomic_load(&comm->coll_queue.successes);
    return has_gpu_queue ? gpu_count_successes(comm->cstate.gpu, &successes[GYRE_GPU], error)
                         : GYRE_OK;
}

static void make_next(struct app_work *app_work)
{
    struct shrink *shrink = container_of(app_work, struct shrink, app_work);
    gyre_comm *parent = shrink->parent;
    struct error *error = &shrink->outcome;
    if (parent == shrink->origin &&
        count_successes(parent, shrink->proposal.successes, error) != GYRE_OK)
        return;
    gyre_comm_spec spec = {
        .rank = parent->cstate.rank, .size = parent->cstate.size, .name = shrink->name};
    shrink->next = comm_allocate(parent->runtime, &spec, parent, error);
    if (shrink->next)
        tracing_descend(shrink->next, shrink->origin, TRACE_SHRUNK);
}

static void on_made(struct loop_task *task)
{
    static const struct consensus_handler handler = {.check_quorum = check_quorum,
                                                     .decided = on_decided,
                                                     .ready = on_ready,
                                                     .spoilt = on_spoilt,
                                                     .failed = on_failed,
                                                     .peer_began = on_peer_began};

    struct shrink *shrink = container_of(task, struct shrink, app_work.task);
    gyre_comm *comm = shrink->next, *parent = shrink->parent;
    shrink->app_work_out = false;
    if (!comm) {
        stop_for_own_trouble(shrink, &shrink->outcome);
        finish(shrink, &shrink->stop);
        return;
    }
    comm->creator = &shrink->creator;
    comm->app_work =
        (struct app_work){.request = shrink->app_work.request, .caller = shrink->app_work.caller};
    comm->deadline = shrink->deadline;
    comm->full_size = parent->full_size;
    memcpy(comm->full_name, parent->full_name, sizeof comm->full_name);
    comm->terms = parent->terms;
    comm->root_address = parent->root_address;
    comm_count_in(comm);
    lifecycle_start(comm);
    if (shrink->stop.status != GYRE_OK) {
        give_up(shrink);
        return;
    }
    for_each_contact (rank, &parent->cstate) {
        const struct peer *peer = &parent->peers[rank];
        if (peer->is_blamed || peer->is_unreached || liveness_is_overdue(&peer->liveness))
            rank_set_add(&parent->consensus.suspects, rank);
    }
    parent->consensus.handler = &handler;
    parent->consensus.owner = shrink;
    parent->consensus.liveness = parent->terms.liveness;
    consensus_begin(&parent->consensus, &shrink->proposal);
}

static void begin_round(struct shrink *shrink)
{
    shrink->next = NULL;
    shrink->app_work_out = true;
    app_work_send(&shrink->app_work, make_next, on_made);
}

/* A rank whose own trouble failed a round stays out of the next. */
static bool may_try_again(struct shrink *shrink, const struct error *error)
{
    const struct comm_state *failed = &shrink->next->cstate;
    bool is_own = error->peer == failed->rank && error->status != GYRE_ERR_PEER_LOST &&
                  error->status != GYRE_ERR_TIMEOUT;
    if (shrink->stop.status != GYRE_OK || !failed->members || is_own ||
        loop_now(failed->loop) >= shrink->deadline)
        return false;
    shrink->fruitless_rounds += failed->size == shrink->parent->cstate.size;
    return shrink->fruitless_rounds <= FRUITLESS_ROUNDS;
}

static void succeed(struct shrink *shrink, gyre_comm *comm)
{
    *shrink->result = comm->cstate.handle;
    finish(shrink, NULL);
}

static void hand_out_parent(struct shrink *shrink)
{
    gyre_comm *parent = shrink->parent;
    comm_destroy(shrink->next);
    shrink->parent = shrink->origin;
    parent->formed_elsewhere = true;
    succeed(shrink, parent);
}

static void fail(struct shrink *shrink, const struct error *error)
{
    const struct comm_state *failed = &shrink->next->cstate;
    struct error cause = *error;
    if (shrink->stop.status != GYRE_OK)
        cause = shrink->stop;
    else if (failed->members && cause.peer >= 0 && cause.peer < failed->size)
        cause.peer = failed->members[cause.peer].former;
    if (shrink->stop.status == GYRE_OK && cause.status != GYRE_ERR_TIMEOUT &&
        loop_now(failed->loop) >= shrink->deadline)
        error_blame(&cause, GYRE_ERR_TIMEOUT, cause.peer, "shrinking \"%s\" timed out after %s",
                    shrink->origin->cstate.name, cause.text);
    comm_destroy(shrink->next);
    finish(shrink, &cause);
}

static void on_formed(struct comm_creator *creator, const struct error *error)
{
    struct shrink *shrink = container_of(creator, struct shrink, creator);
    if (!error) {
        succeed(shrink, shrink->next);
    } else if (shrink->peer_began) {
        hand_out_parent(shrink);
    } else if (may_try_again(shrink, error)) {
        consensus_supersede(&shrink->origin->consensus);
        replace_parent(shrink, shrink->next);
        shrink->proposal.out = (struct rank_set){0};
        if (error_is_shortage(error) && error->peer >= 0 &&
            error->peer < shrink->parent->cstate.size)
            rank_set_add(&shrink->proposal.out, error->peer);
        shrink->proposal.held = false;
        begin_round(shrink);
    } else {
        fail(shrink, error);
    }
}

/* ---- Ending early ---- */

/* Once it is connecting, the new communicator keeps the deadline, and explains it better. */
static uint64_t time_left(const struct shrink *shrink)
{
    bool is_ours = shrink->app_work_out || shrink->next->phase == PHASE_JOINING;
    if (!is_ours || shrink->stop.status != GYRE_OK)
        return NEVER;
    return clock_until(loop_now(shrink->origin->cstate.loop), shrink->deadline);
}

static gyre_status find_reason_to_stop(const struct shrink *shrink, struct error *error)
{
    const struct comm_state *origin = &shrink->origin->cstate;
    if (shrink->origin->destroyed || atomic_load(&shrink->app_work.request->cancelled))
        return error_set(error, GYRE_ERR_CANCELLED, "rank %d cancelled the shrinking of \"%s\"",
                         origin->rank, origin->name);
    if (time_left(shrink) > 0)
        return GYRE_OK;
    const struct consensus *consensus = &shrink->parent->consensus;
    if (shrink->app_work_out || consensus->state == CONSENSUS_IDLE)
        return error_set(error, GYRE_ERR_TIMEOUT,
                         "shrinking \"%s\" timed out at rank %d; it needs its request waited on or "
                         "its queue drained",
                         origin->name, origin->rank);
    struct rank_set awaited = consensus_awaited(consensus);
    int first = rank_set_first(&awaited);
    return error_blame(
        error, GYRE_ERR_TIMEOUT, first == NO_PEER ? first : original_rank(shrink, first),
        "shrinking \"%s\" timed out waiting for %s; a rank that lives must call "
        "gyre_comm_shrink, destroy the communicator or be excluded",
        origin->name,
        first == NO_PEER ? "a rank that is not its neighbour" : rank_set_describe(&awaited).text);
}

static bool shrink_poll(struct loop_poller *poller)
{
    struct shrink *shrink = container_of(poller, struct shrink, poller);
    if (shrink->stop.status != GYRE_OK || find_reason_to_stop(shrink, &shrink->stop) == GYRE_OK)
        return false;
    if (!shrink->app_work_out)
        give_up(shrink);
    else if (app_work_recall(&shrink->app_work))
        finish(shrink, &shrink->stop);
    return true;
}

static uint64_t shrink_arm(struct loop_poller *poller)
{
    return shrink_poll(poller) ? 0 : time_left(container_of(poller, struct shrink, poller));
}

static void start(struct loop_task *task)
{
    struct shrink *shrink = container_of(task, struct shrink, app_work.task);
    loop_add_poller(shrink->origin->cstate.loop, &shrink->poller);
    begin_round(shrink);
}

/* ---- In the call ---- */

gyre_status comm_shrink(gyre_comm *parent, const gyre_shrink_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error)
{
    static const struct request_kind kind = {.help = app_work_run};

    struct comm_state *cstate = &parent->cstate;
    if (atomic_exchange(&parent->shrinking, true))
        return error_set(error, GYRE_ERR_BUSY,
                         "another gyre_comm_shrink of \"%s\" has yet to complete; wait for it",
                         cstate->name);
    struct shrink *shrink = malloc(sizeof *shrink);
    gyre_request stack, *request = shrink ? request_open(&stack, &kind, cstate, opts, error) : NULL;
    if (!request) {
        atomic_store(&parent->shrinking, false);
        if (!shrink)
            error_no_memory(error);
        free(shrink);
        return error->status;
    }
    *shrink = (struct shrink){.origin = parent,
                              .result = created,
                              .quorum = spec->quorum,
                              .deadline = comm_setup_deadline(parent, opts),
                              .app_work = {.request = request, .caller = pthread_self()},
                              .poller = {.poll = shrink_poll, .arm = shrink_arm},
                              .creator = {on_connected, on_formed},
                              .parent = parent,
                              .proposal.held = true};
    (void)snprintf(shrink->name, sizeof shrink->name, "%s", spec->name);
    for (int rank = 0; rank < cstate->size; rank++)
        shrink->incumbents += cstate->members[rank].former != NO_PEER;
    for (size_t i = 0; i < spec->exclude_count; i++)
        rank_set_add(&shrink->proposal.out, spec->exclude[i]);
    request_accept(request, opts);
    loop_post(cstate->loop, &shrink->app_work.task, start);
    return request_conclude(request, &stack, error);
}
