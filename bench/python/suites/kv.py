"""Rank 1 puts scattered pages of host memory into rank 0's cache, and gets them from it.

With GYRE_TRANSPORT=tcp all three libraries use TCP on loopback. Otherwise Gyre and NIXL choose
their own paths within the host. Mooncake has only TCP for host memory there.
"""

import importlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions
from typing import Any

os.environ.update(UCX_NET_DEVICES="lo", NIXL_LOG_LEVEL="ERROR", GLOG_minloglevel="2")
os.environ.update(MC_FORCE_TCP="1", MC_TCP_BIND_ADDRESS="127.0.0.1")
os.environ.update({"UCX_TLS": "tcp"} if os.environ.get("GYRE_TRANSPORT") == "tcp" else {})

import numpy as np
from mooncake.engine import TransferEngine

import gyre

from .job import Row, repeat, time_in_turns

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


def by_gyre(comm: gyre.Communicator, cache: Any, region: gyre.Region) -> Move:
    remote = comm.broadcast_bytes(region.export(), root=TARGET)
    pages = np.array([(at, at, cache.shape[1]) for at in range(0, cache.size, cache.shape[1])])

    def move(is_put: bool, own: Any, far: Any) -> None:
        call = comm.put if is_put else comm.get
        call(cache, TARGET, remote, pages, local_indices=own, remote_indices=far)

    return move


def by_nixl(comm: gyre.Communicator, cache: Any) -> Move:
    agent = nixl.nixl_agent(f"{comm.rank} {cache.shape}", nixl.nixl_agent_config())
    agent.register_memory([(cache.ctypes.data, cache.size, 0, "")], "DRAM")
    metadata, base = comm.broadcast_object(
        (agent.get_agent_metadata(), cache.ctypes.data), root=TARGET
    )

    def prepare(name: str, start: int) -> Any:
        pages = [(start + at, cache.shape[1], 0) for at in range(0, cache.size, cache.shape[1])]
        return agent.prep_xfer_dlist(name, pages, "DRAM")

    if comm.rank == ORIGIN:
        here, there = (
            prepare("", cache.ctypes.data),
            prepare(agent.add_remote_agent(metadata), base),
        )

    def move(is_put: bool, own: Any, far: Any) -> None:
        way = "WRITE" if is_put else "READ"
        handle = agent.make_prepped_xfer(way, here, own.astype("int32"), there, far.astype("int32"))
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        agent.release_xfer_handle(handle)

    return move


def by_mooncake(comm: gyre.Communicator, engine: Any, cache: Any) -> Move:
    size = cache.shape[1]
    name = f"127.0.0.1:{engine.get_rpc_port()}"
    name, base = comm.broadcast_object((name, cache.ctypes.data), root=TARGET)

    def move(is_put: bool, own: Any, far: Any) -> None:
        call = engine.batch_transfer_sync_write if is_put else engine.batch_transfer_sync_read
        for first in range(0, len(own), MOONCAKE_BATCH):
            part = slice(first, first + MOONCAKE_BATCH)
            here, there = own[part] * size + cache.ctypes.data, far[part] * size + base
            call(name, here.tolist(), there.tolist(), [size] * len(here))

    return move


def check(
    comm: gyre.Communicator, cache: Any, move: Move, is_put: bool, own: Any, far: Any
) -> None:
    """Each page is filled with a byte that its number gives."""
    is_sink = is_put == (comm.rank == TARGET)
    marks = (np.arange(len(cache)) % 255 + 1).astype("uint8")
    cache[:] = 0 if is_sink else marks[:, None]
    comm.barrier()
    if comm.rank == ORIGIN:
        move(is_put, own, far)
    comm.barrier()
    sinks, sources = (far, own) if is_put else (own, far)
    if is_sink and not (cache[sinks, -1] == marks[sources]).all():
        raise AssertionError(f"wrong pages from {move.__qualname__}")


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    comm = gyre.Communicator()
    path = "TCP" if comm.path(1 - comm.rank) == "tcp" else "Within a host"
    engine = TransferEngine()
    engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
    memory = np.ones(MOST_BYTES, "uint8")
    engine.register_memory(memory.ctypes.data, memory.size)
    for size in sizes:
        count = min(MOST_PAGES, MOST_BYTES // size)
        cache = memory[: count * size].reshape(count, size)
        own, far = (np.random.default_rng(seed).permutation(count) for seed in (1, 2))
        with comm.register(cache) as region:
            moves = (
                by_gyre(comm, cache, region),
                by_nixl(comm, cache),
                by_mooncake(comm, engine, cache),
            )
            for is_put in True, False:
                for move in moves:
                    check(comm, cache, move, is_put, own, far)
                calls = [partial(move, is_put, own, far) for move in moves]
                batches = [repeat(call if comm.rank == ORIGIN else lambda: None) for call in calls]
                ours, by_ucx, by_tcp = time_in_turns(comm, batches, rounds)
                work = f"{path}: {'put' if is_put else 'get'}"
                row = {"work": work, "size": size, "count": count, "gyre": ours}
                yield row | {"nixl": by_ucx, "mooncake": by_tcp, "peer": min(by_ucx, by_tcp)}
    comm.close()
