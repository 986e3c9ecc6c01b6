/* Takes the place of bench/kernels/kernels.cu in the emulator, where a block is one thread. */
#include "block.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#define DEVICE static inline
#define KERNEL(name, Arguments)                                                                    \
    static void run_##name(const Arguments &arguments);                                            \
    extern "C" __attribute__((visibility("default")))                                              \
    const Kernel name{sizeof(Arguments), 0, [](const void *arguments) {                            \
                          run_##name(*static_cast<const Arguments *>(arguments));                  \
                      }};                                                                          \
    static void run_##name(const Arguments &arguments)

DEVICE void add_atomically(unsigned long long *sum, unsigned long long value)
{
    __atomic_fetch_add(sum, value, __ATOMIC_SEQ_CST);
}

DEVICE float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

DEVICE uint32_t bf16_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE uint32_t pair_of(float low, float high)
{
    return bf16_of(high) << 16 | bf16_of(low);
}

DEVICE float inverse_root(float value)
{
    return 1 / sqrtf(value);
}

DEVICE void take_over_from_previous_kernel()
{
}

DEVICE float sum_over_block(float value)
{
    return value;
}

#include "../../bench/kernels/entries.cuh"
