"""Each blocking collective on CPU tensors of f32. A size is that of a rank's largest buffer."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import gyre.torch

from .job import Row, repeat, time_in_turns

RANKS = [2, 8]
ROUNDS = 5
SIZES = [1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]


def versions() -> str:
    return f"PyTorch {torch.__version__}"


def make_calls(size: int) -> dict[str, tuple[Callable[..., Any], list[Tensor]]]:
    """Each collective, and the tensors that it writes."""
    ranks, is_root = dist.get_world_size(), dist.get_rank() == 0
    count = max(1, size // 4 // ranks)
    whole = torch.randint(0, 100, (ranks * count,), dtype=torch.float32)
    blocks = [block.clone() for block in whole.split(count)]
    out, outs, part = whole.clone(), [block.clone() for block in blocks], blocks[0].clone()
    calls = {
        "all_reduce": ((out,), [out]),
        "reduce": ((out, 0), [out]),
        "broadcast": ((out, 0), [out]),
        "all_gather": ((outs, blocks[0]), outs),
        "all_gather_into_tensor": ((out, blocks[0]), [out]),
        "reduce_scatter": ((part, blocks), [part]),
        "reduce_scatter_tensor": ((part, whole), [part]),
        "gather": ((blocks[0], outs if is_root else None, 0), outs),
        "scatter": ((part, blocks if is_root else None, 0), [part]),
        "all_to_all": ((outs, blocks), outs),
        "all_to_all_single": ((out, whole), [out]),
    }
    return {
        name: (partial(getattr(dist, name), *arguments), written)
        for name, (arguments, written) in calls.items()
    }


def result_of(call: Callable[[], object], written: list[Tensor]) -> list[Tensor]:
    for index, tensor in enumerate(written):
        torch.arange(index, index + len(tensor), out=tensor).clamp_(max=999).add_(dist.get_rank())
    call()
    return [tensor.clone() for tensor in written]


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    dist.init_process_group("gyre")
    torch.manual_seed(dist.get_rank())
    groups = dist.new_group(backend="gyre"), dist.new_group(backend="gloo")
    comm = gyre.torch.communicator()
    for size in sizes:
        for name, (call, written) in make_calls(size).items():
            ours, theirs = (partial(call, group=group) for group in groups)
            try:
                expected = result_of(theirs, written)
            except RuntimeError as error:
                if "does not support" not in str(error):
                    raise
                continue
            is_same = all(map(torch.equal, result_of(ours, written), expected))
            # Gloo's reduce leaves partial sums on the other ranks.
            if not is_same and (name != "reduce" or dist.get_rank() == 0):
                raise AssertionError(f"Gyre and Gloo differ in {name} of {size} bytes")
            del expected
            times = time_in_turns(comm, [repeat(ours), repeat(theirs)], rounds)
            yield {"work": name, "size": size, "gyre": times[0], "peer": times[1]}
    times = time_in_turns(comm, [repeat(partial(dist.barrier, each)) for each in groups], rounds)
    yield {"work": "barrier", "size": 0, "gyre": times[0], "peer": times[1]}
    dist.destroy_process_group()
