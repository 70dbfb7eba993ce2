"""Detects tracers (Dynamo, `torch.fx`, `torch.export`, TensorFlow's AutoGraph), so that checks do not disturb them."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


def is_compiling() -> bool:
    """Return whether Dynamo is tracing this code, instead of Python running it."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())


def is_tracer_placeholder(value: object) -> bool:
    """Return whether a tracer passed `value` in place of a real one, so that its type says nothing."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if isinstance(value, torch.Tensor):
        # `torch.jit.trace`, in the versions that have it, makes tensors of sizes.
        return bool(hasattr(torch.jit, "trace") and torch.jit.is_tracing() and value.dim() == 0)
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool, torch.fx.Proxy))


def not_for_autograph(function: _F) -> _F:
    """Mark `function` so that `tf.function` does not rewrite it or what it calls. They have no tensor control flow."""
    vars(function)["autograph_info__"] = None
    return function
