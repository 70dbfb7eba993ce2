"""Implements on the CPU the CUDA-only operators that `nn.SyncBatchNorm` calls."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _spread(values: Tensor, like: Tensor) -> Tensor:
    """Reshape a vector with one value for each channel so that it broadcasts over `like`."""
    return values.reshape(1, -1, *[1] * (like.dim() - 2))


def _other_dims(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _stats(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(input), _other_dims(input), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Combine the ranks' statistics, which are the rows of `mean` and `invstd`, into one mean and inverse deviation."""
    sizes = _widened(counts).reshape(-1, 1)
    total = sizes.sum()
    joint_mean = (sizes * mean).sum(0) / total
    squares = (sizes * (invstd.pow(-2) - eps + (mean - joint_mean).square())).sum(0)
    for running, latest in ((running_mean, joint_mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.data.lerp_(latest.to(running.dtype), momentum)
    return joint_mean, (squares / total + eps).rsqrt()


def _normalize(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    result = (input - _spread(mean, input)) * _spread(invstd if weight is None else invstd * weight, input)
    return (result if bias is None else result + _spread(bias, input)).to(input.dtype)


def _backward_reduce(
    gradient: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = _widened(gradient).sum(_other_dims(input))
    centred_total = (gradient * (input - _spread(mean, input))).sum(_other_dims(input))
    dtype = total.dtype if weight is None else weight.dtype
    return total, centred_total, (centred_total * invstd).to(dtype), total.to(dtype, copy=True)


def _backward_input(
    gradient: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred_total: Tensor,
    counts: Tensor,
) -> Tensor:
    size = counts.sum()
    projection = (input - _spread(mean, input)) * _spread(invstd.square() * centred_total / size, input)
    scale = _spread(invstd if weight is None else invstd * weight, input)
    return ((gradient - _spread(total / size, input) - projection) * scale).to(input.dtype)


def _instead(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return lambda original, *args, **kwargs: kernel(*args, **kwargs)


SUBSTITUTES = {
    "torch.batch_norm_stats": _instead(_stats),
    "torch.batch_norm_gather_stats_with_counts": _instead(_gather_stats),
    "torch.batch_norm_elemt": _instead(_normalize),
    "torch.batch_norm_backward_reduce": _instead(_backward_reduce),
    "torch.batch_norm_backward_elemt": _instead(_backward_input),
}
