"""Ranks that die, stay away or disagree. On a GPU, run these without MPS, which they could hang."""

import contextlib
import os
import pickle
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from rank_data import data, everyones, own, same
from torch.nn.parallel import DistributedDataParallel

import gyre


def start(device="cpu", **keywords):
    dist.init_process_group("gyre", **keywords)
    dist.all_reduce(x := own((9,), device))
    same(x, sum(everyones((9,), device)))


def lose(rank):
    """The others may or may not be in their next call by then."""
    with contextlib.suppress(gyre.Error):  # a slow rank may see the death here already
        dist.barrier()
    if dist.get_rank() == rank:
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)


def fails_for(rank, call):
    with pytest.raises(dist.DistBackendError, match=rf"rank {rank} \(") as caught:
        call()
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, gyre.PeerLostError) and error.rank == rank


def sums_among(former_ranks, own_former_rank, device, group=None):
    dist.all_reduce(x := data(own_former_rank, (9,), device), group=group)
    same(x, sum(data(each, (9,), device) for each in former_ranks))


@pytest.mark.job(3, dies=[1])
def test_a_death_raises_from_every_way_to_a_result():
    start()
    lose(1)
    pending = dist.all_reduce(own((9,)), async_op=True)
    future, receive = pending.get_future(), dist.irecv(torch.empty(9), 1)
    for call in (
        lambda: dist.all_reduce(own((9,))),
        pending.wait,
        pending.is_completed,
        receive.wait,
        dist.barrier,
        lambda: dist.broadcast_object_list([None]),
        lambda: functional.all_reduce(own((9,)), "sum", dist.group.WORLD) + 1,
        lambda: gyre.torch.allreduce_rmsnorm(own((9,)), own((9,)), own((9,))),
    ):
        fails_for(1, call)
    with pytest.raises(RuntimeError, match=r"rank 1 \("):
        future.wait()
    assert not pending.is_success() and pending.exception().rank == 1
    dist.destroy_process_group()


@pytest.mark.job(2, dies=[1])
def test_a_death_raises_from_ddps_backward():
    start()
    model = DistributedDataParallel(torch.nn.Linear(9, 2))
    loss = model(own((9,))).sum()
    lose(1)
    with pytest.raises(RuntimeError, match=r"rank 1 \("):
        loss.backward()


@pytest.mark.job(3, dies=[0])
def test_the_job_goes_on_without_the_stores_host(device):
    start(device)
    rank, pair = dist.get_rank(), dist.new_group([1, 2])
    lose(0)
    if rank == 1:
        fails_for(0, lambda: (dist.all_reduce(own((9,), device)), gyre.torch.synchronize()))
    else:  # it waits in a group that has lost nobody, until the other's shrink ends that
        with pytest.raises(gyre.AbortedError):
            dist.barrier(pair)

    assert gyre.torch.shrink() is dist.group.WORLD
    assert (dist.get_rank(), dist.get_world_size()) == (rank - 1, 2)
    assert gyre.torch.communicator().former_ranks == (1, 2)
    sums_among([1, 2], rank, device)
    sums_among([1, 2], rank, device, dist.new_group([0, 1]))
    got = functional.broadcast(data(rank, (9,), device), 1, dist.group.WORLD)
    same(got + 0, data(2, (9,), device))
    dist.barrier()
    dist.destroy_process_group()
    assert gyre.torch.communicators() == []


@pytest.mark.job(2, dies=[0])
def test_pytorchs_shrink_group():
    start()
    lose(0)
    fails_for(0, dist.barrier)
    with pytest.raises(gyre.NoQuorumError):
        gyre.torch.shrink()
    assert dist.shrink_group([0], shrink_flags=dist.distributed_c10d.SHRINK_ABORT).size() == 1
    assert (dist.get_rank(), dist.get_backend()) == (0, "gyre")
    sums_among([1], 1, "cpu")


@pytest.mark.job(4)
def test_a_subgroup_shrinks_alone():
    start()
    rank, group = dist.get_rank(), dist.new_group([1, 2, 3])
    if rank in (1, 3):
        group = dist.shrink_group([1], group)
        assert dist.get_process_group_ranks(group) == [1, 3]
        sums_among([1, 3], rank, "cpu", group)
    sums_among(range(4), rank, "cpu")


@pytest.mark.job(2)
def test_a_rank_that_stays_away_is_named_at_the_groups_time_out(device):
    start(device)
    group = dist.new_group()
    dist.all_reduce(own((9,), device), group=group)
    gyre.torch.synchronize()
    group.set_timeout(timedelta(seconds=0.5))
    if dist.get_rank() == 0:
        with pytest.raises(gyre.TimeoutError, match=r"rank 1\b"):
            dist.all_reduce(own((9,), device), group=group)
            gyre.torch.synchronize()
    sums_among([0, 1], dist.get_rank(), "cpu")


@pytest.mark.job(2)
def test_init_process_groups_time_out_holds_for_calls():
    rank = int(os.environ["RANK"])
    store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), 2, is_master=rank == 0)
    start(store=store, rank=rank, world_size=2, timeout=timedelta(seconds=2))
    if rank == 0:
        with pytest.raises(gyre.TimeoutError):
            dist.barrier()
    else:
        with pytest.raises(gyre.TimeoutError):
            gyre.torch.communicator().watch()


@pytest.mark.job(2)
def test_ranks_that_disagree_get_both_calls():
    start()
    with pytest.raises(gyre.MismatchError, match=r"(?s)(?=.*\b5 f32)(?=.*\b6 f32)"):
        dist.all_reduce(torch.ones(5 + dist.get_rank()))


@pytest.mark.job(2)
def test_another_thread_may_abort_a_group_that_waits():
    start()
    group = dist.new_group()
    dist.barrier()
    if dist.get_rank() == 0:
        watchdog = threading.Timer(0.1, group.abort)
        receive = dist.irecv(own((9,)), 1, group)
        watchdog.start()
        with pytest.raises(gyre.AbortedError):
            receive.wait()
        watchdog.join()
    dist.barrier()
    dist.destroy_process_group()


def capture_a_sum():
    x = torch.ones(4096, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(x)
    graph.replay()
    assert x[0].item() == dist.get_world_size()
    return graph, x


@pytest.mark.real_gpu
@pytest.mark.job(3, dies=[2])
def test_a_failed_replay_raises_and_the_job_goes_on():
    start("cuda", device_id=0)
    graph, x = capture_a_sum()
    lose(2)
    graph.replay()
    fails_for(2, gyre.torch.synchronize)
    assert x.isnan().all()
    dist.shrink_group([2])
    capture_a_sum()
    dist.barrier()


@pytest.mark.real_gpu
@pytest.mark.job(2, dies=[1])
def test_a_failed_replay_gives_no_value_to_a_program_that_never_asks():
    start("cuda", pg_options=gyre.torch.Options(hold=1))
    graph, x = capture_a_sum()
    lose(1)
    graph.replay()
    with pytest.raises(RuntimeError, match="CUDA error"):
        x[0].item()
