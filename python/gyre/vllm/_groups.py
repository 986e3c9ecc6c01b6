"""vLLM's process groups as a whole. A trainer in the same process keeps its own out of this."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from vllm.distributed import parallel_state

import gyre
import gyre.torch
from gyre.vllm import logger

# For the step's error to reach the engine, before the worker ends.
GRACE_SECONDS = 5

_failing = threading.Lock()


def connect(group: Any, device: torch.device) -> gyre.Communicator:
    """Takes the GPU's scratch now, before vLLM measures what is left for the KV cache."""
    comm = gyre.torch.communicator(group, device)
    if comm.gpu is not None:
        group.connect(device)
    return comm


def communicators() -> Iterator[tuple[Any, gyre.Communicator]]:
    """Each with its process group, in an order that all ranks share."""
    for reference in list(parallel_state._groups.values()):
        coordinator = reference()
        if hasattr(coordinator, "device_group") and coordinator.world_size > 1:
            for group in coordinator.device_group, *getattr(coordinator, "gyre_siblings", ()):
                for comm in gyre.torch.communicators(group):
                    if not comm.closed:
                        yield group, comm


def abort(cause: str) -> None:
    """The failed ones go last: their aborts release NaNs, which a working one would send on."""
    for _, comm in sorted(communicators(), key=lambda each: each[1].error is not None):
        comm.abort(cause)


def check() -> None:
    """Raises if a group has failed, and first fails the others, so that no worker waits in one."""
    if not any(comm.error for _, comm in communicators()):
        return
    with _failing:
        failures = [(group, error) for group, comm in communicators() if (error := comm.error)]
        # An abort only passes on another worker's failure.
        group, error = min(failures, key=lambda each: isinstance(each[1], gyre.AbortedError))
        if isinstance(error, gyre.PeerLostError) and error.rank is not None:
            rank = dist.get_global_rank(group, error.rank)
            error = gyre.PeerLostError(f"vLLM's worker {rank} is lost: {error}", rank)
        abort(str(error))
    raise error


def watch_world(is_own_process: bool) -> None:
    """The worker itself may be idle, or be waiting in CUDA for a stream that a failure holds."""
    world = parallel_state.get_world_group()
    if world.world_size > 1:
        comm = gyre.torch.communicator(world.device_group)
        threading.Thread(
            target=_watch, args=(comm, is_own_process), name="gyre-watch", daemon=True
        ).start()


def _watch(world: gyre.Communicator, is_own_process: bool) -> None:
    try:
        world.watch()
    except (gyre.PeerLostError, gyre.AbortedError):
        try:
            check()
        except gyre.Error as error:
            logger.error("%s", error)
        if is_own_process:
            # The engine may be waiting for the silent worker's answer. It does notice an exit.
            time.sleep(GRACE_SECONDS)
            os.kill(os.getpid(), signal.SIGTERM)
    except gyre.Error as error:
        logger.debug("Gyre no longer watches the workers: %s", error)


def suspend(comm: gyre.Communicator) -> None:
    if comm.gpu is not None and not comm.gpu_memory().suspended:
        comm.suspend()


def resume(comm: gyre.Communicator) -> None:
    if comm.gpu is not None and comm.gpu_memory().suspended:
        comm.resume()


def keep_siblings() -> None:
    """vLLM has no list of these further groups, on which the last stage sends the tokens back."""
    make = parallel_state.GroupCoordinator.make_sibling_device_group

    def make_and_keep(coordinator: Any, *args: Any, **kwargs: Any) -> Any:
        group = make(coordinator, *args, **kwargs)
        connect(group, coordinator.device)
        vars(coordinator).setdefault("gyre_siblings", []).append(group)
        return group

    parallel_state.GroupCoordinator.make_sibling_device_group = make_and_keep
