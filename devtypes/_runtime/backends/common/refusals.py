"""Makes features that cannot be simulated, such as Triton kernels and DLPack, raise an error that says so."""

import os
from collections.abc import Callable
from typing import Any

from devtypes._runtime.base import dynamo
from devtypes._runtime.base.errors import refusal, refuse_dlpack
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import requests
from devtypes._runtime.tracking.placement import placement_of, recorded

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_HUB_SWITCH = "USE_HUB_KERNELS"


def install(patches: Patches) -> None:
    patches.on_import("triton.runtime.jit", lambda jit: patches.put(jit.JITFunction, "run", refusal("a Triton kernel")))
    patches.on_import(
        "triton.runtime.autotuner", lambda tuner: patches.put(tuner.Autotuner, "run", refusal("a Triton kernel"))
    )
    patches.around("torch._subclasses.fake_tensor.FakeTensorConverter.from_real_tensor", _make_fake)
    patches.around("torch._subclasses.fake_tensor.FakeTensor.__new__", _new_fake)
    for name in ("torch.to_dlpack", "torch.utils.dlpack.to_dlpack"):
        patches.around(name, _export_memory)
    # Hugging Face's kernel hub would download CUDA binaries for any model that is loaded onto a GPU.
    if _HUB_SWITCH not in os.environ:
        os.environ[_HUB_SWITCH] = "0"
        patches.callback(os.environ.pop, _HUB_SWITCH, None)


def _export_memory(original: Callable[..., Any], data: Any, *args: Any, **kwargs: Any) -> Any:
    return refuse_dlpack() if placement_of(data).simulated else original(data, *args, **kwargs)


def _make_fake(original: Callable[..., Any], converter: Any, fake_mode: Any, t: Any, *args: Any, **kwargs: Any) -> Any:
    """Convert a real tensor to a fake one, but refuse a tensor on a simulated GPU.

    Autograd on a fake CUDA tensor would abort the process, since there is no driver.
    """
    if (place := recorded(t)) is not None and place.simulated and not dynamo.is_compiling_allowed():
        refusal("tracing with fake tensors, as in torch.export,")()
    return original(converter, fake_mode, t, *args, **kwargs)


def _new_fake(
    original: Callable[..., Any], kind: type, fake_mode: Any, elem: Any, device: Any, *args: Any, **kwargs: Any
) -> Any:
    if dynamo.is_compiling_allowed() and requests.names_gpu(device):
        refusal("compiled code that names a GPU")()
    return original(kind, fake_mode, elem, device, *args, **kwargs)
