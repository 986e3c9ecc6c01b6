/* Each call that set-up makes to the CUDA driver fails in turn too, with the emulator as driver. */
#include "core/api/api.h"
#include "emulator/emulator.h"
#include "faults/life.h"
#include "faults/seam.h"
#include "gpu/driver.h"
#include "recovery/survivors.h"

#include <dlfcn.h>

enum {
    STRIDE = 5 /* a round with a GPU is dear */
};

/* Those that can refuse; a release or a change of context cannot. */
#define FALLIBLE(X)                                                                                \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxGetDevice)                                                                              \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernel)                                                                              \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemCreate)                                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemMap)                                                                                    \
    X(cuMemSetAccess)                                                                              \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemsetD8Async)                                                                             \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuStreamCreate)                                                                              \
    X(cuEventCreate)

/* No call has more arguments, and all are passed as words, so one form of function can stand in. */
#define WORDS                                                                                      \
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j,      \
        void *k
typedef CUresult any_call(WORDS);

static const char *always_failing = "";

static bool fails(const char *call)
{
    return seam_fails(call) || strcmp(call, always_failing) == 0;
}

#define STAND_IN(name)                                                                             \
    static any_call *real_##name;                                                                  \
    static CUresult fallible_##name(WORDS)                                                         \
    {                                                                                              \
        return fails(#name) ? CUDA_ERROR_OUT_OF_MEMORY                                             \
                            : real_##name(a, b, c, d, e, f, g, h, i, j, k);                        \
    }
FALLIBLE(STAND_IN)

static void make_the_driver_fallible(void)
{
    const struct driver *loaded = NULL;
    struct error error;
    CHECK_THAT(driver_load(&loaded, &error) == GYRE_OK, "%s", error.text);
    struct driver *driver = (struct driver *)loaded;
#define REPLACE(name)                                                                              \
    memcpy((void *)&real_##name, (void *)&driver->name, sizeof real_##name);                       \
    memcpy((void *)&driver->name, (void *)&(any_call *){fallible_##name}, sizeof real_##name);
    FALLIBLE(REPLACE)
}

static void live(struct life *life)
{
    struct emulator_census (*take_census)(void) = NULL;
    *(void **)&take_census = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "emulator_take_census");
    CHECK_THAT(take_census, "this test needs the emulator in LD_LIBRARY_PATH");
    life->memory = GYRE_GPU;
    life_live_with_failures(life);
    struct emulator_census left = take_census();
    CHECK_EQUAL(left.handles + left.mappings + left.reservations + left.events, 0);
}

/* The first pass ends early, as a device is set up only once. */
static void fail_each_step(const struct rank *self)
{
    make_the_driver_fallible();
    if (self->variant / LIFE_RANKS == SCENE_CREATE)
        life_run_rounds(self, STRIDE, seam_fail_at, live);
    life_run_rounds(self, STRIDE, seam_fail_at, live);
}

#define EACH_STEP(name, path, ...) TEST_ON(driver, name, path, LIFE(fail_each_step, __VA_ARGS__))

EACH_STEP(each_step_of_creation, "gpu_scratch=4M", SCENE_CREATE, 1, )
EACH_STEP(each_step_of_alloc, "gpu_scratch=4M", SCENE_MEMORY, 1, )

/* ---- What descendants keep of the GPU ---- */

static gyre_comm *create_with_gpu(const struct rank *self, int size, const char *name)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL;
    spec.size = size;
    spec.name = name;
    spec.use_gpu = 1;
    CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
    return comm;
}

static void shrink_with_a_full_gpu(const struct rank *self)
{
    const char *path = NULL;
    make_the_driver_fallible();
    gyre_comm *comm = create_with_gpu(self, self->size, NULL);
    CHECK_OK(gyre_comm_path(comm, 0, GYRE_GPU, &path));
    always_failing = self->rank == 1 ? "cuMemCreate" : "";
    comm = survivors_shrink(comm, NULL);
    CHECK(gyre_comm_path(comm, 0, GYRE_GPU, &path) != GYRE_OK);
    CHECK_CONTAINS(gyre_last_error(), "at rank 1");
    CHECK_CONTAINS(gyre_last_error(), "OUT_OF_MEMORY");
    survivors_check(self, comm, all_ranks(self->size));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driver, a_shrink_with_no_room_for_scratch_keeps_host_buffers_and_says_why, "gpu_scratch=4M",
        shrink_with_a_full_gpu, 2)

static uint32_t blocks_of(const gyre_comm *comm)
{
    return api_comm(__func__, comm)->cstate.geometry.blocks;
}

/* Ranks 0 and 1 split off and shrink, and rank 2 joins them. All four share one GPU throughout. */
static void descend_from_a_split(const struct rank *self)
{
    gyre_comm *world = create_with_gpu(self, self->size, NULL), *part = NULL, *grown = NULL;
    uint32_t share = blocks_of(world);
    CHECK_OK(gyre_comm_split(world, self->rank < 2 ? 0 : GYRE_NO_COLOR, 0, "part", &part, NULL));
    if (part) {
        CHECK_EQUAL(blocks_of(part), share);
        part = survivors_shrink(part, NULL);
        CHECK_EQUAL(blocks_of(part), share);
        CHECK_OK(gyre_comm_grow(part, GYRE_COMM_SPEC(.size = 3), &grown, NULL));
    } else if (self->rank == 2) {
        grown = create_with_gpu(self, 3, "part");
    }
    if (grown)
        CHECK_EQUAL(blocks_of(grown), share);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(grown));
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(world));
}

TEST_ON(driver, a_parts_share_of_the_gpu_outlasts_a_shrink_and_a_growth, "gpu_scratch=4M",
        descend_from_a_split, 4,
        .environment = (const char *const[]){"EMULATOR_PROCESSORS=24", NULL})
