"""Decides when the host waits for a GPU, and tells `strict()` and CUDA's sync debug mode."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events import levels
from devtypes._runtime.handlers.calls import Call
from devtypes._runtime.state import run
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import CPU, placement_of

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_DEBUG_MESSAGE = "called a synchronizing CUDA operation"
_ADVICE = "the host waits for the GPU here"
_WARN, _ERROR = 1, 2


class _Quiet(threading.local):
    depth = 0


_quiet = _Quiet()


def install(patches: Patches) -> None:
    """Watch the explicit waits. They never reach a function mode."""

    def waits(event: str) -> Callable[..., Any]:
        def advice(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if run.gpus is None:  # The simulated ones report themselves.
                report(event)
            return original(*args, **kwargs)

        return advice

    for name in ("cuda.synchronize", "accelerator.synchronize", "cuda.Stream.synchronize", "cuda.Event.synchronize"):
        patches.around(f"torch.{name}", waits(f"torch.{name}() is called"))


def report(event: str, size: int = 0, *, seen_by_debug_mode: bool = True) -> None:
    if not run.careful or _quiet.depth:
        return
    debug_mode = run.gpus.sync_debug_mode if run.gpus is not None and seen_by_debug_mode else 0
    if debug_mode == _ERROR:
        raise RuntimeError(_DEBUG_MESSAGE)
    if debug_mode == _WARN and (frame := frames.author()) is not None:
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(_DEBUG_MESSAGE, UserWarning, frame.f_code.co_filename, frame.f_lineno, registry=registry)
    levels.offend("syncs", event, _ADVICE, size)


@contextmanager
def already_counted() -> Iterator[None]:
    """Leave out the steps of an operation that was reported as a whole."""
    _quiet.depth += 1
    try:
        yield
    finally:
        _quiet.depth -= 1


def size_of(tensor: Tensor) -> int:
    with internals.unwatched():
        return tensor.numel() * tensor.element_size()


def read(tensor: Tensor, event: str) -> None:
    """The host reads a tensor's values."""
    if run.careful and placement_of(tensor).on_gpu and (size := size_of(tensor)):
        report(event, size)


def copied(source: torch.device, target: torch.device, tensor: Tensor) -> None:
    """A blocking copy. One between two GPUs does not involve the host (cuda/Copy.cu)."""
    kinds = {source.type, target.type} if run.careful else set()
    if len(kinds) == 2 and "cpu" in kinds and "meta" not in kinds and (size := size_of(tensor)):
        report(f"a blocking copy goes from {source} to {target}", size)


def _is_on_gpu(value: object) -> bool:
    return isinstance(value, Tensor) and placement_of(value).on_gpu


def _fills_from_another_gpu(call: Call) -> bool:
    target, *value = call.operands
    return bool(value) and value[0].place.on_gpu and value[0].place.device is not target.place.device


def _sorts_for_isin(call: Call) -> bool:
    """TensorCompare.cpp isin_Tensor_Tensor_out calls unique when there are many test elements."""
    if len(call.operands) < 2 or call.values.get("assume_unique"):
        return False
    elements, tests = (each.tensor.numel() for each in call.operands[:2])
    return bool(tests >= int(10.0 * elements**0.145))


_CONDITIONS: dict[str, Callable[[Call], bool]] = {
    "one_hot": lambda call: call.values.get("num_classes", -1) == -1,
    "repeat_interleave": lambda call: _is_on_gpu(call.values.get("repeats")) and call.values.get("output_size") is None,
    "where": lambda call: any(each.place.device is CPU for each in call.operands),
    "masked_fill": lambda call: _is_on_gpu(call.values.get("value")),
    "index_fill": lambda call: _is_on_gpu(call.values.get("value")),
    "fill": _fills_from_another_gpu,
    "narrow": lambda call: _is_on_gpu(call.values.get("start")),
    "histc": lambda call: call.values.get("min", 0) == call.values.get("max", 0),
    "normal": lambda call: _is_on_gpu(call.values.get("std")),
    "isin": _sorts_for_isin,
    "index_put": lambda call: any(
        each.place.device is CPU
        if each.tensor.dtype is not torch.bool
        else each.place.on_gpu and each.position is not None
        for each in call.operands[1:]
    ),
}
"""Operators that wait only for some arguments. The stubs mark those that always do."""
_HOST_READS = ("item", "tolist", "__bool__", "__int__", "__float__", "__complex__", "__index__", "is_nonzero")


def check_call(name: str, call: Call) -> None:
    if not run.careful:
        return
    for number in call.numbers:
        read(number, f"{name}() reads a GPU tensor as a number")
    if not any(each.place.on_gpu for each in call.operands):
        return
    if name in _HOST_READS:
        read(call.operands[0].tensor, f"{name.strip('_')}() reads a GPU tensor")
    elif "syncs" in call.rule.traits or _CONDITIONS.get(name.removesuffix("_"), lambda call: False)(call):
        report(f"{name}() needs values from the GPU to go on")
