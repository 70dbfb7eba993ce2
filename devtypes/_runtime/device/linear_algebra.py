"""Implements on the CPU the options of torch's linear algebra that only CUDA has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _least_squares(original: Callable[..., Any], *args: Any, driver: str | None = None, **kwargs: Any) -> Any:
    """Run `torch.linalg.lstsq` as CUDA does.

    Its one driver finds no rank, and does not notice a rank-deficient matrix.
    """
    if driver is not None:
        return original(*args, driver=driver, **kwargs)
    try:
        return original(*args, driver="gels", **kwargs)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        result = original(*args, **kwargs)
        result.rank.resize_(0)
        return result


def _without_driver(original: Callable[..., Any], *args: Any, driver: str | None = None, **kwargs: Any) -> Any:
    """Run a singular value decomposition that may name one of cuSOLVER's drivers, which the CPU refuses."""
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        raise RuntimeError(f"torch.linalg.svd: unknown svd driver {driver} in svd_cusolver computation.")
    return original(*args, **kwargs)


def _eliminated(matrix: Tensor) -> Tensor:
    """Return the LU factorisation of a matrix without pivoting: L below the diagonal, and U on and above it."""
    rows, columns = (torch.arange(size) for size in matrix.shape[-2:])
    packed = matrix.clone()
    for step in range(min(matrix.shape[-2:])):
        row, is_below = packed[..., step : step + 1, :], (rows > step)[:, None]
        factors = torch.where(is_below, packed[..., step : step + 1] / row[..., step : step + 1], 0)
        packed = torch.where(
            is_below & (columns == step), factors, packed - factors * torch.where(columns > step, row, 0)
        )
    return packed


def _lu_factor(original: Callable[..., Any], A: Tensor, pivot: bool = True, *rest: Any, **kwargs: Any) -> Any:
    if pivot or kwargs.get("out") is not None:
        return original(A, *rest, pivot=pivot, **kwargs) if not rest else original(A, pivot, *rest, **kwargs)
    identity = torch.eye(*A.shape[-2:], dtype=A.dtype).expand_as(A)
    model = original(identity, True, *rest, **kwargs) if rest else original(identity, **kwargs)
    return type(model)((_eliminated(A), *model[1:]))


def _lu(original: Callable[..., Any], A: Tensor, *, pivot: bool = True, **kwargs: Any) -> Any:
    if pivot or kwargs.get("out") is not None:
        return original(A, pivot=pivot, **kwargs)
    packed, pivots = _lu_factor(torch.linalg.lu_factor, A, pivot=False)
    factors = torch.lu_unpack(packed, pivots, unpack_pivots=False)
    return torch.return_types.linalg_lu(factors)  # type: ignore[attr-defined]


def _product(original: Callable[..., Any], *args: Any, out_dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
    """Run a matrix product that may have an `out_dtype`.

    cuBLAS can give a product of half-precision matrices in float32.
    """
    if out_dtype is None and args and isinstance(args[-1], torch.dtype):
        args, out_dtype = args[:-1], args[-1]
    if out_dtype is None:
        return original(*args, **kwargs)
    wide = torch.promote_types(out_dtype, torch.float32)
    out = kwargs.pop("out", None)
    named = {name: value.to(wide) if isinstance(value, Tensor) else value for name, value in kwargs.items()}
    result = original(*(matrix.to(wide) for matrix in args), **named).to(out_dtype)
    return result if out is None else out.resize_as_(result).copy_(result)


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "torch.linalg.lstsq": _least_squares,
    **dict.fromkeys(("torch.linalg.svd", "torch.linalg.svdvals"), _without_driver),
    "torch.linalg.lu": _lu,
    **dict.fromkeys(("torch.linalg.lu_factor", "torch.linalg.lu_factor_ex", "torch.lu"), _lu_factor),
    **dict.fromkeys(("torch.mm", "torch.bmm", "torch.addmm", "torch.baddbmm"), _product),
}
