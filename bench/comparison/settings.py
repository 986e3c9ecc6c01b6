"""What there is to compare, and what the command line chose."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Suite:
    memory: str
    mode: str
    dtype: str
    sizes: str
    peer: str
    flags: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class ServingSuite(Suite):
    """One of an inference server's operations, at the shapes that gyre bench has for it."""

    op: str
    ranks: list[int] = field(default_factory=list)  # in place of --ranks
    environment: dict[str, str] = field(default_factory=dict)


# The peer that runs inside Gyre's own processes.
BASELINE = "baseline"


SUITES = {
    "host": Suite("host", "wait", "f32", "8,1K,16K,256K,4M,64M", "mpi"),
    "host-callback": Suite("host", "callback", "f32", "8,1K,16K,256K,4M,64M", "mpi"),
    "gpu-graph": Suite("gpu", "graph", "bf16", "1K,16K,256K,4M,128M", "nccl"),
    "gpu-eager": Suite("gpu", "wait", "bf16", "1K,16K,256K", "nccl"),
    "gpu-launch": Suite("gpu", "graph", "bf16", "16K", "nccl", flags=("--burst", "1")),
    "gpu-callback": Suite("gpu", "callback", "bf16", "1K,16K", "hostfunc"),
    "gpu-create": Suite("gpu", "create", "bf16", "16K", "nccl"),
    "gpu-rmsnorm": ServingSuite("gpu", "graph", "bf16", "", BASELINE, "rmsnorm"),
    "gpu-moe": ServingSuite("gpu", "graph", "bf16", "", "nccl", "moe"),
    "gpu-kv": ServingSuite("gpu", "wait", "u8", "", BASELINE, "kv", [2]),
    "gpu-kv-relay": ServingSuite(
        "gpu", "wait", "u8", "", BASELINE, "kv", [2], {"GYRE_GPU_PEER": "off"}
    ),
    "host-kv": ServingSuite("host", "wait", "u8", "", BASELINE, "kv", [2]),
}

OPERATIONS = [
    *("allreduce", "broadcast", "reduce", "allgather", "reducescatter"),
    *("alltoall", "gather", "scatter", "barrier", "pingpong", "sendrecv"),
]


@dataclass(frozen=True)
class Mpi:
    name: str
    peer: str
    launcher: list[str]


@dataclass(frozen=True)
class Setup:
    """What bench/compare and bench/sweep both take."""

    build: Path
    nccl: str | None
    mpi: list[Mpi]
    gpus: int
    rounds: int
    raw: Path | None

    def program(self, name: str) -> str:
        return str(self.build / ("src/cli/gyre" if name == "gyre" else f"bench/bench-{name}"))

    def launcher(self, ranks: int) -> list[str]:
        return [self.program("gyre"), "run", "-n", str(ranks), "--"]

    def has(self, name: str) -> bool:
        return os.access(self.program(name), os.X_OK)

    def sharing(self, ranks: int) -> int:
        """The most ranks on one GPU."""
        return -(-ranks // self.gpus)

    def gpu_place(self) -> str:
        return f"on {self.gpus} GPU{'s' * (self.gpus > 1)}"


@dataclass(frozen=True)
class Settings(Setup):
    op: list[str]
    only: list[str]
    ranks: list[int]
    transport: str
    sizes: str | None
    shapes: str | None
    time: str
    idle: str | None
    timeout: float

    def wants(self, contender: str) -> bool:
        return not self.only or contender in self.only

    def ranks_in(self, suite: Suite) -> list[int]:
        return suite.ranks if isinstance(suite, ServingSuite) and suite.ranks else self.ranks

    def place(self, suite: Suite) -> str:
        """What sets a run apart from other runs of its suite."""
        if suite.memory == "gpu":
            return self.gpu_place()
        return host_place(self.transport)


def host_place(transport: str) -> str:
    over = "over TCP " if transport == "tcp" else ""
    return f"{over}on {count_cores()} core{'s' * (count_cores() > 1)}"


def count_cores() -> int:
    return len(os.sched_getaffinity(0))


def describe_gpu() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).strip().replace(", ", ", driver ")
    except (OSError, subprocess.CalledProcessError):
        return "an unknown GPU"


def describe_machine(memory: str) -> str:
    """Such as: NVIDIA H200, driver 580.178.04; 16 cores of Intel Xeon; Linux 6.18"""
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = re.sub(r"\((R|TM)\)| Processor", "", model[1]) if model else platform.machine()
    release = ".".join(platform.release().split(".")[:2])
    host = f"{count_cores()} cores of {processor}; Linux {release}"
    return f"{describe_gpu()}; {host}" if memory == "gpu" else host
