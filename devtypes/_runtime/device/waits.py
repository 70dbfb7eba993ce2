"""Reports to `strict()` and to CUDA's sync debug mode each time that the CPU waits for a GPU."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.device import gpus, races
from devtypes._runtime.events import levels, policy
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import placement_of

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_DEBUG_MESSAGE = "called a synchronizing CUDA operation"
_ADVICE = "the CPU waits for the GPU here"
_WARN, _ERROR = 1, 2


class _Quiet(threading.local):
    depth = 0


_quiet = _Quiet()


def report(event: str, size: int = 0, *, seen_by_debug_mode: bool = True) -> None:
    races.settle()
    if not policy.current.careful or _quiet.depth:
        return
    debug_mode = gpus.simulated.sync_debug_mode if gpus.simulated is not None and seen_by_debug_mode else 0
    if debug_mode == _ERROR:
        raise RuntimeError(_DEBUG_MESSAGE)
    if debug_mode == _WARN and (frame := frames.author()) is not None:
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(_DEBUG_MESSAGE, UserWarning, frame.f_code.co_filename, frame.f_lineno, registry=registry)
    levels.report("syncs", event, _ADVICE, size)


@contextmanager
def already_counted() -> Iterator[None]:
    """Suppress reports of CPU-GPU syncs during the block, for the steps of an operation reported as a whole."""
    _quiet.depth += 1
    try:
        yield
    finally:
        _quiet.depth -= 1


def size_of(tensor: Tensor) -> int:
    with internals.unwatched():
        return tensor.numel() * tensor.element_size()


def read(tensor: Tensor, event: str) -> None:
    """Report a CPU-GPU sync if `tensor`, whose values the CPU is reading, is on a GPU."""
    if policy.current.careful and placement_of(tensor).on_gpu and (size := size_of(tensor)):
        report(event, size)


def copied(source: torch.device, target: torch.device, tensor: Tensor) -> None:
    """Report a sync for a blocking copy between the CPU and a GPU. One between two GPUs needs none (cuda/Copy.cu)."""
    kinds = {source.type, target.type} if policy.current.careful else set()
    if len(kinds) == 2 and "cpu" in kinds and "meta" not in kinds and (size := size_of(tensor)):
        report(f"a blocking copy goes from {source} to {target}", size)
