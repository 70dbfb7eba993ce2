"""Decides whether a function under `torch.compile` runs eagerly or compiled.

Compiled code hides its operations, and Dynamo would trace the watcher along with the program. So a call that may
involve a GPU runs eagerly, and is checked. Any other goes to Dynamo, with the watcher off.
"""

import functools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

from devtypes._runtime.base import dynamo, internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, races
from devtypes._runtime.events import policy
from devtypes._runtime.tracking.placement import Placement, inherit, tensors_in
from devtypes._runtime.tracking.reach import Reach, names_a_device

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_MISSING_DRIVER_ERROR = re.compile(r"simulat|not (linked|compiled) with|driver|from the .(CUDA|MPS). backend")


def install(patches: Patches) -> None:
    patches.on_import("torch._dynamo", lambda _: _install(patches))


def _install(patches: Patches) -> None:
    stances = dynamo.EagerByDefault(patches)

    def compile_(original: Callable[..., Any], context: Any, function: Any) -> Any:
        compiled = original(context, function)
        if not isinstance(compiled, FunctionType):
            return compiled  # A module or a class, whose method has been here already.
        eager, has_user_backend = dynamo.uncompiled(compiled), dynamo.has_own_backend(context)

        @functools.wraps(compiled)
        def choose(*args: Any, **kwargs: Any) -> Any:
            if patches.live and gpus.simulated is not None and not gpus.simulated.may_compile:
                return eager(*args, **kwargs)
            if not patches.live or not mode.is_on():
                return compiled(*args, **kwargs)
            return _run(compiled, eager, has_user_backend, stances, args, kwargs)

        dynamo.mark_as_dynamo_wrapper(choose)
        return choose

    patches.around(dynamo.COMPILE, compile_)


def _run(
    compiled: Any, eager: Any, has_user_backend: bool, stances: dynamo.EagerByDefault, args: Any, kwargs: Any
) -> Any:
    reach = Reach([eager, args, kwargs])
    if not has_user_backend and (reach.names_gpu or reach.place is not None):
        return eager(*args, **kwargs)
    # A backend of the user's is there to see the graph. Dynamo takes simulated tensors for the CPU's, so that
    # cannot be for code which moves them.
    if not (reach.names_gpu or reach.place is not None) or not names_a_device(eager):
        try:
            return _run_compiled(compiled, stances, reach.place, args, kwargs)
        except Exception as error:
            if not reach.names_gpu or not _MISSING_DRIVER_ERROR.search(str(error)):
                raise
    policy.current.say_once("torch.compile runs code that names a device eagerly, and does not call its backend")
    return eager(*args, **kwargs)


def _run_compiled(
    compiled: Any, stances: dynamo.EagerByDefault, place: Placement | None, args: Any, kwargs: Any
) -> Any:
    races.settle()
    with mode.switched_off(), stances.allow_compiling():
        result = compiled(*args, **kwargs)
    if place is not None:
        policy.current.say_once("code that a backend of your own compiles runs unchecked")
        with internals.unwatched():
            inherit(list(tensors_in(result)), place)
    return result
