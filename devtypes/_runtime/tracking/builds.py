"""Records where each module was built, and whether it has been moved.

With that, a model that is never moved gives one finding, and not one for each layer.
"""

import sys
from collections.abc import Callable
from itertools import chain
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.tracking import frames, stale
from devtypes._runtime.tracking.placement import recorded

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Builds:
    """The line that built each live module, and the modules that `.to()` or `.cuda()` has reached."""

    def __init__(self, patches: Patches) -> None:
        self._lines: Any = WeakIdKeyDictionary()
        self._moved: Any = WeakIdKeyDictionary()
        patches.around("torch.nn.Module.__init__", self._build)
        patches.around("torch.nn.Module.__setstate__", self._build)
        for name in ("to", "cuda"):
            patches.around(f"torch.nn.Module.{name}", self._move)
        patches.around("torch.nn.Module.cpu", _move_and_mark)

    def line_of(self, module: nn.Module) -> frames.Line | None:
        """Return the user's line that built a module, outside its own constructors."""
        line: frames.Line | None = self._lines.get(module)
        return line

    def was_moved(self, module: nn.Module) -> bool:
        """Return whether `.to()` or `.cuda()` has been called on a module, or on one that holds it."""
        return module in self._moved

    def _build(self, original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and (frames.owner_of(frame) is not frames.Owner.USER or _constructs(frame, module)):
            frame = frame.f_back
        if frame is not None:
            self._lines[module] = frame.f_code, frame.f_lasti
        original(module, *args, **kwargs)

    def _move(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        self._moved.update((part, True) for part in module.modules())
        return _move_and_mark(original, module, *args, **kwargs)


def _move_and_mark(original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Move a module, and flag the tensors that its methods cached in plain attributes and left on the old device."""
    with internals.unwatched():
        before = _device_of(module)
    result = original(module, *args, **kwargs)
    with internals.unwatched():
        if (after := _device_of(module)) is not None and before is not None and after != before:
            stale.mark_stale(module, after, lambda kind, name, _: bool(stale.methods_that_fill(kind, name)))
    return result


def _device_of(module: nn.Module) -> torch.device | None:
    tensor = next(chain(nn.Module.parameters(module), nn.Module.buffers(module)), None)
    place = None if tensor is None else recorded(tensor)
    return None if place is None else place.device


def _constructs(frame: FrameType, module: nn.Module) -> bool:
    return frame.f_code.co_name in ("__init__", "__post_init__") and frame.f_locals.get("self") is module
