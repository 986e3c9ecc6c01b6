"""Who runs in a sweep, with which command, and on which cells."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..contenders import mpi_environment, nccl_environment, what_mpi_lacks
from ..results import FLOOR, LARGE
from ..settings import Setup
from .cells import BLOCKS, FEW_BLOCKS, HOSTS, MAIN, MIB, NO_PEER, TRANSPORTS, Cell

OURS = ("gyre", "gyre-nccl")
# Of each library's kernels: the file from bench/get-kernels, the operations and the rank counts.
KERNELS = {
    "flashinfer": ("flashinfer.so", ("allreduce", "rmsnorm"), (2, 4, 8)),
    "vllm": ("vllm.cubin", ("allreduce",), (2, 4, 6, 8)),
    "symm-mem": ("symm-mem.cubin", ("allreduce",), tuple(range(2, 9))),
}
PEERS = ("nccl", "nccl-windows", "nccl-sockets", *KERNELS)
NAMES = (*OURS, *PEERS, FLOOR)
GYRE_ENVIRONMENTS = {
    MAIN: {},
    FEW_BLOCKS: {"GYRE_GPU_MAX_BLOCKS": str(BLOCKS)},
    NO_PEER: {"GYRE_GPU_PEER": "off"},
}


@dataclass(frozen=True)
class Contender:
    name: str
    program: list[str]  # what each rank runs
    takes: Callable[[Cell], bool] = lambda _: True
    environment: dict[str, str] = field(default_factory=dict)
    missing: str = ""  # why it cannot run
    word: Callable[[Cell], str] = Cell.word  # what it runs for a cell
    mpirun: list[str] = field(default_factory=list)  # in place of gyre run


@dataclass(frozen=True)
class Variant:
    """Gyre with other variables, options or another libgyre."""

    name: str
    words: list[str]

    def apply(self, gyre: Contender) -> Contender:
        variables, flags = [], []
        for word in self.words:
            if re.match(r"\w+=", word):
                variables.append(word)
            elif os.path.isfile(word):
                variables.append(f"LD_PRELOAD={os.path.abspath(word)}")
            else:
                flags.append(word)
        return replace(gyre, name=self.name, program=["env", *variables, *gyre.program, *flags])


def has_no_norm(cell: Cell) -> bool:
    return cell.op != "rmsnorm"


def lacking(*files: str) -> str:
    return next((f"there is no {file}" for file in files if not os.path.exists(file)), "")


def list_ours(setup: Setup, suite: str, variants: list[Variant]) -> list[Contender]:
    environment = GYRE_ENVIRONMENTS[suite]
    gyre = Contender("gyre", [setup.program("gyre"), "bench", "--quick"], environment=environment)
    ours = [gyre, *(variant.apply(gyre) for variant in variants)]
    if suite == MAIN:
        files = [setup.program("nccl"), str(setup.build / "src/nccl/libnccl.so.2")]
        ours.append(Contender("gyre-nccl", [*files, "--quick"], has_no_norm, {}, lacking(*files)))
    return ours


def what_nccl_lacks(setup: Setup) -> str:
    return lacking(setup.program("nccl")) or ("" if setup.nccl else "name an NCCL with --nccl")


def list_nccl(setup: Setup, suite: str, ranks: int) -> list[Contender]:
    def contender(name: str, has_windows: bool) -> Contender:
        environment = nccl_environment(setup.sharing(ranks), has_windows) | {"NCCL_DEBUG": "WARN"}
        if suite == FEW_BLOCKS:
            environment["NCCL_MAX_CTAS"] = str(BLOCKS)
        program = [setup.program("nccl"), str(setup.nccl), "--quick"]
        program += ["--buffers", "alloc"] if has_windows else []
        return Contender(name, program, has_no_norm, environment, what_nccl_lacks(setup))

    plain = [contender("nccl", False)] if suite != NO_PEER else []
    return plain + ([contender("nccl-windows", True)] if suite == MAIN else [])


def kernel_contender(setup: Setup, name: str) -> Contender:
    file, ops, rank_counts = KERNELS[name]
    program, path = setup.program("kernels"), str(setup.build / "bench/peers" / file)
    return Contender(
        name,
        [program, name, path, "--quick"],
        lambda cell: cell.suite == MAIN and cell.op in ops and cell.ranks in rank_counts,
        missing=lacking(program) or ("run bench/get-kernels first" if lacking(path) else ""),
    )


def floor_contender(setup: Setup, suite: str) -> Contender:
    def takes(cell: Cell) -> bool:
        return cell.op == "allreduce" and cell.size >= 64 * MIB

    def flag_if_small(cell: Cell) -> str:
        return "barrier:0" if cell.size < LARGE else cell.word()

    program = setup.program("floor")
    if suite == NO_PEER:
        pinned = [program, "--transport", "shm"]
        return Contender(FLOOR, pinned, missing=lacking(program), word=flag_if_small)
    return Contender(FLOOR, [program, "--quick"], takes, missing=lacking(program))


def list_for_pretended_hosts(
    setup: Setup, hosts: int, ranks: int, variants: list[Variant]
) -> list[Contender]:
    """Both libraries then use TCP on loopback. A burst of 200 calls would take too long."""

    def on_hosts(variable: str, *program: str) -> list[str]:
        script = f'{variable}=pretended-$((GYRE_RANK * {hosts} / {ranks})) exec "$@"'
        return ["sh", "-c", script, "sh", *program, "--quick", "--burst", "20"]

    program = on_hosts("GYRE_HOSTID", setup.program("gyre"), "bench")
    gyre = Contender("gyre", program, environment={"GYRE_RDMA": "off"})
    nccl = Contender(
        "nccl",
        on_hosts("NCCL_HOSTID", setup.program("nccl"), str(setup.nccl)),
        environment=nccl_environment(setup.sharing(ranks), False) | {"NCCL_NET": "Socket"},
        missing=what_nccl_lacks(setup),
    )
    sockets = {"NCCL_SOCKET_NTHREADS": "4" if ranks < 8 else "2", "NCCL_NSOCKS_PERTHREAD": "2"}
    tuned = replace(nccl, name="nccl-sockets", environment=nccl.environment | sockets)
    return [gyre, *(variant.apply(gyre) for variant in variants), nccl, tuned]


def list_for_host(
    setup: Setup, transport: str, ranks: int, variants: list[Variant]
) -> list[Contender]:
    gyre = Contender("gyre", [setup.program("gyre"), "bench", "--transport", transport])
    mpis = [
        Contender(
            mpi.name,
            [setup.program(mpi.peer)],
            environment=mpi_environment(transport, ranks),
            missing=what_mpi_lacks(setup, mpi),
            mpirun=[*mpi.launcher, "-n", str(ranks)],
        )
        for mpi in setup.mpi
    ]
    return [gyre, *(variant.apply(gyre) for variant in variants), *mpis]


def list_contenders(
    setup: Setup, suite: str, ranks: int, variants: list[Variant]
) -> list[Contender]:
    if suite in TRANSPORTS:
        return list_for_host(setup, TRANSPORTS[suite], ranks, variants)
    if suite in HOSTS:
        return list_for_pretended_hosts(setup, HOSTS[suite], ranks, variants)
    peers = [*list_nccl(setup, suite, ranks), *(kernel_contender(setup, name) for name in KERNELS)]
    return [*list_ours(setup, suite, variants), *peers, floor_contender(setup, suite)]
