/* FlashInfer's all-reduce, plain or fused with RMSNorm: its workspace, and the shapes it is given.
 */
#include "base/util.h"
#include "bench/kernel_peers/flashinfer_launch.h"
#include "bench/kernel_peers/peer.h"
#include "bench/kernels.h"
#include "cli/common/device.h"
#include "cli/common/say.h"

#include <dlfcn.h>

#define MOST_PUSHED_BYTES (64 * MIB) /* by all ranks to one, in a one-shot call */

enum {
    WIDEST = 4096,
    WARP_ELEMENTS = 32 * PEER_VECTOR,
    TURNS = 3 /* one-shot calls use so many buffers in turn */
};

static flashinfer_launcher *launcher;
static void **table;

static size_t turn_bytes(const struct peer_job *job)
{
    return least(job->rank->size * job->most_bytes, MOST_PUSHED_BYTES);
}

/* The one-shot kernel's buffers, then the two-shot kernel's inputs and sums. */
static size_t workspace_bytes(const struct peer_job *job)
{
    return TURNS * turn_bytes(job) + 2 * job->most_bytes;
}

static void open_library(const struct peer_job *job, const char *file)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library || !(launcher = (flashinfer_launcher *)dlsym(library, "flashinfer_launch")))
        say_fatal("cannot load FlashInfer: %s", dlerror());

    const struct rank *rank = job->rank;
    size_t ranks = rank->size, pushed_bytes = TURNS * turn_bytes(job);
    void *pointers[3 * PEER_MOST_RANKS + 1] = {0};
    for (size_t peer = 0; peer < ranks; peer++) {
        char *flags = job->workspaces.of_rank[peer];
        pointers[peer] = flags + PEER_FLAGS_BYTES + pushed_bytes;
        pointers[ranks + peer] = flags;
        pointers[2 * ranks + peer] = flags + PEER_FLAGS_BYTES;
    }
    int32_t counters[5] = {[3] = (int32_t)turn_bytes(job)};
    pointers[3 * ranks] = device_upload(rank->stream, counters, sizeof counters);
    table = device_upload(rank->stream, pointers, sizeof pointers);

    /* Negative zero stands for data that has not arrived. */
    uint32_t absent = 0x80000000;
    void *pushed = pointers[2 * ranks + rank->rank];
    device_write(rank->stream, pushed, &absent, sizeof absent);
    kernels_repeat(rank->kernels,
                   (struct periodic){pushed, sizeof absent, 1, pushed_bytes / sizeof absent});
}

/* It takes only whole tokens, so a plain all-reduce is padded by less than WIDEST elements. */
static struct shape shape_of(const struct call *call)
{
    if (call->kind == OPERATION_RMSNORM)
        return call->shape;
    size_t count = greatest(call->count, 1), tokens = divide_up(count, WIDEST);
    return (struct shape){tokens, round_up(divide_up(count, tokens), WARP_ELEMENTS)};
}

static bool takes(const struct call *call, enum algorithm algorithm)
{
    struct shape shape = shape_of(call);
    if (algorithm == TWO_SHOT)
        return shape.rows > (size_t)call->ranks;
    return shape.rows * shape.width * sizeof(uint16_t) * call->ranks <= MOST_PUSHED_BYTES;
}

static void launch(const struct peer_job *job, const struct call *call, enum algorithm algorithm)
{
    struct shape shape = shape_of(call);
    const char *failure = launcher(&(struct flashinfer_call){.rank = call->rank,
                                                             .ranks = call->ranks,
                                                             .sharing = job->sharing,
                                                             .tokens = (int)shape.rows,
                                                             .width = (int)shape.width,
                                                             .is_one_shot = algorithm == ONE_SHOT,
                                                             .workspace = table,
                                                             .in = call->in,
                                                             .out = call->out,
                                                             .residual = call->residual,
                                                             .weight = call->weight,
                                                             .new_residual = call->new_residual,
                                                             .epsilon = NORM_EPSILON,
                                                             .stream = job->rank->stream});
    if (failure)
        say_fatal("FlashInfer failed: %s", failure);
}

const struct peer flashinfer_peer = {"flashinfer", true,  workspace_bytes,
                                     open_library, takes, launch};
