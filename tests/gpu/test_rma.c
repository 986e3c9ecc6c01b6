/* Puts and gets with GPU memory at either end. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/rma.h"
#include "support/process.h"

/* A job's variant. */
enum {
    HOST_BUFFERS = 1,
    HOST_REGIONS = 2,
    NO_QUEUE = 4,       /* so only peer memory can succeed */
    GYRE_MEMORY = 8,    /* the regions are from gyre_alloc */
    FOREIGN_MEMORY = 16 /* on another communicator, so that no peer can map them */
};

static void run_part(const struct rank *self, struct rig_memory *gpu, size_t bytes,
                     void (*part)(const struct transfer_site *))
{
    const struct memory_functions *usual = gpu->memory.functions;
    struct memory_functions own = *usual;
    rig_memory_take_from_driver(&own);
    gpu->memory.functions = &own;
    struct rig_memory regions = *gpu;
    if (self->variant & (GYRE_MEMORY | FOREIGN_MEMORY))
        rig_memory_take_from_gyre(&regions);
    if (self->variant & FOREIGN_MEMORY)
        regions.memory.comm = rig_create_comm(&gpu->rig, self->size);
    part(&(struct transfer_site){.self = self,
                                 .comm = gpu->rig.comm,
                                 .buffers = self->variant & HOST_BUFFERS ? NULL : &gpu->memory,
                                 .regions = self->variant & HOST_REGIONS ? NULL : &regions.memory,
                                 .bytes = bytes,
                                 .without_queue = self->variant & NO_QUEUE});
    gpu->memory.functions = usual;
    if (self->variant & FOREIGN_MEMORY)
        CHECK_OK(gyre_comm_destroy(regions.memory.comm));
}

/* Through the ring, more than it holds. */
static void check_results(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    bool brief = UNDER_SANITIZER || self->variant & NO_QUEUE;
    run_part(self, &gpu, rig_scale(24 * MIB, brief ? MIB : 5 * MIB), rma_check_results);
    rig_close(&gpu.rig);
}

static void check_deregistration(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    run_part(self, &gpu, rig_scale(24 * MIB, MIB), rma_check_deregistration);
    rig_close(&gpu.rig);
}

static void check_cancellation(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    run_part(self, &gpu, rig_scale(24 * MIB, MIB / 2), rma_check_cancellation);
    rig_close(&gpu.rig);
}

static size_t free_memory(void)
{
    size_t available = 0, total = 0;
    CHECK_CUDA(cuMemGetInfo(&available, &total));
    return available;
}

/* Rank 1's kernel waits for rank 0 all along, while rank 1 maps one region after another. */
static void transfer_during_a_collective(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    CUstream aside = app_create_stream();
    const gyre_opts *opts = GYRE_OPTS(.memory = GYRE_GPU, .stream = aside);
    size_t before = free_memory();
    if (self->rank == 1)
        CHECK_OK(gyre_barrier(gpu.rig.comm, opts));
    rma_check_deregistration(
        &(struct transfer_site){self, gpu.rig.comm, &gpu.memory, &gpu.memory, .bytes = MIB});
    if (self->rank == 0)
        CHECK_OK(gyre_barrier(gpu.rig.comm, opts));
    CHECK_CUDA(cuStreamSynchronize(aside));
    CHECK_OK(gyre_comm_status(gpu.rig.comm));
    CHECK_OK(gyre_release_mappings());
    CHECK(!rig_is_emulated() || free_memory() == before);
    CHECK_CUDA(cuStreamDestroy(aside));
    rig_close(&gpu.rig);
}

/* With nobody at the queue, the wait for a host transfer has to do the GPU's application-thread
 * work. */
static void put_metadata_behind_blocks(const struct rank *self)
{
    struct rig rig = rig_open(self);
    gyre_queue *queue = NULL;
    gyre_region *region = NULL;
    gyre_region_id id;
    gyre_request *request = NULL;
    uint64_t word = 0;
    CHECK_CUDA(cuMemcpyHtoDAsync(rig.arena + 8, &(uint64_t){4711}, sizeof word, rig.stream));
    CHECK_OK(gyre_queue_create(&queue));
    CHECK_OK(
        gyre_register(rig.comm, app_pointer(rig.arena), sizeof word, &region, GPU_OPTS(&rig, )));
    CHECK_OK(gyre_region_export(region, queue, &id));
    const gyre_transfer *transfer =
        GYRE_TRANSFER(.region = &id, .blocks = &(gyre_block){0, 0, sizeof word}, .block_count = 1);
    CHECK_OK(gyre_put(rig.comm, app_pointer(rig.arena + 8), sizeof word, transfer,
                      GPU_OPTS(&rig, .request = &request)));
    CHECK_OK(gyre_get(rig.comm, &word, sizeof word, transfer, NULL));
    CHECK_EQUAL(word, 4711);
    CHECK_OK(gyre_wait(request));
    CHECK_STATUS(gyre_queue_destroy(queue), GYRE_ERR_BUSY);
    CHECK_OK(gyre_deregister(region, NULL));
    CHECK_OK(gyre_queue_destroy(queue));
    rig_close(&rig);
}

static void check_late_decoder(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    rank_barrier(self);
    rig_destroy_comm(&gpu.rig);
    gyre_comm_spec spec = rank_spec(self);
    spec.size = 2;
    spec.use_gpu = 1;
    gpu.rig.comm = self->rank < spec.size ? rank_create_comm_from(self, spec) : NULL;
    run_part(self, &gpu, rig_scale(24 * MIB, MIB), rma_check_late_decoder);
    rig_close(&gpu.rig);
}

/* Rank 0 has a graph of another communicator, and launches it up to the end of the link. */
static void outlive_a_target(const struct rank *self)
{
    const size_t bytes = rig_scale(1024 * MIB, MIB);
    struct rig rig = rig_open(self);
    gyre_comm *own = NULL;
    gyre_region *region = NULL;
    gyre_region_id id;
    CUdeviceptr cache = 0;
    CHECK_OK(gyre_comm_split(rig.comm, rig.rank, 0, NULL, &own, NULL));
    rig_begin_capture(&rig);
    CHECK_OK(gyre_barrier(own, GPU_OPTS(&rig, )));
    CUgraphExec graph = rig_end_capture(&rig);
    gyre_gpu_memory link = GYRE_GPU_MEMORY_INIT;
    CHECK_OK(gyre_comm_gpu_memory(rig.comm, &link));
    const size_t wanted = rig_free_bytes(&rig) + 2 * link.scratch_bytes;
    if (rig.rank == 1) {
        CHECK_CUDA(cuMemAlloc(&cache, bytes));
        CHECK_OK(gyre_register(rig.comm, app_pointer(cache), bytes, &region, GPU_OPTS(&rig, )));
        CHECK_OK(gyre_region_export(region, NULL, &id));
    }
    rank_broadcast(self, 1, &id, sizeof id);
    if (rig.rank == 0)
        CHECK_OK(gyre_put(rig.comm, app_pointer(rig.arena), 8,
                          GYRE_TRANSFER(.peer = 1, .region = &id, .blocks = &(gyre_block){0, 0, 8},
                                        .block_count = 1),
                          GPU_OPTS(&rig, )));
    CHECK(rig_free_bytes(&rig) + bytes <= wanted);
    if (rig.rank == 1)
        rank_kill(1);
    CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_PEER_LOST);
    CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    rig_destroy_comm(&rig);
    /* A real driver takes a while over the dead process. */
    for (int looks = 0; free_memory() < wanted; looks++) {
        CHECK_THAT(looks < (int)rig_scale(500, 0), "the dead rank's region is still mapped");
        process_sleep_ms(10);
    }
    rig_destroy_graph(&rig, graph);
    CHECK_OK(gyre_comm_destroy(own));
    rig_close(&rig);
}

#define RUNS(name, ...)                                                                            \
    Test(rma, name)                                                                                \
    {                                                                                              \
        rig_run(JOB(__VA_ARGS__, .settings = SMALL_SCRATCH));                                      \
    }

RUNS(blocks_arrive_by_peer_memory, check_results, 3, .variant = NO_QUEUE)
RUNS(blocks_arrive_between_threads, check_results, 2, .variant = NO_QUEUE, .threads = 2)
RUNS(blocks_arrive_in_memory_from_gyre_alloc, check_results, 2, .variant = NO_QUEUE | GYRE_MEMORY)
RUNS(blocks_arrive_in_memory_that_cannot_be_mapped, check_results, 2, .variant = FOREIGN_MEMORY)
RUNS(blocks_arrive_across_hosts, check_results, 2, .hosts = "ab")
RUNS(blocks_arrive_from_the_host, check_results, 2, .variant = HOST_BUFFERS)
RUNS(blocks_arrive_on_the_host, check_results, 2, .variant = HOST_REGIONS, .hosts = "ab")
RUNS(nothing_lands_by_peer_memory_after_deregistration, check_deregistration, 2,
     .variant = NO_QUEUE)
RUNS(nothing_lands_across_hosts_after_deregistration, check_deregistration, 2, .hosts = "ab")
RUNS(nothing_lands_by_peer_memory_after_a_cancellation, check_cancellation, 2, .variant = NO_QUEUE)
RUNS(nothing_lands_across_hosts_after_a_cancellation, check_cancellation, 2, .hosts = "ab")
RUNS(a_late_decoder_with_peer_memory_is_killed, check_late_decoder, 3, .variant = NO_QUEUE)
RUNS(a_late_decoder_on_another_host_is_killed, check_late_decoder, 3, .hosts = "aab")
RUNS(a_dead_targets_region_is_let_go_beside_graphs, outlive_a_target, 2)
RUNS(blocks_pass_a_collective_by_peer_memory, transfer_during_a_collective, 2)
RUNS(blocks_pass_a_collective_across_hosts, transfer_during_a_collective, 2, .hosts = "ab")
RUNS(a_host_transfer_gets_past_one_of_the_gpu, put_metadata_behind_blocks, 1)
