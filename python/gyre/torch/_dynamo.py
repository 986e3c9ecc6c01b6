"""What torch.compile must know of the backend, which is Python where others are C++."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from torch._C._dynamo import eval_frame

from gyre._torch_hook import after_import

_VARIABLES = "torch._dynamo.variables.distributed"


def never_trace(*things: Callable[..., Any], but: tuple[str, ...] = ()) -> None:
    """Marks functions, and the methods of classes, to run as they are, with all that they call.

    It does what torch.compiler.disable does, but with no wrapper, and without importing Dynamo.
    """
    skip = eval_frame._FrameAction.SKIP
    for thing in things:
        for function in vars(thing).values() if inspect.isclass(thing) else [thing]:
            if isinstance(function, FunctionType) and function.__name__ not in but:
                strategy = eval_frame._FrameExecStrategy(skip, skip)
                eval_frame.set_code_exec_strategy(function.__code__, strategy)
                vars(function)["_torchdynamo_disable"] = True


def count_as_process_group(kind: type) -> None:
    """Some releases know a process group only by its exact class."""

    def extend() -> None:
        if variable := getattr(sys.modules[_VARIABLES], "ProcessGroupVariable", None):
            original = variable.is_process_group
            variable.is_process_group = staticmethod(lambda x: type(x) is kind or original(x))

    after_import(_VARIABLES, extend)
