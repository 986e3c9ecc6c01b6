/* All that the kernels need of the hardware beyond plain C++. Peers may be other GPUs, on NVLink or
 * PCIe, so whatever they write is read at system scope. */
#pragma once

#include "gpu/abi/kernel_args.h"

/* From compute_90, older assemblers make two mistakes. Those of 12.0 to 12.2 merge add_f16_pairs or
 * add_bf16_pairs and a following least_halves into one instruction, which adds integers. That of
 * 12.4 still leaves the YIELD out of await_cluster_slot's loop, so a lane can starve those of its
 * own warp whose values are awaited. */
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8
#error "before CUDA 12.8, compile for newer GPUs from compute_80"
#endif

#define DEVICE __device__ __forceinline__
#define RARELY __device__ __noinline__

/* The body of this one calls await_previous_kernel itself. */
#define EARLY_KERNEL(name, threads, Arguments, body)                                               \
    extern "C" __global__ __launch_bounds__(threads, 2) void name(                                 \
        const __grid_constant__ Arguments arguments)                                               \
    {                                                                                              \
        static_assert(sizeof(Arguments) <= 4096 || IS_WIDE<Arguments>, "as before CUDA 12.1");     \
        if (is_launched(arguments))                                                                \
            body(arguments);                                                                       \
    }
#define KERNEL(name, threads, Arguments, body)                                                     \
    EARLY_KERNEL(name, threads, Arguments, (warm_up(arguments), await_previous_kernel(), body))

#define MODULE_ARRAY(Type, name, count) __device__ Type name[count]

constexpr unsigned WARP = 32;

/* A grid may be launched a part at a time. */
template <typename Arguments>
DEVICE bool is_launched(const Arguments &arguments)
{
    const gpu_route &route = *reinterpret_cast<const gpu_route *>(&arguments);
    return blockIdx.x - route.first_block < route.block_count;
}

DEVICE bool is_launched(const gpu_copy_list_launch & /*arguments*/)
{
    return true;
}

struct alignas(VECTOR_BYTES) Vector {
    uint64_t words[2];
};

/* Whatever may cross a link goes through a function here, so that an emulator can count it. */

DEVICE Vector load_cached(const Vector *from)
{
    return *from;
}

DEVICE void store_cached(Vector *to, Vector value)
{
    *to = value;
}

/* For data that will not be used again soon, so that it leaves the caches to what will. */
DEVICE Vector load_once(const Vector *from)
{
    ulonglong2 value = __ldcs(reinterpret_cast<const ulonglong2 *>(from));
    return {{value.x, value.y}};
}

DEVICE void store_once(Vector *to, Vector value)
{
    __stcs(reinterpret_cast<ulonglong2 *>(to), ulonglong2{value.words[0], value.words[1]});
}

/* A vector from any address, by the aligned words that hold it. So it may read a little more. */
DEVICE Vector load_misaligned(const char *from)
{
    const unsigned skew = reinterpret_cast<uintptr_t>(from) % 8, shift = 8 * skew;
    const uint64_t *words = reinterpret_cast<const uint64_t *>(from - skew);
    __builtin_assume(__isGlobal(words));
    const uint64_t first = words[0], second = words[1], third = words[2];
    return {{first >> shift | second << 1 << (63 - shift),
             second >> shift | third << 1 << (63 - shift)}};
}

DEVICE void prefetch(const void *address)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/* Of two pairs of signed halves. */
DEVICE uint32_t least_halves(uint32_t a, uint32_t b)
{
    return __vmins2(a, b);
}

/* Of two pairs of floats, each rounded to nearest even. */

DEVICE uint32_t add_f16_pairs(uint32_t a, uint32_t b)
{
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE uint32_t add_bf16_pairs(uint32_t a, uint32_t b)
{
    constexpr uint32_t ONES = 0x3F803F80; /* as 8.0 has no plain addition of them */
    asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(a) : "r"(b), "r"(ONES));
    return a;
}

/* From compute capability 9.0 a kernel may be started while the one before it runs. It then waits
 * here for that one's end, before it touches any memory. */
DEVICE void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* A kernel's first look at each line of its arguments misses the cache. This has that happen while
 * it waits for the one before. The compiler would drop loads that led to nothing. */
template <typename Arguments>
DEVICE void warm_up(const Arguments &arguments)
{
#if __CUDA_ARCH__ >= 900
    constexpr size_t LINE = 64, MOST = 768; /* which has the first tasks of messages */
    constexpr size_t BYTES = sizeof(Arguments) < MOST ? sizeof(Arguments) : MOST;
    const uint32_t *words = reinterpret_cast<const uint32_t *>(&arguments);
    uint32_t all = words[BYTES / 4 - 1];
#pragma unroll
    for (size_t at = 0; at < BYTES; at += LINE)
        all &= words[at / 4];
    if (all == UINT32_MAX)
        __nanosleep(0);
#endif
}

/* The next kernel may be started once all our blocks have said this, or ended. */
DEVICE void admit_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE ll_packet load_ll_packet(const ll_packet *from)
{
    ll_packet value;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.low), "=l"(value.high)
                 : "l"(from));
    return value;
}

DEVICE void store_ll_packet(ll_packet *to, ll_packet value)
{
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(value.low),
                 "l"(value.high));
}

/* A packet after which its reader may acquire what the stream's earlier kernels wrote. */
DEVICE void store_announcement(ll_packet *to, ll_packet value)
{
    store_ll_packet(to, value);
}

template <typename Value>
DEVICE Value load_relaxed(const Value *from)
{
    return *static_cast<const volatile Value *>(from);
}

/* For a value that several threads may store at once. */
template <typename Value>
DEVICE void store_relaxed(Value *to, Value value)
{
    *static_cast<volatile Value *>(to) = value;
}

/* For poison, which blocks may store and load at once. */
template <typename Value>
DEVICE void store_ones(Value *to)
{
    store_relaxed(to, Value(-1));
}

DEVICE uint64_t load_acquire(const uint64_t *from)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

DEVICE uint32_t load_acquire(const uint32_t *from)
{
    uint32_t value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

DEVICE void store_release(uint64_t *to, uint64_t value)
{
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

DEVICE void store_release(uint32_t *to, uint32_t value)
{
    asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

/* Tells another rank that it may overwrite what this block has loaded. That needs no fence, once
 * the block has stored what came of those loads, and passed a barrier. */
DEVICE void store_after_loads(uint64_t *to, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

/* These are for this GPU's own memory only. */

/* In a kernel with a fence, an atomicAdd holds its block until an answer comes, used or not. */
DEVICE void add(uint64_t *word, uint64_t value)
{
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

DEVICE void add(uint32_t *word, uint32_t value)
{
    asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE uint32_t fetch_add(uint32_t *word, uint32_t value)
{
    return atomicAdd(word, value);
}

DEVICE uint32_t fetch_or(uint32_t *word, uint32_t value)
{
    return atomicOr(word, value);
}

DEVICE uint64_t fetch_add(uint64_t *word, uint64_t value)
{
    return atomicAdd(reinterpret_cast<unsigned long long *>(word), value);
}

DEVICE uint64_t fetch_or(uint64_t *word, uint64_t value)
{
    return atomicOr(reinterpret_cast<unsigned long long *>(word), value);
}

/* Has a value worked out here, where there is time, and not where it is needed. */
template <typename Type>
DEVICE Type *right_now(Type *pointer)
{
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

DEVICE uint32_t right_now(uint32_t value)
{
    asm volatile("" : "+r"(value));
    return value;
}

/* For all lanes of a warp. Do not sync on a mask from __activemask instead: ptxas seems to take
 * that to be the same in all lanes that run together later, and the kernel can hang. */
DEVICE bool any_lane(bool holds)
{
    return __any_sync(~0U, holds);
}

DEVICE uint32_t or_over_warp(uint32_t bits)
{
    return __reduce_or_sync(~0U, bits);
}

/* For all lanes of a warp: the sum of the values of each `width` of them, as a tree of neighbours.
 * The first steps may have been taken, up to this `distance`. */
DEVICE float sum_over_warp(float value, unsigned distance = 1, unsigned width = WARP)
{
#pragma unroll
    for (; distance < width; distance *= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

/* The same for values[which], where `which` is the lane's number modulo COUNT. The first steps each
 * halve the values that a lane looks after. */
template <int COUNT>
DEVICE float sum_one_over_warp(const float (&values)[COUNT], unsigned which, unsigned distance = 1)
{
    if constexpr (COUNT == 1) {
        return sum_over_warp(values[0], distance);
    } else {
        float kept[COUNT / 2];
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            const float even = values[2 * i], odd = values[2 * i + 1];
            kept[i] = (which & distance ? odd : even) +
                      __shfl_xor_sync(~0U, which & distance ? even : odd, distance);
        }
        return sum_one_over_warp(kept, which, 2 * distance);
    }
}

/* For all lanes of a warp: the greatest value of each WIDTH of them, none of which is a NaN. */
template <unsigned WIDTH>
DEVICE float max_over_lanes(float value)
{
#pragma unroll
    for (unsigned distance = 1; distance < WIDTH; distance *= 2)
        value = fmaxf(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

DEVICE unsigned lowest_bit(uint64_t bits)
{
    return __ffsll(static_cast<long long>(bits)) - 1;
}

DEVICE uint64_t nanoseconds()
{
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

/* Between two looks at something that is awaited. */
DEVICE void spin_pause()
{
}

/* The same, where there is no hurry. */
DEVICE void nap()
{
    __nanosleep(50000);
}

/* Ends the kernel with an error, and with it all work of the CUDA context. */
DEVICE void trap()
{
    __trap();
}
