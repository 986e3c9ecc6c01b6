"""Gyre's exceptions, as PyTorch's programs catch them."""

import functools
from typing import Any

import torch.distributed as dist

import gyre


@functools.cache
def _backend_class(kind: Any) -> type[gyre.Error]:
    def reduce(error: gyre.Error) -> tuple[Any, ...]:
        return backend_error, (kind(str(error), error.rank),)

    members = {"__module__": "gyre", "__reduce__": reduce}
    return type(kind.__name__, (kind, dist.DistBackendError), members)


def backend_error(error: gyre.Error) -> gyre.Error:
    """The same error, of a class that is a DistBackendError too."""
    kind: Any = type(error)
    if dist.DistBackendError in kind.__mro__:
        return error
    return _backend_class(kind)(str(error), error.rank)


class _BackendErrors:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, gyre.Error) and not isinstance(error, dist.DistBackendError):
            raise backend_error(error) from None


# In `with backend_errors:`, Gyre's exceptions become those of `backend_error`.
backend_errors = _BackendErrors()
