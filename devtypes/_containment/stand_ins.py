"""Replaces functions everywhere, also in the modules that imported them by name before."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class _StandIn:
    """A replacement for a function, which calls `advice(original, *args, **kwargs)`.

    Like a built-in function, it binds no `self`.
    """

    def __init__(self, original: Any, advice: Callable[..., Any], owner: "StandIns") -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._advice, self._owner = original, advice, owner

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._owner.is_active:
            return self._advice(self._original, *args, **kwargs)
        return self._original(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_original"), name)

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    # These let it stand for a class.
    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._original)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self._original)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._original,)

    def __or__(self, other: Any) -> Any:
        return self._original | other

    def __ror__(self, other: Any) -> Any:
        return other | self._original


class _MethodStandIn(_StandIn):
    """A stand-in for a method, which does bind `self`."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)


class StandIns(ExitStack):
    """Replacements of functions, which are all undone when the stack closes."""

    def __init__(self) -> None:
        super().__init__()
        self.is_active = True
        self.callback(setattr, self, "is_active", False)
        self._by_original: dict[int, _StandIn] = {}

    def around(self, owner: Any, name: str, advice: Callable[..., Any]) -> None:
        """Have a function or method call `advice(original, *args, **kwargs)`, if this version or system has it."""
        if (original := getattr(owner, name, None)) is None:
            return
        if isinstance(original, _StandIn) and original._owner is self:
            return
        kind = _MethodStandIn if isinstance(owner, type) else _StandIn
        self.put(owner, name, self._by_original.setdefault(id(original), kind(original, advice, self)))

    def put(self, owner: Any, name: str, value: object) -> None:
        """Set an attribute until the stack closes."""
        before = vars(owner).get(name, getattr(owner, name)) if isinstance(owner, type) else getattr(owner, name)
        setattr(owner, name, value)
        self.callback(setattr, owner, name, before)

    def stand_in_for(self, original: object) -> Any:
        """Return the replacement of a function, or None if it has none."""
        return self._by_original.get(id(original))

    def replace_references(self) -> None:
        """Replace the references to the originals that modules took before they were replaced."""
        for name, module in list(sys.modules.items()):
            if isinstance(module, ModuleType):
                self._replace_in(module)
                # These keep functions in classes and default arguments too, to have them while Python shuts down.
                if name.partition(".")[0] in sys.stdlib_module_names:
                    for kind in _classes_of(module, name):
                        with suppress(TypeError):  # A class written in C cannot be changed.
                            self._replace_in(kind)

    def _replace_in(self, owner: ModuleType | type) -> None:
        # A lazy module would import itself on the usual way to its attributes.
        attributes = vars(owner) if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")
        for name, value in list(attributes.items()):
            if (stand_in := self.stand_in_for(value.__func__ if type(value) is staticmethod else value)) is not None:
                self.put(owner, name, stand_in)
            elif type(value) is FunctionType and any(map(self.stand_in_for, defaults := value.__defaults__ or ())):
                self.put(value, "__defaults__", tuple(self.stand_in_for(old) or old for old in defaults))


def _classes_of(module: ModuleType, name: str) -> Iterator[type]:
    for value in list(vars(module).values()):
        if type(value) is type and value.__module__ == name:
            yield value
