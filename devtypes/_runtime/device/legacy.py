"""Names the legacy tensor types, such as `torch.cuda.FloatTensor`, which give a dtype and a kind of device at once."""

from typing import Any

import torch
from torch import Tensor

from devtypes._core.spellings import LEGACY_DTYPE_NAMES
from devtypes._runtime.base import internals
from devtypes._runtime.tracking.placement import placement_of

LEGACY_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, dtype) for name, dtype in LEGACY_DTYPE_NAMES.items()}
C10_NAMES = {dtype: name.removesuffix("Tensor") for name, dtype in LEGACY_DTYPES.items()} | {
    torch.complex32: "ComplexHalf",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}
"""What torch's error messages call each dtype."""


def type_name(kind: Any) -> str:
    """Return the full name, such as "torch.cuda.FloatTensor", of a legacy type that is given as a class or a string."""
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"


def legacy_name(tensor: Tensor) -> str:
    """Return what `tensor.type()` would return on the tensor's simulated device."""
    with internals.unwatched():
        name: str = tensor.type()
    place = placement_of(tensor)
    return name.replace("torch.", f"torch.{place.device.type}.", 1) if place.simulated else name
