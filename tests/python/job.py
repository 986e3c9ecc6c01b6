"""Runs a function as the ranks of a job, each in a fresh process. Run as a script, it is a rank."""

import contextlib
import importlib
import inspect
import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def reserve_port(stack):
    """Nobody else is given the port while the socket is bound, yet a rank can listen on it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def launcher_variables(stack, size):
    return {
        "GYRE_ADDRESS": f"127.0.0.1:{reserve_port(stack)}",
        "GYRE_KEY": secrets.token_hex(16),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(reserve_port(stack)),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    } | dict.fromkeys(["GYRE_SIZE", "GYRE_LOCAL_SIZE", "WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size))


def start_rank(stack, folder, rank, variables):
    own = dict.fromkeys(["GYRE_RANK", "GYRE_LOCAL_RANK", "RANK", "LOCAL_RANK"], str(rank))
    with open(folder / f"{rank}.log", "wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", __file__, folder, str(rank)],
            env=os.environ | own | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def supervise(processes, dies, timeout):
    """Returns what went wrong, if anything. After a failure the others get a moment to explain."""
    end, problem = time.monotonic() + timeout, None
    while True:
        codes = {rank: each.poll() for rank, each in enumerate(processes) if rank not in dies}
        failed = [rank for rank, code in codes.items() if code]
        if failed and not problem:
            problem = f"rank {failed[0]} ended with status {codes[failed[0]]}"
            end = time.monotonic() + 2
        if None not in codes.values():
            return problem
        if time.monotonic() > end:
            for each in processes:
                each.send_signal(signal.SIGABRT)  # faulthandler shows where it is
            time.sleep(0.5)
            return problem or f"the job did not end in {timeout} s"
        time.sleep(0.01)


def run(function, size=2, *args, env=None, dies=(), timeout=120):
    """Returns what each rank's function(*args) does, or None for a rank in `dies` that did.

    The function is at the top level of its module, and may be a coroutine. A rank's output is
    printed, so that pytest shows it after a failure and `capsys` can read it.
    """
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with open(folder / "job", "wb") as file:
            pickle.dump((sys.path, function.__module__, function.__name__), file)
            pickle.dump(args, file)
        variables = launcher_variables(stack, size) | (env or {})
        processes = [start_rank(stack, folder, rank, variables) for rank in range(size)]
        problem = supervise(processes, dies, timeout)
        for rank in range(size):
            if output := (folder / f"{rank}.log").read_text(errors="replace"):
                print(f"---- rank {rank}\n{output}")
        assert not problem, problem
        results = [folder / f"{rank}.result" for rank in range(size)]
        missing = [rank for rank, each in enumerate(results) if not each.exists()]
        assert set(missing) <= set(dies), f"ranks {missing} exited before their function returned"
        return [pickle.loads(each.read_bytes()) if each.exists() else None for each in results]


def on_ranks(size, **options):
    """Makes a test of a function that all ranks run, with a communicator if it takes one."""

    def decorate(function):
        def test():
            run(function, size, **options)

        test.rank_function = function
        return test

    return decorate


def call(function, args):
    result = function(*args)
    if not inspect.iscoroutine(result):
        return result
    import asyncio

    return asyncio.run(result)


def be_rank(folder, rank):
    with open(folder / "job", "rb") as file:
        sys.path[:], module, name = pickle.load(file)
        function = getattr(importlib.import_module(module), name)
        args = pickle.load(file)
    with contextlib.ExitStack() as stack:
        if hasattr(function, "rank_function"):
            function = function.rank_function
            if "comm" in inspect.signature(function).parameters:
                import gyre

                args = [stack.enter_context(gyre.Communicator())]
        result = call(function, args)
    (folder / f"{rank}.partial").write_bytes(pickle.dumps(result))
    (folder / f"{rank}.partial").rename(folder / f"{rank}.result")


if __name__ == "__main__":
    be_rank(Path(sys.argv[1]), sys.argv[2])
