"""Makes large layers quick to build. Drawing their weights is most of a probe's time, and any will do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches

_DRAWN = 8191
"""A prime, so that no two rows of a weight are equal."""


def install(patches: Patches) -> None:
    for name in ("uniform_", "normal_"):
        patches.around(f"torch.Tensor.{name}", _draw_and_repeat)


def _draw_and_repeat(original: Callable[..., Tensor], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    with internals.unwatched():
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
        is_free = not (tensor.requires_grad and torch.is_grad_enabled()) and kwargs.get("generator") is None
        if is_plain and is_free and tensor.numel() > 4 * _DRAWN and tensor.is_contiguous():
            flat = tensor.detach().view(-1)
            sample, whole = original(flat[:_DRAWN], *args, **kwargs), len(flat) // _DRAWN * _DRAWN
            flat[_DRAWN:whole].view(-1, _DRAWN).copy_(sample)
            flat[whole:] = sample[: len(flat) - whole]
            return tensor
    return original(tensor, *args, **kwargs)
