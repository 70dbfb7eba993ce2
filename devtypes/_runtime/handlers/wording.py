"""Builds the exceptions that a real GPU raises for operands on the wrong device, with PyTorch's own messages."""

import torch

from devtypes._runtime.device import gpus
from devtypes._runtime.device.cuda import CUDA
from devtypes._runtime.device.legacy import legacy_name
from devtypes._runtime.handlers.calls import BoundCall, Mismatch, Operand

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_ITERATED = ("mse_loss", "smooth_l1_loss", "l1_loss", "binary_cross_entropy", "index_fill", "index_put")
_CHECKED_POINTWISE = ("clamp", "clip", "equal", "gcd", "lcm", "igamma", "igammac", "logaddexp", "nextafter")
_DELEGATES = {
    **dict.fromkeys(("stack", "concat", "concatenate", "hstack", "vstack", "dstack", "column_stack"), "cat"),
    **dict.fromkeys(("embedding", "repeat_interleave"), "index_select"),
    **dict.fromkeys(("cross_entropy_loss", "nll_loss_nd"), "nll_loss_forward"),
    **dict.fromkeys(("matmul", "__matmul__"), "mm"),
    "linear": "addmm",
    "layer_norm": "native_layer_norm",
    "group_norm": "native_group_norm",
}
"""Composite operators, with the one that they call and that does the checking."""
_DELEGATED_ARGUMENTS = {
    **dict.fromkeys([("embedding", "indices"), ("repeat_interleave", "repeats")], "index"),
    **dict.fromkeys([("linear", "weight"), ("matmul", "other"), ("__matmul__", "other")], "mat2"),
    ("linear", "input"): "mat1",
}


def different_devices(first: torch.device, second: torch.device) -> RuntimeError:
    """Return TensorIterator's "Expected all tensors to be on the same device" error, which names a GPU first."""
    first, second = (second, first) if first.type == "cpu" else (first, second)
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, {first} and {second}!"
    )


def misplaced_index(indexed: torch.device) -> RuntimeError:
    return RuntimeError(f"indices should be either on cpu or on the same device as the indexed tensor ({indexed})")


def error_for(name: str, call: BoundCall, mismatch: Mismatch) -> Exception:
    """Return the exception that a real GPU raises for `mismatch`. `name` is the operator's name without its module."""
    name = name if name.endswith("__") else name.removesuffix("_")
    wrong, reference = mismatch.wrong, mismatch.reference
    if reference is None:
        return (TypeError if name in ("apply", "map", "map2") else RuntimeError)(_fixed_device_message(name, wrong))
    theirs, ours = wrong.place.device, reference.place.device
    if name == "index":
        return misplaced_index(ours)

    templates = (gpus.simulated.kind if gpus.simulated else CUDA).wording.misplaced
    words: dict[str, object] = {"argument": wrong.parameter.name, "theirs": theirs, "ours": ours}
    words["on_host"] = (wrong if theirs.type == "cpu" else reference).parameter.name
    for start, template in templates.items():
        if start and name.startswith(start):
            return RuntimeError(template.format(**words))
    if (message := _operator_message(name, call, wrong, reference)) is not None:
        return RuntimeError(message)
    if _uses_tensor_iterator(name, call):
        return different_devices(ours, theirs)
    words["argument"] = _DELEGATED_ARGUMENTS.get((name, wrong.parameter.name), wrong.parameter.name)
    return RuntimeError(templates[""].format(operator=_DELEGATES.get(name, name), **words))


def _operator_message(name: str, call: BoundCall, wrong: Operand, reference: Operand) -> str | None:
    """Return the message of an operator that checks its operands' devices itself, or None for any other."""
    theirs, ours = wrong.place.device, reference.place.device
    if name.startswith("conv") and theirs.type != ours.type:
        role = "bias" if wrong.parameter.name == "bias" else "weight"
        types = f"Input type ({legacy_name(reference.tensor)}) and {role} type ({legacy_name(wrong.tensor)})"
        if ours.type == "cpu":
            return f"{types} should be the same or input should be a MKLDNN tensor and weight is a dense tensor"
        return f"{types} should be the same"
    if name in _RECURRENT:
        role = "hidden" if wrong.parameter.name == "hx" else "parameter"
        return (
            f"Input and {role} tensors are not at the same device, "
            f"found input tensor at {ours} and {role} tensor at {theirs}"
        )
    if name == "masked_fill":
        own, mask = (operand.place.device for operand in call.operands[:2])
        if own is mask:
            return "masked_fill_: Expected inputs to be on same device"
        return f"expected self and mask to be on the same device, but got mask on {mask} and self on {own}"
    if name in ("stft", "istft"):
        return f"{name} input and window must be on the same device but got self on {ours} and window on {theirs}"
    return None


def _uses_tensor_iterator(name: str, call: BoundCall) -> bool:
    """Return whether TensorIterator is what notices the mismatch, as for most pointwise operators."""
    if name in _ITERATED:
        return True
    is_pointwise = "pointwise" in call.rule.traits or any(parameter.exemption for parameter in call.rule.parameters)
    return is_pointwise and not name.startswith(_CHECKED_POINTWISE)


def _fixed_device_message(name: str, operand: Operand) -> str:
    parameter, device = operand.parameter, operand.place.device
    if parameter.name in ("lengths", "batch_sizes") and parameter.device == "cpu":
        kind = legacy_name(operand.tensor).rpartition(".")[2].removesuffix("Tensor")
        got = f"{operand.tensor.dim()}D {device} {kind}"
        return f"'lengths' argument should be a 1D CPU int64 tensor, but got {got} tensor"
    if name in ("apply", "map", "map2"):
        return f"{name}_ is only implemented on CPU tensors"
    return f"{name} expected {parameter.name} to be on {parameter.device}, but it's on {device}"
