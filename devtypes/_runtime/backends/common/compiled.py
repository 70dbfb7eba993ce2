"""torch.compile. Compiled code hides its operations, and Dynamo would trace the watcher along with the program.

So a call that may involve a GPU runs eagerly, and is checked. Any other goes to Dynamo, with the watcher off.
"""

import functools
import gc
import re
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import dynamo, internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, races
from devtypes._runtime.events import policy
from devtypes._runtime.tracking.placement import Placement, inherit, placement_of, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_GPU_NAME = re.compile(r"(cuda|mps)(:.*)?|accelerator")
_HOST_NAMES = ("cpu", "numpy", "is_cuda", "is_mps", "is_cpu", "get_device")
_MOST_OBJECTS = 100_000
_FOUNDATIONS = sys.stdlib_module_names | {"torch", "numpy", "devtypes"}


def install(patches: Patches) -> None:
    patches.on_import("torch._dynamo", lambda _: _install(patches))


def _install(patches: Patches) -> None:
    stances = dynamo.EagerByDefault(patches)

    def compile_(original: Callable[..., Any], context: Any, function: Any) -> Any:
        compiled = original(context, function)
        if not isinstance(compiled, FunctionType):
            return compiled  # A module or a class, whose method has been here already.
        eager, is_own = dynamo.uncompiled(compiled), dynamo.has_own_backend(context)

        @functools.wraps(compiled)
        def choose(*args: Any, **kwargs: Any) -> Any:
            if patches.live and gpus.simulated is not None and not gpus.simulated.may_compile:
                return eager(*args, **kwargs)
            if not patches.live or not mode.is_on():
                return compiled(*args, **kwargs)
            return _run(compiled, eager, is_own, stances, args, kwargs)

        dynamo.pass_off(choose)
        return choose

    patches.around(dynamo.COMPILE, compile_)


def _run(compiled: Any, eager: Any, is_own: bool, stances: dynamo.EagerByDefault, args: Any, kwargs: Any) -> Any:
    reach = _Reach([eager, args, kwargs])
    # A backend of the user's is there to see the graph. Dynamo takes simulated tensors for the CPU's, which is
    # harmless only in code that names no device.
    if reach.names_gpu or (reach.place is not None and (not is_own or reach.names_host)):
        if is_own:
            policy.current.say_once(
                "torch.compile runs code that names a device eagerly, and does not call its backend"
            )
        return eager(*args, **kwargs)
    if reach.place is not None:
        policy.current.say_once("code that a backend of your own compiles runs unchecked")
    races.settle()
    with mode.switched_off(), stances.lifted():
        result = compiled(*args, **kwargs)
    if reach.place is not None:
        inherit(list(tensors_in(result)), reach.place)
    return result


class _Reach:
    """What a call can get at: its arguments, and the variables and attributes that its code names."""

    def __init__(self, roots: list[Any]) -> None:
        self.place: Placement | None = None
        """That of some GPU tensor."""
        self.names_gpu = self.names_host = False
        seen: dict[int, object] = {}
        with internals.unwatched():
            while roots and not self.names_gpu:
                if id(value := roots.pop()) not in seen:
                    seen[id(value)] = value
                    roots += self._behind(value)
                    self.names_gpu |= len(seen) > _MOST_OBJECTS

    def _behind(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is str or kind is torch.device:
            self.names_gpu |= _GPU_NAME.fullmatch(str(value)) is not None
            self.names_host |= str(value) in _HOST_NAMES
        elif issubclass(kind, Tensor):
            self.place = self.place or (place if (place := placement_of(value)).on_gpu else None)
        elif kind is CodeType:
            return [*value.co_names, *value.co_consts]
        elif kind is FunctionType:
            own = [value.__closure__, value.__defaults__, value.__kwdefaults__]
            return (
                own if _is_foundation(value.__globals__.get("__name__")) else [*own, value.__code__, *_named_by(value)]
            )
        elif issubclass(kind, type):
            return [] if _is_foundation(value.__module__) else [*vars(value).values(), *value.__bases__]
        elif not issubclass(kind, ModuleType):
            return gc.get_referents(value)
        return []


def _is_foundation(module: object) -> bool:
    """torch's and Python's own code goes where its tensors are."""
    return str(module).partition(".")[0] in _FOUNDATIONS


def _named_by(function: FunctionType) -> list[Any]:
    """The globals that a function names, and what it names in the modules among them."""
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    scopes, found = [function.__globals__], []
    for scope in scopes:
        found += (values := [scope[name] for name in names & scope.keys()])
        modules = (each for each in values if issubclass(type(each), ModuleType) and not _is_foundation(each.__name__))
        scopes += [vars(each) for each in modules if not any(vars(each) is known for known in scopes)]
    return found
