"""Rank 1 puts scattered pages of host memory into rank 0's cache, and gets them from it.

With GYRE_TRANSPORT=tcp all three libraries use TCP on loopback. Otherwise Gyre and NIXL choose
their own paths within the host. Mooncake has only TCP for host memory there.

Each library exists only while it is timed, as NIXL's progress thread takes a core when idle.
"""

import importlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from typing import Any

os.environ.update(UCX_NET_DEVICES="lo", NIXL_LOG_LEVEL="ERROR", GLOG_minloglevel="2")
os.environ.update(MC_FORCE_TCP="1", MC_TCP_BIND_ADDRESS="127.0.0.1")
os.environ.update({"UCX_TLS": "tcp"} if os.environ.get("GYRE_TRANSPORT") == "tcp" else {})

import numpy as np
from mooncake.engine import TransferEngine

import gyre

from .job import Row

RANKS = [2]
ROUNDS = 5
SIZES = [4 << 10, 16 << 10, 64 << 10, 256 << 10]
MOST_PAGES, MOST_BYTES = 4096, 256 << 20
MOONCAKE_BATCH = 512  # it refuses thousands of blocks at once
TARGET, ORIGIN = 0, 1

# Takes whether to put, and the pages' indices here and at the target.
Move = Callable[[bool, Any, Any], object]


def find_package(prefix: str) -> Any:
    for package in distributions():
        if package.name.replace("_", "-").startswith(prefix):
            return package
    raise ImportError(f"no package {prefix}* is installed")


NIXL, MOONCAKE = find_package("nixl-cu"), find_package("mooncake-transfer-engine")
nixl = importlib.import_module(f"{NIXL.name.replace('-', '_')}._api")


def versions() -> str:
    return f"NIXL {NIXL.version} and Mooncake {MOONCAKE.version}"


@contextmanager
def by_gyre(comm: gyre.Communicator, cache: Any) -> Iterator[Move]:
    pages = np.array([(at, at, cache.shape[1]) for at in range(0, cache.size, cache.shape[1])])

    def move(is_put: bool, own: Any, far: Any) -> None:
        call = comm.put if is_put else comm.get
        call(cache, TARGET, remote, pages, local_indices=own, remote_indices=far)

    with comm.register(cache) as region:
        remote = comm.broadcast_bytes(region.export(), root=TARGET)
        yield move


@contextmanager
def by_nixl(comm: gyre.Communicator, cache: Any) -> Iterator[Move]:
    """The origin polls for itself, and so needs no progress thread."""
    config = nixl.nixl_agent_config(enable_prog_thread=comm.rank == TARGET)
    agent = nixl.nixl_agent(str(comm.rank), config)
    agent.register_memory([(cache.ctypes.data, cache.size, 0, "")], "DRAM")
    ours = agent.get_agent_metadata(), cache.ctypes.data
    metadata, base = comm.broadcast_object(ours, root=TARGET)

    def prepare(name: str, start: int) -> Any:
        pages = [(start + at, cache.shape[1], 0) for at in range(0, cache.size, cache.shape[1])]
        return agent.prep_xfer_dlist(name, pages, "DRAM")

    if comm.rank == ORIGIN:
        here = prepare("", cache.ctypes.data)
        there = prepare(agent.add_remote_agent(metadata), base)

    def move(is_put: bool, own: Any, far: Any) -> None:
        way = "WRITE" if is_put else "READ"
        handle = agent.make_prepped_xfer(way, here, own.astype("int32"), there, far.astype("int32"))
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        agent.release_xfer_handle(handle)

    yield move


@contextmanager
def by_mooncake(comm: gyre.Communicator, cache: Any) -> Iterator[Move]:
    engine = TransferEngine()
    engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
    engine.register_memory(cache.ctypes.data, cache.size)
    ours = f"127.0.0.1:{engine.get_rpc_port()}", cache.ctypes.data
    name, base = comm.broadcast_object(ours, root=TARGET)
    size = cache.shape[1]

    def move(is_put: bool, own: Any, far: Any) -> None:
        call = engine.batch_transfer_sync_write if is_put else engine.batch_transfer_sync_read
        for first in range(0, len(own), MOONCAKE_BATCH):
            part = slice(first, first + MOONCAKE_BATCH)
            here, there = own[part] * size + cache.ctypes.data, far[part] * size + base
            call(name, here.tolist(), there.tolist(), [size] * len(here))

    yield move


LIBRARIES = {"gyre": by_gyre, "nixl": by_nixl, "mooncake": by_mooncake}


def time_moves(comm: gyre.Communicator, cache: Any, move: Move, is_put: bool, rounds: int) -> float:
    """The origin's median µs. Each page holds a byte that its number gives, for the check."""
    own, far = (np.random.default_rng(seed).permutation(len(cache)) for seed in (1, 2))
    is_sink = is_put == (comm.rank == TARGET)
    marks = (np.arange(len(cache)) % 255 + 1).astype("uint8")
    cache[:] = 0 if is_sink else marks[:, None]
    comm.barrier()
    times = []
    for _ in range(1 + rounds if comm.rank == ORIGIN else 0):
        start = time.perf_counter()
        move(is_put, own, far)
        times.append(time.perf_counter() - start)
    times = comm.broadcast_object(times[1:], root=ORIGIN)
    sinks, sources = (far, own) if is_put else (own, far)
    if is_sink and not (cache[sinks, -1] == marks[sources]).all():
        raise AssertionError(f"wrong pages from {move.__qualname__}")
    return float(statistics.median(times)) * 1e6


def time_library(comm: gyre.Communicator, name: str, cache: Any, rounds: int) -> list[float]:
    with LIBRARIES[name](comm, cache) as move:
        return [time_moves(comm, cache, move, is_put, rounds) for is_put in (True, False)]


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    comm = gyre.Communicator()
    path = "TCP" if comm.path(1 - comm.rank) == "tcp" else "Within a host"
    for size in sizes:
        cache = np.empty((min(MOST_PAGES, MOST_BYTES // size), size), "uint8")
        times = {name: time_library(comm, name, cache, rounds) for name in LIBRARIES}
        for i, way in enumerate(("put", "get")):
            row = {name: figures[i] for name, figures in times.items()}
            peer = min(row["nixl"], row["mooncake"])
            yield row | {"work": f"{path}: {way}", "size": size, "count": len(cache), "peer": peer}
    comm.close()
