#include "core/device/moe_job.h"

#include "base/util.h"

/* Of the rows that even routing gives a rank. Blocks that start early are placed where there is
 * room, which is unevenly, and that costs a long kernel more than it gains. */
#define SHORT_BYTES (2 * MIB)
#define STREAMED_BYTES (32 * MIB)

/* A thread for each vector of the results, at most. */
static uint32_t blocks_for(const struct moe_layout *layout, const struct gpu_geometry *geometry)
{
    const size_t bytes = (size_t)layout->max_tokens * layout->top_k * layout->result_bytes;
    return (uint32_t)least(divide_up(bytes, (size_t)BLOCK_THREADS * VECTOR_BYTES),
                           geometry->blocks);
}

void moe_job_make(struct gpu_job *job, const struct gpu_moe *moe,
                  const struct gpu_geometry *geometry)
{
    const struct moe_layout *layout = &moe->layout;
    const struct moe_call *call = &moe->call;
    const char *workspace = moe->window + (size_t)geometry->rank * moe->stride;
    const uint32_t blocks = blocks_for(layout, geometry);
    const enum gpu_kernel unpack = call->combines ? KERNEL_MOE_SUM : KERNEL_MOE_UNPACK;
    const size_t scale_bytes = call->out_scales ? layout->scale_bytes : 0;
    job->dtype = layout->dtype;
    const size_t tokens =
        (call->combines ? call->receives : call->sends) ? call->tokens : layout->max_tokens;
    const size_t bytes = tokens * layout->top_k * layout->result_bytes;
    job->moe.moe = *moe;
    job->moe.moe.is_short = bytes <= SHORT_BYTES;
    job->moe.moe.streams = bytes >= STREAMED_BYTES;
    job->moe.scales =
        (struct gpu_task){.buffer = call->out_scales, .bytes = layout->capacity * scale_bytes};

    /* Before a dispatch kernel it runs even with nothing to pack, to check the order of calls. */
    const bool is_in_place = call->combines && call->in == workspace + layout->buffer;
    if (!layout->pulls || (call->sends && !is_in_place))
        job->before.kernel = call->combines ? KERNEL_MOE_RETURN : KERNEL_MOE_PACK;
    job->before.blocks = job->after.blocks = blocks;
    job->before.threads = job->after.threads = BLOCK_THREADS;
    if (call->receives && !layout->pulls) {
        job->after.kernel = unpack;
        return;
    }
    job->launch.routing = (struct gpu_routing){0};
    job->kernel = call->receives ? unpack : KERNEL_MOE_END_SEND;
    job->blocks = call->receives ? 1 + blocks : 1;
    job->threads = BLOCK_THREADS;
    if (!call->sends)
        job->launch.posts = ((const struct moe_header *)workspace)->posts[call->combines];
}
