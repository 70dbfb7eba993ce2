"""Replaces attributes of torch for the length of a run."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from devtypes._runtime.base import internals
from devtypes._runtime.base.imports import when_imported

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_ABSENT = object()


class Patches(ExitStack):
    """Replacements that are all undone, last first, when the stack closes."""

    def __init__(self) -> None:
        super().__init__()
        self.live = True
        self.callback(setattr, self, "live", False)

    def put(self, owner: Any, name: str, value: object) -> None:
        """Set an attribute, which need not exist."""
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def set(self, owner: Any, name: str, value: object) -> None:
        """Change an attribute of one of the watcher's own objects."""
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def replace(self, path: str, value: object) -> None:
        """Set an attribute that the watcher cannot do without."""
        internals.need(path)
        owner, _, name = path.rpartition(".")
        self.put(internals.need(owner), name, value)

    def around(self, path: str, advice: Callable[..., Any]) -> None:
        """Have a function or method call `advice(original, *args, **kwargs)`."""
        original = internals.need(path)

        @functools.wraps(original)
        def advised(*args: Any, **kwargs: Any) -> Any:
            # A module imported during the run may keep this function after it.
            return advice(original, *args, **kwargs) if self.live else original(*args, **kwargs)

        self.replace(path, staticmethod(advised) if path.endswith(".__new__") else advised)

    def provide(self, owner: Any, functions: dict[str, Callable[..., Any]]) -> None:
        """Stand in for functions that only some builds or versions of torch have."""
        for name, function in functions.items():
            self.put(owner, name, self._while_live(function, getattr(owner, name, function)))

    def _while_live(self, function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return (function if self.live else original)(*args, **kwargs)

        return stand_in

    def on_import(self, module: str, patch: Callable[[ModuleType], object]) -> None:
        """Patch a module when, and if, the program imports it."""
        self.callback(when_imported(module, patch))
