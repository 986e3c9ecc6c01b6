#include "gpu/crowded.h"

#include "gpu/rig_memory.h"
#include "messages/gpu_payload.h"

#include "base/util.h"
#include "conformance/layer.h"
#include "conformance/sample.h"
#include "conformance/suite.h"

enum {
    PROCESSORS = 16
};

#define CHECK_FOUND(name, ...)                                                                     \
    app_check(__FILE__, __LINE__, #name, ((__typeof__(name) *)libcuda_find(#name))(__VA_ARGS__))

static CUstream create_green_stream(void)
{
    CUstream stream = NULL;
#if CUDA_VERSION >= 12050
    CUdevResource all, part;
    CUdevResourceDesc description = NULL;
    CUgreenCtx green = NULL;
    CHECK_FOUND(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
    CHECK_FOUND(cuDevSmResourceSplitByCount, &part, &(unsigned){1}, &all, NULL, 0, PROCESSORS);
    CHECK_FOUND(cuDevResourceGenerateDesc, &description, &part, 1);
    CHECK_FOUND(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CHECK_FOUND(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
#else
    rank_skip("green contexts need CUDA 12.5");
#endif
    return stream;
}

/* Each block counts itself in the second word, and stays until the first is set, or for a minute.
 */
static const char occupant[] =
    ".version 7.0 .target sm_80 .address_size 64\n"
    ".entry occupy(.param .u64 words) {\n"
    "  .reg .u64 at, now, end; .reg .u32 word; .reg .pred stays;\n"
    "  ld.param.u64 at, [words];\n"
    "  red.sys.add.u32 [at + 4], 1;\n"
    "  mov.u64 end, %globaltimer; add.u64 end, end, 60000000000;\n"
    "again:\n"
    "  nanosleep.u32 1000000;\n"
    "  ld.volatile.u32 word, [at]; mov.u64 now, %globaltimer;\n"
    "  setp.eq.u32 stays, word, 0; setp.lt.and.u64 stays, now, end, stays;\n"
    "  @stays bra again;\n"
    "}\n";

/* With all of a multiprocessor's shared memory for each block. */
static void occupy_the_rest(CUstream stream, volatile unsigned *words)
{
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    int processors = 0, shared = 0;
    CHECK_CUDA(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    CHECK_CUDA(
        cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0));
    CHECK_CUDA(cuModuleLoadData(&module, occupant));
    CHECK_CUDA(cuModuleGetFunction(&kernel, module, "occupy"));
    CHECK_FOUND(cuFuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared);
    const CUlaunchConfig how = {
        (unsigned)processors - PROCESSORS, 1, 1, 1, 1, 1, (unsigned)shared, .hStream = stream};
    words[0] = words[1] = 0;
    CHECK_CUDA(cuLaunchKernelEx(&how, kernel, (void *[]){(void *)&words}, NULL));
    while (words[1] < how.gridDimX)
        continue;
}

/* The ranks' buffers differ in alignment, unless they are `aligned`. */
static void run_collectives(struct rig_memory *gpu)
{
    const struct rig *rig = &gpu->rig;
    const size_t sizes[] = {rig_scale(rig->one_shot_bytes, 256), rig->one_shot_bytes + 256,
                            rig->small_bytes, 2 * rig->small_bytes};
    for (unsigned i = 0; i < KINDS * COUNT_OF(sizes); i++) {
        const enum kind kind = i / COUNT_OF(sizes);
        const size_t blocks = traits_of[kind].in.blocked || traits_of[kind].out.blocked;
        const size_t count = sizes[i % COUNT_OF(sizes)] / 2 / (blocks ? (size_t)rig->size : 1);
        for (unsigned form = 0; form < (kind == ALLREDUCE ? 4 : 1); form++) {
            struct specimen specimen;
            specimen_prepare(&specimen,
                             SAMPLE(kind, count, GYRE_BF16, .aligned = form == 1,
                                    .scaled = form == 2, .seed = 4 * i + form),
                             &gpu->memory);
            specimen_enqueue(&specimen);
            specimen_check(&specimen);
            specimen_release(&specimen);
        }
    }
}

static void run_layers(struct rig_memory *gpu)
{
    static const size_t on_a_gpu[][2] = {{1, 8192},  {1, 16384}, {4, 8192},  {16, 8192},
                                         {64, 4096}, {48, 4097}, {256, 8192}};
    static const size_t emulated[][2] = {{1, 32}, {4, 32}, {9, 16}, {40, 64}, {30, 33}, {64, 8192}};
    for (size_t i = 0; i < 2 * rig_scale(COUNT_OF(on_a_gpu), COUNT_OF(emulated)); i++) {
        const size_t *shape = rig_is_emulated() ? emulated[i / 2] : on_a_gpu[i / 2];
        layer_check_shape(
            &gpu->memory,
            (struct layer_shape){shape[0], shape[1], GYRE_BF16, i % 2 ? SKEWED : APART}, WAY_WAIT);
    }
}

/* Its data blocks never hear from a peer that has only a barrier. */
static void disagree(struct rig *rig)
{
    struct gpu_trial trial = gpu_trial_large(rig, 1);
    gpu_trial_prepare(&trial, rig);
    rank_barrier(rig->self);
    if (rig->rank == 0)
        gpu_trial_enqueue(&trial);
    else
        gyre_barrier(rig->comm, GPU_OPTS(rig, ));
    CHECK_STATUS(gyre_comm_watch(rig->comm, NULL), GYRE_ERR_MISMATCH);
    if (rig->rank == 0)
        gpu_trial_check_poison(&trial);
    gpu_trial_discard(&trial);
}

/* The emulator has knobs for both. */
void crowded_run(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, rig_scale(0, 4 * KIB));
    CUstream aside = app_create_stream();
    volatile unsigned *words = NULL;
    CHECK_CUDA(cuMemHostAlloc((void **)&words, 2 * sizeof *words, CU_MEMHOSTALLOC_DEVICEMAP));
    if (!rig_is_emulated() && self->variant == GREEN_STREAM)
        gpu.memory.stream = gpu.rig.stream = create_green_stream();
    if (!rig_is_emulated() && self->variant == BESIDE_A_KERNEL)
        occupy_the_rest(aside, words);
    run_collectives(&gpu);
    run_layers(&gpu);
    gpu_step_run(&gpu.rig, gpu_long_bytes());
    if (self->variant == GREEN_STREAM || rig_is_emulated()) /* it makes graphs and communicators */
        suite_check_dispatch(&gpu.memory);
    if (self->size > 1)
        disagree(&gpu.rig);
    CHECK(rig_is_emulated() || self->variant == GREEN_STREAM ||
          libcuda.cuStreamQuery(aside) == CUDA_ERROR_NOT_READY);
    words[0] = 1;
    CHECK_CUDA(cuStreamSynchronize(aside));
    rank_barrier(self);
    CHECK_CUDA(cuMemFreeHost((void *)words));
    CHECK_CUDA(cuStreamDestroy(aside));
    rig_close(&gpu.rig);
}
