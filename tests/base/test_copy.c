#include "base/copy.h"

#include <criterion/criterion.h>
#include <string.h>

Test(copy, a_copy_past_the_caches_is_exact_at_every_alignment_and_length)
{
    _Alignas(64) unsigned char from[512], to[512], expected[512];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (unsigned char)(i * 7 + 1);
    for (size_t offset = 0; offset < 70; offset++) {
        for (size_t bytes = 0; bytes < 300; bytes++) {
            memset(to, 0, sizeof to);
            memset(expected, 0, sizeof expected);
            memcpy(expected + offset, from + 3, bytes);
            copy_past_caches(to + offset, from + 3, bytes);
            if (memcmp(to, expected, sizeof to) != 0)
                cr_assert_fail("%zu bytes at %zu", bytes, offset);
        }
    }
}

Test(copy, a_staging_copy_is_exact_with_either_kind_of_store)
{
    static unsigned char from[20000], to[sizeof from + 2];
    struct autotuner stores = {0};
    for (size_t round = 0; round < 8; round++) {
        size_t bytes = sizeof from - round * 1001;
        for (size_t i = 0; i < bytes; i++)
            from[i] = (unsigned char)(i * 7 + round);
        memset(to, 0, sizeof to);
        copy_to_staging(&stores, to + 1, from, bytes);
        cr_assert(to[0] == 0 && memcmp(to + 1, from, bytes) == 0 && to[bytes + 1] == 0);
    }
    cr_assert(stores.cost[false] > 0 && stores.cost[true] > 0);
}
