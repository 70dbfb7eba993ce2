"""The calls that the probe makes up, as subjects of a scenario."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from devtypes._scenarios.probing import shrink_layers
from devtypes._scenarios.probing.search import code, names
from devtypes._scenarios.probing.search.making import Maker
from devtypes._scenarios.subject import Subject


class ProbedModule:
    """One instance of a module class, which the steps of a trial share."""

    def __init__(self, kind: type, maker: Maker, device_attributes: Sequence[str]) -> None:
        self.kind, self.maker = kind, maker
        self.instance: nn.Module | None = None
        self.device: torch.device | None = None
        """The device to which it was last moved."""
        self.classes_run: set[type] = set()
        """The project's classes whose `forward` has run as a part of it."""
        self._device_attributes = device_attributes

    def build(self) -> nn.Module:
        """Build the module with the maker's arguments, and return it."""
        module = self.instance = self.maker.build()
        for part in module.modules():
            if code.is_projects(type(part)):
                self._set_device_attributes(part)
                with suppress(RuntimeError):  # A scripted module takes no hook.
                    part.register_forward_hook(lambda called, *_: self.classes_run.add(type(called)))
        shrink_layers.freeze_large_weights(module)
        return module

    def move(self, device: torch.device) -> None:
        """Move the module as its user would, unless it is there already."""
        module = self.instance
        if module is None or self.device == device:
            return
        self.device = device
        has_only_own_cuda = type(module).cuda is not nn.Module.cuda and type(module).to is nn.Module.to
        if device.type != "cuda" or not has_only_own_cuda:
            module.to(device)
        elif inspect.signature(module.cuda).parameters:
            module.cuda(device.index)
        else:
            torch.cuda.set_device(device)
            module.cuda()

    def _set_device_attributes(self, part: nn.Module) -> None:
        for name in self._device_attributes:
            if name in vars(part) and (wanted := names.device_for(name, vars(part)[name])) is not None:
                setattr(part, name, self.maker.device(wanted))


class MadeUpCall(Subject):
    """One step of a trial: the constructor, a call of the module, or something else that its user would do."""

    def __init__(self, module: ProbedModule, method: str, step: str) -> None:
        function = inspect.unwrap(getattr(module.kind, method))
        function_code = getattr(function, "__code__", None)
        super().__init__(
            name=f"{module.kind.__qualname__}.{method}",
            file=function_code.co_filename if function_code else "",
            line=function_code.co_firstlineno if function_code else 0,
            owner=module.instance,
            is_constructor=method == "__init__",
        )
        self.step = step
        """When in the trial it is made, in words such as "in eval mode"."""
        self._module = module

    def move_owner(self, device: torch.device) -> None:
        """Move the module with `.to()`, or with `.cuda()` if only that is its own."""
        self.is_on_gpu |= device.type != "cpu"
        self._module.move(device)

    def place_arguments(self, device: torch.device) -> None:
        """Have the arguments made on the device, and those that name a device name this one."""
        self.is_on_gpu |= device.type != "cpu"
        self._module.maker.place_on(device)

    def build_for(self, device: torch.device) -> None:
        """Have the constructor told of the device. If its tensors do better on the CPU, a control run finds that."""
        self.place_arguments(device)

    def stay_on_cpu(self, reason: str = "") -> None:
        """Have the arguments made on the CPU."""
        self.place_arguments(torch.device("cpu"))

    def name_device(self, device: torch.device, is_own_choice: bool = False) -> None:
        """Have the arguments that name a device name this one."""
        self.was_told = True
        self.place_arguments(device)

    def rehearse(self, device: torch.device) -> None:
        """Call the module once on a device."""
        self.move_owner(device)
        self.place_arguments(device)
        with suppress(Exception):
            self.call_module()

    def move_after_use(self, device: torch.device) -> None:
        """Move the module. The simulator marks what that leaves behind."""
        self.move_owner(device)

    def call_module(self) -> Any:
        """Make the inputs, call the module with them, and return its result."""
        positional, named = self._module.maker.inputs()
        self.arguments = {str(position): value for position, value in enumerate(positional)} | named
        return self.owner(*positional, **named)
