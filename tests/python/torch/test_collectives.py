"""Each collective against a plain reference."""

import functools
import operator
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from rank_data import data, everyones, own, same, strided
from torch.distributed import ReduceOp

import gyre

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SIZE = 3
SHAPES = (0,), (5, 3), (300, 100)


class Way:
    """Blocking or not, with contiguous tensors or not."""

    def __init__(self, async_op, has_gaps):
        self.async_op = async_op
        self.lay = strided if has_gaps else torch.clone

    def __call__(self, collective, *args, **keywords):
        work = collective(*args, **keywords, async_op=self.async_op)
        assert (work is not None) == self.async_op
        if work:
            work.wait()

    def blank(self, like):
        return self.lay(torch.full_like(like, 77))


ways = pytest.mark.parametrize(
    "way",
    [Way(False, False), Way(True, False), Way(False, True), Way(True, True)],
    ids=["blocking", "async", "blocking-strided", "async-strided"],
)


@ways
def test_all_reduce_and_reduce(device, way):
    for shape in *SHAPES, ():
        x = way.lay(own(shape, device))
        way(dist.all_reduce, x)
        same(x, sum(everyones(shape, device)))

        x = way.lay(own(shape, device))
        way(dist.reduce, x, dst=1)
        same(x, sum(everyones(shape, device)) if dist.get_rank() == 1 else own(shape, device))


@ways
def test_broadcast(device, way):
    for shape in SHAPES:
        x = way.lay(own(shape, device))
        way(dist.broadcast, x, src=2)
        same(x, data(2, shape, device))


@ways
def test_all_gather(device, way):
    for shape in SHAPES:
        x, expected = way.lay(own(shape, device)), everyones(shape, device)
        outs = [way.blank(each) for each in expected]
        way(dist.all_gather, outs, x)
        same(outs, expected)
        for whole in torch.cat(expected), torch.stack(expected):
            out = way.blank(whole)
            way(dist.all_gather_into_tensor, out, x)
            same(out, whole)


@ways
def test_reduce_scatter(device, way):
    for shape in SHAPES:
        blocks = own((SIZE, *shape), device)
        expected = sum(everyones((SIZE, *shape), device))[dist.get_rank()]
        out = way.blank(expected)
        way(dist.reduce_scatter, out, [way.lay(block) for block in blocks])
        same(out, expected)
        out = way.blank(expected)
        way(dist.reduce_scatter_tensor, out, way.lay(blocks))
        same(out, expected)


@ways
def test_gather_and_scatter(device, way):
    is_root = dist.get_rank() == 1
    for shape in SHAPES:
        blocks = everyones(shape, device)
        outs = [way.blank(block) for block in blocks] if is_root else None
        way(dist.gather, way.lay(own(shape, device)), outs, dst=1)
        same(outs, blocks if is_root else None)

        out = way.blank(blocks[0])
        way(dist.scatter, out, [way.lay(block) for block in blocks] if is_root else None, src=1)
        same(out, own(shape, device))

        if hasattr(dist, "gather_single"):
            out = way.blank(torch.cat(blocks)) if is_root else None
            way(dist.gather_single, way.lay(own(shape, device)), out, dst=1)
            same(out, torch.cat(blocks) if is_root else None)


@ways
def test_all_to_all(device, way):
    for shape in SHAPES:
        blocks = own((SIZE, *shape), device)
        expected = torch.stack(everyones((SIZE, *shape), device))[:, dist.get_rank()].contiguous()
        out = way.blank(expected)
        way(dist.all_to_all_single, out, way.lay(blocks))
        same(out, expected)
        outs = [way.blank(block) for block in expected]
        way(dist.all_to_all, outs, [way.lay(block) for block in blocks])
        same(outs, list(expected))


@ways
def test_uneven_blocks(device, way):
    rank = dist.get_rank()

    def block(sender, rows, salt=0):
        return data(sender, (rows, 7), device, salt=salt)

    expected = [block(each, 2 * each) for each in range(SIZE)]
    outs = [way.blank(each) for each in expected]
    way(dist.all_gather, outs, way.lay(expected[rank]))
    same(outs, expected)

    out = way.blank(expected[rank])
    way(dist.reduce_scatter, out, [way.lay(block(rank, 2 * to, to)) for to in range(SIZE)])
    same(out, sum(block(each, 2 * rank, rank) for each in range(SIZE)))

    sent = [block(rank, rank + 2 * to, to) for to in range(SIZE)]
    expected = [block(each, each + 2 * rank, rank) for each in range(SIZE)]
    outs = [way.blank(each) for each in expected]
    way(dist.all_to_all, outs, [way.lay(each) for each in sent])
    same(outs, expected)

    out = way.blank(torch.cat(expected))
    rows = [[len(each) for each in blocks] for blocks in (expected, sent)]
    way(dist.all_to_all_single, out, way.lay(torch.cat(sent)), *rows)
    same(out, torch.cat(expected))


@ways
def test_coalesced(device, way):
    shapes = (3,), (40, 50), (1,)
    xs = [way.lay(own(shape, device)) for shape in shapes]
    outs = [[way.blank(x) for x in xs] for _ in range(SIZE)]
    way(dist.all_gather_coalesced, outs, xs)
    same(outs, [[data(rank, shape, device) for shape in shapes] for rank in range(SIZE)])
    way(dist.all_reduce_coalesced, xs)
    same(xs, [sum(everyones(shape, device)) for shape in shapes])


@pytest.mark.parametrize("async_ops", [False, True])
@pytest.mark.parametrize("names_device", [False, True])
def test_coalescing_manager(device, async_ops, names_device):
    def coalesce(collective, *lists):
        place = torch.device(device) if names_device else None
        with dist._coalescing_manager(device=place, async_ops=async_ops) as manager:
            for tensors in zip(*lists, strict=True):
                collective(*tensors)
        manager.wait()

    shapes = (3,), (40, 50)
    xs = [own(shape, device) for shape in shapes]
    wholes = [x.new_empty(SIZE, *x.shape) for x in xs]
    coalesce(dist.all_gather_into_tensor, wholes, xs)
    same(wholes, [torch.stack(everyones(shape, device)) for shape in shapes])
    coalesce(dist.reduce_scatter_tensor, xs, wholes)
    same(xs, [SIZE * own(shape, device) for shape in shapes])
    coalesce(dist.all_reduce, xs)
    same(xs, [SIZE * sum(everyones(shape, device)) for shape in shapes])


def test_a_rank_may_give_its_own_block_of_the_output(device):
    rank = dist.get_rank()
    for shape in SHAPES:
        expected = torch.stack(everyones(shape, device))

        def only_own(expected=expected):
            whole = torch.zeros_like(expected)
            whole[rank] = expected[rank]
            return whole

        dist.all_gather_into_tensor(whole := only_own(), whole[rank])
        same(whole, expected)
        dist.all_gather(list(whole := only_own()), whole[rank])
        same(whole, expected)
        dist.reduce_scatter_tensor(whole[rank], whole)
        same(whole[rank], SIZE * expected[rank])
        whole = only_own()
        dist.gather(whole[rank], list(whole) if rank == 0 else None)
        same(whole, expected if rank == 0 else only_own())
        dist.scatter(whole[rank].zero_() if rank else whole[0], None if rank else list(whole))
        same(whole[rank], expected[rank])


def test_every_reduction(device):
    references = {
        ReduceOp.SUM: operator.add,
        ReduceOp.PRODUCT: operator.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
    }
    bitwise = {
        ReduceOp.BAND: operator.and_,
        ReduceOp.BOR: operator.or_,
        ReduceOp.BXOR: operator.xor,
    }
    floats = torch.float16, torch.bfloat16, torch.float32, torch.float64
    for dtype in *floats, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.long:
        for op, reference in (references if dtype in floats else references | bitwise).items():
            dist.all_reduce(x := own((99,), device, dtype), op)
            same(x, functools.reduce(reference, everyones((99,), device, dtype)))

    dist.all_reduce(x := 3 * own((99,), device), ReduceOp.AVG)
    same(x, sum(everyones((99,), device)))
    dist.all_reduce(x := own((99,), device) * (1 + 2j))
    same(x, sum(everyones((99,), device)) * (1 + 2j))


def test_premultiplied_sum(device):
    expected = sum((rank + 0.5) * x for rank, x in enumerate(everyones((SIZE, 9), device)))
    factor = dist.get_rank() + 0.5
    for each in factor, torch.tensor([factor], device=device):
        op = dist._make_nccl_premul_sum(each)
        dist.all_reduce(x := own((SIZE, 9), device), op)
        same(x, expected)
        dist.reduce_scatter_tensor(out := x.new_empty(9), own((SIZE, 9), device), op)
        same(out, expected[dist.get_rank()])


def test_types_that_only_move(device):
    for dtype in torch.float8_e4m3fn, torch.float8_e5m2, torch.complex64, torch.bool:
        dist.broadcast(x := own((9,), device, dtype), src=1)
        same(x.view(torch.uint8), data(1, (9,), device, dtype).view(torch.uint8))


def test_sparse_sum(device):
    x = (own((6, 4), device) * (own((6, 1), device, salt=1) > 3)).to_sparse(1)
    dist.all_reduce(x)
    masks = everyones((6, 1), device, salt=1)
    pairs = zip(everyones((6, 4), device), masks, strict=True)
    same(x.to_dense(), sum(values * (mask > 3) for values, mask in pairs))


def test_parameters_and_inference_tensors(device):
    expected = sum(everyones((4, 5), device))
    for lay in torch.clone, strided:
        dist.all_reduce(x := torch.nn.Parameter(lay(own((4, 5), device))))
        same(x.detach(), expected)
        with torch.inference_mode():
            work = dist.all_reduce(x := lay(own((4, 5), device)), async_op=True)
        work.wait()
        same(x, expected)


def test_objects():
    rank = dist.get_rank()
    objects = [{"rank": each, "text": "é" * 10 ** (2 * each)} for each in range(SIZE)]
    dist.all_gather_object(got := [None] * SIZE, objects[rank])
    assert got == objects
    dist.gather_object(objects[rank], got := [None] * SIZE if rank == 2 else None, dst=2)
    assert got == (objects if rank == 2 else None)
    dist.broadcast_object_list(got := objects if rank == 1 else [None] * SIZE, src=1)
    assert got == objects
    dist.scatter_object_list(got := [None], objects if rank == 0 else None, src=0)
    assert got == [objects[rank]]
    if rank == 0:
        dist.send_object_list(objects, dst=2)
    elif rank == 2:
        dist.recv_object_list(got := [None] * SIZE, src=0)
        assert got == objects


def test_the_groups_own_short_forms(device):
    group, blocks = dist.group.WORLD, everyones((4,), device)
    group.allreduce(x := own((4,), device), ReduceOp.MAX).wait()
    same(x, torch.stack(blocks).amax(0))
    group.broadcast(x := own((4,), device), root=2).wait()
    same(x, blocks[2])
    group.allgather(outs := [torch.empty_like(x) for _ in blocks], own((4,), device)).wait()
    same(outs, blocks)
    group.barrier().wait()


def test_an_async_call_returns_before_the_others_come():
    """The last rank comes only when the others have sent it word from after their calls."""
    word = torch.zeros(1)
    if dist.get_rank() == 2:
        dist.recv(word, src=0)
        dist.recv(word, src=1)
    work = dist.all_reduce(x := own((9,)), async_op=True)
    future = work.get_future().then(lambda done: done.value()[0] + 1)
    if dist.get_rank() != 2:
        assert not work.is_completed() and not future.done()
        with pytest.raises(gyre.TimeoutError, match="goes on"):
            work.wait(timedelta(milliseconds=10))
        dist.send(word, dst=2)
    same(future.wait(), sum(everyones((9,))) + 1)
    assert work.is_completed() and work.is_success() and work.result()[0] is x


@pytest.mark.parametrize("second_is_async", [True, False])
def test_a_call_sees_the_result_of_one_that_is_pending(device, second_is_async):
    """Whichever of them has a view of the tensor that is not contiguous."""
    total = sum(everyones((30, 20), device))
    for first, second in (torch.t, torch.t), (torch.t, torch.detach), (torch.detach, torch.t):
        x = own((30, 20), device)
        dist.barrier()
        time.sleep(0.02 * dist.get_rank())  # so that rank 0's first call is pending
        works = [dist.all_reduce(first(x), async_op=True)]
        works += [dist.all_reduce(second(x), async_op=second_is_async)]
        for work in filter(None, reversed(works)):
            work.wait()
        same(x, SIZE * total)

    x, out = strided(own((30, 20), device)), total.new_empty(SIZE * 30, 20)
    works = [dist.all_reduce(x, async_op=True)]
    works += [dist.all_gather_into_tensor(out, x, async_op=second_is_async)]
    for work in filter(None, works):
        work.wait()
    same(out, total.repeat(SIZE, 1))


def test_a_futures_callback_may_wait_for_another_future(device):
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(own((9,), device), async_op=True).get_future().then(again)
    same(future.wait(), SIZE * sum(everyones((9,), device)))


def test_a_barrier_waits_for_all_ranks_and_for_earlier_calls(device):
    outs = [torch.zeros(9, device=device) for _ in range(SIZE)]
    dist.all_gather(outs, own((9,), device), async_op=True)
    time.sleep(0.05 * dist.get_rank())
    entered = torch.tensor(time.monotonic_ns())
    dist.barrier()
    left = time.monotonic_ns()
    same(outs, everyones((9,), device))
    dist.all_reduce(entered, ReduceOp.MAX)
    assert entered <= left


def test_bad_arguments_are_refused_and_harm_nothing(device):
    x = own((6,), device)
    refusals = {
        "3 ranks": lambda: dist.all_gather([x.clone()] * 2, x),
        "split evenly": lambda: dist.all_to_all_single(x[:4].clone(), x[:4]),
        "cannot be split": lambda: dist.all_to_all_single(x.clone(), x, [1, 2, 2], [2, 2, 2]),
        "meta": lambda: dist.all_reduce(x.to("meta")),
        "dense": lambda: dist.broadcast(x.to_sparse(), 0),
        "a tag": lambda: dist.isend(x, 0, tag=-1),
        "the peer": lambda: dist.group.WORLD.send([x], 7, 0),
        "one tensor": lambda: dist.group.WORLD.allreduce([x, x]),
        "a batch": lambda: dist.all_reduce_coalesced([x[::2], x[::2]]),
        "out": lambda: dist.all_gather_into_tensor(x.new_empty(17), x),
        "and": lambda: dist.all_reduce(x, ReduceOp.BAND),
    }
    for words, call in refusals.items():
        with pytest.raises(ValueError, match=words):
            call()
    dist.all_reduce(x)
    same(x, sum(everyones((6,), device)))
