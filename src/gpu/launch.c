/* Launching a job's kernels. */
#include "gpu/state.h"

struct grid {
    enum gpu_kernel kernel;
    uint32_t blocks, threads, cluster;
    bool starts_early;
};

static bool start(struct gpu_job *job, struct grid grid, uint32_t first_block, uint32_t block_count,
                  struct error *error)
{
    const struct device *device = job->gpus[0]->device;
    CUlaunchAttribute attributes[3];
    CUlaunchConfig how = {
        grid.blocks, 1, 1, grid.threads, 1, 1, .hStream = job->actual_stream, .attrs = attributes};
    if (grid.starts_early && device->starts_early && job->gpus[0]->terms.overlaps)
        attributes[how.numAttrs++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (grid.cluster) { /* whose blocks may share a multiprocessor, to fit wherever there is room */
        attributes[how.numAttrs++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                         .value.clusterDim = {grid.cluster, 1, 1}};
        attributes[how.numAttrs++] = (CUlaunchAttribute){
            CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
            .value.clusterSchedulingPolicyPreference = CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING};
    }
    job->launch.route.first_block = first_block;
    job->launch.route.block_count = block_count;
    return CUDA(device->driver, cuLaunchKernelEx, &how, device->kernels[grid.kernel][job->dtype],
                (void *[]){&job->launch}, NULL);
}

static uint32_t processors_of(const struct device *device, CUstream stream)
{
#if CUDA_VERSION >= 12040
    const struct driver *driver = device->driver;
    CUgreenCtx green = NULL;
    CUdevResource share;
    if (driver->cuStreamGetGreenCtx &&
        driver->cuStreamGetGreenCtx(stream, &green) == CUDA_SUCCESS && green &&
        driver->cuGreenCtxGetDevResource(green, &share, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
        return share.sm.smCount;
#endif
    (void)stream;
    return device->facts.processors;
}

/* A rank with a GPU of its own needs room for only a few blocks. Where ranks share one, the blocks
 * of one must leave room for those that they wait for. The grids are sized so for a whole GPU, and
 * on less of it go a part at a time, in whole rows, and let no other kernel start early: it could
 * fill the room that a peer's next part needs. */
static bool start_in_parts(struct gpu_job *job, struct grid grid, bool *launched,
                           struct error *error)
{
    const struct gpu *gpu = job->gpus[0];
    uint32_t room = grid.blocks;
    if (gpu->terms.sharers > 1) {
        uint32_t processors = processors_of(gpu->device, job->actual_stream);
        if (processors < gpu->device->facts.processors) {
            room = processors / gpu->terms.sharers;
            job->launch.route.geometry.admits_next = false;
        }
    }
    const uint32_t row = (uint32_t)greatest(job->row_blocks, 1);
    const uint32_t step = (uint32_t)round_down(greatest(room, row + 1) - 1, row);
    grid.starts_early = room >= grid.blocks;
    uint32_t first = 0, count = grid.starts_early ? room : greatest(grid.cluster, 1) + step;
    for (; first < grid.blocks; first += count, count = step) {
        if (!start(job, grid, first, count, error))
            return false;
        *launched = true;
    }
    return true;
}

bool gpu_job_start(struct gpu_job *job, bool *launched, struct error *error)
{
    const struct gpu *gpu = job->gpus[0];
    const struct grid main = {job->kernel, job->blocks, job->threads,
                              .cluster = job->clustered ? job->row_blocks : 0};
    const struct grid before = {job->before.kernel, job->before.blocks, job->before.threads,
                                .starts_early = true};
    struct grid after = {job->after.kernel, job->after.blocks, job->after.threads,
                         .starts_early = true};
    /* Many blocks that started early could take the room that a peer needs on the same GPU. */
    if (gpu->terms.sharers > 1 && job->after.follows_ll_packets)
        after.starts_early = after.blocks <= gpu->route.geometry.blocks;
    if (before.kernel != KERNEL_NONE && !(*launched = start(job, before, 0, before.blocks, error)))
        return false;
    return start_in_parts(job, main, launched, error) &&
           (after.kernel == KERNEL_NONE || start(job, after, 0, after.blocks, error));
}
