/* Some of an application's CUDA calls wait for every kernel of the context, and meanwhile hold up
 * all its other threads' copies and launches. A proxied operation must end without any. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/sample.h"
#include "support/process.h"

#include <dlfcn.h>

enum meddling {
    FREE_MEMORY,
    LAUNCH_A_NEW_KERNEL
};

enum {
    MARK = 42
};

static const char marking_kernel[] = ".version 7.0\n"
                                     ".target sm_80\n"
                                     ".address_size 64\n"
                                     ".visible .entry mark(.param .u64 place) {\n"
                                     "    .reg .u64 address;\n"
                                     "    .reg .u32 value;\n"
                                     "    ld.param.u64 address, [place];\n"
                                     "    mov.u32 value, 42;\n"
                                     "    st.u32 [address], value;\n"
                                     "    ret;\n"
                                     "}\n";

/* For the driver's calls that no other test or benchmark needs. */
static void *find_in_driver(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *function = library ? dlsym(library, name) : NULL;
    CHECK_THAT(function, "the driver has no %s", name);
    return function;
}

#define CHECK_DRIVER(name, ...)                                                                    \
    app_check(__FILE__, __LINE__, #name, ((__typeof__(name) *)find_in_driver(#name))(__VA_ARGS__))

struct meddler {
    enum meddling meddling;
    CUdeviceptr memory;
    CUmodule module;
};

static struct meddler meddler_create(enum meddling meddling)
{
    struct meddler meddler = {.meddling = meddling};
    CHECK_CUDA(cuMemAlloc(&meddler.memory, 4 * MIB));
    if (meddling == LAUNCH_A_NEW_KERNEL)
        CHECK_DRIVER(cuModuleLoadData, &meddler.module, marking_kernel);
    return meddler;
}

/* With lazy loading, the kernel reaches the GPU only now. */
static void launch_the_new_kernel(struct meddler *meddler)
{
    CUstream stream = app_create_stream();
    CUfunction function = NULL;
    void *arguments[] = {&meddler->memory};
    CHECK_DRIVER(cuModuleGetFunction, &function, meddler->module, "mark");
    CHECK_DRIVER(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
    uint32_t mark = 0;
    CHECK_CUDA(cuMemcpyDtoHAsync(&mark, meddler->memory, sizeof mark, stream));
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK_EQUAL(mark, MARK);
    CHECK_CUDA(cuStreamDestroy(stream));
    CHECK_DRIVER(cuModuleUnload, meddler->module);
}

static void meddle(struct meddler *meddler)
{
    if (meddler->meddling == LAUNCH_A_NEW_KERNEL)
        launch_the_new_kernel(meddler);
    CHECK_CUDA(cuMemFree(meddler->memory));
}

/* The late rank starts only when the others are in their calls, so all their data has yet to move.
 * Then it meddles too. */
static void meddle_during(struct rig_memory *gpu, struct sample sample, bool replayed, int late)
{
    struct rig *rig = &gpu->rig;
    struct specimen specimen;
    specimen_prepare(&specimen, sample, &gpu->memory);
    rig_begin_capture(rig);
    specimen_enqueue(&specimen);
    CUgraphExec graph = rig_end_capture(rig);
    struct meddler meddler = meddler_create((enum meddling)rig->self->variant);

    if (rig->rank == late) {
        rank_barrier(rig->self);
        process_sleep_ms(30); /* so that the others have most likely begun; either way is right */
    }
    if (replayed)
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
    else
        specimen_enqueue(&specimen);
    if (rig->rank != late) {
        CHECK_EQUAL(libcuda.cuStreamQuery(rig->stream), CUDA_ERROR_NOT_READY);
        rank_barrier(rig->self);
    }
    meddle(&meddler);

    CHECK_OK(gyre_stream_notify(rig->stream, &rig->comm, 1, NULL));
    specimen_check(&specimen);
    specimen_release(&specimen);
    rig_destroy_graph(rig, graph);
}

static void meddle_during_operations(const struct rank *self)
{
    if (self->variant == LAUNCH_A_NEW_KERNEL && rig_is_emulated())
        rank_skip("the emulator runs no PTX");
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    size_t count = rig_scale(4 * MIB, 128 * KIB) + 1;
    meddle_during(&gpu, SAMPLE(ALLREDUCE, count, GYRE_BF16, .data = 1), false, 2);
    meddle_during(&gpu, SAMPLE(ALLREDUCE, 100, GYRE_F32, .data = 2), true, 0);
    meddle_during(&gpu, SAMPLE(ALLTOALL, count, GYRE_U8, .data = 3), true, 2);
    meddle_during(&gpu, SAMPLE(BROADCAST, count, GYRE_U8, .root = 1, .data = 4), false, 1);
    rig_close(&gpu.rig);
}

static void run_across_hosts(enum meddling meddling)
{
    static const char *const lazy[] = {"CUDA_MODULE_LOADING=LAZY", NULL};
    rig_run(JOB(meddle_during_operations, 3, .hosts = "aab", .settings = SMALL_SCRATCH,
                .variant = meddling, .environment = lazy));
}

Test(interference, freeing_memory_during_an_operation_across_hosts_does_no_harm)
{
    run_across_hosts(FREE_MEMORY);
}

Test(interference, a_kernels_first_launch_during_an_operation_across_hosts_does_no_harm)
{
    run_across_hosts(LAUNCH_A_NEW_KERNEL);
}
