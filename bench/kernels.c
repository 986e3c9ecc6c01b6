#include "bench/kernels.h"

#include "base/util.h"
#include "bench/kernels/arguments.h"
#include "cli/common/array.h"
#include "cli/common/cuda_call.h"
#include "cli/common/device.h"

#include <stdlib.h>

enum {
    THREADS = 256,
    BLOCKS_PER_PROCESSOR = 4
};

extern const char bench_image[];

struct kernels {
    void *stream;
    CUfunction copy, repeat, count_wrong, unfused;
    size_t most_blocks;
    bool starts_early;         /* `unfused`, while the kernel before it ends, as Gyre's do */
    unsigned long long *wrong; /* on the GPU */
};

struct kernels *kernels_load(void *stream)
{
    struct kernels *kernels = array_zeroed(1, sizeof *kernels);
    CUmodule module = NULL;
    CUDA(cuModuleLoadData, &module, bench_image);
    CUDA(cuModuleGetFunction, &kernels->copy, module, "bench_copy");
    CUDA(cuModuleGetFunction, &kernels->repeat, module, "bench_repeat");
    CUDA(cuModuleGetFunction, &kernels->count_wrong, module, "bench_count_wrong");
    CUDA(cuModuleGetFunction, &kernels->unfused, module, "bench_unfused");

    int code = 0, version = 0;
    CUDA(cuFuncGetAttribute, &code, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernels->unfused);
    CUDA(cuDriverGetVersion, &version);
    /* Only such code waits for the kernel before it, and only such a driver can capture that. */
    kernels->starts_early = code >= 90 && version >= 12030;
    kernels->most_blocks = (size_t)device_count_processors() * BLOCKS_PER_PROCESSOR;
    kernels->stream = stream;
    kernels->wrong = device_allocate(sizeof *kernels->wrong);
    return kernels;
}

void kernels_free(struct kernels *kernels)
{
    device_free(kernels->wrong);
    free(kernels);
}

/* With a thread for each of `items`, or else as many as keep the GPU busy. */
static void launch(const struct kernels *kernels, CUfunction kernel, size_t items, void *arguments)
{
    size_t blocks = least(divide_up(greatest(items, 1), THREADS), kernels->most_blocks);
    CUlaunchConfig how = {blocks, 1, 1, THREADS, 1, 1, .hStream = kernels->stream};
    CUDA(cuLaunchKernelEx, &how, kernel, &arguments, NULL);
}

void kernels_copy(const struct kernels *kernels, void *to, const void *from, size_t bytes)
{
    struct copy_arguments arguments = {to, from, divide_up(bytes, VECTOR_BYTES)};
    launch(kernels, kernels->copy, arguments.vectors, &arguments);
}

static void visit_repeats(const struct kernels *kernels, CUfunction kernel,
                          struct periodic periodic)
{
    struct repeat_arguments arguments = {periodic.buffer, periodic.element_bytes, periodic.period,
                                         periodic.count, kernels->wrong};
    launch(kernels, kernel, periodic.count - periodic.period, &arguments);
}

void kernels_repeat(const struct kernels *kernels, struct periodic periodic)
{
    visit_repeats(kernels, kernels->repeat, periodic);
}

uint64_t kernels_count_wrong(const struct kernels *kernels, struct periodic periodic)
{
    unsigned long long wrong = 0;
    device_write(kernels->stream, kernels->wrong, &wrong, sizeof wrong);
    visit_repeats(kernels, kernels->count_wrong, periodic);
    device_read(kernels->stream, &wrong, kernels->wrong, sizeof wrong);
    return wrong;
}

void kernels_normalise(const struct kernels *kernels, const struct call *call)
{
    struct unfused_arguments arguments = {.out = call->out,
                                          .residual = call->residual,
                                          .weight = call->weight,
                                          .new_residual = call->new_residual,
                                          .vectors = call->shape.width / UNFUSED_ELEMENTS,
                                          .epsilon = NORM_EPSILON};
    size_t threads = round_up(divide_up(arguments.vectors, UNFUSED_KEPT), 32);
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig how = {call->shape.rows,
                          1,
                          1,
                          least(threads, MOST_THREADS),
                          1,
                          1,
                          .hStream = kernels->stream,
                          .attrs = &early,
                          .numAttrs = kernels->starts_early};
    CUDA(cuLaunchKernelEx, &how, kernels->unfused, (void *[]){&arguments}, NULL);
}
