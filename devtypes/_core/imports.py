"""Runs a callback when a module has been imported, so that nothing is imported only to be patched."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder:
    def __init__(self, name: str, callback: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._callback = callback
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    self.cancel()
                    self._callback(module)

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def when_imported(name: str, callback: Callable[[ModuleType], object]) -> Callable[[], None]:
    """Call `callback` with module `name` once it is imported, or now if it is. Return a function that cancels this."""
    finder = _Finder(name, callback)
    if (module := sys.modules.get(name)) is not None:
        callback(module)
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel
