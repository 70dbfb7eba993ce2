"""Keeps operations checked during the backward pass, in autograd hooks and in custom autograd Functions."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from devtypes._runtime.backends.common import graphs
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus, races
from devtypes._runtime.handlers.gradients import current_gpu, placed, places_of, validated
from devtypes._runtime.tracking.placement import (
    Placement,
    first_gpu,
    inherit,
    recorded,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(patches: Patches) -> None:
    patches.around("torch.autograd._engine_run_backward", _run_engine)


def install_simulated(patches: Patches) -> None:
    patches.put(
        internals.need("torch.autograd.function.BackwardCFunction"), "__init__", _CustomFunctions(patches).on_apply()
    )
    patches.around("torch._C._autograd._push_saved_tensors_default_hooks", _push_hooks)
    # Checkpointing compares what it saw of a tensor inside an operation with what it sees outside one.
    checks = internals.need("torch.utils.checkpoint._allowed_determinism_checks_to_fns")
    patches.callback(checks.update, dict(checks))
    checks["default"] = functools.partial(_unwatched_call, checks["default"])


class _Packed(NamedTuple):
    """What a user's pack hook returned for a saved tensor, with the record of which device that tensor was on."""

    value: Any
    place: Placement | None


def _push_hooks(original: Callable[..., Any], pack: Callable[[Tensor], Any], unpack: Any) -> Any:
    """Install autograd's saved-tensor hooks, and check the calls in `pack` and the device of what `unpack` gives.

    A pack hook runs inside an operation, with interception off, and may be given a result that has no device yet.
    """

    def packing(tensor: Tensor) -> _Packed:
        if gpus.simulated is not None and not mode.is_stacked():
            if (place := first_gpu(mode.running_arguments())) is not None and place.simulated:
                inherit(tensor, place)
            with mode.switched_on():
                return _Packed(pack(tensor), recorded(tensor))
        return _Packed(pack(tensor), recorded(tensor))

    def unpacking(packed: _Packed) -> Any:
        tensor = unpack(packed.value)
        graphs.check_unpacked(tensor, packed.place)
        return tensor

    if gpus.simulated is not None:
        gpus.simulated.has_saved_tensor_hooks = True
    is_torchs = str(getattr(pack, "__module__", "")).startswith("torch.")
    return original(pack, unpack) if is_torchs else original(packing, unpacking)


def _unwatched_call(function: Callable[..., Any], *args: Any) -> Any:
    with internals.unwatched():
        return function(*args)


def _run_engine(original: Callable[..., Any], outputs: Any, gradients: Any, *args: Any, **kwargs: Any) -> Any:
    places = places_of(outputs)
    # The first gradient is usually made by torch.autograd with the watcher off, so it has no placement yet.
    pairs = enumerate(zip(gradients, places, strict=False))
    gradients = tuple(placed(validated(gradient, place, "", index), place) for index, (gradient, place) in pairs)
    with mode.switched_on(), _graph_watched(outputs):
        results = original(outputs, gradients, *args, **kwargs)
    inputs = kwargs.get("inputs", args[2] if len(args) > 2 else ())
    if not results or len(inputs) != len(results):
        return results
    return tuple(map(placed, results, _input_places(inputs, places)))


@contextmanager
def _graph_watched(outputs: Sequence[Any]) -> Iterator[None]:
    """Check the autograd graph's saved tensors, and count its gradients' memory, around a backward pass.

    The graph is walked only if a saved tensor has changed device, or memory is being counted.
    """
    simulated = gpus.simulated
    races.settle()  # Some of the engine's kernels wait for the GPU, out of sight.
    if simulated is None or not (simulated.displaced or simulated.memory.is_open):
        yield
        return
    nodes = list(graphs.nodes_of(outputs))
    handles = graphs.watch_displaced(simulated, nodes) if simulated.displaced else []
    simulated.displaced.clear()
    leaves = [node.variable for node in nodes if simulated.memory.is_open and hasattr(node, "variable")]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
    for leaf in leaves:
        with internals.unwatched():
            gradient = leaf.grad
        if gradient is not None and (place := recorded(leaf)) is not None:
            inherit(gradient, place)


def _input_places(inputs: Sequence[Any], outputs: list[Placement | None]) -> list[Placement | None]:
    """Return the recorded device of each input that a gradient was requested for.

    A GradientEdge names its tensor only if that is a leaf. Any other is taken to be on the first output's device.
    """
    tensors = [getattr(getattr(edge, "node", None), "variable", edge) for edge in inputs]
    return [place or next(iter(outputs), None) for place in places_of(tensors)]


class _CustomFunctions:
    """Wraps the methods of custom autograd Functions, so that their gradients get devices and are checked.

    `apply` may be bound before the run, and is written in C++ in some versions of torch. But it always makes a
    `ctx` just before it looks up `forward`, so that is when the Function's methods get their wrappers.
    """

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._wrapped: set[type] = set()
        self._latest = threading.local()

    def on_apply(self) -> Callable[[Any], None]:
        def initialize(context: Any) -> None:
            if (function := internals.function_of(context)) not in self._wrapped:
                self._wrapped.add(function)
                self._wrap(function, "forward", self._forward)
                self._wrap(
                    function, "vjp" if function.backward is torch.autograd.Function.backward else "backward", _vjp
                )
            self._latest.context = context if mode.is_on() else None

        return initialize

    def _wrap(self, function: type, name: str, run_method: Callable[..., Any]) -> None:
        method = getattr(function, name)
        if method is not getattr(torch.autograd.Function, name):
            wrapper = functools.wraps(method)(lambda *args, **kwargs: run_method(method, *args, **kwargs))
            self._patches.put(function, name, staticmethod(wrapper))

    def _forward(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        context, self._latest.context = getattr(self._latest, "context", None), None
        if context is None:
            return method(*args, **kwargs)
        inputs = places_of(args[1:] if args and args[0] is context else args)
        result = method(*args, **kwargs)
        context._devtypes_places = inputs, places_of(result if isinstance(result, tuple) else [result])
        return result


def _vjp(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    places = getattr(args[0], "_devtypes_places", None) if args else None
    if places is None or len(places[1]) != len(args) - 1:
        return method(*args, **kwargs)
    (inputs, outputs), context = places, args[0]
    with current_gpu(outputs):
        result = method(context, *map(placed, args[1:], outputs), **kwargs)
    gradients = list(result) if isinstance(result, tuple) else [result]
    prefix = f"Function {type(context).__name__} returned an "
    tensor_inputs = [position for position, place in enumerate(inputs) if place is not None]
    for index, position in enumerate(tensor_inputs):
        if position < len(gradients) and context.needs_input_grad[position]:
            gradients[position] = validated(gradients[position], inputs[position], prefix, index)
    return tuple(gradients) if isinstance(result, tuple) else gradients[0]
