"""The private torch names that the watcher calls, and the torch versions that it is tested on.

The names that it replaces go through `Patches`, which fails in the same way when one is gone.
"""

import functools
import importlib
import warnings
from typing import Any

import torch

from devtypes._runtime.base.errors import SimulationError, SimulationWarning

TESTED = ("2.9", "2.13", "2.14", "2.16")


def missing(path: str) -> Exception:
    error: Exception = SimulationError(
        f"devtypes needs {path}, which torch {torch.__version__} does not have. "
        f"Install a version that it is tested on ({', '.join(TESTED)}), or a newer devtypes."
    )
    return error


def need(path: str) -> Any:
    """The object at a dotted path."""
    parts = path.split(".")
    found = importlib.import_module(parts[0])
    for position, part in enumerate(parts[1:], start=2):
        try:
            found = (
                getattr(found, part) if hasattr(found, part) else importlib.import_module(".".join(parts[:position]))
            )
        except ImportError:
            raise missing(path) from None
    return found


@functools.cache
def check_version() -> None:
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED:
        message = f"devtypes is not tested on torch {torch.__version__} (only on {', '.join(TESTED)}); going on"
        warnings.warn(message, SimulationWarning, stacklevel=2)


native = need("torch._C")
unwatched = need("torch._C.DisableTorchFunction")
"""A context in which no mode and no tensor subclass sees torch calls."""
is_mode_enabled = need("torch._C._is_torch_function_mode_enabled")
are_overrides_enabled = need("torch._C._is_torch_function_enabled")
mode_count = need("torch._C._len_torch_function_stack")
mode_at = need("torch._C._get_function_stack_at")
push_mode = need("torch._C._push_on_torch_function_stack")
pop_mode = need("torch._C._pop_torch_function_stack")
call_past_modes = getattr(torch.overrides, "redispatch_function", None)
"""Calls an operator without showing that call to the modes. Older versions of torch have no such thing."""

DeviceContext = need("torch.utils._device.DeviceContext")
default_device_takers = need("torch.utils._device._device_constructors")
default_device_holder = need("torch._GLOBAL_DEVICE_CONTEXT")

TensorBase = need("torch._C.TensorBase")
Generator = need("torch._C.Generator")
OPERATOR_TYPES = (need("torch._ops.OpOverload"), need("torch._ops.OpOverloadPacket"))
HigherOrderOperator = need("torch._ops.HigherOrderOperator")
is_transform_wrapper = need("torch._C._functorch.is_functorch_wrapped_tensor")
unwrap_transform = need("torch._C._functorch.get_unwrapped")
without_transforms = need("torch._C._DisableFuncTorch")
is_any_autocast_enabled = need("torch._C._is_any_autocast_enabled")
_graph_task = need("torch._C._current_graph_task_id")


def is_in_backward() -> bool:
    return bool(_graph_task() != -1)


def operator_name(operator: Any) -> str:
    """As in "aten::add", for both `torch.ops.aten.add` and its overloads."""
    return str(getattr(operator, "overloadpacket", operator)._qualified_op_name)


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._values() if tensor.layout is torch.sparse_coo else tensor.detach().values()


def function_of(context: Any) -> Any:
    """The custom autograd Function that a `ctx` belongs to."""
    return context._forward_cls
