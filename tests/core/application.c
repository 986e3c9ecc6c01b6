#include "job.h"
#include "network.h"

#include "core/api/api.h"
#include "core/comm/create.h"
#include "core/comm/join.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#define LATEST_START (20 * MILLISECOND)
#define LONGEST_THOUGHT (4 * MILLISECOND)

enum {
    BOOTSTRAP_PORT = 7000
};

static struct dice *dice_of(const struct player *player)
{
    return &player->job->world.dice;
}

/* ---- Destroying. Elsewhere than on the loop, that waits by the real clock. ---- */

struct disposal {
    struct loop_task task;
    struct player *player;
    gyre_comm *comm;
};

static void destroy(struct loop_task *task)
{
    struct disposal *disposal = container_of(task, struct disposal, task);
    struct job *job = disposal->player->job;
    world_note(&disposal->player->process, "destroys", 0);
    job->last_news = job->world.now;
    gyre_comm_destroy(disposal->comm);
    free(disposal);
}

static void dispose(struct player *player, gyre_comm **comm)
{
    if (!*comm)
        return;
    struct disposal *disposal = malloc(sizeof *disposal);
    assert(disposal);
    *disposal = (struct disposal){.player = player, .comm = *comm};
    *comm = NULL;
    loop_post(&player->process.loop, &disposal->task, destroy);
}

static void leave(struct player *player)
{
    player->finished = true;
    dispose(player, &player->setup.comm);
    dispose(player, &player->comm);
}

/* ---- Operations ---- */

static void hear(struct promise *promise, const gyre_result *result)
{
    struct player *player = promise->player;
    const struct generation *generation = promise->generation;
    judge_operation(promise, result);
    payload_free(&promise->payload); /* at once, so that AddressSanitizer sees any later use */
    bool is_watch = promise->payload.part == PART_WATCH;
    if (generation != player->generation)
        return;
    player->pending -= !is_watch;
    if (result->status == GYRE_OK ||
        (is_watch && result->status == GYRE_ERR_CLOSED && !player->job->scenario->recovers))
        return;
    player->troubled = true;
    if (result->status == GYRE_ERR_CANCELLED && player->comm) /* the others may not know */
        gyre_comm_abort(player->comm);
    if (result->status == GYRE_ERR_TIMEOUT && result->peer >= 0 && result->peer < generation->size)
        player->grudges |= bit(generation->members[result->peer]) & ~bit(player->process.number);
}

static void on_completion(const gyre_result *result, void *user)
{
    struct promise *promise = user;
    if (promise->completions++ == 0)
        hear(promise, result);
}

static void submit_part(struct player *player, enum part part)
{
    struct generation *generation = player->generation;
    struct promise *promise = malloc(sizeof *promise);
    assert(promise);
    *promise = (struct promise){.player = player,
                                .generation = generation,
                                .index = player->next,
                                .payload = {.deal = &generation->deals[player->next],
                                            .part = part,
                                            .rank = gyre_comm_rank(player->comm),
                                            .in_place = dice_one_in(dice_of(player), 2)},
                                .submitted = player->job->world.now};
    list_append(&player->promises, &promise->node);
    const gyre_opts *opts =
        GYRE_OPTS(.callback = on_completion, .user = promise, .request = &promise->request,
                  .timeout_ms = part == PART_COLLECTIVE ? player->job->scenario->deadline_ms : 0);
    player->pending += part != PART_WATCH;
    gyre_status status = part == PART_WATCH ? gyre_comm_watch(player->comm, opts)
                                            : payload_submit(&promise->payload, player->comm, opts);
    if (promise->completions > 0)
        judge_complain(player, "operation %d completed inside its call", promise->index);
    if (status != GYRE_OK)
        hear(promise, &(gyre_result){.status = status,
                                     .peer = error_last()->peer,
                                     .message = gyre_last_error()});
}

static void submit(struct player *player)
{
    struct job *job = player->job;
    struct generation *generation = player->generation;
    const struct operation *operation = &job->scenario->operations[player->next];
    struct deal *deal = &generation->deals[player->next];
    if (!deal->operation) {
        int hosts[MAX_MEMBERS];
        for (int rank = 0; rank < generation->size; rank++)
            hosts[rank] = job->players[generation->members[rank]].process.host;
        deal_init(deal, operation, generation->size, hosts, dice_roll(dice_of(player)));
    }
    world_note(&player->process, "submits", player->next);
    if (operation->shift) {
        submit_part(player, PART_SEND);
        submit_part(player, PART_RECEIVE);
    }
    generation->submitted[player->process.number]++;
    submit_part(player, PART_COLLECTIVE);
    player->waiting =
        ++player->next == job->scenario->operation_count || dice_one_in(dice_of(player), 2);
}

/* ---- Set-up calls ---- */

uint64_t player_setup_timeout(const struct scenario *scenario)
{
    return 3 * scenario_period(scenario);
}

static gyre_opts begin_setup(struct player *player, int kind, uint64_t timeout)
{
    struct setup *setup = &player->setup;
    *setup =
        (struct setup){.kind = kind, .result = GYRE_RESULT_INIT, .began = player->job->world.now};
    player->job->last_news = setup->began;
    return *GYRE_OPTS(.request = &setup->request, .result = &setup->result,
                      .timeout_ms =
                          timeout == NEVER ? GYRE_FOREVER : divide_up(timeout, MILLISECOND));
}

/* Each growth has its own, so that the newcomers of one that failed do not join the next. */
static struct phrase name_after(const struct job *job, const struct generation *parent)
{
    struct phrase name;
    (void)snprintf(name.text, sizeof name.text, "world %d",
                   parent ? (int)(parent - job->generations) + 1 : 0);
    return name;
}

static void create(struct player *player)
{
    const struct scenario *scenario = player->job->scenario;
    struct address bootstrap = network_address(scenario->host_of[0], BOOTSTRAP_PORT);
    struct phrase address = address_describe(&bootstrap);
    struct phrase name = name_after(player->job, player->joins);
    const gyre_comm_spec *spec =
        GYRE_COMM_SPEC(.rank = player->claim, .size = scenario->size, .address = address.text,
                       .key = "simulated", .name = name.text, .liveness_ms = scenario->liveness_ms,
                       .scratch_bytes = scenario->scratch_bytes);
    gyre_opts opts = begin_setup(player, SETUP_CREATE, player_setup_timeout(scenario));
    struct error error;
    world_note(&player->process, "creates, as rank", player->claim);
    if (comm_create(&player->process.runtime, spec, &player->setup.comm, &opts, &error) != GYRE_OK)
        judge_complain(player, "%s", error.text);
}

static void shrink(struct player *player)
{
    struct job *job = player->job;
    struct generation *generation = player->generation;
    int self = player->process.number, excluded[MAX_MEMBERS];
    gyre_shrink_spec spec = *GYRE_SHRINK_SPEC(.exclude = excluded);
    if (generation->dismissed != NOBODY)
        player->grudges |= bit(generation->dismissed);
    job->harmed |= player->grudges & generation->everybody;
    for (int rank = 0; rank < generation->size; rank++) {
        if (player->grudges & bit(generation->members[rank]))
            excluded[spec.exclude_count++] = rank;
    }
    if (player->failed_shrinks == 0)
        generation->successes_at_shrink[self] = generation->successes[self];
    else if (job->scenario->last_resort)
        spec.quorum = 1;

    gyre_opts opts = begin_setup(player, SETUP_SHRINK, player->hurry ? player->hurry : NEVER);
    player->setup.excluded = player->grudges;
    player->setup.timeout = player->hurry;
    player->hurry = 0;
    world_note(&player->process, "shrinks, without the set", player->grudges);
    gyre_status status = gyre_comm_shrink(player->comm, &spec, &player->setup.comm, &opts);
    if (status != (generation->dismissed == self ? GYRE_ERR_EXCLUDED : GYRE_OK))
        judge_complain(player, "its call to shrink gave %s", gyre_status_name(status));
    player->leaving |= status != GYRE_OK;
    faults_note(player, AT_SHRINK);
}

/* A replacement of rank 0 has to claim that, as it is the one on the root's host. */
static void start_replacements(struct player *player)
{
    struct job *job = player->job;
    struct generation *generation = player->generation;
    uint32_t taken = 0;
    for (int rank = 0; rank < generation->size; rank++)
        taken |= bit(generation->places[rank]);
    for (int place = 0; place < job->scenario->size; place++) {
        if (taken & bit(place))
            continue;
        int claim = place == 0 || !dice_one_in(dice_of(player), 4) ? place : GYRE_ANY_RANK;
        struct player *newcomer =
            player_start(job, job->scenario->host_of[place], claim, generation);
        silence_place(newcomer, player);
    }
}

static bool will_grow(struct player *player)
{
    const struct job *job = player->job;
    struct generation *generation = player->generation;
    int vacancies = job->scenario->size - generation->size;
    if (generation->growth == GROWTH_UNDECIDED) {
        bool can = vacancies > 0 && job->player_count + vacancies <= MAX_PROCESSES;
        generation->growth = can && job->scenario->grows ? GROWTH_BEGUN : GROWTH_FORGONE;
        if (generation->growth == GROWTH_BEGUN)
            start_replacements(player);
    }
    return generation->growth == GROWTH_BEGUN && !player->tried_growing;
}

static void grow(struct player *player)
{
    struct phrase name = name_after(player->job, player->generation);
    gyre_opts opts = begin_setup(player, SETUP_GROW, player_setup_timeout(player->job->scenario));
    player->tried_growing = true;
    world_note(&player->process, "grows", 0);
    gyre_status status =
        gyre_comm_grow(player->comm, GYRE_COMM_SPEC(.name = name.text), &player->setup.comm, &opts);
    if (status != GYRE_OK && status != gyre_comm_status(player->comm))
        judge_complain(player, "%s", gyre_last_error());
    faults_note(player, AT_GROW);
}

static void move_in(struct player *player)
{
    struct generation *generation = generation_enter(player);
    dispose(player, &player->comm);
    player->job->verdict.stillborn += api_comm(__func__, player->setup.comm)->formed_elsewhere;
    player->comm = player->setup.comm;
    player->setup.comm = NULL;
    player->generation = generation;
    player->next = generation->start;
    player->watching = player->waiting = player->troubled = player->tried_growing = false;
    player->pending = player->failed_shrinks = 0;
    player->grudges = 0;
    faults_note(player, generation->grown ? AT_GROWN : AT_FORMED);
}

static bool tries_again(struct player *player)
{
    if (player->failed_shrinks++ > 0)
        return false;
    return player->job->scenario->last_resort ? player->setup.result.status == GYRE_ERR_NO_QUORUM
                                              : dice_one_in(dice_of(player), 2);
}

static void conclude_setup(struct player *player)
{
    struct setup *setup = &player->setup;
    judge_setup(player);
    gyre_request_release(setup->request);
    setup->request = NULL;
    if (setup->result.status == GYRE_OK && !player->finished && !player->job->over) {
        move_in(player);
        return;
    }
    dispose(player, &setup->comm);
    if (setup->kind == SETUP_CREATE || (setup->kind == SETUP_SHRINK && !tries_again(player)))
        player->leaving = true;
}

/* Looks inside, so that faults can aim at moments that are too brief to hit by chance. */
static void follow_setup(struct player *player)
{
    struct setup *setup = &player->setup;
    bool decided = setup->decided, voted = setup->voted;
    if (setup->kind == SETUP_SHRINK && player->comm) {
        enum consensus_state state = api_comm(__func__, player->comm)->consensus.state;
        setup->decided |= state == CONSENSUS_DECIDED || state == CONSENSUS_READY;
        setup->voted |= setup->decided && state == CONSENSUS_IDLE;
    } else if (setup->kind != SETUP_SHRINK && setup->comm) {
        setup->admitted |= api_comm(__func__, setup->comm)->join->wire != NULL;
        setup->voted |= api_comm(__func__, setup->comm)->phase == PHASE_AGREEING;
    }
    if (setup->decided != decided)
        faults_note(player, AT_DECISION);
    if (setup->voted != voted)
        faults_note(player, AT_VOTE);
}

/* ---- What to do next ---- */

static bool must_shrink(const struct player *player)
{
    return player->comm && (player->troubled || player->generation->dismissed != NOBODY);
}

static void work(struct player *player)
{
    const struct scenario *scenario = player->job->scenario;
    if (!player->watching) {
        player->watching = true;
        submit_part(player, PART_WATCH);
    } else if (player->next < scenario->operation_count) {
        submit(player);
    } else if (!scenario->recovers) {
        leave(player);
    } else if (will_grow(player)) {
        grow(player);
    } else {
        player->idle = true;
    }
}

static void act(struct event *event)
{
    struct player *player = container_of(event, struct player, action);
    if (player->process.stopped || player->busy)
        return;
    if (player->leaving || (player->troubled && !player->job->scenario->recovers))
        leave(player);
    else if (!player->comm)
        create(player);
    else if (must_shrink(player))
        shrink(player);
    else
        work(player);
}

static uint64_t time_to_act(struct player *player)
{
    const struct scenario *scenario = player->job->scenario;
    if (!player->comm)
        return dice_scale(dice_of(player), LATEST_START);
    uint64_t delay = dice_scale(dice_of(player), LONGEST_THOUGHT);
    if (player->watching && !player->troubled && player->next < scenario->operation_count) {
        const struct operation *next = &scenario->operations[player->next];
        delay += next->idlers & bit(player->process.number) ? next->idleness : 0;
    }
    return delay;
}

/* It never wakes the loop. */
void player_poll(struct player *player)
{
    struct setup *setup = &player->setup;
    if (player->process.stopped || player->busy || event_is_pending(&player->action))
        return;
    if (setup->request) {
        follow_setup(player);
        if (gyre_test(setup->request) != GYRE_PENDING)
            conclude_setup(player);
    }
    bool is_content = player->idle || (player->waiting && player->pending > 0);
    if (player->finished ||
        (!player->leaving && (setup->request || (is_content && !must_shrink(player)))))
        return;
    player->idle = false;
    event_schedule(&player->action, &player->process, time_to_act(player), act);
}

void player_rouse(struct player *player)
{
    player->idle = false;
    if (!player->process.stopped)
        process_continue(&player->process);
}

struct player *player_start(struct job *job, int host, int claim, struct generation *joins)
{
    int number = job->player_count++;
    struct player *player = &job->players[number];
    *player = (struct player){.job = job, .claim = claim, .joins = joins};
    list_init(&player->promises);
    process_init(&player->process, &job->world, number, host, job->config);
    if (job->scenario->mesh_ranks)
        player->process.runtime.net.mesh_ranks = job->scenario->mesh_ranks;
    return player;
}
