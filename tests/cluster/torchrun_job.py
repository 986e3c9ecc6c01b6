#!/usr/bin/env python3
"""Usage: torchrun_job.py LIBGYRE

Runs Gyre beside PyTorch's own gloo process group, both set up from torchrun's variables alone, and
checks that they all-reduce to the same values. Started by hand, it runs two such jobs at once,
on neighbouring ports. Exits with 77, a skip, where there is no PyTorch.
"""

import ctypes
import datetime
import os
import socket
import subprocess
import sys
from pathlib import Path

try:
    import torch
    import torch.distributed as dist
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    # The distribution's PyTorch serves its own Python, which need not be the first on PATH.
    SYSTEM_PYTHON = "/usr/bin/python3"
    if sys.executable != SYSTEM_PYTHON and os.access(SYSTEM_PYTHON, os.X_OK):
        os.execv(SYSTEM_PYTHON, [SYSTEM_PYTHON, *sys.argv])
    print("skipped: PyTorch is not installed")
    sys.exit(77)

RANKS = 2
LOOPBACK = "127.0.0.1"
TIMEOUT_S = 120
COUNTS = (1, 1021, 1_000_003)

# The values of gyre_dtype and gyre_op.
DTYPES = {torch.int32: 2, torch.int64: 4, torch.float32: 7, torch.float64: 8}
OPS = ((dist.ReduceOp.SUM, 0), (dist.ReduceOp.MAX, 2))


class Gyre:
    """The library, and a communicator of the launcher's job."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.gyre_last_error.restype = ctypes.c_char_p
        self.comm = ctypes.c_void_p()
        self.check(self.library.gyre_init(None))
        self.check(self.library.gyre_comm_create(None, ctypes.byref(self.comm), None))
        self.local_rank: int = self.library.gyre_local_rank()
        self.rank: int = self.library.gyre_comm_rank(self.comm)
        self.size: int = self.library.gyre_comm_size(self.comm)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.gyre_last_error().decode())

    def allreduce(self, tensor: torch.Tensor, op: int) -> None:
        data = ctypes.c_void_p(tensor.data_ptr())
        count = ctypes.c_size_t(tensor.numel())
        dtype = DTYPES[tensor.dtype]
        self.check(self.library.gyre_allreduce(self.comm, data, data, count, dtype, op, None))

    def close(self) -> None:
        self.check(self.library.gyre_comm_destroy(self.comm))
        self.check(self.library.gyre_finalize())


def compare(gyre: Gyre, count: int, dtype: torch.dtype) -> None:
    """The inputs are small whole numbers, so their sums are exact in any order."""
    for torch_op, gyre_op in OPS:
        ours = torch.randint(-1000, 1000, (count,)).to(dtype)
        theirs = ours.clone()
        work = dist.all_reduce(theirs, op=torch_op, async_op=True)
        gyre.allreduce(ours, gyre_op)
        work.wait()
        if not torch.equal(ours, theirs):
            sys.exit(f"rank {gyre.rank}: {count} of {dtype} under {torch_op} differ from gloo's")


def run_rank(library: str) -> None:
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=TIMEOUT_S))
    gyre = Gyre(library)
    if (gyre.rank, gyre.size) != (dist.get_rank(), dist.get_world_size()):
        sys.exit(f"PyTorch's rank {dist.get_rank()} is Gyre's rank {gyre.rank} of {gyre.size}")
    if gyre.local_rank != int(os.environ["LOCAL_RANK"]):
        sys.exit(f"rank {gyre.rank} has the local rank {gyre.local_rank}")
    torch.manual_seed(gyre.rank)
    for count in COUNTS:
        for dtype in DTYPES:
            compare(gyre, count, dtype)
    gyre.close()
    dist.barrier()
    dist.destroy_process_group()
    print(f"rank {gyre.rank} of {gyre.size}: Gyre and gloo agree")


def find_port() -> int:
    """A free port whose successor is free too, below those that the kernel hands out."""
    for port in range(29500, 30000, 2):
        with socket.socket() as first, socket.socket() as second:
            try:
                first.bind((LOOPBACK, port))
                second.bind((LOOPBACK, port + 1))
            except OSError:
                continue
        return port
    sys.exit("there are no two free ports in a row")


def launch(library: str) -> int:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("GYRE_", "NCCL_"))
    }
    environment |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "GYRE_CREATE_TIMEOUT": f"{TIMEOUT_S}s",
        "GYRE_DEADLINE": f"{TIMEOUT_S}s",
    }
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={RANKS}"]
    torchrun += ["--redirects=1", "--tee=1"]  # PyTorch 1.13 cannot read their 0 on Python 3.11
    first = find_port()
    jobs = [
        subprocess.Popen(
            [*torchrun, f"--master_addr={LOOPBACK}", f"--master_port={port}", __file__, library],
            env=environment,
        )
        for port in (first, first + 1)
    ]
    return max(abs(job.wait()) for job in jobs)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    library = str(Path(sys.argv[1]).resolve())
    if "TORCHELASTIC_RUN_ID" in os.environ:
        run_rank(library)
    else:
        sys.exit(launch(library))


if __name__ == "__main__":
    main()
