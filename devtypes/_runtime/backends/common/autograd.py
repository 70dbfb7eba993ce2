"""Keeps the watcher on during backward, and gives gradients their device wherever Python sees them."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events.notes import Party, explained
from devtypes._runtime.state import run
from devtypes._runtime.tracking.placement import (
    UNSEEN,
    Placement,
    first_gpu,
    holder,
    inherit,
    is_misplaced,
    mark,
    placement_of,
    recorded,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_GRADIENT_FIX = "give the gradient the device of the tensor that it belongs to"


def install(patches: Patches) -> None:
    patches.around("torch.autograd._engine_run_backward", _run_engine)


def install_simulated(patches: Patches) -> None:
    patches.put(internals.need("torch.autograd.function.BackwardCFunction"), "__init__", _Functions(patches).on_apply())
    patches.around("torch._C._autograd._push_saved_tensors_default_hooks", _push_hooks)
    # Checkpointing compares what it saw of a tensor inside an operation with what it sees outside one.
    checks = internals.need("torch.utils.checkpoint._allowed_determinism_checks_to_fns")
    patches.callback(checks.update, dict(checks))
    checks["default"] = functools.partial(_unwatched_call, checks["default"])


def _push_hooks(original: Callable[..., Any], pack: Callable[[Tensor], Any], unpack: Any) -> Any:
    """A pack hook runs inside an operation, with the watcher off, and may be given a result that has no device yet."""

    def watched(tensor: Tensor) -> Any:
        if run.gpus is None or mode.is_stacked():
            return pack(tensor)
        if (place := first_gpu(mode.running_arguments())) is not None and place.simulated:
            inherit(tensor, place)
        with mode.switched_on():
            return pack(tensor)

    is_torchs = str(getattr(pack, "__module__", "")).startswith("torch.")
    return original(pack if is_torchs else watched, unpack)


def _unwatched_call(function: Callable[..., Any], *args: Any) -> Any:
    with internals.unwatched():
        return function(*args)


def _placed(gradient: Any, place: Placement | None) -> Any:
    """A gradient on its way to Python, put where its tensor is."""
    if not isinstance(gradient, Tensor) or place is None or place is UNSEEN:
        return gradient
    if recorded(gradient) is None:
        mark(holder(gradient), place)
    elif is_misplaced(gradient, place):
        # On the CPU the engine passes one tensor on where CUDA would have made a copy.
        with internals.unwatched():
            gradient = gradient.clone()
        mark(holder(gradient), place)
    return gradient


def _validated(gradient: Any, place: Placement | None, prefix: str, index: int) -> Any:
    """engine.cpp validate_outputs moves a 0-dim gradient to its tensor's device, and refuses any other."""
    if place is None or not is_misplaced(gradient, place):
        return gradient
    if gradient.dim() == 0:
        return _placed(gradient, place)
    party = Party.of("the gradient", gradient)
    message = f"{prefix}invalid gradient at index {index} - expected device {place.device} but got {party.place.device}"
    raise explained(RuntimeError(message), [party, Party("its tensor", place)], _GRADIENT_FIX)


@contextmanager
def _current_gpu(places: Sequence[Placement | None]) -> Iterator[None]:
    """The engine runs each GPU's share of backward in a thread for which that GPU is current."""
    gpus, place = run.gpus, next((each for each in places if each is not None and each.simulated), None)
    before = -1 if gpus is None or place is None else gpus.exchange(place.device.index)
    try:
        yield
    finally:
        if gpus is not None:
            gpus.exchange(before)


def _places(values: Sequence[Any]) -> list[Placement | None]:
    return [placement_of(each) if isinstance(each, Tensor) else None for each in values]


def _run_engine(original: Callable[..., Any], outputs: Any, gradients: Any, *args: Any, **kwargs: Any) -> Any:
    places = _places(outputs)
    # The first gradient is usually made by torch.autograd with the watcher off, so it has no placement yet.
    pairs = enumerate(zip(gradients, places, strict=False))
    gradients = tuple(_placed(_validated(each, place, "", index), place) for index, (each, place) in pairs)
    with mode.switched_on():
        results = original(outputs, gradients, *args, **kwargs)
    inputs = kwargs.get("inputs", args[2] if len(args) > 2 else ())
    if not results or len(inputs) != len(results):
        return results
    return tuple(map(_placed, results, _input_places(inputs, places)))


def _input_places(inputs: Sequence[Any], outputs: list[Placement | None]) -> list[Placement | None]:
    """A GradientEdge names its tensor only if that is a leaf. Any other is taken to be with the outputs."""
    tensors = [getattr(getattr(each, "node", None), "variable", each) for each in inputs]
    return [place or next(iter(outputs), None) for place in _places(tensors)]


def _backward(function: Any, args: Args, kwargs: Kwargs) -> Any:
    for name in ("gradient", "grad_tensors", "grad_outputs"):
        given = kwargs.get(name)
        _places(given if isinstance(given, (tuple, list)) else [given])  # Those that the user passes are not new.
    return function(*args, **kwargs)


def _grad(function: Any, args: Args, kwargs: Kwargs) -> Any:
    # With is_grads_batched, the results leave the engine in wrappers that hide their memory.
    gradients, inputs = _backward(function, args, kwargs), args[1] if len(args) > 1 else kwargs["inputs"]
    if not isinstance(gradients, tuple) or not isinstance(inputs, (tuple, list)):
        return gradients
    return tuple(map(_placed, gradients, _places(inputs)))


def _get_grad(function: Any, args: Args, kwargs: Kwargs) -> Any:
    gradient = function(*args)
    if gradient is not None and recorded(gradient) is None:
        mark(holder(gradient), placement_of(args[0]))
    return gradient


def _set_grad(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, gradient = args
    if isinstance(gradient, Tensor):
        parties = [Party.of("the gradient", gradient), Party.of("its tensor", tensor)]
        if is_misplaced(gradient, parties[1].place):
            theirs, ours = (party.place.device for party in parties)
            if theirs.type != ours.type:
                clash = f"with device type '{theirs.type}' to a tensor with device type '{ours.type}'"
            else:
                clash = (
                    f"located on device with index '{theirs.index}' "
                    f"to a tensor located on device with index '{ours.index}'"
                )
            message = (
                f"attempting to assign a gradient {clash}. "
                "Please ensure that the gradient and the tensor are on the same device"
            )
            raise explained(RuntimeError(message), parties, _GRADIENT_FIX)
    return function(*args)


def _set_data(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    with internals.unwatched():
        if tensor.is_leaf and tensor.grad is not None:
            _get_grad(lambda each: each.grad, (tensor,), {})  # It stays where the tensor has been until now.
    return function(*args)


def _register_hook(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, hook = args
    place = placement_of(tensor)
    leaf = weakref.ref(tensor) if tensor.is_leaf else None

    @functools.wraps(hook)
    def placing(gradient: Any) -> Any:
        if not run.active:
            return hook(gradient)
        owner = None if leaf is None else leaf()
        now = place if owner is None else placement_of(owner)  # A parameter may have moved since.
        with _current_gpu([now]):
            result = hook(_placed(gradient, now))
        if is_misplaced(result, now):
            party = Party.of("the hook's result", result)
            was, got = ("CUDA" if each.simulated else "CPU" for each in (now, party.place))
            change = f"type of value (was {was} tensor got {got} tensor)"
            change = change if was != got else "device of value"
            error = RuntimeError(f"hook '{getattr(hook, '__name__', hook)}' has changed the {change}")
            raise explained(error, [party, Party("its tensor", now)], _GRADIENT_FIX)
        return result

    return function(tensor, placing)


HANDLERS: dict[str, Handler] = {
    "torch.Tensor.grad": _get_grad,
    "torch.Tensor.grad=": _set_grad,
    "torch.Tensor.data=": _set_data,
    "torch.Tensor.register_hook": _register_hook,
    "torch.autograd.grad": _grad,
    **dict.fromkeys(("torch.Tensor.backward", "torch.autograd.backward"), _backward),
}


class _Functions:
    """Watches custom autograd Functions.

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

    def _wrap(self, function: type, name: str, advice: Callable[..., Any]) -> None:
        method = getattr(function, name)
        if method is not getattr(torch.autograd.Function, name):
            wrapper = functools.wraps(method)(lambda *args, **kwargs: advice(method, *args, **kwargs))
            self._patches.put(function, name, staticmethod(wrapper))

    def _forward(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        context, self._latest.context = getattr(self._latest, "context", None), None
        if context is None:
            return method(*args, **kwargs)
        inputs = _places(args[1:] if args and args[0] is context else args)
        result = method(*args, **kwargs)
        context._devtypes_places = inputs, _places(result if isinstance(result, tuple) else [result])
        return result


def _vjp(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    places = getattr(args[0], "_devtypes_places", None) if args else None
    if places is None or len(places[1]) != len(args) - 1:
        return method(*args, **kwargs)
    (inputs, outputs), context = places, args[0]
    with _current_gpu(outputs):
        result = method(context, *map(_placed, args[1:], outputs), **kwargs)
    gradients = list(result) if isinstance(result, tuple) else [result]
    prefix = f"Function {type(context).__name__} returned an "
    tensor_inputs = [position for position, place in enumerate(inputs) if place is not None]
    for index, position in enumerate(tensor_inputs):
        if position < len(gradients) and context.needs_input_grad[position]:
            gradients[position] = _validated(gradients[position], inputs[position], prefix, index)
    return tuple(gradients) if isinstance(result, tuple) else gradients[0]
