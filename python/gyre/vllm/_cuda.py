"""The device communicator for CUDA."""

from typing import Any
from unittest import mock

from vllm.distributed.device_communicators import pynccl
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator

from gyre.vllm._communicator import GyreCommunicator


class GyreCudaCommunicator(GyreCommunicator, CudaCommunicator):
    """With no `pynccl_comm`, the rest of vLLM falls back to the process group, which is Gyre's."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with mock.patch.object(pynccl, "PyNcclCommunicator", return_value=None):
            super().__init__(*args, **kwargs)

    def _log_all_reduce_backend_selection(self) -> None:
        """vLLM would say that it has none."""
