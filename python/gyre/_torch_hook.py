"""Makes `import gyre` register the PyTorch backend, without importing PyTorch for that."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def _register() -> None:
    """A PyTorch that Gyre cannot serve must not keep either of the two from being imported."""
    try:
        importlib.import_module("gyre.torch")
    except ImportError as error:
        warnings.warn(f"Gyre's PyTorch backend is not available: {error}", stacklevel=2)


class _TorchFinder:
    """Lets the other finders find PyTorch, and registers the backend once it has been loaded."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name:
                _register()

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def install() -> None:
    if sys.modules.get("torch") is None:
        sys.meta_path.insert(0, _TorchFinder())
    else:
        _register()
