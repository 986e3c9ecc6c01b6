"""Usage: torch_job.py lazy|eager

A rank of an ordinary PyTorch job on the `nccl` backend; gpu_jobs.py starts it under torchrun. With
`eager` the groups are made by ncclCommSplit, and else from ids. It goes on after a failed check.
"""

import os
import sys
import time
import traceback
import warnings

import by_pointer
import torch
import torch.distributed as dist
import torch_models as models
import turns
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS = range(SIZE)
LEFT, RIGHT, ROOT = (RANK - 1) % SIZE, (RANK + 1) % SIZE, SIZE - 1
GPU = "cuda:0"
COUNT = 1021

flaws: list[str] = []


def data(rank: int, count: int = COUNT, dtype: torch.dtype = torch.float32) -> Tensor:
    """Small whole numbers, whose sums and products are exact in every dtype."""
    dice = torch.Generator().manual_seed(rank)
    return torch.randint(1, 4, (count,), generator=dice).to(dtype)


def everyones(count: int = COUNT, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.stack([data(rank, count, dtype) for rank in RANKS])


def mine(count: int = COUNT, dtype: torch.dtype = torch.float32) -> Tensor:
    return data(RANK, count, dtype).to(GPU)


def blank(*shape: int) -> Tensor:
    return torch.zeros(shape, device=GPU)


def expect(what: object, actual: Tensor, expected: Tensor, tolerance: float = 0) -> None:
    """It raises nothing, so that the ranks stay in step."""
    error = (actual.cpu().double().flatten() - expected.double().flatten()).abs().max().item()
    if not error <= tolerance:
        flaws.append(f"{what} is off by {error}")


def all_reduce(group: ProcessGroup) -> None:
    floats = torch.float16, torch.bfloat16, torch.float32, torch.float64
    integers = torch.int8, torch.uint8, torch.int32, torch.int64
    ops = (
        (ReduceOp.SUM, torch.sum),
        (ReduceOp.PRODUCT, torch.prod),
        (ReduceOp.MAX, torch.amax),
        (ReduceOp.MIN, torch.amin),
        (ReduceOp.AVG, torch.mean),
    )
    for dtype in floats + integers:
        for op, reduce in ops if dtype in floats else ops[:-1]:
            x = mine(COUNT, dtype)
            dist.all_reduce(x, op, group)
            expect((dtype, op), x, reduce(everyones(), 0))
    tensors = {count: mine(count) for count in (1, 100_003, 4_000_037)}
    for work in [dist.all_reduce(x, group=group, async_op=True) for x in tensors.values()]:
        work.wait()
    for count, x in tensors.items():
        expect(count, x, everyones(count).sum(0))
    pair = [mine(5), mine(COUNT)]
    dist.all_reduce_coalesced(pair, group=group)
    expect("coalesced", torch.cat(pair), torch.cat([everyones(5), everyones()], 1).sum(0))


def it_is_gyre(_: ProcessGroup) -> None:
    if not turns.gyre_has_started():
        flaws.append("Gyre's progress thread is not there")


def premultiplied_sum(group: ProcessGroup) -> None:
    for factor in RANK + 0.5, torch.tensor([RANK + 0.5], device=GPU):
        x = mine()
        dist.all_reduce(x, dist._make_nccl_premul_sum(factor), group)
        expect(type(factor), x, sum(data(rank) * (rank + 0.5) for rank in RANKS))


def rooted(group: ProcessGroup) -> None:
    is_root = RANK == ROOT
    x = mine()
    dist.broadcast(x, ROOT, group)
    expect("broadcast", x, data(ROOT))
    x = mine()
    dist.reduce(x, ROOT, group=group)
    expect("reduce", x, everyones().sum(0) if is_root else data(RANK))
    x = blank(SIZE, COUNT)
    dist.gather(mine(), list(x) if is_root else None, ROOT, group)
    expect("gather", x, everyones() * is_root)
    x = blank(COUNT)
    dist.scatter(x, list(everyones().to(GPU)) if is_root else None, ROOT, group)
    expect("scatter", x, data(RANK))


def all_gather(group: ProcessGroup) -> None:
    x = blank(SIZE * COUNT)
    dist.all_gather_into_tensor(x, mine(), group)
    expect("into a tensor", x, everyones())
    for counts in [COUNT] * SIZE, [COUNT + rank for rank in RANKS]:
        blocks = [blank(count) for count in counts]
        dist.all_gather(blocks, mine(counts[RANK]), group)
        expect(counts, torch.cat(blocks), torch.cat([data(r, counts[r]) for r in RANKS]))


def reduce_scatter(group: ProcessGroup) -> None:
    x = blank(COUNT)
    dist.reduce_scatter_tensor(x, mine(SIZE * COUNT), group=group)
    expect("of a tensor", x, everyones(SIZE * COUNT).sum(0).chunk(SIZE)[RANK])
    for counts in [COUNT] * SIZE, [COUNT + rank for rank in RANKS]:
        x = blank(counts[RANK])
        dist.reduce_scatter(x, list(mine(sum(counts)).split(counts)), group=group)
        expect(counts, x, everyones(sum(counts)).sum(0).split(counts)[RANK])


def all_to_all(group: ProcessGroup) -> None:
    expected = everyones(SIZE * COUNT).view(SIZE, SIZE, COUNT)[:, RANK]
    x = blank(SIZE * COUNT)
    dist.all_to_all_single(x, mine(SIZE * COUNT), group=group)
    expect("even", x, expected)
    counts = [[(2 * sender + receiver) % 3 * COUNT for receiver in RANKS] for sender in RANKS]
    received = [row[RANK] for row in counts]
    x = blank(sum(received))
    dist.all_to_all_single(x, mine(sum(counts[RANK])), received, counts[RANK], group)
    blocks = [data(rank, sum(row)).split(row)[RANK] for rank, row in enumerate(counts)]
    expect("uneven", x, torch.cat(blocks))
    x = blank(SIZE, COUNT)
    dist.all_to_all(list(x), list(mine(SIZE * COUNT).chunk(SIZE)), group)
    expect("lists", x, expected)


def objects_and_barrier(group: ProcessGroup) -> None:
    gathered, sent = [None] * SIZE, [{"from": RANK}]
    dist.all_gather_object(gathered, "x" * RANK, group)
    dist.broadcast_object_list(sent, ROOT, group)
    if gathered != ["x" * rank for rank in RANKS] or sent != [{"from": ROOT}]:
        flaws.append(f"the objects are {gathered} and {sent}")
    if RANK == ROOT:
        time.sleep(0.05)
    (turns.folder() / f"entered.{RANK}").touch()
    dist.barrier(group, device_ids=[0])
    if len(list(turns.folder().glob("entered.*"))) != SIZE:
        flaws.append("the barrier let a rank through early")


def batch_isend_irecv(group: ProcessGroup) -> None:
    large = 3_000_001
    from_left, from_right = blank(large), blank(COUNT)
    batch = [
        dist.P2POp(dist.isend, mine(large), RIGHT, group),
        dist.P2POp(dist.isend, mine(), LEFT, group),
        dist.P2POp(dist.irecv, from_left, LEFT, group),
        dist.P2POp(dist.irecv, from_right, RIGHT, group),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    expect("from the left", from_left, data(LEFT, large))
    expect("from the right", from_right, data(RIGHT))


def send_and_recv(group: ProcessGroup) -> None:
    x = blank(COUNT)
    for senders in 0, 1:
        if senders == RANK % 2:
            dist.send(mine(), RIGHT, group)
        else:
            dist.recv(x, LEFT, group)
    expect("a message", x, data(LEFT))


def new_group(_: ProcessGroup) -> None:
    """With two ranks, the first two groups have one rank each. The last does not block."""
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = 0
    for ranks, its_options in (RANKS[::2], None), (RANKS[1::2], None), (RANKS[-3:], options):
        part = dist.new_group(list(ranks), pg_options=its_options)
        if RANK in ranks:
            x = mine()
            dist.all_reduce(x, group=part)
            expect(ranks, x, sum(data(rank) for rank in ranks))
            dist.destroy_process_group(part)


def cuda_graph(group: ProcessGroup) -> None:
    x, gathered = mine(), blank(SIZE * COUNT)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = x * 2
        aside = x + 1
        work = dist.all_reduce(aside, group=group, async_op=True)  # on a stream of its own
        dist.all_reduce(doubled, group=group)
        work.wait()
        dist.all_gather_into_tensor(gathered, doubled + aside + RANK, group)
    for step in 1, 2, 3:
        x.copy_(data(RANK) * step)
        graph.replay()
        total = everyones().sum(0) * 3 * step + SIZE
        expect(f"replay {step}", gathered, torch.stack([total + rank for rank in RANKS]))


def capture_sum(group: ProcessGroup, x: Tensor) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x, group=group)
    return graph


def replay_beside_an_eager_call(group: ProcessGroup) -> None:
    """The ranks delay different streams, so only the order of the host's calls pairs them."""
    replayed, eager = mine(), mine() * 100
    graph = capture_sum(group, replayed)
    torch.cuda._sleep(1)  # loads its kernel, which would wait for any other
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    calls = [lambda: dist.all_reduce(eager, group=group), graph.replay]
    for order in calls, calls[::-1]:
        replayed.copy_(data(RANK))
        eager.copy_(data(RANK) * 100)
        torch.cuda.synchronize()
        for place, (stream, call) in enumerate(zip(streams, order, strict=True)):
            with torch.cuda.stream(stream):
                if place == RANK % 2:
                    torch.cuda._sleep(200_000_000)
                call()
        torch.cuda.synchronize()
        expect("the replay", replayed, everyones().sum(0))
        expect("the eager call", eager, everyones().sum(0) * 100)


def suspend_between_replays(group: ProcessGroup) -> None:
    def free_bytes(moment: str) -> int:
        turns.barrier(f"before-{moment}", RANK, SIZE)
        free = torch.cuda.mem_get_info()[0]
        turns.barrier(f"after-{moment}", RANK, SIZE)
        return free

    def replay_all(when: str) -> None:
        for count, x in tensors.items():
            x.copy_(data(RANK, count))
            graphs[count].replay()
            expect((when, count), x, everyones(count).sum(0))

    tensors = {count: mine(count) for count in (COUNT, 1_000_003)}
    graphs = {count: capture_sum(group, x) for count, x in tensors.items()}
    comm = group._get_backend(torch.device(GPU))._comm_ptr()
    replay_all("at first")
    for nap in 1, 2:
        awake = free_bytes(f"awake{nap}")
        with by_pointer.suspended(comm) as size:
            freed = free_bytes(f"asleep{nap}") - awake
        if freed < 0.9 * SIZE * size:
            flaws.append(f"{SIZE} ranks with {size} bytes each freed only {freed}")
        replay_all(f"after nap {nap}")
    x = mine()
    dist.all_reduce(x, group=group)
    expect("an eager call", x, everyones().sum(0))


def ten_ddp_steps(group: ProcessGroup) -> None:
    model = torch.nn.parallel.DistributedDataParallel(
        models.make_perceptron().to(GPU), process_group=group, bucket_cap_mb=0.1
    )
    expect("the parameters", models.train(model, RANK, SIZE, GPU), TRAINED_ALONE, 1e-4)


def tensor_parallel_transformer(group: ProcessGroup) -> None:
    model, tokens = models.make_transformer()
    alone = model(tokens)
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel() for name in ("merge", "down")}
    mesh = DeviceMesh.from_group(group, torch.device(GPU).type)
    for block in model.to(GPU):
        parallelize_module(block, mesh, plan)
    with torch.no_grad():
        expect("the output", model(tokens.to(GPU)), alone, 1e-3)


CHECKS = (
    all_reduce,
    it_is_gyre,
    premultiplied_sum,
    rooted,
    all_gather,
    reduce_scatter,
    all_to_all,
    objects_and_barrier,
    batch_isend_irecv,
    send_and_recv,
    new_group,
    ten_ddp_steps,
    tensor_parallel_transformer,
    cuda_graph,
    replay_beside_an_eager_call,
    suspend_between_replays,
)

# Before the job's turn, since an optimizer imports a great deal.
TRAINED_ALONE = models.train(models.make_perceptron(), 0, 1, "cpu")


def run_checks() -> bool:
    verdicts = dist.FileStore(str(turns.folder() / "verdicts"), -1)
    group, passed = dist.group.WORLD, True
    for check in CHECKS:
        name, start = check.__name__, time.monotonic()
        try:
            check(group)
        except Exception:
            flaws.append(traceback.format_exc())
        if flaws:
            turns.say(f"rank {RANK}, {name}: " + "; ".join(flaws[:5]))
        verdicts.set(f"{name}/{RANK}", "bad" if flaws else "good")
        flaws.clear()
        good = all(verdicts.get(f"{name}/{rank}") == b"good" for rank in RANKS)
        if RANK == 0:
            turns.say(f"{'ok    ' if good else 'NOT OK'} {time.monotonic() - start:5.2f} s  {name}")
        if not good:  # the communicator may have failed, so make one that owes it nothing
            dist.group.WORLD.bound_device_id = None
            group, passed = dist.new_group(), False
    return passed


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    assert not turns.gyre_has_started()
    turns.await_turn()
    torch.cuda.set_device(GPU)
    dist.init_process_group("nccl", device_id=torch.device(GPU) if sys.argv[1] == "eager" else None)
    passed = run_checks()
    dist.destroy_process_group()
    if not passed:
        sys.exit(1)
    turns.say(f"rank {RANK} of {SIZE} ran on Gyre, with PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
