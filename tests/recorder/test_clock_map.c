/* The map from another clock to the host's, while that clock is corrected. */
#include "base/clock.h"
#include "base/util.h"
#include "core/trace/clock_map.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define FIRST_READING (1700000000 * SECOND)
#define FIRST_TIME (100 * SECOND)

/* The true time of a reading, on a clock that takes `scale` nanoseconds for 2^32 steps. */
static uint64_t truth_of(uint64_t reading, uint64_t scale)
{
    return FIRST_TIME + (uint64_t)((long double)(reading - FIRST_READING) * scale / 0x1p32L);
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return greatest(a, b) - least(a, b);
}

static void convert_amid_corrections(uint64_t scale, unsigned seed)
{
    enum {
        READINGS = 24 /* too few for the map to forget anything */
    };
    struct clock_map map = {0};
    uint64_t readings[READINGS], times[READINGS];
    for (size_t i = 0; i < READINGS; i++) {
        uint64_t seen = FIRST_READING + rand_r(&seed) % (20 * MILLISECOND);
        uint64_t error = rand_r(&seed) % (10 * MILLISECOND) >> rand_r(&seed) % 24;
        clock_map_steer(&map, (struct clock_line){seen, truth_of(seen, scale) + error, scale});
        readings[i] = FIRST_READING + rand_r(&seed) % ((i + 1) * MILLISECOND);
        times[i] = clock_map_convert(&map, readings[i]);
    }
    for (size_t i = 0; i < READINGS; i++) {
        cr_assert_eq(clock_map_convert(&map, readings[i]), times[i]);
        for (size_t j = 0; j < READINGS; j++)
            cr_assert(readings[i] > readings[j] || times[i] <= times[j]);
    }
}

Test(clock_map, corrections_change_no_earlier_time_and_no_order)
{
    for (unsigned seed = 0; seed < 200; seed++)
        convert_amid_corrections(seed % 2 ? CLOCK_SAME_RATE : CLOCK_SAME_RATE / 3, seed);
}

Test(clock_map, a_correction_takes_hold_within_a_millisecond_and_twice_the_error)
{
    const uint64_t error = 7 * MILLISECOND, later = MILLISECOND + 2 * error;
    struct clock_map map = {0};
    clock_map_steer(&map, (struct clock_line){FIRST_READING, FIRST_TIME + error, CLOCK_SAME_RATE});
    cr_assert_eq(clock_map_convert(&map, FIRST_READING), FIRST_TIME + error);
    clock_map_steer(&map, (struct clock_line){FIRST_READING, FIRST_TIME, CLOCK_SAME_RATE});
    cr_assert_eq(clock_map_convert(&map, FIRST_READING + later), FIRST_TIME + later);
}

Test(clock_map, a_reading_from_long_ago_still_allows_for_the_drift)
{
    const uint64_t scale = CLOCK_SAME_RATE + CLOCK_SAME_RATE / 20000; /* 50 us a second */
    const uint64_t hour = 3600 * SECOND, middle = FIRST_READING + hour / 2;
    struct clock_map map = {0};
    for (uint64_t reading = FIRST_READING; reading < FIRST_READING + hour; reading += SECOND) {
        uint64_t truth = truth_of(reading, scale);
        clock_map_steer(&map, (struct clock_line){reading, truth, CLOCK_SAME_RATE});
        cr_assert_eq(clock_map_convert(&map, reading), truth);
    }
    cr_assert_lt(distance(clock_map_convert(&map, middle), truth_of(middle, scale)), MILLISECOND);
}
