#include "schedule.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

struct cursor {
    uint32_t started, settled; /* as in the executor */
};

/* ---- One order ---- */

static bool has_finished(const struct schedule *schedule, const struct line *line)
{
    return line->step.kind != STEP_RECEIVE ||
           line->match->index < schedule->cursors[line->match->rank].started;
}

/* Takes one rank as far as it can go. */
static void advance(struct schedule *schedule, int rank)
{
    const struct role *role = &schedule->script->roles[rank];
    struct cursor *cursor = &schedule->cursors[rank];
    for (;;) {
        struct line *next = &role->lines[cursor->started];
        if (cursor->started < role->count && next->step.after <= cursor->settled) {
            cursor->started++;
            if (next->step.kind != STEP_RECEIVE)
                schedule->order[schedule->count++] = next;
        } else if (cursor->settled < cursor->started &&
                   has_finished(schedule, &role->lines[cursor->settled])) {
            cursor->settled++;
        } else {
            return;
        }
    }
}

static size_t count_lines(const struct script *script)
{
    size_t lines = 0;
    for (int rank = 0; rank < script->size; rank++)
        lines += script->roles[rank].count;
    return lines;
}

bool schedule_make(struct schedule *schedule, const struct script *script, struct error *flaw)
{
    *schedule =
        (struct schedule){.script = script,
                          .order = symbols_allocate(count_lines(script), sizeof(struct line *)),
                          .cursors = symbols_allocate((size_t)script->size, sizeof(struct cursor))};
    for (size_t before = SIZE_MAX; before != schedule->count;) {
        before = schedule->count;
        for (int rank = 0; rank < script->size; rank++)
            advance(schedule, rank);
    }
    for (int rank = 0; rank < script->size; rank++) {
        uint32_t settled = schedule->cursors[rank].settled;
        if (settled < script->roles[rank].count)
            return script_object(&script->roles[rank].lines[settled], "is in a deadlock", flaw);
    }
    return true;
}

void schedule_free(struct schedule *schedule)
{
    free(schedule->cursors);
    free(schedule->order);
}

/* ---- Who has heard from whom ---- */

/* A set of ranks, which earlier sends keep as it was. */
struct news {
    struct news *older;
    uint32_t steps; /* the leading ones, whose messages it takes in */
    uint64_t heard[];
};

/* Returns `news`, or a successor that also takes in the receives among the first `steps`. */
static struct news *digest(struct news *news, const struct script *script, int rank, uint32_t steps)
{
    if (news && steps <= news->steps)
        return news;
    size_t words = divide_up((size_t)script->size, 64);
    struct news *newer = symbols_allocate(1, sizeof *newer + words * sizeof(uint64_t));
    *newer = (struct news){news, steps};
    if (news)
        memcpy(newer->heard, news->heard, words * sizeof(uint64_t));
    newer->heard[rank / 64] |= UINT64_C(1) << rank % 64;
    for (uint32_t i = news ? news->steps : 0; i < steps; i++) {
        const struct line *line = &script->roles[rank].lines[i];
        for (size_t word = 0; line->step.kind == STEP_RECEIVE && word < words; word++)
            newer->heard[word] |= line->match->heard[word];
    }
    return newer;
}

bool schedule_check_hearing(const struct schedule *schedule, struct error *flaw)
{
    const struct script *script = schedule->script;
    struct news **latest = symbols_allocate((size_t)script->size, sizeof(struct news *));
    for (size_t i = 0; i < schedule->count; i++) {
        struct line *line = schedule->order[i];
        if (line->step.kind != STEP_SEND)
            continue;
        latest[line->rank] = digest(latest[line->rank], script, line->rank, line->step.after);
        line->heard = latest[line->rank]->heard;
    }
    bool sound = true;
    for (int rank = 0; sound && rank < script->size; rank++) {
        latest[rank] = digest(latest[rank], script, rank, script->roles[rank].count);
        int heard = 0;
        for (int word = 0; 64 * word < script->size; word++)
            heard += __builtin_popcountll(latest[rank]->heard[word]);
        sound = heard == script->size;
        if (!sound)
            error_set(flaw, GYRE_ERR_INVALID, "rank %d can succeed without word from all", rank);
    }
    for (int rank = 0; rank < script->size; rank++) {
        for (struct news *news = latest[rank], *older; news; news = older) {
            older = news->older;
            free(news);
        }
    }
    free(latest);
    return sound;
}

/* ---- Every order ---- */

/* Whether the rank that starts `line` has seen for itself by then that `earlier` is over. */
static bool has_seen(const struct line *line, const struct line *earlier)
{
    if (earlier->step.kind == STEP_SEND && earlier->match->rank == line->rank)
        earlier = earlier->match;
    bool at_once = earlier->step.kind == STEP_COPY || earlier->step.kind == STEP_REDUCE;
    return earlier->rank == line->rank &&
           earlier->index < (at_once ? line->index : line->step.after);
}

/* Searches back from `line`, breadth first, through the messages that it has waited for. */
static bool has_been_told(const struct script *script, const struct line *line,
                          const struct line *earlier)
{
    uint32_t *searched = symbols_allocate((size_t)script->size, sizeof *searched);
    struct {
        const struct line **lines;
        size_t count, capacity;
    } queue = {0};
    bool told = false;
    for (size_t next = 0; line && !told; line = next < queue.count ? queue.lines[next++] : NULL) {
        for (uint32_t *i = &searched[line->rank]; *i < line->step.after && !told; ++*i) {
            const struct line *waited = &script->roles[line->rank].lines[*i];
            if (waited->step.kind != STEP_RECEIVE)
                continue;
            told = has_seen(waited->match, earlier);
            queue.lines = symbols_make_room(queue.lines, &queue.capacity, queue.count + 1,
                                            sizeof(struct line *));
            queue.lines[queue.count++] = waited->match;
        }
    }
    free(queue.lines);
    free(searched);
    return told;
}

bool schedule_precedes(const struct schedule *schedule, const struct line *earlier,
                       const struct line *later)
{
    if (later->step.kind == STEP_RECEIVE)
        later = later->match;
    return has_seen(later, earlier) || has_been_told(schedule->script, later, earlier);
}
