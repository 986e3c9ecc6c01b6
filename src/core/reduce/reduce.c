#include "core/reduce/reduce.h"

#include "core/reduce/float_mode.h"
#include "core/reduce/kernels.h"
#include "core/reduce/level.h"

#include <stdatomic.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

static const struct kernels *const kernels_of_level[REDUCE_AVX512 + 1] = {
    [REDUCE_PORTABLE] = &kernels_portable,
#ifdef __x86_64__
    [REDUCE_AVX2] = &kernels_avx2,
    [REDUCE_AVX512] = &kernels_avx512,
#endif
};

size_t reduce_partial_bytes(gyre_dtype dtype, gyre_op op)
{
    switch (dtype) {
    case GYRE_I8:
    case GYRE_U8:
    case GYRE_BOOL:
        return op == GYRE_AVG ? 4 : 1;
    case GYRE_I16:
    case GYRE_U16:
        return op == GYRE_AVG ? 4 : 2;
    case GYRE_I32:
    case GYRE_U32:
        return op == GYRE_AVG ? 8 : 4;
    case GYRE_I64:
    case GYRE_U64:
        return op == GYRE_AVG ? 16 : 8;
    case GYRE_F64:
        return 8;
    default:
        return 4;
    }
}

enum reduce_level reduce_best_level(void)
{
#ifdef __x86_64__
    /* The builtin also checks that the kernel saves the wide registers, but clang's lacks F16C. */
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    __builtin_cpu_init();
    if (f16c && __builtin_cpu_supports("avx2")) {
        bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq");
        return avx512 ? REDUCE_AVX512 : REDUCE_AVX2;
    }
#endif
    return REDUCE_PORTABLE;
}

static inline void run(const struct kernels *kernels, const struct reduction *reduction, void *out,
                       const void *const *in, size_t inputs, size_t count)
{
    /* An indirect call, so the compiler cannot move arithmetic across the changes of mode. */
    reduce_kernel *kernel =
        kernels
            ->of[reduction->dtype][reduction->op][reduction->from_partials][reduction->to_partials];
    float_mode mode = float_mode_get();
    if (__builtin_expect(float_mode_is_default(mode), true)) {
        kernel(reduction, out, in, inputs, count);
        return;
    }
    float_mode_set_default();
    kernel(reduction, out, in, inputs, count);
    float_mode_set(mode);
}

void reduce_inputs_at(enum reduce_level level, const struct reduction *reduction, void *out,
                      const void *const *in, size_t inputs, size_t count)
{
    run(kernels_of_level[level], reduction, out, in, inputs, count);
}

void reduce_inputs(const struct reduction *reduction, void *out, const void *const *in,
                   size_t inputs, size_t count)
{
    /* Relaxed, with no partner: threads that race store the same pointer, to constant data. */
    static const struct kernels *_Atomic best;
    const struct kernels *kernels = atomic_load_explicit(&best, memory_order_relaxed);
    if (__builtin_expect(!kernels, false)) {
        kernels = kernels_of_level[reduce_best_level()];
        atomic_store_explicit(&best, kernels, memory_order_relaxed);
    }
    run(kernels, reduction, out, in, inputs, count);
}
