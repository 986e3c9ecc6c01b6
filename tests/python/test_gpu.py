"""GPU buffers, streams, graphs and failures, on a real GPU or on the emulator."""

import asyncio
import gc
import math
import os
import signal
import time
import weakref

import numpy as np
import pytest
from driver_arrays import Array, Stream, is_mapped, synchronize
from job import on_ranks

import gyre

pytestmark = pytest.mark.gpu
LONG_HOLD = 600  # so that only a release can let the stream go on


@on_ranks(2)
def test_operations_run_on_the_current_stream():
    with gyre.Communicator(gpu=True) as comm, Stream() as stream:
        rank, peer = comm.rank, 1 - comm.rank
        x, both, got = Array([rank + 1] * 4), Array([0] * 8), Array([0] * 4)
        blocks, two = [Array([0] * 4), Array([0] * 4)], Array([2])
        with stream.stalled():
            comm.allgather(x, both)
            assert not comm.idle()
        comm.allgather(x, blocks)
        with gyre.group():
            comm.recv(got, peer)
            comm.send(x, peer)
        assert comm.allreduce(x, scale=two) is x
        comm.barrier(stream=x)
        comm.synchronize()
        assert comm.idle() and comm.counters(gpu=True).operations == 6
        assert (x.read(), got.read()) == ([6] * 4, [peer + 1] * 4)
        assert both.read() == blocks[0].read() + blocks[1].read() == [1] * 4 + [2] * 4
        assert comm.allreduce(np.ones(1)) == 2


@on_ranks(1)
def test_the_gpu_is_taken_only_by_a_program_that_has_cuda():
    with gyre.Communicator() as first, gyre.Communicator(gpu=True, name="second") as second:
        assert (first.gpu, second.gpu) == (None, 0)
        x = Array([1])
        with pytest.raises(gyre.UnsupportedError, match="gpu=True"):
            first.allreduce(x)
        with pytest.raises(ValueError, match="out is in host memory, but x is on a GPU"):
            second.allreduce(x, np.ones(1, "f"))
        x.device = 1
        with pytest.raises(ValueError, match="x is on GPU 1, but the communicator is on GPU 0"):
            second.allreduce(x)
        with pytest.raises(TypeError, match="give stream="):
            second.allreduce(second.alloc(4, gpu=True))
    with gyre.Communicator() as third:
        assert third.gpu == 0
    with pytest.raises(gyre.UnsupportedError, match="fewer visible GPUs"):
        gyre.Communicator(gpu=999)


@on_ranks(1)
def test_a_buffer_on_another_stream_is_kept_until_that_has_passed():
    with gyre.Communicator(gpu=True) as comm:
        stream = Stream()
        for grouped in (False, True):
            x, out = Array([5]), Array([0])
            alive = weakref.ref(x)
            with stream.stalled():
                if grouped:
                    gyre.group_begin()
                comm.allreduce(x, out, stream=stream)
                if grouped:
                    gyre.group_end()
                del x
                gyre.drain()
                assert alive() is not None
            comm.synchronize(stream)
            while alive() is not None:
                gyre.drain()
            assert out.read() == [5]


@on_ranks(1)
def test_allocated_memory_outlasts_the_kernels_that_use_it():
    with gyre.Communicator(gpu=True) as comm, Stream() as stream:
        memory = comm.alloc(1 << 20, "float32", gpu=True)
        x, out = Array([7], address=memory.address), Array([0])
        with stream.stalled():
            comm.allreduce(x, out)
            del memory
        assert out.read() == [7]
        assert is_mapped(x)
        gyre.release_mappings()
        assert not is_mapped(x)


@on_ranks(2)
async def test_graphs_are_replayed_awaited_and_suspended():
    with gyre.Communicator(gpu=True) as comm, Stream() as stream:
        memory = comm.alloc(4, "float32", gpu=True)
        x = Array([1] * 4, address=memory.address)
        launch = stream.capture(lambda: (comm.allreduce(x), comm.allreduce(memory, stream=stream)))
        launch()
        await comm.synchronize_async(stream)
        comm.suspend()
        assert comm.gpu_memory().suspended
        comm.resume()
        launch()
        assert (await comm.allreduce_async(x)).read() == [32] * 4
        assert await (comm.recv_async(x, 0) if comm.rank else comm.send_async(x, 1)) in (
            (0, 16),
            None,
        )


@on_ranks(2)
def test_transfers_reach_a_gpu_region_while_its_owner_blocks():
    with gyre.Communicator(gpu=True) as comm, Stream():
        pool = Array([0] * 4)
        with comm.register(pool) as region:
            remote = comm.broadcast_bytes(region.export())
            if comm.rank == 1:
                comm.put(Array([1, 2]), 0, remote)
                comm.put(np.array([3], "f"), 0, remote, [(0, 8, 4)])  # the owner's GPU must copy
                assert comm.get(Array([0] * 4), 0, remote).read() == [1, 2, 3, 0]
            comm.barrier()


@on_ranks(2)
def test_closing_or_dropping_a_communicator_spoils_no_enqueued_work():
    for end in (gyre.Communicator.close, lambda _: None):
        comm = gyre.Communicator(gpu=True, name=end.__name__)
        with Stream():
            x = Array([1])
            time.sleep(0.2 * comm.rank)
            comm.allreduce(x)
            end(comm)
            del comm
            gc.collect()
            assert x.read() == [2]


def enqueue_and_fail(world):
    """Gives rank 0 a communicator and a buffer whose operation fails; rank 1 gets neither."""
    comm, x = world.split(0), Array([1])
    world.barrier()
    if world.rank == 0:
        comm.allreduce(x)
    world.barrier()
    if world.rank == 0:
        return comm, x
    comm.abort("planned")
    return None, None


@on_ranks(2)
async def test_a_failure_holds_the_stream_until_an_exception_tells_of_it():
    with gyre.Communicator(gpu=True, hold=LONG_HOLD) as world, Stream() as stream:
        for ask in (
            lambda comm, x: comm.check(),
            lambda comm, x: comm.allreduce(x),
            lambda comm, x: comm.synchronize(),
            lambda comm, x: comm.synchronize(stream),
            lambda comm, x: world.synchronize(stream, others=[comm]),
            lambda comm, x: comm.close(),
            lambda comm, x: asyncio.ensure_future(comm.synchronize_async(stream)),
        ):
            comm, x = enqueue_and_fail(world)
            if comm is None:
                continue
            while comm.error is None:
                time.sleep(0.01)
            time.sleep(0.1)
            assert not comm.idle()
            with pytest.raises(gyre.AbortedError, match="planned") as caught:
                await ask(comm, x)
            assert caught.value.rank == 1
            assert math.isnan(x.read()[0])
        world.barrier()


@on_ranks(2)
def test_a_failure_that_nobody_asks_about_is_a_cuda_error():
    world = gyre.Communicator(gpu=True, hold=0.1)
    with Stream():
        comm, _ = enqueue_and_fail(world)
        if comm:
            with pytest.raises(RuntimeError, match="CUDA error"):
                synchronize()


@on_ranks(3, dies=[2])
async def test_an_awaited_operation_tells_of_a_death_and_the_rest_go_on():
    with gyre.Communicator(gpu=True, hold=LONG_HOLD) as comm, Stream():
        x = Array([1])
        if comm.rank == 2:
            comm.recv_bytes(), comm.recv_bytes()
            os.kill(os.getpid(), signal.SIGKILL)
        request = comm.allreduce_async(x)
        comm.send(b"", 2)
        with pytest.raises(gyre.PeerLostError) as caught:
            await request
        assert caught.value.rank == 2
        with comm.shrink() as smaller:
            x.write([1])
            assert smaller.allreduce(x).read() == [2]
