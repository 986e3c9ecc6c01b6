"""The "gyre" backend of torch.distributed, for CPU and CUDA tensors."""

import torch
import torch.distributed as dist

if torch.__version__ < (2, 11) or not dist.is_available():
    raise ImportError(f"it needs PyTorch 2.11 or later with torch.distributed: {torch.__version__}")

from gyre.torch import _c10d, _dynamo
from gyre.torch._backend import NAME, Options
from gyre.torch._communicators import synchronize
from gyre.torch._group import ProcessGroupGyre, communicator, communicators, create_group
from gyre.torch._recovery import shrink
from gyre.torch._rmsnorm import allreduce_rmsnorm

__all__ = [
    "Options",
    "ProcessGroupGyre",
    "allreduce_rmsnorm",
    "communicator",
    "communicators",
    "register",
    "shrink",
    "synchronize",
]


def register() -> None:
    """Registers the backend. Importing this module does that, so only PyTorch need call it."""
    dist.Backend.register_backend(NAME, create_group, extended_api=True, devices=["cpu", "cuda"])


register()
_c10d.extend()
_dynamo.count_as_process_group(ProcessGroupGyre)
_dynamo.never_trace(ProcessGroupGyre, but=("rank", "size", "name", "getGroupName", "getGroupDesc"))
_dynamo.never_trace(communicator, communicators, create_group, shrink, synchronize)
