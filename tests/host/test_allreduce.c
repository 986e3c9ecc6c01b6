/* Results, bit for bit against the reference, for every layout, transport and loop. */
#include "base/dtype.h"
#include "base/util.h"
#include "host/paths.h"
#include "host/trial.h"
#include "reference/reference.h"
#include "support/process.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    PATTERNS = 65536,
    BF16_1 = 0x3F80,
    BF16_256 = 0x4380,
    BF16_264 = 0x4384
};

/* Under a sanitizer, jobs of more than two ranks take one case in seven, which shares no factor
 * with the numbers of dtypes and ops. */
static bool is_left_out(const struct rank *self, unsigned seed)
{
    return UNDER_SANITIZER && self->size > 2 && (seed + (unsigned)self->size) % 7 != 0;
}

static void try_every_dtype_and_op(const struct rank *self, gyre_comm *comm)
{
    unsigned seed = 0;
    for (gyre_dtype dtype = GYRE_I8; dtype <= GYRE_U16; dtype++) {
        for (gyre_op op = GYRE_SUM; op <= GYRE_XOR; op++) {
            if (!dtype_takes(dtype, op))
                continue;
            bool odd = ++seed % 2;
            size_t large = 70 * KIB / reference_bytes(dtype) + 1;
            trial_run(TRIAL(131, dtype, op, .in_place = odd, .seed = seed), self, comm);
            if (!is_left_out(self, seed))
                trial_run(TRIAL(large, dtype, op, .in_place = !odd, .seed = seed + 100), self,
                          comm);
        }
    }
}

static void try_many_counts(const struct rank *self, gyre_comm *comm)
{
    static const size_t counts[] = {0,   1,   2,    3,    5,    7,    8,    13,    16,    31,   64,
                                    127, 257, 1021, 1024, 2053, 4096, 8191, 16384, 32771, 65537};
    static const gyre_dtype dtypes[] = {GYRE_U8, GYRE_BF16, GYRE_F32, GYRE_F64};
    unsigned seed = 1000;
    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        for (size_t d = 0; d < COUNT_OF(dtypes); d++, seed++) {
            if (is_left_out(self, seed))
                continue;
            trial_run(TRIAL(counts[c], dtypes[d], GYRE_SUM, .in_place = (c + d) % 2, .seed = seed),
                      self, comm);
        }
    }
    CHECK_OK(gyre_allreduce(comm, NULL, NULL, 0, GYRE_F32, GYRE_SUM, NULL));
}

static void try_more_than_the_scratch(const struct rank *self, gyre_comm *comm)
{
    size_t part = UNDER_SANITIZER ? 3 : 1;
    trial_run(TRIAL(786433 / part, GYRE_F32, GYRE_SUM, .seed = 2000), self, comm);
    trial_run(TRIAL(524309 / part, GYRE_BF16, GYRE_AVG, .in_place = true, .seed = 2001), self,
              comm);
}

static uint64_t digest(const uint16_t *values, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = hash * 1000003 + values[i];
    return hash;
}

/* An odd multiplier visits every pattern, in an order of the rank's own. */
static uint16_t pattern(int rank, size_t index)
{
    return (uint16_t)(index * (2 * 7919 * (size_t)rank + 1) + 257 * (size_t)rank);
}

/* The reference is slow, so each rank checks a share, and then that all have the same bits. */
static void check_patterns(const struct rank *self, const uint16_t *out, gyre_dtype dtype,
                           gyre_op op)
{
    for (size_t i = self->rank; i < PATTERNS; i += self->size) {
        uint16_t values[JOB_MAX_RANKS];
        const void *inputs[JOB_MAX_RANKS];
        for (int rank = 0; rank < self->size; rank++) {
            values[rank] = pattern(rank, i);
            inputs[rank] = &values[rank];
        }
        uint16_t expected;
        reference_allreduce(&expected, inputs, self->size, self->host_of_rank, 1, dtype, op);
        CHECK_THAT(out[i] == expected, "element %zu is %#x, not %#x", i, out[i], expected);
    }
    uint64_t mine = digest(out, PATTERNS);
    uint64_t first = mine;
    rank_broadcast(self, 0, &first, sizeof first);
    CHECK_THAT(mine == first, "the output differs from rank 0's");
}

static void try_all_patterns(const struct rank *self, gyre_comm *comm, gyre_dtype dtype, gyre_op op)
{
    check_context("all patterns of dtype %d, op %d", dtype, op);
    uint16_t *values = malloc(PATTERNS * sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < PATTERNS; i++)
        values[i] = pattern(self->rank, i);
    CHECK_OK(gyre_allreduce(comm, values, values, PATTERNS, dtype, op, NULL));
    check_patterns(self, values, dtype, op);
    free(values);
}

/* Adding in bf16 would lose every 1 that comes after the 256. The sum of 263 rounds to even. */
static void try_rotations_of_264(const struct rank *self, gyre_comm *comm)
{
    for (int holder = 0; holder < 8; holder++) {
        check_context("rank %d holds the 256", holder);
        uint16_t value = self->rank == holder ? BF16_256 : BF16_1;
        CHECK_OK(gyre_allreduce(comm, &value, &value, 1, GYRE_BF16, GYRE_SUM, NULL));
        CHECK_EQUAL(value, BF16_264);
    }
}

static void try_everything(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    try_every_dtype_and_op(self, comm);
    try_many_counts(self, comm);
    try_more_than_the_scratch(self, comm);
    try_all_patterns(self, comm, GYRE_BF16, GYRE_SUM);
    try_all_patterns(self, comm, GYRE_F16, GYRE_SUM);
    if (self->size == 8)
        try_rotations_of_264(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

#define EVERYTHING(size, ...) try_everything, size, .settings = "scratch=256K", __VA_ARGS__

TEST_EACH_PATH(allreduce, one_rank_matches_the_reference, EVERYTHING(1, ))
TEST_EACH_PATH(allreduce, two_ranks_match_the_reference, EVERYTHING(2, ))
TEST_EACH_PATH(allreduce, three_ranks_match_the_reference, EVERYTHING(3, ))
TEST_EACH_PATH(allreduce, four_ranks_match_the_reference, EVERYTHING(4, ))
TEST_EACH_PATH(allreduce, eight_ranks_match_the_reference, EVERYTHING(8, ))
TEST_ON(allreduce, ranks_that_share_processes_match_the_reference, "", EVERYTHING(4, .threads = 2))

TEST_EACH_LOOP(hosts, two_and_two_match_the_reference, EVERYTHING(4, .hosts = "aabb"))
TEST_ON(hosts, one_and_three_match_the_reference, "", EVERYTHING(4, .hosts = "abbb"))
TEST_ON(hosts, interleaved_ranks_match_the_reference, "", EVERYTHING(4, .hosts = "baba"))
TEST_ON(hosts, three_uneven_hosts_match_the_reference, "", EVERYTHING(7, .hosts = "cabacca"))
TEST_ON(hosts, three_apart_match_the_reference, "", EVERYTHING(3, .hosts = "abc"))
TEST_ON(hosts, five_apart_match_the_reference, "", EVERYTHING(5, .hosts = "edcba"))
TEST_ON(hosts, eight_apart_match_the_reference, "", EVERYTHING(8, .hosts = "abcdefgh"))
TEST_ON(hosts, the_order_of_addition_holds_without_shared_memory, "transport=tcp",
        EVERYTHING(5, .hosts = "abbab"))

static void try_all_patterns_with_other_ops(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (gyre_op op = GYRE_PROD; op <= GYRE_AVG; op++) {
        try_all_patterns(self, comm, GYRE_BF16, op);
        try_all_patterns(self, comm, GYRE_F16, op);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(allreduce, every_op_takes_all_16_bit_patterns, try_all_patterns_with_other_ops,
                    3)

static void try_sizes_around_powers_of_two(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    unsigned seed = 0;
    for (size_t power = 4; power <= MIB; power *= 2)
        for (size_t count = power - 1; count <= power + 1; count++, seed++)
            trial_run(TRIAL(count, GYRE_F32, GYRE_SUM, .in_place = seed % 2, .seed = seed), self,
                      comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(allreduce, sizes_around_each_power_of_two_work_with_the_default_scratch,
                    try_sizes_around_powers_of_two, 3)

static void use_unequal_scratch(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.scratch_bytes = (self->rank == 1 ? 300 : 2048) * KIB;
    gyre_comm *comm = rank_create_comm_from(self, spec);
    try_more_than_the_scratch(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(allreduce, ranks_may_ask_for_unequal_scratch, use_unequal_scratch, 3)

static void enter_a_careless_mode(void)
{
    CHECK_EQUAL(fesetround(FE_TOWARDZERO), 0);
#ifdef __x86_64__
    const unsigned flush_subnormals = 0x8040;
    _mm_setcsr(_mm_getcsr() | flush_subnormals);
#endif
}

static void reduce_in_a_careless_mode(const struct rank *self)
{
    /* The progress thread inherits the mode of the thread that starts it. */
    enter_a_careless_mode();
    CHECK_OK(gyre_init(self->settings));
    gyre_comm *comm = paths_create_comm(self);
    for (gyre_dtype dtype = GYRE_F16; dtype <= GYRE_BF16; dtype++) {
        for (gyre_op op = GYRE_SUM; op <= GYRE_AVG; op++) {
            CHECK_EQUAL(fesetenv(FE_DFL_ENV), 0);
            struct trial trial = TRIAL(op % 2 ? 1021 : 50021, dtype, op, .seed = op);
            trial_prepare(&trial, self);
            enter_a_careless_mode();
            CHECK_OK(trial_submit(&trial, comm, NULL));
            CHECK_EQUAL(fegetround(), FE_TOWARDZERO);
            trial_verify(&trial);
        }
    }
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

TEST_EACH_TRANSPORT(allreduce, the_callers_floating_point_mode_changes_nothing,
                    reduce_in_a_careless_mode, 3, .manual_init = true)
