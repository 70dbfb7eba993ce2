"""A backend written in Python runs torch's real C++ composites, so each kernel beneath one can be judged by itself.

A stub gives one rule for a whole composite. This finds where that differs from the sum of the kernels' rules.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
from torchgen.model import DeviceCheckType

import devtypes
from devtypes._ops import RuleBook
from devtypes._runtime.handlers.routing import Router
from oracles.claims import Claims
from oracles.natives import Natives
from oracles.samples import Verdicts, attempt, brief, operands, samples, tensors

_BACKEND = "privateuseone"


class _OnBackend(torch.Tensor):
    """To C++ a tensor on another device. Inside is one on a simulated GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner: torch.Tensor) -> "_OnBackend":
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=f"{_BACKEND}:0", **layout)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _run_kernel(func, args, kwargs or {})


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _run_kernel(func, args, kwargs or {})


@functools.cache
def _sources() -> tuple[Natives, RuleBook]:
    return Natives(), RuleBook(())


def _judge_without_stub(kernel: Any, args: Any, kwargs: Any) -> None:
    """A kernel that Python code does not call by name is judged by its generated wrapper, or not at all."""
    natives, book = _sources()
    name = kernel.name().removeprefix("aten::")
    is_mixed = len({each.is_cuda for each in tensors((args, kwargs))}) > 1
    if is_mixed and not book.lookup(Router(book)._python_name(name.partition(".")[0])):
        if natives.has(name, "CUDA") and natives.functions[name].device_check is DeviceCheckType.ExactSame:
            raise RuntimeError("Expected all tensors to be on the same device")
        raise LookupError("no verdict")


def _run_kernel(kernel: Any, args: Any, kwargs: Any) -> Any:
    wrappers = {id(each.inner): each for each in tensors((args, kwargs)) if isinstance(each, _OnBackend)}
    args, kwargs = tree_map_only(_OnBackend, lambda each: each.inner, (args, kwargs))
    with torch._C._EnableTorchFunction():
        if getattr(kwargs.get("device"), "type", None) == _BACKEND:
            kwargs = kwargs | {"device": torch.device("cuda")}
        if kernel is torch.ops.aten._to_copy.default:
            result = args[0].to(kwargs.get("device"), kwargs.get("dtype"), copy=True)
        elif kernel is torch.ops.aten.copy_.default:
            result = args[0].copy_(args[1])
        else:
            _judge_without_stub(kernel, args, kwargs)
            result = kernel(*args, **kwargs)
        on_gpu = {id(each) for each in tensors(result) if each.is_cuda}

    def wrapped(tensor: torch.Tensor) -> torch.Tensor:
        known = wrappers.get(id(tensor))
        if known is not None and known.shape != tensor.shape:
            with torch._C._DisableTorchDispatch():
                known.data = _OnBackend(tensor)
        return known if known is not None else _OnBackend(tensor) if id(tensor) in on_gpu else tensor

    return tree_map_only(torch.Tensor, wrapped, result)


def _placements(count: int) -> set[tuple[bool, ...]]:
    """For each operand, whether it is on the GPU: all but one, and one alone."""
    return {
        tuple((each == odd) is is_alone for each in range(count)) for odd in range(count) for is_alone in (True, False)
    }


def _varied(info: Any, most: int) -> Iterator[Any]:
    """Samples that differ in which operands are scalars."""
    dtype = next((each for each in (torch.float32, torch.int64) if each in info.supported_dtypes("cpu")), None)
    found = {
        tuple(t.dim() == 0 for t in operands(each)): each for each in (samples(info, dtype, 12) if dtype else [])[::-1]
    }
    return itertools.islice((found[key] for key in sorted(found) if 2 <= len(key) <= 5), most)


def _outcome(result: Any) -> str:
    return (
        "an error"
        if isinstance(result, Exception)
        else brief(result, lambda each: "the CPU" if each.is_cpu else "the GPU")
    )


def _on_backend(info: Any, sample: Any, places: tuple[bool, ...]) -> Any:
    copies = [
        each.to("cuda" if on_gpu else "cpu", copy=True) for each, on_gpu in zip(operands(sample), places, strict=True)
    ]
    with torch._C.DisableTorchFunction():
        given = iter([_OnBackend(each) if on_gpu else each for each, on_gpu in zip(copies, places, strict=True)])
        with _Factories():
            result = attempt(info, sample, lambda each: next(given))
        is_refusal = hasattr(result, "__notes__") or "device" in str(result) if isinstance(result, Exception) else True
        return _outcome(result) if is_refusal else None


def verdicts(claims: dict[str, Claims], most: int) -> Verdicts:
    """It cannot be undone, and torch then takes the backend for its accelerator, so this oracle comes last."""
    _setup_privateuseone_for_python_backend()
    with devtypes.simulate():
        for entry, claim in claims.items():
            for sample in _varied(claim.info, most + 3):
                count = len(operands(sample))
                if _on_backend(claim.info, sample, (True,) * count) in (None, "an error"):
                    continue  # It needs a kernel that only a real backend has.
                for places in sorted(_placements(count)):
                    if (wanted := _on_backend(claim.info, sample, places)) is not None:
                        devices = iter(["cuda" if each else "cpu" for each in places])
                        got = _outcome(attempt(claim.info, sample, lambda t, d=devices: t.to(next(d), copy=True)))
                        shapes = zip(operands(sample), places, strict=True)
                        case = " ".join("cg"[on_gpu] + "0" * (each.dim() == 0) for each, on_gpu in shapes)
                        yield entry, None if got == wanted else f"({case}) gives {got}, not {wanted}"
