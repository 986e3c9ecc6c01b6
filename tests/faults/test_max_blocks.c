/* The grids that reach the driver, which is the emulator, under a limit on thread blocks. */
#include "base/util.h"
#include "gpu/driver.h"
#include "support/job.h"

#include <criterion/criterion.h>

#define BYTES MIB

static __typeof__(((struct driver *)0)->cuLaunchKernelEx) real_launch;
static unsigned widest;

static CUresult measure_launch(const CUlaunchConfig *how, CUfunction kernel, void **arguments,
                               void **extra)
{
    widest = (unsigned)greatest(widest, how->gridDimX);
    return real_launch(how, kernel, arguments, extra);
}

static void measure_launches(void)
{
    const struct driver *loaded = NULL;
    struct error error;
    CHECK_THAT(driver_load(&loaded, &error) == GYRE_OK, "%s", error.text);
    real_launch = loaded->cuLaunchKernelEx;
    ((struct driver *)loaded)->cuLaunchKernelEx = measure_launch;
}

static unsigned widest_grid(gyre_comm *comm)
{
    char *buffer = NULL;
    gyre_request *request = NULL;
    const gyre_opts *opts = GYRE_OPTS(.memory = GYRE_GPU, .request = &request);
    CHECK_OK(gyre_alloc(comm, BYTES, (void **)&buffer, GYRE_OPTS(.memory = GYRE_GPU)));
    widest = 0;
    for (size_t bytes = KIB; bytes <= BYTES; bytes *= 32) {
        CHECK_OK(gyre_allreduce(comm, buffer, buffer, bytes / 4, GYRE_F32, GYRE_SUM, opts));
        CHECK_OK(gyre_wait(request));
        CHECK_OK(gyre_broadcast(comm, buffer, buffer, bytes, GYRE_U8, 0, opts));
        CHECK_OK(gyre_wait(request));
    }
    CHECK_OK(gyre_free(buffer));
    return widest;
}

static gyre_comm *create(const struct rank *self, const char *name, uint64_t max_blocks)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.use_gpu = 1;
    spec.name = name;
    spec.max_blocks = max_blocks;
    return rank_create_comm_from(self, spec);
}

static void limit_the_grids(const struct rank *self)
{
    gyre_comm *part = NULL, *smaller = NULL;
    measure_launches();
    CHECK_STATUS(gyre_comm_create(GYRE_COMM_SPEC(.size = 1, .max_blocks = 1), &part, NULL),
                 GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), "max_blocks");

    gyre_comm *usual = create(self, "usual", 0), *wide = create(self, "wide", UINT64_MAX);
    gyre_comm *narrow = create(self, "narrow", self->rank == 1 ? 2 : 0);
    CHECK_OK(gyre_comm_split(narrow, 0, 0, NULL, &part, NULL));
    CHECK_OK(gyre_comm_shrink(narrow, NULL, &smaller, NULL));
    gyre_comm *const comms[] = {usual, wide, narrow, part, smaller};
    /* Two ranks share the emulator's 8 multiprocessors. */
    const unsigned expected[] = {3, 4, 2, 2, 2};
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        check_context("communicator %zu", i);
        CHECK_EQUAL(widest_grid(comms[i]), expected[i]);
        rank_barrier(self);
        CHECK_OK(gyre_comm_destroy(comms[i]));
    }
}

Test(driver, the_least_limit_on_blocks_holds_on_all_ranks_and_is_inherited)
{
    job_run(JOB(limit_the_grids, 2, .settings = "gpu_max_blocks=3 gpu_scratch=4M"));
}
