#include "core/trace/gpu_clock.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/util.h"
#include "core/trace/clock_map.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLES_TO_DRIFT = 256
};

struct gpu_clock {
    struct gpu_clock *next;
    uint8_t uuid[16];

    /* Under the lock. */
    pthread_mutex_t lock;
    int64_t offset; /* from the GPU's clock to the host's, as well as we know it */
    int64_t least_lately;
    unsigned samples;
    struct clock_map map;
};

static RESET_AT_FORK pthread_mutex_t clocks_lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct gpu_clock *clocks;

struct gpu_clock *gpu_clock_of(const uint8_t uuid[16])
{
    pthread_mutex_lock(&clocks_lock);
    struct gpu_clock *clock = clocks;
    while (clock && memcmp(clock->uuid, uuid, sizeof clock->uuid) != 0)
        clock = clock->next;
    if (!clock && (clock = malloc(sizeof *clock))) {
        *clock = (struct gpu_clock){.next = clocks,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .offset = INT64_MAX,
                                    .least_lately = INT64_MAX};
        memcpy(clock->uuid, uuid, sizeof clock->uuid);
        clocks = clock;
    }
    pthread_mutex_unlock(&clocks_lock);
    return clock;
}

static void set_offset(struct gpu_clock *clock, uint64_t reading, int64_t offset)
{
    clock->offset = offset;
    clock_map_steer(&clock->map,
                    (struct clock_line){reading, reading + (uint64_t)offset, CLOCK_SAME_RATE});
}

/* A reading is seen after it was made, so each gives an offset that is too large, and the least is
 * the best. As the clocks drift, the least of the late ones replaces it now and then. */
void gpu_clock_sample(struct gpu_clock *clock, uint64_t reading)
{
    int64_t offset = (int64_t)(clock_now() - reading);
    pthread_mutex_lock(&clock->lock);
    if (offset < clock->least_lately)
        clock->least_lately = offset;
    if (++clock->samples % SAMPLES_TO_DRIFT == 0) {
        set_offset(clock, reading, clock->least_lately);
        clock->least_lately = INT64_MAX;
    } else if (offset < clock->offset) {
        set_offset(clock, reading, offset);
    }
    pthread_mutex_unlock(&clock->lock);
}

void gpu_clock_convert(struct gpu_clock *clock, uint64_t submitted, uint64_t *started,
                       uint64_t *ended)
{
    pthread_mutex_lock(&clock->lock);
    if (*started + (uint64_t)clock->offset < submitted) /* which proves the offset too small */
        set_offset(clock, *started, (int64_t)(submitted - *started));
    *ended = clock_map_convert(&clock->map, greatest(*started, *ended));
    *started = clock_map_convert(&clock->map, *started);
    pthread_mutex_unlock(&clock->lock);
    uint64_t early = clock_until(*started, submitted);
    *started += early;
    *ended += early;
}
