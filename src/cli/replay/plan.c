/* Turns a workload's events into each rank's steps. */
#include "cli/replay/schedule.h"

#include "base/util.h"
#include "cli/replay/order.h"
#include "cli/trace/chakra.h"

#include <stdio.h>
#include <string.h>

#define BATCH_BYTES (256 * MIB) /* each receive of a batch needs a place of its own */

/* A rank's part of the latest batch that it was in. */
struct share {
    uint32_t batch, steps;
    uint64_t bytes;
};

struct plan {
    const struct matching *matching;
    struct schedule schedule;
    uint64_t counts_used;
    uint32_t batch;
    struct share *shares; /* by rank */
};

static struct step *add_step(struct plan *plan, uint32_t rank, struct step step, uint64_t in_bytes,
                             uint64_t out_bytes)
{
    struct part *part = &plan->schedule.parts[rank];
    part->in_bytes = greatest(part->in_bytes, in_bytes);
    part->out_bytes = greatest(part->out_bytes, out_bytes);
    struct step *added = &plan->schedule.steps[part->first_step + part->step_count++];
    *added = step;
    return added;
}

/* ---- Varied blocks ---- */

static uint64_t counts_needed(const struct matching *matching, const struct event *event)
{
    uint64_t size = event->party_count;
    if (!event->varied)
        return 0;
    return matching_party(matching, event, 0)->kind == TRACE_ALLTOALL ? 2 * size * size : size;
}

/* Where only each rank's totals are known: shares `input` out by what the ranks have yet to
 * receive, which makes every total come out exactly. */
static void share_by_room(size_t *row, uint64_t input, uint64_t *room, uint32_t size)
{
    uint64_t pool = 0;
    for (uint32_t to = 0; to < size; to++)
        pool += room[to];
    for (uint32_t to = 0; to < size; to++) {
        row[to] = pool ? (size_t)((unsigned __int128)input * room[to] / pool) : 0;
        pool -= room[to];
        room[to] -= row[to];
        input -= row[to];
    }
}

/* Each party gets the counts of its input, followed by those of its output. */
static void count_exchange(const struct matching *matching, const struct event *event,
                           size_t *counts)
{
    size_t size = event->party_count, width = event->width;
    uint64_t *room = array_zeroed(size, sizeof *room), surplus = 0;
    bool totals_known = true;
    for (uint32_t i = 0; i < size; i++) {
        const struct demand *party = matching_party(matching, event, i);
        totals_known &= party->output_bytes != NO_SIZE && party->block_count == 0;
        surplus += party->bytes - party->output_bytes;
        room[i] = party->output_bytes / width;
    }
    for (uint32_t from = 0; from < size; from++) {
        const struct demand *party = matching_party(matching, event, from);
        size_t *row = counts + 2 * size * from, input = party->bytes / width;
        for (uint32_t to = 0; to < size; to++)
            row[to] = party->block_count
                          ? matching->workload->blocks.at[party->first_block + to] / width
                          : input / size + (to < input % size);
        if (totals_known && surplus == 0)
            share_by_room(row, input, room, event->party_count);
        for (uint32_t to = 0; to < size; to++)
            counts[2 * size * to + size + from] = row[to];
    }
    free(room);
}

static uint64_t sum_of(const size_t *counts, uint32_t size)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < size; i++)
        sum += counts[i];
    return sum;
}

static void plan_varied(struct plan *plan, const struct event *event, struct step step)
{
    const struct matching *matching = plan->matching;
    uint32_t size = event->party_count;
    size_t width = event->width, *counts = plan->schedule.counts + plan->counts_used;
    bool exchanges = step.kind == TRACE_ALLTOALL;
    if (exchanges)
        count_exchange(matching, event, counts);
    for (uint32_t i = 0; i < size; i++) {
        const struct demand *party = matching_party(matching, event, i);
        step.bytes = greatest(step.bytes, party->bytes);
        if (!exchanges)
            counts[i] = (step.kind == TRACE_ALLGATHER ? party->bytes : party->output_bytes) / width;
    }
    for (uint32_t i = 0; i < size; i++) {
        step.count = plan->counts_used + (exchanges ? 2 * (uint64_t)size * i : 0);
        const size_t *own = plan->schedule.counts + step.count;
        uint64_t in = step.kind == TRACE_ALLGATHER ? own[i] : sum_of(own, size);
        uint64_t out =
            step.kind == TRACE_REDUCESCATTER ? own[i] : sum_of(own + (exchanges ? size : 0), size);
        add_step(plan, matching_party(matching, event, i)->rank, step, in * width, out * width);
    }
    plan->counts_used += counts_needed(matching, event);
}

/* ---- Events ---- */

static void plan_collective(struct plan *plan, const struct event *event)
{
    const struct matching *matching = plan->matching;
    const struct demand *first = matching_party(matching, event, 0);
    uint32_t size = matching->workload->groups.at[first->group].size, root = first->peer % size;
    struct step step = {.bytes = matching_party(matching, event, root % event->party_count)->bytes,
                        .group = first->group,
                        .peer = (int32_t)root,
                        .kind = first->kind,
                        .dtype = event->dtype,
                        .reduction = first->reduction,
                        .varied = event->varied};
    if (event->varied) {
        plan_varied(plan, event, step);
        return;
    }
    size_t width = event->width, inputs = op_has(step.kind, OP_IN_BLOCKS) ? size : 1;
    size_t outputs = op_has(step.kind, OP_OUT_BLOCKS) ? size : 1;
    step.count = divide_up(step.bytes / width, inputs);
    for (uint32_t i = 0; i < event->party_count; i++)
        add_step(plan, matching_party(matching, event, i)->rank, step, inputs * step.count * width,
                 outputs * step.count * width);
}

static bool has_room(const struct plan *plan, uint32_t rank)
{
    const struct share *share = &plan->shares[rank];
    /* A message to oneself is two steps. */
    return share->batch != plan->batch ||
           (share->steps + 2 <= BATCH_STEPS && share->bytes < BATCH_BYTES);
}

static void plan_message(struct plan *plan, const struct event *event)
{
    const struct demand *send = matching_party(plan->matching, event, 0);
    const struct process_group *group = &plan->matching->workload->groups.at[send->group];
    plan->batch += !has_room(plan, send->rank) || !has_room(plan, send->peer);
    for (uint32_t i = 0; i < 2; i++) {
        const struct demand *end = matching_party(plan->matching, event, i);
        struct share *share = &plan->shares[end->rank];
        if (share->batch != plan->batch)
            *share = (struct share){.batch = plan->batch};
        bool fits = send->bytes % end->width == 0;
        struct step step = {.bytes = send->bytes,
                            .count = fits ? send->bytes / end->width : send->bytes,
                            .offset = share->bytes,
                            .group = end->group,
                            .peer = (int32_t)group->places[end->peer],
                            .tag = (int32_t)end->tag,
                            .kind = end->kind,
                            .dtype = fits ? end->dtype : GYRE_U8};
        if (end != send)
            share->bytes += round_up(send->bytes, CACHE_LINE);
        struct step *added =
            add_step(plan, end->rank, step, end == send ? send->bytes : 0, share->bytes);
        if (share->steps++ > 0)
            added[-1].joins_next = true;
    }
}

/* ---- The whole ---- */

static struct schedule lay_out(const struct matching *matching)
{
    const struct workload *workload = matching->workload;
    struct schedule_shape shape = {workload->ranks, workload->groups.count, matching->parties.count,
                                   .times = matching->parties.count};
    shape.times *= workload->is_lone ? shape.ranks : 1;
    for (uint32_t i = 0; i < matching->events.count; i++)
        shape.counts += counts_needed(matching, &matching->events.at[i]);
    struct schedule schedule = schedule_create(shape);

    for (uint32_t i = 0; i < matching->parties.count; i++) {
        const struct demand *demand = &workload->demands.at[matching->parties.at[i]];
        schedule.parts[demand->rank].step_count++;
        schedule.groups[demand->group].size = workload->groups.at[demand->group].size;
    }
    for (uint64_t rank = 0, first = 0; rank < workload->files.count; rank++) {
        uint64_t count = schedule.parts[rank].step_count;
        schedule.parts[rank] = (struct part){.first_step = first, .first_time = first};
        first += count;
    }
    for (uint32_t i = 0; i < workload->groups.count; i++) {
        const struct process_group *group = &workload->groups.at[i];
        struct schedule_group *kept = &schedule.groups[i];
        (void)snprintf(kept->name, sizeof kept->name, "%s", group->name);
        memcpy(schedule.places + i * shape.ranks, group->places, shape.ranks * sizeof(uint32_t));
        kept->is_world = strcmp(group->name, CHAKRA_ALL_RANKS) == 0;
        for (uint32_t rank = 0; rank < shape.ranks; rank++)
            kept->is_world &= group->places[rank] == rank;
    }
    return schedule;
}

static struct schedule write_steps(const struct matching *matching, const struct slot *slots)
{
    const struct workload *workload = matching->workload;
    struct plan plan = {.matching = matching,
                        .schedule = lay_out(matching),
                        .shares = array_zeroed(workload->ranks, sizeof(struct share))};
    for (uint32_t i = 0; i < matching->events.count; i++) {
        const struct event *event = &matching->events.at[slots[i].event];
        plan.batch += i == 0 || slots[i].round != slots[i - 1].round;
        if (trace_is_collective(matching_party(matching, event, 0)->kind))
            plan_collective(&plan, event);
        else
            plan_message(&plan, event);
    }
    struct part *parts = plan.schedule.parts;
    for (uint32_t rank = workload->files.count; rank < workload->ranks; rank++) {
        parts[rank] = parts[0];
        parts[rank].first_time = rank * parts[0].step_count;
    }
    free(plan.shares);
    return plan.schedule;
}

gyre_status schedule_make(struct schedule *schedule, struct workload *workload, struct error *error)
{
    struct matching matching;
    gyre_status status = matching_make(&matching, workload, error);
    struct slot *slots = array_zeroed(matching.events.count, sizeof *slots);
    if (status == GYRE_OK)
        status = order_events(&matching, slots, error);
    if (status == GYRE_OK)
        *schedule = write_steps(&matching, slots);
    free(slots);
    free(matching.events.at);
    free(matching.parties.at);
    return status;
}
