"""Point-to-point calls."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from rank_data import data, own, same, strided

import gyre

# The second is too long to be sent before its receive is posted.
SHAPES = (7,), (1 << 22,)


def test_two_ranks_need_no_third(device):
    group = dist.new_group()
    for shape in SHAPES:
        if dist.get_rank() == 0:
            dist.send(strided(own(shape, device)), 2, group)
        elif dist.get_rank() == 2:
            dist.recv(out := strided(own(shape, device)), 0, group)
            same(out, data(0, shape, device))
    dist.barrier()
    dist.destroy_process_group(group)


def test_two_ranks_may_both_send_first(device):
    for shape in SHAPES if dist.get_rank() < 2 else ():
        peer, out = 1 - dist.get_rank(), torch.empty(shape, device=device)
        for work in dist.isend(own(shape, device), peer), dist.irecv(out, peer):
            work.wait()
        same(out, data(peer, shape, device))


def test_a_batch_exchanges_with_all_ranks(device):
    ranks = range(dist.get_world_size())
    for shape in SHAPES:
        outs = [torch.empty(shape, device=device) for _ in ranks]
        ops = [dist.P2POp(dist.isend, own(shape, device, salt=peer), peer) for peer in ranks]
        ops += [dist.P2POp(dist.irecv, outs[peer], peer) for peer in ranks]
        works = dist.batch_isend_irecv(ops)
        assert len(works) == (len(ops) if device == "cpu" else 1)  # as with Gloo and NCCL
        for work in works:
            work.wait()
        same(outs, [data(peer, shape, device, salt=dist.get_rank()) for peer in ranks])


def test_tags_match_in_any_order():
    if dist.get_rank() == 0:
        for work in [dist.isend(own((5,), salt=tag), 1, tag=tag) for tag in (1, 2, 2**31 - 2)]:
            work.wait()
    elif dist.get_rank() == 1:
        for tag in 2**31 - 2, 1, 2:
            dist.recv(out := torch.empty(5), 0, tag=tag)
            same(out, data(0, (5,), salt=tag))


def test_a_receive_from_any_source_names_the_sender():
    if dist.get_rank() != 1:
        return dist.send(own((5,)), 1, tag=4)
    senders = set()
    for _ in range(2):
        senders.add(sender := dist.recv(out := torch.empty(5), tag=4))
        same(out, data(sender, (5,)))
    assert senders == {0, 2}


def test_a_receive_that_times_out_takes_no_later_message():
    first = torch.zeros(5)
    if dist.get_rank() == 1:
        with pytest.raises(gyre.TimeoutError, match="for rank 0") as caught:
            dist.irecv(first, 0).wait(timedelta(milliseconds=20))
        assert caught.value.rank == 0
    dist.barrier()
    if dist.get_rank() == 0:
        dist.send(own((5,)), 1)
    elif dist.get_rank() == 1:
        dist.recv(second := torch.zeros(5), 0)
        same([first, second], [torch.zeros(5), data(0, (5,))])
