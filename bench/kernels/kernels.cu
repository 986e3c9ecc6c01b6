/* What the benchmark's kernels need of a GPU. */
#include <stdint.h>

#define DEVICE __device__ __forceinline__
#define KERNEL(name, Arguments)                                                                    \
    extern "C" __global__ __launch_bounds__(MOST_THREADS) void name(const Arguments arguments)

DEVICE void add_atomically(unsigned long long *sum, unsigned long long value)
{
    atomicAdd(sum, value);
}

DEVICE float float_of(uint32_t bits)
{
    return __uint_as_float(bits);
}

DEVICE uint32_t pair_of(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float inverse_root(float value)
{
    return rsqrtf(value);
}

/* Waits for its end, and lets the next one start. Any sooner, and the kernels that queue up here
 * could take the room that a peer needs on a GPU that it shares. */
DEVICE void take_over_from_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE float sum_over_warp(float value)
{
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

DEVICE float sum_over_block(float value)
{
    __shared__ float of_warp[32];
    const unsigned lane = threadIdx.x % 32;
    value = sum_over_warp(value);
    if (lane == 0)
        of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return sum_over_warp(lane < blockDim.x / 32 ? of_warp[lane] : 0);
}

#include "entries.cuh"
