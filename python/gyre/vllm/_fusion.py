"""Puts Gyre's fused RMSNorm where vLLM would put FlashInfer's."""

import functools
import importlib
import sys
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx
from vllm.compilation.passes import pass_manager
from vllm.compilation.passes.vllm_inductor_pass import VllmInductorPass
from vllm.distributed import parallel_state
from vllm.utils.torch_utils import direct_register_custom_op

import gyre.torch
from gyre.vllm import logger, release

DTYPES = torch.float16, torch.bfloat16, torch.float32
MAX_HIDDEN = 32768
MODELS_HELPER = "vllm.models.common.ops.fused_allreduce_rms_norm"


def fused(
    x: Tensor, residual: Tensor, weight: Tensor, epsilon: float, group_name: str
) -> tuple[Tensor, Tensor]:
    group = parallel_state._groups[group_name]().device_group
    return gyre.torch.allreduce_rmsnorm(x, residual, weight, epsilon, group)


def fused_fake(
    x: Tensor, residual: Tensor, weight: Tensor, epsilon: float, group_name: str
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape)


def can_fuse(x: Tensor, residual: Tensor | None, weight: Tensor | None) -> bool:
    return (
        residual is not None
        and weight is not None
        and x.dtype == residual.dtype == weight.dtype
        and x.dtype in DTYPES
        and x.shape == residual.shape
        and x.shape[-1:] == weight.shape
        and x.shape[-1] <= MAX_HIDDEN
    )


class GyreFusionPass(VllmInductorPass):
    """Joins each all-reduce to the residual add and RMSNorm that are its only use."""

    def __call__(self, graph: fx.Graph) -> None:
        target = torch.ops.vllm_ir.fused_add_rms_norm.default
        norms = graph.find_nodes(op="call_function", target=target)
        logger.debug("Gyre fused %d RMSNorms", sum(self.fuse(graph, norm) for norm in norms))

    @staticmethod
    def fuse(graph: fx.Graph, norm: Any) -> bool:
        reduced, residual, weight, epsilon, *variance_size = norm.args
        if (
            reduced.target is not torch.ops.vllm.all_reduce.default
            or len(reduced.users) > 1
            or reduced is residual
            or any(variance_size)
            or not can_fuse(*(node and node.meta["val"] for node in (reduced, residual, weight)))
            or not all(output.is_contiguous() for output in norm.meta["val"])
        ):
            return False
        x, group_name = chain(reduced.args, reduced.kwargs.values())
        with graph.inserting_before(norm):
            both = graph.call_function(
                torch.ops.vllm.gyre_allreduce_rmsnorm.default,
                (x, residual, weight, epsilon, group_name),
            )
        both.meta["val"] = norm.meta["val"]
        norm.replace_all_uses_with(both)
        graph.erase_node(norm)
        graph.erase_node(reduced)
        return True


def fuse_in_models(helper: Any) -> None:
    """Models that are not compiled ask for the fusion by calling this module's function."""
    from vllm.model_executor.layers.layernorm import RMSNorm

    unfused = helper.fused_allreduce_rms_norm

    @functools.wraps(unfused)
    def replacement(hidden_states: Tensor, residual: Tensor | None, norm: Any) -> Any:
        group = parallel_state.get_tp_group()
        if (
            group.world_size == 1
            or type(norm) is not RMSNorm
            or not norm.has_weight
            or norm.variance_size_override
            or not can_fuse(hidden_states, residual, norm.weight)
        ):
            return unfused(hidden_states, residual, norm)
        return torch.ops.vllm.gyre_allreduce_rmsnorm(
            hidden_states, residual, norm.weight.data, norm.variance_epsilon, group.unique_name
        )

    # Models that are imported already have their own name for it, and all ranks must fuse alike.
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.") and vars(module).get(unfused.__name__) is unfused:
            setattr(module, unfused.__name__, replacement)


@functools.cache
def install() -> None:
    # vLLM keeps compiled graphs on disk, so they must have its name for a group. PyTorch's depends
    # on how many groups the process has made before.
    direct_register_custom_op("gyre_allreduce_rmsnorm", fused, fake_impl=fused_fake)
    pass_manager.AllReduceFusionPass = GyreFusionPass
    if release() != "0.26":
        fuse_in_models(importlib.import_module(MODELS_HELPER))
