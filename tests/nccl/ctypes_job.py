#!/usr/bin/env python3
"""Usage: gyre run --nccl -n 3 ctypes_job.py

NCCL by plain ctypes, loaded as vLLM loads it. Needs no package, and runs on the emulator too.
"""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint16, c_void_p

import by_pointer

BF16, SUM, INVALID_USAGE = 9, 0, 5
ONE, MANY = 0x3F80, 0x4380  # 1 and 256 in bf16
COUNT = 1000


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


nccl = ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"])
nccl.ncclGetLastError.restype = c_char_p
cuda = ctypes.CDLL("libcuda.so.1")


def check(result: int) -> None:
    assert result == 0, f"result {result}; the last error is {nccl.ncclGetLastError(None)}"


def address_of(function: object) -> int | None:
    return ctypes.cast(function, c_void_p).value


def check_that_it_is_gyre() -> None:
    """By path, by soname and in the global scope, the name leads to one function, of Gyre's."""
    for other in ctypes.CDLL("libnccl.so.2"), ctypes.CDLL(None):
        assert address_of(other.ncclAllReduce) == address_of(nccl.ncclAllReduce)
    assert nccl.ncclDevCommCreate(None, None, None) == INVALID_USAGE
    assert b"Gyre" in nccl.ncclGetLastError(None)


def main() -> None:
    rank, size = int(os.environ["GYRE_RANK"]), int(os.environ["GYRE_SIZE"])
    os.environ["NCCL_COMM_ID"] = os.environ["GYRE_ADDRESS"]  # so that no id need be handed round
    check_that_it_is_gyre()

    version, unique, comm, buffer = c_int(), UniqueId(), c_void_p(), c_void_p()
    check(nccl.ncclGetVersion(byref(version)))
    assert version.value // 100 == 232
    check(nccl.ncclGetUniqueId(byref(unique)))
    check(nccl.ncclCommInitRank(byref(comm), size, unique, rank))
    check(nccl.ncclMemAlloc(byref(buffer), c_size_t(2 * COUNT)))

    values = (c_uint16 * COUNT)(*[ONE if rank else MANY] * COUNT)
    with by_pointer.suspended(comm.value):
        pass
    check(cuda.cuMemcpyHtoD_v2(buffer, values, c_size_t(2 * COUNT)))
    check(nccl.ncclAllReduce(buffer, buffer, c_size_t(COUNT), BF16, SUM, comm, None))
    check(cuda.cuMemcpyDtoH_v2(values, buffer, c_size_t(2 * COUNT)))
    # 256 + 1 + 1 is 258 only if it is rounded once, as Gyre does.
    assert size == 3 and set(values) == {MANY + 1}, set(values)

    check(nccl.ncclMemFree(buffer))
    if rank == 0:  # the others just exit, as vLLM's do
        check(nccl.ncclCommDestroy(comm))
    sys.stdout.write(f"rank {rank} of {size} ran on Gyre\n")


if __name__ == "__main__":
    main()
