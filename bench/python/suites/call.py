"""What comm.allreduce adds to gyre_allreduce, on the same f32 buffer in the same process."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.distributed as dist

import gyre.torch

from .job import Batch, Row, time_in_turns

RANKS = [2]
ROUNDS = 15
SIZES = [1 << 10]
HERE = Path(__file__).resolve().parent


def versions() -> str:
    return f"PyTorch {torch.__version__} and NumPy {numpy.__version__}"


def load_c_loop() -> ctypes.CDLL:
    """It binds to the libgyre that the package has loaded."""
    ctypes.CDLL(gyre._core.__file__, ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-shared", "-fPIC", f"-I{HERE.parents[2] / 'include'}"]
        command = [os.environ.get("CC", "cc"), *flags, str(HERE / "call_loop.c")]
        subprocess.run([*command, "-o", f"{folder}/loop.so"], check=True)
        return ctypes.CDLL(f"{folder}/loop.so")


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"the C loop failed with status {status}")


def make_batches(comm: gyre.Communicator, loop: ctypes.CDLL, x: Any) -> list[Batch]:
    tensor = torch.as_tensor(x)
    buffer = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(len(tensor)), tensor.is_cuda
    wait = torch.cuda.synchronize if tensor.is_cuda else lambda: None

    def in_python(calls: int) -> None:
        for _ in range(calls):
            comm.allreduce(x)
        wait()

    def in_c(calls: int) -> None:
        check(loop.loop_run(*buffer, calls))
        wait()

    for batch in in_python, in_c:
        tensor.fill_(1)
        batch(1)
        if not (tensor == comm.size).all():
            raise AssertionError(f"a wrong sum {batch.__name__}")
    return [in_python, in_c]


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    dist.init_process_group("gyre")
    world, has_gpu = gyre.torch.communicator(), torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(world.rank % torch.cuda.device_count())
        torch.cuda.synchronize()
    ids = world.broadcast_object(None if world.rank else [gyre.create_id(), gyre.create_id()])
    loop = load_c_loop()
    check(loop.loop_open(ids[0], world.rank, world.size, has_gpu))
    with gyre.Communicator(world.rank, world.size, id=ids[1], gpu=has_gpu) as comm:
        for size in sizes:
            buffers: dict[str, Any] = {"NumPy": numpy.ones(size // 4, numpy.float32)}
            buffers["PyTorch, CPU"] = torch.ones(size // 4)
            if has_gpu:
                buffers["PyTorch, GPU"] = torch.ones(size // 4, device="cuda")
            for name, x in buffers.items():
                ours, theirs = time_in_turns(world, make_batches(comm, loop, x), rounds)
                yield {"work": name, "size": size, "gyre": ours, "peer": theirs, "gpu": has_gpu}
    check(loop.loop_close())
    dist.destroy_process_group()
