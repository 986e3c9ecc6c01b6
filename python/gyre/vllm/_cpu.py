"""The device communicator for the CPU."""

from typing import Any

import torch
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator
from vllm.distributed.parallel_state import TensorMetadata, _split_tensor_dict

from gyre.vllm._communicator import GyreCommunicator


class GyreCpuCommunicator(GyreCommunicator, CpuCommunicator):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_tensor_dict = True  # or pipeline stages would send through Gloo

    def send_tensor_dict(self, tensor_dict: dict[str, Any], dst: int) -> None:
        entries, tensors = _split_tensor_dict(tensor_dict)
        self.comm.send_object(entries, dst)
        for tensor in tensors:
            self.send(tensor, dst)

    def recv_tensor_dict(self, src: int) -> dict[str, torch.Tensor | Any]:
        return {
            key: self.recv(value.size, value.dtype, src)
            if isinstance(value, TensorMetadata)
            else value
            for key, value in self.comm.recv_object(src)
        }
