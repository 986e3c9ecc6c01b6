"""What PyTorch builds on a process group, against the same model in one process."""

import copy
import threading
import time
import warnings

import pytest
import torch
import torch._dynamo.backends.debugging  # once, before the ranks are forked
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from rank_data import data, everyones, own, same, strided
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import gyre


def make_mesh(device, shape=(3,), **keywords):
    if device == "cuda":
        torch.zeros(1, device=device)  # or the mesh would choose a GPU by the rank
    return init_device_mesh(device, shape, **keywords)


def make_model(device, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 6)).to(device)


def train(model, batch):
    """Three steps, as DDP rebuilds its buckets in the second."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        optimizer.zero_grad()
        model(batch(step)).square().mean().backward()
        optimizer.step()


def trained_alone(model, device, dtype=torch.float32):
    train(model, lambda step: torch.cat(everyones((4, 6), device, dtype, step)))
    return list(model.parameters())


def test_functional_collectives(device):
    group, rank = dist.group.WORLD, dist.get_rank()
    x, blocks = own((6, 2), device), everyones((6, 2), device)
    rows = slice(2 * rank, 2 * rank + 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        same(functional.all_gather_tensor(x, 0, group) + 0, torch.cat(blocks))
        same(functional.reduce_scatter_tensor(x, "sum", 0, group) + 0, sum(blocks)[rows])
    same(functional.all_reduce(x, "sum", group) + 0, sum(blocks))
    same(functional.broadcast(x, 1, group) + 0, blocks[1])
    got = functional.all_to_all_single(x, None, None, group)
    same(got + 0, torch.cat([block[rows] for block in blocks]))
    got = functional.all_reduce_coalesced([x, 2 * x], "sum", group)
    same([each + 0 for each in got], [sum(blocks), 2 * sum(blocks)])

    operators = torch.ops._c10d_functional
    operators.all_gather_into_tensor_out(x, 3, group.group_name, out=(out := x.new_empty(18, 2)))
    same(operators.wait_tensor(out), torch.cat(blocks))

    dist.all_reduce(pending := functional.all_reduce(x, "sum", group))
    same(pending + 0, 3 * sum(blocks))


def test_dtensor(device):
    mesh, whole = make_mesh(device), data(0, (7, 5), device)
    sharded = distribute_tensor(own((7, 5), device), mesh, [Shard(0)])
    same(sharded.full_tensor(), whole)
    same(sharded.redistribute(mesh, [Shard(1)]).full_tensor(), whole)
    partial = DTensor.from_local(own((7, 5), device), mesh, [Partial()])
    for placement in Replicate(), Shard(0):
        same(partial.redistribute(mesh, [placement]).full_tensor(), sum(everyones((7, 5), device)))
    with pytest.raises((TypeError, RuntimeError), match="DTensor"):
        dist.group.WORLD.allreduce([sharded])


@pytest.mark.job(4)
def test_a_mesh_of_two_dimensions(device):
    dist.init_process_group("gyre", device_id=0 if device == "cuda" else None)
    mesh = make_mesh(device, (2, 2), mesh_dim_names=("dp", "tp"))
    first = dist.get_rank() // 2 * 2
    dist.all_reduce(x := own((9,), device), group=mesh["tp"].get_group())
    same(x, data(first, (9,), device) + data(first + 1, (9,), device))
    sharded = distribute_tensor(own((6, 8), device), mesh, [Shard(0), Shard(1)])
    same(sharded.full_tensor(), data(0, (6, 8), device))
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_tensor_parallelism(device, compiled):
    model, x = make_model(device), data(0, (4, 6), device)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    parallel = parallelize_module(copy.deepcopy(model), make_mesh(device), plan)
    forward = torch.compile(parallel, backend="aot_eager", fullgraph=True) if compiled else parallel
    got, expected = forward(x), model(x)
    assert_close(got + 0, expected)
    got.sum().backward()
    expected.sum().backward()
    assert_close(parallel[0].weight.grad.full_tensor(), model[0].weight.grad)


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"static_graph": True}])
def test_ddp(device, options):
    model = DistributedDataParallel(make_model(device, dist.get_rank()), **options)
    train(model, lambda step: own((4, 6), device, salt=step))
    assert_close(list(model.parameters()), trained_alone(make_model(device), device))


def test_compiled_ddp(device):
    """Its reducer calls the group while Dynamo is watching."""
    model = DistributedDataParallel(make_model(device, dist.get_rank()))
    train(torch.compile(model, backend="eager"), lambda step: own((4, 6), device, salt=step))
    assert_close(list(model.parameters()), trained_alone(make_model(device), device))


def test_ddp_with_sparse_gradients(device):
    def make():
        torch.manual_seed(0)
        return nn.Embedding(6, 3, sparse=True).to(device)

    model = DistributedDataParallel(make())
    train(model, lambda step: own((4, 6), device, torch.long, step))
    assert_close(list(model.parameters()), trained_alone(make(), device, torch.long))


def test_fsdp(device):
    model = fully_shard(make_model(device), mesh=make_mesh(device))
    train(model, lambda step: own((4, 6), device, salt=step))
    got = [parameter.full_tensor() for parameter in model.parameters()]
    assert_close(got, trained_alone(make_model(device), device))


def normed(total, weight):
    return torch.nn.functional.rms_norm(total, weight.shape, weight, 1e-5)


def test_rmsnorm(device):
    for dtype in torch.float32, torch.bfloat16:
        residual, weight = own((2, 3, 64), device, dtype, 1), own((64,), device, dtype, 2)
        x = strided(own((2, 3, 64), device, dtype))
        out, total = gyre.torch.allreduce_rmsnorm(x, residual, weight, 1e-5)
        same(total, sum(everyones((2, 3, 64), device, dtype)) + residual)
        assert_close(out, normed(total.float(), weight.float()).to(dtype))
        same(x, own((2, 3, 64), device, dtype))
    with pytest.raises(ValueError, match="one row"):
        gyre.torch.allreduce_rmsnorm(x, residual, weight[:32])


def test_rmsnorm_gradients(device):
    def inputs(rank):
        shapes = (3, 16), (3, 16), (16,)
        return [
            data(rank, shape, device, salt=i).requires_grad_() for i, shape in enumerate(shapes)
        ]

    def loss(rank, out, total):
        return (out * data(rank, (3, 16), device, salt=5)).sum() + total.square().mean()

    everyone = [inputs(rank) for rank in range(3)]
    for rank, (_, residual, weight) in enumerate(everyone):
        total = sum(x for x, _, _ in everyone) + residual
        loss(rank, normed(total, weight), total).backward()
    ours = inputs(dist.get_rank())
    loss(dist.get_rank(), *gyre.torch.allreduce_rmsnorm(*ours, 1e-5)).backward()
    assert_close([x.grad for x in ours], [x.grad for x in everyone[dist.get_rank()]])


def layer(x, weight, group):
    x = x * 2
    dist.all_reduce(x, group=group)
    gathered = x.new_empty(3 * len(x), x.shape[1])
    dist.all_gather_into_tensor(gathered, x + dist.get_rank(group), group=group)
    out, total = gyre.torch.allreduce_rmsnorm(gathered, gathered, weight, 1e-5, group)
    return out, functional.all_reduce(total, "max", dist.group.WORLD) + 1


def layer_alone(xs, weight):
    total = 4 * torch.cat([2 * sum(xs) + rank for rank in range(3)])
    return normed(total, weight), total + 1


def test_compile(device):
    """Inductor's compilers would take long on the CPU, and add nothing that concerns Gyre."""
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled, weight = torch.compile(layer, backend=backend, fullgraph=True), own((16,), device)
    subgroup = dist.new_group()
    for rows, group in (2, None), (5, dist.group.WORLD), (5, subgroup):
        got = compiled(own((rows, 16), device), weight, group)
        assert_close(got, layer_alone(everyones((rows, 16), device), weight))


def test_calls_that_break_a_compiled_graph(device):
    @torch.compile(backend="eager")
    def step(x, rank):
        x, passed = x + 1, torch.empty_like(x)
        dist.all_reduce(x, async_op=True).wait()
        dist.barrier()
        x = x + rank
        ring = [dist.P2POp(dist.isend, x, (rank + 1) % 3)]
        ring += [dist.P2POp(dist.irecv, passed, (rank - 1) % 3)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        return passed * 2

    for salt in range(2):
        expected = 2 * (sum(everyones((9,), device, salt=salt)) + 3 + (dist.get_rank() - 1) % 3)
        same(step(own((9,), device, salt=salt), dist.get_rank()), expected)


@pytest.mark.real_gpu
def test_a_cuda_graph_replays_with_new_inputs():
    x, weight, rank = own((4, 16), "cuda"), own((16,), "cuda"), dist.get_rank()

    def step():
        passed = torch.empty_like(x)
        ring = [(dist.isend, x, (rank + 1) % 3), (dist.irecv, passed, (rank - 1) % 3)]
        for work in dist.batch_isend_irecv([dist.P2POp(*each) for each in ring]):
            work.wait()
        dist.all_gather(outs := [torch.empty_like(x) for _ in range(3)], x, async_op=True).wait()
        return layer(x, weight, None), passed, outs

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = step()
    for salt in range(1, 4):
        xs = everyones((4, 16), "cuda", salt=salt)
        x.copy_(xs[rank])
        graph.replay()
        gyre.torch.synchronize()
        assert_close(outputs, (layer_alone(xs, weight), xs[rank - 1], xs))


@pytest.mark.real_gpu
@pytest.mark.job(2)
def test_a_graphs_freed_input_is_let_go_with_no_further_call():
    """The peer has mapped it. Meeting by Gloo keeps Gyre from being called."""
    size, threads = 1 << 30, threading.active_count()
    dist.init_process_group("gyre", device_id=0)
    beside = dist.new_group(backend="gloo")
    x = torch.ones(size, dtype=torch.uint8, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(x[: 8 << 20])
    graph.replay()
    assert x[0].item() == 2
    del graph, x
    dist.all_reduce(torch.ones(1), group=beside)
    wanted = torch.cuda.mem_get_info()[0] + 3 * size // 2
    dist.all_reduce(torch.ones(1), group=beside)
    torch.cuda.empty_cache()
    deadline = time.monotonic() + 20
    while torch.cuda.mem_get_info()[0] < wanted:
        assert time.monotonic() < deadline, "a peer still holds memory that was freed"
        time.sleep(0.025)
    dist.all_reduce(torch.ones(1), group=beside)
    dist.destroy_process_group()
    assert threading.active_count() == threads


@pytest.mark.real_gpu
def test_calls_follow_their_stream():
    """The stream is busy, and an input is freed and its memory used again at once."""
    dist.all_reduce(torch.ones(1, device="cuda"))
    mine, expected = own((1000,), "cuda"), everyones((1000,), "cuda")
    torch.cuda.synchronize()
    with torch.cuda.Stream():
        torch.cuda._sleep(20_000_000 * (1 + dist.get_rank()))
        dist.all_reduce(x := mine + 1)
        dist.all_gather_into_tensor(out := mine.new_empty(3000), mine + 2, async_op=True)
        torch.full_like(mine, 99)
        dist.all_reduce(y := mine + 3, async_op=True).wait()
        same([x, out, y], [sum(expected) + 3, torch.cat(expected) + 2, sum(expected) + 9])
