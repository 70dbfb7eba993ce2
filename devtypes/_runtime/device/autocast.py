"""CUDA's autocast, approximated by the CPU's with the same dtype."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base.mode import Args, Kwargs
from devtypes._runtime.tracking.placement import tensors_in

_IN_FLOAT32 = frozenset(
    {"acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "reciprocal"}
    | {"rsqrt", "pow", "__rpow__", "__rdiv__", "softplus", "layer_norm", "group_norm", "norm", "normalize", "renorm"}
    | {"cosine_similarity", "dist", "pdist", "logsumexp", "softmax", "log_softmax", "softmin", "sum", "prod"}
    | {"cumsum", "cumprod", "vector_norm", "matrix_norm", "interpolate", "cross_entropy", "rms_norm"}
)
"""What CUDA's autocast runs in float32 (autocast_mode.h AT_FORALL_FP32 and its kin) and the CPU's does not."""
_IN_LOW_PRECISION = frozenset(
    {"addmv", "addr", "mv", "einsum", "vecdot", "chain_matmul", "multi_dot"}
    | {f"{name}{cell}" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell")}
)
"""Of AT_FORALL_LOWER_PRECISION_FP, what the CPU's autocast leaves out or sends to kernels that most processors lack."""
_IN_WIDEST = frozenset(
    {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "tensordot", "scatter_add"}
)
"""AT_FORALL_PROMOTE."""


@contextmanager
def as_on_cuda(name: str, args: Args, kwargs: Kwargs) -> Iterator[tuple[Args, Kwargs]]:
    """Set the CPU's autocast to CUDA's for one operation, and give the arguments to call it with."""
    enabled = torch.is_autocast_enabled("cuda")
    if enabled and name == "binary_cross_entropy":
        raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")
    if enabled and name in _IN_FLOAT32 and kwargs.get("dtype") is None and kwargs.get("out") is None:
        args, kwargs = _cast(args, torch.float32), {key: _cast(value, torch.float32) for key, value in kwargs.items()}
    elif enabled and (name in _IN_LOW_PRECISION or name in _IN_WIDEST) and kwargs.get("out") is None:
        is_wide = name in _IN_WIDEST and any(each.dtype is torch.float32 for each in tensors_in([args, kwargs]))
        chosen, enabled = torch.float32 if is_wide else torch.get_autocast_dtype("cuda"), False
        args, kwargs = _cast(args, chosen), {key: _cast(value, chosen) for key, value in kwargs.items()}
    was_enabled, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", enabled)
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    try:
        yield args, kwargs
    finally:
        torch.set_autocast_enabled("cpu", was_enabled)
        torch.set_autocast_dtype("cpu", dtype)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_cast(each, dtype) for each in value)
    is_eligible = isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not torch.float64
    return value.to(dtype) if is_eligible else value
