#include "base/autotune.h"

#include <criterion/criterion.h>

/* Returns how many of the uses took the second method. */
static int use(struct autotuner *tuner, int uses, uint64_t first_time, uint64_t second_time)
{
    int seconds = 0;
    for (int i = 0; i < uses; i++) {
        bool is_second = autotuner_choose(tuner);
        autotuner_learn(tuner, is_second, is_second ? second_time : first_time, 64 * KIB);
        seconds += is_second;
    }
    return seconds;
}

Test(autotune, the_quicker_method_is_found_in_four_uses_and_kept_but_for_trials)
{
    struct autotuner first = {0}, second = {0};
    cr_assert_eq(use(&first, 2, 1000, 2000), 0);
    cr_assert_eq(use(&first, 2, 1000, 2000), 2);
    cr_assert_eq(use(&first, 640, 1000, 2000), 20);
    cr_assert_eq(use(&second, 4, 2000, 1000), 2);
    cr_assert_eq(use(&second, 640, 2000, 1000), 620);
}

Test(autotune, one_slow_use_changes_nothing)
{
    struct autotuner tuner = {0};
    use(&tuner, 10, 1000, 1500);
    use(&tuner, 1, 1000000, 1500);
    cr_assert_eq(use(&tuner, 10, 1000, 1500), 0);
}

Test(autotune, a_lasting_change_in_either_method_is_followed)
{
    struct autotuner tuner = {0};
    use(&tuner, 10, 1000, 2000);
    use(&tuner, 5, 5000, 2000);
    cr_assert_eq(use(&tuner, 10, 5000, 2000), 10);
    use(&tuner, 64, 1000, 2000);
    cr_assert_eq(use(&tuner, 10, 1000, 2000), 0);
}

Test(autotune, every_size_has_a_tuner)
{
    struct sized_autotuner tuners;
    cr_assert_eq(autotuner_for(&tuners, 1), &tuners.by_size[0]);
    cr_assert_eq(autotuner_for(&tuners, 64 * KIB - 1), &tuners.by_size[0]);
    cr_assert_eq(autotuner_for(&tuners, 64 * KIB), &tuners.by_size[1]);
    cr_assert_eq(autotuner_for(&tuners, SIZE_MAX), &tuners.by_size[COUNT_OF(tuners.by_size) - 1]);
}
