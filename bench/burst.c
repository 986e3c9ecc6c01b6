#include "bench/burst.h"

#include "base/clock.h"
#include "base/util.h"
#include "bench/kernels.h"
#include "bench/operands.h"
#include "cli/common/device.h"
#include "cli/common/say.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

/* Enough to hide the wait for the stream, and too few to fill the driver's launch queue: a thread
 * that blocks there could hold up the rank that its kernels are waiting for. */
#define MAX_BURST_BYTES (512 * MIB)
#define QUICK_BURST_BYTES (128 * MIB)

size_t burst_length(const struct options *options, enum operation_kind kind, size_t bytes)
{
    if (options->memory == MEMORY_HOST || options->mode == MODE_CALLBACK ||
        operation_is_transfer(&operations[kind]))
        return 1;
    return least(
        divide_up(options->quick ? QUICK_BURST_BYTES : MAX_BURST_BYTES, greatest(bytes, 1)),
        options->burst ? options->burst : MAX_BURST_CALLS);
}

static void make_calls(const struct burst *burst)
{
    struct rank *rank = burst->rank;
    const struct call *call = burst->call, *ends = burst->ends;
    for (size_t i = 0; i < burst->calls; i++) {
        if (ends)
            kernels_copy(rank->kernels, call->in, ends->in,
                         call_input_blocks(call) * call_block_bytes(call));
        if (!burst->is_bare)
            rank->driver->call(rank, call);
        if (ends)
            kernels_copy(rank->kernels, ends->out, call->out,
                         call_output_blocks(call) * call_block_bytes(call));
    }
}

static struct burst capture(struct burst burst)
{
    if (mode_has_graph(burst.rank->options->mode) && !call_is_idle(burst.call)) {
        device_graph_begin(burst.rank->stream);
        make_calls(&burst);
        burst.graph = device_graph_end(burst.rank->stream);
    }
    return burst;
}

struct burst burst_create(struct rank *rank, const struct call *call, const struct call *ends,
                          size_t calls)
{
    return capture((struct burst){.rank = rank, .call = call, .ends = ends, .calls = calls});
}

struct burst burst_create_bare(const struct burst *chain)
{
    struct burst bare = *chain;
    bare.is_bare = true;
    return capture(bare);
}

void burst_destroy(struct burst *burst)
{
    if (burst->graph)
        device_graph_free(burst->graph);
}

/* ---- Back to back ---------------------------------------------------------------------------- */

struct laps {
    size_t left;
    uint64_t *times;
    uint64_t began;
    uint64_t last; /* when the latest lap that read the clock ended */
};

static struct laps laps_begin(size_t repeats, uint64_t *times)
{
    uint64_t now = clock_now();
    return (struct laps){.left = repeats, .times = times, .began = now, .last = now};
}

/* Ends a lap, and returns whether there is another. */
static bool laps_next(struct laps *laps)
{
    laps->left--;
    if (laps->times || !laps->left) {
        uint64_t now = clock_now();
        if (laps->times)
            *laps->times++ = now - laps->last;
        laps->last = now;
    }
    return laps->left > 0;
}

static uint64_t run_waiting(const struct burst *burst, size_t repeats, uint64_t *times)
{
    void *stream = burst->rank->stream;
    struct laps laps = laps_begin(repeats, times);
    do {
        routing_advance(burst->rank, burst->call);
        if (burst->graph)
            device_graph_launch(stream, burst->graph);
        else
            make_calls(burst);
        if (stream)
            device_wait(stream);
    } while (laps_next(&laps));
    return laps.last - laps.began;
}

/* ---- Host calls, each started by the callback of the one before ------------------------------ */

struct series {
    const struct burst *burst;
    struct laps laps;
    sem_t finished;
};

static void require_success(const gyre_result *result)
{
    if (result->status != GYRE_OK)
        say_fatal("%s", result->message);
}

static void on_call_done(const gyre_result *result, void *user);

static void start_call(struct series *series)
{
    struct rank *rank = series->burst->rank;
    routing_advance(rank, series->burst->call);
    rank->driver->start(rank, series->burst->call, on_call_done, series);
}

static void on_call_done(const gyre_result *result, void *user)
{
    struct series *series = user;
    require_success(result);
    if (laps_next(&series->laps))
        start_call(series);
    else
        sem_post(&series->finished);
}

static uint64_t run_from_callbacks(const struct burst *burst, size_t repeats, uint64_t *times)
{
    struct series series = {.burst = burst};
    sem_init(&series.finished, 0, 0);
    series.laps = laps_begin(repeats, times);
    start_call(&series);
    while (sem_wait(&series.finished) != 0) {
    }
    sem_destroy(&series.finished);
    return series.laps.last - series.laps.began;
}

/* ---- One at a time, until the caller hears of the end ---------------------------------------- */

static void on_stream_reached(void *heard_at)
{
    atomic_store((_Atomic uint64_t *)heard_at, clock_now());
}

static void on_launch_done(const gyre_result *result, void *heard_at)
{
    require_success(result);
    on_stream_reached(heard_at);
}

static void launch(struct rank *rank, const struct call *call, _Atomic uint64_t *heard_at)
{
    if (rank->driver->start) {
        rank->driver->start(rank, call, on_launch_done, heard_at);
    } else {
        rank->driver->call(rank, call);
        device_call_host(rank->stream, on_stream_reached, heard_at);
    }
}

static void await_hearing(struct rank *rank, _Atomic uint64_t *heard_at)
{
    /* Ranks that slept would wake at different times, and the next call would wait for the last. */
    while (!atomic_load(heard_at)) {
        if (rank->driver->progress)
            rank->driver->progress(rank);
        sched_yield();
    }
    /* A host function holds its stream until it has returned. The next call must not pay for it. */
    if (rank->stream)
        device_wait(rank->stream);
}

static uint64_t time_until_heard(struct rank *rank, const struct call *call)
{
    _Atomic uint64_t heard_at = 0;
    uint64_t launched_at = clock_now();
    launch(rank, call, &heard_at);
    await_hearing(rank, &heard_at);
    return atomic_load(&heard_at) - launched_at;
}

static uint64_t run_one_at_a_time(const struct burst *burst, size_t repeats, uint64_t *times)
{
    uint64_t total = 0;
    for (size_t i = 0; i < repeats; i++) {
        routing_advance(burst->rank, burst->call);
        device_wait(burst->rank->stream);
        uint64_t time = time_until_heard(burst->rank, burst->call);
        total += time;
        if (times)
            times[i] = time;
    }
    return total;
}

uint64_t burst_run(const struct burst *burst, size_t repeats, uint64_t *times)
{
    const struct rank *rank = burst->rank;
    if (call_is_idle(burst->call)) {
        if (times)
            memset(times, 0, repeats * sizeof *times);
        return 0;
    }
    if (rank->options->mode == MODE_CALLBACK && rank->stream)
        return run_one_at_a_time(burst, repeats, times);
    if (rank->options->mode == MODE_CALLBACK && rank->driver->start)
        return run_from_callbacks(burst, repeats, times);
    return run_waiting(burst, repeats, times);
}

/* ---- The submit alone ------------------------------------------------------------------------ */

bool burst_has_submit(const struct rank *rank, enum operation_kind kind)
{
    if (operations[kind].round_trip || operation_is_transfer(&operations[kind]))
        return false;
    if (rank->options->mode == MODE_CALLBACK)
        return rank->stream || rank->driver->start || rank->driver->begin;
    return rank->options->mode == MODE_WAIT && rank->stream;
}

uint64_t burst_time_submit(const struct burst *burst)
{
    struct rank *rank = burst->rank;
    const struct driver *driver = rank->driver;
    bool calls_back = rank->options->mode == MODE_CALLBACK && !driver->begin;
    _Atomic uint64_t heard_at = 0;

    uint64_t began = clock_now();
    if (calls_back)
        launch(rank, burst->call, &heard_at);
    else if (driver->begin)
        driver->begin(rank, burst->call);
    else
        driver->call(rank, burst->call);
    uint64_t took = clock_now() - began;

    if (calls_back)
        await_hearing(rank, &heard_at);
    else if (driver->begin)
        driver->finish(rank);
    else
        device_wait(rank->stream);
    return took;
}
