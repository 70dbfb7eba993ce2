"""Builds, moves and calls an object with made-up arguments, on the devices that a scenario asks for."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import nn

from devtypes._runtime.base import internals
from devtypes._runtime.device import gpus
from devtypes._runtime.tracking import stale
from devtypes._runtime.tracking.objects import tensors_and_modules_in
from devtypes._runtime.tracking.placement import CPU, first_gpu
from devtypes._scenarios import movers
from devtypes._scenarios.probing import shrink_layers, values
from devtypes._scenarios.probing.reading import code
from devtypes._scenarios.probing.reading.callees import is_module
from devtypes._scenarios.probing.search import making, names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Maker, Placing
from devtypes._scenarios.probing.values import INIT, Path, Plan
from devtypes._scenarios.subject import Subject, Traits

_PLACED = (values.Tensor, values.DefaultTensor, values.Layer, values.Supplied)
_DEPTH = 3


@dataclass(frozen=True)
class Action:
    """One thing that the probe did, such as building, moving or calling, kept so that a reproducer can repeat it."""

    verb: Literal["build", "move", "eval", "call", "backward"]
    placing: Placing
    root: Path = ()
    """For the building or a call, the path of its arguments."""
    wants_gradients: bool = False


@dataclass(frozen=True)
class Building:
    """The choices that a user has in building a module which is to be moved."""

    tells_device: bool = False
    """Whether a `device` parameter whose default is None is given the GPU."""
    gives_gpu_tensors: bool = False
    device_attributes: Sequence[str] = ()
    """The attributes to set as a GPU user would, on the module and on its parts."""


class ProbedObject:
    """Builds, moves and calls one object with made-up arguments, and logs each action.

    For a function there is no object, but its calls go through here too.
    """

    def __init__(self, candidates: Candidates, plan: Plan, placing: Placing, building: Building) -> None:
        self.candidates, self.plan, self.placing, self.building = candidates, plan, placing, building
        self.maker = Maker(candidates, plan, placing)
        self.instance: Any = None
        self.device: torch.device | None = None
        """The device to which it was last moved."""
        self.was_told = False
        """Whether its constructor was given a GPU's name."""
        self.was_used = False
        self.kept: dict[int, torch.Tensor] = {}
        """By id, the tensors that calls have stored in its plain attributes."""
        self.classes_run: set[type] = set()
        """The project's classes whose `forward` has run as a part of it."""
        self.actions: list[Action] = []
        self._built_from: list[torch.Tensor] = []

    def build(self) -> None:
        """Build the object with the made-up constructor arguments."""
        self.actions.append(Action("build", self.maker.placing, INIT))
        self.instance, self.device = self.maker.build(), None
        self._built_from = self.maker.tensors[:]
        if isinstance(self.instance, nn.Module):
            for part in self.instance.modules():
                if code.is_projects(type(part)):
                    self._set_device_attributes(part)
                    with suppress(RuntimeError):  # A scripted module takes no hook.
                        part.register_forward_hook(lambda called, *_: self.classes_run.add(type(called)))
            shrink_layers.freeze_large_weights(self.instance)

    def call(self, root: Path) -> Any:
        """Make the call whose made-up arguments lie under `root`, and return its result."""
        self.actions.append(Action("call", self.maker.placing, root, self.maker.wants_gradients))
        before = self._plain_tensors()
        try:
            return self.maker.call(self.instance, root)
        finally:
            self.kept |= {key: tensor for key, tensor in self._plain_tensors().items() if key not in before}

    def move(self, device: torch.device) -> None:
        """Move the object as its user would, unless it is there already."""
        owner = self.instance
        if owner is None or self.device == device:
            return
        self.device = device
        if not movers.can_be_moved(owner):
            self._move_held_modules(device)
            return
        self.actions.append(Action("move", replace(self.placing, device=device)))
        is_own = isinstance(owner, nn.Module) and type(owner).cuda is not nn.Module.cuda
        if device.type != "cuda" or not is_own or type(owner).to is not nn.Module.to:
            self.instance = making.moved_with_to(owner, device)
        elif inspect.signature(owner.cuda).parameters:
            owner.cuda(device.index)
        else:
            torch.cuda.set_device(device)
            owner.cuda()

    def holds_tensors(self) -> bool:
        """Return whether the object holds a module, or holds or was given a tensor that is on a GPU."""
        held = list(tensors_and_modules_in(list(getattr(self.instance, "__dict__", {}).values()), _DEPTH))
        has_module = any(isinstance(value, nn.Module) for value in (self.instance, *held))
        return has_module or first_gpu([self.instance, *held, *self._built_from]) is not None

    def _move_held_modules(self, device: torch.device) -> None:
        """Move the modules of an object that has no `.to()` and was told of no device, as its user would have to."""
        held = tensors_and_modules_in(list(getattr(self.instance, "__dict__", {}).values()), _DEPTH)
        for module in [value for value in held if isinstance(value, nn.Module) and not self.was_told]:
            if first_gpu(list(module.parameters())) is None:
                module.to(device)

    def _plain_tensors(self) -> dict[int, torch.Tensor]:
        if not movers.can_be_moved(self.instance):
            return {}
        with internals.unwatched():
            found = stale.plain_tensors(self.instance)
            return {id(tensor): tensor for part, _, tensor in found if code.is_projects(type(part))}

    def _set_device_attributes(self, part: nn.Module) -> None:
        for name in self.building.device_attributes:
            if name in vars(part) and (wanted := names.device_for(name, vars(part)[name])) is not None:
                setattr(part, name, making.device_argument(wanted, self.placing))


class MadeUpCall(Subject):
    """One constructor call or other call with made-up arguments, whose values a scenario can put on a device."""

    def __init__(self, probed: ProbedObject, root: Path, traits: Traits) -> None:
        """Describe the call whose made-up arguments lie under the path `root`, such as `INIT` or `CALL`."""
        callee = probed.candidates.callee if root == INIT else probed.maker.callee_at(root)
        given = {path: value for path, value in probed.plan.items() if path[:1] == root}
        inputs = tuple(dict.fromkeys(path[1] for path, value in given.items() if _holds_tensors(value)))
        slots = probed.candidates.slots
        self._devices = [value for value in given.values() if isinstance(value, values.DeviceArgument)]
        self._needs_device = any(
            isinstance(value, values.DeviceArgument)
            and not (path in slots and making.is_omitted(slots[path], value, Placing(omits_device=True)))
            for path, value in given.items()
        )
        function = callee.function
        super().__init__(
            name=f"{callee.name}.{callee.attribute}" if callee.style == "module" else callee.name,
            file=function.__code__.co_filename if function else "",
            line=function.__code__.co_firstlineno if function else 0,
            owner=probed.instance,
            inputs=inputs,
            is_constructor=root == INIT,
            has_tensors=bool(inputs) or (root != INIT and (probed.was_told or probed.holds_tensors())),
            takes_device=any(device.switch is None for device in self._devices),
            # With `dtype` beside it, `device` is torch's own promise to make the weights there. Else users still move.
            owner_was_told=probed.was_told and (*INIT, "dtype") in slots,
            owner_was_used=probed.was_used,
            traits=traits,
        )
        self._probed, self._root = probed, root
        self._is_own_choice = self._is_bare = False

    def move_owner(self, device: torch.device) -> None:
        """Move the object with `.to()`, or with `.cuda()` if only that is its own."""
        self.is_on_gpu |= device.type != "cpu"
        self._probed.move(device)

    def place_arguments(self, device: torch.device) -> None:
        """Have the arguments made on the device, and those that name a device name this one."""
        self._place(device, omits_device=self._is_own_choice)

    def build_for(self, device: torch.device) -> None:
        """Have a module built on the CPU, unless it must be told its device, and any other object on the device."""
        building = self._probed.building
        if self.blames == "stale":
            self._place(CPU, omits_device=True)
        elif not is_module(self._probed.candidates.kind) or building.tells_device:
            self._place(device, omits_device=False)
        else:
            self._place(device if self._needs_device or building.gives_gpu_tensors else CPU, omits_device=True)

    def stay_on_cpu(self, reason: str = "") -> None:
        """Have the arguments made on the CPU. A call that is to load a file also gets a new object, and sees no GPU."""
        self._place(CPU, omits_device=True)
        if self.blames == "loads" and self.traits.loads:
            assert gpus.simulated is not None
            self.undo.callback(gpus.simulated.show, True)
            gpus.simulated.show(False)
            self._probed.build()

    def name_device(self, device: torch.device, is_own_choice: bool = False) -> None:
        """Have the arguments that name a device name this one. `place_arguments` follows."""
        self._is_own_choice, self._is_bare = is_own_choice, device.index is None

    def rehearse(self, device: torch.device) -> None:
        """Make the call once on a device."""
        self.move_owner(device)
        self.place_arguments(device)
        with suppress(Exception):
            self._probed.call(self._root)

    def move_after_use(self, device: torch.device) -> None:
        """Move the object, and mark the tensors that this wrongly leaves behind as stale.

        Those are the ones that a call stored, or all if the class has its own `.to()`.
        """
        self.move_owner(device)
        owner, kept = self._probed.instance, self._probed.kept
        has_own_to = movers.has_own_to(type(owner))
        with internals.unwatched():
            stale.mark_stale(owner, device, lambda _, __, tensor: has_own_to or id(tensor) in kept)

    def _place(self, device: torch.device, omits_device: bool) -> None:
        probed, is_cpu = self._probed, device.type == "cpu"
        self.is_on_gpu |= not is_cpu
        self.was_told = not is_cpu and (self._needs_device or (bool(self._devices) and not omits_device))
        probed.was_told |= self.is_constructor and self.was_told
        probed.maker.placing = replace(
            probed.placing,
            device=device,
            on_cpu=(*probed.placing.on_cpu, *((*self._root, name) for name in self.left_on_cpu)),
            is_bare=probed.placing.is_bare or self._is_bare,
            has_no_gpu=is_cpu,
            omits_device=omits_device,
        )


def _holds_tensors(value: values.Value) -> bool:
    if isinstance(value, values.Instance):
        return is_module(value.kind) or movers.has_own_to(value.kind)
    return isinstance(value, _PLACED) and not getattr(value, "is_numpy", False)
