"""Runs a sample of `op_db` with its tensors changed, and says how that ended."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

Verdicts = Iterator[tuple[str, str | None]]


def samples(info: Any, dtype: torch.dtype, most: int, device: str = "cpu", requires_grad: bool = False) -> list[Any]:
    """The first few whose operands are dense and not empty."""
    torch.manual_seed(0)
    made = itertools.islice(info.sample_inputs(device, dtype, requires_grad=requires_grad), 20 * most)
    usable = (each for each in made if all(t.layout is torch.strided and t.numel() for t in operands(each)))
    return list(itertools.islice(usable, most))


def tensors(value: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def operands(sample: Any) -> list[torch.Tensor]:
    return tensors((sample.input, sample.args, sample.kwargs))


def attempt(info: Any, sample: Any, change: Callable[[torch.Tensor], Any], device: str | None = None) -> Any:
    """The result, or the exception. `device` takes the place of one that the sample names."""
    try:
        first, args, kwargs = tree_map_only(torch.Tensor, change, (sample.input, sample.args, dict(sample.kwargs)))
        if device is not None and "device" in kwargs:
            kwargs["device"] = device
        return info.op(first, *args, **kwargs)
    except Exception as error:
        return error


def brief(outcome: Any, aspect: Callable[[torch.Tensor], object] = lambda tensor: "a result") -> str:
    if isinstance(outcome, Exception):
        return f"{type(outcome).__name__}: {str(outcome).partition(chr(10))[0][:90]}"
    return ", ".join(dict.fromkeys(str(aspect(each)) for each in tensors(outcome))) or "no tensor"
