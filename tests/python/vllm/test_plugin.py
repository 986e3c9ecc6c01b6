"""vLLM's distributed layer and its layers on the plug-in: on CUDA if there is a GPU, else the CPU.

vLLM takes long to import, so each test checks much, and only its ranks import it.
"""

import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

pytestmark = pytest.mark.vllm

HIDDEN, INNER, LAYERS = 384, 768, 2


@pytest.fixture
def workers(ranks):
    import torch

    variables = {
        "VLLM_USE_GYRE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_DISABLE_COMPILE_CACHE": "1",
        "OMP_NUM_THREADS": "1",
    }
    if not torch.cuda.is_available():  # vLLM's CUDA wheel then serves, as no kernel is needed
        variables |= {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    return lambda *args, **kwargs: ranks(*args, **kwargs, env=variables, timeout=600)


def activate():
    """Returns the module that sets vLLM up, which the benchmark has too."""
    import _gyre_vllm

    _gyre_vllm.register()
    sys.path.append(str(Path(__file__).parents[3] / "bench/python"))
    import vllm_layers

    return vllm_layers


def wrap(**methods):
    """vLLM's wrapper round a worker that has only these methods."""
    from vllm.config import get_current_vllm_config
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    wrapper = WorkerWrapperBase()
    wrapper.worker = SimpleNamespace(init_device=lambda: None, **methods)
    wrapper.vllm_config, wrapper.mm_receiver_cache = get_current_vllm_config(), None
    wrapper.vllm_config.parallel_config.distributed_executor_backend = "external_launcher"
    wrapper.init_device()
    return wrapper


def leave():
    from vllm import distributed

    distributed.destroy_model_parallel()
    distributed.destroy_distributed_environment()


def values(rank, shape, dtype, device):
    """Whole numbers, whose sums are exact."""
    import torch

    generator = torch.Generator().manual_seed(rank)
    return torch.randint(-8, 8, shape, generator=generator).to(dtype).to(device)


def check_collectives(group):
    import torch

    def same(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    me, size, comm = group.rank_in_group, group.world_size, group.device_communicator.comm
    operations = comm.counters(gpu=comm.gpu is not None).operations
    shapes = (0, 8), (1, 8), (4, 6, 2), (128, 4096), (2048, 4096)
    for shape, dtype in zip(shapes, [torch.bfloat16, torch.half, torch.float32] * 2, strict=False):
        parts = [values(rank, shape, dtype, group.device) for rank in group.ranks]
        mine, total = parts[me].clone(), sum(parts)
        same(group.all_reduce(mine), total)
        same(mine, parts[me])
        turned = group.all_reduce(mine.transpose(0, 1))
        same(turned, total.transpose(0, 1))
        assert not total.numel() or turned.stride() == mine.transpose(0, 1).stride()
        for dim in range(-1, len(shape)):
            same(group.all_gather(mine, dim), torch.cat(parts, dim))
            if shape[dim] % size == 0:
                same(group.reduce_scatter(mine, dim), total.tensor_split(size, dim)[me])
    torch.cpu.synchronize() if comm.gpu is None else torch.cuda.synchronize()
    assert comm.counters(gpu=comm.gpu is not None).operations - operations > 4 * len(shapes)

    for sizes in [3, 3], [5, 1], [0, 6]:
        parts = [values(rank, (6, 4), torch.bfloat16, group.device) for rank in group.ranks]
        same(group.reduce_scatterv(parts[me], 0, sizes), sum(parts).split(sizes)[me])
        wholes = [parts[0], parts[0].long(), parts[0] > 0]
        same(group.all_gatherv([whole.split(sizes)[me] for whole in wholes], 0, sizes), wholes)
    same(group.gather(parts[me], 1, 1), torch.cat(parts, 1) if me == 1 else None)
    same(group.broadcast(parts[me].clone(), 1), parts[1])
    same(group.device_communicator.broadcast(parts[me].clone(), 1), parts[1])


def check_stages(stages, tensor):
    import torch
    import torch.distributed as dist

    def payload():
        hidden = values(7, (33, HIDDEN), torch.bfloat16, stages.device)
        return {"hidden": hidden, "odd": hidden[:3, :5], "none": hidden[:0], "note": "text"}

    device, communicator = stages.device, stages.device_communicator
    comm, peer = communicator.comm, 1 - stages.rank_in_group
    sent = {key: x.contiguous() if torch.is_tensor(x) else x for key, x in payload().items()}
    if stages.is_first_rank:
        stages.send_tensor_dict(sent, all_gather_group=tensor)
        stages.send(payload()["odd"])
    else:
        received = stages.recv_tensor_dict(all_gather_group=tensor)
        assert received.pop("note") == sent.pop("note")
        torch.testing.assert_close(received, sent, rtol=0, atol=0)
        assert stages.recv((3, 5), torch.bfloat16).equal(sent["odd"])
    torch.cpu.synchronize() if comm.gpu is None else torch.cuda.synchronize()
    counters = comm.counters(gpu=comm.gpu is not None)
    assert counters.bytes_in + counters.bytes_out >= sent["hidden"].nbytes // tensor.world_size

    mine, theirs = (values(r, (1 << 20,), torch.float32, device) for r in (1 - peer, peer))
    into = torch.empty_like(mine)
    ops = [(dist.isend, mine), (dist.irecv, into)]
    communicator.batch_isend_irecv(
        [dist.P2POp(op, x, group=stages.device_group, group_peer=peer) for op, x in ops]
    )
    assert into.equal(theirs)

    sibling = stages.make_sibling_device_group("tokens")
    dist.broadcast(mine, stages.last_rank, sibling)
    assert mine.equal(values(1, (1 << 20,), torch.float32, device))


def run_distributed_layer():
    layers = activate()
    from vllm import distributed

    import gyre
    from gyre.vllm._cuda import GyreCudaCommunicator

    variable = "VLLM_DISTRIBUTED_USE_SPLIT_GROUP"
    with mock.patch.dict(os.environ, {variable: "1"}), pytest.raises(gyre.Error, match=variable):
        layers.configure(2, 2)
    layers.join(layers.configure(2, 2))
    tensor, stages = distributed.get_tp_group(), distributed.get_pp_group()
    if tensor.device.type == "cpu":  # the class for CUDA takes CPU tensors too
        check_collectives(tensor)
        tensor.device_communicator = GyreCudaCommunicator(
            tensor.cpu_group, tensor.device, tensor.device_group, unique_name=tensor.unique_name
        )
    for name in "pynccl_comm", "ca_comm", "symm_mem_comm", "fi_ar_comm":
        assert getattr(tensor.device_communicator, name) is None
    check_collectives(tensor)
    check_stages(stages, tensor)
    leave()


def test_tensor_and_pipeline_parallel_calls_go_through_gyre(workers):
    workers(run_distributed_layer, 4)


def reference(layers, x, residual):
    """The same layers in float64 on the CPU, with all ranks' shards."""
    import torch
    import torch.distributed as dist
    from vllm.distributed import get_tp_group

    def norm(x, weight):
        return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt() * weight

    x, residual, group = x.cpu().double(), residual.cpu().double(), get_tp_group()
    for layer in layers:
        shards = [None] * group.world_size
        mine = {name[:-7]: w.data.cpu().double() for name, w in layer.named_parameters()}
        dist.all_gather_object(shards, mine, group.cpu_group)
        for w in shards:
            residual = residual + (x @ w["qkv"].T)[:, : w["out"].shape[1]] @ w["out"].T
        x = norm(residual, mine["first_norm"])
        for w in shards:
            gate, up = (x @ w["up"].T).chunk(2, -1)
            residual = residual + (torch.sigmoid(gate) * gate * up) @ w["down"].T
        x = norm(residual, mine["second_norm"])
    return x, residual


def compile_on_the_cpu(config, layers):
    """There vLLM runs no passes, and the CUDA wheel lacks kernels that its layers look up."""
    import torch
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.config import CompilationMode

    from gyre.vllm._fusion import GyreFusionPass

    compilation = config.compilation_config
    compilation.mode, compilation.ir_enable_torch_wrap = CompilationMode.VLLM_COMPILE, True
    compilation.splitting_ops = []
    compilation.inductor_compile_config["post_grad_custom_post_pass"] = GyreFusionPass(config)
    FixFunctionalizationPass.__call__ = lambda *_: None
    for module in layers.modules():
        module.cpu_linear = torch.nn.functional.linear


def run_layers():
    vllm_layers = activate()
    import torch
    from vllm.distributed import get_tp_group

    import gyre.vllm

    config = vllm_layers.configure(int(os.environ["WORLD_SIZE"]))
    device = vllm_layers.join(config)
    on_gpu, communicator = device.type == "cuda", get_tp_group().device_communicator
    layers = vllm_layers.random_layers(config, LAYERS, HIDDEN, INNER, torch.bfloat16, device)
    if not on_gpu:
        compile_on_the_cpu(config, layers)

    def check(outputs, *inputs):
        for actual, expected in zip(outputs, reference(layers, *inputs), strict=True):
            assert (actual.cpu().double() - expected).norm() / expected.norm() < 0.02

    def operations():
        if on_gpu:
            torch.cuda.synchronize()
        return communicator.comm.counters(gpu=on_gpu).operations

    with (
        vllm_layers.running(config),
        mock.patch.object(communicator, "all_reduce", wraps=communicator.all_reduce) as unfused,
    ):
        model = vllm_layers.Layers(vllm_config=config, layers=layers)
        worker = wrap(sleep=lambda level: None, wake_up=lambda tags: None)
        for tokens in 2048, 8, 1:
            x, residual = torch.randn(2, tokens, HIDDEN, dtype=torch.bfloat16, device=device)

            def step(x=x, residual=residual):
                return model(x.clone(), residual.clone())

            graph, outputs = vllm_layers.capture(step, device) if on_gpu else (None, step())
            for seed in range(3):
                torch.manual_seed(seed)
                x.normal_(), residual.normal_()
                before = operations()
                if on_gpu:
                    graph.replay()
                else:
                    outputs = step()
                assert operations() - before == 2 * LAYERS
                check(outputs, x, residual)
                worker.sleep(1)
                assert not on_gpu or communicator.comm.gpu_memory().suspended
                worker.wake_up(["weights"])
                worker.wake_up(["kv_cache"])
        assert not unfused.called

        if gyre.vllm.release() != "0.26":
            from vllm.models.common.ops.fused_allreduce_rms_norm import fused_allreduce_rms_norm

            norm = layers[0].first_norm
            outputs = fused_allreduce_rms_norm(x, residual, norm)
            assert not unfused.called
            expected = norm.forward_native(get_tp_group().all_reduce(x), residual.clone())
            torch.testing.assert_close(outputs, expected, rtol=0.02, atol=0.02)
    del graph
    leave()


@pytest.mark.parametrize("size", [2, 3])
def test_compiled_layers_are_fused_and_right_in_a_graph_and_after_a_sleep(workers, size):
    workers(run_layers, size)


def run_until_failure(fault):
    """Worker 1 is in the first stage. Worker 2 gives the tokens, and shares no group with it."""
    layers = activate()
    import torch
    from vllm import distributed
    from vllm.v1.outputs import AsyncModelRunnerOutput

    import gyre

    config = layers.configure(2, 2)
    device = layers.join(config)
    tensor, stages = distributed.get_tp_group(), distributed.get_pp_group()
    x = torch.ones(8, HIDDEN, device=device)

    def forward():
        if not stages.is_first_rank:
            return tensor.all_reduce(stages.recv(x.shape, x.dtype))
        stages.send(total := tensor.all_reduce(x))
        return total

    class Tokens(AsyncModelRunnerOutput):
        def __init__(self, total):
            self.total = total

        def get_output(self):
            return self.total.unique().tolist()

        def get_kv_connector_output(self):
            return None

    def execute_model(step):
        if step == 3 and tensor.rank == 1:
            distributed.get_world_group().barrier()
            if fault == "raise":
                raise MemoryError("no room")
            os.kill(os.getpid(), signal.SIGKILL)
        if step == 3:
            distributed.get_world_group().barrier()
        return Tokens(replay())

    with layers.running(config):
        worker, replay = wrap(execute_model=execute_model), forward
        if device.type == "cuda":
            graph, total = layers.capture(forward, device)

            def replay():
                graph.replay()
                return total

        for step in range(3):
            assert worker.execute_model(step).get_output() == [2 if stages.is_first_rank else 4]
        with pytest.raises((gyre.Error, MemoryError)) as caught:
            worker.execute_model(3).get_output()
    assert x.sum().item() == x.numel()  # the device still works
    if fault == "raise":  # or an exit could be the first that a worker hears
        distributed.get_world_group().barrier()
    return str(caught.value)


def test_a_dead_worker_is_named_on_every_other_and_no_tokens_come(workers):
    errors = workers(run_until_failure, 4, "kill", dies=[1])
    for rank in 0, 2, 3:
        assert "vLLM's worker 1 is lost" in errors[rank]


def test_one_workers_exception_ends_the_step_of_all(workers):
    errors = workers(run_until_failure, 4, "raise")
    assert errors.pop(1) == "no room"
    assert all("vLLM's worker 1 failed: MemoryError('no room')" in error for error in errors)
