"""A test in this folder is the code of one rank, and runs in several forked processes.

Most share one job of three ranks, whose default group is Gyre's. A test with the mark `job` gets
fresh processes, which have the launcher's variables but no group. Forking saves each its import
of PyTorch.
"""

import multiprocessing
import os
import signal
import socket
import time
import traceback
from datetime import timedelta
from multiprocessing import connection

import pytest
import torch
import torch.distributed as dist

import gyre.torch  # noqa: F401

SHARED_SIZE = 3
LIMIT_S = 180


def pytest_configure(config):
    config.addinivalue_line("markers", "job(size, dies=()): fresh ranks, of which some are killed")
    config.addinivalue_line("markers", "no_ranks: it runs in pytest's own process")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])


def serve(pipe, variables, session, is_shared):
    os.environ.update(variables)
    torch.set_num_threads(1)
    if is_shared:
        dist.init_process_group("gyre", timeout=timedelta(seconds=60))
    while name := pipe.recv():
        item = next(item for item in session.items if item.nodeid == name)
        try:
            item.obj(**getattr(getattr(item, "callspec", None), "params", {}))
            pipe.send(None)
        except BaseException:
            pipe.send(traceback.format_exc())


class Job:
    def __init__(self, session, size, is_shared=False):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(size)}
        variables |= {"GYRE_INTERFACE": "lo", "GLOO_SOCKET_IFNAME": "lo"}
        context = multiprocessing.get_context("fork")
        self.pipes, self.processes = [], []
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = theirs, variables | {"RANK": str(rank)}, session, is_shared
            self.processes.append(context.Process(target=serve, args=arguments))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()

    def run(self, name, dies=()):
        """Returns what went wrong. After one rank's failure the others get little more time."""
        for pipe in self.pipes:
            pipe.send(name)
        failures, waiting, deadline = [], list(self.pipes), time.monotonic() + LIMIT_S
        while waiting and (ready := connection.wait(waiting, deadline - time.monotonic())):
            waiting.remove(ready[0])
            rank = self.pipes.index(ready[0])
            try:
                failure = ready[0].recv() or ("it lives" if rank in dies else None)
            except (EOFError, ConnectionError):
                self.processes[rank].join()
                code = self.processes[rank].exitcode
                failure = None if rank in dies and code == -signal.SIGKILL else f"exit {code}"
            if failure:
                failures.append(f"rank {rank}: {failure}")
                deadline = min(deadline, time.monotonic() + 2)
        return failures + [f"rank {self.pipes.index(pipe)} hangs" for pipe in waiting]

    def end(self):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join()


shared = []


def pytest_sessionfinish():
    while shared:
        shared.pop().end()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("no_ranks"):
        return None
    if mark := pyfuncitem.get_closest_marker("job"):
        job = Job(pyfuncitem.session, *mark.args)
        try:
            failures = job.run(pyfuncitem.nodeid, **mark.kwargs)
        finally:
            job.end()
    else:
        if not shared:
            shared.append(Job(pyfuncitem.session, SHARED_SIZE, is_shared=True))
        if failures := shared[0].run(pyfuncitem.nodeid):
            shared.pop().end()
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    return True
