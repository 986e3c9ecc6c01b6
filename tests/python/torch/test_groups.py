"""How the backend is found, and how groups form and end."""

import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from rank_data import data, everyones, own, same

import gyre

SUMS = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gyre", store=dist.HashStore(), rank=0, world_size=1)
dist.irecv(torch.ones(1), 0).get_future()  # which must not hold up the exit
dist.all_reduce(x := torch.ones(1))
print(dist.get_backend(), x.item())
"""


@pytest.mark.no_ranks
@pytest.mark.parametrize("first", ["gyre", "torch"])
def test_importing_gyre_registers_the_backend_in_either_order(first):
    imports = "import sys, gyre; assert 'torch' not in sys.modules"
    if first == "torch":
        # A release with the backends' entry point needs no import, if Gyre is installed.
        from importlib.metadata import entry_points

        is_found = hasattr(dist.Backend, "_ensure_backend_registered") and entry_points(
            group="torch.distributed.backends", name="gyre"
        )
        imports = "import torch" if is_found else "import torch, gyre"
    ran = subprocess.run([sys.executable, "-c", imports + SUMS], capture_output=True, timeout=120)
    assert (ran.returncode, ran.stdout) == (0, b"gyre 1.0\n"), ran.stderr.decode()


def test_the_group_describes_itself():
    group = dist.group.WORLD
    assert dist.is_backend_available("gyre") and dist.get_backend() == group.name() == "gyre"
    assert (group.rank(), group.size()) == (int(os.environ["RANK"]), 3)
    assert (group.group_name, group.group_desc) == ("0", "default_pg")
    comm = gyre.torch.communicator()
    assert (comm.rank, comm.size, comm.gpu) == (group.rank(), 3, None)


def test_subgroups(device):
    before = gyre.torch.communicators()
    rank = dist.get_rank()
    groups = [(ranks, dist.new_group(ranks)) for ranks in ([0, 2], [1, 2], [1])]
    for ranks, group in groups:
        if rank in ranks:
            dist.all_reduce(x := own((9,), device), group=group)
            same(x, sum(data(each, (9,), device) for each in ranks))
            dist.broadcast(x := own((9,), device), ranks[-1], group)
            same(x, data(ranks[-1], (9,), device))
            assert gyre.torch.communicator(group, device) in gyre.torch.communicators()
    dist.barrier()
    for _, group in groups:
        dist.destroy_process_group(group)
    assert gyre.torch.communicators() == before


def test_gloo_beside_gyre():
    gloo = dist.new_group(backend="gloo")
    dist.all_reduce(x := own((9,)), group=gloo)
    same(x, sum(everyones((9,))))
    out = torch.empty(27)
    functional = torch.ops._c10d_functional
    functional.all_gather_into_tensor_out(own((9,)), 3, gloo.group_name, out=out)
    same(functional.wait_tensor(out), torch.cat(everyones((9,))))
    with pytest.raises(TypeError, match="not a group of"):
        gyre.torch.communicator(gloo)
    dist.destroy_process_group(gloo)


@pytest.mark.job(2)
def test_gyre_beside_a_default_group_of_gloo():
    dist.init_process_group("gloo")
    dist.all_reduce(x := own((9,)), group=dist.new_group(backend="gyre"))
    same(x, sum(everyones((9,))))
    dist.barrier()


@pytest.mark.job(3)
def test_one_store_serves_again_and_keeps_no_key():
    rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
    store = dist.TCPStore("127.0.0.1", port, 3, is_master=rank == 0)
    for _ in range(3):
        time.sleep(0.05 if rank == 0 else 0)  # so that the others would find a stale id
        dist.init_process_group("gyre", store=store, rank=rank, world_size=3)
        dist.all_reduce(x := own((9,)))
        same(x, sum(everyones((9,))))
        assert not [key for key in store.list_keys() if "gyre" in key]
        dist.barrier()
        dist.destroy_process_group()
        assert gyre.torch.communicators() == []


@pytest.mark.job(3)
def test_a_store_serves_again_after_a_start_that_failed():
    """As torchrun's does when it restarts the workers."""
    rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
    store = dist.TCPStore("127.0.0.1", port, 3, is_master=rank == 0)
    if rank == 0:
        if (earlier := os.fork()) == 0:
            try:
                client = dist.TCPStore("127.0.0.1", port)
                dist.init_process_group("gyre", store=client, rank=0, world_size=3)
            finally:
                os._exit(0)
        while not [key for key in store.list_keys() if "gyre" in key]:
            time.sleep(0.01)
        os.kill(earlier, signal.SIGKILL)
        os.waitpid(earlier, 0)
        assert [key for key in store.list_keys() if "gyre" in key]
        store.set("failed", "")
        time.sleep(0.5)  # so that the others find the old id
    store.wait(["failed"])
    dist.init_process_group("gyre", store=store, rank=rank, world_size=3)
    dist.all_reduce(x := own((9,)))
    same(x, sum(everyones((9,))))
    dist.barrier()


@pytest.mark.job(3)
def test_ranks_that_failed_to_start_try_again():
    """Rank 0 has failed once, rank 1 twice, and rank 2 comes late."""
    rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
    store = dist.TCPStore("127.0.0.1", port, 3, is_master=rank == 0)
    start = functools.partial(dist.init_process_group, "gyre", store=store, rank=rank, world_size=3)
    for _ in range((1, 2, 0)[rank]):
        store.set_timeout(brief := timedelta(seconds=0.2))
        with pytest.raises(dist.DistError):
            start(timeout=brief)
    store.set_timeout(timedelta(seconds=60))
    store.set(f"ready {rank}", "")
    store.wait([f"ready {each}" for each in range(3)])
    time.sleep(0.1 if rank == 0 else 0)  # so that the others would find the old id
    start(timeout=timedelta(seconds=60))
    dist.all_reduce(x := own((9,)))
    same(x, sum(everyones((9,))))
    assert not [key for key in store.list_keys() if "gyre" in key]
    dist.barrier()


@pytest.mark.job(2)
def test_a_file_store():
    path = Path(tempfile.gettempdir(), f"gyre-store-{os.getppid()}-{os.environ['MASTER_PORT']}")
    dist.init_process_group("gyre", path.as_uri(), rank=int(os.environ["RANK"]), world_size=2)
    dist.all_reduce(x := own((9,)))
    same(x, sum(everyones((9,))))
    path.unlink(missing_ok=True)


@pytest.mark.job(3)
def test_split_group(device):
    dist.init_process_group("gyre", device_id=0 if device == "cuda" else None)
    if device == "cuda":
        group = dist.split_group(split_ranks=[[0, 2]])
    else:  # which some releases' function refuses
        group = dist.group.WORLD.split_group([0, 2])
    if dist.get_rank() == 1:
        assert not isinstance(group, dist.ProcessGroup)
    else:
        assert (group.rank(), group.size()) == (dist.get_rank() // 2, 2)
        dist.all_reduce(x := own((9,), device), group=group)
        same(x, data(0, (9,), device) + data(2, (9,), device))
    dist.barrier()
    dist.destroy_process_group()
