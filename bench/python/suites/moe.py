"""A dispatch and a combine of bf16 tokens of 7,168, each to 8 of 256 experts at random.

No expert runs between the two. All but PyTorch's, which needs its counts on the host, are replayed
in graphs. FLASHINFER_MOE names the flashinfer-moe.so that bench/get-kernels makes.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor
from torch.testing import assert_close

import gyre.torch

from .gpu import start, versions
from .job import Batch, Row, time_in_turns

__all__ = ["versions"]

RANKS = [2, 4, 8]
ROUNDS = 5
SIZES = [1, 8, 32, 128, 4096]

EXPERTS, TOP_K, HIDDEN = 256, 8, 7168
ROUTINGS = 8  # which take turns
# Every block of FlashInfer's combine waits for all ranks, so those of one GPU must fit together.
FLASHINFER_BLOCKS = 256

Step = Callable[[Tensor], object]  # of one routing's ids


@dataclass
class Work:
    x: Tensor
    ids: Tensor
    weights: Tensor
    out: Tensor

    def check(self, factors: Tensor, tolerance: float = 0.03) -> None:
        """With experts that change nothing, each token comes back as a multiple of itself."""
        assert_close(self.out.float(), self.x * factors[:, None], rtol=tolerance, atol=1e-3)
        self.out.zero_()


def make_work(tokens: int) -> Work:
    x = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16, device="cuda")
    ids = torch.rand(ROUTINGS, tokens, EXPERTS, device="cuda").topk(TOP_K).indices.int()
    return Work(x, ids, torch.rand(tokens, TOP_K, device="cuda"), torch.zeros_like(x))


def by_gyre(
    work: Work, comm: gyre.Communicator, *, in_place: bool = True, casts: bool = False
) -> tuple[Step, Step]:
    """The whole step, and its dispatch alone."""
    tokens = len(work.x)
    moe = comm.moe(
        *(EXPERTS, TOP_K, tokens, HIDDEN, torch.bfloat16),
        gpu=True,
        capacity=tokens * TOP_K * 9 // 8 + 256,
        cast_to_fp8=casts,
    )
    results = torch.from_dlpack(moe.buffer)
    results = results if in_place else torch.empty_like(results)
    rows = torch.zeros_like(results, dtype=torch.float8_e4m3fn if casts else None)
    scales = work.weights.new_zeros(len(rows), HIDDEN // 128) if casts else None
    counts = work.ids.new_empty(moe.local_experts)

    def dispatch(ids: Tensor) -> None:
        moe.dispatch(work.x, ids, rows, counts, out_scales=scales)

    def step(ids: Tensor) -> None:
        dispatch(ids)
        moe.combine(results, work.weights, work.out)

    dispatch(work.ids[0])
    results.copy_(rows)
    if scales is not None:
        results.view(len(rows), -1, 128).mul_(scales[..., None])
    moe.combine(results, work.weights, work.out)
    work.check(work.weights.sum(1), 0.08 if casts else 0.03)
    return step, dispatch


def by_copy(work: Work) -> Step:
    """The floor: one copy that reads and writes as many bytes as the arguments have."""
    source = work.x.repeat(TOP_K + 1, 1)
    target = torch.empty_like(source)
    return lambda _: torch.neg(source, out=target)


def by_torch(work: Work, group: dist.ProcessGroup) -> Step:
    ranks = group.size()

    def exchange(rows: Tensor, outgoing: list[int], incoming: list[int]) -> Tensor:
        out = rows.new_empty(sum(incoming), HIDDEN)
        dist.all_to_all_single(out, rows, incoming, outgoing, group=group)
        return out

    def step(ids: Tensor) -> None:
        order = ids.flatten().argsort()
        counts = torch.bincount(ids.flatten(), minlength=EXPERTS)
        dist.all_to_all_single(theirs := torch.empty_like(counts), counts, group=group)
        sent, received = torch.stack([counts, theirs]).view(2, ranks, -1).sum(2).tolist()
        rows = exchange(exchange(work.x[order // TOP_K], sent, received), received, sent)
        rows *= work.weights.flatten()[order, None]
        work.out.zero_().index_add_(0, order // TOP_K, rows)

    step(work.ids[0])
    work.check(work.weights.sum(1))
    return step


class FlashInferCall(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("rank", "ranks", "experts", "k", "tokens", "hidden")),
        *((name, ctypes.c_void_p) for name in ("spaces", "x", "ids", "targets", "out", "stream")),
    )


def by_flashinfer(work: Work, library: ctypes.CDLL) -> Step:
    """It moves one row for each rank that a token goes to, and neither groups nor weights them."""
    comm = gyre.torch.communicator()
    workspaces, targets = (ctypes.c_void_p * comm.size)(), torch.empty_like(work.ids[:2])

    def run(function: Callable[..., int], argument: object, ids: Tensor = work.ids) -> None:
        call = FlashInferCall(
            *(comm.rank, comm.size, EXPERTS, TOP_K, len(work.x), HIDDEN),
            ctypes.addressof(workspaces),
            *(each.data_ptr() for each in (work.x, ids, targets, work.out)),
            torch.cuda.current_stream().cuda_stream,
        )
        if error := function(ctypes.byref(call), argument):
            raise RuntimeError(f"FlashInfer's all-to-all gave CUDA error {error}")

    handle, handles = (ctypes.c_uint8 * 64)(), (ctypes.c_uint8 * (64 * comm.size))()
    run(library.create_workspace, handle)
    comm.allgather(handle, handles)
    run(library.map_workspaces, handles)
    run(library.dispatch_and_combine, True)
    owners = work.ids[0] // (EXPERTS // comm.size)
    work.check(torch.stack([(owners == rank).any(1) for rank in range(comm.size)]).sum(0).float())
    return lambda ids: run(library.dispatch_and_combine, False, ids)


def make_batch(work: Work, step: Step, *, in_graph: bool) -> Batch:
    def run_all() -> None:
        for ids in work.ids:
            step(ids)

    graph = torch.cuda.CUDAGraph()
    if in_graph:
        with torch.cuda.graph(graph):
            run_all()

    def batch(calls: int) -> None:
        for _ in range(calls):
            (graph.replay if in_graph else run_all)()
        torch.cuda.synchronize()

    return batch


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    start()
    torch.manual_seed(dist.get_rank())
    nccl, flashinfer = dist.new_group(backend="nccl"), os.environ.get("FLASHINFER_MOE")
    sharers = -(-dist.get_world_size() // torch.cuda.device_count())
    host = gyre.torch.communicator()
    meeting = host.broadcast_bytes(None if host.rank else gyre.create_id())
    comm = gyre.Communicator(host.rank, host.size, id=meeting, gpu=True, hold=0)
    for tokens in sizes:
        work = make_work(tokens)
        whole, dispatch = by_gyre(work, comm)
        steps = {"Gyre": whole, "Gyre, dispatch alone": dispatch}
        steps["Gyre, with a copy"] = by_gyre(work, comm, in_place=False)[0]
        steps["Gyre, FP8"] = by_gyre(work, comm, casts=True)[0]
        steps["Gyre, held"] = by_gyre(work, gyre.torch.communicator(device="cuda"))[0]
        steps["Floor"] = by_copy(work)
        if flashinfer and (sharers == 1 or sharers * tokens <= FLASHINFER_BLOCKS):
            steps["FlashInfer"] = by_flashinfer(work, ctypes.CDLL(flashinfer))
        steps["PyTorch"] = by_torch(work, nccl)
        batches = [
            make_batch(work, step, in_graph=name != "PyTorch") for name, step in steps.items()
        ]
        means = time_in_turns(host, batches, rounds)
        comm.check()
        times = {name: mean / ROUTINGS for name, mean in zip(steps, means, strict=True)}
        yield {"work": "moe", "size": tokens, "times": times, "gpu": True}
    comm.close()
    dist.destroy_process_group()
