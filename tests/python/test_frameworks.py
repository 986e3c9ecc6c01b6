"""PyTorch's and CuPy's buffers, through gyre.Communicator. Only the ranks import those."""

import math
import time

import pytest
from job import on_ranks

import gyre


def check_types(comm, torch, device):
    floats = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.cfloat]
    for dtype in [*floats, torch.int16, torch.int64]:
        x = torch.full((2, 3), comm.rank + 1.0, device=device).to(dtype)
        assert comm.allreduce(x).to(torch.cfloat).tolist() == [[3] * 3] * 2
    flags = torch.tensor([True, comm.rank == 0], device=device)
    assert comm.allreduce(flags, op="and").tolist() == [True, False]
    weight = torch.nn.Parameter(torch.ones(8, device=device))
    comm.allreduce(weight[2:4])
    assert comm.allreduce_async(weight).wait().tolist() == [2, 2, 4, 4, 2, 2, 2, 2]
    comm.allreduce(torch.empty(0, device=device))
    view = torch.from_dlpack(comm.alloc((2, 2), torch.bfloat16, gpu=device == "cuda"))
    assert (view.dtype, view.device.type) == (torch.bfloat16, device)
    assert comm.allreduce(view.add_(1)).tolist() == [[2, 2], [2, 2]]
    with pytest.raises(ValueError, match="not contiguous"):
        comm.allreduce(torch.ones(2, 2, device=device).T)
    with pytest.raises(ValueError, match="resolve_conj"):
        comm.allreduce(torch.ones(2, dtype=torch.cfloat, device=device).conj())
    with pytest.raises(ValueError, match="resolve_neg"):
        comm.allreduce(torch.ones(1, dtype=torch.cfloat, device=device).conj().imag)


@on_ranks(2)
def test_pytorch_on_the_cpu(comm):
    import torch

    check_types(comm, torch, "cpu")
    for unusable in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises((ValueError, TypeError, RuntimeError, BufferError)):
            comm.allreduce(unusable)
    if comm.rank == 0:  # the operation keeps the memory, not just the tensor
        x = torch.ones(1 << 20)
        request = comm.allreduce_async(x)
        x.data = torch.zeros(1)
        comm.send(b"", 1)
        request.wait()
    else:
        comm.recv_bytes()
        assert comm.allreduce(torch.ones(1 << 20)).min() == 2


@pytest.mark.real_gpu
@on_ranks(2)
async def test_pytorch_on_the_gpu():
    import torch

    with gyre.Communicator() as comm:
        assert comm.gpu == torch.cuda.current_device()
        check_types(comm, torch, "cuda")
        assert comm.allreduce(torch.ones(1).pin_memory()).item() == 2
        stream, x = torch.cuda.Stream(), torch.zeros(1024, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)  # on any other stream the sum would come too early
            assert comm.allreduce(x.add_(1)).sum().item() == 2048
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = comm.allreduce(x + 1) * 10
        for value in (1, 2):
            x.fill_(value)
            graph.replay()
            await comm.synchronize_async(torch.cuda.current_stream())
            assert y.unique().tolist() == [20 * (value + 1)]
        await comm.allreduce_async(x, stream=stream)
        comm.allreduce(x)
    assert x.unique().tolist() == [8]


@pytest.mark.real_gpu
@on_ranks(2)
def test_cupy():
    import cupy

    with gyre.Communicator() as comm:
        assert comm.allreduce(cupy.full(3, comm.rank + 1, "float16")).tolist() == [3] * 3
        with pytest.raises(ValueError, match="not contiguous"):
            comm.allreduce(cupy.ones(4)[::2])
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = cupy.from_dlpack(comm.alloc(4, cupy.int32, gpu=True))
            x += 1
            stream.begin_capture()
            comm.allreduce(x)  # which is captured only if it is on the current stream
            graph = stream.end_capture()
            assert x.tolist() == [1] * 4
            graph.launch(stream)
            comm.synchronize(stream)
            assert x.tolist() == [2] * 4


@pytest.mark.real_gpu
@on_ranks(2)
def test_pytorch_reads_no_result_of_a_failure_unawares():
    import torch

    world = gyre.Communicator(hold=3)
    for asks in (True, False):
        comm, x = world.split(0), torch.ones(4, device="cuda")
        world.barrier()
        if world.rank == 0:
            comm.allreduce(x)
        world.barrier()
        if world.rank == 1:
            time.sleep(0.1)
            comm.abort()
        elif asks:
            with pytest.raises(gyre.AbortedError):
                comm.synchronize()
            assert math.isnan(x[0].item())
        else:
            with pytest.raises(RuntimeError, match="CUDA error"):
                x.argmax().item()
