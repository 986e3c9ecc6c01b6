"""What PyTorch asks of a group's backend for a device. The group itself does the work."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from gyre.torch._group import ProcessGroupGyre

NAME = "gyre"


@dataclass
class Options:
    """For `pg_options`. A group that is given none has those of the default group.

    A GPU operation that fails holds its stream until an exception has told the caller. After
    `hold` seconds without one it ends with a CUDA error.
    """

    hold: float = 10.0
    # PyTorch reads this from any backend's options.
    _timeout: timedelta | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.hold > 0:
            raise ValueError(f"hold must be more than 0 seconds, not {self.hold}")


class Backend:
    """PyTorch's own class can be extended in Python only from 2.14, and makes each call slower."""

    supports_shrinking = supports_splitting = True
    # Or a batch of host messages would not have a Work for each. _c10d.py batches the GPU's.
    supports_coalescing = False
    supports_time_estimate = _supports_time_estimate = False

    def __init__(self, group: "ProcessGroupGyre") -> None:
        self._group = group

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._group.connect(device)

    def shrink(
        self, exclude: Sequence[int], flags: int = 0, options: object = None
    ) -> "ProcessGroupGyre":
        """For `shrink_group`, whose caller says exactly who goes on."""
        quorum = self._group.size() - len(exclude)
        return self._group.form_smaller(exclude, quorum, bool(flags), options)
