"""Requests: awaiting them, cancelling their tasks, dropping them, and callbacks."""

import asyncio
import contextlib
import gc
import os
import select
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from job import on_ranks

import gyre


def thread_count():
    """Without the kernel's workers for io_uring, which come and go."""
    names = [open(f"/proc/self/task/{each}/comm").read() for each in os.listdir("/proc/self/task")]  # noqa: SIM115
    return sum(not name.startswith("iou-") for name in names)


def test_every_operation_has_an_awaitable_form():
    do_not_block = {"abort", "check", "counters", "gpu_memory", "idle", "path", "resume_point"}
    names = {name for name, each in vars(gyre.Communicator).items() if callable(each)}
    plain = {name for name in names if not name.startswith("_") and not name.endswith("_async")}
    assert {name for name in plain if f"{name}_async" not in names} == do_not_block | {
        "close",
        "survey",
    }


@on_ranks(2)
async def test_a_whole_life_is_awaited_with_no_further_thread():
    gyre.init()
    threads = thread_count()
    with await gyre.Communicator.create_async() as comm:
        peer = 1 - comm.rank
        sums = await asyncio.gather(*(comm.allreduce_async(np.full(9, i)) for i in range(100)))
        assert [each[0] for each in sums] == list(range(0, 200, 2))
        out = bytearray(1 << 20)
        async with gyre.group():
            comm.send(bytes([comm.rank]) * len(out), peer)
            comm.recv(out, peer)
        assert set(out) == {peer}
        with await comm.split_async(0, -comm.rank) as part:
            assert await part.broadcast_object_async(comm.rank) == 1
        memory = await comm.alloc_async(4)
        region = await comm.register_async(memory)
        await comm.send_async(region.export(), peer)
        await comm.put_async(b"abcd", peer, await comm.recv_bytes_async(), notice=b"")
        await comm.recv_bytes_async()
        await comm.barrier_async()
        await region.close_async()
        assert bytes(memory) == b"abcd"
        assert thread_count() == threads


@on_ranks(2)
async def test_the_loop_runs_and_sleeps_while_an_operation_waits(comm):
    if comm.rank == 1:
        comm.recv_bytes()
        comm.barrier()
        return
    barrier = asyncio.ensure_future(comm.barrier_async())
    used = time.thread_time()
    await asyncio.sleep(0.5)
    assert not barrier.done()
    assert time.thread_time() - used < 0.1
    await comm.send_async(b"", 1)
    await barrier


@on_ranks(2)
async def test_a_collective_goes_on_when_its_task_is_cancelled(comm):
    if comm.rank == 0:
        request = comm.allreduce_async(np.ones(3))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(request, 0.01)
        comm.send(b"", 1)
    else:
        comm.recv_bytes()
        request = comm.allreduce_async(np.ones(3))
    assert (await request).tolist() == [2, 2, 2]
    await comm.barrier_async()


@on_ranks(1)
async def test_cancelling_a_receive_loses_no_message(comm):
    out = bytearray(4)
    for receive in (comm.recv_bytes_async, lambda: comm.recv_async(out)):
        for comes_first in (False, True):
            request = receive()
            task = asyncio.ensure_future(request)
            await asyncio.sleep(0)
            if comes_first:  # before the task hears of it
                comm.send(b"kept", 0)
                while not request.done():
                    pass
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            assert task.cancelled()
            if not comes_first:
                comm.send(b"kept", 0)
            comm.send(b"next", 0)
            assert await comm.recv_async(out, timeout=30) == (0, 4)
            assert (out, await comm.recv_bytes_async(timeout=30)) == (b"kept", b"next")


@on_ranks(1)
async def test_a_receive_that_is_dropped_swallows_no_message(comm):
    comm.recv_bytes_async()
    comm.send(b"kept", 0)
    assert await comm.recv_bytes_async(timeout=30) == b"kept"
    for _ in range(100):  # the message races with the cancellation
        comm.send(b"kept", 0)
        comm.recv_bytes_async()
        assert comm.recv_bytes(timeout=30) == b"kept"


@on_ranks(2)
def test_a_request_that_is_dropped_keeps_its_buffer_until_completion(comm):
    x = np.ones(1 << 18)
    if comm.rank == 1:
        comm.recv_bytes()
        assert comm.allreduce(x).min() == 2
    else:
        alive = weakref.ref(x)
        comm.allreduce_async(x)
        del x
        gc.collect()
        assert alive() is not None
        comm.send(b"", 1)
        while alive() is not None:
            assert select.select([gyre.fileno()], [], [], 60)[0]
            gyre.drain()
    comm.barrier()


@on_ranks(1)
def test_callbacks_run_once_even_if_the_request_is_dropped(comm):
    seen = []
    request = comm.recv_bytes_async()
    request.add_done_callback(lambda _: 1 / 0)
    request.add_done_callback(lambda done: seen.append(done.wait()))
    del request
    comm.send(b"one", 0)
    while not seen:
        assert select.select([gyre.fileno()], [], [], 60)[0]
        gyre.drain()
    request = comm.barrier_async()
    request.wait()
    request.add_done_callback(lambda done: seen.append(done.done()))
    assert seen == [b"one", True]


@on_ranks(1)
def test_loops_come_and_go_on_several_threads(comm):
    async def echo(tag):
        for number in range(100):
            request = comm.recv_object_async(0, tag)
            asyncio.get_running_loop().call_soon(comm.send_object, number, 0, tag)
            assert await request == number

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda tag: asyncio.run(echo(tag)), range(6)))
