/* PyTorch's one-shot and two-shot all-reduce, with the caller's buffers as its symmetric memory.
 * The second works in place, so a copy to the output comes first. */
#include "base/util.h"
#include "bench/kernel_peers/cubin.h"
#include "bench/kernels.h"
#include "cli/common/device.h"

#include <stdio.h>

static struct cubin_kernel kernels[ALGORITHMS] = {{.threads = 512, .most_blocks = 24},
                                                  {.threads = 1024, .most_blocks = 24}};
static void *inputs, *outputs, *signal_pads; /* tables of every rank's, on the GPU */

static size_t workspace_bytes(const struct peer_job *job)
{
    (void)job;
    return 0;
}

static void open_kernels(const struct peer_job *job, const char *file)
{
    /* Other numbers of ranks have the kernel for -1. */
    static const char *const versions[] = {"n1", "n1", "2", "n1", "4", "n1", "n1", "n1", "8"};
    const char *ranks = versions[job->rank->size];
    char one[128], two[128];
    (void)snprintf(one, sizeof one,
                   "6one_shot_all_reduce_kernelIN3c108BFloat16ELi16ELi%sEEEvPPT_S4_S4_mmPPjmm",
                   ranks);
    (void)snprintf(two, sizeof two,
                   "two_shot_all_reduce_kernel_inplaceIN3c108BFloat16ELi16ELi%sEEEvPPT_mmPPjmm",
                   ranks);
    cubin_load(job, file, (char *[]){one, two}, kernels);
    inputs = device_upload(job->rank->stream, &job->inputs, sizeof job->inputs);
    outputs = device_upload(job->rank->stream, &job->outputs, sizeof job->outputs);
    signal_pads = device_upload(job->rank->stream, &job->workspaces, sizeof job->workspaces);
}

static void launch(const struct peer_job *job, const struct call *call, enum algorithm algorithm)
{
    size_t count = round_up(call->count, PEER_VECTOR), vectors = count / PEER_VECTOR;
    size_t offset = 0, rank = call->rank, ranks = call->ranks;
    void *out = call->out, *copied_input = NULL;
    if (algorithm == ONE_SHOT) {
        cubin_launch(
            job, &kernels[ONE_SHOT], vectors,
            (void *[]){&inputs, &out, &copied_input, &offset, &count, &signal_pads, &rank, &ranks});
        return;
    }
    kernels_copy(job->rank->kernels, out, call->in, call_block_bytes(call));
    cubin_launch(job, &kernels[TWO_SHOT], divide_up(vectors, ranks),
                 (void *[]){&outputs, &offset, &count, &signal_pads, &rank, &ranks});
}

const struct peer symm_mem_peer = {"symm-mem",   false,       workspace_bytes,
                                   open_kernels, cubin_takes, launch};
