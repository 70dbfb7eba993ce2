"""Finds what holds a misplaced tensor among the modules whose methods are running."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from devtypes._core.private_names import MODULES, RNN_FLAT_WEIGHTS
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.builds import Builds
from devtypes._runtime.tracking.objects import MODULE_MACHINERY, is_a, tensors_and_modules_in
from devtypes._runtime.tracking.placement import Placement, recorded

_DEPTH = 3


@dataclass(frozen=True)
class Attribute:
    """A plain attribute of a module, which `Module.to()` leaves alone."""

    owner: nn.Module
    name: str
    value: Any
    holds_layers: bool


def running_modules() -> list[nn.Module]:
    """Return the modules that have a method on the stack, from the inside out."""
    owners = [frame.f_locals.get("self") for frame in frames.stack() if "self" in frame.f_code.co_varnames[:1]]
    built = {id(owner): owner for owner in owners if isinstance(owner, nn.Module) and MODULES in vars(owner)}
    return list(built.values())


def plain_attribute(place: Placement, modules: list[nn.Module]) -> Attribute | None:
    """Return the plain module attribute that holds the misplaced tensor, or a tensor from which it has its device."""
    related = None
    for module, name, value in _plain_attributes(modules):
        for found in tensors_and_modules_in(value, _DEPTH):
            if is_a(found, nn.Module):
                if _path_to(found, place) is not None:
                    return Attribute(module, name, value, holds_layers=True)
            elif recorded(found) is place:
                return Attribute(module, name, value, holds_layers=False)
            elif related is None and _shares_origin(found, place):
                related = Attribute(module, name, value, holds_layers=False)
    return related


def unmoved_module(place: Placement, modules: list[nn.Module], builds: Builds) -> nn.Module | None:
    """Return the largest module that owns the misplaced tensor and has never been moved."""
    for outer in reversed(modules):
        if (path := _path_to(outer, place)) is not None:
            chain = [outer.get_submodule(".".join(path[:depth])) for depth in range(len(path))]
            return next((module for module in chain if not builds.was_moved(module) and _is_on_cpu(module)), None)
    return None


def is_registered(place: Placement, modules: list[nn.Module]) -> bool:
    """Return whether a tensor has its device from a parameter or a buffer of one of `modules`."""
    return any(_path_to(module, place) is not None for module in modules)


def _plain_attributes(modules: list[nn.Module]) -> Iterator[tuple[nn.Module, str, Any]]:
    for outer in modules:
        for module in outer.modules():
            for name, value in vars(module).items():
                if name not in MODULE_MACHINERY and not name.startswith(RNN_FLAT_WEIGHTS):
                    yield module, name, value


def _shares_origin(tensor: Tensor, place: Placement) -> bool:
    own = recorded(tensor)
    return own is not None and own.root is place.root


def _path_to(module: nn.Module, place: Placement) -> list[str] | None:
    """Return the dotted name, in parts, of the module's parameter or buffer from which a tensor has its device."""
    tensors = (*module.named_parameters(), *module.named_buffers())
    return next((name.split(".") for name, tensor in tensors if _shares_origin(tensor, place)), None)


def _is_on_cpu(module: nn.Module) -> bool:
    return not any(place and place.on_gpu for place in map(recorded, (*module.parameters(), *module.buffers())))
