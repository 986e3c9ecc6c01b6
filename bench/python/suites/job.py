"""Forks the ranks of a suite, and times calls on them."""

import multiprocessing
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import connection
from typing import Any

import gyre

Row = dict[str, Any]
# Makes so many calls, and waits for their end.
Batch = Callable[[int], object]

BATCH_SECONDS = 0.01


def run_job(size: int, measure: Callable[..., Iterable[Row]], *arguments: object) -> list[Row]:
    """Returns rank 0's rows. Forking spares each rank the import of PyTorch."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run_rank(rank: int) -> None:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), OMP_NUM_THREADS="1")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        os.environ.update(GYRE_INTERFACE="lo", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        rows = [row | {"ranks": size} for row in measure(*arguments)]
        if rank == 0:
            results.put(rows)

    ranks = [context.Process(target=run_rank, args=(rank,), daemon=True) for rank in range(size)]
    for process in ranks:
        process.start()
    running: dict[Any, Any] = {process.sentinel: process for process in ranks}
    while running:
        for sentinel in connection.wait(list(running)):
            process = running.pop(sentinel)
            process.join()
            if process.exitcode:
                sys.exit(f"Rank {ranks.index(process)} of {size} ended with {process.exitcode}.")
    return list(results.get())


def slowest(comm: gyre.Communicator, value: float) -> float:
    values = memoryview(bytearray(8)).cast("d")
    values[0] = value
    comm.allreduce(values, op="max")
    return values[0]


def repeat(call: Callable[[], object]) -> Batch:
    def batch(calls: int) -> None:
        for _ in range(calls):
            call()

    return batch


def time_in_turns(comm: gyre.Communicator, batches: Sequence[Batch], rounds: int) -> list[float]:
    """For each batch, the median over the rounds of the slowest rank's µs a call."""

    def seconds_a_call(batch: Batch, calls: int) -> float:
        comm.barrier()
        start = time.perf_counter()
        batch(calls)
        return slowest(comm, (time.perf_counter() - start) / calls)

    def calibrate(batch: Batch) -> int:
        calls = 1
        while (seconds := seconds_a_call(batch, calls)) * calls < BATCH_SECONDS / 4:
            calls *= 4
        return max(1, round(BATCH_SECONDS / seconds))

    lengths = [calibrate(batch) for batch in batches]
    turns = [list(map(seconds_a_call, batches, lengths)) for _ in range(rounds)]
    return [statistics.median(times) * 1e6 for times in zip(*turns, strict=True)]
