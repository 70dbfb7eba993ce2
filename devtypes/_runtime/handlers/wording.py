"""The errors that a real GPU raises for a broken rule, in its own words."""

import torch

from devtypes._runtime.device import gpus
from devtypes._runtime.device.cuda import CUDA
from devtypes._runtime.device.legacy import legacy_name
from devtypes._runtime.handlers.calls import Breach, Call, Operand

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
    """TensorIterator's error, which names a GPU first."""
    first, second = (second, first) if first.type == "cpu" else (first, second)
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, {first} and {second}!"
    )


def misplaced_index(indexed: torch.device) -> RuntimeError:
    return RuntimeError(f"indices should be either on cpu or on the same device as the indexed tensor ({indexed})")


def error_for(name: str, call: Call, breach: Breach) -> Exception:
    """The error for `breach` in the operator whose name, without its module, is `name`."""
    name = name if name.endswith("__") else name.removesuffix("_")
    offender, anchor = breach.offender, breach.anchor
    if anchor is None:
        return (TypeError if name in ("map", "map2") else RuntimeError)(_host_only(name, offender))
    theirs, ours = offender.place.device, anchor.place.device
    if name == "index":
        return misplaced_index(ours)
    templates = (gpus.simulated.kind if gpus.simulated else CUDA).wording.misplaced
    words: dict[str, object] = {"argument": offender.parameter.name, "theirs": theirs, "ours": ours}
    words["on_host"] = (offender if theirs.type == "cpu" else anchor).parameter.name
    for start, template in templates.items():
        if start and name.startswith(start):
            return RuntimeError(template.format(**words))
    if name.startswith("conv") and theirs.type != ours.type:
        role = "bias" if offender.parameter.name == "bias" else "weight"
        tail = " or input should be a MKLDNN tensor and weight is a dense tensor" * (ours.type == "cpu")
        return RuntimeError(
            f"Input type ({legacy_name(anchor.tensor)}) and {role} type ({legacy_name(offender.tensor)}) "
            f"should be the same{tail}"
        )
    if name in _RECURRENT:
        role = "hidden" if offender.parameter.name == "hx" else "parameter"
        return RuntimeError(
            f"Input and {role} tensors are not at the same device, "
            f"found input tensor at {ours} and {role} tensor at {theirs}"
        )
    if name == "masked_fill":
        own, mask = (each.place.device for each in call.operands[:2])
        if own is mask:
            return RuntimeError("masked_fill_: Expected inputs to be on same device")
        return RuntimeError(
            f"expected self and mask to be on the same device, but got mask on {mask} and self on {own}"
        )
    if name in ("stft", "istft"):
        return RuntimeError(
            f"{name} input and window must be on the same device but got self on {ours} and window on {theirs}"
        )
    traits, excuses = call.rule.traits, any(each.excuse for each in call.rule.parameters)
    if (("pointwise" in traits or excuses) and not name.startswith(_CHECKED_POINTWISE)) or name in _ITERATED:
        return different_devices(ours, theirs)
    words["argument"] = _DELEGATED_ARGUMENTS.get((name, offender.parameter.name), offender.parameter.name)
    return RuntimeError(templates[""].format(operator=_DELEGATES.get(name, name), **words))


def _host_only(name: str, operand: Operand) -> str:
    parameter, device = operand.parameter, operand.place.device
    if parameter.name in ("lengths", "batch_sizes") and parameter.device == "cpu":
        kind = legacy_name(operand.tensor).rpartition(".")[2].removesuffix("Tensor")
        got = f"{operand.tensor.dim()}D {device} {kind}"
        return f"'lengths' argument should be a 1D CPU int64 tensor, but got {got} tensor"
    if name in ("apply", "map", "map2"):
        return f"{name}_ is only implemented on CPU tensors"
    return f"{name} expected {parameter.name} to be on {parameter.device}, but it's on {device}"
