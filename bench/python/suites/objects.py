"""One rank broadcasts a small object, like a step's schedule, and the others wait for it."""

import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

os.environ.update(VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1", VLLM_LOGGING_LEVEL="ERROR")

import torch.distributed as dist
import vllm
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

import gyre.torch

from .job import Row, repeat, slowest, time_in_turns

RANKS = [4]
ROUNDS = 5
SIZES = [256]
# Each pause is drawn evenly from such a range.
PAUSES_MS = (0.1, 0.1), (5, 5), (4, 6), (1, 30)
# Longer than the second for which MessageQueue's readers spin.
IDLE_S = 1.2

Broadcast = Callable[[Any], Any]


def versions() -> str:
    return f"vLLM {vllm.__version__} and PyTorch {version('torch')}"


def after_pauses(
    comm: gyre.Communicator, send: Broadcast, step: Any, pauses: list[float]
) -> list[float]:
    """The slowest worker's median µs from the root's call to its own return, and the percentage of
    a core that the busiest takes."""
    times = []
    start, used = time.perf_counter(), time.process_time()
    for pause in pauses:
        busy_until = time.perf_counter() + pause
        while comm.rank == 0 and time.perf_counter() < busy_until:
            pass
        sent, got = send((time.perf_counter(), step) if comm.rank == 0 else None)
        times.append(time.perf_counter() - sent)
        if got != step:
            raise AssertionError("another object has come")
    load = (time.process_time() - used) / (time.perf_counter() - start)
    figures = statistics.median(times) * 1e6, load * 100
    return [slowest(comm, figure if comm.rank else 0) for figure in figures]


def idle_load(comm: gyre.Communicator, send: Broadcast) -> float:
    """The percentage of a core that the busiest worker takes, from one object to the next."""
    send(None)
    start = time.process_time()
    if comm.rank == 0:
        time.sleep(IDLE_S)
    send(None)
    return slowest(comm, (time.process_time() - start) / IDLE_S * 100 if comm.rank else 0)


def measure(sizes: list[int], rounds: int) -> Iterator[Row]:
    dist.init_process_group("gyre")
    comm = gyre.torch.communicator()
    queue = MessageQueue.create_from_process_group(dist.new_group(backend="gloo"), 1 << 22, 6)
    sides: list[Broadcast] = [comm.broadcast_object, queue.broadcast_object]

    def row(work: str, size: int, figures: list[float]) -> Row:
        return {"work": work, "size": size, "gyre": figures[0], "peer": figures[1]}

    for size in sizes:
        step = {"step": 7, "tokens": list(range(1000, 1000 + size // 3))}
        batches = [repeat(partial(send, None if comm.rank else step)) for send in sides]
        yield row("One after another, µs each", size, time_in_turns(comm, batches, rounds))
        for low, high in PAUSES_MS:
            draw = random.Random(0).uniform
            pauses = [draw(low, high) / 1000 for _ in range(20 * rounds)]
            ours, theirs = (after_pauses(comm, send, step, pauses) for send in sides)
            name = f"{low} ms" if low == high else f"{low} to {high} ms"
            yield row(f"Latency after {name}, µs", size, [ours[0], theirs[0]])
            if low >= 1:
                yield row(f"A worker that waits {name}, % of a core", size, [ours[1], theirs[1]])
    loads = [idle_load(comm, send) for send in sides]
    yield row(f"A worker that waits {IDLE_S:g} s, % of a core", 0, loads)
    dist.destroy_process_group()
