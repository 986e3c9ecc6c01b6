#include "core/coll/executor.h"

#include "base/dtype.h"
#include "core/coll/reducer.h"
#include "core/plan/plan.h"
#include "core/plan/tuning.h"
#include "core/reduce/reduce.h"

#include <stdlib.h>
#include <string.h>

#define WORK_BYTES (256 * KIB) /* no more is begun in one turn of the loop */

struct round {
    uint64_t number;
    struct plan plan;
    struct msg *msgs; /* by step */
    char *scratch;
    uint32_t started; /* steps, not counting receives, which all start at once */
    uint32_t settled; /* the leading steps that have finished */
    size_t copied;    /* of a copy that is under way */
};

struct executor {
    struct matcher *matcher;
    struct reducer *reducer;
    uint64_t *scales; /* by rank, as far as this call's messages have told */

    const struct call *call;
    struct problem problem;
    uint64_t round_count;
    uint64_t oldest, next; /* the rounds in flight */
    struct round rounds[ROUNDS_IN_FLIGHT];
};

void executor_free(struct executor *executor)
{
    if (!executor)
        return;
    for (size_t i = 0; i < ROUNDS_IN_FLIGHT; i++) {
        plan_free(&executor->rounds[i].plan);
        free(executor->rounds[i].msgs);
        free(executor->rounds[i].scratch);
    }
    free(executor->reducer);
    free(executor->scales);
    free(executor);
}

gyre_status executor_create(struct executor **created, struct matcher *matcher,
                            size_t scratch_bytes, struct error *error)
{
    const struct comm_state *cstate = matcher->cstate;
    struct executor *executor = calloc(1, sizeof *executor);
    if (!executor)
        return error_no_memory(error);
    executor->matcher = matcher;
    size_t each = round_up(
        greatest(scratch_bytes / ROUNDS_IN_FLIGHT, plan_least_scratch(cstate->size)), CACHE_LINE);
    executor->problem =
        (struct problem){.layout = &cstate->layout, .rank = cstate->rank, .scratch_bytes = each};

    executor->reducer = reducer_create(cstate->size);
    executor->scales = calloc((size_t)cstate->size, sizeof(uint64_t));
    bool ok = executor->reducer && executor->scales;
    for (size_t i = 0; ok && i < ROUNDS_IN_FLIGHT; i++) {
        struct round *round = &executor->rounds[i];
        if (plan_init(&round->plan, cstate->size, error) == GYRE_OK)
            round->msgs = calloc(round->plan.capacity, sizeof(struct msg));
        round->scratch = aligned_alloc(CACHE_LINE, each);
        ok = round->msgs && round->scratch;
    }
    if (!ok) {
        executor_free(executor);
        return error_no_memory(error);
    }
    *created = executor;
    return GYRE_OK;
}

static char *locate(const struct executor *executor, const struct round *round, struct place place)
{
    char *base = round->scratch;
    if (place.area != AREA_SCRATCH)
        base = place.area == AREA_IN ? (char *)executor->call->in : executor->call->out;
    return base ? base + place.offset : NULL; /* an empty call needs no buffers */
}

static struct msg *prepare(const struct executor *executor, struct round *round, uint32_t index)
{
    const struct step *step = &round->plan.steps[index];
    /* Few rounds are ever in flight, so the numbers may wrap. */
    uint64_t tag =
        executor->call->desc.sequence << 32 | (uint32_t)(round->number << 8) | step->message.tag;
    round->msgs[index] = (struct msg){.msg_class = MSG_CLASS_COLLECTIVES,
                                      .peer = step->message.peer,
                                      .tag = tag,
                                      .buffer = locate(executor, round, step->place),
                                      .bytes = step->message.bytes};
    return &round->msgs[index];
}

static void reduce_step(const struct executor *executor, const struct round *round,
                        const struct step *step)
{
    for (uint32_t i = 0; i < step->reduction.inputs; i++) {
        const struct operand *operand = &round->plan.operands[step->reduction.first + i];
        reducer_add(executor->reducer, locate(executor, round, operand->place),
                    step->reduction.from_partials ? 0 : executor->scales[operand->rank]);
    }
    reducer_run(executor->reducer, &executor->call->desc, locate(executor, round, step->place),
                step->reduction.count, step->reduction.from_partials, step->reduction.to_partials);
}

/* Copies a bounded part, and says whether that was the last. */
static bool copy(const struct executor *executor, struct round *round, const struct step *step)
{
    char *to = locate(executor, round, step->place);
    const char *from = locate(executor, round, step->copy.from);
    size_t bytes = least(step->copy.bytes - round->copied, ROUND_BYTES);
    if (to != from)
        memcpy(to + round->copied, from + round->copied, bytes);
    round->copied =
        to == from || round->copied + bytes == step->copy.bytes ? 0 : round->copied + bytes;
    return round->copied == 0;
}

static void start_round(struct executor *executor)
{
    struct round *round = &executor->rounds[executor->next % ROUNDS_IN_FLIGHT];
    round->number = executor->next++;
    round->started = round->settled = 0;
    plan_make(&round->plan, &executor->problem, round->number);
    for (uint32_t i = 0; i < round->plan.step_count; i++) {
        if (round->plan.steps[i].kind == STEP_RECEIVE)
            matcher_receive(executor->matcher, prepare(executor, round, i));
    }
}

/* Ranks that disagree may follow plans that never meet. So each one sends its descriptor to the
 * next rank whatever the plan, and somewhere round that ring two different descriptors meet. */
static void show_desc(const struct executor *executor, const struct plan *first)
{
    const struct comm_state *cstate = executor->matcher->cstate;
    int neighbour = (cstate->rank + 1) % cstate->size;
    for (uint32_t i = 0; i < first->step_count && first->steps[i].after == 0; i++) {
        if (first->steps[i].kind == STEP_SEND && first->steps[i].message.peer == neighbour)
            return; /* it goes with that message */
    }
    if (neighbour != cstate->rank)
        matcher_send_desc(executor->matcher, neighbour);
}

void executor_begin(struct executor *executor, const struct call *call)
{
    const struct op_desc *desc = &call->desc;
    executor->call = call;
    executor->problem.call = call;
    executor->scales[executor->problem.rank] = desc->scale;
    executor->problem.element_bytes = dtype_bytes(op_desc_dtype(desc));
    executor->problem.partial_bytes = reduce_partial_bytes(op_desc_dtype(desc), op_desc_op(desc));
    executor->round_count = plan_rounds(&executor->problem);
    executor->oldest = executor->next = 0;
    if (!matcher_enter(executor->matcher, desc))
        return;
    start_round(executor);
    show_desc(executor, &executor->rounds[0].plan);
}

/* Descriptors say nothing of a varied all-to-all's blocks, so those are compared as they come. */
static void settle(const struct executor *executor, struct round *round)
{
    for (; round->settled < round->started; round->settled++) {
        const struct step *step = &round->plan.steps[round->settled];
        const struct msg *msg = &round->msgs[round->settled];
        if (!msg->done)
            return;
        if (step->kind != STEP_RECEIVE)
            continue;
        executor->scales[msg->peer] = msg->scale;
        if (msg->length != step->message.bytes) {
            struct error cause;
            comm_state_explain_length(executor->matcher->cstate, &executor->call->desc, msg->peer,
                                      msg->length, step->message.bytes, &cause);
            comm_state_fail(executor->matcher->cstate, &cause);
            return;
        }
    }
}

/* Starts what can start, while `*budget` bytes of reducing and copying last. */
static bool advance_round(const struct executor *executor, struct round *round, size_t *budget)
{
    uint32_t before = round->started;
    for (settle(executor, round); round->started < round->plan.step_count;
         settle(executor, round)) {
        uint32_t index = round->started;
        const struct step *step = &round->plan.steps[index];
        if (step->after > round->settled || (step->kind >= STEP_COPY && *budget == 0))
            break;
        if (step->kind == STEP_SEND) {
            matcher_send(executor->matcher, prepare(executor, round, index));
        } else if (step->kind == STEP_REDUCE) {
            reduce_step(executor, round, step);
            *budget -= least(*budget, step->reduction.count * step->reduction.inputs *
                                          executor->problem.partial_bytes);
        } else if (step->kind == STEP_COPY) {
            *budget -= least(*budget, step->copy.bytes);
            if (!copy(executor, round, step))
                return true;
        }
        if (step->kind >= STEP_COPY)
            round->msgs[index].done = true;
        round->started++;
    }
    return round->started != before;
}

enum progress executor_advance(struct executor *executor)
{
    if (comm_state_has_failed(executor->matcher->cstate))
        return PROGRESS_WAITING;
    bool moved = false;
    size_t budget = WORK_BYTES;
    while (executor->next < least(executor->round_count, executor->oldest + ROUNDS_IN_FLIGHT))
        start_round(executor);
    for (uint64_t number = executor->oldest; number < executor->next; number++) {
        struct round *round = &executor->rounds[number % ROUNDS_IN_FLIGHT];
        moved |= advance_round(executor, round, &budget);
        if (number == executor->oldest && round->settled == round->plan.step_count) {
            executor->oldest++;
            moved = true;
        }
    }
    if (executor->oldest == executor->round_count)
        return PROGRESS_DONE;
    return moved ? PROGRESS_MADE : PROGRESS_WAITING;
}

int executor_awaited(const struct executor *executor)
{
    const struct round *round = &executor->rounds[executor->oldest % ROUNDS_IN_FLIGHT];
    if (executor->oldest == executor->next || round->settled == round->started)
        return NO_PEER;
    return round->plan.steps[round->settled].message.peer;
}
