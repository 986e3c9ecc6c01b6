/* Calls FlashInfer's own launcher, which takes the whole GPU for granted. Two macros give it a
 * rank's share instead: its kernels spin without a limit, so all ranks' blocks must fit at once. */
#include "bench/kernel_peers/flashinfer_launch.h"

#include <algorithm>
#include <array>
#include <cuda_runtime.h>
#include <string>

static int sharing = 1;

static cudaError_t get_shared_attribute(int *value, cudaDeviceAttr attribute, int device)
{
    const cudaError_t error = cudaDeviceGetAttribute(value, attribute, device);
    if (attribute == cudaDevAttrMultiProcessorCount)
        *value /= sharing;
    return error;
}

/* The kernels stride over the tokens, so any number of clusters does the work. */
template <typename Kernel, typename... Arguments>
static cudaError_t launch_what_fits(const cudaLaunchConfig_t *wanted, Kernel kernel,
                                    Arguments... arguments)
{
    cudaLaunchAttribute cluster = {};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim.x = cluster.val.clusterDim.y = cluster.val.clusterDim.z = 1;
    for (unsigned i = 0; i < wanted->numAttrs; i++)
        if (wanted->attrs[i].id == cluster.id)
            cluster = wanted->attrs[i];

    cudaLaunchConfig_t asked = *wanted, given = *wanted;
    asked.stream = nullptr;
    asked.attrs = &cluster;
    asked.numAttrs = 1;
    int clusters = 0;
    if (cudaError_t error = cudaOccupancyMaxActiveClusters(&clusters, kernel, &asked))
        return error;
    given.gridDim.x = std::min(given.gridDim.x, clusters / sharing * cluster.val.clusterDim.x);
    if (given.gridDim.x == 0)
        return cudaErrorLaunchOutOfResources;
    return cudaLaunchKernelEx(&given, kernel, arguments...);
}

#define cudaDeviceGetAttribute get_shared_attribute
#define cudaLaunchKernelEx launch_what_fits
#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>

namespace fusion = flashinfer::trtllm_allreduce_fusion;
using Parameters = fusion::AllReduceFusionParams<__nv_bfloat16>;
using Pattern = fusion::AllReduceFusionPattern;

/* As vLLM calls it: with dependent launches, and with sums in f32 for the norm only. */
template <int RANKS>
static cudaError_t launch_for(const Parameters &parameters)
{
    using fusion::allreduce_fusion_kernel_launcher;
    if (parameters.pattern == Pattern::kAllReduce)
        return allreduce_fusion_kernel_launcher<Pattern::kAllReduce, __nv_bfloat16, RANKS, false>(
            parameters, true);
    return allreduce_fusion_kernel_launcher<Pattern::kARResidualRMSNorm, __nv_bfloat16, RANKS,
                                            true>(parameters, true);
}

static Parameters parameters_of(const flashinfer_call &call)
{
    Parameters parameters = {};
    parameters.nranks = call.ranks;
    parameters.rank = call.rank;
    parameters.size = call.tokens * call.width;
    parameters.hidden_dim = call.width;
    parameters.workspace = call.workspace;
    parameters.allreduce_in = call.in;
    (call.residual ? parameters.norm_out : parameters.allreduce_out) = call.out;
    parameters.residual_in = call.residual;
    parameters.residual_out = call.new_residual;
    parameters.rms_gamma = call.weight;
    parameters.rms_eps = call.epsilon;
    parameters.use_oneshot = call.is_one_shot;
    parameters.stream = static_cast<cudaStream_t>(call.stream);
    parameters.pattern = call.residual ? Pattern::kARResidualRMSNorm : Pattern::kAllReduce;
    return parameters;
}

extern "C" const char *flashinfer_launch(const flashinfer_call *call)
try {
    if (call->ranks != 2 && call->ranks != 4 && call->ranks != 8)
        return "it takes 2, 4 or 8 ranks";
    sharing = call->sharing;
    const auto launch = call->ranks == 2   ? launch_for<2>
                        : call->ranks == 4 ? launch_for<4>
                                           : launch_for<8>;
    const cudaError_t error = launch(parameters_of(*call));
    return error ? cudaGetErrorString(error) : nullptr;
} catch (const std::exception &failure) {
    static std::string reason;
    reason = failure.what();
    return reason.c_str();
}
