"""vLLM's device communicator calls, on either device."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase

import gyre
from gyre.vllm import _fusion, _groups, logger


class GyreCommunicator(DeviceCommunicatorBase):
    """Goes in front of vLLM's class for a device, which still sets up the experts' all-to-all."""

    def __init__(self, *args: Any, unique_name: str = "", **kwargs: Any) -> None:
        # vLLM goes by the name when it sets up its own all-reduces, and the experts' all-to-all.
        name = unique_name if unique_name.startswith("ep:") else ""
        super().__init__(*args, unique_name=name, **kwargs)
        self.unique_name = unique_name
        self.comm = _groups.connect(self.device_group, self.device)
        _fusion.install()
        if self.rank == 0:
            paths = {self.comm.path(peer, gpu=self.on_gpu) for peer in range(1, self.world_size)}
            by = " and ".join(sorted(paths))
            logger.info("Gyre carries group %s of ranks %s, by %s", unique_name, self.ranks, by)

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type == "cuda")

    def all_reduce(self, input_: Tensor) -> Tensor:
        output = torch.empty_like(input_)  # compiled graphs count on these strides
        if input_.is_contiguous():
            self.comm.allreduce(input_, output)
            return output
        return output.copy_(self.all_reduce(input_.contiguous()))

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        dim %= input_.dim()
        blocks = input_.new_empty(self.world_size, *input_.shape)
        self.comm.allgather(input_.contiguous(), blocks, dtype="uint8")
        return blocks.movedim(0, dim).flatten(dim, dim + 1).contiguous()

    def all_gatherv(
        self, input_: Tensor | list[Tensor], dim: int = 0, sizes: list[int] | None = None
    ) -> Any:
        if not isinstance(input_, Tensor):
            return [self.all_gatherv(each, dim, sizes) for each in input_]
        if sizes is None or len(set(sizes)) == 1:
            return self.all_gather(input_, dim)
        rows = input_.movedim(dim, 0).contiguous()
        output = rows.new_empty(sum(sizes), *rows.shape[1:])
        row_bytes = rows.shape[1:].numel() * rows.element_size()
        self.comm.allgather(rows, output, counts=[n * row_bytes for n in sizes], dtype="uint8")
        return output.movedim(0, dim).contiguous()

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Tensor:
        return self.reduce_scatterv(input_, dim)

    def reduce_scatterv(
        self, input_: Tensor, dim: int = -1, sizes: list[int] | None = None
    ) -> Tensor:
        rows = input_.movedim(dim, 0).contiguous()
        mine = len(rows) // self.world_size if sizes is None else sizes[self.rank]
        output = rows.new_empty(mine, *rows.shape[1:])
        uneven = sizes is not None and len(set(sizes)) > 1
        counts = [n * rows.shape[1:].numel() for n in sizes or ()] if uneven else None
        self.comm.reducescatter(rows, output, counts=counts)
        return output.movedim(0, dim).contiguous()

    def send(self, tensor: Tensor, dst: int | None = None) -> None:
        peer = (self.rank + 1) % self.world_size if dst is None else dst
        self.comm.send(tensor.contiguous(), peer, dtype="uint8")

    def recv(self, size: torch.Size, dtype: torch.dtype, src: int | None = None) -> Tensor:
        peer = (self.rank - 1) % self.world_size if src is None else src
        tensor = torch.empty(size, dtype=dtype, device=self.device)
        self.comm.recv(tensor, peer, dtype="uint8")
        return tensor

    def batch_isend_irecv(self, p2p_ops: list[Any]) -> None:
        with gyre.group():
            for op in p2p_ops:
                move = self.comm.send if op.op is dist.isend else self.comm.recv
                move(op.tensor, op.group_peer, dtype="uint8")

    def suspend(self) -> None:
        _groups.suspend(self.comm)

    def resume(self) -> None:
        _groups.resume(self.comm)

    # The CUDA class has its own, which need NCCL.
    broadcast = DeviceCommunicatorBase.broadcast

    def reduce_scatterv_into_output(
        self, input_: Tensor, output: Tensor, dim: int = -1, sizes: list[int] | None = None
    ) -> Tensor:
        return output.copy_(self.reduce_scatterv(input_, dim, sizes))
