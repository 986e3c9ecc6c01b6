#include "base/clock.h"
#include "base/util.h"
#include "base/wait_history.h"

#include <criterion/criterion.h>

#define SPIN (200 * MICROSECOND)
#define NOW (1000 * SECOND)

static struct wait_history after(const uint64_t *milliseconds, size_t count)
{
    struct wait_history history = {0};
    for (size_t i = 0; i < count; i++) {
        wait_history_begin(&history, SECOND, SPIN);
        wait_history_end(&history, SECOND + milliseconds[i] * MILLISECOND);
    }
    return history;
}

#define AFTER(...) after((uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

static void expect_window(struct wait_history history, uint64_t first_ms, uint64_t last_ms)
{
    struct poll_window window = wait_history_begin(&history, NOW, SPIN);
    cr_assert(window.from >= NOW && window.from < NOW + first_ms * MILLISECOND);
    cr_assert_gt(window.until, NOW + last_ms * MILLISECOND);
    cr_assert_leq(window.until - window.from, 40 * SPIN);
}

static void expect_none(struct wait_history history, uint64_t spin)
{
    cr_assert_eq(wait_history_begin(&history, NOW, spin).until, 0);
}

Test(wait_history, the_window_covers_the_waits_that_are_alike)
{
    expect_window(AFTER(5, 5, 5, 5), 5, 5);
    expect_window(AFTER(1, 5, 2, 4), 1, 5);
    expect_window(AFTER(20, 22, 9000, 21, 1, 19, 20), 19, 22);
    expect_window(AFTER(5, 5, 5, 5, 5, 5, 5, 5, 900, 900, 900, 900, 900), 900, 900);
}

Test(wait_history, nothing_is_polled_for_without_evidence_or_without_a_spin)
{
    expect_none((struct wait_history){0}, SPIN);
    expect_none(AFTER(5, 5, 5), SPIN);
    expect_none(AFTER(5, 15, 25, 35, 5, 15, 25, 35), SPIN);
    expect_none(AFTER(5, 5, 5, 5), 0);
}

Test(wait_history, a_wait_in_steps_has_one_window)
{
    struct wait_history history = AFTER(50, 50, 50, 50);
    struct poll_window first = wait_history_begin(&history, NOW, SPIN);
    cr_assert_eq(wait_history_begin(&history, NOW + 40 * MILLISECOND, SPIN).from, first.from);
    cr_assert_eq(wait_history_begin(&history, NOW + 80 * MILLISECOND, SPIN).until, 0);
}
