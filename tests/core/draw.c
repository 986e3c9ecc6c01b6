/* From a seed to a scenario. Most have few ranks and short messages, to be cheap. */
#include "dice.h"
#include "scenario.h"

#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"
#include "config/config.h"

#include <limits.h>

enum {
    STEPS_A_PAIR = 200 /* about what a set-up call takes, for each ordered pair of ranks */
};

static int draw_size(struct dice *dice)
{
    static const int sizes[] = {2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 7};
    if (dice_one_in(dice, 200))
        return 8 + (int)dice_below(dice, MAX_MEMBERS - 7);
    return sizes[dice_below(dice, COUNT_OF(sizes))];
}

static void draw_operation(struct operation *operation, int size, struct dice *dice)
{
    operation->kind = dice_one_in(dice, 4) ? 0 : (unsigned)dice_below(dice, UINT_MAX);
    operation->dtype = (gyre_dtype)dice_below(dice, DTYPE_COUNT);
    operation->op = dice_one_in(dice, 2) ? GYRE_SUM : (gyre_op)dice_below(dice, OP_COUNT);
    if (!dtype_takes(operation->dtype, operation->op))
        operation->op = GYRE_MAX;
    operation->root = (unsigned)dice_below(dice, UINT_MAX);
    operation->shift = dice_one_in(dice, 3) ? 1 + (unsigned)dice_below(dice, MAX_MEMBERS) : 0;
    size_t bytes = dice_one_in(dice, 100) ? dice_below(dice, MIB / (size_t)(size * size))
                                          : dice_scale(dice, 2 * KIB) - 1;
    operation->count = bytes / dtype_bytes(operation->dtype);
}

static enum harm draw_harm(const struct scenario *scenario, bool is_first, struct dice *dice)
{
    static const enum harm harms[] = {HARM_KILL,  HARM_KILL,   HARM_KILL,  HARM_STOP,
                                      HARM_STOP,  HARM_CUT,    HARM_CUT,   HARM_LINK,
                                      HARM_LINK,  HARM_LINK,   HARM_LINK,  HARM_BUSY,
                                      HARM_ABORT, HARM_CANCEL, HARM_LEAVE, HARM_DISMISS};
    if (scenario->recovers && !is_first && dice_one_in(dice, 12))
        return HARM_HURRY;
    return harms[dice_below(dice, COUNT_OF(harms) - !scenario->recovers)];
}

static enum moment draw_moment(const struct scenario *scenario, bool is_first, struct dice *dice)
{
    if (is_first)
        return dice_one_in(dice, scenario->recovers ? 20 : 2) ? AT_ONCE : AT_FORMED;
    return (enum moment)dice_below(dice, MOMENTS);
}

static void draw_links(struct fault *fault, uint64_t size, struct dice *dice)
{
    fault->manner = dice_one_in(dice, 3) ? DROPS_BOTH_WAYS : (enum manner)dice_below(dice, MANNERS);
    fault->company = 0;
    for (int left = dice_one_in(dice, 4) ? 3 : 1; left > 0; left--)
        fault->company |= 1U << dice_below(dice, size);
}

static void draw_silence(struct fault *fault, const struct scenario *scenario, struct dice *dice)
{
    uint64_t period = scenario_period(scenario), brief = scenario_longest_brief(scenario);
    if (dice_one_in(dice, 4)) {
        fault->duration = brief + 1 - dice_scale(dice, brief);
    } else if (scenario->liveness_ms != GYRE_FOREVER && dice_one_in(dice, 2)) {
        fault->duration = NEVER; /* without heartbeats, that is a hang by design */
        return;
    }
    if (dice_one_in(dice, fault->harm == HARM_LINK ? 2 : 8)) {
        fault->flaps = 1 + (int)dice_below(dice, 3);
        fault->respite = dice_scale(dice, period / 2) + (dice_one_in(dice, 2) ? period / 4 : 0);
    }
}

static struct fault draw_fault(const struct scenario *scenario, bool is_first, struct dice *dice)
{
    uint64_t size = (uint64_t)scenario->size, period = scenario_period(scenario);
    struct fault fault = {.harm = draw_harm(scenario, is_first, dice)};
    fault.moment = draw_moment(scenario, is_first, dice);
    fault.victim = !is_first && dice_one_in(dice, 3) ? WHOEVER : (int)dice_below(dice, 2 * size);
    fault.steps = dice_one_in(dice, 2) ? dice_below(dice, STEPS_A_PAIR * size * size)
                                       : dice_scale(dice, STEPS_A_PAIR * size) - 1;
    for (uint64_t left = dice_below(dice, size / 2 + 1); left > 0; left--)
        fault.company |= 1U << dice_below(dice, size);
    fault.duration = 1 + dice_below(dice, 3 * period);
    if (fault.harm == HARM_HURRY) {
        fault.moment = AT_ONCE;
        fault.steps = 0;
        fault.duration = dice_scale(dice, period);
    }
    if (fault.harm == HARM_LINK)
        draw_links(&fault, size, dice);
    if (fault.harm == HARM_STOP || fault.harm == HARM_CUT || fault.harm == HARM_LINK)
        draw_silence(&fault, scenario, dice);
    return fault;
}

/* Enough ranks to outlive several faults, which all aim at the recovery from the first. */
static void make_stormy(struct scenario *scenario, struct dice *dice)
{
    static const enum moment moments[] = {AT_ONCE, AT_SHRINK, AT_DECISION, AT_DECISION, AT_VOTE};
    scenario->operation_count = 1;
    scenario->fault_count = 2 + (int)dice_below(dice, SCENARIO_MAX_FAULTS - 1);
    for (int i = 0; i < scenario->fault_count; i++) {
        struct fault *fault = &scenario->faults[i];
        *fault = draw_fault(scenario, i == 0, dice);
        if (fault->harm != HARM_LINK)
            fault->company &= (uint32_t)dice_roll(dice);
        if (i == 0) {
            fault->moment = AT_FORMED;
            fault->steps += STEPS_A_PAIR * (uint64_t)scenario->size;
        } else if (fault->harm != HARM_HURRY) {
            fault->moment = moments[dice_below(dice, COUNT_OF(moments))];
            fault->steps = dice_scale(dice, STEPS_A_PAIR * (uint64_t)scenario->size) - 1;
        }
    }
}

static struct scenario draw(uint64_t seed, bool is_sparse)
{
    struct dice dice = {~seed};
    struct scenario scenario = {.seed = seed, .scratch_bytes = MIN_SCRATCH << dice_below(&dice, 3)};
    scenario.size = is_sparse ? 8 + (int)dice_below(&dice, MAX_MEMBERS - 7) : draw_size(&dice);
    if (is_sparse)
        scenario.mesh_ranks = 2 + (int)dice_below(&dice, 6);
    uint64_t hosts = 1 + dice_below(&dice, 2 * (uint64_t)scenario.size);
    for (int rank = 0; rank < scenario.size; rank++)
        scenario.host_of[rank] = (int)dice_below(&dice, hosts);
    /* Heartbeats would make up for a lost wake-up, so many jobs go without. */
    scenario.liveness_ms =
        dice_one_in(&dice, 3) ? GYRE_FOREVER : 2 * MIN_LIVENESS_MS + dice_scale(&dice, 10000);
    if (dice_one_in(&dice, 4))
        scenario.deadline_ms = scenario_period(&scenario) / MILLISECOND;
    scenario.recovers = !dice_one_in(&dice, 6);
    scenario.grows = dice_one_in(&dice, 2);
    scenario.last_resort = dice_one_in(&dice, 8);

    scenario.operation_count = 1 + (int)dice_below(&dice, 4);
    for (int i = 0; i < scenario.operation_count; i++)
        draw_operation(&scenario.operations[i], scenario.size, &dice);
    scenario.fault_count = scenario.recovers ? 1 + (int)dice_below(&dice, SCENARIO_MAX_FAULTS)
                                             : (int)dice_below(&dice, 3);
    for (int i = 0; i < scenario.fault_count; i++)
        scenario.faults[i] = draw_fault(&scenario, i == 0, &dice);
    if (scenario.recovers && scenario.size >= 5 && !dice_one_in(&dice, 4))
        make_stormy(&scenario, &dice);
    return scenario;
}

struct scenario scenario_draw(uint64_t seed)
{
    return draw(seed, false);
}

struct scenario scenario_draw_sparse(uint64_t seed)
{
    return draw(seed, true);
}
