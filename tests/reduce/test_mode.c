/* The caller's floating-point mode changes no result, and is still there afterwards. */
#include "harness.h"

#include <fenv.h>

/* The whole mode as a number, without the sticky flags, and the bits that flush subnormals. */
#if defined(__x86_64__)
#define FLUSH_SUBNORMALS 0x8040
#define read_control() (__builtin_ia32_stmxcsr() & ~0x3FU)
#define write_control(bits) __builtin_ia32_ldmxcsr(bits)
#elif defined(__aarch64__) && defined(__clang__)
#define FLUSH_SUBNORMALS 0x1000000
#define read_control() ((unsigned)__builtin_arm_rsr64("fpcr"))
#define write_control(bits) __builtin_arm_wsr64("fpcr", bits)
#elif defined(__aarch64__)
#define FLUSH_SUBNORMALS 0x1000000
#define read_control() ((unsigned)__builtin_aarch64_get_fpcr())
#define write_control(bits) __builtin_aarch64_set_fpcr(bits)
#else
#define FLUSH_SUBNORMALS 0
#define read_control() ((unsigned)fegetround())
#define write_control(bits) ((void)(bits))
#endif

struct mode {
    int rounding;
    bool flushes;
    bool traps;
};

enum {
    COUNT = 2053
};

static void check_in_mode(enum reduce_level level, const struct reduction *reduction,
                          const struct sample *sample, struct mode mode)
{
    uint64_t out[COUNT];
    fesetenv(FE_DFL_ENV);
    fesetround(mode.rounding);
    if (mode.flushes)
        write_control(read_control() | FLUSH_SUBNORMALS);
    if (mode.traps)
        feenableexcept(FE_ALL_EXCEPT);

    unsigned before = read_control();
    reduce_inputs_at(level, reduction, out, sample->in, (size_t)reduction->ranks, COUNT);
    unsigned after = read_control();

    fesetenv(FE_DFL_ENV);
    if (after != before)
        cr_assert_fail("the mode went from %#x to %#x", before, after);
    assert_elements(reduction, out, sample->expected, COUNT);
}

TEST_EACH_LEVEL(the_callers_mode_is_ignored_and_kept)
{
    const struct mode modes[] = {
        {.rounding = FE_TONEAREST},
        {.rounding = FE_UPWARD},
        {.rounding = FE_DOWNWARD},
        {.rounding = FE_TOWARDZERO},
        {.rounding = FE_TONEAREST, .flushes = true},
        {.rounding = FE_TONEAREST, .traps = true},
        {.rounding = FE_UPWARD, .flushes = true, .traps = true},
    };
    for (int ranks = 1; ranks <= 3; ranks++) {
        for (int number = 0; number < REDUCE_COUNT; number++) {
            struct reduction reduction = nth_reduce(number, ranks);
            struct sample sample = sample_make(&reduction, NULL, COUNT);
            for (size_t i = 0; i < COUNT_OF(modes); i++)
                check_in_mode(level, &reduction, &sample, modes[i]);
            sample_free(&sample);
        }
    }
}
