"""What the plug-in changes in vLLM's platform and configuration."""

import functools
import os
from typing import Any

from vllm import envs
from vllm.config import PassConfig
from vllm.platforms import current_platform

import gyre
import gyre.torch  # registers the backend
from gyre.vllm import logger


class GyrePlatform:
    """Goes in front of the platform that vLLM has detected, whichever CUDA or CPU one that is."""

    # Pipeline stages send straight through torch.distributed, on groups of this backend.
    dist_backend = "gyre"

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        if current_platform.is_cuda():
            return "gyre.vllm._cuda.GyreCudaCommunicator"
        return "gyre.vllm._cpu.GyreCpuCommunicator"

    @classmethod
    def use_custom_op_collectives(cls) -> bool:
        """So that torch.compile does not trace into the communicator."""
        return True

    @classmethod
    def apply_config_platform_defaults(cls, config: Any) -> None:
        super().apply_config_platform_defaults(config)  # type: ignore[misc]
        refuse_conflicts(config)
        announce()
        # vLLM's own default also asks for FlashInfer and for certain GPUs.
        fuse = (
            current_platform.is_cuda()
            and config.parallel_config.tensor_parallel_size > 1
            and config.optimization_level >= 2
        )
        config._set_config_default(
            config.compilation_config.pass_config, "fuse_allreduce_rms", fuse
        )


@functools.cache
def announce() -> None:
    """vLLM sets its log up after it loads plug-ins, and before it makes a configuration."""
    logger.info("Gyre %s is active as vLLM's device communicator", gyre.__version__)


def refuse_conflicts(config: Any) -> None:
    """Each of these communicates past Gyre, or needs NCCL's process groups."""
    parallel, passes = config.parallel_config, config.compilation_config.pass_config
    conflicts = {
        "--enable-elastic-ep": parallel.enable_elastic_ep,
        "--enable-fault-tolerance": getattr(parallel, "enable_fault_tolerance", False),
        "pass_config.fuse_gemm_comms": getattr(passes, "fuse_gemm_comms", False),
        "VLLM_DISTRIBUTED_USE_SPLIT_GROUP": envs.VLLM_DISTRIBUTED_USE_SPLIT_GROUP,
        "VLLM_PP_TRANSPORT=copy_engine": getattr(envs, "VLLM_PP_TRANSPORT", "") == "copy_engine",
        "VLLM_USE_RAY_V2_EXECUTOR_BACKEND=0": parallel.distributed_executor_backend == "ray"
        and not getattr(envs, "VLLM_USE_RAY_V2_EXECUTOR_BACKEND", True),
    }
    if chosen := [name for name, on in conflicts.items() if on]:
        raise gyre.UnsupportedError(
            f"VLLM_USE_GYRE=1 does not work with {' or '.join(chosen)}: leave one of them out"
        )


def install() -> None:
    if not (current_platform.is_cuda() or current_platform.is_cpu()):
        raise gyre.UnsupportedError(
            f"Gyre serves vLLM on CUDA and on the CPU, but vLLM has chosen "
            f"{type(current_platform).__name__}: unset VLLM_USE_GYRE"
        )
    # A platform plug-in would do too, but vLLM allows only one, skips it for
    # VLLM_TARGET_DEVICE=cpu, and goes on without one that raises.
    detected = type(current_platform)
    current_platform.__class__ = type(f"Gyre{detected.__name__}", (GyrePlatform, detected), {})

    # Some models call FlashInfer's all-reduce by themselves, for the sizes in this table.
    PassConfig.default_fi_allreduce_fusion_max_size_mb = staticmethod(dict)
    # "nccl" means the process group. By default vLLM first tries copies between the GPUs.
    if getattr(envs, "VLLM_PP_TRANSPORT", "") == "auto":
        os.environ["VLLM_PP_TRANSPORT"] = "nccl"
