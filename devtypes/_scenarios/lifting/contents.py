"""Finds, in what a test passes, the tensors that a GPU user would have on the GPU."""

from collections.abc import Iterable
from dataclasses import is_dataclass
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler

from devtypes._core import private_names
from devtypes._rules import guesses
from devtypes._runtime.tracking.objects import Walk, cached_per_class, parts_in
from devtypes._scenarios.lifting.stored_devices import Stored

DATA_LOADING_TYPES = (Dataset, DataLoader, Sampler)
"""The classes that load data, which they do on the CPU and often in a forked worker."""
MOVE_METHODS = ("to", "cuda", private_names.MODULE_APPLY)
"""A class with one of these methods of its own takes its tensors along, by means that only it knows."""
_SETTING_TYPES = frozenset({torch.device, str, bool})
"""The types of the attributes that can choose a device."""


class Contents:
    """The tensors, modules and devices inside some values.

    A tensor is *free* if its user could move it. Otherwise it is *held*: it lies inside a module or an object that has
    no way to move it, and is on the GPU only if it came from the user. A tensor that the walk does not reach stays on
    the CPU, and is never blamed.
    """

    def __init__(self, free: Iterable[Any], held: Iterable[Any] = ()) -> None:
        self.free_roots, self.held_roots = list(free), list(held)
        self.free: list[Tensor] = []
        self.held: list[Tensor] = []
        self.devices: list[Stored] = []
        self.flags: list[Stored] = []
        """The flags and options, such as `use_cuda=False`, by which an object keeps off the GPU."""
        self.owners: list[Any] = []
        """The modules and other objects that were found."""
        self.modules: set[int] = set()
        """The ids of all the modules."""
        self.free_modules: set[int] = set()
        self.has_unbuilt_module = False
        """Whether there is a module for which `Module.__init__` has not run yet."""
        self._walk = Walk()
        for values, is_free in ((self.free_roots, True), (self.held_roots, False)):
            self._walk.add(values, is_free)
            for value, rank in self._walk:
                self._visit(value, bool(rank))

    @property
    def is_empty(self) -> bool:
        """Whether there is no tensor and no module."""
        return not (self.free or self.held or self.modules)

    def joined(self, others: Iterable["Contents"]) -> "Contents":
        """Return the contents of several sets of values, without walking them again."""
        both = Contents(())
        for part in (self, *others):
            both.free_roots += part.free_roots
            both.held_roots += part.held_roots
            both.free += part.free
            both.held += part.held
            both.devices += part.devices
            both.flags += part.flags
            both.owners += part.owners
            both.modules |= part.modules
            both.free_modules |= part.free_modules
            both.has_unbuilt_module |= part.has_unbuilt_module
        return both

    def is_left_behind(self, module: nn.Module) -> bool:
        """Return whether a module was found in a place that `.to()` would not reach. A user may move it by hand."""
        return id(module) in self.modules and id(module) not in self.free_modules

    def _visit(self, value: Any, is_free: bool) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            (self.free if is_free else self.held).append(value)
            if kind is not Tensor:
                self._walk.add(parts_in(value).stored, is_free)
        elif issubclass(kind, nn.Module):
            self._visit_module(value, is_free)
        elif kind is MethodType:
            self._walk.add(parts_in(value).stored, is_free and is_movable(value.__self__))
        elif not _loads_data(kind):
            self._visit_object(value, is_free)

    def _visit_module(self, module: nn.Module, is_free: bool) -> None:
        parts = parts_in(module)
        if private_names.MODULES not in parts.by_name:
            self.has_unbuilt_module = True
            return
        self.modules.add(id(module))
        self.owners.append(module)
        if is_free:
            self.free_modules.add(id(module))
        self._walk.add(parts.registered, is_free)
        self._walk.add(parts.stored, is_free and moves_itself(type(module)))
        if not _SETTING_TYPES.isdisjoint(map(type, parts.stored)):
            self._note_devices(module, parts.by_name)

    def _visit_object(self, value: Any, is_free: bool) -> None:
        parts = parts_in(value)
        if parts.by_name is value:
            self._note_devices(None, value)
        elif parts.by_name:
            self.owners.append(value)
            self._note_devices(value, parts.by_name)
            # Its user can write `agent.net.to(device)`.
            public = [part for name, part in parts.by_name.items() if name[:1] != "_"]
            self._walk.add((part for part in public if issubclass(type(part), nn.Module)), True)
        self._walk.add(parts.stored, is_free)
        self._walk.add(parts.captured, False)

    def _note_devices(self, owner: Any, table: dict[Any, Any]) -> None:
        for key, value in tuple(dict.items(table)):
            kind = type(value)
            if kind is torch.device or (kind is str and type(key) is str and guesses.names_device_attribute(key)):
                self.devices.append(Stored(owner, table, key))
            elif type(key) is str and (
                (value is False and guesses.names_gpu_flag(key))
                or (key == "accelerator" and kind is str and value == "cpu")
            ):
                self.flags.append(Stored(owner, table, key))


def is_movable(value: object) -> bool:
    """Return whether the user of an object can move the tensors that it holds."""
    kind = type(value)
    return issubclass(kind, (nn.Module, Tensor, tuple, list, dict)) or is_dataclass(kind) or moves_itself(kind)


def moves_itself(kind: type) -> bool:
    """Return whether a class has a method of its own that moves its tensors."""
    names = _methods_that_may_move(kind)
    return bool(names) and any(name in MOVE_METHODS or guesses.names_mover(name) for name in names)


@cached_per_class
def _methods_that_may_move(kind: type) -> list[str]:
    """Return the names of a class's own move methods, and of its other methods that call `.to()` or `.cuda()`."""
    own_classes = [base for base in kind.__mro__ if str(base.__module__).partition(".")[0] != "torch"]
    members = [(name, member) for base in own_classes for name, member in vars(base).items()]
    return [name for name, member in members if name in MOVE_METHODS or _calls_a_move(member)]


def _calls_a_move(member: object) -> bool:
    function = member.fset if isinstance(member, property) else member
    return isinstance(function, FunctionType) and not {"to", "cuda"}.isdisjoint(function.__code__.co_names)


@cached_per_class
def _loads_data(kind: type) -> bool:
    return issubclass(kind, DATA_LOADING_TYPES)
