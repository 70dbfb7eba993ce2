"""Moves an object as its user would, with the `.to()` that its class has."""

import inspect
from typing import Any

import torch
from torch import nn

from devtypes._core import private_names
from devtypes._runtime.tracking.objects import cached_per_class


def can_be_moved(owner: object) -> bool:
    """Return whether an object is a module, or has a `.to()` of its own."""
    return issubclass(type(owner), nn.Module) or has_own_to(type(owner))


@cached_per_class
def has_own_to(kind: type) -> bool:
    """Return whether a class outside torch decides what `.to()` does for its instances."""
    own_classes = [base for base in kind.__mro__ if str(base.__module__).partition(".")[0] != "torch"]
    names = ("to", private_names.MODULE_APPLY) if issubclass(kind, nn.Module) else ("to",)
    is_tensor = issubclass(kind, torch.Tensor)
    return not is_tensor and any(inspect.isfunction(vars(base).get(name)) for base in own_classes for name in names)


def move_in_place(owner: Any, device: torch.device) -> bool:
    """Call an object's `.to()`, and return whether that has moved the object itself. Some make a moved copy."""
    try:
        result = owner.to(device)
    except Exception:  # It wants other arguments, or `to` means something else here.
        return False
    return result is owner or result is None
