/* The input is a file of groups, which may be empty, and the ranks' Chakra files. Whatever loads
 * must give a schedule that the ranks agree on, and that can run to its end. */
#include "parts.h"

#include "base/dtype.h"
#include "cli/replay/schedule.h"
#include "cli/replay/workload.h"
#include "cli/trace/warning.h"
#include "format/trace_format.h"

/* The schedule, run on paper with calls that block until the other ranks have made theirs. */
struct run {
    const struct schedule *schedule;
    uint32_t ranks;
    uint64_t next[MOST_PARTS];
    bool matched[MOST_PARTS][BATCH_STEPS];
};

static const struct step *next_step(const struct run *run, uint32_t rank)
{
    const struct part *part = &run->schedule->parts[rank];
    return run->next[rank] < part->step_count
               ? &run->schedule->steps[part->first_step + run->next[rank]]
               : NULL;
}

static uint32_t place_of(const struct run *run, const struct step *step, uint32_t rank)
{
    return run->schedule->places[step->group * run->ranks + rank];
}

static void check_agreement(const struct run *run, uint32_t rank, uint32_t other)
{
    const struct step *a = next_step(run, rank), *b = next_step(run, other);
    uint32_t size = run->schedule->groups[a->group].size;
    REQUIRE(a->kind == b->kind && a->dtype == b->dtype && a->reduction == b->reduction);
    REQUIRE(a->varied == b->varied && a->peer == b->peer && (uint32_t)a->peer < size);
    const size_t *counts = run->schedule->counts;
    if (a->varied && a->kind == TRACE_ALLTOALL)
        REQUIRE(counts[a->count + place_of(run, a, other)] ==
                counts[b->count + size + place_of(run, a, rank)]);
    else
        REQUIRE(a->count == b->count);
}

static bool try_collective(struct run *run, uint32_t rank)
{
    const struct step *own = next_step(run, rank);
    REQUIRE(place_of(run, own, rank) != NOWHERE);
    for (uint32_t other = 0; other < run->ranks; other++) {
        const struct step *step = next_step(run, other);
        if (place_of(run, own, other) == NOWHERE)
            continue;
        if (!step || step->group != own->group || !trace_is_collective(step->kind))
            return false;
        check_agreement(run, rank, other);
    }
    for (uint32_t other = 0; other < run->ranks; other++)
        run->next[other] += place_of(run, own, other) != NOWHERE;
    return true;
}

static size_t batch_of(const struct step *first)
{
    size_t count = first && !trace_is_collective(first->kind);
    while (count > 0 && first[count - 1].joins_next)
        count++;
    REQUIRE(count <= BATCH_STEPS);
    return count;
}

static bool try_send(struct run *run, uint32_t rank, const struct step *send)
{
    for (uint32_t other = 0; other < run->ranks; other++) {
        const struct step *steps = next_step(run, other);
        size_t count = place_of(run, send, other) == (uint32_t)send->peer ? batch_of(steps) : 0;
        for (size_t i = 0; i < count; i++) {
            if (run->matched[other][i] || steps[i].kind != TRACE_RECEIVE ||
                steps[i].group != send->group || steps[i].tag != send->tag ||
                (uint32_t)steps[i].peer != place_of(run, send, rank))
                continue;
            uint64_t bytes = send->count * dtype_bytes(send->dtype);
            REQUIRE(steps[i].count * dtype_bytes(steps[i].dtype) == bytes);
            REQUIRE(bytes <= run->schedule->parts[rank].in_bytes);
            REQUIRE(steps[i].offset + bytes <= run->schedule->parts[other].out_bytes);
            return run->matched[other][i] = true;
        }
    }
    return false;
}

static bool try_batch(struct run *run, uint32_t rank)
{
    const struct step *steps = next_step(run, rank);
    size_t count = batch_of(steps);
    for (size_t i = 0; i < count; i++)
        if (steps[i].kind == TRACE_SEND && !run->matched[rank][i] && try_send(run, rank, &steps[i]))
            return run->matched[rank][i] = true;
    if (memchr(run->matched[rank], false, count))
        return false;
    memset(run->matched[rank], 0, count);
    run->next[rank] += count;
    return true;
}

static void check_schedule(const struct schedule *schedule)
{
    struct run run = {.schedule = schedule, .ranks = (uint32_t)schedule->head->shape.ranks};
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t rank = 0; rank < run.ranks; rank++) {
            const struct step *step = next_step(&run, rank);
            if (step)
                moved |= (trace_is_collective(step->kind) ? try_collective : try_batch)(&run, rank);
        }
    }
    for (uint32_t rank = 0; rank < run.ranks; rank++)
        REQUIRE(!next_step(&run, rank));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    warning_set_level(LOG_OFF);
    path_list paths = parts_write(data, size);
    struct workload workload = {.ranks = paths.count == 2 ? 3 : paths.count - 1, paths.count == 2};
    struct error error = {.status = paths.count > 1 ? GYRE_OK : GYRE_ERR_INVALID};
    for (uint32_t i = 1; i < paths.count && error.status == GYRE_OK; i++)
        workload_read(&workload, paths.at[i].path, &error);
    const char *groups = paths.count > 2 && data[0] != '@' ? paths.at[0].path : NULL;
    struct schedule schedule;
    if (error.status == GYRE_OK && workload_form_groups(&workload, groups, &error) == GYRE_OK &&
        schedule_make(&schedule, &workload, &error) == GYRE_OK) {
        check_schedule(&schedule);
        schedule_free(&schedule);
    }
    warning_flush();
    workload_free(&workload);
    paths_free(&paths);
    return 0;
}
