"""The C extension. Its docstrings and signatures are made from this file."""

from collections.abc import Callable, Generator, Sequence
from types import TracebackType
from typing import Any, Generic, Literal, TypeAlias, TypeVar, final

from typing_extensions import Self

from gyre._errors import Error
from gyre._records import Counters, Fact, GpuMemory, Received

_T_co = TypeVar("_T_co", covariant=True)

# Contiguous memory with DLPack or the buffer protocol: PyTorch, CuPy, NumPy, bytes.
_Buffer: TypeAlias = Any
# A cudaStream_t as an int, a stream of PyTorch or CuPy, or a GPU buffer for its current stream.
_Stream: TypeAlias = Any
# A name such as "bfloat16", or a dtype of PyTorch, NumPy or CuPy.
_DType: TypeAlias = Any
_Op: TypeAlias = Literal["sum", "prod", "max", "min", "avg", "and", "or", "xor"]
_Sizes: TypeAlias = Sequence[int] | None
_Indices: TypeAlias = Sequence[int] | _Buffer | None
_Blocks: TypeAlias = Sequence[tuple[int, int, int]] | _Buffer | None

ANY_PEER: int
ANY_RANK: int
MAX_BLOCKS: int
MAX_NOTICE: int
__version__: str

@final
class Request(Generic[_T_co]):
    """An operation in flight, as every `_async` call returns it. Await it or wait for it.

    It keeps the operation's buffers alive until completion, even if it is dropped. Cancelling a
    task that awaits it cancels a host receive, a watch or a synchronisation, and loses no message.
    Any other operation goes on, since the other ranks count on it.
    """

    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def wait(self, timeout: float | None = None) -> _T_co:
        """Returns the result, or raises the failure. It may be called again.

        After `timeout` seconds it raises the built-in TimeoutError, and the operation goes on, as
        it does after Ctrl-C.
        """
    def done(self) -> bool:
        """Whether the operation has completed. It does not block."""
    def cancel(self) -> None:
        """Asks that the operation end early. Only a host receive, a watch and a synchronisation end
        alone: cancelling anything else fails the communicator on every rank.
        """
    def add_done_callback(self, callback: Callable[[Self], object], /) -> None:
        """Calls `callback(request)` on the thread that sees the completion first, in `wait`, `done`
        or `drain`; or at once, if one has.
        """
    def _abandon(self) -> bool:
        """Cancels it if it ends alone, and says whether it does. A message is put back."""
    @property
    def peer(self) -> int | None:
        """Once complete: the sender of a message, or the rank at fault."""

@final
class Memory:
    """Zeroed memory from `Communicator.alloc`, which is freed when its last view is.

    View it with `torch.from_dlpack`, `cupy.from_dlpack`, `numpy.from_dlpack` or `memoryview`. GPU
    memory goes later, as kernels may still use it: in `alloc`, `close` or `release_mappings`.
    """

    @property
    def address(self) -> int:
        """Where it starts."""
    @property
    def nbytes(self) -> int:
        """Its length."""
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule."""
    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's device type and number."""

@final
class MoE:
    """The dispatch and the combine of a mixture of experts, from `Communicator.moe`.

    It serves one dispatch at a time, and then at most one combine of it. Counts and tables are
    int32 buffers on the tokens' device. It is freed as its `buffer` is, so keep it for as long as a
    graph uses it.
    """

    @property
    def capacity(self) -> int:
        """The rows that this rank's experts have together."""
    @property
    def local_experts(self) -> int:
        """How many slots for experts each rank has."""
    @property
    def buffer(self) -> Memory:
        """Room for the results, [capacity, hidden], from which a combine needs no copy within a
        host. Write to it only between a dispatch and its combine.
        """
    def dispatch(
        self,
        x: _Buffer,
        ids: _Buffer,
        out: _Buffer,
        counts: _Buffer,
        *,
        scales: _Buffer = None,
        live_count: _Buffer = None,
        placement: _Buffer = None,
        rank_map: _Buffer = None,
        out_scales: _Buffer = None,
        offsets: _Buffer = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> tuple[Any, Any]:
        """Takes each row of `x` to the experts that its row of `ids` names; -1 names none. `out`
        gets this rank's experts' rows, `counts` how many each has, and `offsets` where they begin
        and end. Returns (out, counts).

        Tokens from `live_count[0]` on go nowhere. `placement` gives each expert's slot, and
        `rank_map` each rank's number in this communicator; -1 masks either out.
        """
    def dispatch_async(
        self,
        x: _Buffer,
        ids: _Buffer,
        out: _Buffer,
        counts: _Buffer,
        *,
        scales: _Buffer = None,
        live_count: _Buffer = None,
        placement: _Buffer = None,
        rank_map: _Buffer = None,
        out_scales: _Buffer = None,
        offsets: _Buffer = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[tuple[Any, Any]]: ...
    def dispatch_send(
        self,
        x: _Buffer,
        ids: _Buffer,
        *,
        scales: _Buffer = None,
        live_count: _Buffer = None,
        placement: _Buffer = None,
        rank_map: _Buffer = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> None:
        """The first half of `dispatch`, which waits for no peer."""
    def dispatch_send_async(
        self,
        x: _Buffer,
        ids: _Buffer,
        *,
        scales: _Buffer = None,
        live_count: _Buffer = None,
        placement: _Buffer = None,
        rank_map: _Buffer = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def dispatch_recv(
        self,
        out: _Buffer,
        counts: _Buffer,
        *,
        out_scales: _Buffer = None,
        offsets: _Buffer = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> tuple[Any, Any]:
        """The second half of `dispatch`."""
    def dispatch_recv_async(
        self,
        out: _Buffer,
        counts: _Buffer,
        *,
        out_scales: _Buffer = None,
        offsets: _Buffer = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[tuple[Any, Any]]: ...
    def combine(
        self,
        results: _Buffer,
        weights: _Buffer,
        out: _Buffer,
        *,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Sets each token's row of `out` to the sum of its experts' `results` times its float32
        `weights`, which may be None. `results` is laid out as the dispatch's `out`. Returns `out`.
        """
    def combine_async(
        self,
        results: _Buffer,
        weights: _Buffer,
        out: _Buffer,
        *,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def combine_send(
        self,
        results: _Buffer,
        *,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> None:
        """The first half of `combine`, which waits for no peer."""
    def combine_send_async(
        self,
        results: _Buffer,
        *,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def combine_recv(
        self,
        weights: _Buffer,
        out: _Buffer,
        *,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """The second half of `combine`."""
    def combine_recv_async(
        self,
        weights: _Buffer,
        out: _Buffer,
        *,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...

@final
class Region:
    """A buffer that `Communicator.register` opened to peers, and keeps alive until `close`."""

    def export(self) -> bytes:
        """Opens the region to puts and gets, and returns the id that allows them.

        A GPU region that peers cannot map is served by `drain`, which an asyncio loop that runs now
        goes on calling by itself.
        """
    def close(self) -> None:
        """Ends the registration. After success no peer writes to the buffer."""
    def close_async(self) -> Request[None]: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
        /,
    ) -> None: ...

@final
class Communicator:
    """A fixed set of ranks that run operations together. All ranks create it.

    With no arguments the launcher gives the rank, the size and the address. Otherwise give `rank`,
    `size` and either `address` ("host:port" of rank 0) or an `id` from `create_id`.

    `gpu` is a device's number, or False for host buffers only. True takes the current CUDA device;
    if this thread has none, it takes the local rank's and makes that current. None is True on a
    machine with a GPU, in a program that has imported PyTorch or CuPy or has loaded CUDA.

    A GPU operation that fails holds its stream until an exception has told the caller. After
    `hold` seconds without one it ends with a CUDA error. With 0 the stream goes on, with NaN in
    the outputs, and the caller must ask `check` or `synchronize` before it trusts a result.

    An operation on host buffers blocks, and one on GPU buffers is enqueued on their current
    stream. Each returns its output. Its `_async` twin returns a Request in place of that. Times
    are in seconds, and may be `math.inf`. Counts and offsets are in elements. `dtype` reads the
    buffers' bytes as another type.
    """

    def __new__(
        cls,
        rank: int | None = None,
        size: int | None = None,
        *,
        address: str | None = None,
        id: bytes | None = None,
        key: str | None = None,
        listen: str | None = None,
        name: str | None = None,
        gpu: int | bool | None = None,
        hold: float = 10.0,
        liveness: float | None = None,
        scratch_bytes: int | None = None,
        max_blocks: int | None = None,
        fingerprint: int = 0,
        timeout: float | None = None,
    ) -> Self: ...
    @staticmethod
    def create_async(
        rank: int | None = None,
        size: int | None = None,
        *,
        address: str | None = None,
        id: bytes | None = None,
        key: str | None = None,
        listen: str | None = None,
        name: str | None = None,
        gpu: int | bool | None = None,
        hold: float = 10.0,
        liveness: float | None = None,
        scratch_bytes: int | None = None,
        max_blocks: int | None = None,
        fingerprint: int = 0,
        timeout: float | None = None,
    ) -> Request[Communicator]:
        """Begins to create a communicator."""
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
        /,
    ) -> None:
        """Closes. After an exception it aborts first, so that the other ranks learn the cause."""
    @property
    def rank(self) -> int:
        """This rank's number, from 0."""
    @property
    def size(self) -> int:
        """The number of ranks."""
    @property
    def gpu(self) -> int | None:
        """The CUDA device whose buffers it carries, if any."""
    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def error(self) -> Error | None:
        """The communicator's failure, if any. Unlike `check`, it releases no stream."""
    @property
    def former_ranks(self) -> tuple[int | None, ...]:
        """What each rank was before the split, shrink or growth; None for a newcomer."""
    def close(self) -> None:
        """Waits for the GPU operations that were enqueued, cancels whatever else is pending, and
        destroys the communicator. It raises if one of those failed and no exception has said so.
        """
    def abort(self, cause: str | None = None) -> None:
        """Fails the communicator on every rank, unless it has failed, and releases its streams."""
    def check(self) -> None:
        """Raises the communicator's failure, if any. It does not block."""
    def idle(self) -> bool:
        """Whether the streams have passed all its GPU operations and graph launches."""
    def synchronize(
        self,
        stream: _Stream = None,
        *,
        others: Sequence[Communicator] = (),
        timeout: float | None = None,
    ) -> None:
        """Waits until `stream` has run all that it holds now, and raises the first failure of this
        communicator or the `others`. With no stream it waits until they are idle.
        """
    def synchronize_async(
        self, stream: _Stream, *, others: Sequence[Communicator] = (), timeout: float | None = None
    ) -> Request[None]: ...
    def watch(self, *, timeout: float | None = None) -> None:
        """Waits until the communicator fails or any rank closes it, and raises the cause."""
    def watch_async(self, *, timeout: float | None = None) -> Request[None]: ...
    def allreduce(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        op: _Op = "sum",
        scale: float | _Buffer | None = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Reduces every rank's `x` into `out`, or in place.

        In a sum this rank's input counts `scale` times: a number, or one element on the GPU.
        """
    def allreduce_async(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        op: _Op = "sum",
        scale: float | _Buffer | None = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def reduce(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        root: int = 0,
        op: _Op = "sum",
        scale: float | _Buffer | None = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Like `allreduce`, but only the root gets the result."""
    def reduce_async(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        root: int = 0,
        op: _Op = "sum",
        scale: float | _Buffer | None = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def reducescatter(
        self,
        x: _Buffer,
        out: _Buffer,
        *,
        counts: _Sizes = None,
        offsets: _Sizes = None,
        op: _Op = "sum",
        scale: float | _Buffer | None = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """`x` has a block for each rank, whose `out` gets the reduction of those blocks.

        The blocks are equal, or have `counts` and lie at `offsets`, or are a list of buffers.
        """
    def reducescatter_async(
        self,
        x: _Buffer,
        out: _Buffer,
        *,
        counts: _Sizes = None,
        offsets: _Sizes = None,
        op: _Op = "sum",
        scale: float | _Buffer | None = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def broadcast(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        root: int = 0,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Copies the root's `x` to every rank's `out`, or in place."""
    def broadcast_async(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        root: int = 0,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def allgather(
        self,
        x: _Buffer,
        out: _Buffer,
        *,
        counts: _Sizes = None,
        offsets: _Sizes = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """`out` gets each rank's `x`, as blocks in rank order.

        The blocks are equal, or have `counts` and lie at `offsets`, or are a list of buffers.
        """
    def allgather_async(
        self,
        x: _Buffer,
        out: _Buffer,
        *,
        counts: _Sizes = None,
        offsets: _Sizes = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def gather(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        root: int = 0,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Like `allgather`, but only the root has an `out`."""
    def gather_async(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        root: int = 0,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def scatter(
        self,
        x: _Buffer,
        out: _Buffer,
        *,
        root: int = 0,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Each `out` gets its rank's block of the root's `x`. The others' `x` may be None."""
    def scatter_async(
        self,
        x: _Buffer,
        out: _Buffer,
        *,
        root: int = 0,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def alltoall(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        counts: _Sizes = None,
        offsets: _Sizes = None,
        out_counts: _Sizes = None,
        out_offsets: _Sizes = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Block j of rank i's `x` becomes block i of rank j's `out`, or of its `x`.

        The blocks are equal, or have `counts` and `out_counts` and lie at the offsets. Or `x` and
        `out` are lists of buffers, in which None is an empty one.
        """
    def alltoall_async(
        self,
        x: _Buffer,
        out: _Buffer = None,
        *,
        counts: _Sizes = None,
        offsets: _Sizes = None,
        out_counts: _Sizes = None,
        out_offsets: _Sizes = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def barrier(self, *, stream: _Stream = None, timeout: float | None = None) -> None:
        """Waits until all ranks have entered it. With a `stream`, the streams wait instead."""
    def barrier_async(
        self, *, stream: _Stream = None, timeout: float | None = None
    ) -> Request[None]: ...
    def allreduce_rmsnorm(
        self,
        x: _Buffer,
        residual: _Buffer,
        weight: _Buffer,
        epsilon: float,
        out: _Buffer = None,
        new_residual: _Buffer = None,
        *,
        weight_offset: float = 0.0,
        fp8_out: _Buffer = None,
        fp8_scales: _Buffer = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> tuple[Any, Any]:
        """Sets `new_residual` to the sum of all `x` plus `residual`, and `out` to its RMSNorm, in
        rows as long as `weight`. They default to `residual` and `x`. Returns (out, new_residual).

        `weight_offset` is added to each weight. `fp8_out` gets `out` cast to FP8, with float32
        `fp8_scales`: one for each row, or for each 128 values.
        """
    def allreduce_rmsnorm_async(
        self,
        x: _Buffer,
        residual: _Buffer,
        weight: _Buffer,
        epsilon: float,
        out: _Buffer = None,
        new_residual: _Buffer = None,
        *,
        weight_offset: float = 0.0,
        fp8_out: _Buffer = None,
        fp8_scales: _Buffer = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[tuple[Any, Any]]: ...
    def reducescatter_rmsnorm(
        self,
        x: _Buffer,
        residual: _Buffer,
        weight: _Buffer,
        epsilon: float,
        out: _Buffer,
        new_residual: _Buffer = None,
        *,
        weight_offset: float = 0.0,
        fp8_out: _Buffer = None,
        fp8_scales: _Buffer = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> tuple[Any, Any]:
        """Like `allreduce_rmsnorm`, but `x` has a block of rows for each rank, and the other
        buffers have only this rank's rows.
        """
    def reducescatter_rmsnorm_async(
        self,
        x: _Buffer,
        residual: _Buffer,
        weight: _Buffer,
        epsilon: float,
        out: _Buffer,
        new_residual: _Buffer = None,
        *,
        weight_offset: float = 0.0,
        fp8_out: _Buffer = None,
        fp8_scales: _Buffer = None,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[tuple[Any, Any]]: ...
    def dispatch(
        self,
        x: _Buffer,
        counts: _Buffer,
        out: _Buffer,
        out_counts: _Buffer,
        *,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> tuple[Any, Any]:
        """Sends the first counts[j] rows of x[j] to rank j, which has them in out[rank] and their
        number in out_counts[rank]. Returns (out, out_counts).

        `x` and `out` have the shape [size, capacity, ...]. The counts are int32 buffers on the same
        device.
        """
    def dispatch_async(
        self,
        x: _Buffer,
        counts: _Buffer,
        out: _Buffer,
        out_counts: _Buffer,
        *,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[tuple[Any, Any]]: ...
    def broadcast_bytes(
        self, data: _Buffer = None, *, root: int = 0, timeout: float | None = None
    ) -> bytes:
        """Returns the root's host `data`, whose length the others need not know."""
    def broadcast_bytes_async(
        self, data: _Buffer = None, *, root: int = 0, timeout: float | None = None
    ) -> Request[bytes]: ...
    def broadcast_object(
        self, obj: Any = None, *, root: int = 0, timeout: float | None = None
    ) -> Any:
        """Returns the root's `obj`, by pickle."""
    def broadcast_object_async(
        self, obj: Any = None, *, root: int = 0, timeout: float | None = None
    ) -> Request[Any]: ...
    def send(
        self,
        x: _Buffer,
        peer: int,
        tag: int = 0,
        *,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> None:
        """Sends a message. It may wait for the receive."""
    def send_async(
        self,
        x: _Buffer,
        peer: int,
        tag: int = 0,
        *,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def recv(
        self,
        out: _Buffer,
        peer: int = -1,
        tag: int = 0,
        *,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Received | None:
        """Receives a message of up to the size of `out`, by default from any peer.

        It returns None on the GPU and in a group, where the message has yet to come.
        """
    def recv_async(
        self,
        out: _Buffer,
        peer: int = -1,
        tag: int = 0,
        *,
        dtype: _DType = None,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Received]: ...
    def recv_bytes(self, peer: int = -1, tag: int = 0, *, timeout: float | None = None) -> bytes:
        """Receives a host message of any length, by default from any peer."""
    def recv_bytes_async(
        self, peer: int = -1, tag: int = 0, *, timeout: float | None = None
    ) -> Request[bytes]: ...
    def send_object(
        self, obj: Any, peer: int, tag: int = 0, *, timeout: float | None = None
    ) -> None:
        """Sends `obj`, by pickle."""
    def send_object_async(
        self, obj: Any, peer: int, tag: int = 0, *, timeout: float | None = None
    ) -> Request[None]: ...
    def recv_object(self, peer: int = -1, tag: int = 0, *, timeout: float | None = None) -> Any:
        """Receives what `send_object` sent, by default from any peer."""
    def recv_object_async(
        self, peer: int = -1, tag: int = 0, *, timeout: float | None = None
    ) -> Request[Any]: ...
    def alloc(
        self,
        shape: int | Sequence[int],
        dtype: _DType = None,
        *,
        gpu: bool = False,
        timeout: float | None = None,
    ) -> Memory:
        """Allocates memory that the host's other ranks map, of bytes unless `dtype` is given. All
        ranks call it alike.
        """
    def alloc_async(
        self,
        shape: int | Sequence[int],
        dtype: _DType = None,
        *,
        gpu: bool = False,
        timeout: float | None = None,
    ) -> Request[Memory]: ...
    def moe(
        self,
        experts: int,
        top_k: int,
        max_tokens: int,
        hidden: int,
        dtype: _DType,
        *,
        gpu: bool = False,
        local_experts: int | None = None,
        capacity: int | None = None,
        layout: Literal["packed", "padded"] = "packed",
        alignment: int = 1,
        token_bytes: int | None = None,
        scale_bytes: int = 0,
        cast_to_fp8: bool = False,
        timeout: float | None = None,
    ) -> MoE:
        """Makes the workspace of a mixture of experts, which all its layers can share. All ranks
        call it alike. The arguments are the fields of gyre_moe_spec.
        """
    def moe_async(
        self,
        experts: int,
        top_k: int,
        max_tokens: int,
        hidden: int,
        dtype: _DType,
        *,
        gpu: bool = False,
        local_experts: int | None = None,
        capacity: int | None = None,
        layout: Literal["packed", "padded"] = "packed",
        alignment: int = 1,
        token_bytes: int | None = None,
        scale_bytes: int = 0,
        cast_to_fp8: bool = False,
        timeout: float | None = None,
    ) -> Request[MoE]: ...
    def register(self, x: _Buffer) -> Region:
        """Opens a buffer of this rank's to the others."""
    def register_async(self, x: _Buffer) -> Request[Region]: ...
    def put(
        self,
        x: _Buffer,
        peer: int,
        region: bytes,
        blocks: _Blocks = None,
        *,
        notice: bytes | None = None,
        notice_tag: int = 0,
        order_key: int = 0,
        local_indices: _Indices = None,
        remote_indices: _Indices = None,
        rows: int | None = None,
        local_stride: int = 0,
        remote_stride: int = 0,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> None:
        """Copies blocks of `x` into the region that `peer` exported, and waits until they have
        arrived, on the GPU too. The peer then gets `notice` as a message.

        A block is (offset here, offset in the region, length), in bytes; many are quicker as an [n,
        3] array of 64-bit integers. The default is all of `x`, to the region's start.

        With indices, `blocks` is a list that was made once, and each pair of indices takes the
        offset here from one of its entries and the offset in the region from another. With `rows`,
        each block is so many rows of its length, a stride apart. Transfers with one peer run in
        order if they have one `order_key`, and else at once.
        """
    def put_async(
        self,
        x: _Buffer,
        peer: int,
        region: bytes,
        blocks: _Blocks = None,
        *,
        notice: bytes | None = None,
        notice_tag: int = 0,
        order_key: int = 0,
        local_indices: _Indices = None,
        remote_indices: _Indices = None,
        rows: int | None = None,
        local_stride: int = 0,
        remote_stride: int = 0,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def get(
        self,
        out: _Buffer,
        peer: int,
        region: bytes,
        blocks: _Blocks = None,
        *,
        notice: bytes | None = None,
        notice_tag: int = 0,
        order_key: int = 0,
        local_indices: _Indices = None,
        remote_indices: _Indices = None,
        rows: int | None = None,
        local_stride: int = 0,
        remote_stride: int = 0,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Like `put`, but from the region into `out`."""
    def get_async(
        self,
        out: _Buffer,
        peer: int,
        region: bytes,
        blocks: _Blocks = None,
        *,
        notice: bytes | None = None,
        notice_tag: int = 0,
        order_key: int = 0,
        local_indices: _Indices = None,
        remote_indices: _Indices = None,
        rows: int | None = None,
        local_stride: int = 0,
        remote_stride: int = 0,
        stream: _Stream = None,
        timeout: float | None = None,
    ) -> Request[Any]: ...
    def split(
        self,
        color: int | None,
        key: int = 0,
        *,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Communicator | None:
        """Forms a communicator of the ranks with this `color`, ordered by `key` and then by rank.
        All ranks call it; a color of None gets None.
        """
    def split_async(
        self,
        color: int | None,
        key: int = 0,
        *,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Request[Communicator | None]: ...
    def shrink(
        self,
        exclude: Sequence[int] = (),
        *,
        quorum: int | None = None,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Communicator:
        """Forms a communicator of the ranks that are left, but for `exclude`. All survivors call
        it, and still close this one. The default `quorum` is a majority, or half with rank 0.
        """
    def shrink_async(
        self,
        exclude: Sequence[int] = (),
        *,
        quorum: int | None = None,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Request[Communicator]: ...
    def grow(
        self,
        size: int | None = None,
        *,
        address: str | None = None,
        id: bytes | None = None,
        key: str | None = None,
        listen: str | None = None,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Communicator:
        """Forms a communicator of all these ranks and of newcomers, who create theirs. The defaults
        are those of the first creation.
        """
    def grow_async(
        self,
        size: int | None = None,
        *,
        address: str | None = None,
        id: bytes | None = None,
        key: str | None = None,
        listen: str | None = None,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Request[Communicator]: ...
    def resume_point(self, *, gpu: bool = False) -> int:
        """After a shrink: how many of the old communicator's collectives all survivors had."""
    def suspend(self, *, timeout: float | None = None) -> None:
        """Frees the GPU scratch until `resume`; graphs stay good. All ranks call it."""
    def suspend_async(self, *, timeout: float | None = None) -> Request[None]: ...
    def resume(self, *, timeout: float | None = None) -> None:
        """Undoes `suspend`. All ranks call it."""
    def resume_async(self, *, timeout: float | None = None) -> Request[None]: ...
    def gpu_memory(self) -> GpuMemory:
        """This rank's GPU memory for the communicator."""
    def counters(self, *, gpu: bool = False) -> Counters:
        """Counts this rank's operations that have ended."""
    def path(self, peer: int, *, gpu: bool = False) -> str:
        """How buffers reach `peer`, such as "shm", "tcp" or "peer"."""
    def survey(self, peer: int, *, gpu: bool = False) -> list[Fact]:
        """Explains `path`: each better path that was refused, and then the one in use."""

def init(settings: str | None = None) -> None:
    """Starts the library with `settings`, such as "liveness=2s spin=0". The first call that needs
    the library does that by itself. A forked child starts it anew.
    """

def finalize() -> None:
    """Stops the library, once all communicators are closed. It can be started again."""

def create_id() -> bytes:
    """A secret id for one communicator, whose ranks find each other through this process."""

def local_rank() -> int | None:
    """This process's number among the launcher's ranks on its host."""

def loop_name() -> str:
    """ "uring" or "epoll"."""

def setting(name: str) -> tuple[str, str]:
    """A setting's value, and the variable that gave it, if any."""

def log(level: Literal["error", "warn", "info", "debug"], text: str) -> None:
    """Adds a line to Gyre's log."""

def survey() -> list[Fact]:
    """What this machine offers, and the settings in force."""

def release_mappings() -> None:
    """Unmaps the peers' GPU regions that have ended, and frees the GPU Memory that has no view
    left. It waits for all work on the GPU.
    """

def try_release_mappings() -> None:
    """Unmaps what the peers have ended or freed, except on a GPU where a kernel of Gyre's is
    pending. If it finds any, it waits for the other work on that GPU.
    """

def fileno() -> int:
    """For event loops other than asyncio: a descriptor that is readable when `drain` has work."""

def drain() -> int:
    """Completes the requests that are ready and advances set-up calls, without waiting. Returns how
    many it completed.
    """

def group_begin() -> None:
    """Opens a group on this thread; see `gyre.group`."""

def group_end() -> None:
    """Closes the group, and waits if it has host operations."""

def group_end_async() -> Request[None]:
    """Closes the outermost group. The request completes when all its operations have."""

def _group_abandon(error: BaseException, /) -> None:
    """Closes the group without waiting, and aborts its communicators: their peers would hang."""
