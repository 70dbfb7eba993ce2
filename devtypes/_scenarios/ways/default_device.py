"""The scenario `default-device`: make the GPU the default device, or a CUDA type the default tensor type."""

import re
import warnings

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.device import gpus
from devtypes._runtime.tracking.placement import PlacedBy, Placement
from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject
from devtypes._source.instructions import site_at

DEVICE, TENSOR_TYPE = range(2)
"""The variants."""

_MENTIONS = {
    DEVICE: re.compile(rb"\b[gs]et_default_device\b"),
    TENSOR_TYPE: re.compile(rb"\bset_default_tensor_type\b"),
}
_SETS_GPU = re.compile(rb"^[ \t]*torch\.set_default_(device|tensor_type)\([^)\n]*(cuda|mps)", re.MULTILINE)


def variants_mentioned(source: bytes) -> set[int]:
    """Return which ways to set a default device a file mentions: `set_default_device` or the default tensor type.

    A project that mentions neither does not claim to work with them.
    """
    return {variant for variant, pattern in _MENTIONS.items() if pattern.search(source)}


def sets_gpu(source: bytes) -> bool:
    """Return whether a file has a statement that makes a GPU the default device."""
    return _SETS_GPU.search(source) is not None


def would_place(origin: Placement) -> bool:
    """Return whether a default device would have decided where a tensor is made."""
    if origin.cause is not PlacedBy.DEFAULT or origin.line is None or origin.batch is not None:
        return False
    return not site_at(origin.line).callee.endswith(("from_numpy", "Tensor"))


def _arrange(subject: Subject, use: Use) -> None:
    if subject.asks_for_cpu:
        subject.stay_on_cpu()
        return
    subject.place_arguments(use.device)
    if not subject.is_constructor:
        subject.move_owner(use.device)
    subject.undo.callback(forget)
    if use.variant == TENSOR_TYPE and use.device.type == "cuda":
        _set_tensor_type("torch.cuda")
    else:
        torch.set_default_device(use.named_device)


def is_set() -> bool:
    """Return whether anything but the CPU is the default device."""
    modes = (internals.mode_at(position) for position in range(internals.mode_count()))
    return any(isinstance(mode, internals.DeviceContext) and mode.device.type != "cpu" for mode in modes)


def forget() -> None:
    """Make the CPU the default device again."""
    if is_set():
        torch.set_default_device(None)
    if gpus.simulated is not None and gpus.simulated.is_default_type:
        _set_tensor_type("torch")


def _set_tensor_type(module: str) -> None:
    name = "DoubleTensor" if torch.get_default_dtype() is torch.float64 else "FloatTensor"
    with warnings.catch_warnings(action="ignore"):  # It is deprecated.
        torch.set_default_tensor_type(f"{module}.{name}")


DEFAULT_DEVICE = Scenario("default-device", _arrange, lambda subject: [DEVICE, TENSOR_TYPE], uses_current_gpu=True)
