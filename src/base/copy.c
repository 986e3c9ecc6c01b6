#include "base/copy.h"

#include "base/clock.h"
#include "base/util.h"

#include <string.h>

enum {
    LINE = 64,
    LEAST_NON_TEMPORAL = 6144, /* a shorter copy would mostly wait at its fence */
    /* Their time shows neither the way to memory nor the readers' fetching from there. Ordinary
     * stores take up to twice as long with a shared cache, and five times without. */
    NON_TEMPORAL_WEIGHT = 3
};

#ifdef __x86_64__

#include <emmintrin.h>

void copy_past_caches(void *to, const void *from, size_t bytes)
{
    size_t at = least(-(uintptr_t)to % LINE, bytes);
    memcpy(to, from, at);
    for (; at + LINE <= bytes; at += LINE) {
        const __m128i *source = (const __m128i *)((const char *)from + at);
        __m128i *target = (__m128i *)((char *)to + at);
        _mm_stream_si128(target, _mm_loadu_si128(source));
        _mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
        _mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
        _mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
    }
    memcpy((char *)to + at, (const char *)from + at, bytes - at);
    _mm_sfence(); /* no release orders those stores */
}

#else

void copy_past_caches(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

#endif

#ifdef __x86_64__
__attribute__((target("prfchw"))) /* older processors take it for no operation */
#endif
void copy_prepare(void *to, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LINE)
        __builtin_prefetch((char *)to + at, 1);
}

bool copy_to_staging_is_non_temporal(const struct autotuner *stores, size_t bytes)
{
    return stores->prefers_second && bytes >= LEAST_NON_TEMPORAL;
}

void copy_to_staging(struct autotuner *stores, void *to, const void *from, size_t bytes)
{
    if (bytes < LEAST_NON_TEMPORAL) {
        memcpy(to, from, bytes);
        return;
    }
    bool is_non_temporal = autotuner_choose(stores);
    uint64_t began = autotuner_wants_time(stores) ? clock_now() : 0;
    if (is_non_temporal)
        copy_past_caches(to, from, bytes);
    else
        memcpy(to, from, bytes);
    if (!began)
        return;
    uint64_t time = clock_now() - began;
    autotuner_learn(stores, is_non_temporal, is_non_temporal ? NON_TEMPORAL_WEIGHT * time : time,
                    bytes);
}
