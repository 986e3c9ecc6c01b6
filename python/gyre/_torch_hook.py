"""Makes `import gyre` register the PyTorch backend, without importing PyTorch for that."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder:
    """Lets the other finders find a module, and calls back once that has been loaded."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        load = spec.loader.exec_module

        def load_and_call(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name:
                self._callback()

        spec.loader.exec_module = load_and_call  # type: ignore[method-assign]
        return spec


def after_import(name: str, callback: Callable[[], None]) -> None:
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, _Finder(name, callback))
    else:
        callback()


def _register() -> None:
    """A PyTorch that Gyre cannot serve must not keep either of the two from being imported."""
    try:
        importlib.import_module("gyre.torch")
    except ImportError as error:
        warnings.warn(f"Gyre's PyTorch backend is not available: {error}", stacklevel=2)


def install() -> None:
    after_import("torch", _register)
