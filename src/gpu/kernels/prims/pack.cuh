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

/* Up to a word's worth of `bytes`, which may be none, in units of that type. */

template <typename Unit>
DEVICE uint64_t load_units(const char *from, int bytes)
{
    uint64_t word = 0;
#pragma unroll
    for (int at = 0; at < 8; at += sizeof(Unit))
        word |= uint64_t(at < bytes ? *reinterpret_cast<const Unit *>(from + at) : 0) << 8 * at;
    return word;
}

template <typename Unit>
DEVICE void store_units(char *to, int bytes, uint64_t word)
{
#pragma unroll
    for (int at = 0; at < 8; at += sizeof(Unit)) {
        if (at < bytes)
            *reinterpret_cast<Unit *>(to + at) = Unit(word >> 8 * at);
    }
}

RARELY uint64_t load_bytes(const char *from, int bytes)
{
    return load_units<uint8_t>(from, bytes);
}

RARELY void store_bytes(char *to, int bytes, uint64_t word)
{
    store_units<uint8_t>(to, bytes, word);
}

/* The same at any address. */

DEVICE uint64_t load_part(const char *from, int bytes)
{
    return (reinterpret_cast<uintptr_t>(from) | bytes) % 2 ? load_bytes(from, bytes)
                                                           : load_units<uint16_t>(from, bytes);
}

DEVICE void store_part(char *to, int bytes, uint64_t word)
{
    if ((reinterpret_cast<uintptr_t>(to) | bytes) % 2)
        store_bytes(to, bytes, word);
    else
        store_units<uint16_t>(to, bytes, word);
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

DEVICE int bytes_of_word(uint64_t bytes, uint64_t index)
{
    return 8 * index < bytes ? int(smaller(bytes - 8 * index, 8)) : 0;
}

/* Pack `index` of a buffer of `bytes`. Beyond its end loads give zeros, and stores do nothing. */

DEVICE uint64_t load_word(const char *buffer, uint64_t bytes, uint64_t index)
{
    if (is_whole<uint64_t>(buffer, bytes, index))
        return reinterpret_cast<const uint64_t *>(buffer)[index];
    return load_bytes(buffer + 8 * index, bytes_of_word(bytes, index));
}

DEVICE void store_word(char *buffer, uint64_t bytes, uint64_t index, uint64_t word)
{
    if (is_whole<uint64_t>(buffer, bytes, index))
        reinterpret_cast<uint64_t *>(buffer)[index] = word;
    else
        store_bytes(buffer + 8 * index, bytes_of_word(bytes, index), word);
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
