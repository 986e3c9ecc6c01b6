"""Usage: gyre run -n RANKS python bench/python/vllm_decode.py

Times a decode step of vLLM's tensor-parallel layers, compiled by vLLM and replayed as a CUDA graph,
on Gyre and on vLLM's NCCL communicator. The shapes are those of Llama 3 8B, in bf16. Ranks that
share a GPU need MPS, and an NCCL that allows it; docs/vllm.md has the variables.
"""

import os
import statistics
import time
from functools import partial
from typing import Any
from unittest import mock

import torch
import vllm_layers
from vllm import distributed
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator

import gyre.vllm

HIDDEN, INNER = 4096, 14336
# 32 layers in all. These 4 compile quickly, and their weights are far more than the cache holds.
LAYERS, REPEATS = 4, 8
TOKENS = 1, 8, 32, 128
ROUNDS, REPLAYS = 5, 10


def step(model: Any, x: torch.Tensor) -> torch.Tensor:
    x, residual = x.clone(), x.clone()
    for _ in range(REPEATS):
        x, residual = model(x, residual)
    return x


def time_replays(graph: torch.cuda.CUDAGraph) -> float:
    """Microseconds for one."""
    distributed.get_tp_group().barrier()
    graph.replay()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(REPLAYS):
        graph.replay()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / REPLAYS * 1e6


def main() -> None:
    os.environ.update(VLLM_DISABLE_COMPILE_CACHE="1", VLLM_HOST_IP="127.0.0.1")
    gyre.vllm.activate()
    size = int(os.environ["WORLD_SIZE"])
    fused, unfused = (vllm_layers.configure(size, fuse_allreduce_rms=on) for on in (True, False))
    device = vllm_layers.join(fused)
    group = distributed.get_tp_group()
    ours = group.device_communicator
    # With no name it has none of vLLM's own all-reduces.
    nccl = CudaCommunicator(group.cpu_group, device, group.device_group)
    if nccl.pynccl_comm.disabled:
        raise SystemExit("vLLM could not load NCCL")
    layers = vllm_layers.random_layers(fused, LAYERS, HIDDEN, INNER, torch.bfloat16, device)
    models = {}
    for config in fused, unfused:
        with vllm_layers.running(config):
            models[id(config)] = vllm_layers.Layers(vllm_config=config, layers=layers)
    contenders = [(fused, ours), (unfused, ours), (unfused, nccl)]

    rows = []
    for tokens in reversed(TOKENS):
        torch.manual_seed(tokens)
        x = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16, device=device)
        graphs, results = [], []
        for config, communicator in contenders:
            spy = mock.patch.object(communicator, "all_reduce", wraps=communicator.all_reduce)
            group.device_communicator = communicator
            with vllm_layers.running(config), spy as all_reduce:
                graph, result = vllm_layers.capture(partial(step, models[id(config)], x), device)
            if all_reduce.called == (config is fused):
                raise SystemExit("vLLM has not fused what it was told to")
            graphs.append(graph)
            results.append(result)
        rounds = [[time_replays(graph) for graph in graphs] for _ in range(ROUNDS)]
        times = [statistics.median(each) for each in zip(*rounds, strict=True)]
        theirs = results[-1].float()
        error = max(float((result - theirs).norm() / theirs.norm()) for result in results)
        if not error < 0.1 or not all(result.isfinite().all() for result in results):
            raise SystemExit(f"the results of {tokens} tokens differ by {error:.2f} of their norm")
        cells = " | ".join(f"{each:,.0f}" for each in times)
        rows.append(f"| {size} | {tokens} | {cells} | {times[0] / times[2]:.2f} |")
        del graph, graphs  # NCCL cannot end while a graph has it

    if group.rank == 0:
        version = nccl.pynccl_comm.nccl.ncclGetVersion()
        print(f"{torch.cuda.get_device_name()}, NCCL {version}; microseconds a step")
        print("| Ranks | Tokens | Gyre | Gyre, not fused | NCCL | Gyre / NCCL |")
        print("|--:|--:|--:|--:|--:|--:|", *reversed(rows), sep="\n", flush=True)
    group.device_communicator = ours
    nccl.destroy()
    distributed.destroy_model_parallel()
    distributed.destroy_distributed_environment()


if __name__ == "__main__":
    main()
