"""The places where PyTorch takes for granted that a group is of its own C++ class.

Each wrapper here acts on Gyre's groups, and passes all others on.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from gyre.torch import _recovery
from gyre.torch._backend import Backend
from gyre.torch._dynamo import never_trace
from gyre.torch._group import ProcessGroupGyre

_Function = Callable[..., Any]


def _wrap(name: str, wrapper: _Function) -> None:
    """PyTorch's public functions look these helpers up at each call, however they were imported."""
    original = getattr(c10d, name, None)
    if original:
        never_trace(wrapper)
        setattr(c10d, name, functools.wraps(original)(functools.partial(wrapper, original)))


def _finalize_shrunk_group(
    original: _Function, info: dict[str, Any], excluded: object, new: object, *more: object
) -> object:
    """PyTorch would put the new backend in a C++ group, for one device, with the old store."""
    if isinstance(new, ProcessGroupGyre):
        return _recovery.replace(info["process_group"], new)
    return original(info, excluded, new, *more)


def _get_split_source(original: _Function, *args: object) -> object:
    """Some releases would offer Gyre's default group to a new NCCL group as its parent."""
    source = original(*args)
    return None if isinstance(source, Backend) else source


def _maybe_attach_flight_recorder(original: _Function, group: object, *more: object) -> None:
    """It needs a C++ backend."""
    if not isinstance(group, ProcessGroupGyre):
        original(group, *more)


def _check_p2p_op_list(original: _Function, ops: list[dist.P2POp]) -> None:
    """Tells the group of a batch. Some releases would start its messages one by one."""
    original(ops)
    if isinstance(ops[0].group, ProcessGroupGyre) and ops[0].tensor.is_cuda:
        ops[0].group.expect_messages(len(ops))


def _route_all_gather_out() -> torch.library.Library:
    """Compiled graphs use this operator, which some releases cannot pass to a Python group."""
    operator = torch.ops._c10d_functional.all_gather_into_tensor_out.default

    def all_gather(x: Tensor, size: int, name: Any, *, out: Tensor) -> Tensor:
        group = c10d._resolve_process_group(name)
        if isinstance(group, ProcessGroupGyre):
            torch._C._distributed_c10d._register_work(out, group.all_gather_single(out, x))
        else:
            operator._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, x, size, name, out=out)
        return out

    never_trace(all_gather)
    library = torch.library.Library("_c10d_functional", "IMPL")
    for device in "CPU", "CUDA":
        library.impl(operator, all_gather, device)
    return library


_libraries: list[torch.library.Library] = []


def extend() -> None:
    _wrap("_finalize_shrunk_group", _finalize_shrunk_group)
    _wrap("_get_split_source", _get_split_source)
    _wrap("_maybe_attach_flight_recorder", _maybe_attach_flight_recorder)
    _wrap("_check_p2p_op_list", _check_p2p_op_list)
    if torch.__version__ < (2, 14):
        _libraries.append(_route_all_gather_out())
