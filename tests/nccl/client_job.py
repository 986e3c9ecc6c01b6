"""Usage: client_job.py torch|vllm|sglang EMULATOR_FOLDER

What scripts/check-nccl-clients runs under `gyre run --nccl`. PyTorch cannot use the emulated GPU,
so the servers' own code drives Gyre there with buffers that are no tensors.
"""

import contextlib
import ctypes
import importlib.metadata
import importlib.util
import os
import sys
from ctypes import byref, c_float, c_size_t, c_void_p
from pathlib import Path
from unittest import mock

FLOAT, SUM = 7, 0
CLIENT, EMULATOR = sys.argv[1:]


def check_that_it_is_gyre() -> None:
    """PyTorch may load NVIDIA's file by its path too, but no name must lead there."""
    names = os.environ["VLLM_NCCL_SO_PATH"], "libnccl.so.2", None
    addresses = {ctypes.cast(ctypes.CDLL(name).ncclAllReduce, c_void_p).value for name in names}
    assert len(addresses) == 1, addresses


def check_sum(nccl: object, comm: object, rank: int) -> None:
    cuda, buffer, value = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_float(rank + 1)
    assert cuda.cuMemAlloc_v2(byref(buffer), c_size_t(4)) == 0
    assert cuda.cuMemcpyHtoD_v2(buffer, byref(value), c_size_t(4)) == 0
    nccl.ncclAllReduce(buffer, buffer, 1, FLOAT, SUM, comm, None)
    assert cuda.cuMemcpyDtoH_v2(byref(value), buffer, c_size_t(4)) == 0
    assert value.value == 3, value


def run_torch() -> str:
    import torch
    import torch.distributed as dist

    assert dist.is_nccl_available()
    assert b"Gyre" in bytes(torch.cuda.nccl.unique_id())
    return "imports, and gets its id from Gyre"


def run_vllm(rank: int) -> str:
    import torch
    import torch.distributed as dist
    from vllm.distributed.device_communicators import pynccl

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"tcp://{os.environ['GYRE_ADDRESS']}", rank=rank, world_size=2)
    use_the_emulator()
    with (  # these two would have PyTorch touch the GPU
        mock.patch.object(torch.accelerator, "device_index", contextlib.nullcontext),
        mock.patch.object(pynccl, "_warmup_deferred", lambda: True),
    ):
        wrapper = pynccl.PyNcclCommunicator(dist.group.WORLD, 0)
    assert wrapper.available and not wrapper.disabled
    check_sum(wrapper.nccl, wrapper.comm, rank)
    wrapper.suspend()
    wrapper.resume()
    check_sum(wrapper.nccl, wrapper.comm, rank)
    wrapper.nccl.ncclCommDestroy(wrapper.comm)
    dist.destroy_process_group()
    return "stays enabled, sums, suspends and resumes"


def run_sglang(rank: int) -> str:
    """Only the wrapper's file is loaded, as the package's dependencies are not installed."""
    folder = Path(importlib.util.find_spec("sglang").origin).parent
    path = folder / "srt/distributed/device_communicators/pynccl_wrapper.py"
    spec = importlib.util.spec_from_file_location("wrapper", path)
    wrapper = sys.modules["wrapper"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(wrapper)
    assert wrapper.find_nccl_library() == os.environ["VLLM_NCCL_SO_PATH"]
    use_the_emulator()
    os.environ["NCCL_COMM_ID"] = os.environ["GYRE_ADDRESS"]
    nccl, config = wrapper.NCCLLibrary(), wrapper.ncclConfig_t.create()
    comm = nccl.ncclCommInitRankConfig(2, nccl.ncclGetUniqueId(), rank, config)
    check_sum(nccl, comm, rank)
    nccl.ncclCommDestroy(comm)
    return "loads Gyre and sums"


def use_the_emulator() -> None:
    """From now on, since the clients would take it for a real GPU while they are imported."""
    ctypes.CDLL(f"{EMULATOR}/libcuda.so.1")


def main() -> None:
    if CLIENT == "torch":
        os.environ["NCCL_COMM_ID"] = "127.0.0.1:1"  # so that the id has Gyre's name in it
        outcome = run_torch()
    else:
        outcome = {"vllm": run_vllm, "sglang": run_sglang}[CLIENT](int(os.environ["GYRE_RANK"]))
    check_that_it_is_gyre()
    sys.stdout.write(f"{CLIENT} {importlib.metadata.version(CLIENT)} {outcome}\n")


if __name__ == "__main__":
    main()
