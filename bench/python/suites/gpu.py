"""PyTorch's blocking bf16 all-reduce on the GPU, called eagerly."""

import ctypes
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

import gyre.torch

from .job import Batch, Row, time_in_turns

RANKS = [2, 4]
ROUNDS = 15
SIZES = [1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10]


def versions() -> str:
    code = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(code))
    return f"PyTorch {torch.__version__} and NCCL {code.value // 10000}.{code.value // 100 % 100}"


def make_batch(size: int, group: dist.ProcessGroup) -> Batch:
    x = torch.ones(size // 2, dtype=torch.bfloat16, device="cuda")
    dist.all_reduce(x, group=group)
    if not (x == group.size()).all():
        raise AssertionError(f"{group.name()} gave a wrong sum of {size} bytes")

    def batch(calls: int) -> None:
        for _ in range(calls):
            dist.all_reduce(x, group=group)
        torch.cuda.synchronize()

    return batch


def start() -> None:
    dist.init_process_group("gyre")
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    if dist.get_world_size() > torch.cuda.device_count():
        # NCCL's best setting for ranks that share a GPU, as in bench/compare.
        os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
        os.environ["NCCL_MAX_CTAS"] = str(64 // dist.get_world_size())


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    start()
    groups = dist.new_group(backend="gyre"), dist.new_group(backend="nccl")
    for size in sizes:
        batches = [make_batch(size, group) for group in groups]
        ours, theirs = time_in_turns(gyre.torch.communicator(), batches, rounds)
        yield {"work": "all_reduce", "size": size, "gyre": ours, "peer": theirs, "gpu": True}
    dist.destroy_process_group()
