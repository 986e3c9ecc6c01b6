"""The communicators of a process group: how they form and end, and waiting for their streams."""

import contextlib
import os
import time
from collections.abc import Sequence

import torch
import torch.distributed as dist

import gyre
from gyre.torch import _reclaimer
from gyre.torch._errors import backend_errors

# The highest tag carries the ids of new communicators.
ID_TAG = 2**31 - 1
_NAME_BYTES = 63
_STORE_KEY = "gyre/id"
_POLL_SECONDS = 0.05

# The open communicators of all groups, in the order of their creation.
_open: dict[gyre.Communicator, None] = {}
# The invitations that have failed. A retry may find one before rank 0 has taken it away.
_failed: set[bytes] = set()


def all_open() -> list[gyre.Communicator]:
    return list(_open)


def all_on_gpus() -> list[gyre.Communicator]:
    return [comm for comm in all_open() if comm.gpu is not None]


def _invite(name: str) -> bytes:
    """What the other ranks need to join: the name, of which they may have another, and an id."""
    return name.encode()[:_NAME_BYTES].decode(errors="ignore").encode() + b"\0" + gyre.create_id()


def _join(
    invitation: bytes,
    rank: int,
    size: int,
    timeout: float,
    gpu: int | bool = False,
    hold: float = 0,
) -> gyre.Communicator:
    name, _, secret = invitation.partition(b"\0")
    return gyre.Communicator(
        rank, size, id=secret, name=name.decode(), gpu=gpu, hold=hold, timeout=timeout
    )


def form_by_store(
    store: dist.Store, rank: int, size: int, name: str, timeout: float
) -> gyre.Communicator:
    """The id stays in the store until rank 0's attempt is over. If that rank was killed, as before
    one of torchrun's restarts, it leaves an id that leads nowhere, until its successor replaces it.
    """
    if rank == 0:
        store.set(_STORE_KEY, invitation := _invite(name))
        try:
            comm = _join(invitation, rank, size, timeout)
        finally:
            store.delete_key(_STORE_KEY)
    else:
        comm = _join_by_store(store, rank, size, timeout)
    comm.barrier(timeout=timeout)  # no rank starts another group while the id is there
    return comm


def _join_by_store(store: dist.Store, rank: int, size: int, timeout: float) -> gyre.Communicator:
    deadline = time.monotonic() + timeout
    failure: gyre.Error = gyre.TimeoutError(f"rank 0 has not tried again in {timeout:g} s", 0)
    while True:
        # A store gives no bytes for a key that is deleted between its wait and its read.
        while not (invitation := store.get(_STORE_KEY)) or invitation in _failed:
            if time.monotonic() > deadline:
                raise failure
            time.sleep(_POLL_SECONDS)
        try:
            return _join(invitation, rank, size, timeout)
        except gyre.Error as error:
            _failed.add(invitation)
            if not (isinstance(error, gyre.PeerLostError) and error.rank == rank):
                raise  # it reached rank 0, so the id was good
            failure = error


def form_by_messages(
    parent: gyre.Communicator,
    members: Sequence[int],
    name: str,
    timeout: float,
    gpu: int | bool = False,
    hold: float = 0,
) -> gyre.Communicator:
    """Only the `members`, which are ranks of `parent`, take part."""
    if parent.rank == members[0]:
        invitation = _invite(name)
        for peer in members[1:]:
            parent.send(invitation, peer, ID_TAG, timeout=timeout)
    else:
        invitation = parent.recv_bytes(members[0], ID_TAG, timeout=timeout)
    return _join(invitation, members.index(parent.rank), len(members), timeout, gpu, hold)


class Communicators:
    """A group has one for the host, and forms one for its GPU when it learns which that is.

    Unless all ranks named their GPU at the start, a message cannot wait for the ranks that it does
    not concern. So it goes by a further communicator, for its pair of ranks.
    """

    def __init__(self, host: gyre.Communicator, name: str, timeout: float, hold: float) -> None:
        self.host = host
        self.name = name
        self.timeout = timeout
        self.hold = hold
        # By Tensor.get_device(), which is -1 on the host.
        self.by_device = {-1: host}
        self.gpu: int | None = None
        self.is_eager = False
        self._by_peer: dict[int, gyre.Communicator] = {}
        self._streams: dict[object, torch.cuda.Stream] = {}
        _open[host] = None

    def all(self) -> list[gyre.Communicator]:
        return [*self.by_device.values(), *self._by_peer.values()]

    def _use_gpu(self, gpu: int) -> None:
        if self.gpu not in (None, gpu):
            raise ValueError(
                f'this rank of "{self.name}" works on cuda:{self.gpu}, not on cuda:{gpu}'
            )
        self.gpu = gpu

    def _form(self, members: Sequence[int], name: str) -> gyre.Communicator:
        assert self.gpu is not None
        if torch.cuda.is_current_stream_capturing():
            raise gyre.UsageError(
                f'the first CUDA call on "{self.name}" cannot be captured: make one before the '
                "capture, or give init_process_group a device_id"
            )
        comm = form_by_messages(self.host, members, name, self.timeout, self.gpu, self.hold)
        _open[comm] = None
        _reclaimer.start()
        return comm

    def for_device(self, index: int) -> gyre.Communicator:
        if index not in self.by_device:
            self._use_gpu(index)
            self.by_device[index] = self._form(range(self.host.size), self.name)
        return self.by_device[index]

    def connect(self, gpu: int) -> None:
        self.for_device(gpu)
        self.is_eager = True

    def for_message(self, gpu: int, peer: int) -> tuple[gyre.Communicator, int]:
        """A communicator for a GPU message, and the peer's rank in that."""
        if self.is_eager or self.host.size <= 2:
            return self.for_device(gpu), peer
        self._use_gpu(gpu)
        members = sorted({self.host.rank, peer})
        if peer not in self._by_peer:
            name = f"ranks {members[0]} and {members[-1]} of {self.name}"
            self._by_peer[peer] = self._form(members, name)
        return self._by_peer[peer], members.index(peer)

    def stream(self, purpose: object = None) -> torch.cuda.Stream:
        """A side stream, for operations that must not hold up the caller's or each other."""
        if purpose not in self._streams:
            self._streams[purpose] = torch.cuda.Stream(self.gpu, priority=-1)
        return self._streams[purpose]

    def abort(self, cause: str | None = None) -> None:
        for comm in self.all():
            if not comm.closed:
                comm.abort(cause)

    def close(self) -> None:
        """Closes all, even if one raises."""
        with backend_errors, contextlib.ExitStack() as stack:
            for comm in self.all():
                _open.pop(comm, None)
                stack.callback(comm.close)
            if not all_on_gpus():
                _reclaimer.stop()


def await_event(
    event: torch.cuda.Event, watched: Sequence[gyre.Communicator], timeout: float = float("inf")
) -> None:
    """It spins, as CUDA's own wait does. That would sit out the hold of a failed operation."""
    deadline = time.monotonic() + timeout
    while True:
        is_over = event.query()
        failed = [comm for comm in watched if comm.error]
        for comm in failed[1:]:
            comm.abort()
        if failed:
            with backend_errors:
                failed[0].check()
        if is_over:
            return
        if time.monotonic() > deadline:
            with backend_errors:
                raise gyre.TimeoutError(f"the GPU's work has not ended after {timeout:g} s")
        os.sched_yield()


def synchronize(work: torch.cuda.Stream | torch.cuda.Event | None = None) -> None:
    """Waits for an event, or for a stream (by default the current one) to run what it holds now.

    If a group's GPU communicator fails meanwhile, or has failed, it raises the cause at once and
    releases the streams. The CUDA context stays usable.
    """
    if not torch.cuda.is_initialized():
        return
    if work is None:
        work = torch.cuda.current_stream()
    event = work.record_event() if isinstance(work, torch.Stream) else work
    await_event(event, all_on_gpus())


os.register_at_fork(after_in_child=_open.clear)
