#include "bench/timing.h"

#include "base/clock.h"
#include "base/util.h"
#include "cli/common/device.h"

#include <sched.h>
#include <stdlib.h>

enum {
    MIN_REPEATS = 3,
    MAX_SAMPLES = 10000,
    MAX_SUBMITS = 101,
    IDLE_SAMPLES = 5
};

/* Noise can make a chain seem quicker with the call than without. */
#define LEAST_ADDED_US 0.01

static uint64_t most_of_all(struct rank *rank, uint64_t value)
{
    return rank->driver->agree(rank, value, GYRE_MAX);
}

void timing_barrier(struct rank *rank)
{
    most_of_all(rank, 0);
}

uint64_t timing_run(const struct burst *burst, size_t repeats, uint64_t *times)
{
    timing_barrier(burst->rank);
    return greatest(most_of_all(burst->rank, burst_run(burst, repeats, times)), 1);
}

void timing_call_once(struct rank *rank, const struct call *call)
{
    timing_barrier(rank);
    if (!call_is_idle(call))
        rank->driver->call(rank, call);
    device_wait(rank->stream);
    timing_barrier(rank);
}

/* Warms up with ever more repeats, and returns how many would fill the row's time. */
static size_t choose_repeats(const struct burst *burst)
{
    uint64_t time = burst->rank->options->time;
    /* The first run alone can be slow, for its page faults. */
    timing_run(burst, 1, NULL);
    for (size_t repeats = 1;; repeats *= 2) {
        uint64_t took = timing_run(burst, repeats, NULL);
        if (took >= time / 8)
            return greatest((size_t)((double)repeats * (double)time / (double)took), MIN_REPEATS);
    }
}

static int compare_times(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* By nearest rank. It sorts the times. */
static uint64_t percentile(uint64_t *times, size_t count, size_t percent)
{
    qsort(times, count, sizeof *times, compare_times);
    return times[divide_up(count * percent, 100) - 1];
}

static double microseconds_each(uint64_t time, uint64_t calls)
{
    return (double)time / (double)MICROSECOND / (double)calls;
}

static size_t calls_in(const struct burst *burst)
{
    return burst->calls * (operations[burst->call->kind].round_trip ? 2 : 1);
}

void timing_take_steady(const struct burst *burst, struct row *row)
{
    bool quick = burst->rank->options->quick;
    size_t repeats = choose_repeats(burst);
    size_t count = least(repeats, MAX_SAMPLES);
    size_t calls = calls_in(burst);
    uint64_t times[MAX_SAMPLES];
    uint64_t took = quick ? 0 : timing_run(burst, repeats, NULL);
    uint64_t took_with_clock = timing_run(burst, count, times);

    row->calls = (quick ? count : repeats) * calls;
    row->mean_us = microseconds_each(quick ? took_with_clock : took, row->calls);
    row->p50_us = microseconds_each(most_of_all(burst->rank, percentile(times, count, 50)), calls);
    row->p99_us = microseconds_each(most_of_all(burst->rank, percentile(times, count, 99)), calls);
}

static double added(double with, double without)
{
    return with - without > LEAST_ADDED_US ? with - without : LEAST_ADDED_US;
}

void timing_subtract(struct row *chain, const struct row *bare)
{
    chain->bare_us = bare->mean_us;
    chain->mean_us = added(chain->mean_us, bare->mean_us);
    chain->p50_us = added(chain->p50_us, bare->p50_us);
    chain->p99_us = added(chain->p99_us, bare->p50_us);
}

void timing_take_submit(const struct burst *single, struct row *row)
{
    uint64_t times[MAX_SUBMITS];
    size_t count = least(divide_up(row->calls, 4), MAX_SUBMITS);
    timing_barrier(single->rank);
    for (size_t i = 0; i < count; i++)
        times[i] = burst_time_submit(single);
    row->submit_us = microseconds_each(most_of_all(single->rank, percentile(times, count, 50)), 1);
}

void timing_take_single(const struct burst *single, struct row *row)
{
    uint64_t times[MAX_SUBMITS];
    size_t count = least(greatest(row->calls / 4, MIN_REPEATS), MAX_SUBMITS);
    for (size_t i = 0; i < count; i++)
        times[i] = timing_run(single, 1, NULL);
    row->single_us = microseconds_each(percentile(times, count, 50), 1);
}

/* A barrier that gives the moment at which the last rank entered it. Where that rank's clock is
 * another host's, it gives a moment within this rank's own stay. */
static uint64_t common_moment(struct rank *rank)
{
    uint64_t last = most_of_all(rank, clock_now());
    return least(last, clock_now());
}

/* The end is spent awake, or the ranks' unequal wake-ups would count as the call's time. */
static void pause_until(uint64_t moment)
{
    struct timespec nearly = clock_timespec(moment - MILLISECOND);
    while (clock_now() < moment - MILLISECOND)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &nearly, NULL);
    while (clock_now() < moment)
        sched_yield();
}

void timing_take_after_idle(const struct burst *single, struct row *row)
{
    struct rank *rank = single->rank;
    uint64_t times[IDLE_SAMPLES];
    for (size_t i = 0; i < IDLE_SAMPLES; i++) {
        pause_until(common_moment(rank) + rank->options->idle);
        times[i] = most_of_all(rank, burst_run(single, 1, NULL));
    }
    row->idle_us = microseconds_each(percentile(times, IDLE_SAMPLES, 50), calls_in(single));
}

void timing_take_first(const struct burst *single, uint64_t opening, struct row *row)
{
    uint64_t first = timing_run(single, 1, NULL);
    row->calls = 1;
    row->mean_us = microseconds_each(most_of_all(single->rank, opening) + first, 1);
    row->p50_us = row->mean_us;
    row->p99_us = row->mean_us;
}
