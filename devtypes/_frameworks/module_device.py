"""Finds the device of a torch module, at a cost that does not grow with the module."""

import functools
import sys
import weakref
from typing import Any

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._frameworks.tracing import is_compiling

_Route = tuple[tuple[str, ...], str, str]
"""The names of the submodules that lead to a tensor, PARAMETERS or BUFFERS, and the tensor's name."""

# The route is remembered, never the tensor or its device, so a move or a replaced layer is seen at once.
# The keys are ids because a module may define `__eq__`; an entry is dropped when its module dies.
_routes: dict[int, tuple[weakref.ref[Any], _Route]] = {}
_stateless: dict[int, weakref.ref[Any]] = {}


def module_device(module: Any) -> Any:
    """Return the device of a module's first parameter, else of its first buffer, else None."""
    for parameter in getattr(module, PARAMETERS).values():
        if parameter is not None:
            return parameter.device
    if is_compiling() or not getattr(module, MODULES):
        route = _search(module)
        return None if route is None else _follow(module, route).device

    key = id(module)
    if (known := _routes.get(key)) and (tensor := _follow(module, known[1])) is not None:
        return tensor.device
    if key in _stateless:
        return None
    if route := _search(module):
        _routes[key] = (weakref.ref(module, lambda _: _routes.pop(key, None)), route)
        return _follow(module, route).device
    _forget_stateless_on_registration()
    _stateless[key] = weakref.ref(module, lambda _: _stateless.pop(key, None))
    return None


def _search(module: Any) -> _Route | None:
    return _first(module, PARAMETERS, ()) or _first(module, BUFFERS, ())


def _first(module: Any, store: str, names: tuple[str, ...]) -> _Route | None:
    for name, tensor in getattr(module, store).items():
        if tensor is not None:
            return names, store, name
    for name, child in getattr(module, MODULES).items():
        # The limit on depth ends the search in a module that holds its own parent.
        if child is not None and len(names) < 32 and (route := _first(child, store, (*names, name))):
            return route
    return None


def _follow(module: Any, route: _Route) -> Any:
    names, store, last = route
    try:
        for name in names:
            module = getattr(module, MODULES)[name]
        return getattr(module, store)[last]
    except (KeyError, AttributeError):
        return None


@functools.cache
def _forget_stateless_on_registration() -> None:
    """Register hooks that clear the cache of stateless modules when any module gains a
    parameter, buffer or submodule.
    """
    registry = sys.modules["torch.nn.modules.module"]
    registry.register_module_parameter_registration_hook(lambda *_: _stateless.clear())
    registry.register_module_buffer_registration_hook(lambda *_: _stateless.clear())
    registry.register_module_module_registration_hook(lambda *_: _stateless.clear())
