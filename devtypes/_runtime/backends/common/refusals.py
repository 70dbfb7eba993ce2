"""Makes features that cannot be simulated, such as Triton kernels and DLPack, raise an error that says so."""

import os
from collections.abc import Callable
from typing import Any

from devtypes._runtime.base.errors import refusal, refuse_dlpack
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.tracking.placement import placement_of

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_HUB_SWITCH = "USE_HUB_KERNELS"


def install(patches: Patches) -> None:
    patches.on_import("triton.runtime.jit", lambda jit: patches.put(jit.JITFunction, "run", refusal("a Triton kernel")))
    patches.on_import(
        "triton.runtime.autotuner", lambda tuner: patches.put(tuner.Autotuner, "run", refusal("a Triton kernel"))
    )
    for name in ("torch.to_dlpack", "torch.utils.dlpack.to_dlpack"):
        patches.around(name, _export_memory)
    # Hugging Face's kernel hub would download CUDA binaries for any model that is loaded onto a GPU.
    if _HUB_SWITCH not in os.environ:
        os.environ[_HUB_SWITCH] = "0"
        patches.callback(os.environ.pop, _HUB_SWITCH, None)


def _export_memory(original: Callable[..., Any], data: Any, *args: Any, **kwargs: Any) -> Any:
    return refuse_dlpack() if placement_of(data).simulated else original(data, *args, **kwargs)
