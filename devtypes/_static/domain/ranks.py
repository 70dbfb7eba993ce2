"""Computes a lower bound on the number of dimensions of an operation's result.

A 0-dim CPU tensor may meet a GPU tensor, so a CPU tensor is only reported if it is known to have dimensions.
"""

import re
from collections.abc import Sequence

from devtypes._static.domain.queries import array_of, integer, is_none, is_number
from devtypes._static.domain.structures import Call, Seq, Value
from devtypes._static.domain.values import Array, Const, Symbolic

Rank = tuple[int, bool]
"""At least this many dimensions; and whether it is exactly that many."""

_ANY: Rank = (0, False)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The position of the size argument, not counting a method's own tensor.
_SIZED = dict.fromkeys(_names("zeros ones empty rand randn new_zeros new_ones new_empty"), None) | dict.fromkeys(
    _names("full new_full empty_strided"), 0
)
_RESHAPING = _names("view reshape expand repeat broadcast_to resize_ tile")
_VECTORS = _names(
    "arange range linspace logspace randperm permutation flatten ravel masked_select unique bincount histc fftfreq"
    " rfftfreq hann_window hamming_window blackman_window bartlett_window kaiser_window atleast_1d hstack"
    " repeat_interleave multinomial frombuffer"
)
_MATRICES = _names("eye identity outer ger mm addmm nonzero argwhere tril_indices triu_indices cdist atleast_2d vstack")
_SAME = _names(
    "clone detach contiguous float double half bfloat16 long int bool byte short char cumsum cumprod softmax"
    " log_softmax flip roll sort argsort topk transpose t permute swapaxes movedim triu tril cat concat concatenate"
    " chunk split narrow index_select scatter scatter_add index_add index_fill masked_fill normalize dropout pad"
    " interpolate astype copy T mT data real imag grad requires_grad fill zero normal uniform bernoulli pin_memory"
    " layer_norm batch_norm group_norm conv1d conv2d conv3d linear numpy from_numpy"
)
_GROWING = _names("unsqueeze stack expand_dims one_hot embedding view_as_real unfold diag_embed unflatten")
_SHRINKING = _names("squeeze select unbind diag diagonal view_as_complex")
_PRODUCTS = _names("matmul __matmul__ __rmatmul__")
_REDUCING = _names("sum mean prod max min std var all any argmax argmin median norm amax amin logsumexp")
_OTHERS_SHAPE = _names("view_as expand_as reshape_as gather take take_along_dim resize_as")
_UNPREDICTABLE = re.compile(
    r"loss|norm|dist|entropy|kl_div|det|dot|trace|rank|cond|similar|cov|corr|trap|quantile|median|mode|kth|einsum"
    r"|inner|count|size|strided|set|nan|resize|bucketize|searchsorted|isin|lstsq|tensor|min|max|mean|std|var|choice"
    r"|chain|bilinear|solve|lu|cholesky|inv|ldl|index|diff|sum|prod|permuted|average|percentile|squeeze|select|unbind"
)


def of_size(size: Sequence[Value], more: bool = False) -> Rank:
    """Return the rank of a tensor whose size is given as `size`: one sequence, or several numbers."""
    if len(size) == 1 and not more:
        if type(size[0]) is Seq and size[0].items.exact:
            return len(size[0].items.values), True
        return (0, False) if is_none(size[0]) else (1, is_number(size[0]))
    return max(len(size), more), not more


def of_data(data: Value, depth: int = 0) -> Rank:
    """Return the rank of a tensor that is built from `data`, such as nested lists."""
    if type(data) is Seq and depth < 4:
        inner = [of_data(item, depth + 1) for item in data.items.values[:2]] or [_ANY]
        return 1 + min(rank for rank, _ in inner), all(exact for _, exact in inner)
    if type(data) is Array:
        return data.rank, data.exact
    return 0, is_number(data)


def of_result(name: str, traits: frozenset[str], call: Call, arrays: Sequence[Array], is_method: bool) -> Rank:
    """Return the rank of the result of the operation `name`.

    `arrays` are the operands that decide the device. A method's own tensor comes first in `call`.
    """
    name = name if name.endswith("__") else name.removesuffix("_")
    own = _of_input(call, arrays)
    if name in ("cat", "concat", "concatenate", "linear"):
        return max(own[0], 1), False
    if name.endswith("_like") or name in _SAME:
        return own
    if "pointwise" in traits or (name.endswith("__") and name not in _PRODUCTS):
        return _highest(arrays), all(array.exact for array in arrays)
    if (rank := _created(name, call, is_method) or _rearranged(name, call, arrays, own)) is not None:
        return rank
    if "reduction" in traits or name in _REDUCING:
        return _reduced(name, call, own)
    if name == "meshgrid":
        return max(len(arrays), 1), False
    if name == "where":
        return _highest(arrays), False
    return _ANY if _UNPREDICTABLE.search(name) else (min(own[0], 1), False)


def _of_input(call: Call, arrays: Sequence[Array]) -> Rank:
    """Return the rank of an operation's first tensor."""
    first = call.get(0, "input")
    array = None if type(first) is Symbolic else array_of(first)
    if array is None and arrays:
        array = arrays[0]
    return (array.rank, array.exact) if array else _ANY


def _highest(arrays: Sequence[Array]) -> int:
    return max((array.rank for array in arrays), default=0)


def _created(name: str, call: Call, is_method: bool) -> Rank | None:
    """Return the rank of a result that does not depend on the input's rank, or None for any other operation."""
    if name in _SIZED:
        given = call.kwargs.get("size") or call.kwargs.get("shape")
        sizes = [given] if given else call.args[is_method:]
        return of_size(sizes[:1] if _SIZED[name] == 0 or not _all_sizes(sizes) else sizes, call.more_args)
    if name == "randint":
        size = call.kwargs.get("size") or next((value for value in call.args if type(value) is Seq), None)
        return of_size([size]) if type(size) is Seq else _ANY
    if name in _VECTORS or name == "nonzero":
        return 1, name in ("arange", "linspace")
    return (2, False) if name in _MATRICES else None


def _rearranged(name: str, call: Call, arrays: Sequence[Array], own: Rank) -> Rank | None:
    """Return the rank after an operation that reshapes, adds or removes dimensions, or None for any other."""
    rank, exact = own
    if name in _RESHAPING:
        return _reshaped(name, call, rank)
    if name in _GROWING:
        return rank + 1, exact and name in ("unsqueeze", "expand_dims")
    if name == "squeeze":
        axis = integer(call.get(1, "dim"))
        return _ANY if axis is None else (_without_axis(rank, axis), False)
    if name in _SHRINKING:
        return max(rank - 1, 0), False
    if name in _PRODUCTS:
        return (min(_highest(arrays), 2) - 1, False) if arrays and rank else _ANY
    if name in _OTHERS_SHAPE:
        other = array_of(call.args[-1] if len(call.args) > 1 else None)
        return (other.rank, False) if other else _ANY
    return None


def _reshaped(name: str, call: Call, rank: int) -> Rank:
    sizes = call.args[1:]
    is_unknown_shape = len(sizes) == 1 and type(sizes[0]) is not Seq and not is_number(sizes[0])
    if name in ("repeat", "tile") or is_unknown_shape:
        are_separate = len(sizes) > 1 or any(map(is_number, sizes))
        return max(min(rank, 1), len(sizes) if are_separate else 0), False
    return of_size(sizes, call.more_args) if sizes or call.more_args else _ANY


def _without_axis(rank: int, axis: int) -> int:
    """Return the lowest rank that is left when `axis` is removed.

    Only an array of two dimensions or more has an axis 1, or -2.
    """
    return max(rank - 1, int(axis not in (0, -1)))


def _all_sizes(values: Sequence[Value]) -> bool:
    """Return whether all the arguments are sizes.

    NumPy takes a dtype after the size, where torch takes further sizes.
    """
    return not any(type(value) is Seq for value in values) and (len(values) < 2 or is_number(values[1]))


def _reduced(name: str, call: Call, own: Rank) -> Rank:
    rank, exact = own
    keep = call.kwargs.get("keepdim") or call.kwargs.get("keepdims")
    if type(keep) is Const and keep.value is True:
        return min(rank, 1), False
    by_position = None if "norm" in name or "quantile" in name else call.get(1)
    axis = call.kwargs.get("dim") or call.kwargs.get("axis") or by_position
    if is_none(axis):
        return 0, len(call.args) == 1 and not call.more_kwargs and not call.more_args and keep is None
    if (number := integer(axis)) is not None:
        number = 0 if name in ("kthvalue", "percentile", "dist") else number  # their second argument is no axis
        return _without_axis(rank, number), exact and keep is None and len(call.args) < 3
    if type(axis) is Seq and axis.items.exact and axis.items.values:
        return max(rank - len(axis.items.values), 0), False
    return _ANY
