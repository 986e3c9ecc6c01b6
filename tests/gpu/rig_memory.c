#include "gpu/rig_memory.h"

#include "base/util.h"
#include "core/plan/tuning.h"
#include "support/process.h"

#include <string.h>

enum {
    ALIGNMENT = 256
};

static struct rig *rig_of(struct memory *memory)
{
    return &container_of(memory, struct rig_memory, memory)->rig;
}

static unsigned char *take(struct memory *memory, size_t bytes)
{
    struct rig *rig = rig_of(memory);
    unsigned char *block = app_pointer(rig->arena + rig->arena_used);
    rig->arena_used += round_up(bytes, ALIGNMENT);
    CHECK_THAT(rig->arena_used <= rig->arena_bytes, "the rig's arena is too small for this test");
    rig->trials++;
    return block;
}

static void give_back(struct memory *memory, void *block)
{
    (void)block;
    struct rig *rig = rig_of(memory);
    if (--rig->trials == 0)
        rig->arena_used = 0;
}

/* Both wait first: a copy that is queued behind a waiting kernel could hold up another rank's. */
static void upload(struct memory *memory, void *to, const void *from, size_t bytes)
{
    const struct rig *rig = rig_of(memory);
    memcpy(rig->mirror, from, bytes);
    rig_synchronize(rig);
    CHECK_CUDA(cuMemcpyHtoDAsync((uintptr_t)to, rig->mirror, bytes, rig->stream));
    rig_synchronize(rig);
}

static void download(struct memory *memory, void *to, const void *from, size_t bytes)
{
    const struct rig *rig = rig_of(memory);
    rig_synchronize(rig);
    CHECK_CUDA(cuMemcpyDtoHAsync(rig->mirror, (uintptr_t)from, bytes, rig->stream));
    rig_synchronize(rig);
    memcpy(to, rig->mirror, bytes);
}

static void renew_comm(struct memory *memory)
{
    rig_renew_comm(rig_of(memory));
    memory->comm = rig_of(memory)->comm;
}

static void synchronize(struct memory *memory)
{
    rig_synchronize(rig_of(memory));
}

static void begin_capture(struct memory *memory)
{
    rig_begin_capture(rig_of(memory));
}

static void *end_capture(struct memory *memory)
{
    return rig_end_capture(rig_of(memory));
}

static void launch_graph(struct memory *memory, void *graph)
{
    CHECK_CUDA(cuGraphLaunch(graph, memory->stream));
}

static void destroy_graph(struct memory *memory, void *graph)
{
    rig_destroy_graph(rig_of(memory), graph);
}

static const struct memory_functions functions = {
    .take = take,
    .give_back = give_back,
    .write = upload,
    .read = download,
    .renew_comm = renew_comm,
    .synchronize = synchronize,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
};

void rig_memory_open(struct rig_memory *gpu, const struct rank *self, size_t effort)
{
    gpu->rig = rig_open(self);
    rig_check_paths(&gpu->rig);
    gpu->memory = (struct memory){.functions = &functions,
                                  .self = self,
                                  .comm = gpu->rig.comm,
                                  .kind = GYRE_GPU,
                                  .stream = gpu->rig.stream,
                                  .guard_bytes = ALIGNMENT,
                                  .longest = gpu->rig.arena_bytes / 3,
                                  .effort = effort};
    memory_add_edge(&gpu->memory, gpu->rig.one_shot_bytes);
    memory_add_edge(&gpu->memory, gpu->rig.small_bytes);
    for (size_t bytes = 8 * KIB; bytes < gpu->memory.longest; bytes *= 4)
        memory_add_edge(&gpu->memory, bytes);
}

static unsigned char *take_from_gyre(struct memory *memory, size_t bytes)
{
    void *block = NULL;
    CHECK_OK(gyre_alloc(memory->comm, bytes, &block, GYRE_OPTS(.memory = GYRE_GPU)));
    return block;
}

static void give_back_to_gyre(struct memory *memory, void *block)
{
    (void)memory;
    CHECK_OK(gyre_free(block));
}

void rig_memory_take_from_gyre(struct rig_memory *gpu)
{
    static _Thread_local struct memory_functions of_gyre;
    of_gyre = functions;
    of_gyre.take = take_from_gyre;
    of_gyre.give_back = give_back_to_gyre;
    gpu->memory.functions = &of_gyre;
}

static unsigned char *take_own(struct memory *memory, size_t bytes)
{
    (void)memory;
    CUdeviceptr block = 0;
    CHECK_CUDA(cuMemAlloc(&block, round_up(bytes, 4 * KIB)));
    return app_pointer(block);
}

static void give_back_own(struct memory *memory, void *block)
{
    (void)memory;
    CHECK_CUDA(cuMemFree((uintptr_t)block));
}

void rig_memory_take_from_driver(struct memory_functions *own)
{
    own->take = take_own;
    own->give_back = give_back_own;
}
