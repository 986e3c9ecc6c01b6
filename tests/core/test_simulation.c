/* The real core in a simulated world. Two variables steer the batch of random jobs:
 *
 *   SIMULATION_SEED=N    starts at seed N; alone, it replays that one and prints its trace
 *   SIMULATION_SEEDS=N   runs N seeds */
#include "heap.h"
#include "trial.h"

#include "base/clock.h"
#include "base/util.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NIGHT (SECOND * 3600 * 8)

enum {
    QUICK_BATCH = 800 / TRIAL_SLOWDOWN,
    SPARSE_BATCH = 120 / TRIAL_SLOWDOWN
};

TestSuite(simulation, .init = trial_prepare);

/* ---- Random jobs ---- */

static void run_seeds(struct scenario (*draw)(uint64_t seed), uint64_t batch)
{
    const char *first = getenv("SIMULATION_SEED"), *seeds = getenv("SIMULATION_SEEDS");
    bool replay = first && !seeds;
    uint64_t seed = first ? strtoull(first, NULL, 10) : 1;
    uint64_t count = replay ? 1 : seeds ? strtoull(seeds, NULL, 10) : batch;
    int shrinks = 0, growths = 0, refusals = 0, stillborn = 0, recoveries = 0;
    int despite_links = 0, ridden_out = 0;
    for (uint64_t end = seed + count; seed < end; seed++) {
        struct scenario scenario = draw(seed);
        scenario.verbose = replay;
        struct verdict verdict = trial_run(&scenario);
        shrinks += verdict.shrinks;
        growths += verdict.growths;
        refusals += verdict.refusals;
        stillborn += verdict.stillborn;
        recoveries += verdict.final_size > 0;
        despite_links += verdict.links_cut > 0;
        ridden_out += verdict.ridden_out;
    }
    (void)fprintf(stderr,
                  "%" PRIu64 " seeds: %d shrunk and %d grown communicators, %d shrinks refused and "
                  "%d that gave a failed one, %d jobs bound to recover, %d of them from cut "
                  "links, %d brief faults ridden out\n",
                  count, shrinks, growths, refusals, stillborn, recoveries, despite_links,
                  ridden_out);
    if (count >= batch)
        cr_expect(shrinks > 0 && growths > 0 && refusals > 0 && recoveries > 0 &&
                  despite_links > 0 && ridden_out > 0);
}

Test(simulation, random_seeds_keep_every_promise)
{
    run_seeds(scenario_draw, QUICK_BATCH);
}

Test(simulation, sparse_seeds_keep_every_promise)
{
    run_seeds(scenario_draw_sparse, SPARSE_BATCH);
}

Test(simulation, the_same_seed_gives_the_same_trace)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        struct scenario scenario = scenario_draw(seed);
        uint64_t trace = trial_run(&scenario).trace;
        cr_expect_eq(trial_run(&scenario).trace, trace);
        scenario.seed += 100;
        cr_expect_neq(trial_run(&scenario).trace, trace);
    }
}

Test(simulation, nothing_leaks)
{
    /* The first pass fills the library's pool of requests. */
    long blocks[2];
    for (size_t credentials = 0; credentials < COUNT_OF(blocks); credentials++) {
        for (uint64_t seed = 1001; seed <= 1020; seed++) {
            struct scenario scenario = scenario_draw(seed);
            trial_run(&scenario);
        }
        blocks[credentials] = heap_blocks();
    }
    cr_expect_gt(blocks[0], 0, "the library's allocations are not being counted");
    cr_expect_eq(blocks[1], blocks[0], "%ld blocks leaked", blocks[1] - blocks[0]);
}

/* ---- Chosen jobs ---- */

Test(simulation, allreduce_on_uneven_and_interleaved_hosts_matches_the_reference)
{
    static const char *const layouts[] = {"a", "abbb", "abab", "bbbaaaa", "cabcadeb", "abcdefgh"};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct scenario scenario = trial_on(layouts[i]);
        trial_add(&scenario, 0, GYRE_F32, GYRE_SUM);
        trial_add(&scenario, 3, GYRE_F64, GYRE_SUM);
        trial_add(&scenario, 1021, GYRE_F16, GYRE_AVG);
        trial_add(&scenario, 40009, GYRE_F32, GYRE_SUM);
        cr_expect_eq(trial_run(&scenario).successes,
                     scenario.size * (1 + scenario.operation_count));
    }
}

Test(simulation, a_night_of_idleness_is_no_death)
{
    struct scenario scenario = trial_on("ab");
    scenario.liveness_ms = 10000;
    struct operation *all_idle = trial_add(&scenario, 100, GYRE_BF16, GYRE_SUM);
    struct operation *one_late = trial_add(&scenario, 100, GYRE_BF16, GYRE_SUM);
    all_idle->idleness = one_late->idleness = NIGHT;
    all_idle->idlers = UINT32_MAX;
    one_late->idlers = 1;
    struct verdict verdict = trial_run(&scenario);
    cr_expect_eq(verdict.successes, 2 * 3);
    cr_expect_geq(verdict.duration, 2 * NIGHT);
}

Test(simulation, without_heartbeats_a_silent_rank_shows_as_a_hang)
{
    struct scenario scenario = trial_on("abc");
    trial_add(&scenario, 100, GYRE_I32, GYRE_SUM);
    scenario.faults[scenario.fault_count++] =
        (struct fault){HARM_STOP, AT_FORMED, .victim = WHOEVER, .duration = NEVER};
    int hangs = 0;
    for (scenario.seed = 1; scenario.seed <= 10; scenario.seed++) {
        struct verdict verdict = scenario_run(&scenario);
        bool hung = strstr(verdict.complaint, "hangs at operation 0") != NULL;
        /* Or it stopped before its last vote was out, and a creation has a deadline. */
        cr_expect(hung || verdict.failures > 0);
        hangs += hung;
    }
    cr_expect_geq(hangs, 5);
}
