/* Requires that every request completes exactly once and in time, with the reference's bits or with
 * an error that a fault explains, and that in the end no process holds anything. */
#include "job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define TIME_TO_NOTICE (200 * MILLISECOND) /* beyond any liveness period or time-out */
#define GOODBYE_TO_THE_SILENT (500 * MILLISECOND)
#define GRACE_FOR_THE_BOOTSTRAP SECOND

void judge_complain(const struct player *player, const char *format, ...)
{
    struct verdict *verdict = &player->job->verdict;
    if (verdict->complaint[0])
        return;
    size_t used = (size_t)snprintf(verdict->complaint, sizeof verdict->complaint,
                                   "process %d: ", player->process.number);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(verdict->complaint + used, sizeof verdict->complaint - used, format, arguments);
    va_end(arguments);
    world_note(&player->process, verdict->complaint, 0);
}

/* Whether a rank that lives may have been taken for dead. */
static bool had_silence(const struct job *job)
{
    return job_had(job, HARM_STOP) || job_had(job, HARM_CUT) || job_had(job, HARM_LINK);
}

static uint64_t time_of_silence(const struct job *job)
{
    return had_silence(job) || job->harmless > 0 ? scenario_period(job->scenario) : 0;
}

/* A silence may fail one round, and then takes as long again to show in the next. Before a link
 * costs a rank, the others get a period to prove good or bad. */
static uint64_t time_to_shrink(const struct job *job)
{
    return (job_had(job, HARM_LINK) ? 4 : 2) * time_of_silence(job);
}

static void judge_delay(const struct player *player, uint64_t began, uint64_t allowed,
                        const gyre_result *result)
{
    const struct job *job = player->job;
    uint64_t delay = job->world.now - greatest(began, job->last_news);
    if (delay > allowed + TIME_TO_NOTICE)
        judge_complain(player, "%s took %llu ms: %s", gyre_status_name(result->status),
                       (unsigned long long)(delay / MILLISECOND), result->message);
}

static void count(struct player *player, const gyre_result *result)
{
    struct verdict *verdict = &player->job->verdict;
    world_note(&player->process, result->status == GYRE_OK ? "succeeded" : result->message,
               result->status);
    ++*(result->status == GYRE_OK ? &verdict->successes : &verdict->failures);
}

static void complain_of(const struct player *player, const gyre_result *result)
{
    judge_complain(player, "%s blames rank %d: %s", gyre_status_name(result->status), result->peer,
                   result->message);
}

/* ---- Set-up calls ---- */

static bool is_fitting_for_shrink(const struct player *player, const gyre_result *result)
{
    switch (result->status) {
    case GYRE_ERR_EXCLUDED:
        return result->peer == generation_rank_of(player->generation, player->process.number);
    case GYRE_ERR_NO_QUORUM:
        return true; /* generation.c knows better */
    case GYRE_ERR_TIMEOUT:
        return player->setup.timeout > 0;
    case GYRE_ERR_CANCELLED:
        return player->finished || job_had(player->job, HARM_CANCEL);
    default:
        return false;
    }
}

/* A growth comes after the first fault, so that cannot fail it unless it stays or comes back. Whom
 * to blame is certain only for the first creation, and if a death is all that has happened. */
static bool is_fitting_for_bootstrap(const struct player *player, const gyre_result *result)
{
    const struct job *job = player->job;
    const struct fault *first = job->scenario->faults;
    bool is_death =
        first->harm == HARM_KILL || (first->harm == HARM_STOP && first->duration == NEVER);
    int harmful = job->struck - job->harmless;
    if (result->status == GYRE_ERR_TIMEOUT && (job->harmless > 0 || job->scenario->deadline_ms > 0))
        return true;
    if (player->joins || player->generation)
        return harmful > 1 || job->link_count > 0 || (harmful > 0 && first->flaps > 0) ||
               job->scenario->last_resort;
    if (job->struck != 1 || !is_death)
        return harmful > 0;
    /* A bootstrap root that has failed closes, so whoever comes later can only miss its host. */
    bool missed =
        !player->setup.admitted && result->status == GYRE_ERR_TIMEOUT && result->peer == 0;
    return missed ||
           ((result->status == GYRE_ERR_PEER_LOST || result->status == GYRE_ERR_TIMEOUT) &&
            result->peer >= 0 && job->harmed == bit(result->peer));
}

void judge_setup(struct player *player)
{
    struct job *job = player->job;
    const struct setup *setup = &player->setup;
    const gyre_result *result = &setup->result;
    if (job->over)
        return;
    count(player, result);
    bool is_shrink = setup->kind == SETUP_SHRINK;
    judge_delay(player, setup->began,
                is_shrink ? time_to_shrink(job) + setup->timeout
                          : player_setup_timeout(job->scenario) + GRACE_FOR_THE_BOOTSTRAP,
                result);
    if (result->status == GYRE_OK)
        return;
    job->verdict.refusals +=
        is_shrink && (result->status == GYRE_ERR_EXCLUDED || result->status == GYRE_ERR_NO_QUORUM);
    if (is_shrink && setup->comm)
        judge_complain(player, "its shrink failed, yet gave a communicator");
    if (!(is_shrink ? is_fitting_for_shrink : is_fitting_for_bootstrap)(player, result))
        complain_of(player, result);
}

/* ---- Operations ---- */

/* A partition cuts a link of every process, and a notice from either side may get through later. */
static bool is_end_of_cut_link(const struct job *job, uint32_t process)
{
    for (int i = 0; i < job->link_count; i++) {
        if (job->links[i] & process)
            return true;
    }
    return job_had(job, HARM_CUT);
}

/* A rank that fails during an outage cannot tell those beyond it why, and they see only that it
 * closed. A pause is no such excuse. */
static bool had_fault_and_brief_outage(const struct job *job)
{
    for (const struct blow *blow = job->blows; blow < job->blows + job->struck; blow++) {
        if (blow->is_harmless && blow->fault->harm != HARM_STOP)
            return job->struck > job->harmless;
    }
    return false;
}

static bool is_fitting(const struct promise *promise, const gyre_result *result)
{
    const struct player *player = promise->player;
    const struct job *job = player->job;
    const struct generation *generation = promise->generation;
    if (result->status == GYRE_ERR_CLOSED && promise->payload.part == PART_WATCH)
        return true;
    if (job->struck == 0 || result->peer >= generation->size)
        return false;
    uint32_t blamed = result->peer >= 0 ? bit(generation->members[result->peer]) : 0;
    switch (result->status) {
    case GYRE_ERR_PEER_LOST: /* one that failed to form has lost a rank in its consensus */
        return job->harmed & blamed || is_end_of_cut_link(job, blamed) ||
               job->harmed & bit(player->process.number) || had_fault_and_brief_outage(job) ||
               generation->holders != generation->everybody;
    case GYRE_ERR_ABORTED:
        return job_had(job, HARM_ABORT) || job_had(job, HARM_CANCEL);
    case GYRE_ERR_TIMEOUT:
        return job->scenario->deadline_ms > 0 || generation->holders != generation->everybody ||
               job_had(job, HARM_HURRY);
    case GYRE_ERR_CANCELLED:
        return job_had(job, HARM_CANCEL) || job_had(job, HARM_LEAVE) || player->finished ||
               generation != player->generation;
    case GYRE_ERR_CLOSED:
        return true;
    default:
        return false;
    }
}

static void judge_success(const struct promise *promise, const gyre_result *result)
{
    const struct player *player = promise->player;
    struct generation *generation = promise->generation;
    enum part part = promise->payload.part;
    const char *flaw = part == PART_WATCH ? "is a watch" : payload_check(&promise->payload, result);
    if (flaw)
        judge_complain(player, "operation %d succeeded, but %s", promise->index, flaw);
    if (part != PART_COLLECTIVE)
        return;
    uint64_t successes = ++generation->successes[player->process.number];
    generation->went_on = true;
    if (successes != (uint64_t)(promise->index - generation->start) + 1)
        judge_complain(player, "operation %d succeeded out of turn", promise->index);
    for (int rank = 0; rank < generation->size; rank++) {
        if (generation->submitted[generation->members[rank]] < successes)
            judge_complain(player, "operation %d succeeded without rank %d", promise->index, rank);
    }
}

void judge_operation(struct promise *promise, const gyre_result *result)
{
    struct player *player = promise->player;
    const struct job *job = player->job;
    if (result->status == GYRE_OK)
        judge_success(promise, result);
    if (job->over)
        return;
    count(player, result);
    if (result->status == GYRE_OK)
        return;
    uint64_t allowed = time_of_silence(job);
    if (result->status == GYRE_ERR_TIMEOUT)
        allowed = player_setup_timeout(job->scenario);
    else if (result->status != GYRE_ERR_PEER_LOST && allowed > 0)
        allowed += GOODBYE_TO_THE_SILENT;
    judge_delay(player, promise->submitted, allowed, result);
    if (!is_fitting(promise, result))
        complain_of(player, result);
}

/* ---- The end ---- */

void judge_end(struct player *player)
{
    for (struct promise *promise; (promise = list_take(&player->promises, struct promise, node));) {
        if (promise->completions != (promise->request != NULL))
            judge_complain(player, "operation %d completed %d times", promise->index,
                           promise->completions);
        else if (promise->request && gyre_test(promise->request) == GYRE_PENDING)
            judge_complain(player, "operation %d called back, but is pending", promise->index);
        gyre_request_release(promise->request);
        free(promise);
    }
    const char *leftover =
        player->setup.request ? "a set-up call" : process_leftover(&player->process);
    if (leftover)
        judge_complain(player, "still has %s", leftover);
}
