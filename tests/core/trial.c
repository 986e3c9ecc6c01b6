#include "trial.h"

#include "base/util.h"
#include "config/config.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <malloc.h>
#include <sodium.h>

void trial_prepare(void)
{
    cr_assert_geq(sodium_init(), 0);
    /* Or most of the time would go to page faults. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 1024 * MIB);
}

struct scenario trial_on(const char *hosts)
{
    struct scenario scenario = {
        .seed = 1, .scratch_bytes = MIN_SCRATCH, .liveness_ms = GYRE_FOREVER};
    for (; hosts[scenario.size]; scenario.size++)
        scenario.host_of[scenario.size] = hosts[scenario.size] - 'a';
    return scenario;
}

struct operation *trial_add(struct scenario *scenario, size_t count, gyre_dtype dtype, gyre_op op)
{
    struct operation *operation = &scenario->operations[scenario->operation_count++];
    *operation = (struct operation){.count = count, .dtype = dtype, .op = op};
    return operation;
}

struct verdict trial_run(const struct scenario *scenario)
{
    struct verdict verdict = scenario_run(scenario);
    if (verdict.complaint[0])
        cr_expect_fail("seed %" PRIu64 ", %d ranks: %s", scenario->seed, scenario->size,
                       verdict.complaint);
    return verdict;
}
