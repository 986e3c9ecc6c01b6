#include "bench/measure.h"

#include "base/clock.h"
#include "base/util.h"
#include "bench/buffers.h"
#include "bench/burst.h"
#include "bench/cells.h"
#include "bench/data.h"
#include "bench/report.h"
#include "bench/timing.h"
#include "cli/common/say.h"

#include <stdlib.h>
#include <time.h>

#define LATENESS (10 * MILLISECOND)

struct session {
    struct rank *rank;
    struct buffers buffers;
    uint64_t seed;
    uint64_t opening; /* how long the library took to start and join */
};

static void change_data(struct session *session, const struct call *call)
{
    session->seed = data_next_seed(session->seed);
    buffers_fill(&session->buffers, call, session->seed);
}

/* A barrier has no output, so a random rank enters late, and this returns 1 if we left before it
 * could have. Its delay begins after our clock was read, which makes the test hold on any
 * schedule, and without a clock in common. */
static uint64_t check_nobody_leaves_early(const struct burst *single, uint64_t seed)
{
    struct rank *rank = single->rank;
    timing_barrier(rank);
    uint64_t began = clock_now();
    timing_barrier(rank);
    if (seed % (uint64_t)rank->size == (uint64_t)rank->rank) {
        /* The extra allows for hosts whose clocks run at different rates. */
        struct timespec delay = clock_timespec(LATENESS + LATENESS / 8);
        while (nanosleep(&delay, &delay) != 0) {
        }
    }
    burst_run(single, 1, NULL);
    bool early = clock_now() - began < LATENESS;
    timing_barrier(rank);
    return early;
}

/* The call whose buffers are filled and checked. */
static const struct call *outermost(const struct burst *burst)
{
    return burst->ends ? burst->ends : burst->call;
}

/* Repeats on one input would hide a result that is left over from the call before. */
static uint64_t check_single_call(struct session *session, const struct burst *single)
{
    change_data(session, outermost(single));
    if (single->call->kind == OPERATION_BARRIER)
        return check_nobody_leaves_early(single, session->seed);
    timing_run(single, 1, NULL);
    return buffers_count_wrong(&session->buffers, outermost(single));
}

static uint64_t measure_steady(struct session *session, const struct burst *timed, struct row *row)
{
    change_data(session, outermost(timed));
    timing_take_steady(timed, row);
    uint64_t wrong = buffers_count_wrong(&session->buffers, outermost(timed));
    if (timed->ends) {
        struct burst bare = burst_create_bare(timed);
        struct row without = {0};
        timing_take_steady(&bare, &without);
        timing_subtract(row, &without);
        burst_destroy(&bare);
    }
    return wrong;
}

/* In calls back to back, a library may let a root run ahead of the others, or them of the root. */
static bool has_single_time(const struct rank *rank, const struct row *row)
{
    const struct operation *operation = &operations[row->kind];
    return !rank->stream && row->mode == MODE_WAIT && !operation->shaping &&
           (operation->in.holders == PARTY_ROOT || operation->out.holders == PARTY_ROOT);
}

static uint64_t measure_fully(struct session *session, const struct burst *timed, struct row *row)
{
    struct rank *rank = session->rank;
    struct burst single = burst_create(rank, timed->call, timed->ends, 1);
    uint64_t wrong = check_single_call(session, &single);
    wrong += measure_steady(session, timed, row);
    if (burst_has_submit(rank, row->kind))
        timing_take_submit(&single, row);
    if (has_single_time(rank, row))
        timing_take_single(&single, row);
    if (rank->options->idle)
        timing_take_after_idle(&single, row);
    wrong += check_single_call(session, &single);
    burst_destroy(&single);
    return wrong;
}

static uint64_t measure_repeats(struct session *session, const struct call *call, struct row *row)
{
    struct rank *rank = session->rank;
    if (mode_has_graph(row->mode))
        timing_call_once(rank, call);
    struct call ends = buffers_chain_ends(&session->buffers, call);
    struct burst timed = burst_create(rank, call, row->mode == MODE_CHAIN ? &ends : NULL,
                                      burst_length(rank->options, call->kind, row->bytes));
    uint64_t wrong = (rank->options->quick ? measure_steady : measure_fully)(session, &timed, row);
    burst_destroy(&timed);
    return wrong;
}

static uint64_t measure_first_call(struct session *session, const struct call *call,
                                   struct row *row)
{
    struct burst single = burst_create(session->rank, call, NULL, 1);
    change_data(session, call);
    timing_take_first(&single, session->opening, row);
    burst_destroy(&single);
    return buffers_count_wrong(&session->buffers, call);
}

static struct row measure_cell(struct session *session, struct cell cell)
{
    enum operation_kind kind = cell.kind;
    struct shape shape = cell.shape;
    struct rank *rank = session->rank;
    const struct options *options = rank->options;
    struct row row = {.kind = kind, .mode = cell.mode, .shape = shape};
    struct call call = {.kind = kind,
                        .dtype = options_dtype(options, kind),
                        .op = options->op,
                        .rank = rank->rank,
                        .ranks = rank->size,
                        .count = shape.rows * shape.width,
                        .shape = shape};
    /* A dispatch has room for all its tokens in each block, and that room does not count. */
    row.bytes = operations[kind].shaping ? call_block_bytes(&call)
                                         : cell_buffer_bytes(options, cell, rank->size);
    buffers_attach(&session->buffers, &call);
    if (rank->driver->prepare)
        rank->driver->prepare(rank, &call);

    uint64_t wrong = options->mode == MODE_CREATE ? measure_first_call(session, &call, &row)
                                                  : measure_repeats(session, &call, &row);
    /* The library under test does this sum, so a rank trusts its own count first. */
    row.wrong = greatest(wrong, rank->driver->agree(rank, wrong, GYRE_SUM));

    if (rank->driver->conclude)
        rank->driver->conclude(rank);
    buffers_detach(&session->buffers, &call);
    return row;
}

static uint64_t measure_cells(struct session *session, const struct cell *cells, size_t count)
{
    struct rank *rank = session->rank;
    uint64_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        struct cell cell = cells[i];
        bool begins_table = !i || cell.kind != cells[i - 1].kind || cell.mode != cells[i - 1].mode;
        if (rank->rank == 0 && begins_table)
            report_heading(rank, cell.kind, cell.mode, i == 0);
        struct row row = measure_cell(session, cell);
        if (rank->rank == 0)
            report_row(rank, &row);
        wrong += row.wrong;
    }
    return wrong;
}

uint64_t measure_all(struct rank *rank)
{
    const struct options *options = rank->options;
    struct session session = {.rank = rank, .opening = clock_now() - rank->began};
    if (options_include(options, OPERATION_PINGPONG) && rank->size < 2)
        say_misuse("pingpong needs at least 2 ranks");
    if (options_include(options, OPERATION_PUT) && rank->size < 2)
        say_misuse("kv needs at least 2 ranks");
    if (options_include(options, OPERATION_UNFUSED) && !rank->stream)
        say_misuse("the baseline of rmsnorm needs GPU memory");
    session.seed = rank->driver->agree(rank, clock_now(), GYRE_MAX);
    size_t count = 0;
    struct cell *cells = cells_list(options, rank->size, &count);
    session.buffers = buffers_create(rank);
    uint64_t wrong = measure_cells(&session, cells, count);
    free(cells);
    /* No rank may fail the job before rank 0 has printed why. */
    timing_barrier(rank);
    buffers_destroy(&session.buffers);
    return wrong;
}
