"""PyTorch's collectives as calls of a Communicator, with the copies that their tensors need."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from gyre import Communicator

# A ReduceOp's hash is its kind, and the quickest way to that.
OPS: dict[int, Any] = {
    hash(ReduceOp(kind)): name
    for kind, name in (
        (ReduceOp.SUM, "sum"),
        (ReduceOp.AVG, "avg"),
        (ReduceOp.PRODUCT, "prod"),
        (ReduceOp.MIN, "min"),
        (ReduceOp.MAX, "max"),
        (ReduceOp.BAND, "and"),
        (ReduceOp.BOR, "or"),
        (ReduceOp.BXOR, "xor"),
    )
}

_ON_HOST = torch.empty(0, device="cpu")


def _unwrap(tensor: Tensor) -> Tensor:
    """A tensor that has its own memory, which a subclass may not."""
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    if isinstance(tensor, AsyncCollectiveTensor):
        return tensor.wait()
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(f"Gyre takes plain tensors, not a {type(tensor).__name__}")
    return tensor


def _copy(copies: Sequence[tuple[Tensor, Tensor]]) -> None:
    if copies:
        with torch.inference_mode():  # which may write to any tensor, on any thread
            for target, source in copies:
                target.copy_(source)


class Call:
    """A method of Communicator with its arguments, and the copies before and after it."""

    __slots__ = ("args", "buffers", "copies_in", "copies_out", "device", "keywords", "method")

    def __init__(self, method: str, like: Tensor) -> None:
        if not (like.is_cpu or like.is_cuda):
            raise ValueError(f"Gyre takes CPU and CUDA tensors, not those on {like.device}")
        self.method = method
        self.device = like.get_device()
        self.args: tuple[Any, ...] = ()
        self.keywords: dict[str, Any] = {}
        self.buffers: list[Tensor] = []
        # Each is a target and a source.
        self.copies_in: list[tuple[Tensor, Tensor]] = []
        self.copies_out: list[tuple[Tensor, Tensor]] = []

    @property
    def is_message(self) -> bool:
        return self.method in ("send", "recv")

    def given(self, *args: object, **keywords: object) -> "Call":
        self.args = args
        self.keywords.update(keywords)
        return self

    def reducing(self, op: ReduceOp) -> "Call":
        name = OPS.get(hash(op))
        if name:
            self.keywords["op"] = name
        elif op == ReduceOp.PREMUL_SUM:
            factor: Any = op.__getstate__()[1]
            is_on_gpu = isinstance(factor, Tensor) and factor.is_cuda and self.device >= 0
            self.keywords["scale"] = self.reads(factor) if is_on_gpu else float(factor)
        else:
            raise ValueError(f"{op} is not a reduction")
        return self

    def reads(self, tensor: Tensor) -> Tensor:
        """The tensor, or the place for a contiguous copy, which `make` fills."""
        if type(tensor) is not Tensor:
            tensor = _unwrap(tensor)
        self.buffers.append(tensor)
        if tensor.is_contiguous():
            return tensor
        if tensor.layout is not torch.strided:
            raise ValueError(f"{self.method} takes dense tensors, not {tensor.layout}")
        buffer = torch.empty_like(tensor, memory_format=torch.contiguous_format)
        self.buffers.append(buffer)
        self.copies_in.append((buffer, tensor))
        return buffer

    def writes(self, tensor: Tensor) -> Tensor:
        """Like `reads`, and a copy is copied back."""
        if type(tensor) is not Tensor:
            tensor = _unwrap(tensor)
        buffer = self.reads(tensor)
        if buffer is not tensor:
            self.copies_out.append((tensor, buffer))
        return buffer

    def make(self, comm: Communicator, timeout: float, suffix: str = "") -> Any:
        _copy(self.copies_in)
        return getattr(comm, self.method + suffix)(*self.args, **self.keywords, timeout=timeout)

    def finish(self) -> None:
        _copy(self.copies_out)


def _check_length(blocks: Sequence[Tensor], size: int) -> None:
    if len(blocks) != size:
        raise ValueError(f"the list has {len(blocks)} tensors, but the group has {size} ranks")


def _check_roots_blocks(blocks: Sequence[Tensor], like: Tensor, size: int) -> None:
    _check_length(blocks, size)
    counts = [block.numel() for block in blocks]
    if set(counts) != {like.numel()}:
        raise ValueError(f"the list's tensors need {like.numel()} elements each, not {counts}")


def _only_at(root: int, tensor: Tensor, size: int) -> list[Tensor | None]:
    if not 0 <= root < size:
        raise ValueError(f"the root is {root}, but the group has {size} ranks")
    return [tensor if rank == root else None for rank in range(size)]


def _less_own(blocks: Sequence[Tensor], own: Tensor, rank: int) -> tuple[list[Tensor], Tensor]:
    """An all-to-all's buffers may not overlap. A block that is where it belongs need not move."""
    if not blocks or not blocks[rank].is_set_to(own):
        return list(blocks), own
    nothing = own.new_empty(0)
    return [*blocks[:rank], nothing, *blocks[rank + 1 :]], nothing


def allreduce(x: Tensor, op: ReduceOp) -> Call:
    call = Call("allreduce", x).reducing(op)
    return call.given(call.writes(x))


def reduce(x: Tensor, op: ReduceOp, root: int, rank: int) -> Call:
    call = Call("reduce", x).reducing(op)
    return call.given(call.writes(x) if rank == root else call.reads(x), root=root)


def broadcast(x: Tensor, root: int, rank: int) -> Call:
    call = Call("broadcast", x)
    return call.given(call.reads(x) if rank == root else call.writes(x), root=root)


def allgather(out: Tensor, x: Tensor) -> Call:
    call = Call("allgather", x)
    return call.given(call.reads(x), call.writes(out))


def allgather_list(outs: Sequence[Tensor], x: Tensor) -> Call:
    call = Call("allgather", x)
    return call.given(call.reads(x), [call.writes(out) for out in outs])


def reducescatter(out: Tensor, x: Tensor, op: ReduceOp) -> Call:
    call = Call("reducescatter", x).reducing(op)
    return call.given(call.reads(x), call.writes(out))


def reducescatter_list(out: Tensor, xs: Sequence[Tensor], op: ReduceOp) -> Call:
    call = Call("reducescatter", out).reducing(op)
    return call.given([call.reads(x) for x in xs], call.writes(out))


def gather(out: Tensor, x: Tensor, root: int, rank: int) -> Call:
    call = Call("gather", x)
    return call.given(call.reads(x), call.writes(out) if rank == root else None, root=root)


def gather_list(outs: Sequence[Tensor], x: Tensor, root: int, rank: int, size: int) -> Call:
    """As an all-to-all, which takes each block where it lies."""
    if rank == root:
        _check_roots_blocks(outs, x, size)
    call = Call("alltoall", x)
    outs, x = _less_own(outs, x, rank)
    blocks = [call.writes(out) for out in outs] if rank == root else [None] * size
    return call.given(_only_at(root, call.reads(x), size), blocks)


def scatter_list(out: Tensor, xs: Sequence[Tensor], root: int, rank: int, size: int) -> Call:
    if rank == root:
        _check_roots_blocks(xs, out, size)
    call = Call("alltoall", out)
    xs, out = _less_own(xs, out, rank)
    blocks = [call.reads(x) for x in xs] if rank == root else [out.new_empty(0)] * size
    return call.given(blocks, _only_at(root, call.writes(out), size))


def _counts(tensor: Tensor, rows: Sequence[int], size: int) -> list[int]:
    """The elements in each rank's block of `rows`, which are equal if there are none."""
    length = len(tensor)
    rows = rows or [length // size] * size
    if len(rows) != size or sum(rows) != length or min(rows) < 0:
        raise ValueError(f"{length} rows cannot be split as {list(rows)} among {size} ranks")
    width = math.prod(tensor.shape[1:])
    return [count * width for count in rows]


def alltoall(
    out: Tensor, x: Tensor, out_rows: Sequence[int], rows: Sequence[int], size: int
) -> Call:
    call = Call("alltoall", x)
    if out_rows or rows:
        call.given(counts=_counts(x, rows, size), out_counts=_counts(out, out_rows, size))
    elif len(x) % size:
        raise ValueError(f"{len(x)} rows cannot be split evenly among {size} ranks")
    return call.given(call.reads(x), call.writes(out))


def alltoall_list(outs: Sequence[Tensor], xs: Sequence[Tensor], rank: int, size: int) -> Call:
    _check_length(xs, size)
    _check_length(outs, size)
    call = Call("alltoall", xs[0])
    outs, own = _less_own(outs, xs[rank], rank)
    xs = [*xs[:rank], own, *xs[rank + 1 :]]
    return call.given([call.reads(x) for x in xs], [call.writes(out) for out in outs])


def barrier() -> Call:
    return Call("barrier", _ON_HOST)


def message(method: str, x: Tensor, peer: int, tag: int) -> Call:
    call = Call(method, x)
    return call.given(call.reads(x) if method == "send" else call.writes(x), peer=peer, tag=tag)
