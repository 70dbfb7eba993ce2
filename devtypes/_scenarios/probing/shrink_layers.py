"""Makes large layers quick to build and to run. A probe needs their shapes and their graph, and any numbers will do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import Args
from devtypes._runtime.base.patches import Patches

_DRAWN = 8191
"""How many random numbers a large weight gets. It is a prime, so that no two rows of a weight are equal."""
_CHANNELS = 4
_WORTH_FREEZING = 2_000_000
_WORTH_THINNING = 5_000_000
"""The number of multiplications from which a layer is run on a few channels only."""
_AXES = {torch.conv1d: 1, torch.conv2d: 1, torch.conv3d: 1, torch.nn.functional.linear: -1}
"""The axis of the input that each of these functions sums over."""


def install(patches: Patches) -> None:
    """Make the random initialisation of large weights quick, until the patches are undone."""
    for name in ("uniform_", "normal_"):
        patches.around(f"torch.Tensor.{name}", _draw_and_repeat)


def _draw_and_repeat(original: Callable[..., Tensor], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """Fill a large tensor by repeating a few random numbers, and any other as usual."""
    with internals.unwatched():
        is_free = not (tensor.requires_grad and torch.is_grad_enabled()) and kwargs.get("generator") is None
        if _is_plain(tensor) and is_free and tensor.numel() > 4 * _DRAWN and tensor.is_contiguous():
            flat = tensor.detach().view(-1)
            sample, whole = original(flat[:_DRAWN], *args, **kwargs), len(flat) // _DRAWN * _DRAWN
            flat[_DRAWN:whole].view(-1, _DRAWN).copy_(sample)
            flat[whole:] = sample[: len(flat) - whole]
            return tensor
    return original(tensor, *args, **kwargs)


def freeze_large_weights(module: torch.nn.Module) -> None:
    """Stop a large model from computing gradients for its large weights. Backward still passes through them."""
    weights = [weight for weight in module.parameters() if _is_plain(weight)]
    if sum(weight.numel() for weight in weights) > _WORTH_FREEZING:
        for weight in weights:
            weight.requires_grad_(weight.requires_grad and weight.numel() <= _DRAWN)


def thinned(function: Any, args: Args) -> Any:
    """Return a large convolution or linear layer in a form that uses few input channels, or else `function`."""
    if (axis := _AXES.get(function)) is None or len(args) < 2 or not (_is_plain(args[0]) and _is_plain(args[1])):
        return function
    data, weight = args[:2]
    fits = data.dim() == weight.dim() > 2 if axis == 1 else data.dim() > 0 and weight.dim() == 2
    groups = args[6] if len(args) > 6 else 1
    if not fits or groups != 1 or data.size(axis) != weight.size(1) or weight.size(1) <= _CHANNELS:
        return function
    if data.numel() * weight.numel() // weight.size(1) < _WORTH_THINNING:
        return function

    def thin(data: Tensor, weight: Tensor, *rest: Any, **options: Any) -> Any:
        return function(data.narrow(axis, 0, _CHANNELS), weight.narrow(1, 0, _CHANNELS), *rest, **options)

    return thin


def _is_plain(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_nested
