/* Stops and cuts, and whom they may harm. A brief one may harm nobody, a cut link one of its ends,
 * and a cut in two the smaller side. */
#include "job.h"
#include "network.h"

#include <errno.h>

static uint32_t everybody(const struct job *job)
{
    return (uint32_t)((UINT64_C(1) << job->player_count) - 1);
}

/* ---- Doing it ---- */

static void lose_packets(struct process *from, const struct process *to, enum manner manner)
{
    from->unreached |= bit(to->number);
    if (manner >= HAS_NO_ROUTE && from->refusal != EHOSTUNREACH)
        from->refusal = manner == REJECTS ? ECONNREFUSED : EHOSTUNREACH;
}

/* A process has one manner of refusal for all its links, so the mildest prevails. */
static void set_links(struct job *job)
{
    bool any_harmless = false;
    for_each_player (player, job) {
        player->process.unreached = 0;
        player->process.refusal = 0;
    }
    for (const struct blow *blow = job->blows; blow < job->blows + job->struck; blow++) {
        if (!blow->is_on || blow->fault->harm != HARM_LINK)
            continue;
        enum manner manner = blow->fault->manner;
        any_harmless |= blow->is_harmless;
        for_each_player (player, job) {
            if (!(blow->affected & bit(player->process.number)))
                continue;
            if (manner != DROPS_INWARD)
                lose_packets(blow->event.process, &player->process, manner);
            if (manner != DROPS_OUTWARD)
                lose_packets(&player->process, blow->event.process, manner);
        }
    }
    for_each_player (player, job) {
        if (any_harmless && player->process.refusal)
            player->process.refusal = EHOSTUNREACH;
    }
}

static void set_sides(const struct blow *blow)
{
    struct job *job = victim_of(blow)->job;
    unsigned side = 1U << (blow - job->blows);
    for_each_player (player, job) {
        player->process.sides &= ~side;
        if (blow->is_on && blow->cut_off & bit(player->process.number))
            player->process.sides |= side;
    }
}

void silence_place(struct player *newcomer, const struct player *sponsor)
{
    struct job *job = newcomer->job;
    newcomer->process.sides = sponsor->process.sides;
    for (struct blow *blow = job->blows; blow < job->blows + job->struck; blow++) {
        if (blow->cut_off & bit(sponsor->process.number))
            blow->cut_off |= bit(newcomer->process.number);
    }
}

static void on_switch(struct event *event)
{
    struct blow *blow = container_of(event, struct blow, event);
    const struct fault *fault = blow->fault;
    struct process *process = event->process;
    struct job *job = victim_of(blow)->job;
    blow->is_on = !blow->is_on && !job->over;
    world_note(process, blow->is_on ? "falls silent by harm" : "recovers from harm", fault->harm);
    job->last_news = job->world.now;
    if (fault->harm == HARM_LINK)
        set_links(job);
    else if (fault->harm == HARM_CUT)
        set_sides(blow);
    else if (blow->is_on)
        process_stop(process);
    else if (!process->unplugged)
        process_continue(process);
    if (!blow->is_on && fault->harm != HARM_STOP)
        network_resend(&job->world);

    if (blow->is_on && fault->duration != NEVER)
        event_schedule(event, process, fault->duration, on_switch);
    else if (!blow->is_on && blow->flaps++ < fault->flaps)
        event_schedule(event, process, fault->respite, on_switch);
    else
        job->lasting--;
}

/* ---- Accounting for it ---- */

static uint32_t find_affected(const struct blow *blow)
{
    struct job *job = victim_of(blow)->job;
    uint32_t self = bit(blow->event.process->number), side = blow->cut_off;
    uint32_t active = 0;
    if (blow->fault->harm == HARM_STOP)
        return self;
    if (blow->fault->harm == HARM_LINK)
        return side & ~self & everybody(job);
    for_each_player (player, job) {
        if (!player->finished && !player->process.stopped)
            active |= bit(player->process.number);
    }
    bool is_smaller = 2 * __builtin_popcount(side & active) <= __builtin_popcount(active);
    return (is_smaller ? side : ~side) & everybody(job);
}

static void add_link(struct job *job, uint32_t ends)
{
    for (int i = 0; i < job->link_count; i++) {
        if (job->links[i] == ends)
            return;
    }
    job->links[job->link_count++] = ends;
}

static void allow_harm(struct blow *blow)
{
    struct job *job = victim_of(blow)->job;
    job->harmless -= blow->is_harmless;
    blow->is_harmless = false;
    job->harms |= 1U << blow->fault->harm;
    if (blow->fault->harm != HARM_LINK) {
        job->harmed |= blow->affected;
        return;
    }
    for (int other = 0; other < job->player_count; other++) {
        if (blow->affected & bit(other))
            add_link(job, bit(other) | bit(blow->event.process->number));
    }
}

void silence_begin(struct blow *blow)
{
    const struct fault *fault = blow->fault;
    struct job *job = victim_of(blow)->job;
    uint64_t time_to_be_heard = scenario_period(job->scenario) / 4;
    /* Without a liveness period, no time is set for a route to come back. */
    bool is_an_answer = fault->manner == REJECTS || (fault->manner == HAS_NO_ROUTE &&
                                                     job->scenario->liveness_ms == GYRE_FOREVER);
    blow->is_silence = blow->is_harmless = true;
    blow->cut_off = fault->company | bit(blow->event.process->number);
    blow->affected = find_affected(blow);
    blow->end = fault->duration == NEVER
                    ? NEVER
                    : job->world.now + fault->duration +
                          (uint64_t)fault->flaps * (fault->respite + fault->duration);
    job->harmless++;
    world_note(blow->event.process, "its silence affects the set", blow->affected);
    if (fault->duration > scenario_longest_brief(job->scenario) || is_an_answer ||
        (fault->flaps > 0 && fault->respite < time_to_be_heard))
        allow_harm(blow);

    /* Two that pass add up, for a pair that suffers from both. */
    for (struct blow *earlier = job->blows; earlier < blow; earlier++) {
        if (earlier->is_silence && earlier->end != NEVER && blow->end != NEVER &&
            job->world.now < earlier->end + time_to_be_heard) {
            allow_harm(earlier);
            allow_harm(blow);
        }
    }
    job->lasting++;
    on_switch(&blow->event);
}
