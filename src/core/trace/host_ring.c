#include "core/trace/host_ring.h"

enum {
    TIMINGS_A_TURN = 512
};

void host_ring_open(struct host_ring *host_ring, struct recorder *recorder, struct gpu_clock *clock,
                    const struct gpu_signals *signals, const struct gpu_timing *timings,
                    gyre_status (*failure)(const void *context), const void *context)
{
    *host_ring = (struct host_ring){.recorder = recorder,
                                    .clock = clock,
                                    .signals = signals,
                                    .timings = timings,
                                    .failure = failure,
                                    .context = context,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
}

/* Every word that a kernel leaves here stands for itself, so none needs an order. */
static uint64_t peek(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_RELAXED);
}

bool host_ring_has_news(const struct host_ring *host_ring)
{
    for (size_t traffic = 0; host_ring->signals && traffic < GPU_TRAFFIC_CLASSES; traffic++) {
        const struct ll_packet *spill = &host_ring->signals->spills[traffic];
        if (peek(&spill->low) > host_ring->taken[traffic] ||
            peek(&spill->high) != host_ring->seen_at[traffic])
            return true;
    }
    return false;
}

/* ---- The GPU's clock ---- */

static void sample_clock(struct host_ring *host_ring, size_t traffic)
{
    uint64_t theirs = peek(&host_ring->signals->spills[traffic].high);
    if (theirs != atomic_exchange(&host_ring->seen_at[traffic], theirs))
        gpu_clock_sample(host_ring->clock, theirs);
}

static void set_times(struct host_ring *host_ring, struct entry *entry, const uint64_t *words,
                      struct instant now)
{
    uint64_t submitted = entry->replayed ? 0 : ticks_time(now, words[TIMING_SUBMITTED]);
    entry->started = words[TIMING_STARTED];
    entry->ended = words[TIMING_ENDED];
    bool is_collective = trace_is_collective(entry_kind(entry));
    gpu_clock_convert(host_ring->clock, submitted, &entry->started, &entry->ended);
    if (is_collective) {
        entry->started = greatest(entry->started, host_ring->last_end);
        entry->ended = host_ring->last_end = greatest(entry->ended, entry->started);
    }
    entry->submitted = entry->replayed ? entry->started : submitted;
}

/* ---- Timings ---- */

static bool unwrap_timing(const struct gpu_timing *timing, uint64_t number, uint64_t *words)
{
    bool whole = true;
    for (size_t i = 0; i < TIMING_WORDS; i++) {
        uint64_t low = peek(&timing->words[i].low), high = peek(&timing->words[i].high);
        whole &= low >> 32 == (uint32_t)number && high >> 32 == (uint32_t)number;
        words[i] = high << 32 | (uint32_t)low;
    }
    return whole;
}

/* The timings of one kernel have one start, which tells its replays apart. */
static uint32_t renumber_group(struct host_ring *host_ring, const uint64_t *words)
{
    for (size_t i = 0; i < REPLAYED_GROUPS; i++) {
        if (host_ring->groups[i].captured == words[TIMING_GROUP] &&
            host_ring->groups[i].started == words[TIMING_STARTED])
            return host_ring->groups[i].number;
    }
    __auto_type group = &host_ring->groups[host_ring->groups_made++ % REPLAYED_GROUPS];
    group->captured = words[TIMING_GROUP];
    group->started = words[TIMING_STARTED];
    return group->number = recorder_number_group();
}

/* The acquire pairs with the release in the kernels' give_up. */
static bool was_given_up(const struct gpu_signals *signals, uint64_t sequence)
{
    return __atomic_load_n(&signals->abort_reason, __ATOMIC_ACQUIRE) != ABORT_REASON_NONE &&
           sequence > round_counter_completed(signals->round_counter);
}

static void take_timing(struct host_ring *host_ring, size_t traffic, uint64_t number,
                        const uint64_t *words, struct instant now)
{
    enum timing_outcome outcome = (enum timing_outcome)(words[TIMING_TAG] >> 32);
    if (traffic == TRAFFIC_COLLECTIVES && was_given_up(host_ring->signals, number))
        outcome = OUTCOME_GIVEN_UP;
    gyre_status status = outcome == OUTCOME_TRUNCATED ? GYRE_ERR_TRUNCATED : GYRE_OK;
    if (outcome == OUTCOME_GIVEN_UP)
        status = host_ring->failure(host_ring->context);
    struct entry entry = {.call = words[TIMING_CALL],
                          .sequence =
                              traffic == TRAFFIC_COLLECTIVES ? number : (uint32_t)words[TIMING_TAG],
                          .bytes_in = words[TIMING_IN],
                          .bytes_out = words[TIMING_OUT],
                          .group = (uint32_t)words[TIMING_GROUP],
                          .status = (uint8_t)status,
                          .memory = GYRE_GPU,
                          .replayed = words[TIMING_SUBMITTED] == 0,
                          .timed = true};
    if (entry.replayed && entry.group)
        entry.group = renumber_group(host_ring, words);
    set_times(host_ring, &entry, words, now);
    recorder_add(host_ring->recorder, &entry);
}

/* Takes one traffic class's timings in order, up to one that has yet to arrive, or `most`. */
static size_t read_traffic_class(struct host_ring *host_ring, size_t traffic,
                                 const struct fetched_timings *fetched, size_t most)
{
    uint64_t size = host_ring->signals->host_ring_entries, words[TIMING_WORDS];
    uint64_t spilled = peek(&host_ring->signals->spills[traffic].low), last = spilled;
    uint64_t before = host_ring->taken[traffic],
             number = greatest(before, clock_until(size, spilled));
    uint64_t lost = number - before;
    size_t taken = 0;
    sample_clock(host_ring, traffic);
    if (fetched)
        last = greatest(last, traffic == TRAFFIC_COLLECTIVES ? fetched->collectives
                                                             : fetched->rings[traffic].written);
    struct instant now = ticks_instant();
    for (; number < last && taken < most; number++) {
        uint64_t next = number + 1;
        if (unwrap_timing(&host_ring->timings[traffic * size + next % size], next, words) ||
            (fetched &&
             unwrap_timing(&fetched->rings[traffic].timings[next % GPU_TIMINGS], next, words))) {
            take_timing(host_ring, traffic, next, words, now);
            taken++;
        } else if (peek(&host_ring->signals->spills[traffic].low) >= next + GPU_TIMINGS) {
            lost++; /* the GPU has forgotten it too */
        } else {
            break;
        }
    }
    host_ring->taken[traffic] = number;
    if (lost > 0)
        recorder_add_lost(host_ring->recorder, lost);
    return taken;
}

size_t host_ring_read(struct host_ring *host_ring)
{
    size_t taken = 0;
    if (pthread_mutex_trylock(&host_ring->lock) != 0)
        return 0;
    for (size_t traffic = 0; traffic < GPU_TRAFFIC_CLASSES; traffic++)
        taken += read_traffic_class(host_ring, traffic, NULL, TIMINGS_A_TURN);
    pthread_mutex_unlock(&host_ring->lock);
    return taken;
}

void host_ring_read_all(struct host_ring *host_ring, const struct fetched_timings *fetched)
{
    pthread_mutex_lock(&host_ring->lock);
    for (size_t traffic = 0; traffic < GPU_TRAFFIC_CLASSES; traffic++)
        read_traffic_class(host_ring, traffic, fetched, SIZE_MAX);
    pthread_mutex_unlock(&host_ring->lock);
}
