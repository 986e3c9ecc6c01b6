"""Usage: gyre run --nccl --keep-going -n N python3 torch_faults.py pause|replay|eager

A rank of a PyTorch job whose last rank is stopped or killed. No rank may
see a plausible wrong sum. Not under MPS, where that could hang the others.
"""

import os
import signal
import subprocess
import sys
import time
import traceback

import by_pointer
import torch
import torch.distributed as dist
import turns
from torch import Tensor

RANK, SIZE = int(os.environ["GYRE_RANK"]), int(os.environ["GYRE_SIZE"])
LAST = SIZE - 1
GPU = torch.device("cuda:0")
PAUSE_S, HOLD_S, AT_ONCE_S = 13, 30, 3

graphs: list[torch.cuda.CUDAGraph] = []  # never destroyed, as their context may be lost


def capture(x: Tensor) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
    graphs.append(graph)
    return graph


def replay_sum(graph: torch.cuda.CUDAGraph, x: Tensor) -> float:
    x.fill_(1)
    graph.replay()
    return x[0].item()


def lose_the_last_rank(comm: int) -> float:
    """Once all have come here. Returns the time at which the others have learnt of it."""
    turns.barrier("death", RANK, SIZE)
    if RANK == LAST:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    start = time.monotonic()
    while not by_pointer.state(comm):
        assert time.monotonic() - start < AT_ONCE_S, "the death does not show"
        time.sleep(turns.POLL_S)
    assert by_pointer.state(comm) == by_pointer.REMOTE_ERROR
    return time.monotonic()


def check_that_the_stream_is_held() -> None:
    time.sleep(1)
    assert not torch.cuda.current_stream().query(), "the stream was released"


def pause(x: Tensor, _: int) -> str:
    graph = capture(x)
    sums = [replay_sum(graph, x)]
    if RANK == LAST:
        subprocess.Popen(["sh", "-c", f"sleep {PAUSE_S}; kill -CONT {os.getpid()}"])
        os.kill(os.getpid(), signal.SIGSTOP)
    sums += [replay_sum(graph, x) for _ in range(3)]
    assert sums == [SIZE] * 4, sums
    turns.barrier("end", RANK, SIZE)
    return f"a pause of {PAUSE_S} s changed no sum"


def replay(x: Tensor, comm: int) -> str:
    """PyTorch's watchdog knows nothing of replays, so only the kernel can tell the program."""
    graph = capture(x)
    assert replay_sum(graph, x) == SIZE
    death = lose_the_last_rank(comm)
    x.fill_(1)
    graph.replay()
    check_that_the_stream_is_held()
    try:
        value = x[0].item()
    except RuntimeError as error:
        delay = time.monotonic() - death
        assert HOLD_S - 5 < delay < HOLD_S + 10, delay
        return f"the synchronisation raised after {delay:.1f} s: {str(error).splitlines()[0]}"
    raise AssertionError(f"a replay gave {value}")


def eager(x: Tensor, comm: int) -> str:
    if RANK != LAST:
        dist.all_reduce(x)
    lose_the_last_rank(comm)
    check_that_the_stream_is_held()
    try:
        dist.all_reduce(x)
    except dist.DistBackendError as error:
        assert f"rank {LAST} (" in str(error), error
    else:
        raise AssertionError("a call after the death did not raise")
    by_pointer.call("ncclCommRevoke", comm, 0)
    assert x.cpu().isnan().all(), x
    return "the next call named the dead rank, and a revoke released the stream, with NaN"


def run() -> str:
    turns.await_turn()
    torch.cuda.set_device(GPU)
    place = f"file://{turns.folder() / 'store'}"
    dist.init_process_group("nccl", place, rank=RANK, world_size=SIZE, device_id=GPU)
    x = torch.ones(4096, device=GPU)
    dist.all_reduce(x)
    assert x[0].item() == SIZE and turns.gyre_has_started()
    time.sleep(0.3)  # for the watchdog to have done with that operation
    comm = dist.group.WORLD._get_backend(GPU)._comm_ptr()
    return {"pause": pause, "replay": replay, "eager": eager}[sys.argv[1]](x, comm)


def main() -> None:
    """It exits at once, as PyTorch would take a minute over a failed group."""
    try:
        turns.say(f"rank {RANK} is right: {run()}")
    except Exception:
        turns.say(f"rank {RANK} is WRONG: {traceback.format_exc()}")
    os._exit(0)


if __name__ == "__main__":
    main()
