/* The bytes on each GPU's link, which only the emulator can count. Each rank has a device of its
 * own, and the devices meet at a switch. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/sample.h"
#include "emulator/emulator.h"
#include "messages/gpu_payload.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_RANKS = 4,
    BYTES = 6 * 128 * KIB /* of the largest buffer; too many for LL packets with little scratch */
};

enum buffers {
    ORDINARY,
    REGISTERED,
    CAPTURED,
    CAPTURED_UNREGISTERED
};

static struct emulator_traffic take_traffic(void)
{
    struct emulator_traffic (*take)(void) = NULL;
    *(void **)&take = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "emulator_take_traffic");
    CHECK_THAT(take, "this test needs the emulator in LD_LIBRARY_PATH");
    return take();
}

/* The busiest direction of the busiest link carries the `least` that the operation can do with. */
static void check_traffic(const struct rig *rig, size_t least_bytes)
{
    struct emulator_traffic own = take_traffic(), all[MOST_RANKS];
    CHECK_OK(gyre_allgather(rig->comm, &own, all, sizeof own, GYRE_U8, NULL));
    size_t busiest = 0, imported = 0;
    for (int rank = 0; rank < rig->size; rank++) {
        size_t outward = 0, inward = 0;
        for (int peer = 0; peer < rig->size; peer++) {
            outward += all[rank].written[peer] + all[peer].read[rank];
            inward += all[rank].read[peer] + all[peer].written[rank];
        }
        busiest = greatest(busiest, greatest(outward, inward));
        imported += all[rank].imported;
    }
    CHECK_THAT(busiest >= least_bytes && busiest <= least_bytes + least_bytes / 10,
               "a link carried %zu bytes, and %zu would do", busiest, least_bytes);
    const bool staged =
        rig->self->variant == ORDINARY || rig->self->variant == CAPTURED_UNREGISTERED;
    CHECK_THAT(staged ? imported == 0 : imported >= least_bytes / 2,
               "%zu bytes came straight from the peers' buffers", imported);
}

static size_t least_for(enum kind kind, size_t ranks)
{
    const size_t others = BYTES / ranks * (ranks - 1);
    if (kind == ALLREDUCE)
        return 2 * others;
    return kind == REDUCE || kind == BROADCAST ? BYTES : others;
}

static void run(struct rig *rig, void (*enqueue)(void *work), void *work)
{
    if (rig->self->variant >= CAPTURED)
        rig_begin_capture(rig);
    enqueue(work);
    if (rig->self->variant >= CAPTURED) {
        CUgraphExec graph = rig_end_capture(rig);
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
        rig_destroy_graph(rig, graph);
    }
    rig_synchronize(rig);
}

static void enqueue_specimen(void *specimen)
{
    specimen_enqueue(specimen);
}

static void enqueue_step(void *step)
{
    CHECK_OK(gyre_group_begin());
    gpu_step_enqueue(step, 0);
    CHECK_OK(gyre_group_end(NULL));
}

/* NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists before gyre_init */
static void take_own_device(const struct rank *self, bool is_on_pcie)
{
    char devices[8];
    (void)snprintf(devices, sizeof devices, "%d,%d", self->rank, self->rank ^ 1);
    CHECK_EQUAL(setenv("CUDA_VISIBLE_DEVICES", devices, 1), 0);
    CHECK_EQUAL(setenv("EMULATOR_NVLINK", is_on_pcie ? "0" : "1", 1), 0);
    CHECK_OK(gyre_init(self->settings));
}
/* NOLINTEND(concurrency-mt-unsafe) */

static void count_every_operation(const struct rank *self)
{
    static const enum kind kinds[] = {ALLREDUCE, REDUCE, REDUCESCATTER, BROADCAST,
                                      ALLGATHER, GATHER, SCATTER,       ALLTOALL};
    take_own_device(self, false);
    struct rig_memory gpu;
    struct rig *rig = &gpu.rig;
    gyre_region *region = NULL;
    rig_memory_open(&gpu, self, 0);
    if (self->variant == REGISTERED)
        region = rig_register_arena(rig);

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct traits *traits = &traits_of[kinds[i]];
        const size_t blocks = traits->in.blocked || traits->out.blocked ? (size_t)rig->size : 1;
        struct specimen specimen;
        specimen_prepare(&specimen,
                         SAMPLE(kinds[i], BYTES / blocks / sizeof(float), GYRE_F32, .aligned = true,
                                .root = kind_has_root(kinds[i]) ? 1 : 0),
                         &gpu.memory);
        take_traffic();
        run(rig, enqueue_specimen, &specimen);
        specimen_check(&specimen);
        specimen_release(&specimen);
        check_traffic(rig, least_for(kinds[i], (size_t)rig->size));
    }
    check_context("a ring of messages");
    struct gpu_step step = gpu_step_prepare(rig, BYTES, 1);
    run(rig, enqueue_step, &step);
    gpu_step_verify(&step);
    check_traffic(rig, BYTES);
    CHECK_OK(gyre_deregister(region, NULL));
    rig_close(rig);
    CHECK_OK(gyre_finalize());
}

static const char *const counting[] = {"EMULATOR_DEVICES=4", "EMULATOR_PROCESSORS=3",
                                       "EMULATOR_TRAFFIC=1", NULL};

static void count_with(enum buffers buffers)
{
    for (int size = 2; size <= MOST_RANKS; size += 2)
        rig_run(JOB(count_every_operation, size, .manual_init = true,
                    .settings = buffers == CAPTURED_UNREGISTERED ? SMALL_SCRATCH
                                    ",gpu_graph_register=off"
                                                                 : SMALL_SCRATCH,
                    .environment = counting, .variant = buffers));
}

/* Over NVLink this size goes as LL packets, which double its bytes. One rank's word is enough. */
static void count_over_pcie(const struct rank *self)
{
    const bool *has_pcie = self->argument;
    take_own_device(self, *has_pcie && self->rank == 1);
    struct rig rig = rig_open(self);
    gpu_trial_run(GPU_TRIAL(512 * KIB / sizeof(float), GYRE_F32, GYRE_SUM, .aligned = true), &rig);
    check_traffic(&rig, *has_pcie ? 512 * KIB : MIB);
    rig_close(&rig);
    CHECK_OK(gyre_finalize());
}

/* What goes through staging is pushed. A receiver may have freed its part of the allocation. */
static void count_messages_from_an_allocation(const struct rank *self)
{
    take_own_device(self, false);
    struct rig rig = rig_open(self), pool = rig;
    void *buffer = NULL;
    CHECK_OK(gyre_alloc(rig.comm, rig.arena_bytes, &buffer, GYRE_OPTS(.memory = GYRE_GPU)));
    pool.arena = (uintptr_t)buffer;
    for (unsigned turn = 0; turn < 4; turn++) {
        if (turn == 3 && self->rank == 1) {
            CHECK_OK(gyre_free(buffer));
            buffer = NULL;
        }
        rank_barrier(self);
        struct gpu_payload payload = self->rank == 0 ? gpu_payload_create(&pool, BYTES, turn)
                                                     : gpu_payload_create_blank(&rig, BYTES);
        take_traffic();
        CHECK_OK((self->rank == 0 ? gpu_payload_send : gpu_payload_receive)(&payload, !self->rank,
                                                                            0, NULL));
        gpu_payload_verify(&payload, BYTES, turn);
        const struct emulator_traffic traffic = take_traffic();
        if (turn >= 2)
            CHECK(self->rank == 0 ? traffic.written[1] < BYTES / 10 : traffic.read[0] >= BYTES);
    }
    CHECK_OK(gyre_free(buffer));
    rig_close(&rig);
    CHECK_OK(gyre_finalize());
}

Test(traffic, messages_from_gyre_alloc_need_no_staging)
{
    rig_run(JOB(count_messages_from_an_allocation, 2, .manual_init = true,
                .settings = SMALL_SCRATCH, .environment = counting));
}

Test(traffic, large_operations_move_the_fewest_bytes_on_each_link)
{
    count_with(ORDINARY);
}

Test(traffic, registered_buffers_need_no_staging)
{
    count_with(REGISTERED);
}

Test(traffic, a_graphs_buffers_need_no_staging)
{
    count_with(CAPTURED);
}

Test(traffic, a_setting_can_keep_a_graphs_buffers_staged)
{
    count_with(CAPTURED_UNREGISTERED);
}

Test(traffic, pcie_lowers_the_limit_of_ll_packets_on_every_rank)
{
    for (int i = 0; i < 2; i++)
        rig_run(JOB(count_over_pcie, 2, .manual_init = true, .settings = "gpu_scratch=48M",
                    .environment = counting, .argument = &(bool){i},
                    .argument_bytes = sizeof(bool)));
}
