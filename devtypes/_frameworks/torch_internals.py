"""Wraps the private names of torch that the annotations and the call checks use. None of this imports torch."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

SCRIPT_NAME = "_jit_override_qualname"
"""The attribute of a class that TorchScript takes for its name."""


def is_legacy_tensor_type(hint: object) -> bool:
    """Return whether `hint` is a legacy tensor type, such as `torch.FloatTensor`."""
    return type(hint).__name__ == "tensortype"


def run_while_compiling(function: _F) -> _F:
    """Mark `function` so that Dynamo calls it instead of tracing it, as
    `torch.compiler.assume_constant_result` does.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


def declare_tensor_hint(hint: Any) -> None:
    """Add `hint` to the tables from which torch infers an operator's schema.

    torch looks annotations up by equality and offers no hook. On a version without these private tables nothing is
    added, and `custom_op` refuses the annotation with its own message.
    """
    schemas: Any = sys.modules.get("torch._library.infer_schema")
    if all(hasattr(schemas, name) for name in ("derived_types", "SUPPORTED_PARAM_TYPES", "SUPPORTED_RETURN_TYPES")):
        schemas.SUPPORTED_PARAM_TYPES.update(schemas.derived_types(hint, "Tensor", True, True, False))
        schemas.SUPPORTED_RETURN_TYPES.update({hint: "Tensor", list[hint]: "Tensor[]"})
