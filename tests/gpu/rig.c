#include "gpu/rig.h"

#include "core/device/gpu_tuning.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEADLINE_MS = 20000,
    WATCHDOG_MS = 60000
};

const char *const rig_more_blocks[] = {"EMULATOR_PROCESSORS=20", NULL};
const char *const rig_no_clusters[] = {"EMULATOR_PROCESSORS=20", "EMULATOR_CLUSTERS=0", NULL};

bool rig_is_emulated(void)
{
    return getenv("GPU_TESTS_EMULATED") != NULL; /* NOLINT(concurrency-mt-unsafe): none is set */
}

size_t rig_scale(size_t on_a_gpu, size_t emulated)
{
    return rig_is_emulated() ? emulated : on_a_gpu;
}

/* A sanitizer would spend most of its time on clearing each new communicator's scratch. */
static const char *scratch_for(const char *settings)
{
    bool shrinks = UNDER_SANITIZER && rig_is_emulated() && !strstr(settings, "gpu_scratch=");
    return shrinks ? SMALL_SCRATCH : "";
}

void rig_run(const struct job *job)
{
    /* Streams that share a hardware queue run in turn, and the ranks' kernels must overlap. MPS has
     * too few queues to give every process this many. */
    static const char *const many_queues[] = {"CUDA_DEVICE_MAX_CONNECTIONS=32", NULL};
    job_skip_crowd_under_tsan(job);
    const char *given = job->settings ? job->settings : "";
    char settings[256];
    (void)snprintf(settings, sizeof settings, "deadline=%dms %s %s", DEADLINE_MS, given,
                   scratch_for(given));

    struct job prepared = *job;
    prepared.settings = settings;
    if (job->threads == job->size && !job->environment)
        prepared.environment = many_queues;
    if (!job->timeout_ms)
        prepared.timeout_ms = WATCHDOG_MS;
    job_run(&prepared);
}

/* From the library's own tuning, so that the tests stay on both sides of it wherever it moves. */
static size_t find_longest(const struct rank *self, unsigned method)
{
    size_t scratch = strstr(self->settings, SMALL_SCRATCH) ? 4 * MIB : 48 * MIB;
    struct gpu_geometry geometry = gpu_geometry_for(self->rank, self->size, 1, scratch);
    size_t bytes = 0;
    for (size_t step = scratch; step > 0; step /= 2)
        if (gpu_shape_for(&geometry, KIND_ALLREDUCE, bytes + step).method <= method)
            bytes += step;
    CHECK(bytes > 0 && bytes < scratch);
    return bytes;
}

struct rig rig_open_bare(const struct rank *self)
{
    const char *failure = app_open();
    if (failure) {
        CHECK_THAT(!rig_is_emulated(), "%s", failure);
        rank_skip(failure);
    }
    struct rig rig = {.self = self,
                      .rank = self->rank,
                      .size = self->size,
                      .stream = app_create_stream(),
                      .one_shot_bytes = find_longest(self, SHAPE_ONE_SHOT),
                      .small_bytes = find_longest(self, SHAPE_SMALL),
                      .arena_bytes = rig_scale(64 * MIB, 8 * MIB)};
    CHECK_CUDA(cuMemAlloc(&rig.arena, rig.arena_bytes));
    CHECK_CUDA(cuMemHostAlloc((void **)&rig.mirror, rig.arena_bytes, 0));
    rank_barrier(self);
    return rig;
}

struct rig rig_open(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    rig_renew_comm(&rig);
    return rig;
}

void rig_close(struct rig *rig)
{
    check_context("closing the rig");
    rig_synchronize(rig);
    rank_barrier(rig->self);
    rig_destroy_comm(rig);
    CHECK_CUDA(cuMemFreeHost(rig->mirror));
    CHECK_CUDA(cuMemFree(rig->arena));
    CHECK_CUDA(cuStreamDestroy(rig->stream));
}

gyre_comm *rig_create_comm(struct rig *rig, int size)
{
    char name[32];
    (void)snprintf(name, sizeof name, "gpu-%u", ++rig->comms_created);
    gyre_comm_spec spec = rank_spec(rig->self);
    spec.size = size;
    spec.name = name;
    spec.use_gpu = 1;
    spec.hold_ms = rig->hold_ms;
    rank_barrier(rig->self);
    gyre_comm *comm = rank_create_comm_from(rig->self, spec);
    rank_barrier(rig->self);
    return comm;
}

void rig_renew_comm(struct rig *rig)
{
    rank_barrier(rig->self);
    rig_destroy_comm(rig);
    rig->comm = rig_create_comm(rig, rig->size);
}

void rig_destroy_comm(struct rig *rig)
{
    CHECK_OK(gyre_comm_destroy(rig->comm));
    rig->comm = NULL;
}

static const char *expected_path(const struct rank *self, int peer)
{
    if (peer == self->rank)
        return "self";
    if (strstr(self->settings, "transport=tcp"))
        return "relay";
    if (self->host_of_rank[peer] == self->host_of_rank[self->rank])
        return strstr(self->settings, "gpu_peer=off") ? "pinned" : "peer";
    return strstr(self->settings, "gpudirect=on") ? "direct" : "relay";
}

void rig_check_paths(const struct rig *rig)
{
    for (int peer = 0; peer < rig->size; peer++) {
        const char *path = NULL;
        CHECK_OK(gyre_comm_path(rig->comm, peer, GYRE_GPU, &path));
        CHECK_TEXT(path, expected_path(rig->self, peer));
    }
}

void rig_synchronize(const struct rig *rig)
{
    CHECK_CUDA(cuStreamSynchronize(rig->stream));
}

void rig_check_bytes(const struct rig *rig, const void *start, size_t bytes, unsigned char value)
{
    rig_synchronize(rig);
    CHECK_CUDA(cuMemcpyDtoHAsync(rig->mirror, (uintptr_t)start, bytes, rig->stream));
    rig_synchronize(rig);
    for (size_t at = 0; at < bytes; at++)
        CHECK_THAT(rig->mirror[at] == value, "byte %zu of %zu is %#x, not %#x", at, bytes,
                   rig->mirror[at], value);
}

void rig_fill_bytes(const struct rig *rig, void *start, size_t bytes, unsigned char value)
{
    rig_synchronize(rig);
    memset(rig->mirror, value, bytes);
    CHECK_CUDA(cuMemcpyHtoDAsync((uintptr_t)start, rig->mirror, bytes, rig->stream));
    rig_synchronize(rig);
}

size_t rig_free_bytes(const struct rig *rig)
{
    size_t free_bytes = 0, total = 0;
    rank_barrier(rig->self);
    CHECK_CUDA(cuMemGetInfo(&free_bytes, &total));
    rank_barrier(rig->self);
    return free_bytes;
}

void rig_begin_capture(const struct rig *rig)
{
    rig_synchronize(rig);
    rank_barrier(rig->self);
    CHECK_CUDA(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

CUgraphExec rig_end_capture(const struct rig *rig)
{
    CUgraphExec graph = app_end_capture(rig->stream);
    rank_barrier(rig->self);
    return graph;
}

void rig_destroy_graph(const struct rig *rig, CUgraphExec graph)
{
    rig_synchronize(rig);
    rank_barrier(rig->self);
    CHECK_CUDA(cuGraphExecDestroy(graph));
    rank_barrier(rig->self);
}

static void wait_for_release(void *argument)
{
    const struct hold *hold = argument;
    uint64_t deadline = process_now_ms() + DEADLINE_MS;
    while (!hold->released) {
        CHECK_THAT(process_now_ms() < deadline, "a call is waiting for a stream that is held up");
        process_sleep_ms(1);
    }
}

void hold_begin(struct hold *hold, CUstream stream)
{
    hold->released = false;
    CHECK_CUDA(cuLaunchHostFunc(stream, wait_for_release, hold));
}

void hold_release(struct hold *hold)
{
    hold->released = true;
}
