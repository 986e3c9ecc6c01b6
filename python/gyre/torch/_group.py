"""The process group. PyTorch calls its methods from Python, and a few of them from C++."""

import contextlib
import dataclasses
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

import gyre
from gyre.torch import _calls
from gyre.torch._backend import NAME, Backend, Options
from gyre.torch._calls import OPS, Call
from gyre.torch._communicators import (
    ID_TAG,
    Communicators,
    all_on_gpus,
    all_open,
    await_event,
    form_by_messages,
    form_by_store,
)
from gyre.torch._errors import backend_error, backend_errors
from gyre.torch._order import Order, check_batch
from gyre.torch._work import GpuWork, HostWork, run

_Opts = TypeVar("_Opts")
_One: TypeAlias = Tensor | Sequence[Tensor]
_Lists: TypeAlias = Sequence[Tensor] | Sequence[Sequence[Tensor]]
_Work: TypeAlias = dist.Work | None

_AllreduceOptions = c10d.AllreduceOptions
_FIELDS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}


def _options(
    kind: type[_Opts], given: tuple[Any, ...], named: dict[str, Any], *names: str
) -> _Opts:
    """PyTorch's methods take an object of options, or else the `names` and a time-out."""
    opts = given[0] if given else named.get("opts")
    if isinstance(opts, kind):
        return opts
    opts = kind()
    for name, value in (dict(zip((*names, "timeout"), given, strict=False)) | named).items():
        if name not in (*names, "timeout"):
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None:
            setattr(opts, _FIELDS[name], value)
    return opts


def _one(tensors: _One) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"a rank gives one tensor, not {len(tensors)}")
    return tensors[0]


def _list(lists: Any) -> list[Tensor]:
    """A list with a tensor for each rank, which may come inside another."""
    return list(lists[0] if len(lists) == 1 and not isinstance(lists[0], Tensor) else lists)


class ProcessGroupGyre(dist.ProcessGroup):
    """What `init_process_group("gyre")` and `new_group` make."""

    def __init__(
        self,
        host: gyre.Communicator,
        name: str,
        store: dist.Store,
        timeout: timedelta,
        options: Options,
    ) -> None:
        super().__init__(host.rank, host.size)
        self._rank, self._size = host.rank, host.size
        self._name, self._description = name, "undefined"
        self._store = store
        self._comms = Communicators(host, name, 0, options.hold)
        self._by_device = self._comms.by_device
        self.options = dataclasses.replace(options)
        self.set_timeout(timeout)
        # The store's host may be among the ranks that are gone.
        self.is_shrunk = False
        # The calls that wait for the end of a batch, and how many more that has, if it is known.
        self._batch: list[tuple[Call, list[Tensor]]] | None = None
        self._batch_left = -1
        self._order = Order()

    # ---- What it is ----

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return self._size

    def name(self) -> str:
        return NAME

    # C++ asks by these names.
    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupName(self, name: str) -> None:
        self._name = name

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    getBackendName = _get_backend_name = name
    group_name, _set_group_name = property(getGroupName), setGroupName
    group_desc, _set_group_desc = property(getGroupDesc), setGroupDesc

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> Any:
        return Backend(self)

    get_backend = _get_backend

    def set_timeout(self, timeout: timedelta) -> None:
        self.options._timeout = timeout
        self._timeout = self._comms.timeout = timeout.total_seconds() or float("inf")

    def _has_hooks(self) -> bool:
        return False

    def _set_sequence_number_for_group(self) -> None:
        """Gyre numbers and compares the collectives itself."""

    # ---- Its life ----

    def connect(self, device: torch.device) -> None:
        self.bound_device_id = device
        if device.type == "cuda":
            with backend_errors:
                self._comms.connect(device.index)

    def _derive(
        self, host: gyre.Communicator, name: str, timeout: timedelta | None, options: object
    ) -> "ProcessGroupGyre":
        group = ProcessGroupGyre(
            host,
            name,
            dist.PrefixStore(f"{name}/", self._store),
            timeout or self.options._timeout or timedelta(),
            options if isinstance(options, Options) else self.options,
        )
        if self.bound_device_id:
            group.connect(self.bound_device_id)
        return group

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "ProcessGroupGyre | None":
        name = group_name or f"{self._name}:split:{ranks}"
        color, key = (ranks[0], ranks.index(self._rank)) if self._rank in ranks else (None, 0)
        with backend_errors:
            host = self._comms.host.split(color, key, timeout=self._timeout)
        if host is None:
            return None
        group = self._derive(host, name, timeout, opts)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    def form_smaller(
        self, exclude: Sequence[int], quorum: int | None, abort: bool, options: object = None
    ) -> "ProcessGroupGyre":
        """A group of the ranks that are left. PyTorch does not know it yet.

        After a failure, ranks may be waiting for this one in any group that the shrink ends.
        """
        ending = all_open() if self is dist.group.WORLD else self._comms.all()
        if abort or any(comm.error for comm in ending):
            for comm in ending:
                comm.abort("the job shrinks")
        with backend_errors:
            host = self._comms.host.shrink(exclude=exclude, quorum=quorum, timeout=self._timeout)
        group = self._derive(host, f"{self._name}:shrunk", None, options)
        group.setGroupDesc(self._description)
        group.is_shrunk = True
        return group

    def abort(self) -> None:
        self._comms.abort()
        self.shutdown()

    def shutdown(self) -> None:
        self._order = Order()
        self._comms.close()

    # ---- Running calls ----

    def _start(self, calls: list[Call], outputs: list[Tensor], timeout: float) -> dist.Work:
        device = calls[0].device
        comm = self._comms.for_device(device)
        self._prepare(calls, is_async=True)
        if device >= 0:
            self._order.add_on_gpu(calls, stream := self._comms.stream())
            return GpuWork(comm, calls, outputs, timeout, stream)
        self._order.add_on_host(work := HostWork(comm, calls, outputs, timeout))
        return work

    def _prepare(self, calls: list[Call], is_async: bool) -> None:
        """Messages have no place in the order of the collectives."""
        has_copies = self._order.has_copies or any(call.copies_in for call in calls)
        if has_copies and (collectives := [call for call in calls if not call.is_message]):
            check_batch(collectives)
            self._order.before(collectives, is_async)

    def _run(self, calls: list[Call], outputs: list[Tensor], opts: Any) -> _Work:
        """There is no Work for a call that is over, or on the current stream, or in a batch."""
        if not calls:
            raise ValueError("the list of tensors is empty")
        if self._batch_left > 0:  # an exception has cut a batch of messages short
            self._batch, self._batch_left = None, -1
        if self._batch is not None:
            self._batch += [(call, outputs if call is calls[0] else []) for call in calls]
            return None
        try:
            if opts.asyncOp:
                return self._start(calls, outputs, self._timeout_of(opts))
            self._prepare(calls, is_async=False)
            run(self._comms.for_device(calls[0].device), calls, self._timeout_of(opts))
        except gyre.Error as error:
            raise backend_error(error) from None
        return None

    def _run_now(self, call: Call, timeout: float | None = None) -> None:
        with backend_errors:
            run(self._comms.for_device(call.device), [call], timeout or self._timeout)

    def _timeout_of(self, opts: Any) -> float:
        seconds: float = opts.timeout.total_seconds()
        return seconds if seconds > 0 else self._timeout

    def expect_messages(self, count: int) -> None:
        """Starts a batch that ends by itself, unless it is part of a larger one."""
        if self._batch is None or self._batch_left > 0:
            self._batch, self._batch_left = [], count

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch, self._batch_left = [], -1

    def _end_coalescing(self, device: torch.device | None = None) -> dist.Work:
        batch, self._batch = self._batch or [], None
        outputs = [output for _, some in batch for output in some]
        if not batch:
            return HostWork(self._comms.host, [], [], self._timeout)
        if len({call.device for call, _ in batch}) > 1:
            raise ValueError("the tensors of a batch must be on one device")
        with backend_errors:
            return self._start([call for call, _ in batch], outputs, self._timeout)

    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing

    # ---- Collectives ----

    def allreduce(self, tensors: _One, opts: Any = None, *given: Any, **named: Any) -> _Work:
        if type(opts) is _AllreduceOptions and not (opts.asyncOp or self._order.has_copies):
            # A short way for the commonest call. What it cannot take is refused untouched.
            try:
                (x,) = tensors
                if type(x) is Tensor:
                    self._by_device[x.get_device()].allreduce(
                        x, op=OPS[hash(opts.reduceOp)], timeout=self._timeout
                    )
                    return None
            except (KeyError, TypeError, ValueError, RuntimeError) as error:
                if isinstance(error, gyre.Error) and not isinstance(error, ValueError):
                    raise backend_error(error) from None
        opts, x = _options(_AllreduceOptions, (opts, *given), named, "op"), _one(tensors)
        if x.is_sparse:
            return self._allreduce_sparse(x, opts)
        return self._run([_calls.allreduce(x, opts.reduceOp)], [x], opts)

    def _allreduce_sparse(self, x: Tensor, opts: c10d.AllreduceOptions) -> _Work:
        """For the gradients of sparse embeddings. It blocks, as it must learn the sizes."""
        if opts.reduceOp != dist.ReduceOp.SUM:
            raise ValueError("sparse tensors can only be summed")
        own = x.detach().coalesce()
        counts = torch.empty(self._size, dtype=torch.int64, device=x.device)
        self._run_now(_calls.allgather(counts, counts.new_tensor([own._nnz()])))
        parts = []
        for mine in own.indices().t(), own.values():
            parts.append(mine.new_empty(int(counts.sum()), *mine.shape[1:]))
            blocks = parts[-1].split(counts.tolist())
            self._run_now(_calls.allgather_list(blocks, mine))
        total = torch.sparse_coo_tensor(parts[0].t(), parts[1], x.shape, check_invariants=True)
        with torch.no_grad():
            x.copy_(total.coalesce())
        return HostWork(self._comms.host, [], [x], self._timeout)

    def allreduce_coalesced(self, tensors: Sequence[Tensor], *given: Any, **named: Any) -> _Work:
        opts = _options(c10d.AllreduceCoalescedOptions, given, named)
        return self._run([_calls.allreduce(x, opts.reduceOp) for x in tensors], [*tensors], opts)

    def reduce(self, tensors: _One, *given: Any, **named: Any) -> _Work:
        opts, x = _options(c10d.ReduceOptions, given, named, "root", "op"), _one(tensors)
        return self._run([_calls.reduce(x, opts.reduceOp, opts.rootRank, self._rank)], [x], opts)

    def broadcast(self, tensors: _One, *given: Any, **named: Any) -> _Work:
        opts, x = _options(c10d.BroadcastOptions, given, named, "root"), _one(tensors)
        return self._run([_calls.broadcast(x, opts.rootRank, self._rank)], [x], opts)

    def allgather(self, outputs: _Lists, inputs: _One, *given: Any, **named: Any) -> _Work:
        opts, outs = _options(c10d.AllgatherOptions, given, named), _list(outputs)
        return self._run([_calls.allgather_list(outs, _one(inputs))], outs, opts)

    def allgather_coalesced(
        self,
        outputs: Sequence[Sequence[Tensor]],
        inputs: Sequence[Tensor],
        *given: Any,
        **named: Any,
    ) -> _Work:
        """`outputs` has a list for each rank, which is like that rank's `inputs`."""
        calls = [_calls.allgather_list(outs, x) for x, *outs in zip(inputs, *outputs, strict=True)]
        opts = _options(c10d.AllgatherOptions, given, named)
        return self._run(calls, [out for outs in outputs for out in outs], opts)

    def all_gather_single(self, out: Tensor, x: Tensor, *given: Any, **named: Any) -> _Work:
        opts = _options(c10d.AllgatherOptions, given, named)
        return self._run([_calls.allgather(out, x)], [out], opts)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], *given: Any, **named: Any
    ) -> _Work:
        calls = [_calls.allgather(out, x) for out, x in zip(outputs, inputs, strict=True)]
        return self._run(calls, [*outputs], _options(c10d.AllgatherOptions, given, named))

    def gather(self, outputs: _Lists, inputs: _One, *given: Any, **named: Any) -> _Work:
        opts, outs = _options(c10d.GatherOptions, given, named, "root"), _list(outputs)
        call = _calls.gather_list(outs, _one(inputs), opts.rootRank, self._rank, self._size)
        return self._run([call], outs, opts)

    def gather_single(self, out: Tensor, x: Tensor, *given: Any, **named: Any) -> _Work:
        opts = _options(c10d.GatherOptions, given, named, "root")
        return self._run([_calls.gather(out, x, opts.rootRank, self._rank)], [out], opts)

    def scatter(self, outputs: _One, inputs: _Lists, *given: Any, **named: Any) -> _Work:
        opts, out = _options(c10d.ScatterOptions, given, named, "root"), _one(outputs)
        call = _calls.scatter_list(out, _list(inputs), opts.rootRank, self._rank, self._size)
        return self._run([call], [out], opts)

    def reduce_scatter(self, outputs: _One, inputs: _Lists, *given: Any, **named: Any) -> _Work:
        opts, out = _options(c10d.ReduceScatterOptions, given, named, "op"), _one(outputs)
        call = _calls.reducescatter_list(out, _list(inputs), opts.reduceOp)
        return self._run([call], [out], opts)

    def reduce_scatter_single(self, out: Tensor, x: Tensor, *given: Any, **named: Any) -> _Work:
        opts = _options(c10d.ReduceScatterOptions, given, named)
        return self._run([_calls.reducescatter(out, x, opts.reduceOp)], [out], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], *given: Any, **named: Any
    ) -> _Work:
        opts = _options(c10d.ReduceScatterOptions, given, named)
        pairs = zip(outputs, inputs, strict=True)
        calls = [_calls.reducescatter(out, x, opts.reduceOp) for out, x in pairs]
        return self._run(calls, [*outputs], opts)

    def all_to_all_single(
        self,
        out: Tensor,
        x: Tensor,
        out_rows: Sequence[int],
        rows: Sequence[int],
        *given: Any,
        **named: Any,
    ) -> _Work:
        opts = _options(c10d.AllToAllOptions, given, named)
        return self._run([_calls.alltoall(out, x, out_rows, rows, self._size)], [out], opts)

    def alltoall(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], *given: Any, **named: Any
    ) -> _Work:
        opts = _options(c10d.AllToAllOptions, given, named)
        call = _calls.alltoall_list(outputs, inputs, self._rank, self._size)
        return self._run([call], [*outputs], opts)

    # Their older names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, *given: Any, **named: Any) -> _Work:
        """As with NCCL, a rank enters it when its GPU has run what came before."""
        opts = _options(c10d.BarrierOptions, given, named)
        if self._comms.gpu is not None:
            for stream in torch.cuda.current_stream(self._comms.gpu), self._comms.stream():
                await_event(stream.record_event(), all_on_gpus(), self._timeout_of(opts))
        work = self._run([_calls.barrier()], [], opts)
        self._order.settle()
        return work

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Any barrier that times out names the ranks that are missing."""
        self._run_now(_calls.barrier(), timeout.total_seconds() if timeout else None)

    # ---- Messages ----

    def _message(self, method: str, tensors: _One, peer: int, tag: int) -> _Work:
        try:
            x = _one(tensors)
            if not 0 <= tag < ID_TAG:
                raise ValueError(f"a tag is from 0 to {ID_TAG - 1}, not {tag}")
            if not (0 <= peer < self._size or (peer == gyre.ANY_PEER and x.is_cpu)):
                raise ValueError(
                    "a receive from any source needs a CPU tensor"
                    if peer == gyre.ANY_PEER
                    else f"the peer is {peer}, but the group has {self._size} ranks"
                )
            call = _calls.message(method, x, peer, tag)
        except BaseException:
            self._batch = None
            raise
        if self._batch is not None:
            self._batch.append((call, [x]))
            self._batch_left -= 1
            return self._end_coalescing() if self._batch_left == 0 else None
        with backend_errors:
            if call.device < 0:
                return self._start([call], [x], self._timeout)
            comm, call.keywords["peer"] = self._comms.for_message(call.device, peer)
            return GpuWork(comm, [call], [x], self._timeout, self._comms.stream((method, peer)))

    def send(self, tensors: _One, dstRank: int, tag: int = 0) -> _Work:
        return self._message("send", tensors, dstRank, tag)

    def recv(self, tensors: _One, srcRank: int, tag: int = 0) -> _Work:
        return self._message("recv", tensors, srcRank, tag)

    def recv_anysource(self, tensors: _One, tag: int = 0) -> _Work:
        return self._message("recv", tensors, gyre.ANY_PEER, tag)

    recvAnysource = recv_anysource


def _uncount_group() -> None:
    """PyTorch puts its count of groups in the store's keys, and counts those that failed to form.
    Ranks that had failed a different number of times would never meet."""
    dist.distributed_c10d._world.group_count -= 1


def create_group(given: Any, options: object) -> ProcessGroupGyre:
    """PyTorch's creator of backends, in its extended form."""
    world = dist.group.WORLD
    if not isinstance(options, Options):
        options = world.options if isinstance(world, ProcessGroupGyre) else Options()
    name = f"group {given.group_id}" if world else "world"
    timeout = given.timeout.total_seconds() or float("inf")
    with backend_errors, contextlib.ExitStack() as on_failure:
        if not world:
            on_failure.callback(_uncount_group)
        if isinstance(world, ProcessGroupGyre) and world.is_shrunk:
            host = form_by_messages(world._comms.host, given.global_ranks_in_group, name, timeout)
        else:
            host = form_by_store(given.store, given.group_rank, given.group_size, name, timeout)
        on_failure.pop_all()
    return ProcessGroupGyre(host, name, given.store, given.timeout, options)


def find_group(group: dist.ProcessGroup | None) -> ProcessGroupGyre:
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, ProcessGroupGyre):
        raise TypeError(f'{group!r} is not a group of the "{NAME}" backend with this rank in it')
    return group


def communicator(
    group: dist.ProcessGroup | None = None, device: torch.device | str | int = "cpu"
) -> gyre.Communicator:
    """The communicator that carries a group's tensors on `device`. The group closes it.

    If the group has yet to use the GPU, all its ranks call this.
    """
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"Gyre takes CPU and CUDA tensors, not those on {device}")
    index = -1 if device.type == "cpu" else device.index
    with backend_errors:
        return find_group(group)._comms.for_device(
            torch.cuda.current_device() if index is None else index
        )


def communicators(group: dist.ProcessGroup | None = None) -> list[gyre.Communicator]:
    """Those that a group has formed, or else all groups, in the order of their creation."""
    return (
        all_open()
        if group is None
        else [c for c in all_open() if c in find_group(group)._comms.all()]
    )
