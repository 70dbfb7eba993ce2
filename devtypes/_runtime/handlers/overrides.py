"""Runs a class's own `__torch_function__` so that the torch calls inside it are still intercepted and checked.

torch asks modes before classes, and switches a mode off while it runs. Left alone, the override would run unwatched.
"""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.tracking.placement import first_gpu, inherit

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_INHERITED = Tensor.__torch_function__.__func__  # type: ignore[attr-defined]


def offer(function: Any, types: tuple[type, ...], args: Args, kwargs: Kwargs, places: Callable[[Any], bool]) -> Any:
    """Return the result of the first `__torch_function__` override that takes the call, or NotImplemented.

    A call that sets or reads a device (`places` is true for it) is kept from subclasses of Tensor, whose overrides may
    run it past every mode.
    """
    if not internals.are_overrides_enabled():
        return NotImplemented
    for kind in types:
        if getattr(kind.__torch_function__, "__func__", None) is _INHERITED:  # type: ignore[attr-defined]
            continue
        if issubclass(kind, Tensor) and ("device" in kwargs or places(function)):
            continue
        owner: Any = next((arg for arg in _leaves((*args, *kwargs.values())) if type(arg) is kind), kind)
        with mode.switched_on():
            result = owner.__torch_function__(function, types, args, kwargs)
        if result is not NotImplemented:
            if (place := first_gpu([args, kwargs])) is not None:
                inherit(result, place)  # for what it made with every mode off
            return result
    return NotImplemented


def _leaves(values: tuple[Any, ...] | list[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, (tuple, list)):
            yield from _leaves(value)
