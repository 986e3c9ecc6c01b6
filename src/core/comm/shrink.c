/* Shrinking: the parent's council decides who is left, and they form a communicator from their old
 * entries. If a rank dies meanwhile that one fails, and is shrunk in its turn. But if it had formed
 * just in time for some rank, all the others are given it too, failed as it is. So the survivors'
 * applications all hold the same communicators, one after another. */
#include "core/comm/comm.h"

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
    char name[TEAM_NAME_BYTES];

    /* The loop's, and the errand's while that is out. */
    struct errand errand;
    struct loop_poller poller;
    gyre_comm *parent; /* the origin, or a communicator of ours that did not form */
    gyre_comm *next;   /* NULL while it is being made */
    bool errand_out;
    struct motion motion; /* its counts are the origin's in every round */
    struct error outcome; /* of the errand */
    struct error stop;    /* why this rank gives up, in the origin's ranks */
    bool summoned;        /* the parent is to be the result */
    int fruitless_rounds;
};

/* What a rank of the parent is in the origin. */
static int original_rank(const struct shrink *shrink, int rank)
{
    return shrink->parent == shrink->origin ? rank : shrink->parent->team.members[rank].former;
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
    origin->council.superseded = false;
    if (!error && !team_has_failed(&origin->team)) /* it lives on, with all its ranks */
        origin->council.shunned = (struct rank_set){0};
    loop_remove_poller(origin->team.loop, &shrink->poller);
    atomic_store(&origin->shrinking, false);
    errand_finish_request(&shrink->errand, error);
    free(shrink);
}

/* To the others this is one more lost rank, whatever its reason. */
static void give_up(struct shrink *shrink)
{
    struct team *team = &shrink->next->team;
    struct error notice;
    error_blame(&notice, GYRE_ERR_PEER_LOST, team->rank, "%s gave up: %s",
                team_who(&shrink->origin->team, shrink->origin->team.rank).text, shrink->stop.text);
    council_adjourn(&shrink->parent->council, &notice);
    team_fail(team, &notice);
}

static void stop_for_own_trouble(struct shrink *shrink, const struct error *trouble)
{
    const struct team *origin = &shrink->origin->team;
    error_blame(&shrink->stop, trouble->status, origin->rank, "%s cannot shrink \"%s\": %s",
                team_who(origin, origin->rank).text, origin->name, trouble->text);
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
    const struct team *origin = &shrink->origin->team;
    bool is_proved = shrink->motion.successes[GYRE_HOST] || shrink->motion.successes[GYRE_GPU];
    int incumbents = 0, left = 0;
    bool has_lowest = false;
    for (int rank = 0; rank < origin->size; rank++)
        incumbents += origin->members[rank].former != NO_PEER;
    if (is_proved || incumbents == 0 || incumbents == origin->size)
        return GYRE_OK;
    for (int rank = 0; rank < shrink->parent->team.size; rank++) {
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
    const struct team *origin = &shrink->origin->team;
    int left = 0;
    bool has_lowest = false;
    for (int rank = 0; rank < shrink->parent->team.size; rank++) {
        left += !rank_set_has(out, rank);
        has_lowest |= !rank_set_has(out, rank) && original_rank(shrink, rank) == 0;
    }
    if (shrink->quorum ? left >= shrink->quorum : is_majority(left, has_lowest, origin->size))
        return shrink->quorum ? GYRE_OK : check_incumbents(shrink, out, error);
    return error_set(
        error, GYRE_ERR_NO_QUORUM,
        "at most %d of the %d ranks of \"%s\" are left with rank %d, which is %s; the "
        "others may have gone on without them, so lower spec.quorum only if they cannot",
        left, origin->size, origin->name, origin->rank,
        shrink->quorum ? "less than the quorum" : "no majority, nor half with rank 0");
}

/* ---- The council's news ---- */

/* All ranks can work out the new names, and no other decision gives the same. */
static void rename_door(struct member *member, const struct motion *decision, int size)
{
    HEAD_WRITER(seed);
    write_bytes(&seed, member->door, DOOR_NAME_BYTES);
    write_bytes(&seed, decision->out.bits, divide_up((size_t)size, 8));
    write_u64(&seed, decision->nonce);
    write_u64(&seed, decision->successes[GYRE_HOST]);
    write_u64(&seed, decision->successes[GYRE_GPU]);
    crypto_generichash(member->door, DOOR_NAME_BYTES, seed.start, writer_size(&seed), NULL, 0);
}

static gyre_status make_table(struct shrink *shrink, const struct motion *decision,
                              struct error *error)
{
    const struct team *parent = &shrink->parent->team;
    gyre_comm *comm = shrink->next;
    struct member *members = calloc((size_t)parent->size, sizeof *members), *member = members;
    int own = rank_without(&decision->out, parent->rank);
    int size = rank_without(&decision->out, parent->size);
    team_renumber(&comm->team, own, size); /* first, as a failure names this rank by it */
    if (!members)
        return error_no_memory(error);
    for (int rank = 0; rank < parent->size; rank++) {
        if (rank_set_has(&decision->out, rank))
            continue;
        *member = parent->members[rank];
        member->former = original_rank(shrink, rank);
        rename_door(member++, decision, parent->size);
    }
    comm->team.members = members;
    comm->self = members[own];
    return size > 1 ? mesh_open_doors(comm, &shrink->parent->tcp_door.address, error) : GYRE_OK;
}

static void on_decided(void *owner, const struct motion *decision)
{
    struct shrink *shrink = owner;
    struct error error;
    for (int rank = 0; rank < shrink->parent->team.size; rank++) {
        if (rank_set_has(&decision->out, rank))
            rank_set_add(&shrink->origin->council.shunned, original_rank(shrink, rank));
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
    comm_start_deadline(comm);
    if (!team_has_failed(&comm->team))
        mesh_start(comm);
}

static void on_spoilt(void *owner, const struct error *error)
{
    team_fail(&((struct shrink *)owner)->next->team, error);
}

static void on_failed(void *owner, const struct error *error)
{
    struct shrink *shrink = owner;
    if (error_is_shortage(error))
        stop_for_own_trouble(shrink, error);
    else
        shrink->stop = *error;
    if (error->status == GYRE_ERR_EXCLUDED)
        shrink->stop.peer = shrink->origin->team.rank;
    give_up(shrink);
}

static void on_summoned(void *owner)
{
    struct shrink *shrink = owner;
    shrink->summoned = true;
    team_leave(&shrink->next->team);
}

void shrink_adjourn(gyre_comm *comm, const struct error *error)
{
    if (comm->shrink)
        council_adjourn(&comm->shrink->parent->council, error);
}

/* ---- A round ---- */

static gyre_status count_successes(gyre_comm *comm, uint64_t *successes, struct error *error)
{
    bool has_gpu_lane = atomic_load(&comm->team.opened) && comm->gpu_refusal.status == GYRE_OK;
    successes[GYRE_HOST] = atomic_load(&comm->lane.successes);
    return has_gpu_lane ? gpu_count_successes(comm->team.gpu, &successes[GYRE_GPU], error)
                        : GYRE_OK;
}

static void make_next(struct errand *errand)
{
    struct shrink *shrink = container_of(errand, struct shrink, errand);
    gyre_comm *parent = shrink->parent;
    struct error *error = &shrink->outcome;
    if (parent == shrink->origin &&
        count_successes(parent, shrink->motion.successes, error) != GYRE_OK)
        return;
    gyre_comm_spec spec = {
        .rank = parent->team.rank, .size = parent->team.size, .name = shrink->name};
    shrink->next = comm_allocate(parent->runtime, &spec, parent, error);
    if (shrink->next)
        tracing_descend(shrink->next, shrink->origin, TRACE_SHRUNK);
}

static void on_made(struct loop_task *task)
{
    static const struct council_handler handler = {.check_quorum = check_quorum,
                                                   .decided = on_decided,
                                                   .ready = on_ready,
                                                   .spoilt = on_spoilt,
                                                   .failed = on_failed,
                                                   .summoned = on_summoned};

    struct shrink *shrink = container_of(task, struct shrink, errand.task);
    gyre_comm *comm = shrink->next, *parent = shrink->parent;
    shrink->errand_out = false;
    if (!comm) {
        stop_for_own_trouble(shrink, &shrink->outcome);
        finish(shrink, &shrink->stop);
        return;
    }
    comm->shrink = shrink;
    comm->errand =
        (struct errand){.request = shrink->errand.request, .caller = shrink->errand.caller};
    comm->deadline = shrink->deadline;
    comm->full_size = parent->full_size;
    memcpy(comm->full_name, parent->full_name, sizeof comm->full_name);
    comm->terms = parent->terms;
    comm->join.venue = parent->join.venue;
    comm_count_in(comm);
    comm_start_polling(comm);
    if (shrink->stop.status != GYRE_OK) {
        give_up(shrink);
        return;
    }
    parent->council.handler = &handler;
    parent->council.owner = shrink;
    parent->council.liveness = parent->terms.liveness;
    council_sit(&parent->council, &shrink->motion);
}

static void begin_round(struct shrink *shrink)
{
    shrink->next = NULL;
    shrink->errand_out = true;
    errand_send(&shrink->errand, make_next, on_made);
}

/* A rank whose own trouble failed a round stays out of the next. */
static bool may_try_again(struct shrink *shrink, const struct error *error)
{
    const struct team *failed = &shrink->next->team;
    bool is_own = error->peer == failed->rank && error->status != GYRE_ERR_PEER_LOST &&
                  error->status != GYRE_ERR_TIMEOUT;
    if (shrink->stop.status != GYRE_OK || !failed->members || is_own ||
        loop_now(failed->loop) >= shrink->deadline)
        return false;
    shrink->fruitless_rounds += failed->size == shrink->parent->team.size;
    return shrink->fruitless_rounds <= FRUITLESS_ROUNDS;
}

static void succeed(struct shrink *shrink, gyre_comm *comm)
{
    *shrink->result = comm->team.handle;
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
    const struct team *failed = &shrink->next->team;
    struct error cause = *error;
    if (shrink->stop.status != GYRE_OK)
        cause = shrink->stop;
    else if (failed->members && cause.peer >= 0 && cause.peer < failed->size)
        cause.peer = failed->members[cause.peer].former;
    if (shrink->stop.status == GYRE_OK && cause.status != GYRE_ERR_TIMEOUT &&
        loop_now(failed->loop) >= shrink->deadline)
        error_blame(&cause, GYRE_ERR_TIMEOUT, cause.peer, "shrinking \"%s\" timed out after %s",
                    shrink->origin->team.name, cause.text);
    comm_destroy(shrink->next);
    finish(shrink, &cause);
}

void shrink_on_settled(struct shrink *shrink, const struct error *error)
{
    if (!error) {
        succeed(shrink, shrink->next);
    } else if (shrink->summoned) {
        hand_out_parent(shrink);
    } else if (may_try_again(shrink, error)) {
        council_supersede(&shrink->origin->council);
        replace_parent(shrink, shrink->next);
        shrink->motion.out = (struct rank_set){0};
        if (error_is_shortage(error) && error->peer >= 0 && error->peer < shrink->parent->team.size)
            rank_set_add(&shrink->motion.out, error->peer);
        shrink->motion.held = false;
        begin_round(shrink);
    } else {
        fail(shrink, error);
    }
}

/* ---- Ending early ---- */

/* Once the mesh has started, the new communicator keeps the deadline, and explains it better. */
static uint64_t time_left(const struct shrink *shrink)
{
    bool is_ours = shrink->errand_out || shrink->next->phase == PHASE_JOINING;
    if (!is_ours || shrink->stop.status != GYRE_OK)
        return NEVER;
    return clock_until(loop_now(shrink->origin->team.loop), shrink->deadline);
}

static gyre_status find_reason_to_stop(const struct shrink *shrink, struct error *error)
{
    const struct team *origin = &shrink->origin->team;
    if (shrink->origin->destroyed || atomic_load(&shrink->errand.request->cancelled))
        return error_set(error, GYRE_ERR_CANCELLED, "rank %d cancelled the shrinking of \"%s\"",
                         origin->rank, origin->name);
    if (time_left(shrink) > 0)
        return GYRE_OK;
    const struct council *council = &shrink->parent->council;
    if (shrink->errand_out || council->state == COUNCIL_IDLE)
        return error_set(error, GYRE_ERR_TIMEOUT,
                         "shrinking \"%s\" timed out at rank %d; it needs its request waited on or "
                         "its queue drained",
                         origin->name, origin->rank);
    int first = NO_PEER;
    struct phrase awaited = council_describe_awaited(council, &first);
    return error_blame(error, GYRE_ERR_TIMEOUT,
                       first == NO_PEER ? first : original_rank(shrink, first),
                       "shrinking \"%s\" timed out waiting for %s; a rank that lives must call "
                       "gyre_comm_shrink, destroy the communicator or be excluded",
                       origin->name, awaited.text);
}

static bool shrink_poll(struct loop_poller *poller)
{
    struct shrink *shrink = container_of(poller, struct shrink, poller);
    if (shrink->stop.status != GYRE_OK || find_reason_to_stop(shrink, &shrink->stop) == GYRE_OK)
        return false;
    if (!shrink->errand_out)
        give_up(shrink);
    else if (errand_recall(&shrink->errand))
        finish(shrink, &shrink->stop);
    return true;
}

static uint64_t shrink_arm(struct loop_poller *poller)
{
    return shrink_poll(poller) ? 0 : time_left(container_of(poller, struct shrink, poller));
}

static void start(struct loop_task *task)
{
    struct shrink *shrink = container_of(task, struct shrink, errand.task);
    loop_add_poller(shrink->origin->team.loop, &shrink->poller);
    begin_round(shrink);
}

/* ---- In the call ---- */

gyre_status comm_shrink(gyre_comm *parent, const gyre_shrink_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error)
{
    static const struct request_kind kind = {.help = errands_attend};

    struct team *team = &parent->team;
    if (atomic_exchange(&parent->shrinking, true))
        return error_set(error, GYRE_ERR_BUSY,
                         "another gyre_comm_shrink of \"%s\" has yet to complete; wait for it",
                         team->name);
    struct shrink *shrink = malloc(sizeof *shrink);
    gyre_request stack, *request = shrink ? request_open(&stack, &kind, team, opts, error) : NULL;
    if (!request) {
        atomic_store(&parent->shrinking, false);
        if (!shrink)
            error_no_memory(error);
        free(shrink);
        return error->status;
    }
    *shrink = (struct shrink){
        .origin = parent,
        .result = created,
        .quorum = spec->quorum,
        .deadline = deadline_after(team->loop, opts_timeout(opts, team->config->create_timeout)),
        .errand = {.request = request, .caller = pthread_self()},
        .poller = {.poll = shrink_poll, .arm = shrink_arm},
        .parent = parent,
        .motion.held = true};
    (void)snprintf(shrink->name, sizeof shrink->name, "%s", spec->name);
    for (size_t i = 0; i < spec->exclude_count; i++)
        rank_set_add(&shrink->motion.out, spec->exclude[i]);
    request_accept(request, opts);
    loop_post(team->loop, &shrink->errand.task, start);
    return request_conclude(request, &stack, error);
}
