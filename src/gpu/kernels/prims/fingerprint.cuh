/* Telling whether a peer's mapping of a buffer still shows the memory that its owner sees. A graph
 * holds both addresses. If the program frees the buffer, and gets the same address again, the
 * mapping goes on showing the old memory, and no host call comes before the graph's launch. So the
 * owner and each reading block compare a few words. */
#pragma once

#include "gpu/kernels/prims/pack.cuh"

/* Of aligned words, from the first to the last. */
DEVICE uint32_t fingerprint(const char *start, uint64_t bytes)
{
    constexpr uint32_t SAMPLES = 4, WORD = sizeof(uint64_t);
    constexpr uint64_t ODD = 0x9e3779b97f4a7c15;
    const uint32_t head = -reinterpret_cast<uintptr_t>(start) % WORD;
    if (bytes < head + WORD)
        return 0;
    const uint32_t last = (uint32_t(smaller(bytes, UINT32_MAX)) - head) / WORD - 1;
    uint64_t samples[SAMPLES], mixed = 0;
#pragma unroll
    for (uint32_t i = 0; i < SAMPLES; i++)
        samples[i] = load_relaxed(reinterpret_cast<const uint64_t *>(start + head) +
                                  i * last / (SAMPLES - 1));
#pragma unroll
    for (uint64_t sample : samples)
        mixed = (mixed ^ mixed >> 32 ^ sample) * ODD;
    return uint32_t(mixed >> 32);
}
