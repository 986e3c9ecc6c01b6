/* A graph whose input is freed, and whose address comes back. That needs the emulator, as a real
 * driver may keep an address for as long as peers have it mapped. */
#include "messages/gpu_payload.h"

#include <dlfcn.h>
#include <string.h>

enum replayed {
    SUM_IN_PLACE,
    SUM_OUT_OF_PLACE,
    RING_OF_MESSAGES
};

/* The peers' mappings still show the old memory, even after Gyre has had calls in which to notice
 * the free. */
static void replay_after_a_free(const struct rank *self)
{
    struct rig rig = rig_open(self), pool = rig;
    CHECK_CUDA(cuMemAlloc(&pool.arena, pool.arena_bytes));
    const bool sums = self->variant != RING_OF_MESSAGES;
    struct gpu_trial trial = gpu_trial_large(&pool, 1);
    struct gpu_step step = gpu_step_prepare(&pool, gpu_long_bytes(), 1);
    trial.in_place = self->variant == SUM_IN_PLACE;
    trial.aligned = trial.in_place;
    gpu_trial_prepare(&trial, &pool);
    rig_begin_capture(&pool);
    CHECK_OK(gyre_group_begin());
    if (sums)
        gpu_trial_enqueue(&trial);
    else
        gpu_step_enqueue(&step, 0);
    CHECK_OK(gyre_group_end(NULL));
    CUgraphExec graph = rig_end_capture(&pool);
    CHECK_CUDA(cuGraphLaunch(graph, pool.stream));
    rig_synchronize(&pool);
    rank_barrier(self);

    void (*reallocate)(unsigned long long address) = NULL;
    *(void **)&reallocate = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "emulator_reallocate");
    CHECK_THAT(reallocate, "this test needs the emulator in LD_LIBRARY_PATH");
    if (self->rank == 0)
        reallocate(pool.arena);
    for (int turn = 0; turn < 2; turn++) {
        CHECK_OK(gyre_release_mappings());
        rank_barrier(self);
    }
    gpu_trial_refill(&trial);
    gpu_step_refill(&step);
    CHECK_CUDA(cuGraphLaunch(graph, pool.stream));
    CHECK_CUDA(cuStreamSynchronize(pool.stream));
    if (sums)
        gpu_trial_check_poison(&trial);
    if (sums || self->rank <= 1) {
        CHECK_STATUS(gyre_comm_status(rig.comm), GYRE_ERR_USAGE);
        CHECK(strstr(gyre_last_error(), "rank 0") && strstr(gyre_last_error(), "freed or changed"));
    }
    rank_barrier(self);
    gpu_trial_discard(&trial);
    rig_destroy_graph(&pool, graph);
    CHECK_CUDA(cuMemFree(pool.arena));
    rig_close(&rig);
}

Test(freed_input, a_graph_whose_input_was_freed_and_allocated_again_fails)
{
    for (enum replayed what = SUM_IN_PLACE; what <= RING_OF_MESSAGES; what++)
        rig_run(JOB(replay_after_a_free, 2 + (what == SUM_IN_PLACE), .settings = SMALL_SCRATCH,
                    .variant = what));
}
