"""Keeps torch's layers on the fast paths that they take when no function mode is active.

The transformer layers leave their fused kernels if anything overrides torch functions, and a mode counts. The fused
path gives zeros at padded positions, so the two differ.
"""

import sys
from collections.abc import Iterable
from typing import Any

import torch

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches

_LAYERS = "torch.nn.modules."
_is_overridden = torch.overrides.has_torch_function


def has_torch_function(values: Iterable[Any]) -> bool:
    """Return whether any value overrides torch functions, ignoring devtypes' own mode when a torch layer asks.

    This replaces `torch.overrides.has_torch_function`. Other callers, such as `flex_attention`, ask so as to hand a
    call to the mode, and get the true answer.
    """
    if torch.compiler.is_compiling() or not sys._getframe(1).f_globals.get("__name__", "").startswith(_LAYERS):
        return bool(_is_overridden(values))
    with mode.switched_off():
        return bool(_is_overridden(values))


def install(patches: Patches) -> None:
    patches.replace("torch.overrides.has_torch_function", has_torch_function)
    internals.teach_torchscript(has_torch_function, "aten::has_torch_function")
