"""Rejects the dtypes, kernels and modes that a real GPU rejects. A run that keeps going gets the CPU's values."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base import internals, kernel_hooks
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.device import widening
from devtypes._runtime.device.kinds import Alert, GpuKind, Refusal, caller_name
from devtypes._runtime.device.legacy import C10_NAMES
from devtypes._runtime.events import faults, policy
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import Placement, is_simulating, recorded, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Limits:
    """Checks calls of one torch function against the missing kernels and dtypes of one kind of GPU."""

    def __init__(self, kind: GpuKind, name: str) -> None:
        self._kind, kernels, caller = kind, kind.kernels, caller_name(name)
        is_aten = not name.startswith("torch.ops.") or name.startswith("torch.ops.aten.")
        self._reached = kernels.callers.get(caller, frozenset()) if is_aten else frozenset()
        self.extra_dtypes = kernels.extra.get(caller, frozenset())
        """The dtypes that the GPU supports for this function and the CPU does not."""
        self.always = any(self._is_notable(kernel) for kernel in self._reached)
        """Whether some limit holds whatever the dtype."""
        self._refused = frozenset().union(*(kernels.refused.get(kernel, ()) for kernel in self._reached))
        is_in_place = name.endswith("_") and not name.endswith("__")
        is_product = is_aten and not is_in_place and caller in kind.products
        self.is_slow_in_half = is_product and self._refused.isdisjoint(widening.HALVES)
        self.dtypes = self._refused.union(widening.HALVES) if self.is_slow_in_half else self._refused
        """The dtypes for which a call must take the slow path."""
        self.requirement = kind.requirements.get(caller) if is_aten and not kind.is_outdated else None
        if self.requirement is not None:
            self.dtypes |= self.requirement.dtypes
        self.is_special = self.always or (self.requirement is not None and not self.requirement.dtypes)
        """Whether every call must take the slow path."""

    def _is_notable(self, kernel: str) -> bool:
        kind, kernels = self._kind, self._kind.kernels
        tables = (kernels.missing, kernels.missing_backward, kernels.falls_back, kind.checks, kind.backward_checks)
        return any(kernel in table for table in tables)

    def may_apply(self, args: Args, kwargs: Kwargs) -> bool:
        if self.always or torch.are_deterministic_algorithms_enabled():
            return True
        return bool(self._refused) and any(tensor.dtype in self._refused for tensor in tensors_in([args, kwargs]))

    def enforced(self, place: Placement) -> AbstractContextManager[None]:
        return kernel_hooks.kernels.on(self._kind.notable_kernels, partial(self._run, place))

    def _run(self, place: Placement, name: str, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        arguments = dict(zip(internals.parameter_names(operator), args, strict=False)) | kwargs
        operands = list(tensors_in(arguments))
        if any(operand.layout is not torch.strided or operand.is_nested for operand in operands):
            return operator(*args, **kwargs)  # These have kernels of their own, of which the tables say nothing.
        backward_checks: list[Callable[[], None]] = []
        if name in self._reached:
            if (refusal := self._refusal(name, arguments)) is not None:
                refuse(refusal, place)
            if (refusal := self._refusal_in_backward(name, arguments)) is not None:
                backward_checks.append(partial(_refuse_gradient, refusal, place, frames.user_lines()[0]))
        if (alert := self._kind.alerts.get(name)) is not None and alert.applies(arguments):
            if alert.in_backward:
                backward_checks.append(partial(_alert, alert, place, frames.user_lines()[0]))
            else:
                _alert(alert, place, None)
        result = operator(*args, **kwargs)
        for node in {output.grad_fn for output in tensors_in(result) if output.grad_fn is not None}:
            for check in backward_checks:
                node.register_prehook(partial(_before_gradient, check))
        return result

    def _refusal(self, name: str, arguments: dict[str, Any]) -> Refusal | None:
        kind = self._kind
        if name in kind.kernels.missing or name in kind.kernels.falls_back:
            return self._without_kernel(name)
        dtype = _sole_dtype(arguments) if name in kind.kernels.refused else None
        if dtype is not None and dtype in kind.kernels.refused[name]:
            error, text = next(wording for start, wording in kind.wording.no_dtype.items() if name.startswith(start))
            advice = f"{kind.type.upper()} cannot do this in {dtype}; convert the operands, or do it on the CPU"
            return error(text.format(kernel=name.partition(".")[0].rstrip("_"), dtype=C10_NAMES[dtype])), advice
        return kind.checks[name](arguments) if name in kind.checks else None

    def _refusal_in_backward(self, name: str, arguments: dict[str, Any]) -> Refusal | None:
        if (needed := self._kind.kernels.missing_backward.get(name)) is not None:
            return None if self._has_fallback() else self._without_kernel(needed)
        return self._kind.backward_checks[name](arguments) if name in self._kind.backward_checks else None

    def _has_fallback(self) -> bool:
        return os.environ.get(self._kind.fallback_switch or "", "0").strip() not in ("", "0")

    def _without_kernel(self, name: str) -> Refusal | None:
        kind = self._kind
        if name in kind.kernels.falls_back or self._has_fallback():
            policy.current.warn_once(
                f"The operator 'aten::{name}' is not currently supported on the {kind.type.upper()} backend and will "
                "fall back to run on the CPU. This may have performance implications."
            )
            return None
        return no_kernel(kind, f"aten::{name}")


def no_kernel(kind: GpuKind, operator: str) -> Refusal:
    error = NotImplementedError(kind.wording.no_kernel.format(operator=operator))
    return error, f"{kind.type.upper()} has no such kernel; move the operands with .cpu(), and the result back"


def _sole_dtype(arguments: dict[str, Any]) -> torch.dtype | None:
    """Return the dtype in which a kernel is sure to compute, or None if that is uncertain.

    With an empty operand, the kernel may not run at all.
    """
    first, *others = tensors_in(arguments)
    if arguments.get("dtype") is not None or not all(tensor.numel() for tensor in (first, *others)):
        return None
    is_promoted = any(
        other.dtype is not first.dtype and (other.is_floating_point() or other.is_complex()) for other in others
    )
    return None if is_promoted else first.dtype


def _before_gradient(check: Callable[[], None], gradients: object) -> None:
    if is_simulating():  # A graph may outlive its simulation.
        check()


def refuse(refusal: Refusal, place: Placement) -> None:
    faults.fail(refusal[0], [FaultOperand("the operand", place)], refusal[1], codes.UNSUPPORTED)


def _refuse_gradient(refusal: Refusal, place: Placement, line: frames.Line | None) -> None:
    error, advice = refusal
    advice += f"; the forward call is at {frames.quote(line)}" if line else ""
    refuse((type(error)(*error.args), advice), place)


def _alert(alert: Alert, place: Placement, forward: frames.Line | None) -> None:
    """Raise or warn about a nondeterministic kernel if deterministic mode is on (Context.cpp alertNotDeterministic)."""
    if not torch.are_deterministic_algorithms_enabled():
        return
    text = f"{alert.name} does not have a deterministic implementation, but you set 'torch.use_deterministic_algorithms"
    if torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn(f"{text}(True, warn_only=True)'.", stacklevel=2)
    else:
        advice = "use another operation, or pass warn_only=True to use_deterministic_algorithms"
        _refuse_gradient((RuntimeError(f"{text}(True)'."), advice), place, forward)


def refusing_dtypes(kind: GpuKind, handler: Handler) -> Handler:
    """Wrap a torch call's handler to report an error if the result has a dtype that the GPU lacks, as float64 on MPS.

    A result made from such a tensor is not reported again.
    """
    lacked = kind.lacked_dtypes

    def is_impossible(tensor: Tensor) -> bool:
        with internals.unwatched():
            return tensor.dtype in lacked and (place := recorded(tensor)) is not None and place.simulated

    def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
        result = handler(function, args, kwargs)
        may_be_impossible = result.dtype in lacked if type(result) is Tensor else isinstance(result, Tensor)
        if may_be_impossible and is_impossible(result) and not any(map(is_impossible, tensors_in([args, kwargs]))):
            advice = (
                f"{kind.type.upper()} has no {result.dtype}; ask for torch.float32, or call .float() before the move"
            )
            faults.fail(
                TypeError(lacked[result.dtype]), [FaultOperand.of("the result", result)], advice, codes.UNSUPPORTED
            )
        return result

    return handle
