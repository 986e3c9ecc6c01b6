"""Calls of the preloaded library that a client's release may not wrap, on its `ncclComm_t`."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

SUSPEND_MEMORY = 1
SUSPENDABLE_BYTES, IS_SUSPENDED = 0, 1
REMOTE_ERROR = 6

nccl = ctypes.CDLL(None)
nccl.ncclGetLastError.restype = c_char_p


def call(name: str, comm: int, *arguments: object) -> None:
    result = getattr(nccl, name)(c_void_p(comm), *arguments)
    assert result == 0, f"{name} gave {result}: {nccl.ncclGetLastError(None)}"


def state(comm: int) -> int:
    result = c_int()
    call("ncclCommGetAsyncError", comm, byref(result))
    return result.value


def statistic(comm: int, which: int) -> int:
    value = c_uint64()
    call("ncclCommMemStats", comm, which, byref(value))
    return value.value


@contextmanager
def suspended(comm: int) -> Iterator[int]:
    """Gives the bytes that this rank has let go."""
    size = statistic(comm, SUSPENDABLE_BYTES)
    assert size > 0 and not statistic(comm, IS_SUSPENDED)
    call("ncclCommSuspend", comm, SUSPEND_MEMORY)
    try:
        assert statistic(comm, IS_SUSPENDED)
        yield size
    finally:
        call("ncclCommResume", comm)
    assert not statistic(comm, IS_SUSPENDED)
