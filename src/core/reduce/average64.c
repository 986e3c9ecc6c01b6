/* The exact average of 64-bit integers, summed in 128 bits. */
#include "core/reduce/kernels.h"

#include <string.h>

typedef __int128 partial __attribute__((aligned(8), may_alias));

static __int128 read_term(const struct reduction *reduction, const void *in, size_t index)
{
    if (reduction->from_partials)
        return ((const partial *)in)[index];
    uint64_t element;
    memcpy(&element, (const char *)in + index * sizeof element, sizeof element);
    return reduction->dtype == GYRE_I64 ? (__int128)(int64_t)element : (__int128)element;
}

static uint64_t divide(__int128 sum, int ranks)
{
    /* Most sums fit the machine's own division, which is several times as fast. */
    if (sum == (int64_t)sum)
        return (uint64_t)((int64_t)sum / ranks);
    return (uint64_t)(sum / ranks);
}

void average64_reduce(const struct reduction *reduction, void *out, const void *const *in,
                      size_t inputs, size_t count)
{
    const struct reduction form = *reduction; /* a copy, which stores to `out` cannot alias */
    for (size_t i = 0; i < count; i++) {
        __int128 sum = 0;
        for (size_t input = 0; input < inputs; input++)
            sum += read_term(&form, in[input], i);
        if (form.to_partials) {
            ((partial *)out)[i] = sum;
        } else {
            uint64_t average = divide(sum, form.ranks);
            memcpy((char *)out + i * sizeof average, &average, sizeof average);
        }
    }
}
