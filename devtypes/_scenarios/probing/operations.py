"""Counts the torch operations of a call with made-up arguments: how far it gets, what it costs, and which one fails."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.tracking.coverage import Coverage
from devtypes._runtime.tracking.frames import user_frame
from devtypes._runtime.tracking.placement import Placement, recorded, tensors_in
from devtypes._scenarios.probing import shrink_layers

# What things take, roughly, in seconds. A search that went by the clock would end differently each time.
_CALL, _ELEMENT, _PRODUCT = 5e-5, 3e-9, 4e-11


class TooCostly(BaseException):
    """Raised to stop a call whose made-up arguments lead to more work than it is allowed."""


@dataclass(frozen=True)
class Operand:
    """The shape and the placement of a tensor that a failing operation was given, and whether it is a weight."""

    shape: tuple[int, ...]
    place: Placement | None
    is_weight: bool


class OperationCounter(Coverage):
    """Wraps every torch operation, to measure calls during the search for arguments, and else to record lines run."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal, notes_passages=True)
        self.is_measuring = False
        self.reset(0)

    def reset(self, allowance: float) -> None:
        """Start counting for a new call, which may do `allowance` seconds of estimated work."""
        self.work, self._allowance = 0.0, allowance
        self.steps: set[Hashable] = set()
        """The operations that have worked. Those of a loop count once, but not those of a stack of layers."""
        self.lines: set[tuple[str, int]] = set()
        self.failed: tuple[BaseException, str, list[Operand]] | None = None

    def lines_on_gpu(self) -> Collection[tuple[str, int]]:
        """Return the lines that have worked on GPU tensors in this process, outside the search for arguments."""
        return self._noted["gpu"]

    def note_constructor(self) -> None:
        """Record the running line, unless it is only being searched for arguments."""
        if not self.is_measuring:
            super().note_constructor()

    def around(self, handler: Handler) -> Handler:
        """Return a handler that counts each operation, and runs large layers in a cheaper form."""
        covered = super().around(handler)

        def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
            cheaper = function if kwargs else shrink_layers.thinned(function, args)
            if not self.is_measuring:
                return covered(cheaper, args, kwargs)
            name = getattr(function, "__name__", "")
            if name in ("__repr__", "__format__") and isinstance(args[0], Tensor) and args[0].dim():
                return "tensor(...)"  # Printing it, mostly for an error message, would take longer than the call.
            try:
                result = handler(cheaper, args, kwargs)
            except Exception as error:
                tensors = (tensor for tensor in tensors_in([args, kwargs]) if type(tensor) in (Tensor, Parameter))
                found = [
                    Operand(tuple(tensor.shape), recorded(tensor), type(tensor) is Parameter) for tensor in tensors
                ]
                self.failed = error, name, found
                raise
            weight = args[1] if len(args) > 1 and type(args[1]) is Parameter else None
            if (frame := user_frame(HANDLER_DEPTH)) is not None:
                self.steps.add((id(frame.f_code), frame.f_lasti, name, id(weight)))
                self.lines.add((frame.f_code.co_filename, frame.f_lineno))
            self.work += _CALL
            if type(result) in (Tensor, Parameter):
                is_summed = weight is not None and weight.dim() and cheaper is function and name != "embedding"
                products = math.prod(weight.shape[1:]) if weight is not None and is_summed else 0
                self.work += result.numel() * (_ELEMENT + products * _PRODUCT)
            if self.work > self._allowance:
                raise TooCostly
            return result

        return handle
