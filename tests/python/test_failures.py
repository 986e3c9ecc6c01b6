"""Failures are exceptions that name the rank, and a job can go on after one."""

import asyncio
import os
import signal

import numpy as np
import pytest
from job import on_ranks

import gyre


@on_ranks(3, dies=[1])
async def test_a_death_names_the_rank_and_the_rest_go_on(comm):
    watch = asyncio.ensure_future(comm.watch_async())
    comm.barrier()
    if comm.rank == 1:
        comm.recv_bytes(0), comm.recv_bytes(2)
        os.kill(os.getpid(), signal.SIGKILL)
    comm.send(b"", 1)
    for call in (lambda: comm.allreduce(np.ones(4)), comm.barrier, comm.barrier_async, comm.check):
        with pytest.raises(gyre.PeerLostError, match="rank 1") as caught:
            call()
        assert caught.value.rank == 1
    with pytest.raises(gyre.PeerLostError):
        await watch
    assert comm.error.rank == 1
    with await comm.shrink_async() as smaller:
        assert (smaller.former_ranks, smaller.resume_point()) == ((0, 2), 1)
        assert smaller.allreduce(np.ones(1)) == 2


@on_ranks(3)
def test_a_rank_is_left_out_and_comes_back(comm):
    if comm.rank == 1:
        whole = gyre.Communicator()
    else:
        with comm.shrink([1]) as smaller:
            whole = smaller.grow()
            whole.barrier()
    with whole:
        if comm.rank == 1:
            whole.barrier()
        assert (whole.rank, whole.former_ranks) == (comm.rank, (0, None, 1))


@on_ranks(2)
def test_ranks_that_disagree_are_told(comm):
    with pytest.raises(gyre.MismatchError, match="f32"):
        comm.allreduce(np.ones(2, "f" if comm.rank else "i"))
    with pytest.raises(gyre.MismatchError, match="fingerprint"):
        gyre.Communicator(name="other", fingerprint=comm.rank)


@on_ranks(2)
def test_an_exception_in_a_with_block_reaches_the_other_ranks(comm):
    for in_group in (False, True):
        part = comm.split(0)
        comm.barrier()
        if comm.rank == 0:
            with pytest.raises(gyre.AbortedError, match="KeyError: 'layer'") as caught:
                part.recv_bytes()
            assert caught.value.rank == 1
            continue
        with pytest.raises(KeyError), gyre.group() if in_group else part:
            if in_group:
                part.recv(bytearray(1))
            raise KeyError("layer")


@on_ranks(2)
def test_closing_cancels_what_is_pending_and_tells_the_peers(comm):
    if comm.rank == 0:
        with pytest.raises(gyre.ClosedError):
            comm.watch()
        return
    request = comm.recv_bytes_async()
    comm.close()
    with pytest.raises(gyre.CancelledError):
        request.wait()


@on_ranks(1)
def test_a_creation_that_times_out_leaves_nothing_behind():
    with pytest.raises(gyre.TimeoutError):
        gyre.Communicator(0, 2, id=gyre.create_id(), timeout=0.05)
    with pytest.raises(gyre.TimeoutError):
        gyre.Communicator.create_async(0, 2, id=gyre.create_id(), timeout=0.05).wait()
    gyre.Communicator()  # which the collector closes
    gyre.finalize()  # and that fails while a communicator exists
    gyre.init("liveness=3s")
    assert gyre.setting("liveness")[0] == "3s"
