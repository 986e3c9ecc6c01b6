/* Takes the place of src/gpu/kernels/prims/primitives.cuh on the CPU. Each primitive is an atomic
 * operation no stronger than the GPU's, so that ThreadSanitizer judges the kernels' own ordering.
 */
#pragma once

#include "block.h"
#include "gpu/abi/kernel_args.h"

#include <cuda_bf16.h> /* these define __shared__ as nothing, so they come first */
#include <cuda_fp16.h>
#include <math.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#include <type_traits>

#define DEVICE inline
#define RARELY inline __attribute__((noinline))
#define EARLY_KERNEL KERNEL
#define KERNEL(name, threads, Arguments, body)                                                     \
    extern "C" __attribute__((visibility("default"))) const Kernel name{                           \
        sizeof(Arguments),                                                                         \
        std::is_same<Arguments, gpu_message_launch>::value                                         \
            ? int(GPU_MAX_ROUTES)                                                                  \
            : !std::is_same<Arguments, gpu_copy_list_launch>::value,                               \
        [](const void *arguments) { body(*static_cast<const Arguments *>(arguments)); }};

#define MODULE_ARRAY(Type, name, count)                                                            \
    extern "C" __attribute__((visibility("default"))) const size_t name = sizeof(Type) * (count)

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-non-const-parameter) */
#undef __shared__
#define __shared__ static thread_local

inline void __syncthreads()
{
}

inline void __syncwarp()
{
}

inline int __syncthreads_or(int predicate)
{
    return predicate;
}

constexpr unsigned WARP = 1;

struct alignas(VECTOR_BYTES) Vector {
    uint64_t words[2];
};

inline Vector load_cached(const Vector *from)
{
    count_access(from, sizeof *from, false);
    return *from;
}

inline void store_cached(Vector *to, Vector value)
{
    count_access(to, sizeof *to, true);
    *to = value;
}

inline Vector load_once(const Vector *from)
{
    return load_cached(from);
}

inline void store_once(Vector *to, Vector value)
{
    store_cached(to, value);
}

inline Vector load_misaligned(const char *from)
{
    Vector vector;
    count_access(from, sizeof vector, false);
    memcpy(&vector, from, sizeof vector);
    return vector;
}

inline void prefetch(const void * /*address*/)
{
}

inline uint32_t least_halves(uint32_t a, uint32_t b)
{
    auto least = [](int16_t x, int16_t y) { return uint32_t(uint16_t(x < y ? x : y)); };
    return least(int16_t(a >> 16), int16_t(b >> 16)) << 16 | least(int16_t(a), int16_t(b));
}

inline uint32_t add_f16_pairs(uint32_t a, uint32_t b)
{
    auto add = [](uint16_t x, uint16_t y) {
        return __half_raw(
                   __float2half_rn(__half2float(__half_raw{x}) + __half2float(__half_raw{y})))
            .x;
    };
    return uint32_t(add(a >> 16, b >> 16)) << 16 | add(a, b);
}

inline uint32_t add_bf16_pairs(uint32_t a, uint32_t b)
{
    auto add = [](uint16_t x, uint16_t y) {
        return __nv_bfloat16_raw(__float2bfloat16_rn(__bfloat162float(__nv_bfloat16_raw{x}) +
                                                     __bfloat162float(__nv_bfloat16_raw{y})))
            .x;
    };
    return uint32_t(add(a >> 16, b >> 16)) << 16 | add(a, b);
}

inline void warm_up(const gpu_launch & /*launch*/)
{
}

inline void await_previous_kernel()
{
}

inline void admit_next_kernel()
{
}

inline ll_packet load_ll_packet(const ll_packet *from)
{
    return {__atomic_load_n(&from->low, __ATOMIC_RELAXED),
            __atomic_load_n(&from->high, __ATOMIC_RELAXED)};
}

inline void store_ll_packet(ll_packet *to, ll_packet value)
{
    count_access(to, sizeof *to, true);
    __atomic_store_n(&to->low, value.low, __ATOMIC_RELAXED);
    __atomic_store_n(&to->high, value.high, __ATOMIC_RELAXED);
}

inline void store_announcement(ll_packet *to, ll_packet value)
{
    __atomic_store_n(&to->low, value.low, __ATOMIC_RELEASE);
    __atomic_store_n(&to->high, value.high, __ATOMIC_RELAXED);
}

template <typename Value>
Value load_relaxed(const Value *from)
{
    return __atomic_load_n(from, __ATOMIC_RELAXED);
}

template <typename Value>
void store_relaxed(Value *to, Value value)
{
    __atomic_store_n(to, value, __ATOMIC_RELAXED);
}

/* Unwatched, as a block that comes late loads its input before it learns to drop it. */
template <typename Value>
__attribute__((noinline, no_sanitize("thread"))) void store_ones(Value *to)
{
    *static_cast<volatile Value *>(to) = Value(-1);
}

template <typename Word>
Word load_acquire(const Word *from)
{
    return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}

template <typename Word, typename Value>
void store_release(Word *to, Value value)
{
    __atomic_store_n(to, value, __ATOMIC_RELEASE);
}

inline void store_after_loads(uint64_t *to, uint64_t value)
{
    store_release(to, value);
}

template <typename Word, typename Value>
Word fetch_add(Word *word, Value value)
{
    return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}

/* The one that is stronger. It stands for a pause, which ThreadSanitizer cannot see; see
 * await_last_stores. */
template <typename Word, typename Value>
void add(Word *word, Value value)
{
    __atomic_fetch_add(word, value, __ATOMIC_RELEASE);
}

template <typename Word>
Word fetch_or(Word *word, Word value)
{
    return __atomic_fetch_or(word, value, __ATOMIC_RELAXED);
}
/* NOLINTEND(bugprone-reserved-identifier,readability-non-const-parameter) */

template <typename Value>
Value right_now(Value value)
{
    return value;
}

inline bool any_lane(bool holds)
{
    return holds;
}

inline uint32_t or_over_warp(uint32_t bits)
{
    return bits;
}

inline float sum_over_warp(float value, unsigned /*distance*/ = 1, unsigned /*width*/ = WARP)
{
    return value;
}

template <int COUNT>
float sum_one_over_warp(const float (&values)[COUNT], unsigned which)
{
    return values[which];
}

template <unsigned WIDTH>
float max_over_lanes(float value)
{
    return value;
}

inline unsigned lowest_bit(uint64_t bits)
{
    return __builtin_ctzll(bits);
}

inline uint64_t nanoseconds()
{
    constexpr uint64_t AHEAD = 1700000000; /* a GPU's timer is far from the host's */
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (AHEAD + uint64_t(now.tv_sec)) * 1000000000 + now.tv_nsec;
}

/* Blocks outnumber cores. A yield can cost a whole time slice, and a kernel looks at its abort word
 * only every few hundred turns, so most turns do nothing. */
inline void spin_pause()
{
    static thread_local unsigned turns;
    constexpr timespec NAP{0, 20000};
    if (++turns % 512 == 0)
        nanosleep(&NAP, nullptr);
    else if (turns % 64 == 0)
        sched_yield();
}

inline void nap()
{
    constexpr timespec NAP{0, 200000};
    nanosleep(&NAP, nullptr);
}

inline void trap()
{
    has_trapped = true;
}
