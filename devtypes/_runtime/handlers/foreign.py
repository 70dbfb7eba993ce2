"""Detects an array of another framework, such as NumPy, that is used as an operand of a torch operator."""

import dis
import sys
from typing import Any

from torch import Tensor

from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.events import levels
from devtypes._runtime.tracking import frames

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

OPERATORS = frozenset({"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "pow", "pow_"}) | {
    f"__{side}{name}__"
    for side in ("", "r")
    for name in ("sub", "div", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift")
}
"""The operators that reach the watcher whatever their other operand is. The rest give way to that operand."""

_ARRAY_LIBRARIES = ("numpy", "scipy", "pandas", "jax", "jaxlib", "tensorflow", "cupy")
_ADVICE = "convert it first, with torch.as_tensor(array, dtype=x.dtype, device=x.device)"


def is_array(value: object) -> bool:
    """Return whether this is an array of another framework. NumPy's scalars are numbers."""
    kind = type(value)
    if isinstance(value, Tensor) or not hasattr(kind, "__array__") or not hasattr(value, "shape"):
        return False
    numpy = sys.modules.get("numpy")
    return numpy is None or not isinstance(value, numpy.generic)


def checking_operands(handler: Handler) -> Handler:
    def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
        if type(other := args[-1]) not in (Tensor, int, float) and is_array(other):
            library = type(other).__module__.partition(".")[0]
            levels.report("frameworks", f"a torch tensor meets a {library} array", _ADVICE)
        return handler(function, args, kwargs)

    return handle


def check_conversion() -> None:
    """Report `tensor + array` to strict mode if that is why the array's library is converting a tensor now.

    The instruction that the user's frame is at tells that from an explicit `np.asarray(tensor)`.
    """
    if not levels.is_watched("frameworks"):
        return
    frame = frames.author()
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _ARRAY_LIBRARIES:
        frame = frame.f_back
    if frame is None or frames.owner_of(frame) is not frames.Owner.USER:
        return
    current = next(
        (instruction for instruction in dis.get_instructions(frame.f_code) if instruction.offset == frame.f_lasti), None
    )
    if current is not None and current.opname in ("BINARY_OP", "COMPARE_OP") and current.argrepr != "[]":
        event = f'"{current.argrepr}" joins a torch tensor and a NumPy or other foreign array'
        levels.report("frameworks", event, _ADVICE, frame=frame)
