#include "core/trace/ticks.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

/* A longer one gains nothing, and may span a suspension. */
#define LONGEST_BASELINE SECOND

enum {
    READINGS = 3 /* of a moment, as the thread may be interrupted in one */
};

bool ticks_are_counted;
_Atomic uint64_t ticks_scale = UINT64_C(1) << 32;

static struct instant origin;
static _Atomic uint64_t baseline; /* over which the scale was measured */

/* The kernel keeps time by the counter only if all cores agree on it. A guest's kernel may prefer
 * its hypervisor's clock, and then we take the processor's word. */
static bool counter_is_steady(void)
{
#if defined(__x86_64__)
    enum {
        INVARIANT_TSC = 1 << 8
    };
    char source[32] = "";
    unsigned unused = 0, power = 0;
    int fd = open("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                  O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)!read(fd, source, sizeof source - 1);
        close(fd);
    }
    if (strcmp(source, "tsc\n") == 0)
        return true;
    return !strstr(source, "hpet") && !strstr(source, "acpi_pm") &&
           __get_cpuid(0x80000007, &unused, &unused, &unused, &power) && power & INVARIANT_TSC;
#elif defined(__aarch64__)
    return true;
#else
    return false;
#endif
}

static struct instant read_both(void)
{
    struct instant best = {0};
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < READINGS; i++) {
        uint64_t before = ticks_now(), time = clock_now(), took = ticks_now() - before;
        if (took < shortest) {
            shortest = took;
            best = (struct instant){before + took / 2, time};
        }
    }
    return best;
}

void ticks_start(void)
{
    if (origin.time)
        return;
    ticks_are_counted = counter_is_steady();
    origin = read_both();
}

struct instant ticks_instant(void)
{
    struct instant now = read_both();
    if (ticks_are_counted && atomic_load(&baseline) < LONGEST_BASELINE &&
        now.ticks > origin.ticks) {
        __uint128_t passed = now.time - origin.time;
        atomic_store(&ticks_scale, (uint64_t)((passed << 32) / (now.ticks - origin.ticks)));
        atomic_store(&baseline, (uint64_t)passed);
    }
    return now;
}
