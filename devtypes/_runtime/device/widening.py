"""Runs an operation in a wider dtype when the CPU lacks, or is slow in, the dtype that a GPU would use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

HALVES = (torch.float16, torch.bfloat16)
WIDER = {
    **dict.fromkeys(HALVES, torch.float32),
    torch.complex32: torch.complex64,
    torch.bool: torch.uint8,
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), torch.float64),
}


def mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Return a copy of the nested `value` with `change` applied to each tensor in it.

    torch's named tuples take their members as plain tuples do.
    """
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: mapped(change, item) for name, item in value.items()}
    if type(value) in (tuple, list) or type(value).__module__ == "torch.return_types":
        return type(value)([mapped(change, item) for item in value])
    return value


def run(function: Any, args: Args, kwargs: Kwargs, dtype: torch.dtype) -> Any:
    """Call `function` with its tensors of `dtype` cast up, as float16 to float32, and cast the results back down.

    Tensor cores too add up in float32.
    """
    wide = WIDER[dtype]
    narrower = {wide: dtype}
    if dtype is torch.float16:
        narrower[torch.complex64] = torch.complex32
    elif dtype is torch.complex32:
        narrower[torch.float32] = torch.float16
    args, kwargs = mapped(lambda operand: operand.to(wide) if operand.dtype is dtype else operand, (args, kwargs))
    result = function(*args, **kwargs)
    return mapped(lambda output: output.to(narrower.get(output.dtype, output.dtype)), result)


def sole_half(args: Args, kwargs: Kwargs) -> torch.dtype | None:
    """Return float16 or bfloat16 if all of a call's floating operands have that dtype, and otherwise None.

    The operands must be dense, and the call must choose no output or dtype.
    """
    operands = list(tensors_in([args, kwargs]))
    dtypes = {operand.dtype for operand in operands if operand.is_floating_point() or operand.is_complex()}
    is_plain = all(
        operand.layout is torch.strided and type(operand) in (Tensor, torch.nn.Parameter) for operand in operands
    )
    chooses = any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values())) or kwargs.get("out") is not None
    return next((half for half in HALVES if dtypes == {half}), None) if is_plain and not chooses else None


def check_half_transform(name: str, args: Args, kwargs: Kwargs, result: Tensor) -> None:
    """Report a fault if a half-precision FFT has a size that is not a power of two (cuFFT's CuFFTPlanCache.h)."""
    given = dict(zip(("input", "n", "dim"), args, strict=False)) | kwargs
    asked, dims = given.get("n", given.get("s")), given.get("dim")
    asked = [asked] if isinstance(asked, int) else asked
    if dims is None:
        count = len(asked or given["input"].shape) if name.endswith("n") else 2 if name.endswith("2") else 1
        dims = range(-count, 0)
    signal = given["input"] if name.startswith(("rfft", "ihfft")) else result
    sizes = [signal.size(dim) for dim in ([dims] if isinstance(dims, int) else dims)]
    sizes = [own if wanted == -1 else wanted for wanted, own in zip(asked or sizes, sizes, strict=False)]
    if any(size.bit_count() != 1 for size in sizes):
        error = RuntimeError(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, "
            f"but got a signal size of{sizes}"
        )
        advice = "pass it through .float(); autocast does not do that for a Fourier transform"
        faults.fail(error, [FaultOperand.of("the signal", given["input"])], advice, codes.UNSUPPORTED)
