#include "script.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

bool script_object(const struct line *line, const char *what, struct error *flaw)
{
    error_set(flaw, GYRE_ERR_INVALID, "step %u of rank %d %s", line->index, line->rank, what);
    return false;
}

/* ---- One rank's plan ---- */

static bool fits(const struct plan *plan, struct place place, size_t bytes)
{
    return place.area != AREA_SCRATCH || place.offset + bytes <= plan->scratch_used;
}

static const char *reduce_flaw(const struct problem *problem, const struct plan *plan,
                               const struct step *step)
{
    size_t from = width_of(problem, step->reduction.from_partials);
    size_t to = width_of(problem, step->reduction.to_partials);
    if (step->reduction.inputs == 0 || step->reduction.inputs > (uint32_t)problem->layout->size ||
        step->reduction.first + step->reduction.inputs > plan->operand_count)
        return "has a bad number of operands";
    bool aligned = step->place.offset % least(to, 8) == 0;
    bool inside = fits(plan, step->place, step->reduction.count * to);
    for (uint32_t i = 0; i < step->reduction.inputs; i++) {
        struct place operand = plan->operands[step->reduction.first + i].place;
        aligned &= operand.offset % least(from, 8) == 0;
        inside &= fits(plan, operand, step->reduction.count * from);
    }
    if (!inside)
        return "overruns the scratch";
    return aligned ? NULL : "is misaligned";
}

static const char *step_flaw(const struct problem *problem, const struct plan *plan,
                             const struct step *step)
{
    if (plan->scratch_used > problem->scratch_bytes)
        return "overruns the scratch";
    if (plan->step_count > plan->capacity || plan->operand_count > plan->capacity)
        return "is in a plan beyond its capacity";
    if (step->kind != STEP_SEND && step->place.area == AREA_IN)
        return "writes to the input";
    if (step->kind == STEP_REDUCE)
        return reduce_flaw(problem, plan, step);
    if (step->kind == STEP_COPY) {
        size_t bytes = step->copy.bytes;
        bool inside = fits(plan, step->place, bytes) && fits(plan, step->copy.from, bytes);
        return inside ? NULL : "overruns the scratch";
    }
    int peer = step->message.peer;
    if (peer < 0 || peer >= problem->layout->size || peer == problem->rank)
        return "has a bad peer";
    return fits(plan, step->place, step->message.bytes) ? NULL : "overruns the scratch";
}

static bool copy_plan(struct role *role, const struct problem *problem, const struct plan *plan,
                      struct error *flaw)
{
    role->count = plan->step_count;
    role->lines = symbols_allocate(role->count, sizeof *role->lines);
    role->operands = symbols_allocate(plan->operand_count, sizeof *role->operands);
    memcpy(role->operands, plan->operands, plan->operand_count * sizeof *role->operands);
    for (uint32_t i = 0, after = 0; i < role->count; i++) {
        struct line *line = &role->lines[i];
        *line = (struct line){.step = plan->steps[i], .rank = problem->rank, .index = i};
        line->step.after = after = (uint32_t)greatest(after, line->step.after);
        const char *what = step_flaw(problem, plan, &line->step);
        if (what)
            return script_object(line, what, flaw);
    }
    return true;
}

/* The executor learns a peer's scale from any message of that peer's own. */
static bool check_scales(const struct role *role, int rank, int size, struct error *flaw)
{
    bool known[MAX_RANKS];
    memset(known, false, (size_t)size);
    known[rank] = true;
    const struct line *settled = role->lines;
    for (const struct line *line = role->lines; line < role->lines + role->count; line++) {
        const struct step *step = &line->step;
        if (step->kind != STEP_REDUCE || step->reduction.from_partials)
            continue;
        for (; settled < line && settled->index < step->after; settled++) {
            if (settled->step.kind == STEP_RECEIVE)
                known[settled->step.message.peer] = true;
        }
        for (uint32_t i = 0; i < step->reduction.inputs; i++) {
            int owner = role->operands[step->reduction.first + i].rank;
            if (owner < 0 || owner >= size || !known[owner])
                return script_object(line, "needs a scale that has not come", flaw);
        }
    }
    return true;
}

/* ---- Pairs ---- */

/* Puts the role's steps of one kind at the front of their peers' chains, in order. */
static void chain(const struct role *role, enum step_kind kind, struct line **by_peer)
{
    for (uint32_t i = role->count; i-- > 0;) {
        struct line *line = &role->lines[i];
        if (line->step.kind == kind) {
            line->next = by_peer[line->step.message.peer];
            by_peer[line->step.message.peer] = line;
        }
    }
}

/* Takes the first receive with the send's tag out of its chain. */
static void pair(struct line *send, struct line **receive)
{
    while (*receive && (*receive)->step.message.tag != send->step.message.tag)
        receive = &(*receive)->next;
    if (!*receive)
        return;
    send->match = *receive;
    send->match->match = send;
    *receive = send->match->next;
}

static bool check_match(const struct line *line, struct error *flaw)
{
    if (!line->match)
        return script_object(line, "has no counterpart", flaw);
    return line->match->step.message.bytes == line->step.message.bytes ||
           script_object(line, "differs in length from its counterpart", flaw);
}

static bool pair_messages(const struct script *script, struct error *flaw)
{
    struct line **sends = symbols_allocate((size_t)script->size, sizeof(struct line *));
    struct line **receives = symbols_allocate((size_t)script->size, sizeof(struct line *));
    bool sound = true;
    for (int rank = script->size; rank-- > 0;)
        chain(&script->roles[rank], STEP_SEND, sends);
    for (int rank = 0; sound && rank < script->size; rank++) {
        chain(&script->roles[rank], STEP_RECEIVE, receives);
        for (struct line *send = sends[rank]; sound && send; send = send->next) {
            pair(send, &receives[send->rank]);
            sound = check_match(send, flaw);
        }
        for (int peer = 0; sound && peer < script->size; peer++)
            sound = !receives[peer] || check_match(receives[peer], flaw);
    }
    free(receives);
    free(sends);
    return sound;
}

bool script_make(struct script *script, const struct exercise *exercise, uint64_t round,
                 paper_tamper tamper, struct error *flaw)
{
    script->size = exercise->site->layout.size;
    script->roles = symbols_allocate((size_t)script->size, sizeof *script->roles);
    struct plan plan;
    struct question question;
    bool sound = plan_init(&plan, script->size, flaw) == GYRE_OK;
    for (int rank = 0; sound && rank < script->size; rank++) {
        goal_pose(&question, exercise, rank);
        plan_make(&plan, &question.problem, round);
        if (tamper)
            tamper(&plan, rank);
        sound = copy_plan(&script->roles[rank], &question.problem, &plan, flaw) &&
                check_scales(&script->roles[rank], rank, script->size, flaw);
    }
    plan_free(&plan);
    return sound && pair_messages(script, flaw);
}

void script_free(struct script *script)
{
    for (int rank = 0; rank < script->size; rank++) {
        free(script->roles[rank].lines);
        free(script->roles[rank].operands);
    }
    free(script->roles);
}
