"""Finds the devices of PyTorch tensors, modules, optimizers, generators and device objects."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from devtypes._frameworks.adapter import Adapter
from devtypes._frameworks.location import ArrayLocation, Where
from devtypes._frameworks.module_device import module_device
from devtypes._frameworks.tracing import is_compiling


class TorchAdapter(Adapter):
    name = "torch"

    def is_array(self, lib: Any, value: object) -> bool:
        return isinstance(value, lib.Tensor)

    def is_holder(self, lib: Any, value: object) -> bool:
        return isinstance(value, (lib.nn.Module, lib.optim.Optimizer, lib.Generator))

    def is_device(self, lib: Any, value: object) -> bool:
        return isinstance(value, lib.device)

    def locate(self, lib: Any, value: Any) -> Where | None:
        if isinstance(value, lib.nn.Module):
            return module_device(value)
        if isinstance(value, lib.optim.Optimizer):
            for group in value.param_groups:
                for parameter in group["params"]:
                    return parameter.device
            return None
        if not isinstance(value, lib.device):
            return value.device
        # "cuda" means the current GPU. Asking which that is must not start CUDA, or a later fork would fail.
        if value.type == "cuda" and value.index is None and not is_compiling() and lib.cuda.is_initialized():
            return lib.device("cuda", lib.cuda.current_device())
        return value

    def make_current(self, lib: Any, where: Where) -> AbstractContextManager[Any]:
        device = where.devices[0].to_torch() if isinstance(where, ArrayLocation) else where
        if device.index is not None and device.type != "cpu":
            backend = getattr(lib, device.type, None)
            if hasattr(backend, "device"):
                context: AbstractContextManager[Any] = backend.device(device.index)  # type: ignore[union-attr]
                return context
        return nullcontext()
