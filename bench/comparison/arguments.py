"""The options that bench/compare and bench/sweep share."""

import argparse
import ctypes.util
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .settings import Mpi


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive whole number')
    return int(text)


def positives(text: str) -> list[int]:
    return [positive(word) for word in text.split(",")]


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def names_among(known: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = known if text == "all" else words(text)
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f'"{name}" is not one of {", ".join(known)}')
        return list(dict.fromkeys(chosen))

    return names


def add_setup(parser: argparse.ArgumentParser, rounds: int, taken: Sequence[str]) -> None:
    """No MPI may have a name that is `taken`."""

    def installation(text: str) -> Mpi:
        name, _, launcher = text.partition("=")
        if not re.fullmatch(r"[\w.-]+", name) or name in taken or not launcher.strip():
            raise argparse.ArgumentTypeError(f'"{text}" is not like mpich=/opt/mpich/bin/mpirun')
        return Mpi(name, "mpi" if name == "mpi" else f"mpi-{name}", shlex.split(launcher))

    add = parser.add_argument
    add("--build", type=Path, required=True, help="a build folder, which may have been moved")
    add("--nccl", metavar="FILE", help="a libnccl.so.2 (default: the system's)")
    add(
        "--mpi",
        type=installation,
        action="append",
        metavar="NAME=MPIRUN",
        help="an MPI's launcher and its flags; give one for each MPI (default mpi=mpirun)",
    )
    add("--gpus", type=positive, default=1, help="how many GPUs the ranks see (default 1)")
    add("--rounds", type=positive, default=rounds, help="default %(default)s")
    add("--raw", type=Path, metavar="FILE", help="append each JSON row to this file as it comes")


def settle_setup(parser: argparse.ArgumentParser, arguments: dict[str, Any]) -> None:
    mpis = arguments["mpi"] = arguments["mpi"] or [Mpi("mpi", "mpi", ["mpirun"])]
    if len({mpi.name for mpi in mpis}) < len(mpis):
        parser.error("--mpi: each needs a name of its own")
    nccl = arguments["nccl"]
    if nccl and not os.path.isfile(nccl):
        parser.error(f"--nccl: {nccl} is not a file")
    arguments["nccl"] = os.path.abspath(nccl) if nccl else ctypes.util.find_library("nccl")
    arguments["build"] = arguments["build"].resolve()
    if not os.access(command := arguments["build"] / "src/cli/gyre", os.X_OK):
        parser.error(f"--build: there is no {command}")
    try:
        if arguments["raw"]:
            arguments["raw"].open("a").close()
    except OSError as error:
        parser.error(f"--raw: {error}")
