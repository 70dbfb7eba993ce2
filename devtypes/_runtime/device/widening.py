"""Computes in a wider dtype what the CPU cannot compute, or only slowly, in the one that a GPU would use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.parties import Party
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
    """`value` with each tensor in it changed. torch's named tuples take their members as plain ones do."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: mapped(change, each) for name, each in value.items()}
    if type(value) in (tuple, list) or type(value).__module__ == "torch.return_types":
        return type(value)([mapped(change, each) for each in value])
    return value


def run(function: Any, args: Args, kwargs: Kwargs, dtype: torch.dtype) -> Any:
    """Widen the operands that have `dtype`, and narrow the results. Tensor cores too add up in float32."""
    wide = WIDER[dtype]
    narrower = {wide: dtype} | {torch.float16: {torch.complex64: torch.complex32}}.get(dtype, {})
    narrower |= {torch.float32: torch.float16} if dtype is torch.complex32 else {}
    args, kwargs = mapped(lambda each: each.to(wide) if each.dtype is dtype else each, (args, kwargs))
    result = function(*args, **kwargs)
    return mapped(lambda each: each.to(narrower.get(each.dtype, each.dtype)), result)


def sole_half(args: Args, kwargs: Kwargs) -> torch.dtype | None:
    """The half precision of a call on dense tensors that has no other floats and chooses no output."""
    operands = list(tensors_in([args, kwargs]))
    dtypes = {each.dtype for each in operands if each.is_floating_point() or each.is_complex()}
    is_plain = all(each.layout is torch.strided and type(each) in (Tensor, torch.nn.Parameter) for each in operands)
    chooses = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())) or kwargs.get("out") is not None
    return next((each for each in HALVES if dtypes == {each}), None) if is_plain and not chooses else None


def check_half_transform(name: str, args: Args, kwargs: Kwargs, result: Tensor) -> None:
    """In half precision cuFFT takes only signals whose sizes are powers of two (CuFFTPlanCache.h)."""
    given = dict(zip(("input", "n", "dim"), args, strict=False)) | kwargs
    asked, dims = given.get("n", given.get("s")), given.get("dim")
    asked = [asked] if isinstance(asked, int) else asked
    if dims is None:
        count = len(asked or given["input"].shape) if name.endswith("n") else 2 if name.endswith("2") else 1
        dims = range(-count, 0)
    signal = given["input"] if name.startswith(("rfft", "ihfft")) else result
    sizes = [signal.size(each) for each in ([dims] if isinstance(dims, int) else dims)]
    sizes = [own if each == -1 else each for each, own in zip(asked or sizes, sizes, strict=False)]
    if any(size.bit_count() != 1 for size in sizes):
        error = RuntimeError(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, "
            f"but got a signal size of{sizes}"
        )
        advice = "pass it through .float(); autocast does not do that for a Fourier transform"
        faults.fail(error, [Party.of("the signal", given["input"])], advice, codes.UNSUPPORTED)
