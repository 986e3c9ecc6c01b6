"""What the plug-in adds to vLLM's workers: a check after each step, and sleep mode."""

from collections.abc import Callable
from typing import Any

from vllm.distributed import get_world_group
from vllm.v1.outputs import AsyncModelRunnerOutput
from vllm.v1.worker.worker_base import WorkerWrapperBase

from gyre.vllm import _groups


def checked(step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A graph's replay raises nothing by itself, and vLLM's errors would not name the worker."""
    try:
        output = step(*args, **kwargs)
    except Exception as error:
        _groups.check()
        # vLLM hears only one worker's answer, and the others would wait for this one for ever.
        _groups.abort(f"vLLM's worker {get_world_group().rank} failed: {error!r}")
        raise
    _groups.check()
    return CheckedOutput(output) if isinstance(output, AsyncModelRunnerOutput) else output


class CheckedOutput(AsyncModelRunnerOutput):
    """The tokens of a step that the GPU has yet to finish."""

    def __init__(self, output: Any) -> None:
        self.output = output

    def get_output(self) -> Any:
        return checked(self.output.get_output)

    def get_kv_connector_output(self) -> Any:
        return self.output.get_kv_connector_output()


def install() -> None:
    """The wrapper is round every worker, whatever its class, and passes on what it lacks."""
    init_device, execute_model = WorkerWrapperBase.init_device, WorkerWrapperBase.execute_model

    class Hooks:
        worker: Any
        vllm_config: Any

        def init_device(self) -> None:
            init_device(self)
            executor = self.vllm_config.parallel_config.distributed_executor_backend
            _groups.watch_world(is_own_process=executor in ("mp", "ray"))

        def execute_model(self, *args: Any, **kwargs: Any) -> Any:
            return checked(execute_model, self, *args, **kwargs)

        def sample_tokens(self, *args: Any, **kwargs: Any) -> Any:
            return checked(self.worker.sample_tokens, *args, **kwargs)

        def sleep(self, *args: Any, **kwargs: Any) -> None:
            self.worker.sleep(*args, **kwargs)
            for _, comm in _groups.communicators():
                _groups.suspend(comm)

        def wake_up(self, *args: Any, **kwargs: Any) -> None:
            for _, comm in _groups.communicators():
                _groups.resume(comm)
            self.worker.wake_up(*args, **kwargs)

    for name, hook in vars(Hooks).items():
        if not name.startswith("_"):
            setattr(WorkerWrapperBase, name, hook)
