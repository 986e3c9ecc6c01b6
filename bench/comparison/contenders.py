"""Who runs in a suite, with which command and variables."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from .results import LARGE
from .settings import BASELINE, Mpi, ServingSuite, Settings, Setup, Suite, count_cores


@dataclass
class Contender:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    failed: bool = False


def count_whole_cores() -> int:
    """Open MPI has one slot for each, however many hardware threads share it."""
    folders = [Path(f"/sys/devices/system/cpu/cpu{cpu}") for cpu in os.sched_getaffinity(0)]
    lists = [folder / "topology/thread_siblings_list" for folder in folders]
    return len({each.read_text() if each.exists() else str(each) for each in lists})


def mpi_environment(transport: str, ranks: int) -> dict[str, str]:
    """Each MPI takes its own settings from the environment, and ignores the others'."""
    environment = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "UCX_TLS": "self,sm",
    }
    if transport == "tcp":
        environment |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
        environment |= {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
        environment |= {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"}
    if ranks > count_whole_cores():
        # Only where it is needed, because Open MPI 5 then stops binding ranks to cores.
        environment["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
    if ranks > count_cores():
        environment["OMPI_MCA_mpi_yield_when_idle"] = "1"
        # MPICH has no such switch. These make it yield or sleep after each idle poll.
        environment["MPIR_CVAR_POSIX_POLL_FREQUENCY"] = "1"
        environment["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
        environment["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "1"
    else:
        # MPICH does not bind unasked. Open MPI does: two ranks to cores, and more to sockets.
        environment["HYDRA_BINDING"] = "core"
    return environment


def mpi_contender(settings: Settings, mpi: Mpi, ranks: int, words: list[str]) -> Contender:
    command = [*mpi.launcher, "-n", str(ranks), settings.program(mpi.peer), *words]
    return Contender(mpi.name, command, mpi_environment(settings.transport, ranks))


def nccl_environment(sharing: int, has_windows: bool) -> dict[str, str]:
    """For so many ranks on each GPU."""
    environment = {"NCCL_SOCKET_IFNAME": "lo"}
    if sharing == 1:
        return environment
    # By default each rank takes blocks as if it had the GPU alone, and is slower or hangs. With
    # windows that holds for the calls that have no symmetric kernel, such as a broadcast: those
    # take a block for each channel.
    limits = ["MAX_NCHANNELS", "MAX_P2P_NCHANNELS"] if has_windows else ["MAX_CTAS"]
    environment |= {f"NCCL_{limit}": str(max(64 // sharing, 1)) for limit in limits}
    return environment | {"NCCL_MULTI_RANK_GPU_ENABLE": "1"}


def nccl_contenders(settings: Settings, ranks: int, words: list[str]) -> list[Contender]:
    command = [*settings.launcher(ranks), settings.program("nccl"), str(settings.nccl), *words]
    sharing = settings.sharing(ranks)
    return [
        Contender("nccl", command, nccl_environment(sharing, False)),
        Contender(
            "nccl-windows", [*command, "--buffers", "alloc"], nccl_environment(sharing, True)
        ),
    ]


def is_large(size: str) -> bool:
    """A size that makes no sense is left for the programs to refuse."""
    parts = re.fullmatch(r"\s*(\d+\.?\d*)\s*([KMGT]?)\w*\s*", size.upper())
    return parts is not None and float(parts[1]) * 1024 ** " KMGT".index(parts[2] or " ") >= LARGE


def flags_for(settings: Settings, suite: Suite) -> list[str]:
    flags = ["--json", "--memory", suite.memory, "--mode", suite.mode, "--dtype", suite.dtype]
    flags += ["--time", settings.time, *suite.flags]
    if suite.mode == "create":
        return [*flags, "--sizes", suite.sizes]
    if not isinstance(suite, ServingSuite):
        flags += ["--sizes", settings.sizes or suite.sizes]
    elif settings.shapes:
        flags += ["--shapes", settings.shapes]
    return [*flags, "--idle", settings.idle] if settings.idle else flags


def own_contenders(settings: Settings, suite: Suite, ranks: int) -> list[Contender]:
    """Gyre and the floor. All ranks are processes, so that no contender gains by being threads."""

    def contender(name: str, program: list[str], ops: list[str], *more: str) -> Contender:
        flags = [*flags_for(settings, suite), *more]
        flags += ["--transport", settings.transport] if suite.memory == "host" else []
        return Contender(name, [*settings.launcher(ranks), *program, ",".join(ops), *flags])

    bench = [settings.program("gyre"), "bench"]
    if suite.mode == "create":
        return [contender("gyre", bench, settings.op[:1])]
    own = [contender("gyre", bench, settings.op)]
    sized = [op for op in settings.op if op != "barrier"]
    large = ",".join(filter(is_large, (settings.sizes or suite.sizes).split(",")))
    if suite.peer == "nccl" and sized and large:
        own.append(contender("gyre-alloc", bench, sized, "--sizes", large, "--buffers", "alloc"))
    # The floor's callback would be a host function, which is the peer there and no lower bound.
    if suite.peer != "hostfunc":
        own.append(contender("floor", [settings.program("floor")], [*sized, "barrier"]))
    return own


def peer_contenders(settings: Settings, suite: Suite, ranks: int) -> list[Contender]:
    if suite.mode == "create":
        return nccl_contenders(settings, ranks, [settings.op[0], *flags_for(settings, suite)])[:1]
    words = [",".join(settings.op), *flags_for(settings, suite)]
    if suite.peer == "mpi":
        return [mpi_contender(settings, mpi, ranks, words) for mpi in settings.mpi]
    if suite.peer == "nccl":
        return nccl_contenders(settings, ranks, words)
    command = [*settings.launcher(ranks), settings.program(suite.peer), *words]
    return [Contender(suite.peer, command)]


def serving_contenders(settings: Settings, suite: ServingSuite, ranks: int) -> list[Contender]:
    words = [suite.op, *flags_for(settings, suite)]
    command = [*settings.launcher(ranks), settings.program("gyre"), "bench", *words]
    command += ["--transport", settings.transport] if suite.memory == "host" else []
    if suite.peer == BASELINE:
        return [Contender("gyre", [*command, "--baseline"], suite.environment)]
    return [Contender("gyre", command, suite.environment), *nccl_contenders(settings, ranks, words)]


def contenders_for(settings: Settings, suite: Suite, ranks: int) -> list[Contender]:
    if isinstance(suite, ServingSuite):
        everyone = serving_contenders(settings, suite, ranks)
    else:
        everyone = own_contenders(settings, suite, ranks) + peer_contenders(settings, suite, ranks)
    return [each for each in everyone if settings.wants(each.name)]


def what_mpi_lacks(setup: Setup, mpi: Mpi) -> str:
    if not setup.has(mpi.peer):
        advice = "; bench/build-mpi makes it" if mpi.peer != "mpi" else ""
        return f"the build has no bench-{mpi.peer}{advice}"
    return "" if shutil.which(mpi.launcher[0]) else f"there is no {mpi.launcher[0]}"


def what_is_missing(settings: Settings, suite: Suite) -> str | None:
    names = {each.name for each in contenders_for(settings, suite, settings.ranks[0])}
    if not names:
        return "--only names none of its contenders"
    for mpi in (mpi for mpi in settings.mpi if mpi.name in names):
        if why := what_mpi_lacks(settings, mpi):
            return why
    programs = {name.removesuffix("-windows") for name in names} & {"floor", "nccl", "hostfunc"}
    for program in sorted(programs):
        if not settings.has(program):
            return f"the build has no bench-{program}"
    if suite.memory == "gpu" and not any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg"])):
        return "there is no GPU"
    if "nccl" in programs and not settings.nccl:
        return "no NCCL was found; name one with --nccl"
    return None
