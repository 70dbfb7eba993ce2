"""Keeps track of simulated devices across TorchScript calls, whose operations do not run through Python."""

from collections.abc import Callable
from typing import Any

import torch

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, races, requests
from devtypes._runtime.events import policy
from devtypes._runtime.tracking.placement import CPU, holder, inherit, mark, placement_of, recorded, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(patches: Patches) -> None:
    patches.around("torch._C.ScriptFunction.__call__", _run_script)
    patches.around("torch._C.ScriptMethod.__call__", _run_script)


def install_simulated(patches: Patches) -> None:
    if hasattr(torch.jit, "load"):  # torch 2.16 has dropped TorchScript's entry points.
        patches.around("torch.jit.load", _load_script)
        patches.around("torch.jit.RecursiveScriptModule.__deepcopy__", _copy_script)


def run_functions_as_python(patches: Patches) -> None:
    """Have each function that was given to `torch.jit.script` run as the Python in which it is written."""

    def call(original: Callable[..., Any], script: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = internals.python_function_of(script)
        if function is None or internals.is_tracing():
            return original(script, *args, **kwargs)
        return function(*args, **kwargs)

    patches.around("torch._C.ScriptFunction.__call__", call)


def _copy_script(original: Callable[..., Any], module: Any, *args: Any) -> Any:
    copy = original(module, *args)
    for theirs, ours in zip(*([*script.parameters(), *script.buffers()] for script in (module, copy)), strict=False):
        inherit(ours, placement_of(theirs))
    return copy


def _load_script(original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if map_location is None:
        policy.current.say_once("torch.jit.load does not restore simulated GPUs; give it a map_location")
    if map_location is None or not requests.names_gpu(map_location):
        return original(f, map_location, *args, **kwargs)
    return original(f, CPU, *args, **kwargs).to(map_location)


def _run_script(original: Callable[..., Any], script: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a TorchScript function unchecked, and place its results on the device of its inputs."""
    if not mode.is_on():
        return original(script, *args, **kwargs)
    places = [placement_of(tensor) for tensor in tensors_in([args, kwargs])]
    if gpus.simulated is not None:
        places += [requests.destination(arg) for arg in (*args, *kwargs.values()) if isinstance(arg, torch.device)]
        args = tuple(map(_without_gpu, args))
        kwargs = {name: _without_gpu(value) for name, value in kwargs.items()}
    place = next((candidate for candidate in places if candidate.on_gpu), None)
    if place is not None:
        policy.current.say_once("TorchScript runs unchecked: devtypes sees no operation inside it")
    with internals.unwatched():
        result = original(script, *args, **kwargs)
    races.settle()
    if place is not None and place.simulated:
        for tensor in tensors_in(result):
            if recorded(tensor) is None:
                mark(holder(tensor), place)
    return result


def _without_gpu(value: Any) -> Any:
    return CPU if isinstance(value, torch.device) and requests.names_gpu(value) else value
