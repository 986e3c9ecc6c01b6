/* The plans, under the checker of paper.h. Every collective runs at every size, on a fixed sample
 * of the layouts, widths, scratches and counts. PLANS_EXHAUSTIVE=1 tries far more, for minutes. */
#include "dice.h"
#include "paper.h"

#include "core/plan/build.h"
#include "core/plan/tuning.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define DEFAULT_SCRATCH (9 * MIB / ROUNDS_IN_FLIGHT)

static const uint64_t collectives[] = {
    KIND_ALLREDUCE, KIND_REDUCE,    KIND_REDUCESCATTER,           KIND_REDUCESCATTER | CALL_VARIED,
    KIND_BROADCAST, KIND_ALLGATHER, KIND_ALLGATHER | CALL_VARIED, KIND_GATHER,
    KIND_SCATTER,   KIND_ALLTOALL,  KIND_ALLTOALL | CALL_VARIED,  KIND_BARRIER};

/* For each pair of widths: 1 and 1, 1 and 4, 2 and 4, 4 and 4, 8 and 16. */
static const struct {
    gyre_dtype dtype;
    gyre_op op;
    uint64_t flags;
} arithmetics[] = {{GYRE_U8, GYRE_MAX, 0},
                   {GYRE_F8E4M3, GYRE_SUM, 0},
                   {GYRE_BF16, GYRE_SUM, CALL_SCALED},
                   {GYRE_F32, GYRE_SUM, 0},
                   {GYRE_I64, GYRE_AVG, 0}};

static const size_t scratches[] = {DEFAULT_SCRATCH, MIN_SCRATCH / ROUNDS_IN_FLIGHT, 0};

enum {
    VARIANTS = COUNT_OF(arithmetics) * COUNT_OF(scratches), /* which have no common factor */
    CYCLE = 30 /* turns, after which spreads and variants would pair up as before */
};

static bool is_exhaustive(void)
{
    return getenv("PLANS_EXHAUSTIVE");
}

/* With a count of 0. */
static struct exercise exercise_for(const struct site *site, uint64_t collective, size_t variant)
{
    struct exercise exercise = {
        site,
        {.sequence = 1, .call = collective},
        greatest(scratches[variant % COUNT_OF(scratches)], plan_least_scratch(site->layout.size))};
    enum op_kind kind = op_desc_kind(&exercise.desc);
    bool rooted = kind == KIND_REDUCE || kind == KIND_BROADCAST || kind == KIND_GATHER ||
                  kind == KIND_SCATTER;
    bool reduces = op_desc_reduces(&exercise.desc);
    size_t i = variant % COUNT_OF(arithmetics);
    int root = (int)dice_below(&(struct dice){variant}, (uint64_t)site->layout.size);
    exercise.desc.call |= op_desc_call(kind, arithmetics[i].dtype,
                                       reduces ? arithmetics[i].op : GYRE_SUM, rooted ? root : 0) |
                          (reduces ? arithmetics[i].flags : 0);
    return exercise;
}

/* ---- Thresholds are found by bisection, so the counts follow tuning.h ---- */

enum {
    MOST_ROUNDS = 3,
    MOST_COUNTS = 128
};

/* What tells one way of doing a collective from another. */
struct outline {
    const struct algorithm *algorithm;
    uint64_t rounds;
    uint32_t steps; /* of rank 0 */
};

static struct outline outline_at(struct exercise exercise, size_t count, struct plan *plan)
{
    struct question question;
    exercise.desc.count = count;
    goal_pose(&question, &exercise, 0);
    plan_make(plan, &question.problem, 0);
    return (struct outline){plan_choose(&question.problem),
                            least(plan_rounds(&question.problem), MOST_ROUNDS), plan->step_count};
}

static bool differ(struct outline a, struct outline b)
{
    return a.algorithm != b.algorithm || a.rounds != b.rounds || a.steps != b.steps;
}

struct counts {
    size_t values[MOST_COUNTS], count; /* rising */
};

static void list(struct counts *counts, size_t value)
{
    if (counts->count == MOST_COUNTS)
        cr_assert_fail("too many thresholds");
    if (value > counts->values[counts->count - 1])
        counts->values[counts->count++] = value;
}

/* Zero, both sides of every threshold up to the third round, and a prime beyond them all if that
 * still takes one round. */
static struct counts list_counts(const struct exercise *exercise, struct plan *plan)
{
    struct counts counts = {.count = 1};
    if (op_desc_kind(&exercise->desc) == KIND_BARRIER)
        return counts;
    const size_t far = 4294967311;
    struct outline last = outline_at(*exercise, far, plan), now = outline_at(*exercise, 0, plan);
    for (size_t low = 0; differ(now, last); now = outline_at(*exercise, ++low, plan)) {
        size_t high = low + 1;
        for (; !differ(now, outline_at(*exercise, high, plan)); high *= 8)
            low = high;
        while (low + 1 < high) {
            size_t middle = (low + high) / 2;
            *(differ(now, outline_at(*exercise, middle, plan)) ? &high : &low) = middle;
        }
        list(&counts, low);
        list(&counts, high);
    }
    if (last.rounds == 1)
        list(&counts, far);
    return counts;
}

/* ---- Trials ---- */

struct sample {
    int size;
    size_t collective; /* its index */
    size_t turn;       /* successive ones go through every spread and variant */
    size_t stride;     /* one count in so many is tried */
};

static void fail(const struct exercise *exercise, const char *flaw)
{
    const struct layout *layout = &exercise->site->layout;
    cr_assert_fail("%s, count %zu, on %d ranks, %d hosts of %d to %d, %zu bytes of scratch: %s",
                   op_desc_describe(&exercise->desc).text, (size_t)exercise->desc.count,
                   layout->size, layout->hosts, layout->fewest, layout->most,
                   exercise->scratch_bytes, flaw);
}

static void try_counts(struct sample sample, void (*trial)(const struct exercise *, struct plan *))
{
    struct site site;
    struct plan plan;
    struct error error = {0};
    size_t turn = sample.turn + (size_t)sample.size + sample.collective;
    site_init(&site, sample.size, (enum spread)(turn % SPREADS));
    if (plan_init(&plan, sample.size, &error) != GYRE_OK)
        cr_assert_fail("%s", error.text);
    size_t variant = turn + turn / CYCLE;
    struct exercise exercise = exercise_for(&site, collectives[sample.collective], variant);
    struct counts counts = list_counts(&exercise, &plan);
    size_t first = dice_below(&(struct dice){turn}, least(sample.stride, counts.count));
    for (size_t i = first; i < counts.count; i += sample.stride) {
        exercise.desc.count = counts.values[i];
        trial(&exercise, &plan);
    }
    plan_free(&plan);
    layout_free(&site.layout);
}

static void assert_sound(const struct exercise *exercise, struct plan *spare)
{
    (void)spare;
    struct error flaw;
    if (!paper_check(exercise, NULL, &flaw))
        fail(exercise, flaw.text);
}

/* The cost of a case grows as the square of the size. */
Test(plans, are_sound_for_1_to_64_ranks)
{
    for (int size = 1; size <= 64; size++) {
        size_t turns = size <= 8 ? CYCLE : size <= 16 ? SPREADS : 1, stride = size <= 16 ? 1 : 3;
        if (is_exhaustive()) {
            turns = SPREADS * VARIANTS;
            stride = 1;
        }
        for (size_t i = 0; i < turns * COUNT_OF(collectives); i++)
            try_counts((struct sample){size, i / turns, i % turns, stride}, assert_sound);
    }
}

Test(plans, are_sound_for_1024_ranks)
{
    enum {
        SCALED_BF16 = 12 /* the variant, with the default scratch */
    };
    static const struct {
        uint64_t collective;
        enum spread spread;
        size_t count;
        const struct algorithm *algorithm;
    } cases[] = {
        {KIND_ALLREDUCE, INTERLEAVED, 100003, &allreduce_by_shards},
        {KIND_ALLREDUCE, ALL_APART, 7, &allreduce_by_shards},
        {KIND_REDUCE, AT_RANDOM, 7, &reduce_small},
        {KIND_REDUCESCATTER, EVEN, 3, &reduce_small},
        {KIND_REDUCESCATTER | CALL_VARIED, AT_RANDOM, 101, &reduce_two_shot},
        {KIND_BROADCAST, ONE_HOST, 7, &move_by_tree},
        {KIND_ALLGATHER | CALL_VARIED, ALL_APART, 7, &move_by_doubling},
        {KIND_ALLGATHER | CALL_VARIED, INTERLEAVED, 1009, &move_by_spreading},
        {KIND_GATHER, ONE_APART, 101, &move_directly},
        {KIND_SCATTER, EVEN, 7, &move_by_tree},
        {KIND_SCATTER, EVEN, 101, &move_directly},
        {KIND_ALLTOALL, EVEN, 0, &move_by_doubling},
        {KIND_ALLTOALL | CALL_VARIED, ONE_HOST, 7, &move_directly},
        {KIND_BARRIER, ALL_APART, 0, &move_directly},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct site site;
        struct question question;
        site_init(&site, 1024, cases[i].spread);
        struct exercise exercise = exercise_for(&site, cases[i].collective, SCALED_BF16);
        exercise.desc.count = cases[i].count;
        goal_pose(&question, &exercise, 0);
        cr_assert_eq(plan_choose(&question.problem), cases[i].algorithm, "case %zu", i);
        assert_sound(&exercise, NULL);
        layout_free(&site.layout);
    }
    for (size_t i = 0; is_exhaustive() && i < 2 * COUNT_OF(collectives); i++)
        try_counts((struct sample){1024, i / 2, 3 * (i % 2), 1}, assert_sound);
}

/* Scratch in use peaks just below a threshold. This runs nothing, and so can afford more ranks. */
static void assert_fits(const struct exercise *exercise, struct plan *plan)
{
    const struct layout *layout = &exercise->site->layout;
    const int ranks[] = {0, layout->size / 2, layout->size - 1, op_desc_root(&exercise->desc)};
    struct question question;
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        goal_pose(&question, exercise, ranks[i]);
        plan_make(plan, &question.problem, 0);
        if (plan->scratch_used > exercise->scratch_bytes ||
            greatest(plan->step_count, plan->operand_count) > plan->capacity)
            fail(exercise, "it does not fit");
    }
}

Test(plans, fit_their_scratch_and_capacity_up_to_the_most_ranks)
{
    static const int sizes[] = {65, 1023, MAX_RANKS};
    size_t turns = is_exhaustive() ? SPREADS * VARIANTS : SPREADS;
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        for (size_t i = 0; i < turns * COUNT_OF(collectives); i++)
            try_counts((struct sample){sizes[s], i / turns, i % turns, 1}, assert_fits);
    }
}
