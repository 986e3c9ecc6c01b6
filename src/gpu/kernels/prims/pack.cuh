/* Reading and writing the caller's buffers a pack at a time, whatever their alignment and length.
 */
#pragma once

#include <gpu/kernels/prims/primitives.cuh>

DEVICE uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

DEVICE uint32_t quotient(uint32_t dividend, gpu_divisor divisor)
{
    return uint32_t(uint64_t(dividend) * divisor.inverse >> GPU_INVERSE_SHIFT);
}

/* Up to a word's worth of `bytes`, which may be none. */
RARELY uint64_t load_ragged(const char *from, int64_t bytes)
{
    uint64_t word = 0;
    for (int i = 0; i < 8 && i < bytes; i++)
        word |= uint64_t(uint8_t(from[i])) << 8 * i;
    return word;
}

RARELY void store_ragged(char *to, int64_t bytes, uint64_t word)
{
    for (int i = 0; i < 8 && i < bytes; i++)
        to[i] = char(word >> 8 * i);
}

template <typename Pack>
DEVICE bool are_aligned(const void *a, const void *b, uint64_t bytes)
{
    return (reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b) | bytes) %
               sizeof(Pack) ==
           0;
}

template <typename Pack>
DEVICE bool is_whole(const char *buffer, uint64_t bytes, uint64_t index)
{
    return reinterpret_cast<uintptr_t>(buffer) % sizeof(Pack) == 0 && index < bytes / sizeof(Pack);
}

/* Pack `index` of a buffer of `bytes`. Beyond its end loads give zeros, and stores do nothing. */

DEVICE uint64_t load_word(const char *buffer, uint64_t bytes, uint64_t index)
{
    if (is_whole<uint64_t>(buffer, bytes, index))
        return reinterpret_cast<const uint64_t *>(buffer)[index];
    return load_ragged(buffer + 8 * index, int64_t(bytes - 8 * index));
}

DEVICE void store_word(char *buffer, uint64_t bytes, uint64_t index, uint64_t word)
{
    if (is_whole<uint64_t>(buffer, bytes, index))
        reinterpret_cast<uint64_t *>(buffer)[index] = word;
    else
        store_ragged(buffer + 8 * index, int64_t(bytes - 8 * index), word);
}

DEVICE Vector load_vector(const char *buffer, uint64_t bytes, uint64_t index)
{
    if (is_whole<Vector>(buffer, bytes, index))
        return load_once(reinterpret_cast<const Vector *>(buffer) + index);
    return {{load_word(buffer, bytes, 2 * index), load_word(buffer, bytes, 2 * index + 1)}};
}

DEVICE void store_vector(char *buffer, uint64_t bytes, uint64_t index, Vector vector)
{
    if (is_whole<Vector>(buffer, bytes, index)) {
        store_once(reinterpret_cast<Vector *>(buffer) + index, vector);
    } else {
        store_word(buffer, bytes, 2 * index, vector.words[0]);
        store_word(buffer, bytes, 2 * index + 1, vector.words[1]);
    }
}
