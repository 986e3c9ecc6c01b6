/* Other tests trust the reference's order, and that its data would reveal a wrong one. */
#include "harness.h"

#include <string.h>

static float sum_on_hosts(const float *values, int ranks, const int *host_of_rank)
{
    const void *in[MAX_INPUTS];
    for (int rank = 0; rank < ranks; rank++)
        in[rank] = &values[rank];
    float sum;
    reference_allreduce(&sum, in, ranks, host_of_rank, 1, GYRE_F32, GYRE_SUM);
    return sum;
}

Test(reference, hosts_add_as_a_tree_in_the_order_of_their_lowest_ranks)
{
    /* 2^24 + 1 rounds to 2^24, but 1 - 2^24 is exact. */
    const float values[] = {0x1p24F, 1, 1, -0x1p24F, 0.25F};
    cr_assert_eq(sum_on_hosts(values, 5, NULL), 0.25F);
    cr_assert_eq(sum_on_hosts(values, 5, (int[]){9, 7, 5, 3, 1}), 1.25F);
    cr_assert_eq(sum_on_hosts(values, 4, (int[]){5, 2, 2, 5}), 2);
    cr_assert_eq(sum_on_hosts(values, 4, (int[]){2, 1, 0, 2}), 2);
    cr_assert_eq(sum_on_hosts(values, 4, (int[]){2, 1, 0, 0}), 1);
    cr_assert_eq(sum_on_hosts(values, 4, (int[]){2, 1, 1, 0}), 2);
}

/* Not e4m3: fp32 holds any sum of a few of those exactly. */
Test(reference, data_shows_the_order_of_addition)
{
    const gyre_dtype dtypes[] = {GYRE_F16, GYRE_BF16, GYRE_F32, GYRE_F64, GYRE_F8E5M2};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        struct reduction reduction = {.dtype = dtypes[i], .op = GYRE_SUM, .ranks = 3};
        struct sample sample = sample_make(&reduction, NULL, 1000);
        char reversed[1000 * sizeof(double)];
        reference_allreduce(reversed, (const void *[]){sample.in[2], sample.in[1], sample.in[0]}, 3,
                            NULL, 1000, reduction.dtype, reduction.op);
        size_t bytes = reference_bytes(reduction.dtype);
        int changed = 0;
        for (size_t at = 0; at < 1000 * bytes; at += bytes)
            changed += memcmp(reversed + at, (char *)sample.expected + at, bytes) != 0;
        cr_assert_geq(changed, 10, "only %d %s sums changed", changed, dtype_name(reduction.dtype));
        sample_free(&sample);
    }
}
