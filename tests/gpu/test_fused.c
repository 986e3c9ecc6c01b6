/* The collectives of a model's layers, and a scale in GPU memory. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/layer.h"
#include "conformance/suite.h"
#include "host/tally.h"
#include "support/process.h"

/* The job's variant is the emulator's effort, in KiB. A real GPU takes every case. */
static void check_layers(const struct rank *self)
{
    struct rig_memory gpu;
    size_t effort = (size_t)self->variant * KIB / (UNDER_SANITIZER ? 4 : 1);
    rig_memory_open(&gpu, self, rig_scale(0, effort));
    suite_check_rmsnorm(&gpu.memory);
    suite_check_dispatch(&gpu.memory);
    suite_check_gpu_scale(&gpu.memory);
    rig_close(&gpu.rig);
}

#define CONFORMS(name, ...)                                                                        \
    Test(fused, name)                                                                              \
    {                                                                                              \
        rig_run(JOB(check_layers, __VA_ARGS__));                                                   \
    }

CONFORMS(one_rank_conforms, 1, .variant = 16)
CONFORMS(two_ranks_conform, 2, .variant = 72, .environment = rig_more_blocks)
CONFORMS(three_ranks_conform_with_the_least_scratch, 3, .variant = 128, .settings = SMALL_SCRATCH)
CONFORMS(four_ranks_conform, 4, .variant = 4, .environment = rig_more_blocks)
CONFORMS(five_ranks_conform, 5, .variant = 16, .environment = rig_more_blocks)
CONFORMS(two_hosts_conform, 3, .variant = 32, .hosts = "aba", .settings = SMALL_SCRATCH)

static void check_rmsnorm(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, rig_scale(0, KIB));
    suite_check_rmsnorm(&gpu.memory);
    rig_close(&gpu.rig);
}

/* A real GPU cannot be told to lack them, but six ranks on one take none for their longest rows. */
Test(fused, rmsnorm_conforms_without_clusters)
{
    for (int size = (int)rig_scale(6, 2); size <= (int)rig_scale(6, 3); size++)
        rig_run(JOB(check_rmsnorm, size, .environment = rig_no_clusters));
}

/* Two communicators' largest grids and clusters at once, which the ranks start in opposite orders.
 */
static void normalise_side_by_side(const struct rank *self)
{
    const struct layer_shape shape = {rig_scale(self->size == 2 ? 32 : 16, 4), rig_scale(16384, 16),
                                      GYRE_BF16, APART};
    struct rig_memory gpu;
    struct layer layers[2];
    rig_memory_open(&gpu, self, 0);
    gyre_comm *comms[] = {gpu.rig.comm, rig_create_comm(&gpu.rig, self->size)};
    CUstream streams[] = {app_create_stream(), app_create_stream()};
    for (int i = 0; i < 2; i++) {
        layer_open(&layers[i], &gpu.memory, shape);
        layer_load(&layers[i], self->rank, 100 + 100 * (uint64_t)i);
    }
    for (size_t call = 0; call < rig_scale(2000, 8); call++) {
        size_t i = (call + (size_t)self->rank) % 2;
        CHECK_OK(
            layer_run(&layers[i], comms[i], GYRE_OPTS(.memory = GYRE_GPU, .stream = streams[i])));
    }
    for (int i = 0; i < 2; i++) {
        CHECK_CUDA(cuStreamSynchronize(streams[i]));
        CHECK_OK(gyre_comm_status(comms[i]));
        layer_check(&layers[i], self, 100 + 100 * (uint64_t)i);
        layer_close(&layers[i]);
    }
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comms[1]));
    for (int i = 0; i < 2; i++)
        CHECK_CUDA(cuStreamDestroy(streams[i]));
    rig_close(&gpu.rig);
}

Test(fused, the_clusters_of_two_communicators_fit_side_by_side)
{
    for (int size = 2; size <= 4; size += 2)
        rig_run(JOB(normalise_side_by_side, size, .environment = rig_more_blocks));
}

/* Long enough that the peers write the sums straight into our output. */
static void normalise_open_buffers(const struct rank *self)
{
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    rig_memory_take_from_gyre(&gpu);
    size_t tokens = gpu.rig.small_bytes / (16 * KIB) + 2;
    layer_check_shape(&gpu.memory, (struct layer_shape){tokens, 8192, GYRE_BF16, IN_PLACE},
                      WAY_WAIT);
    rig_close(&gpu.rig);
}

Test(fused, buffers_from_gyre_alloc_are_normalised)
{
    rig_run(JOB(normalise_open_buffers, 3, .settings = SMALL_SCRATCH));
}

/* The second call of the graph finds that the communicator has failed. Without a `hidden`, the
 * calls are plain sums of as many words. */
static void call_alone(struct rig *rig, size_t tokens, size_t hidden, uint64_t timeout_ms)
{
    const int absent = rig->size - 1;
    check_context("%zu rows of %zu, without rank %d", tokens, hidden, absent);
    unsigned char *rows = app_pointer(rig->arena);
    unsigned char *residual = rows + 2 * MIB, *weight = rows + 4 * MIB;
    const gyre_opts *opts = GPU_OPTS(rig, .timeout_ms = timeout_ms);
    gyre_result result = GYRE_RESULT_INIT;
    const size_t bytes = tokens * (hidden ? hidden : 4) * 2;
    rig_renew_comm(rig);
    rig_fill_bytes(rig, rows, bytes + 1, 0x3c);
    rig_fill_bytes(rig, residual, bytes + 1, 0x3c);
    rig_begin_capture(rig);
    for (int i = 0; i < 2; i++)
        CHECK_OK(
            hidden ? gyre_allreduce_rmsnorm(rig->comm, rows, residual, weight, rows, residual,
                                            tokens, hidden, GYRE_BF16, 1, opts)
                   : gyre_allreduce(rig->comm, rows, rows, 4 * tokens, GYRE_BF16, GYRE_SUM, opts));
    CUgraphExec graph = rig_end_capture(rig);
    if (rig->rank != absent) {
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
        gyre_stream_notify(rig->stream, &rig->comm, 1, GYRE_OPTS(.result = &result));
    } else {
        gyre_comm_watch(rig->comm, GYRE_OPTS(.result = &result));
    }
    tally_check_blame(&result, GYRE_ERR_TIMEOUT, absent);
    rig_check_bytes(rig, rows, bytes, rig->rank != absent ? 0xff : 0x3c);
    rig_check_bytes(rig, residual, bytes, rig->rank != absent && hidden ? 0xff : 0x3c);
    rig_check_bytes(rig, rows + bytes, 1, 0x3c);
    rig_check_bytes(rig, residual + bytes, 1, 0x3c);
    rig_destroy_graph(rig, graph);
}

/* By columns, with several blocks for a row and with one; as two kernels; and with words that are
 * not whole. */
static void normalise_without_a_peer(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    call_alone(&rig, 1, rig_scale(5124, 12), 50);
    call_alone(&rig, rig_scale(33, 5), rig_scale(4096, 8), 50);
    call_alone(&rig, 5, rig_scale(5124, 4), 50);
    call_alone(&rig, rig_scale(40001, 19), 0, 50);
    if (!self->variant) {
        call_alone(&rig, rig_scale(20, 4), rig_scale(32768, 4096), 50);
        call_alone(&rig, 2, 4097, 50);
    }
    rig_close(&rig);
}

Test(fused, every_fused_kernel_ends_at_its_deadline_and_names_the_absent_rank)
{
    rig_run(JOB(normalise_without_a_peer, 2, .environment = rig_more_blocks));
    rig_run(JOB(normalise_without_a_peer, 3, .variant = 1, .environment = rig_more_blocks));
    rig_run(JOB(normalise_without_a_peer, 3, .variant = 1, .environment = rig_no_clusters));
}

/* Rank 4 has threads that reduce nothing, and wait only for the sums of ranks 0 to 3. They wait
 * twice as long as the others, which a busy machine may hold up by less than that time-out. */
static void normalise_without_the_sixth(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    for (int i = 0; i < 2; i++)
        call_alone(&rig, rig_scale(9, 1), rig_scale(4096, 12), 500);
    rig_close(&rig);
}

Test(fused, an_owner_that_waits_for_the_absent_rank_is_not_blamed)
{
    rig_run(JOB(normalise_without_the_sixth, 6, .environment = rig_more_blocks));
}
