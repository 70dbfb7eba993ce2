"""Replaces attributes of torch for the length of a run."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from devtypes._core.imports import when_imported
from devtypes._runtime.base import internals

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_ABSENT = object()


def nothing(*args: Any, **kwargs: Any) -> None:
    """Do nothing. This replaces a torch function whose work does not apply on the CPU."""


class Patches(ExitStack):
    """Records replacements of attributes, and undoes them all, last first, when it closes."""

    def __init__(self) -> None:
        super().__init__()
        self.live = True
        self.callback(setattr, self, "live", False)

    def put(self, owner: Any, name: str, value: object) -> None:
        """Set an attribute, which need not exist yet, and restore or delete it when this exit stack closes."""
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def set(self, owner: Any, name: str, value: object) -> None:
        """Change an existing attribute of one of devtypes' own objects, and restore it when this exit stack closes."""
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def replace(self, path: str, value: object) -> None:
        """Replace the attribute at a dotted path, or raise `SimulationError` if this torch lacks it."""
        internals.need(path)
        owner, _, name = path.rpartition(".")
        self.put(internals.need(owner), name, value)

    def around(self, path: str, wrapper: Callable[..., Any]) -> None:
        """Replace the function or method at a dotted path with one that calls `wrapper(original, *args, **kwargs)`."""
        original = internals.need(path)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            # A module imported during the run may keep this function after it.
            return wrapper(original, *args, **kwargs) if self.live else original(*args, **kwargs)

        owner, _, name = path.rpartition(".")
        _name_as(patched, internals.need(owner), name)
        self.replace(path, staticmethod(patched) if path.endswith(".__new__") else patched)

    def provide(self, owner: Any, functions: dict[str, Callable[..., Any]]) -> None:
        """Install `functions` on `owner` by name, whether or not this build or version of torch has them."""
        for name, function in functions.items():
            stand_in = self._while_live(function, getattr(owner, name, function))
            _name_as(stand_in, owner, name)
            self.put(owner, name, stand_in)

    def _while_live(self, function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return (function if self.live else original)(*args, **kwargs)

        return stand_in

    def rewrite(self, function: Any, model: Callable[..., Any]) -> None:
        """Replace a function's code with that of `model`, which also affects modules that imported it earlier.

        Its globals stay its own.
        """
        self.callback(setattr, function, "__code__", function.__code__)
        function.__code__ = model.__code__

    def on_import(self, module: str, patch: Callable[[ModuleType], object]) -> None:
        """Call `patch` with a module when, and if, the program imports it."""
        self.callback(when_imported(module, patch))


def _name_as(function: Any, owner: object, name: str) -> None:
    """Give a replacement function the original's module and name, so that its pickles still load after the run."""
    if isinstance(owner, ModuleType):
        function.__module__, function.__qualname__ = owner.__name__, name
