"""Detects the CPU reading the target of a non-blocking copy before it has waited for the GPU.

Any wait on any stream counts for every copy, so what is reported is a race whatever the streams.
"""

from typing import Any

from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base import mode
from devtypes._runtime.base.errors import RaceError
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.device import gpus
from devtypes._runtime.events import faults
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import CPU, holder, on_record, put_on_record, recorded, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_READ_OUT = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__contains__", "__array__", "__repr__"}
    | {"__format__", "__bool__", "__int__", "__float__", "__complex__", "__index__"}
)
"""The methods that read a tensor's values without returning a new tensor."""
_OVERWRITE = frozenset({"copy_", "fill_", "zero_", "__setitem__", "_foreach_copy_"})
_RESHAPE = frozenset({"detach_", "squeeze_", "unsqueeze_", "resize_", "t_", "transpose_", "as_strided_", "set_"})
_READ_SHAPE_ONLY = ("_like", "_as", "new", "new_empty", "new_zeros", "new_ones", "new_full", "new_tensor", "__get__")
_REASON = "copies under way"


def start(target: Tensor) -> None:
    """Record that a non-blocking copy from a simulated GPU into `target` has begun.

    torch's own code is trusted to wait for its own copies.
    """
    author = frames.author()
    if gpus.simulated is None or author is None or str(author.f_globals.get("__name__")).startswith("torch."):
        return
    if gpus.simulated.under_way is None:
        gpus.simulated.under_way = object()
        gpus.simulated.be_careful(_REASON)
        mode.watcher.wrap(_checking)
    put_on_record(holder(target), "arriving", (gpus.simulated.under_way, frames.user_lines()[0]))


def settle() -> None:
    """Mark all non-blocking copies as finished, because the CPU has waited for the GPU or may have."""
    if gpus.simulated is not None and gpus.simulated.under_way is not None:
        gpus.simulated.under_way = None
        gpus.simulated.be_careful(_REASON, needed=False)
        mode.watcher.wrap(None)


def _is_arriving(tensor: Tensor) -> bool:
    record = on_record(holder(tensor), "arriving")
    return record is not None and gpus.simulated is not None and record[0] is gpus.simulated.under_way


def _checking(function: Any, handler: Handler) -> Handler:
    name = getattr(function, "__name__", "").partition(".")[0]
    if handler is mode.run_plainly or name.endswith(_READ_SHAPE_ONLY):
        return handler

    def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
        inputs = args[1:] if name in _OVERWRITE else args
        operands = tensors_in([inputs, {**kwargs, "out": None}])
        early = next(filter(_is_arriving, operands), None)
        result = handler(function, args, kwargs)
        if early is not None and _is_arriving(early) and _has_read(name, early, args, result):
            _report(early)
        return result

    return handle


def _has_read(name: str, early: Tensor, args: Args, result: Any) -> bool:
    """Return whether a call read the values of `early`, a copy's target, on the CPU.

    A view reads nothing, and a copy back to a GPU queues behind the first.
    """
    if name in _READ_OUT:
        return True
    outputs = list(tensors_in(args[0] if name == "__setitem__" else result))
    changes = name.endswith("_") and not name.endswith("__") and name not in _RESHAPE
    on_cpu = (output for output in outputs if (place := recorded(output)) is not None and place.device is CPU)
    return any(changes or holder(output) is not holder(early) for output in on_cpu)


def _report(tensor: Tensor) -> None:
    storage = holder(tensor)
    line = on_record(storage, "arriving")[1]
    put_on_record(storage, "arriving", None)
    copy = f"the non-blocking copy at {frames.name_of(line)}" if line else "a non-blocking copy"
    error = RaceError(f"this reads the target of {copy} before the CPU has waited for the GPU")
    advice = "synchronize between the two, or drop non_blocking=True; on a real GPU the values may not be there yet"
    faults.fail(error, (), advice, codes.RACE)
