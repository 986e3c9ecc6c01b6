#include "job.h"
#include "network.h"

#include "base/log.h"
#include "core/api/api.h"

#include <stdlib.h>

#define PERIOD_WITHOUT_HEARTBEATS (200 * MILLISECOND)

enum {
    PERIODS_TO_HANG = 100,
    STEPS_TO_HANG = 20 * 1000 * 1000,
    STEPS_BETWEEN_LOOKS = 32
};

uint64_t scenario_period(const struct scenario *scenario)
{
    return scenario->liveness_ms == GYRE_FOREVER ? PERIOD_WITHOUT_HEARTBEATS
                                                 : clock_from_ms(scenario->liveness_ms);
}

uint64_t scenario_longest_brief(const struct scenario *scenario)
{
    return scenario_period(scenario) / 4 * 3 - LONGEST_RESEND;
}

/* Whether it is through with the program, and has no failure coming. */
static bool is_settled(const struct player *player)
{
    const struct generation *generation = player->generation;
    if (!player->idle || player->leaving || gyre_comm_status(player->comm) != GYRE_OK)
        return false;
    for (int rank = 0; rank < generation->size; rank++) {
        const struct player *other = &player->job->players[generation->members[rank]];
        bool is_watched = !comm_connects_on_use(api_comm(__func__, player->comm), rank);
        if (!other->idle || other->generation != generation || other->process.stopped ||
            (is_watched && !network_joins(&other->process, &player->process)))
            return false;
    }
    return true;
}

static const struct player *find_restless(struct job *job)
{
    for_each_player (player, job) {
        bool is_gone = player->finished && !player->setup.request &&
                       atomic_load(&player->process.runtime.open) == 0;
        if (!player->process.stopped && !is_gone && !is_settled(player))
            return player;
    }
    return NULL;
}

static bool step(struct job *job)
{
    struct process *process = world_step(&job->world);
    if (!process)
        return false;
    player_poll(container_of(process, struct player, process));
    process_wake_if_called(process);
    return true;
}

static uint64_t horizon_of(const struct job *job)
{
    const struct scenario *scenario = job->scenario;
    uint64_t horizon = job->world.now + PERIODS_TO_HANG * scenario_period(scenario);
    for (int i = 0; i < scenario->operation_count; i++)
        horizon += scenario->operations[i].idleness;
    return horizon;
}

/* Until every fault has struck and the job is at rest again. */
static void play(struct job *job)
{
    const struct world *world = &job->world;
    uint64_t horizon = horizon_of(job);
    while (world->now < horizon && world->steps < STEPS_TO_HANG) {
        faults_strike(job, false);
        bool is_dead_quiet = !step(job);
        if (!is_dead_quiet && world->steps % STEPS_BETWEEN_LOOKS != 0)
            continue;
        bool at_rest = job->lasting == 0 && !find_restless(job);
        if (at_rest ? !faults_strike(job, true) : is_dead_quiet)
            break;
    }
    const struct player *restless = find_restless(job);
    if (restless)
        judge_complain(restless, "hangs %s operation %d",
                       restless->setup.request ? "in a set-up call after" : "at",
                       restless->next - 1);
}

static void send_home(struct job *job)
{
    job->over = true;
    for_each_player (player, job)
        player->leaving = true;
    faults_undo(job);
    uint64_t horizon = horizon_of(job), last_step = job->world.steps + STEPS_TO_HANG;
    while (job->world.now < horizon && job->world.steps < last_step && step(job))
        continue;
    for_each_player (player, job)
        judge_end(player);
    if (!network_is_empty(&job->world))
        judge_complain(job->players, "a connection or a port is left somewhere");
}

struct verdict scenario_run(const struct scenario *scenario)
{
    struct error error;
    struct job *job = calloc(1, sizeof *job);
    if (!job || config_load((char *[]){NULL}, "transport=tcp spin=0 warn_after=never", &job->config,
                            &error) != GYRE_OK)
        abort();
    log_set_level(scenario->verbose ? LOG_INFO : LOG_ERROR);
    job->scenario = scenario;
    job->strike_step = NEVER;
    world_init(&job->world, scenario->seed);
    if (scenario->liveness_ms != GYRE_FOREVER)
        job->world.syn_timeout = scenario_period(scenario) / 2;
    job->world.verbose = scenario->verbose;
    for (int rank = 0; rank < scenario->size; rank++)
        player_start(job, scenario->host_of[rank], rank, NULL);

    play(job);
    job->verdict.steps = job->world.steps;
    job->verdict.duration = job->world.now;
    generations_judge(job);
    send_home(job);

    struct verdict verdict = job->verdict;
    verdict.trace = job->world.trace;
    generations_free(job);
    config_free(job->config);
    free(job);
    return verdict;
}
