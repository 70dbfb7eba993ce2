"""Where each module was built, and whether it has been moved. A model that never is has one cause, not one a layer."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from devtypes._runtime.base.patches import Patches
from devtypes._runtime.tracking import frames

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Builds:
    def __init__(self, patches: Patches) -> None:
        self._lines: Any = WeakIdKeyDictionary()
        self._moved: Any = WeakIdKeyDictionary()
        patches.around("torch.nn.Module.__init__", self._build)
        patches.around("torch.nn.Module.__setstate__", self._build)
        for name in ("to", "cuda"):
            patches.around(f"torch.nn.Module.{name}", self._move)

    def line_of(self, module: nn.Module) -> frames.Line | None:
        line: frames.Line | None = self._lines.get(module)
        return line

    def was_moved(self, module: nn.Module) -> bool:
        return module in self._moved

    def _build(self, original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and (frames.owner_of(frame) is not frames.Owner.USER or _constructs(frame, module)):
            frame = frame.f_back
        if frame is not None:
            self._lines[module] = frame.f_code, frame.f_lasti
        original(module, *args, **kwargs)

    def _move(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        self._moved.update((each, True) for each in module.modules())
        return original(module, *args, **kwargs)


def _constructs(frame: FrameType, module: nn.Module) -> bool:
    return frame.f_code.co_name in ("__init__", "__post_init__") and frame.f_locals.get("self") is module
