/* FlashInfer's one-sided all-to-all for experts, as bench/python/suites/moe.py calls it through
 * ctypes. bench/get-kernels compiles this with FlashInfer's own sources. */
#include <cuda_runtime.h>
#include <tensorrt_llm/kernels/moe/communication/moeAlltoAllKernels.h>

using namespace tensorrt_llm::kernels::moe_comm;

/* A rank's workspace begins with this. The received ids, rows and results follow, each by sender.
 */
struct alignas(1024) Counters {
    uint32_t flag;
    int tokens;
    alignas(256) uint32_t completions[kMaxRanks];
    int sent[kMaxRanks], received[2 * kMaxRanks];
};

enum Part {
    IDS,
    ROWS,
    RESULTS,
    PARTS
};

struct Call {
    int rank, ranks, experts, top_k, tokens, hidden;
    char **workspaces;
    const void *in;
    const int32_t *ids;
    int *targets; /* room for two of `ids` */
    void *out;
    cudaStream_t stream;
};

static size_t rows_bytes(const Call &call)
{
    return size_t(call.ranks) * call.tokens * call.hidden * sizeof(__nv_bfloat16);
}

static char *part_of(const Call &call, int rank, Part part)
{
    return call.workspaces[rank] + sizeof(Counters) + part * rows_bytes(call);
}

static Counters *counters_of(const Call &call, int rank)
{
    return reinterpret_cast<Counters *>(call.workspaces[rank]);
}

template <typename Params>
static Params common_params(const Call &call)
{
    Params params{};
    params.ep_size = call.ranks;
    params.ep_rank = call.rank;
    params.local_num_tokens = params.max_tokens_per_rank = call.tokens;
    params.top_k = call.top_k;
    params.flag_val = &counters_of(call, call.rank)->flag;
    params.topk_target_ranks = call.targets;
    params.topk_target_indices = call.targets + call.tokens * call.top_k;
    for (int rank = 0; rank < call.ranks; rank++)
        params.completion_flags[rank] = counters_of(call, rank)->completions;
    params.timeout_cycles = 5 * kAssumedClockHz;
    params.enable_pdl = true;
    params.stream = call.stream;
    return params;
}

static void dispatch(const Call &call)
{
    auto params = common_params<MoeA2ADispatchParams>(call);
    params.num_experts = call.experts;
    params.token_selected_experts = call.ids;
    params.num_payloads = 2;
    params.payloads[0] = {call.ids, sizeof(int32_t), call.top_k};
    params.payloads[1] = {call.in, sizeof(__nv_bfloat16), call.hidden};
    params.local_token_counter = &counters_of(call, call.rank)->tokens;
    params.send_counters = counters_of(call, call.rank)->sent;
    for (int rank = 0; rank < call.ranks; rank++) {
        params.recv_counters[rank] = counters_of(call, rank)->received;
        params.recv_buffers[rank][0] = part_of(call, rank, IDS);
        params.recv_buffers[rank][1] = part_of(call, rank, ROWS);
    }
    moe_a2a_prepare_dispatch_launch(params);
    moe_a2a_dispatch_launch(params);
}

/* From the workspace itself, so with no copy. */
static void combine(const Call &call)
{
    auto params = common_params<MoeA2ACombineParams>(call);
    params.source_payload = part_of(call, call.rank, RESULTS);
    params.source_stride_per_token = params.workspace_stride_per_token =
        params.wire_bytes_per_token = params.reduce_stride_per_token =
            call.hidden * sizeof(__nv_bfloat16);
    params.output_data = call.out;
    params.elements_per_token = call.hidden;
    params.dtype = tensorrt_llm::DataType::kBF16;
    params.recv_counters = counters_of(call, call.rank)->received;
    for (int rank = 0; rank < call.ranks; rank++)
        params.combine_input_buffers[rank] =
            reinterpret_cast<uint8_t *>(part_of(call, rank, RESULTS));
    moe_a2a_prepare_combine_launch(params);
    moe_a2a_combine_launch(params);
}

/* These return a cudaError_t. Workspaces last as long as the process. */

extern "C" int create_workspace(const Call *call, cudaIpcMemHandle_t *handle)
{
    const size_t bytes = sizeof(Counters) + PARTS * rows_bytes(*call);
    char **own = &call->workspaces[call->rank];
    cudaMalloc(own, bytes);
    cudaMemset(*own, 0, bytes);
    cudaIpcGetMemHandle(handle, *own);
    cudaDeviceSynchronize();
    return cudaGetLastError();
}

extern "C" int map_workspaces(const Call *call, const cudaIpcMemHandle_t *handles)
{
    for (int rank = 0; rank < call->ranks; rank++) {
        if (rank != call->rank)
            cudaIpcOpenMemHandle(reinterpret_cast<void **>(&call->workspaces[rank]), handles[rank],
                                 cudaIpcMemLazyEnablePeerAccess);
    }
    return cudaGetLastError();
}

/* The received rows become the results, if `echoes`. */
extern "C" int dispatch_and_combine(const Call *call, bool echoes)
{
    dispatch(*call);
    if (echoes)
        cudaMemcpyAsync(part_of(*call, call->rank, RESULTS), part_of(*call, call->rank, ROWS),
                        rows_bytes(*call), cudaMemcpyDeviceToDevice, call->stream);
    combine(*call);
    return cudaGetLastError();
}
