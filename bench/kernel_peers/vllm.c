/* vLLM's custom all-reduce, which reads the other ranks' inputs in place, as it does in a graph. */
#include "base/util.h"
#include "bench/kernel_peers/cubin.h"
#include "cli/common/device.h"

#include <stdio.h>

static struct cubin_kernel kernels[ALGORITHMS] = {{.threads = 512, .most_blocks = 36},
                                                  {.threads = 512, .most_blocks = 36}};
static void *inputs; /* their table, on the GPU */

/* The two-shot kernel keeps its share of the sums behind the flags. */
static size_t workspace_bytes(const struct peer_job *job)
{
    return job->most_bytes;
}

static void open_kernels(const struct peer_job *job, const char *file)
{
    char endings[ALGORITHMS][160];
    for (int i = 0; i < ALGORITHMS; i++)
        (void)snprintf(endings[i], sizeof endings[i],
                       "cross_device_reduce_%dstageI13__nv_bfloat16Li%dEEEvPNS_8RankDataENS_"
                       "11RankSignalsEPNS_6SignalEPT_ii",
                       i + 1, job->rank->size);
    cubin_load(job, file, (char *[]){endings[0], endings[1]}, kernels);
    inputs = device_upload(job->rank->stream, &job->inputs, sizeof job->inputs);
}

static void launch(const struct peer_job *job, const struct call *call, enum algorithm algorithm)
{
    /* The kernel takes the first 16 of these by value. */
    char **workspaces = (char **)job->workspaces.of_rank;
    void *out = call->out;
    int rank = call->rank, vectors = (int)divide_up(call->count, PEER_VECTOR);
    cubin_launch(job, &kernels[algorithm], vectors,
                 (void *[]){&inputs, workspaces, &workspaces[rank], &out, &rank, &vectors});
}

const struct peer vllm_peer = {"vllm", false, workspace_bytes, open_kernels, cubin_takes, launch};
