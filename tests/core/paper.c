#include "paper.h"

#include "schedule.h"

#include "base/util.h"

#include <stdlib.h>

/* A step's use of a run. A run names its writer and a chain of its readers since; 0 is nobody. */
struct touch {
    const struct line *line;
    uint32_t previous;
};

/* All ranks' memory. */
struct paper {
    const struct problem *problem; /* any rank's */
    struct goal *goals;
    struct terms *terms;
    struct error *flaw;
    bool in_place;
    struct sheet (*areas)[AREA_SCRATCH + 1]; /* by rank */

    const struct schedule *schedule;
    struct touch *touches; /* this round's, numbered from `first_touch` */
    size_t touch_count, touch_capacity;
    uint32_t first_touch;
};

static bool object(const struct paper *paper, const struct line *line, const char *what)
{
    return script_object(line, what, paper->flaw);
}

/* ---- Memory ---- */

struct spot {
    struct sheet *sheet;
    size_t offset;
};

static struct spot locate(const struct paper *paper, int rank, struct place place)
{
    if (!paper->in_place || place.area == AREA_SCRATCH)
        return (struct spot){&paper->areas[rank][place.area], place.offset};
    return (struct spot){&paper->areas[rank][AREA_OUT],
                         place.offset + paper->goals[rank].shifts[place.area]};
}

static uint32_t touch(struct paper *paper, const struct line *line, uint32_t previous)
{
    paper->touches = symbols_make_room(paper->touches, &paper->touch_capacity,
                                       paper->touch_count + 1, sizeof(struct touch));
    paper->touches[paper->touch_count] = (struct touch){line, previous};
    return paper->first_touch + (uint32_t)paper->touch_count++;
}

/* Demands that a chain of touches be over before `line` starts. */
static bool follow(const struct paper *paper, const struct line *line, uint32_t chain,
                   const char *otherwise)
{
    while (chain != 0) {
        if (chain < paper->first_touch)
            return object(paper, line, "shares a place with another round");
        const struct touch *earlier = &paper->touches[chain - paper->first_touch];
        if (earlier->line != line && !schedule_precedes(paper->schedule, earlier->line, line))
            return object(paper, line, otherwise);
        chain = earlier->previous;
    }
    return true;
}

/* Reads the first run of those `bytes` at `place` that follow `skip`. */
static bool read_at(struct paper *paper, const struct line *line, struct place place, size_t skip,
                    size_t bytes, struct run *run)
{
    struct spot spot = locate(paper, line->rank, place);
    *run = sheet_read(spot.sheet, spot.offset + skip, bytes - skip);
    if (!run->value)
        return object(paper, line, "reads what is not written");
    if (spot.sheet != &paper->areas[line->rank][AREA_IN]) { /* which nobody writes */
        run->readers = touch(paper, line, run->readers);
        sheet_write(spot.sheet, *run);
    }
    return follow(paper, line, run->writer, "may read what is not yet written");
}

static bool covers(struct sheet *sheet, size_t offset, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        struct run run = sheet_read(sheet, offset + done, bytes - done);
        if (!run.value)
            return false;
        done += run.bytes;
    }
    return true;
}

static bool write_at(struct paper *paper, const struct line *line, size_t skip, struct run run)
{
    struct place place = line->step.place;
    if (place.area == AREA_OUT &&
        !covers(&paper->goals[line->rank].wanted, place.offset + skip, run.bytes))
        return object(paper, line, "writes outside the output");
    struct spot spot = locate(paper, line->rank, place);
    run.offset = spot.offset + skip;
    for (size_t done = 0; done < run.bytes;) {
        struct run old = sheet_read(spot.sheet, run.offset + done, run.bytes - done);
        if (!follow(paper, line, old.writer, "races with another write") ||
            !follow(paper, line, old.readers, "overwrites a place in use"))
            return false;
        done += old.bytes;
    }
    run.writer = touch(paper, line, 0);
    run.readers = 0;
    sheet_write(spot.sheet, run);
    return true;
}

/* ---- Steps ---- */

static bool move(struct paper *paper, const struct line *reader, struct place from,
                 const struct line *writer, size_t bytes)
{
    struct run run;
    for (size_t done = 0; done < bytes; done += run.bytes) {
        if (!read_at(paper, reader, from, done, bytes, &run) || !write_at(paper, writer, done, run))
            return false;
    }
    return true;
}

enum overlap {
    APART,
    EXACT,
    PARTLY
};

static enum overlap overlap_of(const struct paper *paper, const struct line *line,
                               struct place from, size_t from_bytes, size_t to_bytes)
{
    struct spot in = locate(paper, line->rank, from);
    struct spot out = locate(paper, line->rank, line->step.place);
    if (in.sheet != out.sheet || in.offset >= out.offset + to_bytes ||
        out.offset >= in.offset + from_bytes)
        return APART;
    return in.offset == out.offset && from_bytes == to_bytes ? EXACT : PARTLY;
}

static bool copy(struct paper *paper, const struct line *line)
{
    size_t bytes = line->step.copy.bytes;
    enum overlap overlap = overlap_of(paper, line, line->step.copy.from, bytes, bytes);
    if (overlap == PARTLY)
        return object(paper, line, "overlaps an operand");
    return overlap == EXACT /* the executor skips it */ ||
           move(paper, line, line->step.copy.from, line, bytes);
}

/* Reduces from element `skip` on, as far as every operand is one run. `*count` says how far. */
static bool reduce_run(struct paper *paper, const struct line *line, size_t skip, size_t *count)
{
    const struct step *step = &line->step;
    const struct operand *operands =
        paper->schedule->script->roles[line->rank].operands + step->reduction.first;
    struct terms *terms = paper->terms;
    size_t from = width_of(paper->problem, step->reduction.from_partials), position = 0;
    size_t to = width_of(paper->problem, step->reduction.to_partials), all = step->reduction.count;
    term sum = 0;
    *count = all - skip;
    for (uint32_t i = 0; i < step->reduction.inputs; i++) {
        struct run run;
        if (overlap_of(paper, line, operands[i].place, all * from, all * to) == PARTLY)
            return object(paper, line, "overlaps an operand");
        if (!read_at(paper, line, operands[i].place, skip * from, all * from, &run))
            return false;
        if (term_is_partial(terms, run.value) != step->reduction.from_partials)
            return object(paper, line, "confuses elements and partials");
        if (run.bytes < from || run.position % from != 0 || (i > 0 && run.position != position))
            return object(paper, line, "reduces elements that do not belong together");
        position = run.position;
        *count = least(*count, run.bytes / from);
        if (!step->reduction.from_partials)
            run.value = term_of(terms, TERM_WIDEN, run.value, (uint32_t)operands[i].rank);
        sum = i == 0 ? run.value : term_of(terms, TERM_ADD, sum, run.value);
    }
    term value = step->reduction.to_partials ? sum : term_of(terms, TERM_FINISH, sum, 0);
    struct run result = {.bytes = *count * to, .position = position / from * to, .value = value};
    return write_at(paper, line, skip * to, result);
}

static bool perform(struct paper *paper, const struct line *line)
{
    if (line->step.kind == STEP_SEND)
        return move(paper, line, line->step.place, line->match, line->step.message.bytes);
    if (line->step.kind == STEP_COPY)
        return copy(paper, line);
    for (size_t done = 0, count = 0; done < line->step.reduction.count; done += count) {
        if (!reduce_run(paper, line, done, &count))
            return false;
    }
    return true;
}

/* ---- A paper's life ---- */

static void set_out(struct paper *paper)
{
    int size = paper->problem->layout->size;
    paper->first_touch = 1;
    paper->areas = symbols_allocate((size_t)size, sizeof *paper->areas);
    for (int rank = 0; rank < size; rank++) {
        const struct sheet *given = &paper->goals[rank].given;
        struct spot input = locate(paper, rank, (struct place){AREA_IN, 0});
        for (size_t i = 0; i < given->count; i++) {
            struct run run = given->runs[i];
            run.offset += input.offset;
            sheet_write(input.sheet, run);
        }
    }
}

static bool holds_result(const struct paper *paper, int rank)
{
    const struct sheet *wanted = &paper->goals[rank].wanted;
    struct spot output = locate(paper, rank, (struct place){AREA_OUT, 0});
    for (size_t i = 0; i < wanted->count; i++) {
        const struct run *run = &wanted->runs[i];
        for (size_t done = 0; done < run->bytes;) {
            struct run got =
                sheet_read(output.sheet, output.offset + run->offset + done, run->bytes - done);
            if (got.value != run->value || got.position != run->position + done) {
                error_set(paper->flaw, GYRE_ERR_INVALID, "rank %d ends with a wrong result", rank);
                return false;
            }
            done += got.bytes;
        }
    }
    return true;
}

static bool run_round(struct paper *paper, const struct schedule *schedule, bool last)
{
    bool sound = true;
    paper->schedule = schedule;
    paper->first_touch += (uint32_t)paper->touch_count;
    paper->touch_count = 0;
    for (size_t i = 0; sound && i < schedule->count; i++)
        sound = perform(paper, schedule->order[i]);
    for (int rank = 0; sound && rank < schedule->script->size; rank++) {
        sheet_erase(&paper->areas[rank][AREA_SCRATCH]);
        sound = !last || holds_result(paper, rank);
    }
    if (!sound && paper->in_place)
        error_set(paper->flaw, GYRE_ERR_INVALID, "%s, in place", paper->flaw->text);
    return sound;
}

static void clear_away(struct paper *paper)
{
    for (int rank = 0; rank < paper->problem->layout->size; rank++) {
        for (enum area area = AREA_IN; area <= AREA_SCRATCH; area++)
            sheet_free(&paper->areas[rank][area]);
    }
    free(paper->areas);
    free(paper->touches);
}

/* ---- The whole check ---- */

static bool spans(struct extent extent, const struct sheet *sheet)
{
    if (sheet->count == 0)
        return extent.bytes == 0;
    const struct run *last = &sheet->runs[sheet->count - 1];
    return extent.offset == sheet->runs[0].offset &&
           extent.offset + extent.bytes == last->offset + last->bytes;
}

/* What each rank works out before it makes any plan. */
static bool check_outlines(const struct exercise *exercise, const struct goal *goals,
                           uint64_t rounds, struct error *flaw)
{
    struct question question;
    for (int rank = 0, size = exercise->site->layout.size; rank < size; rank++) {
        goal_pose(&question, exercise, rank);
        if (rounds == 0 || plan_rounds(&question.problem) != rounds ||
            !spans(call_input(&question.call, rank, size), &goals[rank].given) ||
            !spans(call_output(&question.call, rank, size), &goals[rank].wanted)) {
            error_set(flaw, GYRE_ERR_INVALID, "rank %d mistakes its rounds or its buffers", rank);
            return false;
        }
    }
    return true;
}

bool paper_check(const struct exercise *exercise, paper_tamper tamper, struct error *flaw)
{
    int size = exercise->site->layout.size, ways = goal_allows_in_place(exercise) ? 2 : 1;
    struct question question;
    struct terms terms;
    struct paper papers[2];
    goal_pose(&question, exercise, 0);
    terms_init(&terms, size);
    struct goal *goals = goals_make(exercise, &terms);
    for (int way = 0; way < ways; way++) {
        papers[way] = (struct paper){&question.problem, goals, &terms, flaw, .in_place = way == 1};
        set_out(&papers[way]);
    }

    uint64_t rounds = plan_rounds(&question.problem);
    bool sound = check_outlines(exercise, goals, rounds, flaw);
    for (uint64_t round = 0; sound && round < rounds; round++) {
        struct script script;
        struct schedule schedule = {0};
        sound = script_make(&script, exercise, round, tamper, flaw) &&
                schedule_make(&schedule, &script, flaw) &&
                (round > 0 || schedule_check_hearing(&schedule, flaw));
        for (int way = 0; sound && way < ways; way++)
            sound = run_round(&papers[way], &schedule, round == rounds - 1);
        schedule_free(&schedule);
        script_free(&script);
    }

    for (int way = 0; way < ways; way++)
        clear_away(&papers[way]);
    goals_free(goals, size);
    terms_free(&terms);
    return sound;
}
