"""A mixture-of-experts layer on four ranks, against the same layer in one process."""

import os

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import gyre.torch

RANKS, EXPERTS, TOP_K, TOKENS, HIDDEN = 4, 16, 4, 24, 256
LOCAL = EXPERTS // RANKS


def make_weights(device):
    torch.manual_seed(0)
    shapes = (HIDDEN, EXPERTS), (EXPERTS, HIDDEN, 64), (EXPERTS, 64, HIDDEN)
    return [(torch.randn(shape) / shape[-2] ** 0.5).to(device) for shape in shapes]


def make_step(step, rank):
    """The tokens, how many are live, a bias that skews the router, and the experts' slots."""
    random = torch.Generator().manual_seed(step)
    bias = torch.randn(EXPERTS, generator=random) * (step % 3) * 4
    placement = torch.randperm(EXPERTS, generator=random).int()
    x = torch.randn(RANKS, TOKENS, HIDDEN, generator=random)[rank]
    live = torch.tensor([[TOKENS, 0, 7][(step + rank) % 3]], dtype=torch.int32)
    return x, live, bias, placement


def route(x, router, bias):
    scores, ids = (x @ router + bias).topk(TOP_K)
    return scores.softmax(-1), ids


def through_fp8(x):
    groups = x.unflatten(-1, (-1, 128))
    scales = groups.abs().amax(-1, keepdim=True) / groups.new_full((1,), 448)
    return ((groups / scales).to(torch.float8_e4m3fn).float() * scales).flatten(-2)


def layer_alone(weights, x, live, bias, casts):
    router, up, down = weights
    shares, ids = route(x, router, bias)
    rows = through_fp8(x) if casts else x
    results = torch.einsum("th,tkhi->tki", rows, up[ids]).relu()
    out = (torch.einsum("tki,tkih->tkh", results, down[ids]) * shares[..., None]).sum(1)
    out[int(live) :] = 0
    return out


class Layer:
    def __init__(self, weights, device, casts):
        self.weights, self.casts = weights, casts
        self.moe = gyre.torch.communicator(device=device).moe(
            *(EXPERTS, TOP_K, TOKENS, HIDDEN, torch.float32),
            gpu=device == "cuda",
            layout="padded",
            cast_to_fp8=casts,
        )
        self.results = torch.from_dlpack(self.moe.buffer).view(LOCAL, -1, HIDDEN)
        self.rows = torch.zeros_like(self.results, dtype=torch.float8_e4m3fn if casts else None)
        self.scales = self.results.new_zeros(*self.rows.shape[:2], HIDDEN // 128) if casts else None
        self.counts = torch.zeros(LOCAL, dtype=torch.int32, device=device)

    def __call__(self, x, live, bias, placement):
        router, up, down = self.weights
        shares, ids = route(x, router, bias)
        self.moe.dispatch_send(x, ids, live_count=live, placement=placement)
        ours = placement.argsort().view(RANKS, LOCAL)[dist.get_rank()]
        up, down = up[ours], down[ours]
        self.moe.dispatch_recv(self.rows, self.counts, out_scales=self.scales)
        rows = self.rows.float()
        if self.casts:
            rows = (rows.unflatten(-1, (-1, 128)) * self.scales[..., None]).flatten(-2)
        torch.bmm(torch.bmm(rows, up).relu(), down, out=self.results)
        return self.moe.combine(self.results, shares, torch.empty_like(x))


def check_layer(device, casts):
    """On the GPU the replays follow each other with no wait, and the ranks are out of step."""
    rank, weights = dist.get_rank(), make_weights(device)
    steps = [[each.to(device) for each in make_step(step, rank)] for step in range(12)]
    layer, inputs, outputs = Layer(weights, device, casts), [each.clone() for each in steps[0]], []
    out = layer(*inputs)
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = layer(*inputs)
    for number, step in enumerate(steps):
        for each, value in zip(inputs, step, strict=True):
            each.copy_(value)
        if device == "cuda":
            torch.cuda._sleep(500_000 * (number % RANKS == rank))
            graph.replay()
        outputs.append(out.clone() if device == "cuda" else layer(*inputs))
    if device == "cuda":
        gyre.torch.synchronize()
    for step, got in zip(steps, outputs, strict=True):
        assert_close(got, layer_alone(weights, *step[:3], casts), rtol=1e-4, atol=1e-4)


@pytest.mark.job(RANKS)
@pytest.mark.parametrize("hosts", [1, 2])
def test_a_layer_matches_one_process_as_its_routing_changes(device, hosts):
    os.environ["GYRE_HOSTID"] = f"host-{int(os.environ['RANK']) % hosts}"
    dist.init_process_group("gyre")
    for casts in (False, True):
        check_layer(device, casts)
    dist.destroy_process_group()
