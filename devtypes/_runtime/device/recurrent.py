"""Describes what cuDNN's recurrent layers refuse and the CPU's accept (cudnn/RNN.cpp)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.device.kinds import Refusal
from devtypes._runtime.device.limits import refuse
from devtypes._runtime.tracking.placement import Placement, is_simulating, recorded, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_CUDNN_DTYPES = (torch.float16, torch.float32, torch.float64)
_WITHOUT_CUDNN = "run it under torch.backends.cudnn.flags(enabled=False)"


def _uses_cudnn(sequence: Tensor) -> bool:
    return bool(torch.backends.cudnn.enabled and sequence.dtype in _CUDNN_DTYPES and sequence.numel())


def _sequence_in(arguments: dict[str, Any]) -> Tensor:
    sequence: Tensor = arguments["input" if "input" in arguments else "data"]
    return sequence


def in_eval_mode(arguments: dict[str, Any]) -> Refusal | None:
    """Return the error that cuDNN's backward raises for a recurrent layer run in eval mode, or None.

    In that mode cuDNN keeps nothing for the backward pass.
    """
    if arguments["train"] or not _uses_cudnn(_sequence_in(arguments)):
        return None
    advice = f"call .train() on the recurrent layer, or {_WITHOUT_CUDNN}"
    return RuntimeError("cudnn RNN backward can only be called in training mode"), advice


def scattered_state(arguments: dict[str, Any]) -> Refusal | None:
    """Return cuDNN's error for an RNN's hidden or cell state that is not contiguous, or None.

    Under autocast it is None, as autocast's copy may make the state contiguous.
    """
    if not _uses_cudnn(_sequence_in(arguments)) or torch.is_autocast_enabled("cuda"):
        return None
    for name, state in zip(("hx", "cx"), tensors_in(arguments["hx"]), strict=False):
        if not state.is_contiguous():
            return RuntimeError(f"rnn: {name} is not contiguous"), "call .contiguous() on the state"
    return None


def without_second_derivative(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a recurrent layer so that differentiating its gradients fails, as derivatives.yaml has it for cuDNN.

    Each input goes through a view of its own, whose gradient can only have come from this layer's backward.
    """
    place = recorded(args[0]) if args else None
    if place is None or not torch.is_grad_enabled() or not _uses_cudnn(args[0]):
        return original(*args, **kwargs)

    def watched(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [watched(item) for item in value]
        if not isinstance(value, Tensor) or not value.requires_grad or internals.is_transform_wrapper(value):
            return value
        view = value.view_as(value)
        view.register_hook(partial(_watch_gradient, place))  # type: ignore[no-untyped-call]
        return view

    return original(*map(watched, args), **kwargs)


def _watch_gradient(place: Placement, gradient: Tensor | None) -> None:
    if gradient is not None and gradient.grad_fn is not None:
        gradient.grad_fn.register_prehook(partial(_refuse_second_derivative, place))


def _refuse_second_derivative(place: Placement, gradients: object) -> None:
    if is_simulating() and place.simulated:  # A graph may outlive its simulation.
        error = NotImplementedError(
            "the derivative for '_cudnn_rnn_backward' is not implemented. Double backwards is not supported for CuDNN "
            "RNNs due to limitations in the CuDNN API."
        )
        refuse((error, f"a gradient of a recurrent layer is differentiated; {_WITHOUT_CUDNN}"), place)
