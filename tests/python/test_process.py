"""The package in a whole process: signals, threads, forks and the interpreter's exit."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from job import on_ranks

import gyre

KEPT = []  # until the interpreter's exit


def interrupt(call):
    """The signal comes from a thread that runs only once the call has released the GIL."""

    def send_signal():
        calling.wait()
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    sys.setswitchinterval(1000)
    calling, thread = threading.Event(), threading.Thread(target=send_signal)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        calling.set()
        call()
    thread.join()


def barrier_in_a_group(comm):
    with gyre.group():
        comm.barrier()


@on_ranks(2)
def test_ctrl_c_ends_every_kind_of_wait(comm):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have had it ignored
    for call in (
        lambda part: part.allreduce(np.ones(4)),
        lambda part: part.alloc(1),
        lambda part: part.split(0),
        barrier_in_a_group,
    ):
        with comm.split(0) as part:
            comm.barrier()
            if comm.rank == 0:
                interrupt(lambda: call(part))  # noqa: B023
            with pytest.raises(gyre.Error) as caught:
                part.watch()
            assert caught.value.rank == 0
            comm.barrier()
    if comm.rank == 0:  # and these leave the communicator working
        request = comm.barrier_async()
        for call in (comm.recv_bytes, comm.watch, request.wait):
            interrupt(call)
        id = gyre.create_id()
        interrupt(lambda: gyre.Communicator(0, 2, id=id))
        comm.send(b"", 1)
        request.wait()
    else:
        comm.recv_bytes()
        comm.barrier()


@on_ranks(1)
def test_a_handler_that_returns_leaves_the_call_waiting(comm):
    signal.signal(signal.SIGALRM, lambda *_: comm.send(b"from the handler", 0))
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    assert comm.recv_bytes() == b"from the handler"


@on_ranks(1)
def test_threads_are_ranks():
    def work(rank, id):
        with gyre.Communicator(rank, 3, id=id) as comm:
            return [comm.allreduce(np.full(2, step))[0] for step in range(200)]

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(3), [gyre.create_id()] * 3))
    assert results == [list(range(0, 600, 3))] * 3


@on_ranks(1)
def test_closing_under_other_threads_ends_their_calls(comm):
    def spin(part):
        while True:
            part.allreduce_async(np.ones(9)).wait()

    with ThreadPoolExecutor(4) as pool:
        for turn in range(20):
            part = comm.split(0)
            shared = part.recv_bytes_async()
            calls = [pool.submit(spin, part), pool.submit(part.recv_bytes)]
            calls += [pool.submit(shared.wait), pool.submit(shared.wait)]
            time.sleep(turn / 4000)
            part.close()
            for each in calls:
                assert isinstance(each.exception(60), gyre.CancelledError | gyre.UsageError)


async def barrier(comm):
    await comm.barrier_async()


def be_worker(rank, id, inherited, request):
    for call in (inherited.barrier, request.wait):
        with pytest.raises(gyre.UsageError):
            call()
    inherited.close()
    with gyre.Communicator(rank, 2, id=id) as comm:
        assert comm.allreduce(np.ones(1)) == 2
        asyncio.run(barrier(comm))


@on_ranks(1)
def test_a_parent_makes_an_id_and_forks_its_workers(comm):
    asyncio.run(barrier(comm))
    id, request = gyre.create_id(), comm.recv_bytes_async()
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=be_worker, args=(i, id, comm, request)) for i in range(2)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    assert [each.exitcode for each in workers] == [0, 0]
    comm.send(b"unharmed", 0)
    assert request.wait() == b"unharmed"


def leave_everything_open():
    comm = gyre.Communicator()
    memory = comm.alloc(8)
    if comm.rank == 0:
        assert comm.recv_bytes(1) == bytes(1 << 15)
        with pytest.raises(gyre.ClosedError):
            comm.watch()
        return
    KEPT.extend([comm, memory, np.from_dlpack(memory), comm.register(memory)])
    KEPT.append(comm.recv_async(bytearray(8), tag=1))
    KEPT.append(gyre.Communicator.create_async(0, 2, id=gyre.create_id()))
    threading.Thread(target=comm.recv_bytes, daemon=True).start()
    comm.send(bytes(1 << 15), 0)


def test_an_exit_with_everything_open_is_a_clean_end(ranks, capsys):
    ranks(leave_everything_open, 2, env={"GYRE_LOG": "error"})
    assert capsys.readouterr().out == ""
