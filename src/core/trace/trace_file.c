#include "core/trace/trace_file.h"

#include "base/list.h"
#include "base/log.h"
#include "config/config.h"
#include "core/trace/clock_map.h"
#include "core/trace/sink.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFER_BYTES = 1 << 20,
    MARGIN_BYTES = 8192 + MAX_RANKS * sizeof(int32_t), /* for all that is not an operation */
    ENTRIES_A_TURN = 1024,
    MOST_NAMES = 100000
};

enum file_state {
    FILE_UNOPENED,
    FILE_OPENING,
    FILE_OPEN,
    FILE_BROKEN
};

struct source {
    struct list node;
    struct recorder *recorder;
    struct trace_communicator communicator; /* its members are NULL once it has been written */
    struct trace_failure failure;           /* its status is GYRE_OK unless it is to be written */
    uint64_t unrecorded;                    /* as far as they count as dropped */
};

struct trace_file {
    /* The opener's, until it sets the state. */
    _Atomic(enum file_state) state;
    int rank;
    char path[CONFIG_TEXT_BYTES + 32];
    struct sink sink;
    bool has_sink;

    struct list sources;
    uint32_t last_number;
    struct writer filling;
    uint64_t handed_over;                  /* bytes, to the sink */
    uint64_t filling_count, writing_count; /* of operations */
    uint64_t dropped, dropped_and_told;
    uint64_t last_clock;
    struct clock_map ticks;
    uint32_t flush;      /* the last that was asked for and is all in the buffers, */
    uint64_t flush_goal; /* which end here */
    bool ended;
    int buffer; /* that is being filled */
    uint8_t room[2 * (BUFFER_BYTES + SINK_PAGE) + SINK_PAGE];
};

static void start_buffer(struct trace_file *file)
{
    size_t to_page = SINK_PAGE - (uintptr_t)file->room % SINK_PAGE;
    file->buffer = !file->buffer;
    file->filling =
        writer_on(file->room + to_page + (size_t)file->buffer * (BUFFER_BYTES + SINK_PAGE) +
                      file->handed_over % SINK_PAGE,
                  BUFFER_BYTES);
}

static void put_clock(struct trace_file *file)
{
    struct timespec real;
    file->last_clock = clock_now();
    clock_gettime(CLOCK_REALTIME, &real);
    trace_write(&file->filling,
                &(struct trace_record){.type = TRACE_CLOCK,
                                       .clock = {file->last_clock, (uint64_t)real.tv_sec * SECOND +
                                                                       (uint64_t)real.tv_nsec}});
}

struct trace_file *trace_file_create(const struct trace_rank *rank)
{
    struct trace_file *file = calloc(1, sizeof *file);
    if (!file)
        return NULL;
    file->rank = rank->rank;
    list_init(&file->sources);
    start_buffer(file);
    trace_write_header(&file->filling);
    trace_write(&file->filling, &(struct trace_record){.type = TRACE_RANK, .rank = *rank});
    put_clock(file);
    return file;
}

/* ---- The file ---- */

static void give_up(struct trace_file *file, const char *verb, int code)
{
    log_write(LOG_WARN, "rank %d goes on without its trace: cannot %s %s: %s", file->rank, verb,
              file->path, error_describe(code));
    atomic_store(&file->state, FILE_BROKEN);
}

bool trace_file_needs_opening(const struct trace_file *file)
{
    return atomic_load(&file->state) == FILE_UNOPENED;
}

void trace_file_open(struct trace_file *file, const char *prefix, bool may_use_ring)
{
    enum file_state unopened = FILE_UNOPENED;
    if (!atomic_compare_exchange_strong(&file->state, &unopened, FILE_OPENING))
        return;
    int code = EEXIST;
    for (int taken = 0; code == EEXIST && taken < MOST_NAMES; taken++) {
        /* A precision of 0 prints nothing for 0. */
        (void)snprintf(file->path, sizeof file->path, "%s.%d%s%.0d" TRACE_SUFFIX, prefix,
                       file->rank, taken ? "." : "", taken);
        code = sink_open(&file->sink, file->path, may_use_ring);
    }
    file->has_sink = code == 0;
    if (code == 0)
        atomic_store(&file->state, FILE_OPEN);
    else
        give_up(file, "create", code);
}

/* Gives the sink the buffer that was being filled, if it is free to take it. */
static void hand_over(struct trace_file *file)
{
    uint8_t *full = file->filling.start;
    size_t bytes = writer_size(&file->filling);
    if (bytes == 0 || sink_is_busy(&file->sink))
        return;
    file->handed_over += bytes;
    file->writing_count = file->filling_count;
    file->filling_count = 0;
    start_buffer(file);
    int code = sink_append(&file->sink, full, bytes);
    if (code != 0)
        give_up(file, "write", code);
}

static void check_sink(struct trace_file *file)
{
    int code = sink_check(&file->sink);
    if (code != 0)
        give_up(file, "write", code);
    else if (!sink_is_busy(&file->sink))
        file->writing_count = 0;
}

static void discard_buffers(struct trace_file *file)
{
    file->dropped += file->filling_count + file->writing_count;
    file->filling_count = file->writing_count = 0;
    file->filling = writer_on(file->filling.start, BUFFER_BYTES);
}

/* ---- Sources ---- */

uint32_t trace_file_add(struct trace_file *file, struct recorder *recorder,
                        const struct trace_communicator *communicator)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source) {
        free((void *)communicator->members);
        return 0;
    }
    atomic_fetch_add(&recorder->holds, 1);
    source->recorder = recorder;
    source->communicator = *communicator;
    list_append(&file->sources, &source->node);
    return source->communicator.number = ++file->last_number;
}

bool trace_file_has(const struct trace_file *file, uint64_t token)
{
    list_for_each (source, &file->sources, struct source, node) {
        if (source->communicator.token == token)
            return true;
    }
    return false;
}

void trace_file_add_failure(struct trace_file *file, uint32_t number, const struct error *cause)
{
    list_for_each (source, &file->sources, struct source, node) {
        if (source->communicator.number != number)
            continue;
        source->failure =
            (struct trace_failure){number, cause->peer, clock_now(), (uint8_t)cause->status, ""};
        memcpy(source->failure.cause, cause->text, strlen(cause->text));
    }
}

static void remove_source(struct source *source)
{
    list_remove(&source->node);
    recorder_drop(source->recorder);
    free((void *)source->communicator.members);
    free(source);
}

static bool is_full(const struct trace_file *file)
{
    return writer_size(&file->filling) >
           BUFFER_BYTES - MARGIN_BYTES - ENTRIES_A_TURN * TRACE_OPERATION_BYTES;
}

/* By one map for all communicators: a few nanoseconds can decide which operation came first. */
static void convert_ticks(struct clock_map *map, struct entry *entry)
{
    uint64_t submitted = entry->submitted, started = greatest(submitted, entry->started);
    entry->ended = clock_map_convert(map, greatest(started, entry->ended));
    entry->started = clock_map_convert(map, started);
    entry->submitted = submitted == started ? entry->started : clock_map_convert(map, submitted);
}

/* Writes `entry` as a repeat of the one written just before it, if it is one. */
static bool put_repeat(struct trace_file *file, const struct entry *last, const struct entry *entry)
{
    uint64_t after = entry->submitted - last->submitted, queued = entry->started - entry->submitted,
             took = entry->ended - entry->started;
    if (last->sequence == 0 || entry->sequence != last->sequence + 1 || entry->call != last->call ||
        entry->bytes_in != last->bytes_in || entry->bytes_out != last->bytes_out ||
        entry->marks != last->marks || !trace_is_collective(entry_kind(entry)) ||
        (after | queued | took) > UINT32_MAX)
        return false;
    trace_write_repeat(&file->filling, (uint32_t)after, (uint32_t)queued, (uint32_t)took);
    return true;
}

/* Returns whether it has caught up with the operation ring. */
static bool read_op_ring(struct trace_file *file, struct source *source, struct op_ring *op_ring)
{
    uint64_t count = atomic_load(&op_ring->count), before = atomic_load(&op_ring->traced);
    if (before == count || is_full(file))
        return before == count;
    /* After being lapped it leaves the writer room, or it would be lapped again at once. */
    uint64_t number = count - before < op_ring->size ? before : count - op_ring->size / 2;
    uint64_t end = least(count, number + ENTRIES_A_TURN), taken = 0;
    struct instant now = ticks_instant();
    clock_map_steer(&file->ticks, (struct clock_line){now.ticks, now.time, ticks_scale});
    struct trace_record record = {.type = TRACE_OPERATION};
    struct entry pair[2] = {0}; /* the one in hand and the last, by turns */
    for (; number < end; number++) {
        struct entry *entry = &pair[taken % 2];
        if (!op_ring_read(op_ring, number, entry))
            continue;
        if (!entry->timed)
            convert_ticks(&file->ticks, entry);
        taken++;
        if (put_repeat(file, &pair[taken % 2], entry))
            continue;
        struct entry whole = *entry;
        whole.timed = true; /* only here: put_repeat would stall on marks that were just changed */
        recorder_spell_out(source->recorder, &whole, now, &record.operation);
        record.operation.communicator = source->communicator.number;
        trace_write(&file->filling, &record);
    }
    file->filling_count += taken;
    file->dropped += end - before - taken;
    atomic_store(&op_ring->traced, end);
    return end == count;
}

/* Returns whether it has caught up with the source, which may then be gone. */
static bool read_source(struct trace_file *file, struct source *source)
{
    struct recorder *recorder = source->recorder;
    bool is_last_holder = atomic_load(&recorder->holds) == 1, caught_up = true;
    if (is_full(file))
        return false;
    if (source->communicator.members) {
        trace_write(&file->filling, &(struct trace_record){.type = TRACE_COMMUNICATOR,
                                                           .communicator = source->communicator});
        free((void *)source->communicator.members);
        source->communicator.members = NULL;
    }
    if (source->failure.status != GYRE_OK) {
        trace_write(&file->filling,
                    &(struct trace_record){.type = TRACE_FAILURE, .failure = source->failure});
        source->failure.status = GYRE_OK;
    }
    uint64_t unrecorded = recorder->op_rings[OP_RING_REST].totals[GYRE_GPU].unrecorded;
    file->dropped += unrecorded - source->unrecorded;
    source->unrecorded = unrecorded;
    for (size_t i = 0; i < OP_RINGS; i++)
        caught_up &= read_op_ring(file, source, &recorder->op_rings[i]);
    if (caught_up && is_last_holder)
        remove_source(source);
    return caught_up;
}

/* ---- Working ---- */

static void report_drops(struct trace_file *file)
{
    if (file->dropped == file->dropped_and_told || is_full(file))
        return;
    if (file->dropped_and_told == 0)
        log_write(LOG_WARN, "%s lacks some operations, which came faster than it could be written",
                  file->path);
    trace_write(
        &file->filling,
        &(struct trace_record){.type = TRACE_DROPPED,
                               .dropped = {clock_now(), file->dropped - file->dropped_and_told}});
    file->dropped_and_told = file->dropped;
}

/* Returns whether all that was recorded is in the buffers. */
static bool fill(struct trace_file *file, bool is_open)
{
    bool caught_up = true;
    if (file->ended)
        return true;
    list_for_each (source, &file->sources, struct source, node)
        caught_up &= read_source(file, source);
    if (is_open)
        report_drops(file);
    if (file->filling_count > 0 && !is_full(file) && clock_now() - file->last_clock >= SECOND)
        put_clock(file);
    return caught_up && !is_full(file);
}

enum trace_pace trace_file_work(struct trace_file *file, uint32_t flush, bool ending)
{
    enum file_state state = atomic_load(&file->state);
    if (state == FILE_OPEN)
        check_sink(file);
    bool caught_up = fill(file, atomic_load(&file->state) == FILE_OPEN);
    if (caught_up && file->flush != flush) {
        if (ending && !file->ended)
            trace_write(&file->filling,
                        &(struct trace_record){.type = TRACE_END, .end = {clock_now()}});
        file->ended |= ending;
        file->flush = flush;
        file->flush_goal = file->handed_over + writer_size(&file->filling);
    }
    if ((caught_up || is_full(file)) && atomic_load(&file->state) == FILE_OPEN)
        hand_over(file);
    if (atomic_load(&file->state) == FILE_BROKEN)
        discard_buffers(file);
    if (!caught_up && !is_full(file))
        return PACE_WORKING;
    return caught_up && trace_file_has_flushed(file, flush) ? PACE_RESTING : PACE_WAITING;
}

bool trace_file_has_flushed(const struct trace_file *file, uint32_t flush)
{
    return atomic_load(&file->state) != FILE_OPEN ||
           (file->flush == flush && file->sink.written >= file->flush_goal);
}

const char *trace_file_path(const struct trace_file *file)
{
    return atomic_load(&file->state) == FILE_OPEN ? file->path : "";
}

uint64_t trace_file_dropped(const struct trace_file *file)
{
    return file->dropped;
}

void trace_file_free(struct trace_file *file)
{
    list_for_each (source, &file->sources, struct source, node)
        remove_source(source);
    if (sink_is_busy(&file->sink)) {
        /* The system still reads the buffer, and closing could hang as the write does. */
        give_up(file, "finish", ETIMEDOUT);
        return;
    }
    if (file->has_sink)
        sink_close(&file->sink);
    free(file);
}
