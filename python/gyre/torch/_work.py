"""Operations in flight, as PyTorch's Work: the progress thread's, and a side stream's."""

import atexit
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import gyre
from gyre.torch._calls import Call
from gyre.torch._communicators import await_event
from gyre.torch._dynamo import never_trace
from gyre.torch._errors import backend_error, backend_errors


def run(comm: gyre.Communicator, calls: Sequence[Call], timeout: float) -> None:
    """Runs host calls to their end, or enqueues GPU calls on the current stream."""
    if len(calls) == 1:
        calls[0].make(comm, timeout)
    else:
        with gyre.group():
            for call in calls:
                call.make(comm, timeout)
    for call in calls:
        call.finish()


class _Work(dist.Work):
    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def result(self) -> list[Tensor]:
        return self._outputs

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()


class HostWork(_Work):
    """As in Gloo, a message's time runs from the wait: a receive may be posted long before."""

    def __init__(
        self, comm: gyre.Communicator, calls: Sequence[Call], outputs: list[Tensor], timeout: float
    ) -> None:
        super().__init__(outputs)
        self.calls = calls
        self.on_end: Callable[[HostWork], None] | None = None
        self._timeout = timeout
        self._lock = threading.Lock()
        self._future: Future[list[Tensor]] | None = None
        self._unfinished = list(calls)
        self._requests: list[tuple[Call, gyre.Request[Any]]] = []
        for call in calls:
            limit = math.inf if call.is_message else timeout
            self._requests.append((call, call.make(comm, limit, "_async")))

    def _await_message(self, call: Call, request: gyre.Request[Any], seconds: float) -> None:
        try:
            request.wait(seconds)
        except gyre.Error:
            raise
        except TimeoutError:
            request.cancel()
            try:
                request.wait()
            except gyre.CancelledError:
                peer = call.keywords["peer"]
                rank = None if peer == gyre.ANY_PEER else peer
                whom = "any rank" if rank is None else f"rank {rank}"
                message = f"a {call.method} has waited {seconds:g} s for {whom}"
                raise gyre.TimeoutError(message, rank) from None

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else None
        with backend_errors:
            for call, request in self._requests:
                if call.is_message:
                    self._await_message(call, request, seconds or self._timeout)
                    continue
                try:
                    request.wait(seconds)
                except gyre.Error:
                    raise
                except TimeoutError:
                    message = f"the {call.method} has not ended after {seconds:g} s, and goes on"
                    raise gyre.TimeoutError(message) from None
        with self._lock:
            while self._unfinished:
                self._unfinished.pop(0).finish()
        if self.on_end:
            self.on_end(self)
        return True

    def _is_over(self) -> bool:
        return all(request.done() for _, request in self._requests)

    def is_completed(self) -> bool:
        """A failure raises, as a caller that polls would go on to use the result."""
        return self._is_over() and self.wait()

    def exception(self) -> gyre.Error | None:
        try:
            self.is_completed()
        except gyre.Error as error:
            return error
        return None

    def settle(self) -> bool:
        """Makes the copies that follow the operation, if that is over, and says whether it is."""
        return self._is_over() and (self.exception() is not None or self.wait())

    def source_rank(self) -> int:
        peer = self._requests[0][1].peer
        if peer is None:
            raise RuntimeError("only a receive that has completed has a source rank")
        return peer

    _source_rank = source_rank

    def _wait_as_callback(self, _: object) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[list[Tensor]]:
        """Only a callback that raises gives a future an error that C++, and so DDP, can see."""
        if self._future is None:
            start: Future[None] = Future()
            self._future = start.then(self._wait_as_callback)
            if self._is_over():
                start.set_result(None)
            else:
                # A thread each, since one future's callbacks may wait for another future.
                waiter = threading.Thread(target=start.set_result, args=(None,), daemon=True)
                _waiters[waiter] = [request for _, request in self._requests]
                waiter.start()
        return self._future


_waiters: weakref.WeakKeyDictionary[threading.Thread, list[gyre.Request[Any]]] = (
    weakref.WeakKeyDictionary()
)


@atexit.register
def _end_waiters() -> None:
    """A thread that is inside PyTorch when Python ends would abort the process."""
    for waiter, requests in list(_waiters.items()):
        if waiter.is_alive():
            for request in requests:
                request.cancel()
            waiter.join()


class GpuWork(_Work):
    """As in NCCL, a wait holds up the current stream, and blocks only if it has a time-out."""

    def __init__(
        self,
        comm: gyre.Communicator,
        calls: Sequence[Call],
        outputs: list[Tensor],
        timeout: float,
        stream: torch.cuda.Stream,
    ) -> None:
        super().__init__(outputs)
        self._comm = comm
        self._stream = stream
        # PyTorch's allocator would hand their memory out again while the side stream uses it.
        self._buffers = [buffer for call in calls for buffer in call.buffers]
        stream.wait_stream(torch.cuda.current_stream(stream.device_index))
        with torch.cuda.stream(stream):
            run(comm, calls, timeout)
        self._event = stream.record_event()

    def __del__(self) -> None:
        for buffer in self._buffers:
            if buffer.is_cuda:
                buffer.record_stream(self._stream)

    def _check(self) -> None:
        if not self._comm.closed:
            with backend_errors:
                self._comm.check()

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._check()
        if timeout and not self._comm.closed:
            await_event(self._event, [self._comm], timeout.total_seconds())
        self._event.wait(torch.cuda.current_stream(self._stream.device_index))
        self._buffers = []
        return True

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        is_over: bool = self._event.query()
        self._check()
        return is_over

    def exception(self) -> gyre.Error | None:
        error = None if self._comm.closed else self._comm.error
        return error and backend_error(error)

    def get_future(self) -> Future[list[Tensor]]:
        """It is complete at once, and makes its users' streams wait for the side stream."""
        self._check()
        future: Future[list[Tensor]] = Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._outputs)
        return future


never_trace(_Work, HostWork, GpuWork)
