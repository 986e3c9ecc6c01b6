#include "job.h"
#include "network.h"

static const struct fault *next_fault(const struct job *job)
{
    return job->struck < job->scenario->fault_count ? &job->scenario->faults[job->struck] : NULL;
}

void faults_note(struct player *witness, enum moment moment)
{
    struct job *job = witness->job;
    const struct fault *fault = next_fault(job);
    if (!fault || fault->moment != moment || job->strike_step != NEVER)
        return;
    job->strike_step = job->world.steps + fault->steps;
    job->witness = witness->process.number;
}

/* ---- Those that its application commits ---- */

static void on_busy_no_more(struct event *event)
{
    struct player *victim = victim_of(container_of(event, struct blow, event));
    world_note(&victim->process, "recovers from harm", HARM_BUSY);
    victim->job->lasting--;
    victim->job->last_news = victim->job->world.now;
    victim->busy = false;
}

static void cancel(struct player *victim)
{
    if (victim->setup.request) {
        gyre_cancel(victim->setup.request);
        return;
    }
    list_for_each (promise, &victim->promises, struct promise, node) {
        if (promise->request && promise->completions == 0 &&
            dice_one_in(&victim->job->world.dice, 2))
            gyre_cancel(promise->request);
    }
}

static void dismiss(struct player *victim)
{
    if (!victim->comm || victim->generation->dismissed != NOBODY)
        return;
    victim->generation->dismissed = victim->process.number;
    for_each_player (player, victim->job)
        player_rouse(player);
}

static void misbehave(struct blow *blow)
{
    struct player *victim = victim_of(blow);
    switch (blow->fault->harm) {
    case HARM_BUSY:
        victim->busy = true;
        victim->job->lasting++;
        event_schedule(&blow->event, &victim->process, blow->fault->duration, on_busy_no_more);
        break;
    case HARM_ABORT:
        victim->grudges |= blow->fault->company & ~bit(victim->process.number);
        if (victim->comm)
            gyre_comm_abort(victim->comm);
        break;
    case HARM_CANCEL:
        cancel(victim);
        break;
    case HARM_HURRY:
        victim->hurry = blow->fault->duration;
        break;
    case HARM_LEAVE:
        victim->leaving = true;
        break;
    default:
        dismiss(victim);
    }
}

/* ---- Striking ---- */

static void on_blow(struct event *event)
{
    struct blow *blow = container_of(event, struct blow, event);
    struct process *process = event->process;
    struct job *job = victim_of(blow)->job;
    enum harm harm = blow->fault->harm;
    job->lasting--;
    if (process->stopped && harm != HARM_KILL)
        return;
    world_note(process, "suffers harm", harm);
    for_each_player (player, job)
        job->hit_a_shrink |= player->setup.request && player->setup.kind == SETUP_SHRINK;
    job->last_news = job->world.now;
    if (harm == HARM_STOP || harm == HARM_CUT || harm == HARM_LINK) {
        silence_begin(blow);
        return;
    }
    job->harms |= 1U << harm;
    if (harm != HARM_ABORT && harm != HARM_BUSY)
        job->harmed |= bit(process->number);
    if (harm == HARM_KILL) {
        process_stop(process);
        network_unplug(process);
    } else {
        misbehave(blow);
    }
}

bool faults_strike(struct job *job, bool regardless)
{
    const struct fault *fault = next_fault(job);
    if (fault && fault->moment == AT_ONCE)
        faults_note(job->players, AT_ONCE);
    if (!fault || (job->world.steps < job->strike_step && !regardless))
        return false;
    int victim = fault->victim == WHOEVER ? job->witness : fault->victim % job->player_count;
    struct blow *blow = &job->blows[job->struck++];
    blow->fault = fault;
    job->lasting++;
    job->strike_step = NEVER;
    event_schedule(&blow->event, &job->players[victim].process, 0, on_blow);
    return true;
}

void faults_undo(struct job *job)
{
    job->struck = job->scenario->fault_count;
    for_each_player (player, job) {
        player->process.sides = player->process.unreached = 0;
        process_continue(&player->process);
    }
    network_resend(&job->world);
}
