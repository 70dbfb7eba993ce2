"""Connects `torch.cuda.Stream` and `torch.cuda.Event` to the simulated streams and events."""

from collections.abc import Callable
from typing import Any

import torch

from devtypes._runtime.backends.common.streams import Event, Streams
from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def _record_stream(original: Callable[..., None], tensor: torch.Tensor, stream: Any) -> None:
    if not (operand := FaultOperand.of("the tensor", tensor)).place.simulated:
        error = NotImplementedError("Could not run 'aten::record_stream' with arguments from the 'CPU' backend.")
        faults.fail(error, [operand], "call record_stream() only on a tensor that is on a GPU")


def install(patches: Patches, streams: Streams) -> None:
    gpus = streams.gpus
    patches.around("torch.cuda.Stream.__new__", lambda original, cls, *args, **kwargs: streams.new(*args, **kwargs))
    patches.around("torch.cuda.Event.__new__", lambda original, cls, *args, **kwargs: Event(streams, *args, **kwargs))
    native: dict[str, Callable[..., Any]] = {
        "_cuda_getCurrentStream": lambda index: streams.current(index).described(),
        "_cuda_getCurrentRawStream": lambda index: streams.current(index).stream_id,
        "_cuda_getDefaultStream": lambda index: (0, gpus.resolve(index).index, gpus.kind.code),
        "_cuda_setStream": streams.choose,
    }
    patches.provide(internals.native, native)
    patches.around("torch.Tensor.record_stream", _record_stream)
    patches.replace("torch.nn.parallel._functions._streams", None)
