"""Turns an annotation into the values that it allows."""

import collections.abc
import enum
import re
import types
import typing
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.values import SIZE, DeviceArgument, Instance, Items, Layer, Record, Tensor, Value

GENERIC: dict[str, list[object]] = {
    "int": [SIZE, 1, 2, 3, 16, 64],
    "float": [0.5, 1.0],
    "bool": [False, True],
    "str": ["default"],
    "tensor": [Tensor(), Tensor((SIZE,) * 2), Tensor((SIZE,), "int64")],
    "items": [[SIZE] * SIZE, (SIZE, SIZE), [SIZE] * 3, [Layer()] * 2],
    "layer": [Layer(), Layer("result"), Layer("mean")],
    "record": [Record()],
}
_DTYPES = {"Long": "int64", "Int": "int64", "Bool": "bool", "Byte": "uint8", "Complex": "complex64"}
_ARRAY_PACKAGES = ("torch", "numpy", "jaxtyping", "torchtyping", "devtypes", "abc")
_SEQUENCES = (list, tuple, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection, torch.Size)


def _loader(*tensors: Tensor) -> Instance:
    dataset = Instance(torch.utils.data.TensorDataset, (("*tensors", Items(tensors, tuple)),))
    return Instance(torch.utils.data.DataLoader, (("dataset", dataset), ("batch_size", values.of(2))))


LOADERS = [_loader(Tensor((SIZE,) * 2), Tensor((SIZE,), "int64")), _loader(Tensor((SIZE,) * 2), Tensor((SIZE,) * 2))]
_OF_LOADER = frozenset({"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "num_workers", "collate_fn"})
_OF_OPTIMIZER = frozenset({"param_groups", "zero_grad", "step", "state", "defaults", "state_dict", "load_state_dict"})


def of_torch_with(attributes: Collection[str]) -> list[Value]:
    """Return loaders or an optimizer for an argument from which these attributes are read, if only those have them."""
    if "dataset" in attributes and _OF_LOADER.issuperset(attributes):
        return [*LOADERS]
    is_optimizer = "param_groups" in attributes or {"zero_grad", "step"}.issubset(attributes)
    return [values.Optimizer()] if is_optimizer and _OF_OPTIMIZER.issuperset(attributes) else []


def kind_of(value: Value) -> str:
    """Return the name of a value's kind, such as "int", "tensor", "items", "layer", "record" or "none"."""
    match value:
        case values.Constant(value=None):
            return "none"
        case values.Constant(value=held):
            return "layer" if callable(held) else "record" if isinstance(held, dict) else type(held).__name__
        case Instance(kind):
            return "layer" if issubclass(kind, nn.Module) else "record"
        case values.Optimizer():
            return "record"
    return type(value).__name__.lower()


def rank_of_kind(value: Value, kinds: list[str]) -> int:
    """Return the position of a value's kind in a list, or the list's length if it is not there."""
    kind = kind_of(value)
    return kinds.index(kind) if kind in kinds else len(kinds)


def is_closed(hint: Any) -> bool:
    """Return whether an annotation lists all of its values, as a `Literal` or an enum does."""
    return typing.get_origin(hint) is typing.Literal or isinstance(hint, enum.EnumMeta)


def allowed(hint: Any, is_input: bool) -> list[Value]:
    """Return some values that fit an annotation. The list is empty if the annotation says nothing."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        arms = sorted(arguments, key=lambda arm: arm is types.NoneType)
        return [value for arm in arms for value in allowed(arm, is_input)]
    if origin is typing.Annotated:
        return allowed(arguments[0], is_input)
    if origin is typing.Literal:
        return list(map(values.of, arguments))
    if any(origin is sequence for sequence in _SEQUENCES):
        return _sequences(tuple if origin is tuple else list, arguments, is_input)
    # A project may have a class of its own that is named like a tensor.
    is_namesake = isinstance(origin, type) and origin.__module__.partition(".")[0] not in _ARRAY_PACKAGES
    tensors = [] if is_namesake and not issubclass(origin, torch.Tensor) else _tensors(hint)
    if tensors or not isinstance(origin, type) or origin in (object, Any):
        return tensors
    return list(map(values.of, _of_class(origin, arguments)))


def _of_class(kind: type, arguments: tuple[Any, ...]) -> list[Any]:
    """Return some values for an annotation that is a class."""
    if kind in (int, float, bool, str):
        return GENERIC[kind.__name__]
    if isinstance(kind, enum.EnumMeta):
        return list(kind)
    known: dict[object, list[Any]] = {
        types.NoneType: [None],
        torch.device: [DeviceArgument("device")],
        torch.dtype: [torch.float32],
        type: [
            Layer(),
            *(argument for argument in arguments if isinstance(argument, type) and argument is not nn.Module),
        ],
        **dict.fromkeys((nn.Module, collections.abc.Callable), GENERIC["layer"]),
        torch.Generator: [None],
        torch.utils.data.DataLoader: [*LOADERS, [(Tensor(),) * 2] * 2],
        torch.utils.data.Dataset: [dict(loader.parts)["dataset"] for loader in LOADERS],
    }
    if kind in known:
        return known[kind]
    if issubclass(kind, torch.optim.Optimizer):
        return [values.Optimizer(), Record()]
    if kind.__module__ in ("builtins", "collections", "collections.abc", "argparse", "types"):
        return [Record()]
    return [Instance(kind), Layer() if issubclass(kind, nn.Module) else Record()]


def _sequences(kind: type, arguments: tuple[Any, ...], is_input: bool) -> list[Value]:
    """Return lists or tuples of several lengths, whose items fit the annotation."""
    default: Value = Tensor() if is_input else values.of(SIZE)
    items = [next(iter(allowed(argument, is_input)), default) for argument in arguments if argument is not ...]
    if kind is tuple and items and ... not in arguments:
        return [Items(tuple(items), tuple)]
    return [Items((items[0] if items else default,) * length, kind) for length in (SIZE, 2, 3, 1)]


def _tensors(hint: Any) -> list[Value]:
    """Return the tensors that an annotation's text describes, such as jaxtyping's `Int[Tensor, "batch 3"]`."""
    text = hint if isinstance(hint, str) else str(getattr(hint, "__name__", ""))
    if not re.match(r"(\w+\.)*(\w+\[(\w+\.)*)?(\w*Tensor|ndarray|NDArray|Parameter|Variable)\b", text):
        return []
    dtype = next((dtype for word, dtype in _DTYPES.items() if word in text), "float32")
    is_numpy = "ndarray" in text.lower()
    if axes := re.search(r"""["']([^"']*)["']\]$""", text):
        sizes = [axis.rpartition("=")[2] for axis in axes[1].split()]
        return [Tensor(tuple(int(size) if size.isdecimal() else SIZE for size in sizes), dtype, None, is_numpy)]
    return [Tensor((SIZE,) * rank, dtype, None, is_numpy) for rank in ((4, 2) if dtype == "float32" else (2, 1))]
