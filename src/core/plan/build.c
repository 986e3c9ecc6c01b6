#include "core/plan/build.h"

#include <assert.h>
#include <stdlib.h>

gyre_status plan_init(struct plan *plan, int size, struct error *error)
{
    *plan = (struct plan){.capacity = 8 * (uint32_t)size + 64};
    plan->steps = malloc(plan->capacity * sizeof *plan->steps);
    plan->operands = malloc(plan->capacity * sizeof *plan->operands);
    if (plan->steps && plan->operands)
        return GYRE_OK;
    plan_free(plan);
    return error_no_memory(error);
}

void plan_free(struct plan *plan)
{
    free(plan->steps);
    free(plan->operands);
    *plan = (struct plan){0};
}

struct place plan_scratch(struct plan *plan, size_t bytes)
{
    struct place place = {AREA_SCRATCH, plan->scratch_used};
    plan->scratch_used += round_up(bytes, SCRATCH_ALIGNMENT);
    return place;
}

void plan_barrier(struct plan *plan)
{
    plan->barrier = plan->step_count;
}

static void add(struct plan *plan, struct step step)
{
    assert(plan->step_count < plan->capacity);
    step.after = plan->barrier;
    plan->steps[plan->step_count++] = step;
}

void plan_send(struct plan *plan, int peer, int tag, struct place from, size_t bytes)
{
    add(plan, (struct step){STEP_SEND, .place = from, .message = {peer, (uint8_t)tag, bytes}});
}

void plan_receive(struct plan *plan, int peer, int tag, struct place to, size_t bytes)
{
    add(plan, (struct step){STEP_RECEIVE, .place = to, .message = {peer, (uint8_t)tag, bytes}});
}

void plan_copy(struct plan *plan, struct place to, struct place from, size_t bytes)
{
    if (bytes > 0)
        add(plan, (struct step){STEP_COPY, .place = to, .copy = {from, bytes}});
}

uint32_t plan_operand(struct plan *plan, struct place place, int rank)
{
    assert(plan->operand_count < plan->capacity);
    plan->operands[plan->operand_count] = (struct operand){place, rank};
    return plan->operand_count++;
}

void plan_receive_operand(struct plan *plan, int peer, int tag, size_t bytes)
{
    struct place place = plan_scratch(plan, bytes);
    plan_receive(plan, peer, tag, place, bytes);
    plan_operand(plan, place, peer);
}

void plan_reduce_step(struct plan *plan, struct place to, uint32_t first, uint32_t inputs,
                      size_t count, bool from_partials, bool to_partials)
{
    plan_barrier(plan);
    add(plan, (struct step){STEP_REDUCE, .place = to,
                            .reduction = {first, inputs, from_partials, to_partials, count}});
    plan_barrier(plan);
}

void plan_reduce_tree(struct plan *plan, const struct problem *problem, struct place to,
                      uint32_t first, size_t count, bool from_partials)
{
    for (uint32_t end; (end = plan->operand_count) - first > 2; first = end, from_partials = true) {
        for (uint32_t left = first; left < end; left += 2) {
            struct place sum = plan->operands[left].place;
            if (!from_partials)
                sum = plan_scratch(plan, count * problem->partial_bytes);
            if (!from_partials || left + 1 < end)
                plan_reduce_step(plan, sum, left, left + 1 < end ? 2 : 1, count, from_partials,
                                 true);
            plan_operand(plan, sum, NO_PEER);
        }
    }
    plan_reduce_step(plan, to, first, 2, count, from_partials, false);
}

void plan_hear_from_all(struct plan *plan, const struct problem *problem)
{
    int size = problem->layout->size;
    struct place nowhere = {AREA_SCRATCH, 0};
    for (int distance = 1; distance < size; distance *= 2) {
        plan_send(plan, (problem->rank + distance) % size, TAG_EMPTY, nowhere, 0);
        plan_receive(plan, (problem->rank + size - distance) % size, TAG_EMPTY, nowhere, 0);
        plan_barrier(plan);
    }
}

size_t plan_slack(int size)
{
    return 4 * SCRATCH_ALIGNMENT * ((size_t)size + 8);
}
