"""A transformer's tensor-parallel layers from vLLM's own parts, with no engine round them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from vllm import distributed, ir
from vllm.compilation.decorators import support_torch_compile
from vllm.config import CompilationConfig, ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear
from vllm.platforms import current_platform


def configure(tensor: int, pipeline: int = 1, **passes: bool) -> Any:
    """vLLM's defaults, but that the caller captures the graphs."""
    parallel = ParallelConfig(
        tensor_parallel_size=tensor,
        pipeline_parallel_size=pipeline,
        distributed_executor_backend="mp",
        disable_custom_all_reduce=True,
    )
    compilation = CompilationConfig(cudagraph_mode="NONE", compile_sizes=[], pass_config=passes)
    return VllmConfig(parallel_config=parallel, compilation_config=compilation)


def join(config: Any) -> torch.device:
    """Forms vLLM's groups of the launcher's ranks, which share GPUs if there are too few."""
    rank, size, gpu = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 0
    if current_platform.is_cuda():
        gpu = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
        torch.cuda.set_device(gpu)
    parallel = config.parallel_config
    with set_current_vllm_config(config):
        distributed.init_distributed_environment(
            size, rank, "env://", gpu, current_platform.dist_backend
        )
        distributed.initialize_model_parallel(
            parallel.tensor_parallel_size, parallel.pipeline_parallel_size
        )
    return torch.device(distributed.get_tp_group().device)


class Layer(nn.Module):  # type: ignore[misc]
    """Llama's layer, but that the queries stand in for the attention, which has no collective."""

    def __init__(self, hidden: int, inner: int) -> None:
        super().__init__()
        self.qkv = ColumnParallelLinear(hidden, hidden * 3 // 2, bias=False, return_bias=False)
        self.out = RowParallelLinear(hidden, hidden, bias=False, return_bias=False)
        self.up = ColumnParallelLinear(hidden, 2 * inner, bias=False, return_bias=False)
        self.down = RowParallelLinear(inner, hidden, bias=False, return_bias=False)
        self.gate = SiluAndMul()
        self.first_norm, self.second_norm = RMSNorm(hidden), RMSNorm(hidden)

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        queries = self.qkv(x)[:, : self.out.input_size_per_partition]
        x, residual = self.first_norm(self.out(queries), residual)
        x, residual = self.second_norm(self.down(self.gate(self.up(x))), residual)
        return x, residual


@support_torch_compile(dynamic_arg_dims={"x": 0, "residual": 0})
class Layers(nn.Module):  # type: ignore[misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "", layers: nn.ModuleList) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            x, residual = layer(x, residual)
        return x, residual


def random_layers(
    config: Any, count: int, hidden: int, inner: int, dtype: torch.dtype, device: torch.device
) -> nn.ModuleList:
    """Each rank has its own shards, and all have the same norms."""
    with set_current_vllm_config(config), device:
        layers = nn.ModuleList(Layer(hidden, inner) for _ in range(count))
    for seed, (name, weight) in enumerate(layers.to(dtype).named_parameters()):
        if "norm" in name:
            torch.manual_seed(seed)
            weight.data.uniform_(0.5, 1.5)
        else:
            torch.manual_seed(1000 * seed + distributed.get_tensor_model_parallel_rank())
            weight.data.normal_(std=hidden**-0.5)
    return layers


@contextmanager
def running(config: Any) -> Iterator[None]:
    """What vLLM's worker sets up round a step."""
    with (
        torch.inference_mode(),
        set_current_vllm_config(config),
        set_forward_context(None, config),
        config.kernel_config.ir_op_priority.set_priority(),
        ir.enable_torch_wrap(config.compilation_config.ir_enable_torch_wrap),
    ):
        yield


def capture(step: Any, device: torch.device) -> tuple[torch.cuda.CUDAGraph, Any]:
    """A graph of `step()`, and that call's result, which each replay writes anew."""
    graph = torch.cuda.CUDAGraph()
    with distributed.graph_capture(device) as context:
        step()
        with torch.cuda.graph(graph, stream=context.stream):
            result = step()
    torch.cuda.synchronize()
    return graph, result
