/* Turns the timings that a communicator's kernels leave (gpu/abi/kernel_abi.h) into the recorder's
 * entries, on the host's clock. Any thread. */
#pragma once

#include "core/trace/gpu_clock.h"
#include "core/trace/recorder.h"
#include "gpu/abi/kernel_abi.h"

enum {
    REPLAYED_GROUPS = 8 /* whose timings may mingle */
};

struct host_ring {
    /* Fixed by host_ring_open; all NULL before. */
    struct recorder *recorder;
    struct gpu_clock *clock;
    const struct gpu_signals *signals;
    const struct gpu_timing *timings;            /* signals->host_ring, as the host reaches it */
    gyre_status (*failure)(const void *context); /* of the operations that a kernel gave up */
    const void *context;

    /* Under the lock. */
    pthread_mutex_t lock;
    _Atomic uint64_t taken[GPU_TRAFFIC_CLASSES];
    _Atomic uint64_t seen_at[GPU_TRAFFIC_CLASSES]; /* the time of the last spill that was seen */
    uint64_t last_end;                             /* of a collective */
    struct {
        uint64_t captured, started;
        uint32_t number;
    } groups[REPLAYED_GROUPS];
    size_t groups_made;
};

/* A copy of the device rings, and how many collectives had ended before it was made. */
struct fetched_timings {
    const struct gpu_device_ring *rings;
    uint64_t collectives;
};

void host_ring_open(struct host_ring *host_ring, struct recorder *recorder, struct gpu_clock *clock,
                    const struct gpu_signals *signals, const struct gpu_timing *timings,
                    gyre_status (*failure)(const void *context), const void *context);

/* Whether the kernels have spilled since the last reading. Lock-free. */
bool host_ring_has_news(const struct host_ring *host_ring);

/* The first does a bounded amount of work, waits for no other reader, and returns how many timings
 * it took; the second takes all. */
size_t host_ring_read(struct host_ring *host_ring);
void host_ring_read_all(struct host_ring *host_ring, const struct fetched_timings *fetched);
