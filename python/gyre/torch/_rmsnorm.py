"""The operator torch.ops.gyre.allreduce_rmsnorm."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _resolve_process_group

import gyre
from gyre.torch._dynamo import never_trace
from gyre.torch._errors import backend_error
from gyre.torch._group import find_group

_library = torch.library.Library("gyre", "FRAGMENT")
_library.define(
    "allreduce_rmsnorm(Tensor x, Tensor residual, Tensor weight, float eps, str group_name)"
    " -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)


def _make_outputs(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, group_name: str
) -> tuple[Tensor, Tensor]:
    if residual.shape != x.shape or weight.shape != x.shape[-1:]:
        raise ValueError(
            f"x is {list(x.shape)}, so the residual must be that and the weight one row, "
            f"not {list(residual.shape)} and {list(weight.shape)}"
        )
    dense = torch.contiguous_format
    return torch.empty_like(x, memory_format=dense), torch.empty_like(x, memory_format=dense)


def _forward(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, group_name: Any
) -> tuple[Tensor, Tensor]:
    group = find_group(_resolve_process_group(group_name))
    outputs = _make_outputs(x, residual, weight, eps, group_name)
    inputs = x.contiguous(), residual.contiguous(), weight.contiguous()
    try:
        comm = group._comms.for_device(x.get_device())
        comm.allreduce_rmsnorm(*inputs, eps, *outputs, timeout=group._timeout)
    except gyre.Error as error:
        raise backend_error(error) from None
    return outputs


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, _, weight, ctx.eps, ctx.group_name = inputs
    ctx.save_for_backward(output[1], weight)


def _backward(ctx: Any, of_out: Tensor, of_sum: Tensor) -> tuple[Tensor | None, ...]:
    """As for PyTorch's functional all-reduce, the loss is the sum of all ranks' losses."""
    total, weight = ctx.saved_tensors
    scale = torch.rsqrt(total.float().square().mean(-1, keepdim=True) + ctx.eps)
    normed, of_normed = total * scale, of_out.float() * weight
    along = (of_normed * normed).mean(-1, keepdim=True)
    of_residual = ((of_normed - normed * along) * scale + of_sum).to(total.dtype)
    of_weight = (of_out * normed).reshape(-1, *weight.shape).sum(0).to(weight.dtype)
    functional = torch.ops._c10d_functional
    of_x = functional.wait_tensor(functional.all_reduce(of_residual, "sum", ctx.group_name))
    return of_x, of_residual, of_weight, None, None


never_trace(_forward)
for _device in "CPU", "CUDA":
    _library.impl("allreduce_rmsnorm", _forward, _device)
torch.library.register_fake("gyre::allreduce_rmsnorm", _make_outputs, lib=_library)
torch.library.register_autograd(
    "gyre::allreduce_rmsnorm", _backward, setup_context=_save, lib=_library
)


def allreduce_rmsnorm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    group: dist.ProcessGroup | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns (out, new_residual): the sum of all ranks' `x` plus `residual`, and its RMSNorm."""
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    outputs: tuple[Tensor, Tensor] = torch.ops.gyre.allreduce_rmsnorm(
        x, residual, weight, eps, group.group_name
    )
    return outputs
