"""Finds what holds a misplaced tensor among the modules whose methods are running."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from devtypes._core.private_names import MODULES, RNN_FLAT_WEIGHTS
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.builds import Builds
from devtypes._runtime.tracking.objects import tensors_and_modules_in
from devtypes._runtime.tracking.placement import Placement, recorded
from devtypes._runtime.tracking.scopes import MODULE_MACHINERY, is_a

_DEPTH = 3


@dataclass(frozen=True)
class Attribute:
    """One of a module's that `Module.to()` leaves alone."""

    owner: nn.Module
    name: str
    value: Any
    holds_layers: bool


def running_modules() -> list[nn.Module]:
    """From the inside out."""
    selves = [frame.f_locals.get("self") for frame in frames.stack() if "self" in frame.f_code.co_varnames[:1]]
    return list({id(each): each for each in selves if isinstance(each, nn.Module) and MODULES in vars(each)}.values())


def plain_attribute(place: Placement, modules: list[nn.Module]) -> Attribute | None:
    """The one that holds the tensor itself, or else a tensor from which it has its device."""
    related = None
    for module in (each for outer in modules for each in outer.modules()):
        for name, value in vars(module).items():
            for found in (
                ()
                if name in MODULE_MACHINERY or name.startswith(RNN_FLAT_WEIGHTS)
                else tensors_and_modules_in(value, _DEPTH)
            ):
                is_layer = is_a(found, nn.Module)
                if _path(found, place) is not None if is_layer else recorded(found) is place:
                    return Attribute(module, name, value, is_layer)
                if related is None and not is_layer and _is_at(found, place):
                    related = Attribute(module, name, value, is_layer)
    return related


def unmoved_module(place: Placement, modules: list[nn.Module], builds: Builds) -> nn.Module | None:
    """The largest module that owns the tensor and has never been moved."""
    for outer in reversed(modules):
        if (path := _path(outer, place)) is not None:
            chain = [outer.get_submodule(".".join(path[:depth])) for depth in range(len(path))]
            return next((each for each in chain if not builds.was_moved(each) and _is_on_host(each)), None)
    return None


def is_registered(place: Placement, modules: list[nn.Module]) -> bool:
    return any(_path(each, place) is not None for each in modules)


def _is_at(tensor: Tensor, place: Placement) -> bool:
    own = recorded(tensor)
    return own is not None and own.root is place.root


def _path(module: nn.Module, place: Placement) -> list[str] | None:
    tensors = (*module.named_parameters(), *module.named_buffers())
    return next((name.split(".") for name, tensor in tensors if _is_at(tensor, place)), None)


def _is_on_host(module: nn.Module) -> bool:
    return not any(place and place.on_gpu for place in map(recorded, (*module.parameters(), *module.buffers())))
