"""Gyre runs a group's collectives in order, so one may use the output of another that is pending.

That must also hold for a tensor that is not contiguous, whose copies lie outside Gyre's order.
"""

from collections.abc import Sequence

import torch

from gyre.torch._calls import Call
from gyre.torch._work import HostWork


def _storages(calls: Sequence[Call]) -> set[int]:
    tensors = (tensor for call in calls for tensor in call.buffers if tensor.numel())
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def _is_capturing(stream: torch.cuda.Stream) -> bool:
    with torch.cuda.stream(stream):
        return bool(torch.cuda.is_current_stream_capturing())


def check_batch(calls: Sequence[Call]) -> None:
    """A batch makes all its copies before its first call."""
    written: set[int] = set()
    for call in calls:
        if written & {tensor.data_ptr() for tensor in call.buffers}:
            raise ValueError("a batch uses a tensor that is not contiguous after writing to it")
        written |= {target.data_ptr() for target, _ in call.copies_out if target.numel()}


class Order:
    """A group's asynchronous calls that nobody has waited for."""

    def __init__(self) -> None:
        # Whether an output may have yet to be copied back.
        self.has_copies = False
        self._collectives: dict[HostWork, None] = {}
        self._copying: set[HostWork] = set()
        self._side_stream: torch.cuda.Stream | None = None
        self._side_stream_copies = False

    def _update(self) -> None:
        self.has_copies = self._side_stream_copies or bool(self._copying)

    def _forget(self, work: HostWork) -> None:
        self._collectives.pop(work, None)
        self._copying.discard(work)
        self._update()

    def add_on_host(self, work: HostWork) -> None:
        for earlier in list(self._collectives):
            if not earlier.settle():  # nor has any later one ended
                break
            self._forget(earlier)
        work.on_end = self._forget
        if not all(call.is_message for call in work.calls):
            self._collectives[work] = None
        if any(call.copies_out for call in work.calls):
            self.settle()
            self._copying.add(work)
            self._update()

    def add_on_gpu(self, calls: Sequence[Call], stream: torch.cuda.Stream) -> None:
        self._side_stream = stream
        self._side_stream_copies |= any(call.copies_out for call in calls)
        self._update()

    def settle(self) -> None:
        """Copies back the outputs of the host's calls that are over."""
        for work in list(self._copying):
            if work.settle():
                self._forget(work)

    def before(self, calls: Sequence[Call], is_async: bool) -> None:
        """Waits for the earlier collectives that must come before or after one of the copies."""
        makes_copies = any(call.copies_in for call in calls)
        if calls[0].device < 0:
            if makes_copies or self._copying:
                self._wait_on_host(_storages(calls), makes_copies)
        elif not is_async and self._side_stream and (makes_copies or self._side_stream_copies):
            current = torch.cuda.current_stream(self._side_stream.device_index)
            if _is_capturing(current) == _is_capturing(self._side_stream):
                current.wait_stream(self._side_stream)
                self._side_stream_copies = False
                self._update()

    def _wait_on_host(self, storages: set[int], makes_copies: bool) -> None:
        for work in list(self._collectives):
            if (makes_copies or work in self._copying) and storages & _storages(work.calls):
                work.wait()
