/* Recoveries that go wrong in ways that random jobs seldom find. Any change to the core changes
 * what a seed does, so each is a plot, played with many timings. */
#include "dice.h"
#include "trial.h"

#include "base/clock.h"
#include "base/util.h"

#include <criterion/criterion.h>

#define PERIOD (10 * SECOND)

TestSuite(mishaps, .init = trial_prepare);

/* The ranks are at rest when the first fault strikes. */
static struct scenario plot(const char *hosts, const struct fault *faults, size_t count)
{
    struct scenario scenario = trial_on(hosts);
    trial_add(&scenario, 1, GYRE_I32, GYRE_SUM);
    scenario.liveness_ms = PERIOD / MILLISECOND;
    scenario.recovers = true;
    for (size_t i = 0; i < count; i++)
        scenario.faults[scenario.fault_count++] = faults[i];
    return scenario;
}

#define PLOT(hosts, ...)                                                                           \
    plot(hosts, (struct fault[]){__VA_ARGS__}, COUNT_OF(((struct fault[]){__VA_ARGS__})))

/* A fault's steps are the most, and its duration is varied by a tenth. Returns the sum of counts.
 */
static struct verdict play(const struct scenario *plot, uint64_t times)
{
    struct verdict sum = {0};
    for (uint64_t seed = 1; seed <= times / TRIAL_SLOWDOWN; seed++) {
        struct dice dice = {seed};
        struct scenario scenario = *plot;
        scenario.seed = seed;
        for (int i = 0; i < scenario.fault_count; i++) {
            struct fault *fault = &scenario.faults[i];
            fault->steps = dice_below(&dice, fault->steps);
            if (fault->duration != NEVER)
                fault->duration += dice_below(&dice, fault->duration / 10);
        }
        struct verdict verdict = trial_run(&scenario);
        sum.stillborn += verdict.stillborn;
        sum.refusals += verdict.refusals;
        sum.growths += verdict.growths;
        sum.final_size += verdict.final_size;
        sum.ridden_out += verdict.ridden_out;
    }
    return sum;
}

Test(mishaps, a_communicator_that_formed_for_one_survivor_is_given_to_all)
{
    struct scenario scenario =
        PLOT("abcd", {HARM_ABORT, AT_REST, .victim = 0},
             {HARM_CUT, AT_FORMED, .steps = 10, .victim = 3, .duration = NEVER});
    cr_expect_gt(play(&scenario, 200).stillborn, 0);
}

Test(mishaps, the_resume_point_is_that_of_the_last_survivors)
{
    struct scenario scenario = PLOT("abcd", {HARM_ABORT, AT_FORMED, .steps = 1000},
                                    {HARM_KILL, AT_DECISION, .steps = 100, .victim = 3});
    for (int i = 0; i < 3; i++)
        trial_add(&scenario, 1, GYRE_I32, GYRE_SUM);
    cr_expect_gt(play(&scenario, 200).final_size, 0);
}

Test(mishaps, a_rank_that_was_cut_off_does_no_harm_when_the_network_mends)
{
    struct scenario scenario =
        PLOT("abcde", {HARM_BUSY, AT_REST, .victim = 4, .duration = 3 * PERIOD},
             {HARM_CUT, AT_ONCE, .victim = 0, .duration = PERIOD});
    cr_expect_gt(play(&scenario, 60).final_size, 0);
}

Test(mishaps, a_rank_that_was_stopped_while_it_called_blames_nobody_for_that)
{
    struct scenario scenario =
        PLOT("abc", {HARM_BUSY, AT_REST, .victim = 1, .duration = 2 * PERIOD},
             {HARM_BUSY, AT_ONCE, .victim = 2, .duration = 2 * PERIOD},
             {HARM_ABORT, AT_ONCE, .victim = 0},
             {HARM_STOP, AT_SHRINK, .steps = 100, .victim = 0, .duration = PERIOD});
    cr_expect_gt(play(&scenario, 100).final_size, 0);
}

Test(mishaps, a_latecomer_believes_whoever_first_counted_the_other_out)
{
    struct scenario scenario =
        PLOT("abc", {HARM_BUSY, AT_REST, .victim = 2, .duration = 2 * PERIOD},
             {HARM_BUSY, AT_ONCE, .victim = 0, .duration = PERIOD / 32},
             {HARM_ABORT, AT_ONCE, .victim = 1},
             {HARM_CUT, AT_SHRINK, .steps = 3000, .victim = 0, .duration = PERIOD * 14 / 16});
    cr_expect_gt(play(&scenario, 400).final_size, 0);
}

Test(mishaps, a_rank_that_gave_up_on_one_quorum_makes_no_other)
{
    struct scenario scenario =
        PLOT("abc", {HARM_BUSY, AT_REST, .victim = 2, .duration = PERIOD / 8},
             {HARM_ABORT, AT_ONCE, .victim = 0, .company = 1 << 2},
             {HARM_CANCEL, AT_FORMED, .victim = 1});
    cr_expect_gt(play(&scenario, 100).refusals, 0);
}

Test(mishaps, ranks_that_found_no_quorum_all_meet_with_a_lower_one)
{
    struct scenario scenario =
        PLOT("abcde", {HARM_KILL, AT_REST, .victim = 0}, {HARM_KILL, AT_ONCE, .victim = 1},
             {HARM_KILL, AT_ONCE, .victim = 2});
    scenario.last_resort = true;
    cr_expect_gt(play(&scenario, 300).final_size, 0);
}

Test(mishaps, a_rank_that_gave_up_may_call_again_while_the_others_go_on)
{
    struct scenario scenario = PLOT("abc", {HARM_ABORT, AT_REST, .victim = 0},
                                    {HARM_CANCEL, AT_SHRINK, .steps = 800, .victim = 2});
    cr_expect_gt(play(&scenario, 400).refusals, 0);
}

Test(mishaps, a_rank_that_gives_up_after_the_decision_takes_no_other_with_it)
{
    struct scenario scenario = PLOT("abcd", {HARM_ABORT, AT_REST, .victim = 0},
                                    {HARM_CANCEL, AT_DECISION, .steps = 200, .victim = WHOEVER});
    cr_expect_gt(play(&scenario, 200).final_size, 0);
}

Test(mishaps, a_time_out_that_comes_with_a_death_is_a_time_out)
{
    struct scenario scenario =
        PLOT("abc", {HARM_HURRY, AT_REST, .victim = 0, .duration = PERIOD / 16},
             {HARM_ABORT, AT_ONCE, .victim = 0},
             {HARM_STOP, AT_VOTE, .victim = 0, .duration = PERIOD / 8},
             {HARM_KILL, AT_ONCE, .victim = 2});
    cr_expect_gt(play(&scenario, 50).refusals, 0);
}

Test(mishaps, a_growth_that_formed_on_one_side_of_a_cut_lets_only_one_side_go_on)
{
    struct scenario scenario =
        PLOT("abcde", {HARM_KILL, AT_REST, .victim = 3}, {HARM_KILL, AT_ONCE, .victim = 4},
             {HARM_CUT, AT_GROWN, .steps = 60, .victim = 1, .company = 1 << 2, .duration = NEVER});
    scenario.grows = true;
    cr_expect_gt(play(&scenario, 100).growths, 0);
}

/* ---- Single links ---- */

#define LINKS(one, others, ...)                                                                    \
    {                                                                                              \
        HARM_LINK, .victim = (one), .company = (others), .duration = NEVER, __VA_ARGS__            \
    }

/* In every manner and with several timings, exactly `expected` must go on. */
static void expect_survivors(struct scenario scenario, uint32_t expected)
{
    for (uint64_t seed = 0; seed < 4 * MANNERS / TRIAL_SLOWDOWN; seed++) {
        struct scenario variant = scenario;
        struct dice dice = {seed};
        variant.seed = seed;
        for (struct fault *fault = variant.faults; fault < variant.faults + variant.fault_count;
             fault++) {
            fault->steps = dice_below(&dice, fault->steps);
            fault->manner = fault->harm == HARM_LINK ? (enum manner)(seed % MANNERS) : 0;
        }
        uint32_t survivors = trial_run(&variant).survivors;
        cr_expect_eq(survivors, expected, "seed %d: the set %#x went on, not %#x", (int)seed,
                     survivors, expected);
    }
}

Test(mishaps, a_cut_link_costs_its_higher_end)
{
    for (int size = 3; size <= 5; size++) {
        for (int high = 1; high < size; high++) {
            for (int low = 0; low < high; low++)
                expect_survivors(
                    PLOT(&"abcde"[5 - size], LINKS(low, 1U << high, .moment = AT_REST)),
                    ((1U << size) - 1) & ~(1U << high));
        }
    }
}

Test(mishaps, a_rank_that_lost_several_links_goes_before_its_neighbours)
{
    expect_survivors(PLOT("abcde", LINKS(0, 0x06, .moment = AT_REST)), 0x1e);
    expect_survivors(PLOT("abcde", LINKS(1, 0x1c, .moment = AT_REST)), 0x1d);
    expect_survivors(PLOT("abcd", LINKS(0, 0x0c, .moment = AT_REST)), 0x0e);
}

Test(mishaps, several_links_cost_as_few_ranks_as_can_be)
{
    /* Two apart, a chain through all five, and a triangle. */
    expect_survivors(PLOT("abcd", LINKS(0, 0x02, .moment = AT_REST), LINKS(2, 0x08, )), 0x05);
    expect_survivors(PLOT("abcde", LINKS(0, 0x06, .moment = AT_REST), LINKS(3, 0x14, )), 0x16);
    expect_survivors(PLOT("abcde", LINKS(0, 0x06, .moment = AT_REST), LINKS(1, 0x04, )), 0x19);
}

Test(mishaps, a_link_between_two_hosts_costs_the_ranks_of_the_smaller)
{
    expect_survivors(PLOT("aabbbc", LINKS(0, 0x1c, .moment = AT_REST), LINKS(1, 0x1c, )), 0x3c);
}

Test(mishaps, half_of_the_ranks_are_chosen_with_rank_0)
{
    expect_survivors(PLOT("abcd", LINKS(0, 0x06, .moment = AT_REST), LINKS(1, 0x08, )), 0x09);
}

Test(mishaps, a_link_that_is_cut_during_a_shrink_costs_one_end)
{
    for (enum moment moment = AT_SHRINK; moment <= AT_DECISION; moment++)
        expect_survivors(PLOT("abcde", {HARM_KILL, AT_REST, .victim = 4},
                              LINKS(1, 1 << 2, .moment = moment, .steps = 1500)),
                         0x0b);
}

Test(mishaps, a_link_that_flaps_costs_at_most_one_end)
{
    struct scenario scenario = PLOT("abc", {HARM_LINK, AT_REST, .victim = 0, .company = 1 << 1,
                                            .duration = 2 * PERIOD, .flaps = 3, .respite = SECOND});
    cr_expect_geq(play(&scenario, 50).final_size, 2 * (50 / TRIAL_SLOWDOWN));
}

Test(mishaps, a_brief_pause_or_outage_during_a_shrink_harms_nobody)
{
    static const struct fault briefs[] = {{HARM_STOP, .victim = 1},
                                          {HARM_CUT, .victim = 2},
                                          {HARM_LINK, .company = 1 << 2, .manner = DROPS_OUTWARD},
                                          {HARM_LINK, .company = 0x06, .manner = HAS_NO_ROUTE}};
    int times = 30 / TRIAL_SLOWDOWN;
    for (size_t i = 0; i < 2 * COUNT_OF(briefs); i++) {
        struct scenario scenario = PLOT("abcd", {HARM_KILL, AT_REST, .victim = 3}, briefs[i / 2]);
        scenario.faults[1].moment = i % 2 ? AT_DECISION : AT_SHRINK;
        scenario.faults[1].steps = 600;
        scenario.faults[1].duration = scenario_longest_brief(&scenario) / 11 * 10;
        struct verdict sum = play(&scenario, 30);
        cr_expect_eq(sum.ridden_out, times);
        cr_expect_eq(sum.final_size, 3 * times);
    }
}
