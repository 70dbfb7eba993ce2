"""Defines the annotations as type checkers such as mypy see them. Nothing imports this at run time."""

from typing import Any, Literal, TypeAlias

import torch
from typing_extensions import ParamSpec, TypeAliasType, TypeVar

_Tag = TypeVar("_Tag", default=Any)
_OtherTag = TypeVar("_OtherTag", default=Any)
# A ParamSpec is the one kind of type parameter that takes a bare `...`.
_Shape = ParamSpec("_Shape", default=...)

# An alias, not a subclass, so that tensors are assignable both ways.
Tensor = TypeAliasType("Tensor", torch.Tensor, type_params=(_Tag, _Shape))
# A union of the four array types would make every project's checker read JAX and TensorFlow.
Array = TypeAliasType("Array", Any, type_params=(_Tag, _OtherTag))
CpuScalar: TypeAlias = torch.Tensor
AnyScalar: TypeAlias = torch.Tensor

Same: TypeAlias = Literal["same"]
CPU: TypeAlias = Literal["cpu"]
CUDA: TypeAlias = Literal["cuda"]
Own: TypeAlias = Literal["self"]
Anywhere: TypeAlias = Literal["*"]
