/* Large operations on buffers that the peers' kernels read: registered ones, those of a graph and
 * those from gyre_alloc. test_traffic.c shows that they do read them. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/sample.h"
#include "messages/gpu_payload.h"
#include "reference/reference.h"
#include "support/process.h"

#include <stdatomic.h>

static const enum kind kinds[] = {ALLREDUCE, REDUCE, REDUCESCATTER, BROADCAST,
                                  ALLGATHER, GATHER, SCATTER,       ALLTOALL};

/* Of the largest buffer; on a GPU, every third takes the pipeline through several steps. */
static size_t large_bytes(const struct rig *rig, unsigned seed)
{
    return seed % 3 == 0 ? rig_scale(20 * MIB, 3 * rig->small_bytes) : 5 * rig->small_bytes / 2;
}

static void run_every_collective(struct rig_memory *gpu, unsigned forms)
{
    static const gyre_dtype dtypes[] = {GYRE_BF16, GYRE_F32, GYRE_U8, GYRE_BF16, GYRE_F64};
    const struct rig *rig = &gpu->rig;
    for (unsigned seed = 0; seed < forms * COUNT_OF(kinds); seed++) {
        const enum kind kind = kinds[seed % COUNT_OF(kinds)];
        const unsigned form = seed / COUNT_OF(kinds) + (unsigned)rig->size;
        const gyre_dtype dtype = dtypes[seed % COUNT_OF(dtypes)];
        const size_t blocks =
            traits_of[kind].in.blocked || traits_of[kind].out.blocked ? (size_t)rig->size : 1;
        struct specimen specimen;
        specimen_prepare(
            &specimen,
            SAMPLE(kind, large_bytes(rig, seed) / blocks / reference_bytes(dtype) + seed, dtype,
                   .op = traits_of[kind].reduces && seed % 7 == 6 ? GYRE_MAX : GYRE_SUM,
                   .root = kind_has_root(kind) ? (int)(form % (unsigned)rig->size) : 0,
                   .in_place = form % 2, .aligned = form % 4 < 2, .null_unused = form % 3 == 0,
                   .data = seed, .seed = seed),
            &gpu->memory);
        specimen_enqueue(&specimen);
        specimen_check(&specimen);
        specimen_release(&specimen);
    }
    CHECK_OK(gyre_comm_status(rig->comm));
}

static void use_registered_buffers(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    gyre_region *region = rig_register_arena(&gpu.rig);
    run_every_collective(&gpu, (unsigned)rig_scale(4, 2));
    for (size_t extra = 0; extra < 3; extra++)
        gpu_step_run(&gpu.rig, gpu_long_bytes() + extra);
    CHECK_OK(gyre_deregister(region, NULL));
    rig_close(&gpu.rig);
}

Test(zero_copy, every_operation_is_right_on_registered_buffers)
{
    rig_run(JOB(use_registered_buffers, 2, .settings = SMALL_SCRATCH));
    rig_run(JOB(use_registered_buffers, 3, .threads = 3, .settings = SMALL_SCRATCH));
    if (!rig_is_emulated())
        rig_run(JOB(use_registered_buffers, 8));
}

/* Rank 0's buffers are in the allocation too only in the first half. */
static void use_an_allocation(const struct rank *self)
{
    struct rig_memory gpu;
    void *buffer = NULL;
    rig_memory_open(&gpu, self, 0);
    const CUdeviceptr arena = gpu.rig.arena;
    CHECK_OK(gyre_alloc(gpu.rig.comm, gpu.rig.arena_bytes, &buffer, GYRE_OPTS(.memory = GYRE_GPU)));
    gpu.rig.arena = (uintptr_t)buffer;
    run_every_collective(&gpu, (unsigned)rig_scale(2, 1));
    if (self->rank == 0) {
        gpu.rig.arena = arena;
        CHECK_OK(gyre_free(buffer));
        buffer = NULL;
    }
    run_every_collective(&gpu, 1);
    gpu.rig.arena = arena;
    CHECK_OK(gyre_free(buffer));
    rig_close(&gpu.rig);
}

Test(zero_copy, every_collective_is_right_on_buffers_from_gyre_alloc)
{
    rig_run(JOB(use_an_allocation, 3, .settings = SMALL_SCRATCH));
}

/* Rank 0 frees first, and then makes no call. Only its peer's region may stay behind. */
static void free_after_messages(const struct rank *self)
{
    struct rig rig = rig_open(self), pool = rig;
    void *buffer = NULL;
    CHECK_OK(gyre_alloc(rig.comm, rig.arena_bytes, &buffer, GYRE_OPTS(.memory = GYRE_GPU)));
    pool.arena = (uintptr_t)buffer;
    for (int turn = 0; turn < 2; turn++)
        gpu_step_run(&pool, gpu_long_bytes());
    const size_t before = rig_free_bytes(&rig);
    for (int turn = 0; turn < 2; turn++) {
        if (turn == self->rank)
            CHECK_OK(gyre_free(buffer));
        rank_barrier(self);
    }
    CHECK(rig_free_bytes(&rig) > before + rig.arena_bytes / 2);
    rig_close(&rig);
}

Test(zero_copy, a_receivers_own_allocation_goes_when_it_is_freed)
{
    rig_run(JOB(free_after_messages, 2, .settings = SMALL_SCRATCH));
}

/* Where a communicator spans hosts, not even the ranks of one map each other's allocations. */
static void use_a_parents_allocation(const struct rank *self)
{
    struct rig rig = rig_open(self), host = rig;
    void *buffer = NULL;
    CHECK_OK(gyre_alloc(rig.comm, rig.arena_bytes, &buffer, GYRE_OPTS(.memory = GYRE_GPU)));
    CHECK_OK(gyre_comm_split(rig.comm, rig.rank / 2, 0, NULL, &host.comm, NULL));
    host.arena = (uintptr_t)buffer;
    host.rank = gyre_comm_rank(host.comm);
    host.size = gyre_comm_size(host.comm);
    gyre_region *region = rig_register_arena(&host);
    gpu_trial_run(GPU_TRIAL(gpu_long_bytes() / sizeof(float), GYRE_F32, GYRE_SUM), &host);
    if (host.size > 1)
        gpu_step_run(&host, gpu_long_bytes());
    CHECK_OK(gyre_deregister(region, NULL));
    CHECK_OK(gyre_comm_destroy(host.comm));
    CHECK_OK(gyre_free(buffer));
    rig_close(&rig);
}

Test(zero_copy, an_allocation_that_peers_have_not_mapped_is_staged)
{
    rig_run(JOB(use_a_parents_allocation, 3, .hosts = "aab", .settings = SMALL_SCRATCH));
}

/* The rig, with memory of its own in place of the arena. */
static struct rig allocate(const struct rig *rig)
{
    struct rig pool = *rig;
    CHECK_CUDA(cuMemAlloc(&pool.arena, pool.arena_bytes));
    return pool;
}

static void sum_in_a_graph(struct rig *pool, unsigned seed)
{
    struct gpu_trial trial = gpu_trial_large(pool, seed);
    gpu_trial_prepare(&trial, pool);
    rig_begin_capture(pool);
    gpu_trial_enqueue(&trial);
    CUgraphExec graph = rig_end_capture(pool);
    CHECK_CUDA(cuGraphLaunch(graph, pool->stream));
    gpu_trial_verify(&trial);
    rig_destroy_graph(pool, graph);
}

/* The driver gives the same address again, and peers may still have the old memory mapped. They let
 * go of it during later waits, with nobody asking. */
static void free_and_allocate_again(const struct rank *self)
{
    struct rig rig = rig_open(self);
    sum_in_a_graph(&rig, 0);
    const size_t before = rig_free_bytes(&rig);
    for (unsigned seed = 1; seed <= 4; seed++) {
        struct rig pool = allocate(&rig);
        gpu_trial_run(gpu_trial_large(&pool, 10 + seed), &pool);
        if (seed % 2)
            sum_in_a_graph(&pool, seed);
        rank_barrier(self);
        CHECK_CUDA(cuMemFree(pool.arena));
    }
    int32_t holds = 1;
    for (int turn = 0; holds && turn < 200; turn++) {
        process_sleep_ms(25);
        gyre_request *barrier = NULL;
        CHECK_OK(gyre_barrier(rig.comm, GPU_OPTS(&rig, .request = &barrier)));
        CHECK_OK(gyre_wait(barrier));
        holds = rig_free_bytes(&rig) + rig.arena_bytes / 2 < before;
        CHECK_OK(gyre_allreduce(rig.comm, &holds, &holds, 1, GYRE_I32, GYRE_MAX, NULL));
    }
    CHECK_THAT(!holds, "a peer still holds memory that was freed");
    rig_close(&rig);
}

Test(zero_copy, memory_that_was_freed_is_not_read_again_and_is_let_go)
{
    rig_run(JOB(free_and_allocate_again, 2, .settings = SMALL_SCRATCH));
}

static atomic_bool gate_is_open, gate_gave_way;

static void await_gate(void *unused)
{
    (void)unused;
    for (int turn = 0; !gate_is_open && turn < 2000; turn++)
        process_sleep_ms(10);
    gate_gave_way = !gate_is_open;
}

/* Unmapping waits for all of the GPU's work, and that might wait for this call. */
static void enqueue_after_a_free(const struct rank *self)
{
    struct rig rig = rig_open(self), pool = allocate(&rig);
    const size_t before = rig_free_bytes(&rig);
    CUstream other = app_create_stream();
    sum_in_a_graph(&pool, 1);
    rank_barrier(self);
    CHECK_CUDA(cuMemFree(pool.arena));
    rank_barrier(self);
    CHECK_CUDA(cuLaunchHostFunc(other, await_gate, NULL));
    for (int turn = 0; turn < 3; turn++) {
        process_sleep_ms(150);
        CHECK_OK(gyre_barrier(rig.comm, GPU_OPTS(&rig, )));
        CHECK_CUDA(cuStreamSynchronize(rig.stream));
    }
    gate_is_open = true;
    CHECK_CUDA(cuStreamSynchronize(other));
    CHECK(!gate_gave_way);
    CHECK_OK(gyre_release_mappings());
    rank_barrier(self);
    CHECK(rig_free_bytes(&rig) > before + rig.arena_bytes / 2);
    CHECK_CUDA(cuStreamDestroy(other));
    rig_close(&rig);
}

Test(zero_copy, enqueueing_does_not_wait_to_unmap_and_a_release_does)
{
    rig_run(JOB(enqueue_after_a_free, 2, .settings = SMALL_SCRATCH));
}

enum late_for {
    A_COLLECTIVE,
    A_MESSAGE
};

/* Rank 0 has offered its buffer, given up and freed it, before rank 1's stream reaches the call. */
static void come_too_late(const struct rank *self)
{
    struct rig rig = rig_open(self), pool = allocate(&rig);
    gyre_region *region = rig_register_arena(&pool);
    struct gpu_trial trial = GPU_TRIAL(gpu_long_bytes() / sizeof(float), GYRE_F32, GYRE_SUM);
    gpu_trial_prepare(&trial, &pool);
    const gyre_opts *opts = GPU_OPTS(&rig, .timeout_ms = self->rank == 0 ? 50 : 0);
    struct hold hold;
    if (self->rank == 1)
        hold_begin(&hold, rig.stream);
    gyre_status status = GYRE_OK;
    for (int turn = 1; turn >= 0; turn--) {
        if (turn == self->rank && self->variant == A_COLLECTIVE)
            status = gpu_trial_submit(&trial, opts);
        else if (turn == self->rank && turn == 0)
            status = gyre_send(rig.comm, gpu_trial_in(&trial), trial.count, GYRE_F32, 1, 0, opts);
        else if (turn == self->rank)
            status = gyre_recv(rig.comm, gpu_trial_out(&trial), trial.count, GYRE_F32, 0, 0, opts);
        rank_barrier(self);
    }
    CHECK_OK(status);
    CHECK_OK(gyre_deregister(region, NULL));
    if (self->rank == 0) {
        gpu_trial_discard(&trial);
        CHECK_STATUS(gyre_comm_status(rig.comm), GYRE_ERR_TIMEOUT);
        CHECK_CUDA(cuMemFree(pool.arena));
    }
    rank_barrier(self);
    if (self->rank == 1) {
        hold_release(&hold);
        gpu_trial_check_poison(&trial);
        gpu_trial_discard(&trial);
        CHECK_CUDA(cuMemFree(pool.arena));
    }
    rig_close(&rig);
}

Test(zero_copy, a_rank_that_comes_after_its_peer_gave_up_gets_no_result)
{
    for (enum late_for late = A_COLLECTIVE; late <= A_MESSAGE; late++)
        rig_run(JOB(come_too_late, 2, .settings = SMALL_SCRATCH, .variant = late));
}
