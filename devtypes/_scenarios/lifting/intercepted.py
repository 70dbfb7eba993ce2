"""Puts the arguments and the `self` of a test's call into the project on the devices that a scenario asks for."""

import functools
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from devtypes._rules import guesses
from devtypes._runtime.base import internals
from devtypes._runtime.events import policy
from devtypes._runtime.tracking import frames, stale
from devtypes._runtime.tracking.objects import can_hold_tensors
from devtypes._runtime.tracking.placement import CPU, PlacedBy, Placement, holder, on_record, put_on_record, recorded
from devtypes._scenarios import device_arguments, movers, results
from devtypes._scenarios.device_arguments import is_cpu
from devtypes._scenarios.lifting import doubts, running_frames, stored_devices, tags
from devtypes._scenarios.lifting.contents import DATA_LOADING_TYPES, MOVE_METHODS, Contents, is_movable, moves_itself
from devtypes._scenarios.lifting.stage import Stage
from devtypes._scenarios.subject import Subject, Traits
from devtypes._scenarios.ways import default_device
from devtypes._source.instructions import site_at, site_of_function

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class InterceptedCall(Subject):
    """The outermost call into the project, caught in its own frame before its first line runs."""

    def __init__(self, frame: FrameType, variables: dict[str, Any], traits: Traits, stage: Stage) -> None:
        code, owner = frame.f_code, variables.get("self")
        parameters = running_frames.parameter_names(code)
        arguments = {name: variables[name] for name in parameters if name in variables and name != "self"}
        super().__init__(
            name=code.co_qualname,
            file=code.co_filename,
            line=code.co_firstlineno,
            owner=owner,
            arguments=arguments,
            owner_was_told=bool(stage.told_of_gpu.get(owner)),
            owner_was_used=bool(stage.used.get(owner)),
            traits=traits,
            doubts=doubts.from_names(frame, owner),
        )
        self.code, self._frame, self._variables, self._stage = code, frame, variables, stage
        self._keywords = running_frames.extra_keywords(code, variables)
        closure = [value for name, value in variables.items() if name not in arguments and name != "self"]
        if "self" in parameters and is_movable(owner):
            self._own = Contents([owner], closure)
        else:
            self._own = Contents([], [owner, *closure])
        self._given = {name: Contents([value]) for name, value in arguments.items() if can_hold_tensors(value)}
        self.contents = contents = self._own.joined(self._given.values())
        self.inputs = tuple(
            name for name, given in self._given.items() if not given.is_empty or _is_callback(arguments[name])
        )
        self.has_tensors = not contents.is_empty
        self.input_names: dict[Placement, str] = {}
        """The input that has each placement which `place_arguments` has given out."""
        self.inputs_used_on_cpu: set[Placement] = set()
        """The placements of the inputs that the code has used as they came, as if they were on the CPU."""
        self.cpu_arguments = {name for name, value in arguments.items() if is_cpu(value)}
        """The parameters for which the test has passed the CPU as a device, and which still name it."""
        self._results: list[Any] = []
        self._earlier_tensors: dict[int, Tensor] | None = None
        """The owner's plain tensors before the call, by id, if it is watched for new ones."""
        self.has_asked_for_gpus = False
        self._keeps_default_device = False
        self._named_device: torch.device | None = None
        self._read_device_choice()

    def _read_device_choice(self) -> None:
        """Find out whether the call builds something, can be told a device, and was told to use the CPU."""
        options = self._variables | self._keywords
        is_given_cpu = any(is_cpu(value) and guesses.concerns_device(name) for name, value in options.items())
        is_init = self.code.co_name == "__init__"
        is_configured = is_init and any(map(stored_devices.is_cpu_choice, self._stored_in_arguments()))
        self.takes_device = is_configured or device_arguments.names_any_gpu(self.arguments | self._keywords)
        self.is_constructor = self.contents.has_unbuilt_module or (
            is_init and (is_given_cpu or is_configured or isinstance(self.owner, nn.Module))
        )
        has_flag = bool(device_arguments.replacements(options, self._stage.gpus.devices[0], is_own_choice=True))
        if not self.is_constructor:
            self.asks_for_cpu = is_given_cpu or has_flag or bool(self.contents.flags) or self._has_cpu_object()
            return
        self.traits.asks_for_gpus |= (has_flag and not self.takes_device) or bool(self.contents.flags)
        if is_init and is_given_cpu and _caller_names_device(self._frame):
            self.asks_for_cpu = True

    def obstacle(self) -> str | None:
        """Return why this call cannot run on a simulated GPU, or None if it can.

        The reason is empty if the user need not be told.
        """
        if self.code.co_name in (*MOVE_METHODS, "cpu") or isinstance(self.owner, DATA_LOADING_TYPES):
            return ""  # The test's own move would undo the lift, and data is loaded on the CPU.
        if torch.is_autocast_enabled("cpu") or default_device.is_set():
            return "it is called under CPU autocast, or with a default device set"
        lacked = self._stage.gpus.kind.lacked_dtypes
        tensors = (*self.contents.free, *self.contents.held)
        if any(not tags.can_be_tagged(tensor) or tensor.dtype in lacked for tensor in tensors):
            return "it is given a kind of tensor that the simulated GPU cannot hold"
        return None

    def computes_with_gpu_input(self) -> bool:
        """Return whether an input that was not left on the CPU gives the call work on the GPU.

        A callback runs wherever its arguments are, and a constructor may only store what it gets.
        """
        others = (self.arguments[name] for name in self.inputs if name not in self.left_on_cpu)
        return not self.is_constructor and not all(map(_is_callback, others))

    def move_owner(self, device: torch.device) -> None:
        """Put on the device the tensors of `self` and of the function's closure that a `.to()` would move."""
        self._place(self._own, device)

    def place_arguments(self, device: torch.device) -> None:
        """Put on the device the tensors and modules among the arguments that a user could move.

        An object whose constructor was given the device is there already.
        """
        self._see(device)
        for name, contents in self._given.items():
            place = self._place(contents, CPU if name in self.left_on_cpu else device)
            self.input_names[place] = name
            if name in self.left_on_cpu and _is_callback(callback := self.arguments[name]):
                running_frames.rebind(self._frame, {name: _returning_on(place, callback)})
        if self.owner_was_told:
            with internals.unwatched():
                tensors = [tensor for tensor in (*self._own.free, *self._own.held) if _was_given(tensor)]
                tags.tag(tensors, tags.given_on(device))
                stored_devices.put_back(self._own.devices, device)

    def build_for(self, device: torch.device) -> None:
        """Leave a constructor's arguments on the CPU. A later call finds them in the object, and moves them."""
        if self.asks_for_cpu:
            self._stage.built_for_cpu.add(self.owner)
        elif isinstance(self.owner, nn.Module) and self.takes_device and not moves_itself(type(self.owner)):
            is_left_out = not _caller_names_device(self._frame)
            self._keeps_default_device = is_left_out and doubts.defaults_to_cpu(site_of_function(self.code))
        self.stay_on_cpu()

    def stay_on_cpu(self, reason: str = "") -> None:
        """Leave the call on the CPU, and mark its arguments as the user's own so that a later call may move them."""
        if not self._stage.always_shows_gpus:
            self._stage.bring_back()
            with internals.unwatched():
                tags.tag(self.contents.free, tags.given_on(CPU))
        if reason and self.has_tensors:
            self._stage.note_gap(self.file, reason, self.line)

    def name_device(self, device: torch.device, is_own_choice: bool = False) -> None:
        """Assign the device to the parameters that take one. `place_arguments` changes one in a configuration."""
        changes = device_arguments.replacements(self.arguments, device, is_own_choice)
        running_frames.rebind(self._frame, changes)
        self.cpu_arguments.difference_update(changes)
        self._keywords.update(device_arguments.replacements(self._keywords, device, is_own_choice))
        if is_own_choice:
            stored_devices.turn_flags_on(self.contents.flags, device)
        self._named_device, self.was_told = device, self.takes_device
        if self.is_constructor and self.takes_device and not is_own_choice:
            self._stage.told_of_gpu.add(self.owner, frozenset(self.arguments) or True)

    def rehearse(self, device: torch.device) -> None:
        """Call the method one extra time on the device, inside this call, and ignore whatever it raises."""
        self.move_owner(device)
        self.place_arguments(device)
        self.watch_for_kept_tensors()
        with suppress(Exception):
            running_frames.call_again(self.code, self._variables)
        self._note_kept_tensors()

    def move_after_use(self, device: torch.device) -> None:
        """Move the called object with its `.to()`, and mark the tensors that this wrongly leaves behind as stale.

        Those are the ones that a call stored, or all if the class has its own `.to()`.
        """
        self._see(self._stage.gpus.devices[0])
        has_own_to = movers.has_own_to(type(self.owner))
        if movers.move_in_place(self.owner, device):
            with internals.unwatched():
                stale.mark_stale(self.owner, device, lambda _, __, tensor: has_own_to or _was_kept(tensor))
                self._own = Contents(self._own.free_roots, self._own.held_roots)
            if has_own_to:
                self._own.devices.clear()
        self.move_owner(device)

    def continue_backward_pass(self, device: torch.device) -> None:
        """Let a hook or a custom `backward` see its forward pass's tensors where they were, and its gradients there."""
        self._see(device)
        with internals.unwatched():
            gradients = results.tensors_in_result(list(self.arguments.values())[1:])
            tags.tag([tensor for tensor in gradients if recorded(tensor) is None], tags.given_on(device))

    def watch_for_kept_tensors(self) -> None:
        """Have `finish` find out whether the call stores a tensor in a plain attribute of its `self`."""
        if not self.is_constructor and movers.can_be_moved(self.owner):
            with internals.unwatched():
                self._earlier_tensors = {id(tensor): tensor for _, _, tensor in self._plain_tensors()}

    def hand_back(self, result: Any) -> Any:
        """Return a result as the test is to see it: its own to move, and with the CPU in place of a GPU as a device."""
        returned = [result] if type(result) is Tensor else Contents([result]).free if is_movable(result) else []
        on_cpu = [tensor for tensor in returned if (place := recorded(tensor)) is None or not place.on_gpu]
        if on_cpu:
            tags.tag(on_cpu, tags.given_on(CPU))
        if not self.is_on_gpu or self._stage.always_shows_gpus:
            return result
        self._results.append(result)
        return stored_devices.with_cpu_for_gpu(result)

    def finish(self) -> None:
        """Replace the GPU devices that the call has stored with the CPU, since the test has no GPU.

        Also note what the call shows of its object, such as tensors kept in plain attributes.
        """
        self._note_kept_tensors()
        if self.is_on_gpu and not self._stage.always_shows_gpus:
            stored_devices.take_away(self._contents_now().devices)
        elif self.is_constructor and not self.is_on_gpu:
            contents = self._contents_now()
            tags.tag(contents.free, tags.given_on(CPU))
            # In place of None it may have stored a device that was chosen at import.
            may_use_import = self._stage.import_asked_for_gpus and not any(map(is_cpu, self.arguments.values()))
            if self._keeps_default_device and not self.has_asked_for_gpus and not (may_use_import and contents.devices):
                for owner in contents.owners:
                    self._stage.keeping_default_device.add(owner)

    def _plain_tensors(self) -> list[tuple[Any, str, Tensor]]:
        return [found for found in stale.plain_tensors(self.owner) if self._stage.is_own_class(type(found[0]))]

    def _note_kept_tensors(self) -> None:
        if self._earlier_tensors is not None:
            with internals.unwatched():
                for _, _, tensor in self._plain_tensors():
                    if id(tensor) not in self._earlier_tensors:
                        put_on_record(holder(tensor), "kept", True)
                        self.traits.keeps_tensors = True
                        self._stage.used.add(self.owner)
            self._earlier_tensors = None

    def _contents_now(self) -> Contents:
        """Walk the call's values again, with its results, to find what the call has stored in them."""
        return Contents(self.contents.free_roots, [*self.contents.held_roots, *self._results])

    def _stored_in_arguments(self) -> list[stored_devices.Stored]:
        given = (stored for contents in self._given.values() for stored in contents.devices)
        return [stored for stored in given if not isinstance(stored.owner, nn.Module)]

    def _place(self, contents: Contents, device: torch.device) -> Placement:
        """Tag the tensors as being on a device, and write it into attributes such as `self.device`."""
        self._see(device)
        with internals.unwatched():
            place = tags.given_on(device)
            tensors = [*contents.free, *filter(self._came_from_user, contents.held)]
            if self.blames == "stale":
                tensors = [tensor for tensor in tensors if contents is not self._own or not _is_stale(tensor)]
            tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
            tags.tag(tensors, place)
            if device.type != "cpu":
                unmoved = self._stage.keeping_default_device
                moved = [stored for stored in contents.devices if not unmoved.get(stored.owner)]
                stored_devices.choose(moved, self._named_device or device)
        return place

    def _see(self, device: torch.device) -> None:
        """Let the project see GPUs until the call ends, unless the device is the CPU."""
        if not self.is_on_gpu and device.type != "cpu":
            self.is_on_gpu = True
            self._stage.keep_on_gpu()
            self._stage.show_gpus(True)
            self.undo.callback(self._stage.show_gpus, False)
            self.undo.callback(setattr, policy.current, "watches_new_threads", policy.current.watches_new_threads)
            policy.current.watches_new_threads = True

    def _came_from_user(self, tensor: Tensor) -> bool:
        """Return whether a tensor inside an object got its device from the user, and not from a project line."""
        place: Placement | None = on_record(holder(tensor))
        if place is None or place.root.cause not in (PlacedBy.DEFAULT, PlacedBy.HOST):
            return True
        return place.root.line is None or place.root.line[0].co_filename not in self._stage.files

    def _has_cpu_object(self) -> bool:
        """Return whether the test has set up one of the call's objects for the CPU.

        An object of the project's that chose the CPU by default does not count: it gets the GPU in its place.
        """
        if self._stage.built_for_cpu.has_any(self.contents.owners):
            return True
        kinds = (type(stored.owner) for stored in self.contents.devices if stored_devices.is_cpu_choice(stored))
        return any(not moves_itself(kind) and not self._stage.is_own_class(kind) for kind in kinds)


def _caller_names_device(constructor: FrameType) -> bool:
    """Return whether the line that builds an object passes a device, and does not leave it at its default."""
    users = (frame for frame in frames.stack() if frames.owner_of(frame) is frames.Owner.USER)
    caller = next((frame for frame in users if frame.f_code.co_name != "__init__"), constructor)
    return doubts.may_pass_device(site_at((caller.f_code, caller.f_lasti)))


def _is_callback(value: object) -> bool:
    return type(value) is FunctionType


def _returning_on(place: Placement, callback: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a callback so that it returns a copy of its result, tagged as being on the device of `place`."""

    @functools.wraps(callback)
    def placed(*args: Any, **kwargs: Any) -> Any:
        result = callback(*args, **kwargs)
        with internals.unwatched():
            if type(result) is Tensor:
                tags.tag([result := result.clone()], place)
        return result

    return placed


def _was_given(tensor: Tensor) -> bool:
    return (place := recorded(tensor)) is None or place.root.cause is PlacedBy.GIVEN


def _was_kept(tensor: Tensor) -> bool:
    return bool(on_record(holder(tensor), "kept"))


def _is_stale(tensor: Tensor) -> bool:
    return (place := recorded(tensor)) is not None and place.stale is not None
