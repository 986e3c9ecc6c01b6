/* Results, bit for bit. A context is slow to make, so each job runs every case. */
#include "gpu/trial.h"

#include "base/dtype.h"
#include "base/util.h"
#include "reference/reference.h"

#include <string.h>

enum {
    PATTERNS = 65536
};

/* The emulator is too slow for everything, so there each job takes a different share. */
static bool is_our_share(const struct rig *rig, unsigned index)
{
    return !rig_is_emulated() || (index + (unsigned)rig->self->variant) % 11 == 0;
}

static size_t small_count(const struct rig *rig, gyre_dtype dtype)
{
    return rig->small_bytes / reference_bytes(dtype);
}

static void reduce_every_dtype_and_op(struct rig *rig)
{
    for (unsigned pair = 0; pair < DTYPE_COUNT * OP_COUNT; pair++) {
        gyre_dtype dtype = (gyre_dtype)(pair / OP_COUNT);
        gyre_op op = (gyre_op)(pair % OP_COUNT);
        const size_t edges[] = {0, rig->one_shot_bytes, rig->small_bytes};
        for (unsigned form = 0; dtype_takes(dtype, op) && form < 6; form++) {
            unsigned seed = pair * 6 + form;
            size_t count = 1100 + seed + edges[form % 3] / reference_bytes(dtype);
            if (is_our_share(rig, seed))
                gpu_trial_run(GPU_TRIAL(count, dtype, op, .in_place = form / 3, .seed = seed,
                                        .aligned = (pair + form / 3) % 2),
                              rig);
        }
    }
}

static void reduce_every_kind_of_count(struct rig *rig)
{
    static const gyre_dtype widths[] = {GYRE_U8, GYRE_BF16, GYRE_F32, GYRE_F64};
    unsigned seed = 0;
    for (size_t w = 0; w < COUNT_OF(widths); w++) {
        size_t edge = small_count(rig, widths[w]);
        const size_t counts[] = {0,    1,        2,        3,        7,           8,
                                 9,    15,       16,       17,       255,         2049,
                                 8191, edge - 1, edge,     edge + 1, edge + 17,   2 * edge,
                                 0,    edge / 2, edge + 2, 5,        3 * edge + 1};
        for (size_t i = 0; i < COUNT_OF(counts); i++, seed++)
            for (unsigned form = 0; form < 3; form++)
                if (is_our_share(rig, seed * 3 + form))
                    gpu_trial_run(GPU_TRIAL(counts[i], widths[w], GYRE_SUM, .in_place = form == 1,
                                            .aligned = form == 2, .seed = seed * 3 + form),
                                  rig);
    }
    CHECK_OK(gyre_allreduce(rig->comm, NULL, NULL, 0, GYRE_F32, GYRE_SUM, GPU_OPTS(rig, )));
}

static void reduce_long_messages(struct rig *rig)
{
    size_t bytes = rig_scale(24 * MIB, 3 * MIB / 2);
    gpu_trial_run(GPU_TRIAL(bytes / 2 + 3, GYRE_F32, GYRE_SUM, .in_place = true, .aligned = true),
                  rig);
    if (rig_is_emulated())
        return;
    gpu_trial_run(GPU_TRIAL(bytes / 2, GYRE_BF16, GYRE_SUM, .aligned = true, .seed = 1), rig);
    gpu_trial_run(GPU_TRIAL(bytes - 1, GYRE_F8E4M3, GYRE_AVG, .seed = 2), rig);
    gpu_trial_run(GPU_TRIAL(bytes / 8 + 1, GYRE_I64, GYRE_MAX, .in_place = true, .seed = 3), rig);
}

/* Takes a whole period through each kernel: repeated until it is long, and then in short slices.
 * Leaves the trial prepared. */
static void reduce_with_each_kernel(struct gpu_trial *trial, struct rig *rig)
{
    size_t slice = small_count(rig, trial->dtype), width = reference_bytes(trial->dtype);
    trial->count = round_up(slice + 1, trial->period);
    gpu_trial_prepare(trial, rig);
    gpu_trial_enqueue(trial);
    gpu_trial_check(trial);

    gpu_trial_refill(trial);
    for (size_t at = 0; at < trial->count; at += slice)
        CHECK_OK(gyre_allreduce(rig->comm, (char *)gpu_trial_in(trial) + at * width,
                                (char *)gpu_trial_out(trial) + at * width,
                                least(slice, trial->count - at), trial->dtype, trial->op,
                                GPU_OPTS(rig, )));
    gpu_trial_check(trial);
}

/* An odd multiplier permutes, so each rank holds every 16-bit pattern, in an order of its own. */
static void fill_with_every_pattern(const struct gpu_trial *trial, int rank, void *elements)
{
    uint16_t *patterns = elements;
    for (unsigned i = 0; i < PATTERNS; i++)
        patterns[i] =
            (uint16_t)(i * (2U * (unsigned)rank * 7919U + 1) + trial->seed * (unsigned)rank);
}

/* Ranks 0 and 1 hold every pair of 8-bit patterns. */
static void fill_with_every_pair(const struct gpu_trial *trial, int rank, void *elements)
{
    uint8_t *patterns = elements;
    if (rank >= 2)
        reference_fill(elements, PATTERNS, trial->dtype, trial->seed + (uint64_t)rank);
    for (unsigned i = 0; rank < 2 && i < PATTERNS; i++)
        patterns[i] = (uint8_t)(i >> 8 * rank);
}

static void reduce_every_pattern(struct rig *rig)
{
    static const gyre_dtype narrow[] = {GYRE_BF16, GYRE_F16, GYRE_F8E4M3, GYRE_F8E5M2};
    size_t ops = rig->size == 2 ? rig_scale(GYRE_AVG + 1, 1) : rig_scale(1, 0);
    for (size_t i = 0; i < COUNT_OF(narrow) * ops; i++) {
        gyre_dtype dtype = narrow[i / ops];
        struct gpu_trial trial = GPU_TRIAL(
            0, dtype, (gyre_op)(i % ops), .period = PATTERNS, .aligned = true, .seed = (unsigned)i,
            .fill = reference_bytes(dtype) == 2 ? fill_with_every_pattern : fill_with_every_pair);
        reduce_with_each_kernel(&trial, rig);
        gpu_trial_discard(&trial);
    }
}

enum {
    BF16_1 = 0x3F80,
    BF16_256 = 0x4380,
    BF16_264 = 0x4384
};

static void fill_with_rotations(const struct gpu_trial *trial, int rank, void *elements)
{
    uint16_t *values = elements;
    for (size_t i = 0; i < trial->period; i++)
        values[i] = i == (size_t)rank ? BF16_256 : BF16_1;
}

/* Adding in bf16 would lose every 1 that comes after the 256. */
static void sum_rotations_to_264(struct rig *rig)
{
    struct gpu_trial trial =
        GPU_TRIAL(0, GYRE_BF16, GYRE_SUM, .period = 8, .fill = fill_with_rotations);
    reduce_with_each_kernel(&trial, rig);
    uint16_t sums[8];
    memcpy(sums, rig->mirror + trial.out.data, sizeof sums);
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        CHECK_EQUAL(sums[i], BF16_264);
    gpu_trial_discard(&trial);
}

static void reduce_everything(const struct rank *self)
{
    struct rig rig = rig_open(self);
    rig_check_paths(&rig);
    reduce_every_dtype_and_op(&rig);
    reduce_every_kind_of_count(&rig);
    reduce_long_messages(&rig);
    reduce_every_pattern(&rig);
    if (rig.size == 8)
        sum_rotations_to_264(&rig);
    CHECK_OK(gyre_comm_status(rig.comm));
    rig_close(&rig);
}

/* Sums of whole words have kernels of their own, which must also suit a peer that cannot take them.
 */
static void sum_whole_words(const struct rank *self)
{
    static const gyre_dtype dtypes[] = {GYRE_BF16, GYRE_F16, GYRE_F32};
    static const size_t words[] = {1,     3,     4,     5,     19,    32,     33,    1025,
                                   16384, 16385, 25001, 32768, 65536, 100003, 131072};
    struct rig rig = rig_open(self);
    for (unsigned i = 0; i < 6 * COUNT_OF(words) && words[i / 6] < rig_scale(MIB, 100); i++) {
        gyre_dtype dtype = dtypes[i % 3];
        gpu_trial_run(GPU_TRIAL(words[i / 6] * 8 / reference_bytes(dtype), dtype, GYRE_SUM,
                                .in_place = i % 4 == 0, .aligned = i % 6 < 3 || rig.rank > 0,
                                .seed = i),
                      &rig);
    }
    for (unsigned i = 0; i < rig_scale(16, 0); i++)
        gpu_trial_run(GPU_TRIAL(4 * (size_t)PATTERNS, dtypes[i % 2], GYRE_SUM, .period = PATTERNS,
                                .aligned = true, .seed = i * 4099, .fill = fill_with_every_pattern),
                      &rig);
    rig_close(&rig);
}

Test(allreduce, sums_of_whole_words_match_the_reference)
{
    for (int size = 2; size <= 4; size++)
        rig_run(JOB(sum_whole_words, size, .environment = rig_more_blocks));
    if (!rig_is_emulated()) /* which has too few threads for two hops; these have two batches */
        rig_run(JOB(sum_whole_words, 6));
}

#define MATCHES_THE_REFERENCE(name, share, ...)                                                    \
    Test(allreduce, name##_match_the_reference)                                                    \
    {                                                                                              \
        rig_run(JOB(reduce_everything, __VA_ARGS__, .variant = (share), .timeout_ms = 120000));    \
    }

MATCHES_THE_REFERENCE(the_results_of_1_process, 0, 1)
MATCHES_THE_REFERENCE(the_results_of_2_processes, 1, 2)
MATCHES_THE_REFERENCE(the_results_of_3_processes, 2, 3, .settings = SMALL_SCRATCH)
MATCHES_THE_REFERENCE(the_results_of_4_processes, 3, 4)
MATCHES_THE_REFERENCE(the_results_of_8_processes, 4, 8)
MATCHES_THE_REFERENCE(the_results_of_2_threads, 5, 2, .threads = 2, .settings = SMALL_SCRATCH)
MATCHES_THE_REFERENCE(the_results_of_3_threads, 6, 3, .threads = 3)
MATCHES_THE_REFERENCE(the_results_of_4_threads, 7, 4, .threads = 4, .settings = "loop=epoll")
MATCHES_THE_REFERENCE(the_results_of_8_threads, 8, 8, .threads = 8, .settings = SMALL_SCRATCH)
MATCHES_THE_REFERENCE(the_results_of_2_threads_in_each_of_2_processes, 9, 4, .threads = 2)
MATCHES_THE_REFERENCE(the_results_proxied_over_tcp, 10, 2, .settings = "transport=tcp")
