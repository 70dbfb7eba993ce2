"""Wraps the private torch names that the simulator calls, and lists the torch versions that it is tested on.

The names that it replaces go through `Patches`, which fails in the same way when one is gone.
"""

import copy
import functools
import importlib
import multiprocessing.context
import sys
import warnings
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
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
    """Import and return the object at a dotted path, or raise `SimulationError` if this torch lacks it."""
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
is_deterministic = need("torch._C._get_deterministic_algorithms")
without_subclasses = need("torch._C.DisableTorchFunctionSubclass")
running_node = need("torch._C._current_autograd_node")
DispatchKey = need("torch._C.DispatchKey")
include_key = need("torch._C._dispatch_tls_set_dispatch_key_included")
exclude_key = need("torch._C._dispatch_tls_set_dispatch_key_excluded")
is_key_excluded = need("torch._C._dispatch_tls_is_dispatch_key_excluded")
has_fallback = need("torch._C._dispatch_has_backend_fallback")
_graph_task = need("torch._C._current_graph_task_id")

NATIVE_NN = "torch._C._nn"
"""The module of the C++ functions behind `torch.nn.functional`."""
PARSE_TO = f"{NATIVE_NN}._parse_to"
CUDA_START = "_lazy_init"
"""The function of `torch.cuda` that starts the driver at first use."""
LOADER_ITERATOR = "torch.utils.data.dataloader._BaseDataLoaderIter"
PUBLIC_MODULES = {
    "torch._lowrank": "torch",
    "torch._C._linalg": "torch.linalg",
    "torch._C._fft": "torch.fft",
    "torch._C._special": "torch.special",
    "torch._C._sparse": "torch.sparse",
}
"""For each private module that defines torch functions, the public module that exports them."""
METADATA_FUNCTIONS = frozenset({"torch._C._set_grad_enabled", "torch._has_compatible_shallow_copy_type"})
"""The private functions that torch calls often, and that have nothing to do with devices."""
METADATA_ASSERTION = "aten::_assert_tensor_metadata"
"""The operator with which an exported graph checks a tensor's dtype and device."""
COPY_OPERATOR = "torch.ops.aten._to_copy"
FLAT_COLLECTIVES = ("_allgather_base", "_reduce_scatter_base")
"""The older names of `ProcessGroup.all_gather_single` and `reduce_scatter_single`."""


def is_in_backward() -> bool:
    return bool(_graph_task() != -1)


def is_tracing() -> bool:
    """Return whether torch.fx or TorchScript is recording the operations that run."""
    is_jit = getattr(native, "_is_tracing", None)
    return bool(
        getattr(sys.modules.get("torch.fx._symbolic_trace"), "_is_fx_tracing_flag", False) or (is_jit and is_jit())
    )


def operator_name(operator: Any) -> str:
    """Return an operator's qualified name: both `torch.ops.aten.add` and its overloads give "aten::add"."""
    return str(getattr(operator, "overloadpacket", operator)._qualified_op_name)


def aten_operator(name: str) -> Any:
    """Return the ATen overload with a name such as "add.Tensor" or "mm", or None if this torch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def teach_torchscript(function: object, operator: str) -> None:
    """Make TorchScript compile a call of `function` as `operator`, if this torch still has TorchScript."""
    with suppress(AttributeError):
        torch.jit._builtins._register_builtin(function, operator)


def unregister(library: Any) -> None:
    library._destroy()


def parameter_names(operator: Any) -> list[str]:
    return [argument.name for argument in operator._schema.arguments]


def is_held_elsewhere(tensor: Any) -> bool:
    """Return whether C++ code, such as a graph that awaits backward, also holds a reference to the tensor."""
    return bool(tensor._use_count() > 1)


def saved_tensors(node: Any, may_have_hooks: bool) -> list[torch.Tensor]:
    """Return the tensors that an autograd node has saved for backward, except those that only a hook could unpack."""
    found = []
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            with suppress(RuntimeError):  # An earlier backward has freed it.
                if hasattr(native._autograd.SavedTensor, "data"):
                    found += [slot.data for slot in _as_tuple(getattr(node, name)) if slot is not None]
                elif not may_have_hooks:  # Older versions of torch show a tensor only by unpacking it.
                    found += _as_tuple(getattr(node, name.removeprefix("_raw")))
    return [value for value in found if isinstance(value, torch.Tensor)]


def _as_tuple(saved: Any) -> tuple[Any, ...]:
    return saved if isinstance(saved, tuple) else (saved,)


def untyped_storage(storage: Any) -> Any:
    """Return the untyped storage inside a typed one, without torch's deprecation warning, or else the argument."""
    return getattr(storage, "_untyped_storage", storage)


def batches_taken(iterator: Any) -> int:
    """Return how many batches a DataLoader's iterator has yielded."""
    return int(iterator._num_yielded)


def jagged_sizes() -> Any:
    """Return the table that gives a jagged tensor's symbolic size, keyed by the tensor that holds its offsets."""
    return need("torch.nested._internal.nested_tensor._tensor_symint_registry")


def process_group_backends() -> Any:
    """Return the table that gives each process group's backend name and store."""
    return need("torch.distributed.distributed_c10d._world").pg_map


def process_reducers() -> Any:
    """Return the table, by class, of the functions that pickle objects for another process. torch adds its own."""
    return ForkingPickler._extra_reducers  # type: ignore[attr-defined]


def unchosen_start_method() -> str | None:
    """Return how this system starts processes by default, or None if the program has chosen a method itself.

    multiprocessing records its default as if it were a choice once it uses it. So until then, this swaps the default
    for a marked copy.
    """
    contexts: Any = multiprocessing.context._default_context
    if (context := contexts._actual_context) is None:
        context = contexts._default_context = copy.copy(contexts._default_context)
        context._devtypes_is_default = True
    return context.get_start_method() if hasattr(context, "_devtypes_is_default") else None


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._values() if tensor.layout is torch.sparse_coo else tensor.detach().values()


def function_of(context: Any) -> Any:
    """Return the custom autograd Function that a `ctx` belongs to."""
    return context._forward_cls


def python_function_of(script: object) -> Any:
    """Return the function from which a TorchScript function was compiled, or None if it was traced or loaded."""
    return getattr(script, "_torchdynamo_inline", None)


def dataset_of(iterator: Any) -> Any:
    """Return the dataset that a DataLoader's iterator reads."""
    return iterator._dataset
